//! The small steps of generation, which share their neighbours' launches.

use crate::harness::{Run, Tolerance, compare, dtypes, has_cuda};
use burn::{
    nn::{LayerNormConfig, RmsNormConfig},
    prelude::*,
    tensor::activation::silu,
};

/// A norm with weights that are not all ones.
fn norm(run: &mut Run, width: usize, centres: bool) -> impl Fn(Tensor<3>) -> Tensor<3> + use<> {
    let (mut layer, mut rms) =
        (LayerNormConfig::new(width).init(&run.device), RmsNormConfig::new(width).init(&run.device));
    let [gamma, beta] = [(); 2].map(|()| burn::module::Param::from_tensor(run.tensor([width])));
    (layer.gamma, layer.beta, rms.gamma) = (gamma.clone(), Some(beta), gamma);
    move |x| if centres { layer.forward(x) } else { rms.forward(x) }
}

#[test]
fn the_norm_of_a_few_rows_runs_inside_their_product() {
    for dtype in dtypes() {
        for (rows, width, centres) in [(1, 2312, false), (3, 72, true)] {
            let outcome = compare(dtype, Tolerance::Rounding, |run| {
                let (norm, gate) = (norm(run, width, centres), run.linear(width, 44));
                let [x, residual] = [(); 2].map(|()| run.tensor([rows, 1, width]));
                run.start();
                let sum = x + residual;
                let normed = norm(sum.clone());
                run.keep(silu(gate.forward(normed.clone()) / 16.0));
                [sum, normed].into_iter().for_each(|tensor| run.keep(tensor));
            });
            // The cost model may prefer Hopper's tensor cores, whose kernel takes no norm.
            let is_apart = outcome.launches.last() == Some(&"kerf_hopper");
            assert!(outcome.launches[0] == "kerf_vector" || is_apart, "{outcome:?}");
        }
    }
}

#[test]
fn so_it_does_before_siblings() {
    for dtype in dtypes() {
        let outcome = compare(dtype, Tolerance::Rounding, |run| {
            let (norm, layers) = (norm(run, 256, false), [512, 64, 64].map(|width| run.linear(256, width)));
            let x = run.tensor([1, 1, 256]);
            run.start();
            let normed = norm(x);
            layers.iter().for_each(|layer| run.keep(layer.forward(normed.clone())));
        });
        assert_eq!(outcome.launches, vec!["kerf_vector"; if has_cuda() { 1 } else { 3 }]);
    }
}

/// Other blocks would still be writing what the epilogue reads.
#[test]
fn but_not_if_the_epilogue_reads_the_norm() {
    let outcome = compare(burn::tensor::DType::F32, Tolerance::Rounding, |run| {
        let (norm, layer, x) = (norm(run, 64, false), run.linear(64, 64), run.tensor([1, 1, 64]));
        run.start();
        let normed = norm(x);
        run.keep(layer.forward(normed.clone()) + normed);
    });
    assert_eq!(outcome.launches[0], "kerf_rows", "{outcome:?}");
}

#[test]
fn tiny_steps_that_one_kernel_waits_for_share_a_launch() {
    let outcome = compare(burn::tensor::DType::F32, Tolerance::Rounding, |run| {
        let (a, b) = (run.tensor([24, 20]), run.tensor([20, 36]));
        run.start();
        run.keep((a * 3.0).matmul(b.tanh() + 1.0));
    });
    assert_eq!(
        outcome.launches.iter().filter(|&&kernel| kernel == "kerf_pointwise").count(),
        1,
        "{outcome:?}"
    );
}
