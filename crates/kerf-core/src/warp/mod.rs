//! The warp level: a warp's accumulator, and one multiplication into it.
//!
//! | File | Job |
//! |---|---|
//! | `simt` | an accumulator made of thread tiles, for multiply-adds |
//! | `accumulator` | an accumulator as tensor cores hold it, and all that can be done to one |
//! | `mma` | `ldmatrix` and `mma.sync` |
//! | `subtile` | how such an accumulator leaves the warp |

pub mod accumulator;
pub mod mma;
pub mod simt;
pub mod subtile;

/// Threads in a warp. The SIMT loop only counts in these, and runs on subgroups of any size.
pub const LANES: usize = 32;
