//! A block loads each tile of A and B once, into shared memory, for all its threads.

use super::operands::{Matrix, One, Operands, SIDE, THREADS, element, place_of, tile_origin};
use cubecl::prelude::*;
use kerf_layout::*;

/// A tile of an operand in shared memory. It is column-major, so that a thread's rows are neighbours.
pub type Stage = Matrix<ColumnMajor>;

/// Spare elements after each column of a stage, which spread a transposing store over the banks.
const PADDING: usize = 4;

pub fn thread_map<L: Layout<Axes = MatrixAxes>>(tile: MatrixCoord) -> ThreadMap {
    ThreadMap::stripmined(L::to_pitch_linear(tile), THREADS, 1)
        .expect("a tile has a multiple of 256 elements")
}

/// One operand's way from global memory, through registers, to shared memory.
#[derive(CubeType)]
pub struct Loader<L: Layout<Axes = MatrixAxes>> {
    source: PredicatedTileIterator<f32, One, L>,
    registers: Fragment<f32, One>,
    shared: Shared<[Vector<f32, One>]>,
    #[cube(comptime)]
    tile: MatrixCoord,
}

#[cube]
impl<L: Layout<Axes = MatrixAxes>> Loader<L> {
    /// The tiles along K from row `first` on, of an operand that is `rows` x `k`.
    fn new(
        matrix: Matrix<L>,
        rows: usize,
        k: usize,
        first: usize,
        #[comptime] tile: MatrixCoord,
        #[comptime] stages: usize,
    ) -> Loader<L> {
        let map = comptime![thread_map::<L>(tile)];
        let extent = MatrixCoord::new(rows, k);
        let origin = MatrixCoord::new(first, 0);
        let elements = comptime![stages * tile.column() * (tile.row() + PADDING)];
        Loader::<L> {
            source: PredicatedTileIterator::<f32, One, L>::new(
                matrix,
                extent,
                origin,
                UNIT_POS_X as usize,
                map,
            ),
            registers: Fragment::<f32, One>::new(map.iterations()),
            shared: Shared::<[Vector<f32, One>]>::new_aligned_slice(elements, 16usize),
            tile,
        }
    }

    // ANCHOR: loader
    /// Reads this thread's share of the next tile. What lies past an edge reads as zero.
    pub fn fetch(&mut self) {
        self.source.load::<One>(&mut self.registers);
        self.source.add_tile_offset(MatrixCoord::new(0, 1));
    }

    /// Puts that share in shared memory.
    pub fn stash(&self, stage: usize) {
        let mut target = RegularTileIterator::<f32, One, L>::new(
            self.stage::<L>(stage),
            MatrixCoord::new(0, 0),
            UNIT_POS_X as usize,
            comptime![thread_map::<L>(self.tile)],
        );
        target.store::<f32, One>(&self.registers);
    }
    // ANCHOR_END: loader

    /// A stage, for walking along the lines of `View`.
    pub fn stage<View: Layout<Axes = MatrixAxes>>(&self, stage: usize) -> Matrix<View> {
        let pitch = comptime![self.tile.row() + PADDING];
        let start = stage * comptime![self.tile.column() * pitch];
        Matrix::<View>::new(self.shared.as_slice(), start, View::with_strides(MatrixCoord::new(1, pitch)))
    }
}

/// This block's rows of A and columns of B.
#[cube]
pub fn loaders(
    operands: &Operands,
    #[comptime] tile: MatrixCoord,
    #[comptime] stages: usize,
) -> (Loader<RowMajor>, Loader<ColumnMajor>) {
    let origin = tile_origin(tile.row());
    let extent = operands.extent;
    (
        Loader::<RowMajor>::new(operands.a(), extent.row(), operands.k, origin.row(), tile, stages),
        Loader::<ColumnMajor>::new(operands.b(), extent.column(), operands.k, origin.column(), tile, stages),
    )
}

// ANCHOR: kernel
/// One thread's part of the block's tile of C. The next chapters replace it, and keep the kernel.
#[cube]
pub trait Accumulator: CubeType + Sized + Send + Sync + 'static {
    fn new() -> Self;
    fn accumulate(&mut self, a: &Stage, b: &Stage);
    fn store(&self, operands: &mut Operands);
}

/// An operand's `tile` is as long as the side of C's, and one step along K deep.
#[cube(launch_unchecked)]
pub fn staged<S: Accumulator>(operands: &mut Operands, #[comptime] tile: MatrixCoord) {
    let (mut a, mut b) = loaders(&*operands, tile, 1usize);
    let mut accumulator = S::new();
    for _ in range_stepped(0usize, operands.k, tile.column()) {
        a.fetch();
        b.fetch();
        a.stash(0usize);
        b.stash(0usize);
        sync_cube(); // The stage is full.
        accumulator.accumulate(&a.stage::<ColumnMajor>(0usize), &b.stage::<ColumnMajor>(0usize));
        sync_cube(); // Nobody reads it any more.
    }
    accumulator.store(operands);
}
// ANCHOR_END: kernel

pub const TILE: MatrixCoord = MatrixCoord::new(SIDE, SIDE);

/// One element for each thread, as in the naive kernel.
#[derive(CubeType)]
pub struct OneSum {
    sum: f32,
}

#[cube]
impl Accumulator for OneSum {
    fn new() -> Self {
        OneSum { sum: 0.0f32 }
    }

    // ANCHOR: accumulate
    fn accumulate(&mut self, a: &Stage, b: &Stage) {
        let at = place_of(UNIT_POS_X as usize);
        #[unroll]
        for k in 0..SIDE {
            self.sum += element::<ColumnMajor>(a, at.row(), k) * element::<ColumnMajor>(b, at.column(), k);
        }
    }
    // ANCHOR_END: accumulate

    fn store(&self, operands: &mut Operands) {
        operands.store(tile_origin(SIDE) + place_of(UNIT_POS_X as usize), self.sum);
    }
}
