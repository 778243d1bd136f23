//! One of each kind of GEMM kernel.

use super::unit::Unit;
use crate::{
    layer::{Axis, DIRECTIONS, Layer, channels_last},
    problem::output_of,
    verify::epilogues,
};
use anyhow::{Context, Result};
use cubecl::prelude::Client;
use kerf_core::launch::{Buffers, Planned, Queue};
use kerf_gemm::{
    DType, Device, Direction, F32Policy, Gemm, GroupedGemm, MainLoop, PackedAxis, Plan, Quantization,
    QuantizedType, Split, TensorLayout,
};

/// Problems that between them need every kind of kernel, each with the main loops to compile it for, and the number
/// of its epilogue's inputs.
fn problems(sm: u32, device: &Device) -> Vec<(String, Gemm, Vec<MainLoop>, usize)> {
    let size = 1024;
    let plain = |dtype, k: usize, transposed: bool| {
        let operand = |shape: [usize; 2]| TensorLayout::new(dtype, &shape);
        let (a, b) = if transposed {
            (operand([k, size]).transposed(), operand([k, size]))
        } else {
            (operand([size, k]), operand([size, k]).transposed())
        };
        Gemm::new(a, b, [TensorLayout::new(output_of(dtype), &[size, size])])
    };
    let thin = |m, n| {
        let [a, b, product] =
            [[m, size], [size, n], [m, n]].map(|shape| TensorLayout::new(DType::BF16, &shape));
        Gemm::new(a, b, [product])
    };
    let tensor_cores = || vec![MainLoop::TensorOp, MainLoop::Hopper];
    let mut problems = vec![("bf16-mn".to_owned(), plain(DType::BF16, size, true), tensor_cores())];
    if sm < 80 {
        problems.extend([
            ("f32".to_owned(), plain(DType::F32, size, false), vec![MainLoop::Simt]),
            ("one-row".to_owned(), thin(1, size), vec![MainLoop::Vector]),
        ]);
    }
    // The other cards run the same code as these two, so one problem shows that it builds for them.
    if matches!(sm, 80 | 90) {
        problems.extend([
            ("f16-k".to_owned(), plain(DType::F16, size, false), tensor_cores()),
            ("bf16-narrow".to_owned(), plain(DType::BF16, size + 2, false), tensor_cores()),
            (
                "tf32".to_owned(),
                plain(DType::F32, size, true).with_f32_policy(F32Policy::Tf32),
                tensor_cores(),
            ),
            ("planes".to_owned(), plain(DType::F32, size, false), tensor_cores()),
            ("planes-mn".to_owned(), plain(DType::F32, size, true), vec![MainLoop::Hopper]),
            ("i8".to_owned(), plain(DType::I8, size, false), tensor_cores()),
            ("f32".to_owned(), plain(DType::F32, size, false), vec![MainLoop::Simt]),
            ("f64".to_owned(), plain(DType::F64, size, true), vec![MainLoop::Simt]),
            ("one-row".to_owned(), thin(1, size), vec![MainLoop::Vector]),
            ("eight-columns".to_owned(), thin(size, 8), vec![MainLoop::Vector]),
        ]);
    }
    let mut problems: Vec<_> =
        problems.into_iter().map(|(name, gemm, main_loops)| (name, gemm, main_loops, 0)).collect();
    if matches!(sm, 80 | 90) {
        problems.extend(quantized(size));
    }
    // CUDA 12.0 has no `mma.sync` for FP8.
    if device.has_fp8() && (sm == 90 || device.has_async_stores) {
        let fp8 = plain(DType::E4M3, size, false);
        let scales = |rows| TensorLayout::new(DType::F32, &[rows, size / 128]);
        problems.push((
            "fp8-blocks".to_owned(),
            fp8.clone().with_block_scales(scales(size), scales(size / 128)),
            vec![if sm == 90 { MainLoop::Hopper } else { MainLoop::TensorOp }],
            2,
        ));
        problems.extend((sm == 90).then(|| ("fp8".to_owned(), fp8, vec![MainLoop::Hopper], 0)));
    }
    if sm == 90 {
        for (name, case) in epilogues::typical(DType::BF16, &[size, size]) {
            let operand = TensorLayout::new(DType::BF16, &[size, size]);
            let inputs = case.inputs.len();
            problems.push((
                name.to_owned(),
                Gemm::new(operand.clone(), operand, case.outputs).with_epilogue(case.epilogue, case.inputs),
                vec![MainLoop::Hopper],
                inputs,
            ));
        }
    }
    problems
}

/// Each type and packing. The scales count as an input.
fn quantized(size: usize) -> impl Iterator<Item = (String, Gemm, Vec<MainLoop>, usize)> {
    let problem = move |values: QuantizedType, axis| {
        let rows = TensorLayout::new(DType::BF16, &[16, size]);
        let matrix = |dtype, along: usize| {
            let lines = TensorLayout::new(dtype, &[size, size / along]);
            if axis == PackedAxis::K { lines.transposed() } else { lines }
        };
        let block = if axis == PackedAxis::K { [32, 1] } else { [1, 32] };
        let quantization = Quantization::new(values, axis, matrix(DType::F32, 32)).with_block(block);
        let gemm = Gemm::new(rows.clone(), matrix(DType::U32, values.per_word()), [rows]);
        (
            format!("{values}-along-{axis}"),
            gemm.with_quantized_b(quantization),
            vec![MainLoop::Quantized, MainLoop::MixedInput],
            1,
        )
    };
    [QuantizedType::Int8, QuantizedType::Int4]
        .into_iter()
        .flat_map(move |values| [PackedAxis::N, PackedAxis::K].map(|axis| problem(values, axis)))
        .chain([problem(QuantizedType::E4M3, PackedAxis::N)])
}

/// Three products in one launch, on each loop that usually takes them.
fn groups(client: &Client, device: &Device, sm: u32) -> Result<Vec<Unit>> {
    let mut units = Vec::new();
    for (main_loop, rows) in [(MainLoop::Hopper, 512), (MainLoop::TensorOp, 512), (MainLoop::Vector, 1)] {
        let product = |n| {
            let [a, b, product] =
                [[rows, 1024], [1024, n], [rows, n]].map(|shape| TensorLayout::new(DType::BF16, &shape));
            Gemm::new(a, b, [product])
        };
        let wanted = |plan: &Plan| plan.main_loop() == main_loop && plan.split() == Split::None;
        let plan = GroupedGemm::new([4096, 1024, 1024].map(product)).plan_together(device, wanted)?;
        let kernels = plan.is_one_launch().then(|| plan.kernels(client));
        units.extend(kernels.into_iter().flatten().map(|kernel| Unit {
            name: "group".to_owned(),
            sm,
            inputs: 6,
            kernel,
        }));
    }
    Ok(units)
}

/// Each direction of a dense convolution on each main loop, and of depthwise ones.
fn convolutions(device: &Device) -> Result<Vec<(String, Vec<Plan>, usize)>> {
    let dense = Layer::new(32, [128, 128], &[Axis::new(28, 3, 2, 1); 2]);
    let depthwise = Layer { groups: 128, channels: [1, 1], ..dense.clone() };
    let [large, dilated] = [Axis::new(28, 7, 1, 3), Axis { dilation: 2, ..dense.axes[0] }]
        .map(|axis| Layer { axes: vec![axis; 2], ..depthwise.clone() });
    let few_channels = Layer { groups: 16, channels: [8, 8], ..dense.clone() };
    let mut all = Vec::new();
    for (layer, direction) in [&dense, &depthwise, &large, &dilated, &few_channels]
        .into_iter()
        .flat_map(|layer| DIRECTIONS.map(|direction| (layer, direction)))
    {
        let [a, b, result] =
            Layer::arrange(direction, layer.shapes().map(|shape| channels_last(DType::BF16, &shape)));
        let convolution = layer.convolution(direction, [&a, &b], &[result]);
        for main_loop in [MainLoop::Hopper, MainLoop::TensorOp, MainLoop::Simt, MainLoop::Depthwise] {
            let plan = convolution.plan_among(device, |plan| plan.main_loop() == main_loop)?;
            all.extend(plan.map(|plan| (format!("convolution-{direction}"), plan.products().to_vec(), 0)));
        }
    }
    Ok(all)
}

/// The phases of a strided gradient together, and a convolution that totals its columns.
fn wider_launches(client: &Client, device: &Device, sm: u32) -> Result<Vec<Unit>> {
    let layer = Layer::new(32, [128, 128], &[Axis::new(28, 3, 2, 1); 2]);
    let [input, weight, output] = layer.shapes().map(|shape| channels_last(DType::BF16, &shape));
    let phases =
        layer.convolution(Direction::InputGradient, [&output, &weight], std::slice::from_ref(&input));
    let phases = phases.plan(device)?.kernels(client).pop().expect("it has a kernel");

    let matrix = TensorLayout::new(DType::BF16, &[32 * 14 * 14, 128]);
    let forward = layer.convolution(Direction::Forward, [&input, &weight], &[output]);
    let plan = forward.plan_among(device, |plan| plan.can_total(&matrix))?.context("no plan can total")?;
    let mut totalling = Queue::kernels(client, |queue| {
        let [a, b, output, sums, deviations] = &[(); 5].map(|()| queue.workspace(input.buffer_bytes()));
        plan.enqueue(queue, &Buffers { inputs: &[a, b], outputs: &[output, sums, deviations], scalars: &[] });
    });
    // Before CUDA 12.1, each of the four phases has a launch of its own.
    let operands = if device.has_async_stores { 8 } else { 2 };
    let units = [("convolution-phases", operands, phases), ("convolution-totals", 2, totalling.remove(0))];
    Ok(units.map(|(name, inputs, kernel)| Unit { name: name.to_owned(), sm, inputs, kernel }).into())
}

pub fn units(client: &Client, device: &Device, sm: u32) -> Result<Vec<Unit>> {
    let mut all = if sm == 90 { convolutions(device)? } else { Vec::new() };
    for (problem, gemm, main_loops, inputs) in problems(sm, device) {
        let mut plans = gemm.candidates(device)?;
        plans.retain(|plan| main_loops.contains(&plan.main_loop()));
        all.push((problem, plans, inputs));
    }
    let mut units = if matches!(sm, 80 | 90) { groups(client, device, sm)? } else { Vec::new() };
    if sm == 90 {
        units.extend(wider_launches(client, device, sm)?);
    }
    for (problem, plans, inputs) in all {
        for plan in plans {
            for kernel in plan.kernels(client) {
                let [rows, columns, _] = plan.tile();
                let tiled = ["kerf_simt", "kerf_tensor_op"].contains(&kernel.name());
                let tile = if tiled { format!("-{rows}x{columns}") } else { String::new() };
                let inputs = match kernel.name() {
                    "kerf_pack" => 1,
                    "kerf_fill" => inputs,
                    "kerf_reduce" => {
                        1 + inputs
                            * usize::from(!matches!(
                                plan.main_loop(),
                                MainLoop::Quantized | MainLoop::MixedInput
                            ))
                    }
                    _ => 2 + inputs,
                };
                units.push(Unit { name: format!("{problem}{tile}"), sm, inputs, kernel });
            }
        }
    }
    Ok(units)
}
