//! `kerf-gemm` refuses whatever could take a kernel outside a buffer, and says which operand and why.

use crate::harness::{client, take_turn};
use cubecl::prelude::*;
use kerf_core::launch::{HostBuffers, Planned};
use kerf_gemm::{
    Activation, Buffers, Convolution, DType, Device, Epilogue, Error, Gemm, GroupedGemm, PackedAxis,
    Quantization, QuantizedType, TensorLayout, limits,
};

fn f32s(shape: &[usize]) -> TensorLayout {
    TensorLayout::new(DType::F32, shape)
}

fn square() -> Gemm {
    Gemm::new(f32s(&[16, 16]), f32s(&[16, 16]), [f32s(&[16, 16])])
}

#[test]
fn layouts_that_do_not_fit_together() {
    let plain = |a: &[usize], b: &[usize], d: &[usize]| Gemm::new(f32s(a), f32s(b), [f32s(d)]);
    let m = || f32s(&[16, 16]);
    let biased = |bias| square().with_epilogue(Epilogue::bias(Activation::Relu), bias);
    let long = limits::EXTENT + 1;
    for (gemm, message) in [
        (plain(&[4], &[4, 4], &[4]), "A has shape [4], but a matrix has two axes"),
        (plain(&[4, 5], &[6, 4], &[4, 4]), "B has shape [6, 4], but A has 5 columns"),
        (plain(&[2, 4, 4], &[3, 4, 4], &[3, 4, 4]), "B has shape [3, 4, 4], but its batch must broadcast"),
        (plain(&[4, 4], &[4, 4], &[4, 3]), "output 0 has shape [4, 3], but the product has shape [4, 4]"),
        (plain(&[1; 17], &[1, 1], &[1; 17]), "the rank of A is 17, over the limit of 16"),
        (plain(&[1, long], &[long, 1], &[1, 1]), "the longest axis of A is"),
        (Gemm::new(m().with_strides(&[1]), m(), [m()]), "A has 2 axes and 1 strides"),
        (Gemm::new(m(), m().with_strides(&[usize::MAX, 1]), [m()]), "the size in bytes of B is"),
        (Gemm::new(m().with_offset(usize::MAX), m(), [m()]), "the size in bytes of A is"),
        (Gemm::new(m(), TensorLayout::new(DType::F16, &[16, 16]), [m()]), "B is f16, but A has another type"),
        (Gemm::new(m(), m(), [m().with_strides(&[8, 1])]), "output 0 has strides that give two elements"),
        (Gemm::new(m(), m(), []), "expected 1 output layouts, but got 0"),
        (biased(vec![]), "expected 1 input layouts, but got 0"),
        (biased(vec![f32s(&[15])]), "input 0 has shape [15], but it must broadcast to [16, 16]"),
    ] {
        let error = gemm.plan(&Device::nvidia(90, 132)).unwrap_err().to_string();
        assert!(error.starts_with(message), "{error}");
    }
}

#[test]
fn an_epilogue_past_the_limits() {
    let endless = Epilogue::build(|graph| graph.store((0..100_000).fold(graph.accumulator(), |x, _| x * x)));
    assert!(matches!(endless, Err(Error::Limit { limit: limits::NODES, .. })));
    assert!(matches!(Epilogue::build(|_| {}), Err(Error::Count { .. })));
}

#[test]
fn buffers_that_are_missing_small_or_shared() {
    let _turn = take_turn();
    let client = client();
    let [a, b, d] = [(); 3].map(|()| client.create_from_slice(f32::as_bytes(&[1.0; 256])));
    let (short, inside) = (a.clone().offset_end(4), client.empty(2048).offset_start(4));
    for (buffers, message) in [
        (Buffers::new(&short, &b, &[&d]), "A needs a buffer of 1024 bytes, but has 1020"),
        (Buffers::new(&a, &inside, &[&d]), "the handle of B starts off a"),
        (Buffers::new(&a, &b, &[&b]), "output 0 overlaps B"),
        (Buffers::new(&a, &b, &[]), "expected 1 output buffers, but got 0"),
        (Buffers::new(&a, &b, &[&d]).with_inputs(&[&a]), "expected 0 input buffers, but got 1"),
        (Buffers::new(&a, &b, &[&d]).with_scalars(&[1.0]), "expected 0 scalars, but got 1"),
    ] {
        let error = square().launch(&client, &buffers).unwrap_err().to_string();
        assert!(error.starts_with(message), "{error}");
    }
    let foreign = square().plan(&Device::nvidia(86, 3)).unwrap();
    assert_eq!(foreign.launch(&client, &Buffers::new(&a, &b, &[&d])), Err(Error::ForeignPlan));
    assert_eq!(f32::from_bytes(&client.read_one(d).unwrap()), [1.0; 256]);
}

/// A's overlapping rows take little memory, but summing its batch needs a packed copy of half a terabyte.
#[test]
fn no_memory_for_a_workspace_is_an_error_and_the_device_goes_on() {
    let _turn = take_turn();
    let client = client();
    let (m, k) = (1 << 18, 1 << 18);
    let (a, b) = (f32s(&[2, m, k]).with_strides(&[1, 1, 1]), f32s(&[2, k, 4]));
    let gemm = Gemm::new(a, b, [f32s(&[1, m, 4])]).summing_batches();
    let [a, b, d] = [(); 3].map(|()| client.empty(8 << 20));
    let result = gemm.launch(&client, &Buffers::new(&a, &b, &[&d]));
    assert!(matches!(result, Err(Error::Launch { .. })), "{result:?}");
    assert!(client.read_one(d).is_err(), "the unwritten output can be read");

    let [a, d] = [(); 2].map(|()| client.create_from_slice(f32::as_bytes(&[1.0; 256])));
    square().launch(&client, &Buffers::new(&a, &a, &[&d])).unwrap();
    assert_eq!(f32::from_bytes(&client.read_one(d).unwrap()), [16.0; 256]);
}

#[test]
fn a_convolution_of_impossible_sizes_names_the_cause() {
    let line = |channels, length| TensorLayout::new(DType::F32, &[4, channels, length]);
    let forward = |taps, places| Convolution::forward(line(2, 9), line(2, taps), [line(4, places)]);
    let refusal = |convolution: Convolution| {
        convolution.plan(&Device::nvidia(90, 132)).err().map(|error| error.to_string())
    };
    assert_eq!(refusal(forward(3, 7)), None);
    for (convolution, cause) in [
        (forward(3, 8), "the kernel has 7 places along spatial axis 0"),
        (forward(10, 1), "it spans 10 along spatial axis 0, where the padded input has 9"),
        (forward(3, 7).with_stride(&[0]), "must be at least 1"),
        (forward(3, 7).with_stride(&[1, 1]), "strides"),
        (forward(3, 7).with_groups(2), "the weight takes 2 channels in each of 2 groups"),
        (forward(3, 7).with_groups(3), "output channels that make 3 equal groups"),
        (forward(3, 7).with_padding(&[(usize::MAX, 1)]), "a padded axis"),
        (
            Convolution::input_gradient(line(4, 4), line(2, 3), [line(2, 11)]).with_stride(&[2]),
            "the kernel has 5 places",
        ),
    ] {
        let error = refusal(convolution).unwrap();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn fp8_where_tensor_cores_cannot_take_it() {
    let fp8 = |shape: &[usize]| TensorLayout::new(DType::E4M3, shape);
    let product = |b| Gemm::new(fp8(&[2, 200]), b, [f32s(&[2, 40])]);
    let scaled = |of_a| product(fp8(&[200, 40])).with_block_scales(of_a, f32s(&[2, 1]));
    let refusal = |gemm: Gemm, sm| gemm.plan(&Device::nvidia(sm, 100)).err().map(|error| error.to_string());
    assert_eq!(refusal(scaled(f32s(&[2, 2])), 89), None);
    let of_f32 = Gemm::new(f32s(&[2, 200]), f32s(&[200, 40]), [f32s(&[2, 40])]);
    for (error, cause) in [
        (refusal(product(fp8(&[200, 40])), 86), "FP8 needs CUDA, and a card from Ada on"),
        (refusal(product(f32s(&[200, 40])), 90), "A has another type"),
        (
            refusal(Gemm::new(fp8(&[2, 200]), fp8(&[200, 40]), [fp8(&[2, 40])]), 90),
            "output 0 is e4m3, but FP8 is for both operands",
        ),
        (refusal(scaled(f32s(&[2, 1])), 90), "its operand has [2, 2] blocks"),
        (refusal(scaled(fp8(&[2, 2])), 90), "A's scales is e4m3"),
        (
            refusal(of_f32.with_block_scales(f32s(&[2, 2]), f32s(&[2, 1])), 90),
            "only FP8 has scales for its blocks",
        ),
    ] {
        assert!(error.as_ref().unwrap().contains(cause), "{error:?}");
    }
}

#[test]
fn a_quantized_b_that_does_not_fit_its_scales() {
    let product = |words: &[usize], dtype, scales: &[usize], block| {
        let quantization =
            Quantization::new(QuantizedType::Int4, PackedAxis::N, f32s(scales)).with_block(block);
        let gemm = Gemm::new(f32s(&[2, 6]), TensorLayout::new(dtype, words), [f32s(&[2, 40])]);
        gemm.with_quantized_b(quantization)
            .plan(&Device::nvidia(90, 132))
            .err()
            .map(|error| error.to_string())
    };
    assert_eq!(product(&[6, 5], DType::U32, &[3, 3], [2, 16]), None);
    for (error, cause) in [
        (product(&[6, 5], DType::U32, &[3, 2], [2, 16]), "scales has shape [3, 2], but B has [3, 3] blocks"),
        (product(&[6, 5], DType::U32, &[6, 10], [1, 4]), "must hold whole words of [1, 8]"),
        (product(&[6, 5], DType::U32, &[1, 1], [0, 8]), "must hold whole words"),
        (product(&[6, 5], DType::I8, &[3, 3], [2, 16]), "quantized values come in words of u32"),
        (product(&[2, 6, 5], DType::U32, &[3, 3], [2, 16]), "a quantized B is one matrix"),
        (product(&[6, 4], DType::U32, &[3, 2], [2, 16]), "the product has shape [2, 32]"),
    ] {
        assert!(error.as_ref().unwrap().contains(cause), "{error:?}");
    }
}

#[test]
fn a_group_names_the_product_that_is_wrong() {
    let (_turn, client) = (take_turn(), client());
    let plan = |products: Vec<Gemm>| GroupedGemm::new(products).plan(&Device::of(&client));
    let wrong = Gemm::new(f32s(&[4, 5]), f32s(&[6, 4]), [f32s(&[4, 4])]);
    assert!(
        plan(vec![square(), wrong]).unwrap_err().to_string().starts_with("in product 1 of the group, B has")
    );
    assert!(matches!(plan(vec![square(); limits::GROUP + 1]), Err(Error::Limit { .. })));

    let [a, c, d] = [(); 3].map(|()| client.create_from_slice(f32::as_bytes(&[1.0; 256])));
    let launch = |buffers: &[Buffers]| {
        plan(vec![square(); 2]).unwrap().launch(&client, buffers).unwrap_err().to_string()
    };
    assert_eq!(launch(&[Buffers::new(&a, &a, &[&c])]), "expected 2 sets of buffers, but got 1");
    assert_eq!(
        launch(&[Buffers::new(&a, &a, &[&c]), Buffers::new(&a, &c, &[&d])]),
        "output 0 of product 0 overlaps B of product 1"
    );
}

/// This is the check behind `KERF_MATMUL=verify`.
#[test]
fn verification_catches_a_wrong_result() {
    let (plan, ones) = (square().plan(&Device::nvidia(90, 132)).unwrap(), f32::as_bytes(&[1.0; 256]));
    let verify = |value: f32| {
        plan.verify(&HostBuffers {
            inputs: &[ones, ones],
            outputs: &[f32::as_bytes(&[value; 256])],
            scalars: &[],
        })
    };
    assert_eq!(verify(16.0), Ok(()));
    for wrong in [16.001, f32::NAN, f32::INFINITY] {
        assert!(verify(wrong).unwrap_err().contains("should be 16"));
    }
}
