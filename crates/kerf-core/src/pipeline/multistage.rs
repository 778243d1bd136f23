//! A ring of stages that every thread helps to fill by `cp.async`. All but one are in flight while that one is read.
//!
//! For each pass a kernel starts any copies into its stage, and then commits them.

use crate::{
    arch::ptx,
    shared::{Allocator, SharedMemory, Slots, StagedTile, TILE_ALIGNMENT, staged_offset},
};
use cubecl::prelude::*;
use kerf_layout::*;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Stages {
    pub slots: Slots,
    pub count: usize,
}

impl Stages {
    pub fn reserve(allocator: &mut Allocator, count: usize, bytes: usize) -> Self {
        Self { slots: allocator.slots(count, bytes, TILE_ALIGNMENT), count }
    }
}

#[derive(CubeType)]
pub struct Multistage {
    memory: SharedMemory,
    #[cube(comptime)]
    stages: Stages,
}

#[cube]
impl Multistage {
    pub fn new(memory: SharedMemory, #[comptime] stages: Stages) -> Multistage {
        Multistage { memory, stages }
    }

    /// The address of the stage for `pass`.
    pub fn stage(&self, pass: usize) -> usize {
        self.memory.slot(comptime![self.stages.slots], pass % comptime![self.stages.count])
    }

    /// Ends the copies of one pass.
    pub fn commit(&self) {
        ptx::commit_copies();
    }

    /// With all stages but one committed, returns once the oldest is full and the block has left the one before it.
    pub fn wait_until_full(&self) {
        ptx::wait_for_copies(comptime![self.stages.count - 2]);
        sync_cube();
    }

    /// Returns once no copy is in flight, and no thread reads a stage.
    pub fn drain(&self) {
        ptx::wait_for_copies(0usize);
        sync_cube();
    }
}

/// How a block copies a tile.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct TileCopy {
    pub tile: StagedTile,
    pub threads: usize,
    /// The bytes in one copy: 4 or 16.
    pub access_bytes: usize,
    /// Whether the tile is known to lie inside its matrix, so that no copy needs a mask.
    pub is_interior: bool,
}

/// Starts to copy the tile at `origin` of a matrix of `extent` to `address`. What lies outside becomes zero.
/// `L` is the layout of the tile's major.
#[cube]
pub fn copy_tile<T: Numeric, L: Layout<Axes = MatrixAxes>>(
    matrix: TensorRef<T, Const<1>, L>,
    extent: MatrixCoord,
    origin: MatrixCoord,
    address: usize,
    #[comptime] copy: TileCopy,
) {
    let size = copy.tile.math.element_bytes();
    let map = comptime![
        ThreadMap::stripmined(L::to_pitch_linear(copy.tile.extent()), copy.threads, copy.access_bytes / size)
            .expect("tilings divide evenly")
    ];
    let thread = ptx::fresh_thread_index();
    let source = PredicatedTileIterator::<T, Const<1>, L>::new(matrix, extent, origin, thread, map);
    #[unroll]
    for access in 0..map.accesses() {
        let at = map.origin(thread) + map.displacement(access);
        let to = address + staged_offset(copy.tile, at.strided(), at.contiguous() * size);
        let valid = if copy.is_interior { copy.access_bytes.runtime() } else { source.valid(access) * size };
        ptx::copy_async::<AlignedArray<T, Const<1>>>(to, source.source(access), valid, copy.access_bytes);
    }
}
