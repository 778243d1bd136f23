//! The SIMT main loop. While the block multiplies one shared-memory stage, the next tile is on its way
//! from global memory to registers, and then into the other stage.

use crate::{
    launch::Global,
    schedule::Work,
    thread::{GROUP, Group},
    warp::{
        LANES,
        simt::{LANE_GRID, WarpTile},
    },
};
use cubecl::prelude::*;
use kerf_layout::*;

/// The tiles of the three levels.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Tiling {
    pub block: MatrixCoord,
    pub depth: usize,
    pub thread: MatrixCoord,
}

impl Tiling {
    pub fn threads(&self) -> usize {
        (self.block / (self.thread * LANE_GRID)).count() * LANES
    }

    /// The elements in both stages of both factors.
    pub fn staged_elements(&self) -> usize {
        2 * self.depth * (pitch(self.block.row()) + pitch(self.block.column()))
    }
}

/// The pitch of a stage. The padding spreads a transposing store over the banks.
fn pitch(rows: usize) -> usize {
    rows + GROUP
}

/// Carries one factor from global memory, where it is `T`, to shared memory, where it is `A`.
#[derive(CubeType)]
struct Stager<T: Numeric, S: Size, A: Numeric, L: Layout<Axes = MatrixAxes>> {
    source: PredicatedTileIterator<T, S, L>,
    fragment: Fragment<T, Group>,
    #[cube(comptime)]
    map: ThreadMap,
    #[cube(comptime)]
    tile: MatrixCoord,
    #[cube(comptime)]
    staged: std::marker::PhantomData<A>,
}

#[cube]
impl<T: Numeric, S: Size, A: Numeric, L: Layout<Axes = MatrixAxes>> Stager<T, S, A, L> {
    fn new(
        factor: &Global,
        extent: MatrixCoord,
        work: &Work,
        first_row: usize,
        #[comptime] rows: usize,
        #[comptime] tiling: Tiling,
    ) -> Stager<T, S, A, L> {
        let tile = comptime![MatrixCoord::new(rows, tiling.depth)];
        let map = comptime![
            ThreadMap::stripmined(L::to_pitch_linear(tile), tiling.threads(), GROUP)
                .expect("tilings divide evenly")
        ];
        let origin = MatrixCoord::new(first_row, work.first_step * tiling.depth);
        Stager::<T, S, A, L> {
            source: PredicatedTileIterator::<T, S, L>::new(
                factor.matrix::<T, S, L>(work.place.batch),
                extent,
                origin,
                UNIT_POS_X as usize,
                map,
            ),
            fragment: Fragment::<T, Group>::new(map.iterations()),
            map,
            tile,
            staged: comptime![std::marker::PhantomData::<A>],
        }
    }

    fn fetch(&mut self) {
        self.source.load::<Group>(&mut self.fragment);
        self.source.add_tile_offset(MatrixCoord::new(0, 1));
    }

    /// Whatever the factor's layout, a stage is column-major, so that a thread's rows are neighbours.
    fn stage(&self, stages: &Shared<[Vector<A, Const<1>>]>, stage: usize) {
        let layout = L::with_strides(MatrixCoord::new(1, comptime![pitch(self.tile.row())]));
        let origin = MatrixCoord::new(0, stage * comptime![self.tile.column()]);
        let tensor = TensorRef::<A, Const<1>, L>::new(stages.as_slice(), 0usize, layout);
        let mut target = RegularTileIterator::<A, Const<1>, L>::new(
            tensor,
            origin,
            UNIT_POS_X as usize,
            comptime![self.map],
        );
        target.store::<T, Group>(&self.fragment);
    }
}

/// The product of A and B over the steps of `work`. The factors are stored as vectors of `SA` and `SB`.
#[cube]
pub fn multiply<
    T: Numeric,
    A: Numeric,
    SA: Size,
    SB: Size,
    LA: Layout<Axes = MatrixAxes>,
    LB: Layout<Axes = MatrixAxes>,
>(
    a: &Global,
    b: &Global,
    extent: MatrixCoord,
    k: usize,
    work: &Work,
    #[comptime] tiling: Tiling,
) -> WarpTile<A> {
    let a_pitch = comptime![pitch(tiling.block.row())];
    let b_pitch = comptime![pitch(tiling.block.column())];
    let a_stages = Shared::<[Vector<A, Const<1>>]>::new_aligned_slice(2 * tiling.depth * a_pitch, 16usize);
    let b_stages = Shared::<[Vector<A, Const<1>>]>::new_aligned_slice(2 * tiling.depth * b_pitch, 16usize);
    let a_staged =
        TensorRef::<A, Const<1>, ColumnMajor>::new(a_stages.as_slice(), 0usize, ColumnMajor::new(a_pitch));
    let b_staged =
        TensorRef::<A, Const<1>, ColumnMajor>::new(b_stages.as_slice(), 0usize, ColumnMajor::new(b_pitch));

    let origin = work.place.origin;
    let mut a_stager = Stager::<T, SA, A, LA>::new(
        a,
        MatrixCoord::new(extent.row(), k),
        work,
        origin.row(),
        tiling.block.row(),
        tiling,
    );
    let mut b_stager = Stager::<T, SB, A, LB>::new(
        b,
        MatrixCoord::new(extent.column(), k),
        work,
        origin.column(),
        tiling.block.column(),
        tiling,
    );
    let mut sums = WarpTile::<A>::new(tiling.block, tiling.thread);

    a_stager.fetch();
    b_stager.fetch();
    for step in 0..work.steps {
        let stage = step % 2;
        a_stager.stage(&a_stages, stage);
        b_stager.stage(&b_stages, stage);
        sync_cube();
        // The fetch after the last step is in bounds or masked like any other, and is never used.
        a_stager.fetch();
        b_stager.fetch();
        sums.accumulate(&a_staged, &b_staged, stage * tiling.depth, tiling.depth);
    }
    // The next tile starts with stage 0, which may still be in use.
    sync_cube();
    sums
}
