//! An operand of a few rows that the kernel computes from other tensors, and from sums along its rows.

use cubecl::prelude::*;
use kerf_core::{
    Major, TensorLayout,
    expr::{Evaluator, Graph},
    global::{Global, Matrices, MatrixBatch, Slabs},
    launch::Buffers,
};
use kerf_layout::{AlignedArray, Coord, MatrixCoord, RowMajor};
use std::sync::Arc;

/// The threads that add up a block's shares of one sum.
const ADDERS: usize = 16;

/// An expression in f32 over `[m, k]`, which is the shape of each of its tensors.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub struct Computation {
    /// Its inputs are the tensors, and then the sums.
    pub graph: Arc<Graph>,
    /// The node that each sum adds up along a row. It needs only earlier sums.
    pub sums: Vec<usize>,
    pub inputs: Vec<TensorLayout>,
    pub outputs: Vec<TensorLayout>,
    /// The output that is the operand.
    pub operand: usize,
}

#[derive(CubeType, CubeLaunch)]
pub struct Computed {
    inputs: Sequence<Global>,
    outputs: Sequence<Global>,
    scalars: Sequence<f32>,
    extent: MatrixCoord,
    #[cube(comptime)]
    graph: Arc<Graph>,
    #[cube(comptime)]
    terms: Vec<usize>,
    #[cube(comptime)]
    operand: usize,
}

impl Computation {
    /// Each tensor that allows it is accessed `width` elements at a time.
    pub(crate) fn bind(&self, buffers: &Buffers, width: usize) -> ComputedLaunch {
        let extent = MatrixCoord::new(self.outputs[0].shape()[0], self.outputs[0].shape()[1]);
        let bind = |layouts: &[TensorLayout], handles: &[&_], writable| {
            let each = layouts.iter().zip(handles).map(|(layout, handle)| {
                let tensor = MatrixBatch { matrices: &Matrices::new(layout, 0), extent, slabs: Slabs(&[]) };
                tensor.bind(handle, 0, tensor.vector_width(Major::Row, width), writable)
            });
            each.collect()
        };
        ComputedLaunch {
            inputs: bind(&self.inputs, buffers.inputs, false),
            outputs: bind(&self.outputs, buffers.outputs, true),
            scalars: buffers.scalars.iter().copied().collect(),
            extent,
            graph: self.graph.clone(),
            terms: self.sums.clone(),
            operand: self.operand,
        }
    }
}

#[cube]
impl Computed {
    /// The sums of each of `rows` rows, in every thread. `shares` and `totals` have room for a number of each thread and row.
    pub fn sums<Acc: Numeric, N: Size>(
        &self,
        shares: &mut Shared<[Acc]>,
        totals: &mut Shared<[Acc]>,
        #[comptime] rows: usize,
        #[comptime] threads: usize,
    ) -> Sequence<f32> {
        let (thread, mut sums) = (UNIT_POS_X as usize, Sequence::<f32>::new());
        #[unroll]
        for sum in 0..comptime![self.terms.len()] {
            let graph = comptime![Arc::new(self.graph.computing(&self.terms[sum..=sum]))];
            #[unroll]
            for row in 0..rows {
                let mut share = 0.0f32;
                for k in range_stepped(thread * N::value(), self.extent.column(), threads * N::value()) {
                    let terms = self.evaluate::<N>(&sums, row, rows, k, comptime![graph.clone()]);
                    #[unroll]
                    for element in 0..N::value() {
                        share += terms[0usize].extract(element);
                    }
                }
                shares[row * threads + thread] = Acc::cast_from(share);
            }
            sync_cube();
            for adder in range_stepped(thread, rows * ADDERS, threads) {
                let first = adder / ADDERS * threads + adder % ADDERS;
                totals[adder] = add_up::<Acc>(&*shares, first, ADDERS, threads / ADDERS);
            }
            sync_cube();
            #[unroll]
            for row in 0..rows {
                sums.push(f32::cast_from(add_up::<Acc>(&*totals, (row * ADDERS).runtime(), 1usize, ADDERS)));
            }
        }
        sync_cube();
        sums
    }

    /// An access of the operand, before it is rounded to its type.
    pub fn access<N: Size>(
        &self,
        sums: &Sequence<f32>,
        #[comptime] row: usize,
        #[comptime] rows: usize,
        k: usize,
    ) -> AlignedArray<f32, N> {
        let graph = comptime![Arc::new(self.graph.computing(&[self.graph.outputs[self.operand]]))];
        let results = self.evaluate::<N>(sums, row, rows, k, graph);
        results[0usize]
    }

    /// The launch's blocks together write every output.
    pub fn store<N: Size>(&self, sums: &Sequence<f32>, #[comptime] rows: usize, #[comptime] threads: usize) {
        let first = (CUBE_POS_X as usize * threads + UNIT_POS_X as usize) * N::value();
        for k in range_stepped(first, self.extent.column(), CUBE_COUNT_X as usize * threads * N::value()) {
            #[unroll]
            for row in 0..rows {
                let results = self.evaluate::<N>(sums, row, rows, k, comptime![self.graph.clone()]);
                #[unroll]
                for output in 0..self.outputs.len() {
                    let tensor = &self.outputs[output];
                    let define!(T) = comptime![tensor.buffer.dtype.element()];
                    let size!(S) = comptime![tensor.buffer.width];
                    let mut matrix = tensor.matrix::<T, S, RowMajor>(Coord::<3>::new(0, 0, 0));
                    let offset = matrix.offset(MatrixCoord::new(row, k));
                    if row < self.extent.row() {
                        matrix.write::<N>(
                            offset,
                            N::value(),
                            AlignedArray::<T, N>::cast_from(results[output]),
                        );
                    }
                }
            }
        }
    }

    /// The outputs of `graph` for one access. A row past the last is the last again.
    fn evaluate<N: Size>(
        &self,
        sums: &Sequence<f32>,
        #[comptime] row: usize,
        #[comptime] rows: usize,
        k: usize,
        #[comptime] graph: Arc<Graph>,
    ) -> Sequence<AlignedArray<f32, N>> {
        let at = MatrixCoord::new(min(row.runtime(), self.extent.row() - 1), k);
        let mut leaves = Sequence::<AlignedArray<f32, N>>::new();
        #[unroll]
        for input in 0..self.inputs.len() {
            let tensor = &self.inputs[input];
            let define!(T) = comptime![tensor.buffer.dtype.element()];
            let size!(S) = comptime![tensor.buffer.width];
            let matrix = tensor.matrix::<T, S, RowMajor>(Coord::<3>::new(0, 0, 0));
            leaves.push(AlignedArray::<f32, N>::cast_from(matrix.read::<N>(matrix.offset(at), N::value())));
        }
        #[unroll]
        for sum in 0..comptime![sums.len() / rows] {
            leaves.push(AlignedArray::<f32, N>::new(sums[comptime![sum * rows + row]]));
        }
        Evaluator { scalars: self.scalars.clone(), graph, approximate: false }.evaluate_each::<N>(&leaves)
    }
}

#[cube]
fn add_up<Acc: Numeric>(
    terms: &Shared<[Acc]>,
    first: usize,
    #[comptime] step: usize,
    #[comptime] count: usize,
) -> Acc {
    let mut total = terms[first];
    #[unroll]
    for term in 1..count {
        total += terms[first + term * step];
    }
    total
}
