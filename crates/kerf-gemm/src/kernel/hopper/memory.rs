//! What each part of the kernel gets of its shared memory and named barriers.

use crate::{
    kernel::roles::{CONSUMER_THREADS, CONSUMERS},
    store::staged::routes::{Routes, StagedMemory},
};
use kerf_core::{
    pipeline::tma::StageBarriers,
    shared::{Allocator, NamedBarriers, Slots, TILE_ALIGNMENT},
    warp::subtile::SUBTILE,
    warpgroup::{self, exchange},
};
use kerf_layout::MatrixCoord;

/// What depends on the tiling comes last, so that the rest can be compiled into the kernel.
#[derive(Clone, Copy, Debug)]
pub struct BlockMemory {
    /// Where each ping-pong consumer waits for its turn.
    pub(super) turns: NamedBarriers,
    pub(super) stage_barriers: StageBarriers,
    pub(super) exchange_barriers: Slots,
    pub(super) store: StagedMemory,
    pub(super) exchange: Slots,
    pub(super) stages: Slots,
    pub bytes: usize,
}

impl BlockMemory {
    /// `exchanged` is the tile if two blocks add theirs up, and otherwise empty.
    pub fn new(
        routes: &Routes,
        lookahead: usize,
        exchanged: MatrixCoord,
        stages: usize,
        stage_bytes: usize,
    ) -> Self {
        let (consumers, subtiles) =
            (exchanged.row() / warpgroup::ROWS, exchanged.column() / SUBTILE.column());
        let mut allocator = Allocator::default();
        Self {
            turns: allocator.named_barriers(CONSUMERS, CONSUMER_THREADS),
            stage_barriers: StageBarriers::reserve(&mut allocator),
            exchange_barriers: exchange::reserve_barriers(&mut allocator, CONSUMERS),
            store: routes.reserve(&mut allocator, CONSUMERS, lookahead),
            exchange: exchange::reserve_buffers(&mut allocator, consumers, subtiles),
            stages: allocator.slots(stages, stage_bytes, TILE_ALIGNMENT),
            bytes: allocator.bytes(),
        }
    }
}
