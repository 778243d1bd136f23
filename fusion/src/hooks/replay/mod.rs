//! Tracing a function's operations as one window, and running that window again with no recording.
//!
//! | File | Job |
//! |---|---|
//! | `tracing` | the caller's side of a trace |
//! | `operation` | a replay, as one operation of Burn's stream |

mod operation;
mod tracing;

pub use operation::replay;
pub use tracing::{Tracing, can_trace, replays};

use burn_cubecl::fusion::FusionCubeRuntime;

/// A tensor of any kind on a CubeCL device.
pub type Primitive = burn_fusion::FusionTensor<FusionCubeRuntime>;
