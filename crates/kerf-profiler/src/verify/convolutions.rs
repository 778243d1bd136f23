//! Convolutions and their gradients, exactly on integers against a direct loop.

use super::{
    case::{Case, Data},
    epilogues,
    family::Family,
    group::Group,
    tail::Tail,
};
use crate::layer::{Axis, DIRECTIONS, Layer, channels_last};
use anyhow::{Context, Result};
use cubecl::prelude::Client;
use kerf_gemm::{DType, Device, Direction, MainLoop, Plan, Split, TensorLayout};
use rand::{RngExt, SeedableRng, rngs::StdRng};

/// How the images and the weight lie in their buffers.
type Order = [fn(DType, &[usize]) -> TensorLayout; 2];
const CHANNELS_LAST: Order = [channels_last, channels_last];
const CHANNELS_FIRST: Order = [TensorLayout::new, TensorLayout::new];
const MIXED: Order = [channels_last, TensorLayout::new];

fn edges() -> Vec<Layer> {
    let square = |axis| [axis; 2];
    let dilated = |dilation, axis| Axis { dilation, ..axis };
    let padded = |padding, axis| Axis { padding, ..axis };
    vec![
        Layer::new(3, [64, 72], &[Axis::new(9, 3, 1, 1), Axis::new(11, 3, 1, 1)]),
        Layer::new(2, [128, 64], &[Axis::new(13, 3, 2, 1), Axis::new(10, 3, 2, 1)]),
        // Plain products, with and without a stride.
        Layer::new(2, [40, 24], &square(Axis::new(7, 1, 1, 0))),
        Layer::new(2, [64, 64], &square(Axis::new(8, 1, 2, 0))),
        // A stem, and patch embeddings: aligned, ragged with pixels left over, and in three dimensions.
        Layer::new(2, [3, 16], &square(Axis::new(18, 7, 2, 3))),
        Layer::new(3, [3, 40], &square(Axis::new(32, 16, 16, 0))),
        Layer::new(2, [2, 9], &[Axis::new(16, 7, 7, 0), Axis::new(15, 7, 7, 0)]),
        Layer::new(2, [3, 8], &[Axis::new(4, 2, 2, 0), Axis::new(9, 3, 3, 0), Axis::new(12, 6, 6, 0)]),
        Layer::new(2, [3, 24], &square(Axis::new(12, 4, 4, 0))),
        // A kernel larger than the image, one pixel, one channel, and a stride larger than the kernel.
        Layer::new(2, [8, 8], &square(Axis::new(3, 5, 1, 2))),
        Layer::new(1, [64, 9], &square(Axis::new(1, 3, 1, 1))),
        Layer::new(2, [1, 1], &square(Axis::new(9, 3, 1, 0))),
        Layer::new(2, [16, 64], &square(Axis::new(12, 2, 3, 0))),
        Layer::new(
            2,
            [64, 64],
            &[padded((0, 3), Axis::new(6, 2, 1, 0)), padded((4, 1), Axis::new(7, 3, 2, 0))],
        ),
        Layer::new(2, [64, 64], &[dilated(2, Axis::new(11, 3, 2, 2)), dilated(3, Axis::new(12, 3, 2, 1))]),
        // Groups, down to one channel in each.
        Layer { groups: 3, ..Layer::new(2, [8, 5], &square(dilated(2, Axis::new(8, 3, 1, 2)))) },
        Layer { groups: 6, ..Layer::new(2, [1, 2], &square(Axis::new(7, 3, 2, 1))) },
        // One and three dimensions.
        Layer::new(3, [64, 20], &[Axis::new(150, 5, 2, 2)]),
        Layer::new(2, [64, 64], &[Axis::new(4, 3, 1, 1), Axis::new(5, 2, 2, 0), Axis::new(6, 3, 1, 1)]),
        // Enough pixels to split a weight's gradient.
        Layer::new(4, [8, 8], &square(Axis::new(24, 3, 1, 1))),
        Layer::new(0, [8, 8], &square(Axis::new(4, 3, 1, 1))),
    ]
}

/// Ragged and whole accesses, more channels than a tile has, enough pixels to split, each length of a run, and runs that
/// pass the end of a line.
fn depthwise() -> Vec<Layer> {
    let layer = |groups, batch, axes: &[Axis]| Layer { groups, ..Layer::new(batch, [1, 1], axes) };
    vec![
        layer(6, 2, &[Axis::new(7, 3, 2, 1); 2]),
        layer(32, 3, &[Axis::new(20, 3, 1, 1); 2]),
        layer(1100, 1, &[Axis::new(3, 1, 1, 0); 2]),
        layer(5, 2, &[Axis::new(6, 9, 1, 4); 2]),
        layer(8, 2, &[Axis { dilation: 2, padding: (5, 0), ..Axis::new(30, 4, 3, 0) }]),
        layer(12, 2, &[Axis::new(5, 2, 3, 1); 3]),
        layer(8, 2, &[Axis::new(3, 7, 1, 3), Axis::new(14, 7, 1, 3)]),
        layer(20, 2, &[Axis::new(3, 3, 2, 1), Axis::new(32, 3, 2, 1)]),
        layer(8, 3, &[Axis::new(2, 2, 1, 0), Axis::new(37, 5, 1, 2)]),
        layer(72, 2, &[Axis::new(70, 16, 1, 7)]),
        layer(8, 2, &[Axis { dilation: 3, ..Axis::new(40, 31, 1, 45) }]),
        // Several tiles along each axis, a kernel too large for a halo, and strides that differ.
        layer(16, 2, &[Axis::new(35, 3, 1, 1), Axis::new(50, 5, 1, 2)]),
        layer(24, 2, &[Axis::new(41, 5, 2, 2), Axis::new(50, 3, 3, 0)]),
        layer(8, 3, &[Axis::new(900, 31, 2, 15)]),
        layer(8, 1, &[Axis::new(6, 45, 1, 22); 2]),
        layer(4, 0, &[Axis::new(5, 2, 1, 1)]),
    ]
}

fn random_layer(random: &mut StdRng) -> Layer {
    let rank = random.random_range(1..=3);
    let axis = |_| {
        let mut draw = |low: usize, high: usize| random.random_range(low..=high);
        let (taps, stride, dilation) = (draw(1, 6 - rank), draw(1, 3), draw(1, 3));
        let axis = Axis {
            length: draw(1, [60, 12, 5][rank - 1]),
            taps,
            stride,
            dilation,
            padding: (draw(0, 3), draw(0, 3)),
        };
        Axis { length: axis.length.max(axis.span().saturating_sub(axis.padding.0 + axis.padding.1)), ..axis }
    };
    let axes = (0..rank).map(axis).collect();
    let channels = [(); 2].map(|()| [1, 3, 8, 20, 64, 70][random.random_range(0..6)]);
    Layer {
        batch: random.random_range(1..=3),
        groups: [1, 1, 1, 2, 3][random.random_range(0..5)],
        channels,
        axes,
    }
}

/// Runs the preferred plan of the family's main loop under each of `splits`. A loop that cannot take the layer runs nothing.
fn run(
    client: &Client,
    case: &Case,
    layer: &Layer,
    direction: Direction,
    splits: &[fn(&Plan) -> bool],
) -> Result<usize> {
    let convolution = layer
        .convolution(direction, [&case.a, &case.b], &case.tail.outputs)
        .with_epilogue(case.tail.epilogue.clone(), case.tail.inputs.clone())
        .with_f32_policy(case.family.f32_policy);
    let mut plans = Vec::new();
    for split in splits {
        let wanted = |plan: &Plan| {
            [case.family.main_loop, MainLoop::Depthwise].contains(&plan.main_loop()) && split(plan)
        };
        plans.extend(
            convolution.plan_among(&Device::of(client), wanted).with_context(|| format!("{layer:?}"))?,
        );
    }
    if plans.is_empty() {
        return Ok(0);
    }
    case.run_against(client, plans, |reference, at| convolution.product([reference.a, reference.b], at))
        .with_context(|| format!("{layer:?}"))
}

fn case(family: Family, layer: &Layer, direction: Direction, [images, weights]: Order) -> Case {
    let [input, weight, output] = layer.shapes();
    let layouts =
        [images(family.dtype, &input), weights(family.dtype, &weight), images(family.dtype, &output)];
    let [a, b, result] = Layer::arrange(direction, layouts);
    Case {
        family,
        a,
        b,
        tail: Tail::plain(result),
        data: Data::Integers,
        sums_batches: false,
        quantized: None,
        block_scales: None,
    }
}

const PREFERRED: &[fn(&Plan) -> bool] = &[|_| true];
const EACH_SPLIT: &[fn(&Plan) -> bool] = &[
    |plan| plan.split() == Split::None,
    |plan| plan.split() == Split::SplitK,
    |plan| plan.split() == Split::StreamK,
];

/// `count` is the number of random problems in the whole suite, of which this takes a twentieth for each direction.
pub fn groups(families: &[Family], count: usize, seed: u64) -> Vec<Group> {
    let mut groups = Vec::new();
    for &family in families.iter().filter(|family| family.takes_epilogues()) {
        for direction in DIRECTIONS {
            let is_weight = direction == Direction::WeightGradient;
            let mut add = |name: &str, layers: Vec<(Layer, Order)>, splits, tail: fn(Case) -> Case| {
                groups.push(Group::new(format!("convolution/{family}/{direction}/{name}"), move |client| {
                    let run = |(layer, order): &(Layer, Order)| {
                        run(client, &tail(case(family, layer, direction, *order)), layer, direction, splits)
                    };
                    layers.iter().map(run).sum()
                }));
            };
            let in_order =
                |order, count| edges().into_iter().take(count).map(|layer| (layer, order)).collect();
            if family.main_loop == MainLoop::Simt {
                let orders = [CHANNELS_LAST, MIXED, CHANNELS_FIRST]
                    .into_iter()
                    .take(if family.is_principal() { 3 } else { 1 });
                let layers =
                    orders.flat_map(|order| depthwise().into_iter().map(move |layer| (layer, order)));
                add("depthwise", layers.collect(), EACH_SPLIT, |case| case);
            }
            if !family.is_principal() {
                add("usual", in_order(MIXED, 2), PREFERRED, |case| case);
                continue;
            }
            add("channels-last", in_order(CHANNELS_LAST, usize::MAX), EACH_SPLIT, |case| case);
            add("channels-first", in_order(CHANNELS_FIRST, usize::MAX), PREFERRED, |case| case);
            let mut random = StdRng::seed_from_u64(seed);
            let orders =
                [CHANNELS_LAST, MIXED, CHANNELS_FIRST].into_iter().cycle().take(count.div_ceil(20).max(12));
            add(
                "random",
                orders.map(|order| (random_layer(&mut random), order)).collect(),
                PREFERRED,
                |case| case,
            );
            if !is_weight {
                add("bias-and-relu", in_order(MIXED, 6), PREFERRED, |case| {
                    case.with_tail(|output| {
                        epilogues::kept_relu(
                            &TensorLayout::new(output.dtype(), &[output.shape()[1], 1, 1]),
                            output,
                        )
                    })
                });
                add("residual", in_order(MIXED, 4), PREFERRED, |case| {
                    case.with_tail(|output| epilogues::linear_combination(output, output))
                });
            }
        }
    }
    groups
}
