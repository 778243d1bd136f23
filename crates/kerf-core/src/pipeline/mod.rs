//! Rings of stages in shared memory, and the ways to fill them.
//!
//! A pipeline knows when a stage may be filled and when it may be read. It does not know what a stage holds: between
//! those two moments a kernel makes any list of loads.
//!
//! | Pipeline | Loads | Feeds |
//! |---|---|---|
//! | [`double_buffer`] | vector loads, through registers | multiply-adds |
//! | [`multistage`] | `cp.async` | `mma.sync` |
//! | [`tma`] | [`tile_load`], in the [`boxes`] that a tile is cut into | `wgmma` |

pub mod boxes;
pub mod double_buffer;
pub mod multistage;
pub mod ring;
pub mod tile_load;
pub mod tma;
