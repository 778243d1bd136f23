//! What needs no device: the reference's own gradients, the plans, and the refusals.

use super::case::{Case, projected};
use crate::{
    Error,
    attention::{Attention, Engine, Softmax, reference::Reference},
    tests::client,
};
use kerf_core::compile::cuda::source::Source;
use kerf_core::{
    DType, Device, TensorLayout,
    host::{decode, encode, position},
    launch::Planned,
};

fn slices(buffers: &[Vec<u8>]) -> Vec<&[u8]> {
    buffers.iter().map(Vec::as_slice).collect()
}

/// The sum of the output times its gradient.
fn loss(case: &Case) -> f64 {
    let (inputs, layout) = (slices(&case.inputs), &case.gradients.0);
    let reference = Reference::new(&case.attention, &inputs);
    let term = |at: Vec<usize>| {
        let row = [at[0], at[1], at[2]];
        let index = crate::attention::reference::index(layout, row, at[3]);
        reference.row(0, row)[at[3]].0 * decode(DType::F32, &case.gradient, index)
    };
    (0..layout.shape().iter().product()).map(|element| term(position(layout.shape(), element))).sum()
}

#[test]
fn the_references_gradients_are_its_outputs_slopes() {
    for softmax in [Softmax::Plain, Softmax::Quiet] {
        let case = Case::new(DType::F32, [1, 4, 3, 5], 2, [2, 3])
            .with(|own| own.causal().with_soft_cap(1.5).with_softmax(softmax))
            .with_mask([1, 1, 3, 5], -1.0, |[.., query, key]| query == key)
            .with_bias([1, 4, 1, 5], false, |[_, head, _, key]| (head * key) as f64 / 8.0)
            .with_dropout(0.3, 0);
        let outputs = Reference::new(&case.attention, &slices(&case.inputs)).outputs();
        let inputs = [&case.inputs[..], &outputs, std::slice::from_ref(&case.gradient)].concat();
        let gradients = Reference::new(&case.backward(), &slices(&inputs)).outputs();
        for (operand, gradient) in gradients.iter().enumerate() {
            let slopes = (0..gradient.len() / 4).map(|index| (index, decode(DType::F32, gradient, index)));
            for (index, slope) in slopes.filter(|(_, slope)| !slope.is_nan()) {
                let [below, above] = [-1.0, 1.0].map(|sign| {
                    let mut moved = case.clone();
                    let value = decode(DType::F32, &case.inputs[operand], index) + sign / 256.0;
                    encode(DType::F32, &mut moved.inputs[operand], index, value);
                    loss(&moved)
                });
                assert!(((above - below) * 128.0 - slope).abs() < 1e-3, "{slope} in operand {operand}");
            }
        }
    }
}

/// Three TF32 products have a third of a GeForce's rate for f32. On an H100, the SIMT engine reaches less of its rate.
#[test]
fn f32_takes_the_tensor_cores_of_a_geforce() {
    for size in 1..=256 {
        let layout = || projected(DType::F32, [2, 32, 2048, size]);
        let forward = Attention::new(layout(), layout(), layout(), layout());
        for attention in [forward.clone(), forward.backward(layout(), [(); 3].map(|()| layout()))] {
            let engine = attention.plan(&Device::nvidia(89, 128)).unwrap().engine();
            assert_eq!(engine, if size <= 128 { Engine::TensorOp } else { Engine::Tf32 });
        }
    }
}

#[test]
fn every_card_has_tensor_core_tiles_for_every_head() {
    for sm in [80, 86, 90, 120] {
        for size in (8..=256).step_by(8) {
            let layout = || projected(DType::BF16, [1, 2, 1000, size]);
            let forward = Attention::new(layout(), layout(), layout(), layout());
            for attention in [forward.clone(), forward.backward(layout(), [(); 3].map(|()| layout()))] {
                let engine = attention.plan(&Device::nvidia(sm, 100)).unwrap().engine();
                assert_eq!(engine, if sm == 90 { Engine::Hopper } else { Engine::TensorOp });
            }
        }
    }
}

#[test]
fn a_problem_that_makes_no_sense_is_refused_with_the_cause() {
    let (client, device) = (client(), Device::of(&client()));
    let dense = |shape: &[usize]| TensorLayout::new(DType::F32, shape);
    let usual = || dense(&[1, 4, 6, 8]);
    let with_key = |key| Attention::new(usual(), key, usual(), usual());
    let plain = || with_key(usual());
    let wide = || dense(&[1, 4, 6, 257]);
    for (attention, cause) in [
        (with_key(dense(&[4, 6, 8])), "four axes"),
        (with_key(dense(&[1, 4, 0, 8])), "no elements"),
        (with_key(dense(&[1, 3, 6, 8])), "3 heads of keys do not divide 4"),
        (with_key(dense(&[1, 4, 6, 9])), "the key is [1, 4, 6, 9], but should be [1, 4, 6, 8]"),
        (with_key(TensorLayout::new(DType::F16, &[1, 4, 6, 8])), "must all be"),
        (Attention::new(wide(), wide(), wide(), wide()), "257 elements in a head, and the limit is 256"),
        (Attention::new(usual(), usual(), usual(), usual().with_strides(&[0, 8, 8, 1])), "share a place"),
        (plain().with_masks([dense(&[1, 1, 6, 5])], 0.0), "does not fit scores of [1, 4, 6, 6]"),
        (plain().with_masks([dense(&[1, 1, 6, 6])], f32::NAN), "fill with NaN"),
        (plain().with_soft_cap(0.0), "soft cap"),
        (plain().with_dropout(1.0), "dropout rate"),
        (plain().on(Engine::Hopper), "Hopper does not take"),
        (plain().backward(usual(), [usual(), usual(), dense(&[1, 2, 6, 8])]), "value's gradient"),
    ] {
        let error = attention.plan(&device).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }

    let (whole, short) = (client.empty(usual().buffer_bytes()), client.empty(usual().buffer_bytes() - 4));
    let plan = plain().plan(&device).unwrap();
    for inputs in [&[&whole, &whole, &short][..], &[&whole, &whole]] {
        assert!(matches!(plan.launch(&client, inputs, &[&whole, &whole]), Err(Error::Buffers)));
    }
}

fn square(shape: [usize; 4]) -> Attention {
    let layout = || TensorLayout::new(DType::F32, &shape);
    Attention::new(layout(), layout(), layout(), layout())
}

fn masked(attention: Attention) -> Attention {
    let [.., queries, keys] = attention.scores();
    attention.with_masks([TensorLayout::new(DType::U32, &[1, 1, queries, keys])], -1e4)
}

#[test]
fn dropout_over_more_scores_than_32_bits_count_needs_wide_indices() {
    let (mut device, attention) = (Device::nvidia(75, 40), square([16, 16, 4096, 8]));
    attention.clone().with_dropout(0.1).plan(&device).unwrap();
    device.has_wide_indices = false;
    assert!(matches!(attention.clone().with_dropout(0.1).plan(&device), Err(Error::NarrowIndices)));
    attention.plan(&device).unwrap();
}

#[test]
fn masks_are_refused_where_a_barrier_needs_a_loop_of_known_length() {
    let (mut device, attention) = (Device::nvidia(75, 40), square([1, 2, 64, 8]));
    device.has_dynamic_barriers = false;
    assert!(matches!(masked(attention.clone()).plan(&device), Err(Error::StaticBarriers)));
    attention.causal().plan(&device).unwrap();
}

#[test]
fn it_needs_only_the_buffers_that_its_kernels_bind() {
    let (client, plain) = (client(), square([1, 2, 64, 8]));
    let layout = || TensorLayout::new(DType::F32, &[1, 2, 64, 8]);
    let full =
        masked(plain.clone()).with_bias(TensorLayout::new(DType::F32, &[1, 1, 64, 64])).with_dropout(0.1);
    let backward = |forward: &Attention| forward.clone().backward(layout(), [(); 3].map(|()| layout()));
    for attention in [backward(&plain), backward(&full), masked(plain.clone()), full, plain] {
        let mut device = Device::of(&client);
        let kernels = attention.plan(&device).unwrap().kernels(&client);
        let buffers = kernels.iter().map(|kernel| Source::of(&**kernel, 75).unwrap().interface.io.unwrap());
        let bound = buffers.map(|buffers| buffers.len()).max().unwrap();
        device.max_bindings = bound + 1;
        attention.plan(&device).unwrap();
        device.max_bindings = bound;
        assert!(attention.plan(&device).unwrap_err().to_string().contains("buffers in a launch"));
    }
}

/// Blocks of small heads share a multiprocessor, and hide each other's starts.
#[test]
fn only_blocks_that_fill_a_multiprocessor_are_persistent_and_only_in_short_rows() {
    let device = Device::nvidia(90, 132);
    let blocks = |case: Case| case.attention.plan(&device).unwrap().passes[0].blocks(1000, &device);
    let case = |keys, head| Case::new(DType::BF16, [1, 2, 256, keys], 1, [head, head]);
    assert!(blocks(case(256, 128)) <= device.multiprocessors);
    assert_eq!(blocks(case(4096, 128)), 1000);
    assert_eq!(blocks(case(256, 64)), 1000);
    assert_eq!(blocks(case(256, 64).with_bias([1, 2, 256, 256], false, |_| 1.0)), 1000);
}
