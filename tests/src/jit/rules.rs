//! Each way in which a function can be impure.

use super::{numbers, replays};
use crate::{
    harness::{client, device, take_turn},
    process::attempt,
};
use burn::{
    module::Param,
    optim::{GradientsParams, SgdConfig},
    prelude::*,
};
use burn_fusion::{
    NoOp,
    custom::{CustomOpIr, OperationIr, StreamId},
};
use burn_kerf::Jit;
use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{
        Mutex,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

type Weight = Param<Tensor<1>>;

fn full(value: f32, device: &Device) -> Tensor<1> {
    Tensor::from_floats([value; 2], device)
}

fn model(device: &Device) -> Jit<Weight> {
    Jit::new(Param::from_tensor(full(2.0, device)))
}

/// Call number `n` gets a tensor of `n`, and must return `expected(n)`. None may be replayed, for the `reason`.
#[track_caller]
fn assert_refused(
    device: &Device,
    reason: &str,
    function: fn(&Weight, Tensor<1>) -> Tensor<1>,
    expected: impl Fn(f32) -> f32,
) {
    let count = || {
        burn_kerf::report()
            .unreplayed
            .iter()
            .filter(|why| why.reason.contains(reason))
            .map(|why| why.count)
            .sum::<u64>()
    };
    let (model, before) = (model(device), count());
    let call =
        |number: f32| assert_eq!(numbers(model.call(full(number, device), function))[0], expected(number));
    assert_eq!(replays(device, || (0..7).for_each(|number| call(number as f32))).1, 0);
    assert!(count() >= before + 6, "{}", burn_kerf::report());
}

#[test]
fn a_function_that_reads_is_not_replayed() {
    let _turn = take_turn();
    let refused =
        |function, expected: fn(f32) -> f32| assert_refused(&device(), "reads a tensor", function, expected);
    refused(
        |_, x| if numbers(x.clone() + 0.5)[0] > 4.0 { x * 2.0 } else { x },
        |n| if n > 3.0 { 2.0 * n } else { n },
    );
    refused(|weight, x| weight.val() * numbers(x)[0], |n| 2.0 * n);
    refused(|weight, x| x * numbers(weight.val())[0], |n| 2.0 * n);
    refused(|_, x| (x.clone() + 1.0, numbers(x)).0, |n| n + 1.0);
    refused(|_, x| (x.device().sync(), x + 1.0).1, |n| n + 1.0);
    refused(|_, x| (x.device().seed(1), x + 1.0).1, |n| n + 1.0);
    refused(|_, x| (x.to_device(&Device::flex()) + 1.0).to_device(&device()), |n| n + 1.0);
}

#[test]
fn nor_is_one_that_keeps_a_tensor() {
    static LAST: Mutex<Option<Tensor<1>>> = Mutex::new(None);
    let _turn = take_turn();
    let add_last =
        |_: &Weight, x: Tensor<1>| LAST.lock().unwrap().replace(x.clone()).map_or(x.clone(), |last| last + x);
    assert_refused(&device(), "outlives it", add_last, |n| (2.0 * n - 1.0).max(0.0));
}

#[test]
fn nor_one_whose_work_kerf_cannot_see() {
    let _turn = take_turn();
    let custom = |_: &Weight, x: Tensor<1>| {
        let client = x.clone().try_into_primitive::<burn_cubecl::Cube>().unwrap().client.clone();
        let operation = OperationIr::Custom(CustomOpIr::new("logging", &[], &[]));
        client.register(StreamId::current(), operation, NoOp::<burn_cubecl::CubeBackend>::new());
        x + 1.0
    };
    assert_refused(&device(), "`logging`", custom, |n| n + 1.0);
}

#[test]
fn nor_one_that_autodiff_tracks_into_or_out_of() {
    let _turn = take_turn();
    let device = device().autodiff();
    assert_refused(&device, "tracks one of its results", |weight, x| weight.val() * x, |n| 2.0 * n);
    let model = model(&device);
    for _ in 0..4 {
        let x = full(3.0, &device).require_grad();
        let gradients = model.call(x.clone(), |weight, x| weight.val() + x.square()).sum().backward();
        assert_eq!([x, model.val()].map(|leaf| numbers(leaf.grad(&gradients).unwrap())[0]), [6.0, 1.0]);
    }
}

static CALLS: AtomicUsize = AtomicUsize::new(0);

fn calls() -> usize {
    CALLS.fetch_add(1, Relaxed)
}

#[test]
fn nor_one_that_changes_between_its_first_two_calls() {
    let _turn = take_turn();
    let refused = |reason, function, expected: fn(f32) -> f32| {
        CALLS.store(0, Relaxed);
        assert_refused(&device(), reason, function, expected);
    };
    refused("a scalar changed", |_, x| x + calls() as f32, |n| 2.0 * n);
    refused("neither an argument", |_, x| x + full(calls() as f32, &device()), |n| 2.0 * n);
    refused(
        "its operations changed",
        |_, x| if calls().is_multiple_of(2) { x.neg() } else { x.abs() },
        |n| n * (-1f32).powf(n + 1.0),
    );
    refused(
        "the range of a slice",
        |_, x| Tensor::arange(0..8, &x.device()).float().narrow(0, calls(), 2),
        |n| n,
    );

    CALLS.store(0, Relaxed);
    let model = model(&device());
    assert_eq!(Vec::from_iter((0..5).map(|_| model.call((), |_, ()| calls()))), [0, 1, 2, 3, 4]);
}

#[test]
fn a_change_after_a_replay_panics_at_the_next_audit() {
    let _turn = take_turn();
    CALLS.store(0, Relaxed);
    let model = model(&device());
    let call = || model.call((), |weight, ()| weight.val() * if calls() < 2 { 1.0 } else { 3.0 });
    (0..3).for_each(|_| _ = call());
    let panic = catch_unwind(AssertUnwindSafe(call)).unwrap_err();
    assert!(panic.downcast_ref::<String>().unwrap().contains("earlier results may be stale"));
    assert_eq!(numbers(call()), [6.0; 2]);
}

#[test]
fn each_host_value_has_its_own_trace() {
    let _turn = take_turn();
    let model = model(&device());
    for (factor, name) in [(1.0f32, "a"), (-0.5, "bc")].repeat(4) {
        let (scaled, text) = model
            .call((factor, name.to_owned()), |weight, (factor, name)| (weight.val() * factor, name + "!"));
        assert_eq!((numbers(scaled)[0], text), (2.0 * factor, format!("{name}!")));
    }
}

#[test]
fn a_panic_in_a_trace_spoils_nothing() {
    let _turn = take_turn();
    let model = model(&device());
    let call = |fails: bool| model.call(fails, |weight, fails| (weight.val() + 1.0, assert!(!fails)).0);
    catch_unwind(AssertUnwindSafe(|| call(true))).unwrap_err();
    assert_eq!(replays(&device(), || (0..3).for_each(|_| assert_eq!(numbers(call(false)), [3.0; 2]))).1, 1);
}

#[test]
fn a_failed_batch_skips_its_step_and_no_other() {
    let _turn = take_turn();
    let device = device().autodiff();
    let train = |failing: &[usize]| {
        let (mut model, mut optimizer) = (model(&device), burn_kerf::sgd(&SgdConfig::new()));
        for step in 0..6 + failing.len() {
            let mut x = full(1.0, &device);
            if failing.contains(&step) {
                let tensor = x.inner().try_into_primitive::<burn_cubecl::Cube>().unwrap();
                let memory = tensor
                    .client
                    .clone()
                    .resolve_tensor_float::<burn_cubecl::CubeBackend>(tensor.clone())
                    .handle;
                kerf_core::launch::mark_unwritten(&client(), &[&memory]);
                x = Tensor::from_primitive::<burn_cubecl::Cube>(tensor).autodiff();
            }
            let (loss, gradients) = model.call(x, |weight, x| {
                let loss = (weight.val() * x).square().sum();
                (loss.clone().inner(), GradientsParams::from_grads(loss.backward(), weight))
            });
            model = optimizer.step(0.1, model, gradients);
            assert_eq!(loss.try_into_vec_as::<f32>().is_err(), failing.contains(&step), "step {step}");
        }
        numbers(model.val())
    };
    // One is audited, and the other replayed.
    assert_eq!(train(&[3, 5]), train(&[]));
}

#[test]
fn strict_mode_panics_at_a_function_that_cannot_be_replayed() {
    let (passed, printed) = attempt(&[("KERF_MATMUL", "strict")], || {
        let _turn = take_turn();
        model(&device()).call((), |weight, ()| numbers(weight.val()));
    });
    assert!(!passed && printed.contains("cannot be replayed, because it reads a tensor"), "{printed}");
}
