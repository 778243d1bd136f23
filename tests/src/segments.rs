//! Long programs with unrelated operations among them, as a thread that logs metrics leaves behind.

use crate::harness::{Run, Tolerance, compare};
use burn::{
    prelude::*,
    tensor::{DType, activation::tanh},
};
use burn_fusion::observer::{BlockOperations, FusionObservation, FusionObserver};
use burn_ir::OperationIr;
use std::sync::{Arc, Mutex};

/// The backward pass of a layer is 12 operations, and `kerf-fusion` ends a segment between 256 and 512.
const LAYERS: usize = 100;

/// The blocks that Burn runs.
#[derive(Default)]
pub struct Blocks(Mutex<Vec<usize>>);

impl Blocks {
    /// How many operations each had.
    pub fn lengths(&self) -> Vec<usize> {
        self.0.lock().unwrap().clone()
    }
}

impl FusionObserver for Blocks {
    fn registered(&self, _: &OperationIr) {}

    fn block_starts(&self, block: BlockOperations<'_>) {
        self.0.lock().unwrap().push(block.iter().len());
    }

    fn block_ran(&self) {}
}

/// Runs `layers` layers forward and backward, with `stray` between the two passes. Returns the longest block and
/// the operations that were fused.
fn with_stray(layers: usize, stray: impl Fn(&mut Run, Tensor<1>)) -> (usize, u64) {
    let blocks = Arc::new(Blocks::default());
    let outcome = compare(DType::F32, Tolerance::Rounding, |run| {
        let unrelated = run.tensor([4]);
        run.autodiff();
        let linears: Vec<_> = (0..layers).map(|_| run.linear(4, 4)).collect();
        let input = run.tensor([6, 4]);
        let output = linears.iter().fold(input, |x, linear| x.clone() + tanh(linear.forward(x)) * 0.125);
        run.start();

        let _observation = FusionObservation::new(blocks.clone());
        let product = run.tensor([6, 6]).matmul(output);
        stray(run, unrelated);
        let gradients = product.backward();
        linears.iter().for_each(|linear| run.keep(linear.weight.grad(&gradients).unwrap()));
        run.start();
    });
    (blocks.lengths().into_iter().max().unwrap(), outcome.fused_ops)
}

/// Burn's search is quadratic in a block's length, and runs again whenever the stray operation moves.
#[test]
fn an_unrelated_operation_does_not_make_backward_one_block() {
    let (_, undisturbed) = with_stray(LAYERS, |run, unrelated| run.keep(unrelated));
    let dropped = with_stray(LAYERS, |_, unrelated| drop(unrelated));
    let pending = with_stray(LAYERS, |run, unrelated| run.keep(unrelated * 2.0 + 1.0));
    for (longest, fused) in [dropped, pending] {
        assert!(longest <= 512, "a block of {longest} operations");
        assert!(fused * 100 >= undisturbed * 95, "{fused} fused operations, against {undisturbed}");
    }
}

/// `compare` fails if Burn runs a matmul itself, as it would with one that a window left behind at a sync.
#[test]
fn a_sync_anywhere_around_the_end_of_a_segment_leaves_no_matmul_to_burn() {
    for layers in 19..=24 {
        with_stray(layers, |_, unrelated| drop(unrelated));
        with_stray(layers, |run, unrelated| run.keep(unrelated * 2.0 + 1.0));
    }
}
