//! What the threads of a block share.
//!
//! On the host, each part of a kernel takes what it needs from one [`Allocator`]. In the kernel, it finds that again
//! through [`SharedMemory`]. No part knows an offset or a barrier's number.

mod allocator;
mod memory;
mod tile;

pub use allocator::{Allocator, MBARRIER_BYTES, NamedBarriers, Slots, TILE_ALIGNMENT};
pub use memory::{SharedMemory, SharedMemoryExpand, arrive_at, sync_at};
pub use tile::{StagedTile, staged_offset};
