//! Kerf's optimizers: their values against Burn's in f32, and what they save.

use crate::harness::{all_dtypes, device, take_turn};
use burn::{
    grad_clipping::{GradientClipping, GradientClippingConfig},
    module::{Param, ParamGroup, ParamId},
    optim::{
        AdamConfig, AdamWConfig, GradientsParams, ModuleOptimizer, SgdConfig, decay::WeightDecayConfig,
        momentum::MomentumConfig,
    },
    prelude::*,
    tensor::{Bytes, DType},
};

const ELEMENTS: usize = 40;
/// Some steps of [`gradient`] have a larger norm, and some a smaller one.
const NORM: f32 = 3.87;
/// What this version of the format holds after the first two steps of [`gradient`], in bf16 and with AMSGrad.
const SAVED: &[u8] = include_bytes!("../stored/adamw_1.bpk");

type Weight = Param<Tensor<1>>;

fn weight(values: impl Fn(usize) -> f32, device: &Device, dtype: DType) -> Weight {
    let data = TensorData::new((0..ELEMENTS).map(values).collect(), [ELEMENTS]);
    Param::initialized(
        ParamId::from(7),
        Tensor::from_data(data, (&device.clone().autodiff(), dtype)).require_grad(),
    )
}

/// Eighths, which every type holds.
fn gradient(step: usize, index: usize) -> f32 {
    ((index * 7 + step * step * 3) % 17) as f32 / 8.0 - 1.0
}

fn train(
    optimizer: &mut ModuleOptimizer,
    mut weight: Weight,
    steps: std::ops::Range<usize>,
    rate: f64,
) -> Weight {
    for step in steps {
        let (mut gradients, tensor) = (GradientsParams::new(), weight.val().inner());
        let data = TensorData::new((0..ELEMENTS).map(|index| gradient(step, index)).collect(), [ELEMENTS]);
        gradients.register(weight.id, Tensor::<1>::from_data(data, (&tensor.device(), tensor.dtype())));
        drop(tensor);
        weight = optimizer.step(rate, weight, gradients);
    }
    weight
}

fn numbers(weight: &Weight) -> Vec<f32> {
    weight.val().try_into_vec_as().unwrap()
}

fn start(device: &Device, dtype: DType) -> Weight {
    weight(|index| gradient(5, index), device, dtype)
}

/// `found` is `expected`, rounded once.
#[track_caller]
fn assert_rounded(found: &Weight, expected: &Weight, dtype: DType) {
    let step = match dtype {
        DType::BF16 => 1.0 / 256.0,
        DType::F16 => 1.0 / 1024.0,
        _ => 0.0,
    };
    let (found, expected) = (numbers(found), numbers(expected));
    let agree = found
        .iter()
        .zip(&expected)
        .all(|(found, expected)| (found - expected).abs() <= step * expected.abs() + 2e-5);
    assert!(agree, "in {dtype:?}: {found:?}, not {expected:?}");
}

/// Burn's optimizer and Kerf's, with every option.
fn pairs() -> Vec<[ModuleOptimizer; 2]> {
    let (decay, clipping) = (Some(WeightDecayConfig::new(0.5)), Some(GradientClippingConfig::Value(0.5)));
    let by_norm = |threshold| Some(GradientClippingConfig::Norm(threshold));
    let adamw = || AdamWConfig::new().with_weight_decay(0.5);
    let adamws = [
        adamw(),
        adamw().with_amsgrad(true).with_beta_2(0.5),
        adamw().with_cautious_weight_decay(true),
        adamw().with_grad_clipping(clipping.clone()),
        adamw().with_grad_clipping(by_norm(NORM)),
    ];
    let adams = [
        AdamConfig::new(),
        AdamConfig::new().with_amsgrad(true).with_beta_2(0.5).with_weight_decay(decay.clone()),
    ];
    let sgd = |momentum| SgdConfig::new().with_momentum(momentum).with_weight_decay(decay.clone());
    let sgds = [
        sgd(None).with_gradient_clipping(clipping),
        sgd(Some(MomentumConfig::new().with_dampening(0.5))),
        sgd(Some(MomentumConfig::new().with_nesterov(true))),
        sgd(None).with_gradient_clipping(by_norm(NORM)),
        sgd(None).with_gradient_clipping(by_norm(0.5)),
        sgd(None).with_gradient_clipping(by_norm(f32::INFINITY)),
    ];
    let grouped = [
        adamws[0].init().with_group(ParamGroup::all(), sgds[1].build(), Some(GradientClipping::Norm(0.5))),
        burn_kerf::adamw(&adamws[0]).with_group(
            ParamGroup::all(),
            burn_kerf::Optimizer::from(&sgds[1]).with_grad_clipping(GradientClipping::Norm(0.5)),
            None,
        ),
    ];
    let adamws = adamws.iter().map(|config| [config.init(), burn_kerf::adamw(config)]);
    let adams = adams.iter().map(|config| [config.init(), burn_kerf::adam(config)]);
    adamws
        .chain(adams)
        .chain(sgds.iter().map(|config| [config.init(), burn_kerf::sgd(config)]))
        .chain([grouped])
        .collect()
}

#[test]
fn each_resumes_from_its_own_state_and_from_burns() {
    let _turn = take_turn();
    for [burns, kerfs] in pairs() {
        let first = start(&Device::flex(), DType::F32);
        let expected = train(&mut burns.clone(), first.clone(), 0..9, 1e-2);
        for mut saver in [burns, kerfs.clone()] {
            let halfway = train(&mut saver, first.clone(), 0..3, 1e-2);
            let mut resumed = kerfs.clone().from_bytes(saver.into_bytes().unwrap()).unwrap();
            assert_rounded(&train(&mut resumed, halfway, 3..9, 1e-2), &expected, DType::F32);
        }
    }
}

#[test]
fn each_follows_burns_in_f32_with_every_option_and_on_any_device() {
    let _turn = take_turn();
    for [mut burns, kerfs] in pairs() {
        let expected = train(&mut burns, start(&Device::flex(), DType::F32), 0..30, 1e-3);
        for (device, dtype) in
            all_dtypes().into_iter().flat_map(|dtype| [(device(), dtype), (Device::flex(), dtype)])
        {
            assert_rounded(&train(&mut kerfs.clone(), start(&device, dtype), 0..30, 1e-3), &expected, dtype);
        }
    }
    let report = burn_kerf::report();
    assert!(report.kernels.iter().any(|kernel| kernel.name == "AdamW"), "{report}");
}

#[test]
fn a_weight_that_the_program_changes_is_not_overruled_by_its_master() {
    let _turn = take_turn();
    for (device, dtype) in [(device(), all_dtypes()[1]), (Device::flex(), DType::BF16)] {
        let mut optimizer = burn_kerf::adamw(&AdamWConfig::new());
        train(&mut optimizer, start(&device, dtype), 0..2, 1e-3);
        assert_eq!(
            numbers(&train(&mut optimizer, weight(|_| 8.0, &device, dtype), 2..3, 1e-4)),
            [8.0; ELEMENTS]
        );
    }
}

#[test]
fn a_resumed_run_has_the_bits_of_an_unbroken_one() {
    let _turn = take_turn();
    let (config, dtype) = (AdamWConfig::new().with_amsgrad(true), all_dtypes()[1]);
    let mut unbroken = burn_kerf::adamw(&config);
    let halfway = train(&mut unbroken, start(&device(), dtype), 0..5, 1e-3);
    let mut resumed = burn_kerf::adamw(&config).from_bytes(unbroken.clone().into_bytes().unwrap()).unwrap();
    let [first, second] = [&mut unbroken, &mut resumed]
        .map(|optimizer| numbers(&train(optimizer, halfway.clone(), 5..25, 1e-3)));
    assert_eq!(first, second);
}

#[test]
fn it_loads_its_first_format_and_what_burns_adamw_saves() {
    let _turn = take_turn();
    let (config, flex) = (AdamWConfig::new().with_amsgrad(true), Device::flex());
    let mut burns = config.init();
    let halfway = train(&mut burns, start(&flex, DType::F32), 0..2, 1e-2);
    let saved_by_burn = burns.clone().into_bytes().unwrap();
    let expected = train(&mut burns, halfway.clone(), 2..12, 1e-2);

    let mut loaded = burn_kerf::adamw(&config).from_bytes(saved_by_burn).unwrap();
    assert_rounded(&train(&mut loaded, halfway, 2..12, 1e-2), &expected, DType::F32);

    let mut own = burn_kerf::adamw(&config);
    let halfway = train(&mut own, start(&flex, DType::BF16), 0..2, 1e-2);
    let mut loaded = burn_kerf::adamw(&config).from_bytes(Bytes::from_bytes_vec(SAVED.to_vec())).unwrap();
    assert_rounded(&train(&mut loaded, halfway, 2..12, 1e-2), &expected, DType::BF16);
}

#[test]
#[should_panic(expected = "a state of [40] for a parameter of [30]")]
fn state_of_another_shape_is_refused() {
    let (_turn, mut optimizer) = (take_turn(), burn_kerf::adamw(&AdamWConfig::new()));
    let weight = train(&mut optimizer, start(&device(), DType::F32), 0..1, 1e-3);
    let shorter = weight.map(|weight| weight.narrow(0, 0, 30).detach().require_grad());
    let mut gradients = GradientsParams::new();
    gradients.register(shorter.id, Tensor::<1>::ones([30], &device()));
    optimizer.step(1e-3, shorter, gradients);
}

/// A Vulkan driver may drop a cast to f16 and back, or round a store towards zero. The master weight would then look stale.
#[test]
fn steps_too_small_for_f16_add_up_through_wgpu() {
    let (_turn, device) = (take_turn(), crate::harness::wgpu());
    let mut optimizer = burn_kerf::adamw(&AdamWConfig::new().with_weight_decay(0.0));
    let mut weight = weight(|_| 1.0, &device, DType::F16);
    for _ in 0..1000 {
        let mut gradients = GradientsParams::new();
        gradients.register(weight.id, Tensor::<1>::from_data([1.0; ELEMENTS], (&device, DType::F16)));
        weight = optimizer.step(1e-5, weight, gradients);
    }
    assert!(numbers(&weight).iter().all(|weight| (weight - 0.99).abs() < 5e-4), "{:?}", numbers(&weight));
}
