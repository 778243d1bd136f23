//! The kernels. Forward and both halves of backward are one loop: a block *holds* some rows, and *streams* tiles of
//! columns past them. A tile's scores never leave the registers.
//!
//! | Pass | Holds | Streams | Sums |
//! |---|---|---|---|
//! | forward | Q | K, V | O += P V |
//! | queries | Q, dO | K, V | dQ += dS K |
//! | keys | K, V | Q, dO | dK += dSᵀ Q, and dV += Pᵀ dO |
//!
//! Each gradient has one block that sums it, so there are no atomics. That costs two products more than five.
//!
//! | File | Job |
//! |---|---|
//! | `body` | chooses a pass and an engine |
//! | `forward`, `backward` | the passes |
//! | `bias` | sums the bias's gradient |
//! | `merge` | joins the results of blocks that shared the keys |
//! | `walk` | which tiles a block visits |
//! | `engine` | loads and multiplies, for each engine |
//! | `scores`, `dropout` | what happens to a tile between the products |
//! | `arguments`, `statistics` | what a launch gets, and what forward leaves for backward |
//! | `map` | turns masks into bits, and finds the closed tiles |
//! | `element` | reads any type as f32, and says which elements a lane has |
//! | `code` | all that is compiled in |

pub mod arguments;
mod backward;
pub mod bias;
pub mod body;
pub mod code;
mod dropout;
mod element;
mod engine;
mod forward;
pub mod map;
pub mod merge;
mod scores;
pub mod statistics;
mod walk;
