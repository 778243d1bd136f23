//! Epilogues to test with, and the groups that run them on each main loop.

use super::{
    case::{Case, Data},
    family::Family,
    group::Group,
    tail::Tail,
    views::{COLUMNS, ROWS, Spacing, View},
};
use kerf_gemm::{Activation, Binary, Builder, DType, Epilogue, MainLoop, TensorLayout, Unary};

fn build(describe: impl FnOnce(&Builder)) -> Epilogue {
    Epilogue::build(describe).expect("test epilogues are within the limits")
}

/// Every device that has bf16 has bytes too.
fn mask_type(dtype: DType) -> DType {
    if dtype == DType::BF16 { DType::U8 } else { DType::U32 }
}

const PADDED: View = View { spacing: Spacing::Padded, transposed: false };

/// `relu(product + bias)`, which also stores what goes into the ReLU.
pub fn kept_relu(bias: &TensorLayout, output: &TensorLayout) -> Tail {
    let epilogue = build(|graph| {
        let biased = graph.accumulator() + graph.input();
        graph.store(biased);
        graph.store(biased.activate(Activation::Relu));
    });
    Tail::new(epilogue, &[bias], &[], &[output, output]).exact()
}

/// `2 * product - 3 * c`.
pub fn linear_combination(c: &TensorLayout, output: &TensorLayout) -> Tail {
    Tail::new(Epilogue::linear_combination(), &[c], &[2.0, -3.0], &[output]).exact()
}

/// The epilogues that models have, for outputs of `shape`.
pub fn typical(dtype: DType, shape: &[usize]) -> Vec<(&'static str, Tail)> {
    let (full, matrix) = (PADDED.layout(dtype, shape), &shape[shape.len() - 2..]);
    let bias = ROWS.layout(dtype, &matrix[1..]);
    let preset = |activation| Tail::new(Epilogue::bias(activation), &[&bias], &[], &[&full]);
    let masked = build(|graph| {
        let scaled = graph.accumulator() / graph.scalar();
        graph.store(graph.input().select(graph.constant(f32::NEG_INFINITY), scaled));
    });
    let mask = PADDED.layout(mask_type(dtype), matrix);
    let derivative = build(|graph| {
        let x = graph.input();
        let tanh = (x * x * x * graph.scalar() + x * graph.scalar()).unary(Unary::Tanh);
        let slope =
            (x * x * x * graph.scalar() + x * graph.scalar()) * (-(tanh * tanh) + 1.0) + tanh * 0.5 + 0.5;
        graph.store(slope * graph.accumulator());
    });
    vec![
        ("kept-relu", kept_relu(&bias, &full)),
        ("linear-combination", linear_combination(&full, &full)),
        ("gelu", preset(Activation::Gelu)),
        ("gelu-tanh", preset(Activation::GeluTanh)),
        ("silu", preset(Activation::Silu)),
        ("scale-and-mask", Tail::new(masked, &[&mask], &[8.0], &[&full]).exact()),
        (
            "gelu-derivative",
            Tail::new(derivative, &[&full], &[0.0356774, 0.797885, 0.0535161, 0.398942], &[&full]),
        ),
    ]
}

/// The typical ones, and others that between them take every operation and every route to memory.
pub fn all(dtype: DType, shape: &[usize]) -> Vec<(&'static str, Tail)> {
    let (full, wide) = (PADDED.layout(dtype, shape), PADDED.layout(DType::F32, shape));
    let rows = shape[shape.len() - 2];
    let functions = build(|graph| {
        let x = graph.accumulator() * graph.scalar();
        let size = x.unary(Unary::Abs) + 0.5;
        graph.store(
            size.unary(Unary::Log) + size.unary(Unary::Sqrt) - x.unary(Unary::Tanh) * x.unary(Unary::Erf),
        );
        graph.store(
            (-size).unary(Unary::Exp)
                + size.binary(Binary::Pow, graph.scalar()) / size
                + size.unary(Unary::Log1p),
        );
        graph.store(x.unary(Unary::Sin) + x.unary(Unary::Cos));
    });
    let comparisons = build(|graph| {
        let (x, y) = (graph.accumulator(), graph.input());
        graph.store(x.binary(Binary::Less, y).select(x, y * 0.5) + x.binary(Binary::Equal, y));
        graph.store(x.binary(Binary::LessOrEqual, y));
    });
    let strided = build(|graph| {
        let sum = graph.accumulator() * graph.input() + graph.input() - graph.input() * graph.input();
        graph.store(sum);
        graph.store(-sum);
    });
    let (column, single) = (ROWS.layout(dtype, &[rows, 1]), ROWS.layout(DType::F32, &[1]));
    let (transposed, sparse) =
        (COLUMNS.layout(dtype, shape), ROWS.spaced(Spacing::Sparse).layout(DType::F32, shape));
    let mask = PADDED.layout(mask_type(dtype), shape);

    let mut tails = typical(dtype, shape);
    tails.extend([
        ("functions", Tail::new(functions.clone(), &[], &[0.02, 1.5], &[&full; 3])),
        ("comparisons", Tail::new(comparisons, &[&wide], &[], &[&wide, &mask]).exact()),
        (
            "strided",
            Tail::new(
                strided,
                &[&column, &transposed, &sparse, &single],
                &[],
                &[&ROWS.spaced(Spacing::Offset).layout(dtype, shape), &sparse],
            )
            .exact(),
        ),
        (
            "transposed-bias",
            kept_relu(
                &ROWS.layout(dtype, &shape[shape.len() - 1..]),
                &COLUMNS.spaced(Spacing::Padded).layout(dtype, shape),
            ),
        ),
    ]);
    if dtype != DType::F32 {
        let rounded = build(|graph| {
            let x = graph.accumulator() * 37.0;
            graph.store(if dtype == DType::F16 { x.round_to_f16() } else { x.round_to_bf16() } - x);
        });
        tails.extend([
            ("precise-functions", Tail::new(functions, &[], &[0.02, 1.5], &[&wide; 3])),
            ("rounding", Tail::new(rounded, &[], &[], &[&wide]).exact()),
        ]);
    }
    tails
}

pub(super) fn groups(families: &[Family]) -> Vec<Group> {
    let mut groups = Vec::new();
    for &family in families.iter().filter(|family| family.takes_epilogues()) {
        let count = if family.is_principal() { usize::MAX } else { 2 };
        for (index, (name, _)) in all(family.dtype, &[1, 1]).into_iter().enumerate().take(count) {
            groups.push(Group::new(format!("epilogue/{family}/{name}"), move |client| {
                let hopper = family.main_loop == MainLoop::Hopper;
                // On Hopper the second gives each warp several tiles, which wraps its rings of slots.
                let sizes = [(2, 131, 290, 200), (75, 130, 257, 9)];
                sizes.into_iter().take(1 + usize::from(hopper)).try_fold(0, |launches, (batch, m, n, k)| {
                    let plain = Case::new(family, &[batch, m, k], &[batch, k, n], [PADDED; 3]);
                    let tail = all(family.dtype, &plain.shape()).swap_remove(index).1;
                    let case = Case {
                        data: if tail.is_exact { Data::Integers } else { Data::Normal },
                        tail,
                        ..plain
                    };
                    // Only Hopper has every tile in one kernel. Its large case takes them all where plans must
                    // give the same bits, since the host then checks one result and compares the others.
                    let plans = case.plans(client)?.into_iter().filter(|plan| {
                        plan.tile()[..2] == [64, 64] || (hopper && (case.tail.is_exact || batch == 2))
                    });
                    Ok(launches + case.run(client, plans)?)
                })
            }));
        }
    }
    groups
}
