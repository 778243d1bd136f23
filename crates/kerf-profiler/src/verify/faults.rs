//! The kinds of fault that users of other GEMMs have reported.

use super::{
    case::Case,
    epilogues::{kept_relu, linear_combination},
    family::Family,
    group::Group,
    tail::Tail,
    views::{COLUMNS, ROWS, Spacing, View},
};
use crate::{
    bench::workload::Workload,
    problem::{EpilogueName, Problem},
};
use anyhow::Result;
use cubecl::prelude::Client;
use kerf_gemm::{Buffers, DType, Device};

const PADDED: View = View { spacing: Spacing::Padded, transposed: false };
const HEADS: View = View { spacing: Spacing::Heads, transposed: false };

type Kind = (&'static str, fn(Family) -> Vec<Case>);

const KINDS: [Kind; 9] = [
    ("choice-reused", |family| {
        [128, 126, 128, 127]
            .iter()
            .flat_map(|&k| {
                [
                    dense(family, &[512, k], &[k, 128]),
                    Case::new(family, &[k, 512], &[512, 128], [COLUMNS, ROWS, ROWS]),
                ]
            })
            .collect()
    }),
    ("k-tail", |family| {
        vec![
            Case::new(family, &[128, 96], &[96, 128], [PADDED; 3]),
            Case::new(family, &[1024, 8], &[8, 64], [ROWS, COLUMNS, ROWS]),
        ]
    }),
    ("one-row-or-column", |family| {
        let ambiguous = Case::new(family, &[1, 128], &[128, 512], [COLUMNS, COLUMNS, ROWS]);
        let odd_extent =
            Case::new(family, &[257, 64], &[64, 48], [COLUMNS.spaced(Spacing::Padded), ROWS, ROWS]);
        let row = Case::new(family, &[1, 64], &[64, 1500], [ROWS, COLUMNS, ROWS]);
        vec![
            ambiguous,
            odd_extent,
            row,
            dense(family, &[5, 9], &[9, 1]),
            dense(family, &[300, 64], &[64, 1]),
            dense(family, &[70, 1], &[1, 70]),
        ]
    }),
    ("broadcast", |family| {
        let expanded = Case::new(family, &[3, 40, 24], &[3, 24, 16], [PADDED; 3]);
        vec![
            dense(family, &[3, 1, 2, 4], &[1, 5, 4, 6]),
            Case::new(family, &[3, 1, 70, 40], &[1, 5, 40, 66], [PADDED; 3]),
            Case::new(family, &[2, 1, 3, 1, 2, 9, 16], &[1, 3, 1, 2, 1, 16, 8], [PADDED; 3]),
            Case::new(family, &[2, 3, 70, 64], &[2, 3, 64, 72], [HEADS; 3]),
            Case::new(family, &[5, 33, 24], &[24, 40], [PADDED; 3]),
            Case {
                a: expanded.a.clone().with_strides(&[0, 0, 1]),
                b: expanded.b.clone().with_strides(&[24, 1, 0]),
                ..expanded
            },
        ]
    }),
    ("empty", |family| {
        let no_terms = dense(family, &[10, 1, 0], &[10, 0, 432]);
        let biased = dense(family, &[7, 0], &[0, 9])
            .with_tail(|output| kept_relu(&ROWS.layout(family.dtype, &[9]), output));
        vec![
            dense(family, &[1, 8, 1, 64], &[1, 8, 64, 0]),
            dense(family, &[0, 4, 4], &[4, 4]),
            no_terms,
            biased,
        ]
    }),
    ("grid-limits", |family| {
        let batches = [65_535, 65_536, 65_537].map(|batch| dense(family, &[batch, 2, 3], &[batch, 3, 2]));
        batches
            .into_iter()
            .chain(
                [dense(family, &[500, 500, 4, 5], &[500, 500, 5, 6])]
                    .into_iter()
                    .filter(|_| family.dtype == DType::BF16),
            )
            .collect()
    }),
    ("bias-axis", |family| {
        let biased = |size, bias: &[usize]| {
            dense(family, &[size, size], &[size, size])
                .with_tail(|output| kept_relu(&ROWS.layout(family.dtype, bias), output))
        };
        [2, 128].into_iter().flat_map(|size| [biased(size, &[size, 1]), biased(size, &[1, size])]).collect()
    }),
    ("epilogue-once", |family| {
        let long = dense(family, &[128, 16_384], &[16_384, 128])
            .with_tail(|output| kept_relu(&ROWS.layout(family.dtype, &[128]), output));
        vec![
            long,
            dense(family, &[128, 64], &[64, 128]).with_tail(|output| linear_combination(output, output)),
        ]
    }),
    ("summed-batch", |family| {
        let summed = |a: &[usize], b: &[usize], views, output: &[usize]| Case {
            sums_batches: true,
            tail: Tail::plain(ROWS.layout(family.output(), output)),
            ..Case::new(family, a, b, views)
        };
        vec![
            summed(&[5, 40, 33], &[5, 33, 48], [COLUMNS, ROWS, ROWS], &[1, 40, 48]),
            summed(&[5, 41, 33], &[5, 33, 47], [ROWS, COLUMNS, ROWS], &[1, 41, 47]),
            summed(&[3, 2, 4, 9, 7], &[1, 2, 4, 7, 8], [HEADS; 3], &[1, 2, 1, 9, 8]),
            summed(&[0, 9, 7], &[1, 7, 8], [ROWS; 3], &[1, 9, 8]),
        ]
    }),
];

fn dense(family: Family, a: &[usize], b: &[usize]) -> Case {
    Case::new(family, a, b, [ROWS; 3])
}

/// The memory that a device needs for the test of 64-bit indices.
const HUGE_BUFFER_BYTES: u64 = 9 << 30;

pub fn groups(families: &[Family], client: &Client) -> Vec<Group> {
    let mut groups = Vec::new();
    for &family in families.iter().filter(|family| family.is_principal()) {
        for (name, cases) in KINDS {
            let run =
                move |client: &Client| cases(family).iter().map(|case| case.run_each_schedule(client)).sum();
            groups.push(Group::new(format!("fault/{family}/{name}"), run));
        }
    }
    let families: Vec<_> = families.iter().copied().filter(|family| family.dtype == DType::BF16).collect();
    if client.properties().memory.max_page_size >= HUGE_BUFFER_BYTES && !families.is_empty() {
        groups.push(Group::new("fault/index-width".to_owned(), move |client| index_width(client, &families)));
    }
    groups
}

/// More than 2^32 outputs, checked by samples from the first to the last.
fn index_width(client: &Client, families: &[Family]) -> Result<usize> {
    let problem =
        Problem::new(&"4100x1024x1024x8".parse()?, DType::BF16, families[0].f32_policy, EpilogueName::Bias);
    let plans = problem.gemm().candidates(&Device::of(client))?;
    let workload = Workload::new(client, problem, 0)?;
    for plan in
        families.iter().filter_map(|family| plans.iter().find(|plan| plan.main_loop() == family.main_loop))
    {
        workload.poison_output();
        let own = workload.handles(0);
        let (outputs, bias) = ([&own.outputs[0]], [&own.inputs[2]]);
        plan.launch(client, &Buffers::new(&own.inputs[0], &own.inputs[1], &outputs).with_inputs(&bias))?;
        workload.check_samples(false)?;
    }
    drop(workload);
    client.memory_cleanup()?;
    Ok(families.len())
}
