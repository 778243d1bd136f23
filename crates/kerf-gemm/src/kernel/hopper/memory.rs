//! The warps of a block, and what each part of the kernel gets of its shared memory and named barriers.

use crate::store::staged::routes::{Routes, StagedMemory};
use kerf_core::{
    pipeline::tma::StageBarriers,
    shared::{Allocator, NamedBarriers, Slots, TILE_ALIGNMENT},
    warp::subtile::SUBTILE,
    warpgroup::{self, exchange},
};
use kerf_layout::MatrixCoord;

pub(super) const CONSUMERS: usize = 2;
pub(super) const CONSUMER_WARPS: usize = CONSUMERS * warpgroup::WARPS;
pub(super) const CONSUMER_THREADS: usize = CONSUMERS * warpgroup::THREADS;
pub(super) const THREADS: usize = CONSUMER_THREADS + warpgroup::THREADS;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct RoleBarriers {
    /// Where each role waits for the set-up. `compute-sanitizer` refuses a single barrier that both wait at, from
    /// different places.
    pub producers_start: NamedBarriers,
    pub consumers_start: NamedBarriers,
    /// Where each ping-pong consumer waits for its turn.
    pub turns: NamedBarriers,
}

/// What depends on the tiling comes last, so that the rest can be compiled into the kernel.
#[derive(Clone, Copy, Debug)]
pub struct BlockMemory {
    pub(super) roles: RoleBarriers,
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
            roles: RoleBarriers {
                producers_start: allocator.named_barriers(1, THREADS),
                consumers_start: allocator.named_barriers(1, CONSUMER_THREADS),
                turns: allocator.named_barriers(CONSUMERS, CONSUMER_THREADS),
            },
            stage_barriers: StageBarriers::reserve(&mut allocator),
            exchange_barriers: exchange::reserve_barriers(&mut allocator, CONSUMERS),
            store: routes.reserve(&mut allocator, CONSUMERS, lookahead),
            exchange: exchange::reserve_buffers(&mut allocator, consumers, subtiles),
            stages: allocator.slots(stages, stage_bytes, TILE_ALIGNMENT),
            bytes: allocator.bytes(),
        }
    }
}
