//! `kerf-gemm`.

use crate::implement;
use cubecl::{ir::ElemType, prelude::*};
use kerf_gemm::{
    Activation, Binary, Buffers, Builder, DType, Device, Epilogue, Error, Expr, F32Policy, Gemm, MainLoop,
    Operand, Plan, Split, TensorLayout, Unary, limits,
};
use serde::{Serialize, de::DeserializeOwned};
use std::{
    fmt::{Debug, Display},
    hash::Hash,
    str::FromStr,
};

fn client() -> Client {
    cubecl::Device::wgpu(Default::default()).unwrap().client()
}

fn f32s(shape: &[usize]) -> TensorLayout {
    TensorLayout::new(DType::F32, shape)
}

#[test]
fn a_gemm_launches_by_itself_and_under_a_chosen_plan() {
    let client = client();
    let upload = |values: &[f32]| client.create_from_slice(f32::as_bytes(values));
    let (a, b, c) =
        (upload(&[9., 1., 2., 3., 4.]), upload(&[1., 0., 0., -1., 1., 1., 1., 1.]), upload(&[10., 20.]));

    // One A, against two Bs whose products are summed.
    let left = f32s(&[1, 2, 2]).with_strides(&[4, 1, 2]).with_offset(1).transposed();
    assert_eq!((left.dtype(), left.shape(), left.strides()), (DType::F32, &[1, 2, 2][..], &[4, 2, 1][..]));
    assert_eq!((left.offset(), left.buffer_bytes()), (1, 20));
    let gemm = Gemm::new(left, f32s(&[2, 2, 2]), [f32s(&[1, 2, 2])])
        .with_epilogue(Epilogue::linear_combination(), [f32s(&[2])])
        .with_f32_policy(F32Policy::Ieee)
        .summing_batches();

    let device = Device::of(&client);
    assert!(device.supports(DType::F32) && !device.has_tensor_core_kernels());
    let plan: Plan = gemm.plan(&device).unwrap();
    type Launch<'a> = &'a dyn Fn(&Buffers) -> Result<(), Error>;
    let launches: [Launch; 2] = [&|buffers| gemm.launch(&client, buffers).map(|_: Plan| ()), &|buffers| {
        plan.launch(&client, buffers)
    }];
    for launch in launches {
        let d = upload(&[0.0; 4]);
        launch(&Buffers::new(&a, &b, &[&d]).with_inputs(&[&c]).with_scalars(&[2.0, 1.0])).unwrap();
        assert_eq!(f32::from_bytes(&client.read_one(d).unwrap()), [18., 22., 30., 26.]);
    }
    let kernels: Vec<Box<dyn CubeKernel>> = plan.kernels(&client);
    assert!(!kernels.is_empty());
}

#[test]
fn plans_describe_themselves() {
    let bf16s = |shape: &[usize]| TensorLayout::new(DType::BF16, shape);
    let gemm = Gemm::new(bf16s(&[300, 65_536]), bf16s(&[65_536, 512]), [bf16s(&[300, 512])]);
    let plans: Vec<Plan> = gemm.candidates(&Device::nvidia(90, 132)).unwrap();
    for (main_loop, name) in
        [(MainLoop::Simt, "simt"), (MainLoop::TensorOp, "tensor-op"), (MainLoop::Hopper, "hopper")]
    {
        assert_eq!(name.parse(), Ok(main_loop));
        let plan = plans.iter().find(|plan| plan.main_loop() == main_loop).unwrap();
        let [rows, columns, depth]: [usize; 3] = plan.tile();
        assert!(plan.to_string().starts_with(&format!("{main_loop} {rows}x{columns}x{depth}")), "{plan}");
        assert!(plan.explain().contains(&plan.to_string()));
        assert!(plan.stages() >= 2usize && plan.estimated_microseconds() > 0f64);
    }
    for (split, name) in [(Split::None, "whole"), (Split::SplitK, "split-k"), (Split::StreamK, "stream-k")] {
        let plan = plans.iter().find(|plan| plan.split() == split).unwrap();
        assert_eq!(
            (plan.workspace_bytes() > 0usize, split.to_string()),
            (split != Split::None, name.to_owned())
        );
    }
}

fn assert_close(found: &[f64], expected: &[f64]) {
    let is_close = |(found, expected): (&f64, &f64)| (found - expected).abs() < 1e-6;
    assert!(found.len() == expected.len() && found.iter().zip(expected).all(is_close), "{found:?}");
}

#[test]
fn every_operation_of_an_epilogue_keeps_its_meaning() {
    let value = |describe: &dyn Fn(&Builder) -> Expr<'_>| {
        Epilogue::build(|graph| graph.store(describe(graph))).unwrap().evaluate(0.5, &[], &[])
    };
    let x = 0.5f64;
    for (function, expected) in [
        (Unary::Neg, -x),
        (Unary::Abs, x),
        (Unary::Exp, x.exp()),
        (Unary::Log, x.ln()),
        (Unary::Log1p, x.ln_1p()),
        (Unary::Tanh, x.tanh()),
        (Unary::Erf, 0.5204999),
        (Unary::Sqrt, x.sqrt()),
        (Unary::Sin, x.sin()),
        (Unary::Cos, x.cos()),
    ] {
        assert_close(&value(&|graph| graph.accumulator().unary(function)), &[expected]);
    }
    for (function, expected) in [
        (Binary::Add, 3.5),
        (Binary::Sub, -2.5),
        (Binary::Mul, 1.5),
        (Binary::Div, 0.5 / 3.0),
        (Binary::Pow, 0.125),
        (Binary::Less, 1.0),
        (Binary::LessOrEqual, 1.0),
        (Binary::Equal, 0.0),
    ] {
        assert_close(&value(&|graph| graph.accumulator().binary(function, graph.constant(3.0))), &[expected]);
    }
    for (activation, expected) in [
        (Activation::Identity, -1.0),
        (Activation::Relu, 0.0),
        (Activation::Gelu, -0.1586553),
        (Activation::GeluTanh, -0.158808),
        (Activation::Silu, -0.2689414),
    ] {
        assert_close(&value(&|graph| graph.constant(-1.0).activate(activation)), &[expected]);
        assert_close(&Epilogue::activation(activation).evaluate(-1.0, &[], &[]), &[expected]);
        assert_close(&Epilogue::bias(activation).evaluate(2.0, &[-3.0], &[]), &[expected]);
    }
    assert_eq!(Epilogue::identity().evaluate(7.0, &[], &[]), [7.0]);

    let epilogue = Epilogue::build(|graph| {
        let (x, y, scale) = (graph.accumulator(), graph.input(), graph.scalar());
        graph.keep_full_precision();
        graph.store(-((x + y) * scale - x) / y);
        graph.store(((x + 1.0) * 3.0 - 1.0) / 2.0);
        graph.store(y.select(x, scale));
        graph.store((x * 683.25).round_to_f16());
        graph.store((x * 683.25).round_to_bf16());
    })
    .unwrap();
    assert_eq!([epilogue.inputs(), epilogue.scalars(), epilogue.outputs()], [1usize, 1, 5]);
    assert_eq!(epilogue.evaluate(3.0, &[2.0], &[4.0]), [-8.5, 5.5, 3.0, 2050.0, 2048.0]);
}

#[test]
fn types_and_limits_stay() {
    use DType::*;
    let dtypes = [F16, BF16, F32, F64, I8, I16, I32, I64, U8, U16, U32, U64];
    for (dtype, name) in dtypes.into_iter().zip("f16 bf16 f32 f64 i8 i16 i32 i64 u8 u16 u32 u64".split(' ')) {
        assert_eq!((name.parse(), serde_json::json!(dtype)), (Ok(dtype), name.into()));
        assert!(name.ends_with(&(8 * dtype.size()).to_string()) && dtype.is_float() == name.contains('f'));
        assert_eq!(ElemType::from(dtype).size(), dtype.size());
    }
    let policies = [F32Policy::Ieee, F32Policy::Accurate, F32Policy::Tf32];
    assert_eq!(policies.map(|policy| policy.to_string()), ["ieee", "accurate", "tf32"]);

    let now = [limits::RANK, limits::EXTENT, limits::NODES, limits::INPUTS, limits::OUTPUTS, limits::SCALARS];
    let released: [usize; 6] = [16, (1 << 31) - 1024, 192, 8, 8, 64];
    assert!(now.iter().zip(released).all(|(&now, released)| now >= released), "{now:?}");

    implement!(Gemm, Epilogue, TensorLayout: Clone + Debug + Eq + Hash + Send + Sync);
    implement!(Activation, Binary, Unary, Device, Operand: Copy + Debug + Eq + Hash + Send + Sync);
    implement!(DType, F32Policy, MainLoop, Split: Copy + Debug + Display + Eq + Hash + Send + Sync);
    implement!(DType, F32Policy: FromStr + Serialize + DeserializeOwned);
    implement!(F32Policy: Default);
    implement!(Plan: Clone + Debug + Send + Sync);
    implement!(Buffers<'static>, Expr<'static>: Copy + Debug);
    implement!(Builder: Debug);
    implement!(Error: Clone + Eq + std::error::Error + Send + Sync);
}

/// Every kind of error, with the types of its fields.
fn kind(error: Error) -> (&'static str, Option<Operand>) {
    fn typed<T>(_: T) {}
    match error {
        Error::Strides { operand, rank, strides, .. } => {
            typed::<[usize; 2]>([rank, strides]);
            ("strides", Some(operand))
        }
        Error::Shape { operand, shape, expected, .. } => {
            typed::<(Vec<usize>, String)>((shape, expected));
            ("shape", Some(operand))
        }
        Error::DType { operand, dtype, expected, .. } => {
            typed::<(DType, &str)>((dtype, expected));
            ("type", Some(operand))
        }
        Error::Count { what, expected, given, .. } => {
            typed::<(&str, usize, usize)>((what, expected, given));
            ("count", None)
        }
        Error::Limit { what, value, limit, .. } => {
            typed::<(String, usize, usize)>((what, value, limit));
            ("limit", None)
        }
        Error::BufferTooSmall { operand, needed, available, .. } => {
            typed::<[usize; 2]>([needed, available]);
            ("small", Some(operand))
        }
        Error::Misaligned { operand, alignment, .. } => {
            typed::<usize>(alignment);
            ("misaligned", Some(operand))
        }
        Error::Overlap { output, other, .. } => {
            typed::<Operand>(other);
            ("overlap", Some(output))
        }
        Error::Launch { reason, .. } => {
            typed::<String>(reason);
            ("launch", None)
        }
        Error::ForeignBuffer { operand, .. } => ("foreign buffer", Some(operand)),
        Error::SelfOverlap { output, .. } => ("self-overlap", Some(output)),
        Error::ForeignPlan => ("foreign plan", None),
        _ => ("new", None),
    }
}

#[test]
fn refusals_keep_their_kinds() {
    let (client, square) = (client(), f32s(&[2, 2]));
    let (input, small, output) = (client.empty(16), client.empty(4), client.empty(16));
    let plain = Gemm::new(square.clone(), square.clone(), [square.clone()]);
    let refusal = |gemm: &Gemm, a, d| kind(gemm.launch(&client, &Buffers::new(a, &input, &[d])).unwrap_err());

    assert_eq!(refusal(&plain, &small, &output), ("small", Some(Operand::A)));
    assert_eq!(refusal(&plain, &input, &input), ("overlap", Some(Operand::Output(0))));
    let mismatched = Gemm::new(square.clone(), f32s(&[3, 2]), [square.clone()]);
    assert_eq!(refusal(&mismatched, &input, &output), ("shape", Some(Operand::B)));
    let biased = plain.clone().with_epilogue(Epilogue::bias(Activation::Relu), [square.with_strides(&[1])]);
    assert_eq!(refusal(&biased, &input, &output), ("strides", Some(Operand::Input(0))));
    let foreign = plain.plan(&Device::nvidia(80, 108)).unwrap();
    assert_eq!(foreign.launch(&client, &Buffers::new(&input, &input, &[&output])), Err(Error::ForeignPlan));
    assert_eq!(kind(Epilogue::build(|_| ()).unwrap_err()), ("count", None));
    assert_eq!(Operand::Input(1).to_string(), "input 1");
}
