//! The work between matmuls, written in plain Burn: its values, and that Kerf's kernels do it in few launches.

use crate::{
    harness::{Run, Tolerance, compare, device, dtypes, has_cuda, take_turn},
    patterns::assert_launches,
};
use burn::{
    module::Param,
    nn::{DropoutConfig, RotaryEncodingConfig, loss::CrossEntropyLossConfig},
    optim::{AdamConfig, AdamWConfig, GradientsParams, ModuleOptimizer, SgdConfig, momentum::MomentumConfig},
    prelude::*,
    tensor::{DType, Distribution, FloatDType, activation::*, module},
};

type Layer = fn(Tensor<2>, Tensor<1>) -> Tensor<2>;

const LAYERS: [(&str, Layer); 5] = [
    ("layer norm", |x, gamma| module::layer_norm(x, gamma.clone(), Some(gamma), 1e-5)),
    ("RMS norm", |x, gamma| x.clone() / (x.square().mean_dim(1) + 1e-5).sqrt() * gamma.unsqueeze()),
    ("standardising", |x, _| (x.clone() - x.clone().mean_dim(1)) * (x.var_bias(1) + 0.1).powf_scalar(-0.5)),
    ("softmax", |x, _| softmax(x, 1)),
    ("log-softmax", |x, _| log_softmax(x, 1)),
];

/// Rows that one thread, a warp and a block hold, and rows that are read in each pass.
const SHAPES: [[usize; 2]; 4] = [[9, 5], [6, 96], [3, 1500], [2, 20_001]];

fn only_kerf(launches: &[&str]) -> bool {
    launches.iter().all(|kernel| kernel.starts_with("kerf_"))
}

#[test]
fn a_norm_or_a_softmax_is_one_launch_at_any_width() {
    for ((name, layer), shape) in LAYERS.into_iter().flat_map(|layer| SHAPES.map(|shape| (layer, shape))) {
        assert_launches(&format!("{name} of {shape:?}"), 1, |run| {
            let (x, gamma) = (run.tensor(shape), run.tensor([shape[1]]));
            run.start();
            run.keep(layer(x, gamma));
        });
    }
}

#[test]
fn so_is_its_backward_but_for_the_sums_down_columns() {
    for ((name, layer), shape) in
        LAYERS.into_iter().flat_map(|layer| [(layer, [70, 96]), (layer, [2, 20_001])])
    {
        let outcome = compare(DType::F32, Tolerance::Rounding, |run| {
            run.autodiff();
            let (x, gamma, seed) =
                (run.tensor(shape).require_grad(), run.tensor([shape[1]]).require_grad(), run.tensor(shape));
            run.start();
            let gradients = (layer(x.clone(), gamma.clone()) * seed).backward();
            run.keep(x.grad(&gradients).unwrap());
            gamma.grad(&gradients).into_iter().for_each(|gradient| run.keep(gradient));
        });
        assert!(
            only_kerf(&outcome.launches) && outcome.launches.len() <= 4,
            "{name} of {shape:?}: {outcome:?}"
        );
    }
}

#[test]
fn a_variance_survives_a_large_mean() {
    let _turn = take_turn();
    let values = (0..2 * 512).map(|index| 10_000.0 + (index % 2) as f32).collect();
    let x = Tensor::<2>::from_data(TensorData::new(values, [2, 512]), &device());
    let normed = module::layer_norm(x, Tensor::ones([512], &device()), None, 0.0);
    assert!(normed.try_into_vec_as::<f32>().unwrap().iter().all(|value| (value.abs() - 1.0).abs() < 1e-3));
}

/// Backward computes `exp(scores - max)` again, and a last bit of 1e9 would overflow it.
#[test]
fn a_softmax_survives_an_additive_mask_of_a_whole_row() {
    let _turn = take_turn();
    let device = device().autodiff();
    let x = Tensor::<2>::random([4, 40], Distribution::Default, &device).require_grad();
    let weights = softmax((x.clone() - 1e9) * 0.3, 1);
    let gradient = x.grad(&weights.clone().square().backward()).unwrap();
    assert!((weights.sum().into_scalar::<f32>() - 4.0).abs() < 1e-4);
    assert!(gradient.try_into_vec_as::<f32>().unwrap().iter().all(|value| value.is_finite()));
}

#[test]
fn cross_entropy_makes_its_gradient_in_the_same_kernel() {
    let plain = CrossEntropyLossConfig::new;
    let configs =
        [(plain(), 2), (plain().with_pad_tokens(Some(vec![3])), 12), (plain().with_smoothing(Some(0.1)), 12)];
    for (dtype, (config, launches)) in
        dtypes().into_iter().flat_map(|dtype| configs.clone().map(|config| (dtype, config)))
    {
        for classes in [7, 9001] {
            let outcome = compare(dtype, Tolerance::Rounding, |run| {
                run.autodiff();
                let logits = run.tensor([4, classes]).require_grad();
                let targets = Tensor::from_data([3, 0, classes as i32 - 1, 3], &run.device);
                run.start();
                let loss = config.init(&run.device).forward(logits.clone().cast(FloatDType::F32), targets);
                run.keep(logits.grad(&loss.backward()).unwrap());
                run.keep(loss);
            });
            assert!(outcome.launches.len() <= launches, "{config:?}: {outcome:?}");
        }
    }
}

#[test]
fn any_reduction_over_any_axes_runs_on_kerf() {
    for axis in 0..3 {
        let outcome = compare(DType::F32, Tolerance::Rounding, |run| {
            let x = run.tensor([5, 9, 6]).swap_dims(0, 2);
            let distinct =
                x.clone() + run.values([6, 9, 5], |random| rand::RngExt::random_range(random, 0.0..0.1));
            run.start();
            let (largest, place) = distinct.clone().max_dim_with_indices(axis);
            for result in [
                x.clone().sum_dim(axis),
                x.clone().mean_dim(axis),
                x.clone().prod_dim(axis),
                x.clone().min_dim(axis),
                largest,
            ] {
                run.keep(result);
            }
            // Of equal values, the first counts.
            [place, x.clone().argmin(axis), x.clone().argmax(axis)]
                .into_iter()
                .for_each(|index| run.keep(index.float()));
            [x.clone().sum(), x.clone().mean(), x.clone().max(), x.clone().min(), x.max_abs()]
                .into_iter()
                .for_each(|all| run.keep(all));
        });
        assert!(outcome.launches.iter().all(|kernel| !kernel.contains("reduce")), "{outcome:?}");
    }
}

#[test]
fn nan_is_true_and_is_the_first_maximum() {
    let _turn = take_turn();
    let x = Tensor::<2>::from_data(
        [[0.0, f32::NAN, f32::NAN], [0.0, -0.0, 0.0], [1.0, f32::INFINITY, f32::NAN]],
        &device(),
    );
    let [any, all] = [x.clone().any_dim(1), x.clone().all_dim(1)]
        .map(|truth| truth.float().try_into_vec_as::<f32>().unwrap());
    assert_eq!((any, all), (vec![1.0, 0.0, 1.0], vec![0.0, 0.0, 1.0]));
    assert_eq!(x.argmax(1).try_into_vec_as::<i32>().unwrap(), [1, 0, 2]);
}

#[test]
fn rotary_positions_are_one_pointwise_kernel() {
    let outcome = compare(DType::F32, Tolerance::Rounding, |run| {
        let (x, rotary) =
            (run.tensor([2, 12, 3, 16]).swap_dims(1, 2), RotaryEncodingConfig::new(20, 16).init(&run.device));
        run.start();
        run.keep(rotary.apply(x, 5));
    });
    // Its eight reads need more bindings than a software device has.
    assert!(
        outcome.launches.iter().all(|&kernel| kernel == "kerf_pointwise")
            && (outcome.launches.len() == 1 || !has_cuda()),
        "{outcome:?}"
    );
    assert_launches("rotating halves", 1, |run| {
        let (x, cos, sin) = (run.tensor([2, 12, 16]), run.tensor([1, 12, 16]), run.tensor([1, 12, 16]));
        run.start();
        let rotated = Tensor::cat(vec![-x.clone().narrow(2, 8, 8), x.clone().narrow(2, 0, 8)], 2);
        run.keep(x * cos + rotated * sin);
    });
}

#[test]
fn the_gradient_of_an_embedding_adds_in_f32() {
    for dtype in dtypes() {
        let outcome = compare(dtype, Tolerance::Exact, |run| {
            run.autodiff();
            let (table, seed) = (run.tensor([9, 40]).require_grad(), run.tensor([2, 3000, 40]).abs());
            let ids = (0..6000).map(|index| index * index % 7).collect();
            let ids = Tensor::<2, Int>::from_data(TensorData::new::<i32, _>(ids, [2, 3000]), &run.device);
            let loss = module::embedding(table.clone(), ids) * seed;
            run.start();
            run.keep(table.grad(&loss.backward()).unwrap());
        });
        // Where Burn pads the rows of the indices, their reshape copies.
        let copies = usize::from(outcome.launches[0] == "kerf_pointwise");
        let chunks = "kerf_scatter_chunks";
        assert_eq!(
            outcome.launches[copies..],
            ["kerf_sort_count", "kerf_sort_move", chunks, chunks, "kerf_scatter"]
        );
    }
}

#[test]
fn dropout_follows_the_seed_wherever_windows_end_and_backward_has_its_mask() {
    let (_turn, device) = (take_turn(), device().autodiff());
    let (dropout, x) =
        (DropoutConfig::new(0.25).init(), Tensor::<2>::ones([201, 301], &device).require_grad());
    let read = |tensor: Tensor<2>| tensor.try_into_vec_as::<f32>().unwrap();
    let draw = |seed, syncs: bool| {
        device.seed(seed);
        let pause = || syncs.then(|| device.sync().unwrap());
        let first = dropout.forward(x.clone());
        pause();
        let between = Tensor::<2>::random([4, 4], Distribution::Default, &device);
        pause();
        let second = dropout.forward(x.clone().transpose());
        pause();
        let gradient = x.grad(&first.clone().backward()).unwrap();
        [first, second, between, gradient].map(read)
    };
    let [first, second, _, gradient] = draw(1, false);
    assert!(draw(1, true) == draw(1, false) && draw(2, false)[0] != first);
    assert!(gradient == first && second != first);
    for mask in [&first, &second] {
        assert!(mask.iter().all(|&value| value == 0.0 || (value - 4.0 / 3.0).abs() < 1e-6));
        // Four standard deviations.
        let dropped = mask.iter().filter(|&&value| value == 0.0).count() as f64 / mask.len() as f64;
        assert!((dropped - 0.25).abs() < 0.007, "{dropped}");
    }
}

fn optimize(run: &mut Run, mut optimizer: ModuleOptimizer) {
    run.autodiff();
    let mut weights: Vec<_> = (2..18).map(|rows| Param::from_tensor(run.tensor([rows, 24]))).collect();
    for _ in 0..3 {
        let mut gradients = GradientsParams::new();
        weights.iter().for_each(|weight| gradients.register(weight.id, run.tensor(weight.dims()).inner()));
        run.start();
        weights = optimizer.step(0.1, weights, gradients);
    }
    weights.into_iter().for_each(|weight| run.keep(weight.val()));
}

#[test]
fn an_optimizer_is_one_kernel_for_each_parameter_or_for_eight() {
    let optimizers: [fn() -> ModuleOptimizer; 3] = [
        || SgdConfig::new().with_momentum(Some(MomentumConfig::new())).init(),
        || AdamConfig::new().init(),
        || AdamWConfig::new().with_weight_decay(0.1).init(),
    ];
    for optimizer in optimizers {
        let outcome = compare(DType::F32, Tolerance::Rounding, |run| optimize(run, optimizer()));
        // Other devices bind too few buffers to share a launch.
        let most = if has_cuda() { 2 } else { 16 };
        assert!(only_kerf(&outcome.launches) && outcome.launches.len() <= most, "{outcome:?}");
    }
    let clipping = Some(burn::grad_clipping::GradientClippingConfig::Norm(1.0));
    let outcome = compare(DType::F32, Tolerance::Rounding, |run| {
        optimize(run, AdamConfig::new().with_grad_clipping(clipping.clone()).init())
    });
    assert!(only_kerf(&outcome.launches) && outcome.launches.len() <= 2 * 16, "{outcome:?}");
}

/// The tensor in between is large, and nothing else reads it.
#[test]
fn a_pointwise_kernel_overwrites_only_what_nothing_else_reads() {
    compare(DType::F32, Tolerance::Rounding, |run| {
        let (x, w) = (run.tensor([400, 8]), run.tensor([8, 400]));
        run.start();
        for keeps in [false, true] {
            let product = x.clone().matmul(w.clone());
            keeps.then(|| run.keep(product.clone()));
            run.keep(product.clone() * product.mean_dim(0));
        }
    });
}
