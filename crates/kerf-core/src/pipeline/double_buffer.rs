//! Two stages for one tile. While the block reads one, the next tile is on its way from global memory to registers,
//! and then into the other. A kernel has one of these for each load.

use crate::thread::{ACCESS, Access};
use cubecl::prelude::*;
use kerf_layout::*;

const STAGES: usize = 2;

/// The elements of shared memory for tiles of `extent`.
pub fn elements(extent: MatrixCoord) -> usize {
    STAGES * extent.column() * pitch(extent)
}

/// The padding spreads a transposing store over the banks.
fn pitch(extent: MatrixCoord) -> usize {
    extent.row() + ACCESS
}

/// Which accesses of a tile, along the lines of `L`, each thread carries.
pub fn thread_map<L: Layout<Axes = MatrixAxes>>(extent: MatrixCoord, threads: usize) -> ThreadMap {
    ThreadMap::stripmined(L::to_pitch_linear(extent), threads, ACCESS).expect("tilings divide evenly")
}

/// A tile arrives as `T` along the lines of `L`. It is staged as `Staged` and column-major, so that a thread's rows
/// are neighbours.
#[derive(CubeType)]
pub struct DoubleBuffer<T: Numeric, Staged: Numeric, L: Layout<Axes = MatrixAxes>> {
    /// This thread's share of the next tile. The kernel loads it.
    pub next: Fragment<T, Access>,
    stages: Shared<[AlignedArray<Staged, Const<1>>]>,
    #[cube(comptime)]
    extent: MatrixCoord,
    #[cube(comptime)]
    map: ThreadMap,
    #[cube(comptime)]
    layout: std::marker::PhantomData<L>,
}

#[cube]
impl<T: Numeric, Staged: Numeric, L: Layout<Axes = MatrixAxes>> DoubleBuffer<T, Staged, L> {
    pub fn new(#[comptime] extent: MatrixCoord, #[comptime] threads: usize) -> DoubleBuffer<T, Staged, L> {
        let map = comptime![thread_map::<L>(extent, threads)];
        DoubleBuffer::<T, Staged, L> {
            next: Fragment::<T, Access>::new(map.iterations()),
            stages: Shared::<[AlignedArray<Staged, Const<1>>]>::new_aligned_slice(
                comptime![elements(extent)],
                16usize,
            ),
            extent,
            map,
            layout: comptime![std::marker::PhantomData::<L>],
        }
    }

    /// Stores the next tile, as that of `step`. The block must then synchronise.
    pub fn fill(&self, step: usize) {
        let layout = L::with_strides(MatrixCoord::new(1, comptime![pitch(self.extent)]));
        let mut target = RegularTileIterator::<Staged, Const<1>, L>::new(
            TensorRef::<Staged, Const<1>, L>::new(self.stages.as_slice(), 0usize, layout),
            MatrixCoord::new(0, self.first_column(step)),
            UNIT_POS_X as usize,
            comptime![self.map],
        );
        target.store::<T, Access>(&self.next);
    }

    /// Both stages, side by side.
    pub fn stages(&self) -> TensorRef<Staged, Const<1>, ColumnMajor> {
        let layout = ColumnMajor::new(comptime![pitch(self.extent)]);
        TensorRef::<Staged, Const<1>, ColumnMajor>::new(self.stages.as_slice(), 0usize, layout)
    }

    /// Where the tile of `step` starts in them.
    pub fn first_column(&self, step: usize) -> usize {
        step % STAGES * comptime![self.extent.column()]
    }
}
