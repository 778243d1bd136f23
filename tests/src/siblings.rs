//! Small products that do not depend on each other. They share a launch on CUDA, and elsewhere only a step.

use crate::harness::{Outcome, Tolerance, compare, dtypes, has_cuda};
use burn::{prelude::*, tensor::activation::relu};

/// Checks the number of GEMM kernels, where products can share one.
#[track_caller]
fn assert_gemms(outcome: &Outcome, [together, apart]: [usize; 2]) {
    let loops = ["kerf_hopper", "kerf_tensor_op", "kerf_simt", "kerf_vector"];
    let gemms = outcome.launches.iter().filter(|kernel| loops.contains(kernel)).count();
    assert_eq!(gemms, if has_cuda() { together } else { apart }, "{outcome:?}");
}

#[test]
fn queries_keys_and_values_of_different_widths() {
    for dtype in dtypes() {
        let outcome = compare(dtype, Tolerance::Exact, |run| {
            let (x, layers) = (run.tensor([2, 40, 64]), [128, 32, 32].map(|width| run.linear(64, width)));
            run.start();
            for (number, layer) in layers.iter().enumerate() {
                run.keep(layer.forward(x.clone()) * (1 << number) as f32);
            }
        });
        assert_gemms(&outcome, [1, 3]);
    }
}

#[test]
fn experts_with_burns_operations_between_them() {
    for dtype in dtypes() {
        let outcome = compare(dtype, Tolerance::Rounding, |run| {
            let x = run.tensor([100, 32]);
            let experts = [0..17, 17..70, 70..100].map(|tokens| {
                (Tensor::arange(tokens, &run.device), run.tensor([32, 64]), run.tensor([64, 32]))
            });
            let mut y = x.zeros_like();
            run.start();
            for (tokens, up, down) in experts {
                let own = relu(x.clone().select(0, tokens.clone()).matmul(up)).matmul(down);
                y = y.select_assign(0, tokens, own, burn::tensor::IndexingUpdateOp::Add);
            }
            run.keep(y);
        });
        assert_gemms(&outcome, [2, 6]);
    }
}

#[test]
fn a_product_that_needs_another_is_not_its_sibling() {
    let outcome = compare(burn::tensor::DType::F32, Tolerance::Exact, |run| {
        let [x, w] = [(); 2].map(|()| run.tensor([16, 16]));
        run.start();
        run.keep(x.matmul(w.clone()).flip([0]).matmul(w));
    });
    assert_gemms(&outcome, [2, 2]);
}
