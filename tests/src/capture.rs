//! Under Burn's `capture`, what works in stock Burn works with Kerf.

use crate::harness::{all_dtypes, device, take_turn};
use burn::{
    module::Param,
    nn::{LayerNorm, LayerNormConfig, Linear},
    optim::{GradientsParams, SgdConfig, momentum::MomentumConfig},
    prelude::*,
    tensor::{
        DType,
        activation::{relu, tanh},
        capture,
    },
};
use std::cell::RefCell;

/// `capture` runs its closure this often before it records it.
const WARM_UPS: usize = 3;

fn numbers<const D: usize>(tensor: &Tensor<D>) -> Vec<f32> {
    tensor.try_to_vec_as().unwrap()
}

/// K is long enough to be split, so the graph holds a workspace too.
#[test]
fn a_product_is_replayed() {
    let _turn = take_turn();
    let (device, before) = (device(), burn_kerf::report());
    let (a, b) = (Tensor::<2>::ones([40, 8192], &device), Tensor::<2>::full([8192, 24], 0.5, &device));
    let mut graph = capture(&device, || relu(a.clone().matmul(b.clone()) + 1.0));
    for _ in 0..3 {
        // SAFETY: `a` and `b` outlive the graph, and only this thread uses them.
        let result = unsafe { graph.replay() };
        assert_eq!(result.try_to_vec_as::<f32>().unwrap(), [4097.0; 40 * 24]);
    }
    let after = burn_kerf::report();
    assert!(after.on_kerf > before.on_kerf);
    assert_eq!(after.on_kerf - before.on_kerf, after.matmuls - before.matmuls, "{after}");
}

#[test]
fn state_that_is_updated_in_place_advances_with_each_replay() {
    type Update = fn(Tensor<2>) -> Tensor<2>;
    let updates: [Update; 5] = [
        |x| x + 1.0,
        |x| x.ones_like() + x,
        |x| (x.transpose() + 1.0).transpose(),
        |x| x % 64.0 * 1.0 + 1.0,
        |x| {
            let first_row = x.clone().slice(s![..1]);
            x.slice_assign(s![1..], first_row) + 1.0
        },
    ];
    let _turn = take_turn();
    for (dtype, update) in all_dtypes().into_iter().flat_map(|dtype| updates.map(|update| (dtype, update))) {
        let state = RefCell::new(Tensor::<2>::zeros([2, 3], (&device(), dtype)));
        let mut graph = capture(&device(), || state.borrow_mut().inplace(update));
        assert!(graph.is_hardware());
        for replay in 1..=4 {
            // SAFETY: the state outlives the graph, and only this thread uses it.
            unsafe { graph.replay() };
            assert_eq!(numbers(&state.borrow()), [(WARM_UPS + replay) as f32; 6], "in {dtype:?}");
        }
    }
}

#[test]
fn inputs_of_one_size_are_each_refreshed_between_replays() {
    type Refresh = fn(Tensor<1>, f32) -> Tensor<1>;
    let refreshes: [Refresh; 2] = [
        |x, value| {
            let new = Tensor::from_data([value; 4], (&x.device(), x.dtype()));
            x.slice_assign(s![..], new)
        },
        |x, value| x * 0.0 + value,
    ];
    let _turn = take_turn();
    for (dtype, refresh) in
        all_dtypes().into_iter().flat_map(|dtype| refreshes.map(|refresh| (dtype, refresh)))
    {
        // The last two are equal values of one window.
        let zeros = || Tensor::<1>::zeros([4], (&device(), dtype));
        let source = Tensor::<1>::from_data([0.0; 4], (&device(), dtype));
        let inputs = RefCell::new([zeros(), zeros(), source.clone().abs(), source.abs()]);
        let mut graph = capture(&device(), || {
            let [a, b, c, d] = inputs.borrow().clone();
            a + b * 2.0 + c * 4.0 + d * 8.0
        });
        assert!(graph.is_hardware());
        for value in [1.0, 2.0, 3.0] {
            inputs.borrow_mut().iter_mut().for_each(|input| input.inplace(|x| refresh(x, value)));
            // SAFETY: the inputs outlive the graph, and only this thread uses them.
            assert_eq!(numbers(unsafe { graph.replay() }), [15.0 * value; 4], "in {dtype:?}");
        }
    }
}

#[derive(Module, Debug)]
struct Model {
    first: Linear,
    norm: LayerNorm,
    second: Linear,
}

impl Model {
    fn new(device: &Device) -> Self {
        let linear = || {
            let values = |count: usize| (0..count).map(|index| (index * 7 % 11) as f32 / 8.0 - 0.6).collect();
            let weight = Tensor::from_data(TensorData::new(values(16), [4, 4]), device);
            let bias = Tensor::from_data(TensorData::new(values(4), [4]), device);
            Linear { weight: Param::from_tensor(weight), bias: Some(Param::from_tensor(bias)) }
        };
        Self { first: linear(), norm: LayerNormConfig::new(4).init(device), second: linear() }
    }

    fn loss(&self, x: &Tensor<2>) -> Tensor<1> {
        self.second.forward(tanh(self.norm.forward(self.first.forward(x.clone())))).square().mean()
    }
}

/// The losses of SGD with momentum. Two steps come before any capture. Burn captures only on the inner device.
fn losses(captures: bool) -> Vec<f32> {
    let device = device().autodiff();
    let x = Tensor::<2>::from_data([[1.0, -2.0, 0.5, 3.0], [0.0, 1.0, -1.0, 2.0]], (&device, DType::F32));
    let mut model = Some(Model::new(&device));
    let mut optimizer = SgdConfig::new().with_momentum(Some(MomentumConfig::new())).init();
    let mut step = || {
        let old = model.take().unwrap();
        let loss = old.loss(&x);
        let gradients = GradientsParams::from_grads(loss.backward(), &old);
        model = Some(optimizer.step(0.01, old, gradients));
        loss.inner()
    };
    (0..2 + if captures { 0 } else { WARM_UPS }).for_each(|_| drop(step()));
    if !captures {
        return (0..6).map(|_| step().into_scalar()).collect();
    }
    let mut graph = capture(&device.inner(), step);
    assert!(graph.is_hardware());
    // SAFETY: the closure owns or outlives all that it uses, and only this thread runs it.
    (0..6).map(|_| numbers(unsafe { graph.replay() })[0]).collect()
}

#[test]
fn a_captured_training_step_learns_as_a_plain_one_does() {
    let _turn = take_turn();
    let (captured, plain) = (losses(true), losses(false));
    let agree = captured.iter().zip(&plain).all(|(ours, theirs)| (ours - theirs).abs() < 1e-5 * theirs);
    assert!(agree && plain[5] < 0.9 * plain[0], "{captured:?}, not {plain:?}");
}

#[test]
fn a_graph_reads_the_weights_that_an_optimizer_updates_between_replays() {
    let _turn = take_turn();
    let device = device().autodiff();
    let x = Tensor::<2>::from_data([[1.0, -2.0, 0.5, 3.0]], &device);
    let (model, mut optimizer) = (RefCell::new(Some(Model::new(&device))), SgdConfig::new().init());
    let mut train = || {
        let old = model.take().unwrap();
        let gradients = GradientsParams::from_grads(old.loss(&x).backward(), &old);
        model.replace(Some(optimizer.step(0.05, old, gradients)));
    };
    let evaluate = || model.borrow().as_ref().unwrap().valid().loss(&x.clone().inner());
    train();
    let (mut graph, mut last) = (capture(&device.inner(), evaluate), f32::INFINITY);
    assert!(graph.is_hardware());
    for _ in 0..3 {
        train();
        // SAFETY: the model and the input outlive the graph, and only this thread uses them.
        let (replayed, expected) = (numbers(unsafe { graph.replay() })[0], numbers(&evaluate())[0]);
        assert!(
            (replayed - expected).abs() < 1e-5 * expected && expected != last,
            "{replayed}, not {expected}"
        );
        last = expected;
    }
}
