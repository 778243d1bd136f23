//! Operands of FP8, in each pair of types, with and without scales for their blocks.

use super::{
    case::{Case, Data},
    epilogues,
    family::Family,
    group::Group,
    views::{COLUMNS, ROWS, Spacing, View},
};
use anyhow::Result;
use cubecl::prelude::Client;
use kerf_gemm::{DType, Device, F32Policy, MainLoop};

/// M, N and K: one element, ragged tiles and blocks, and a long sum.
const SIZES: [[usize; 3]; 3] = [[1, 1, 1], [203, 328, 400], [40, 136, 4100]];

fn case(family: Family, b: DType, [m, n, k]: [usize; 3], views: [View; 3]) -> Case {
    Case { b: views[1].layout(b, &[k, n]), ..Case::new(family, &[m, k], &[k, n], views) }
}

fn run_all(client: &Client, case: &Case) -> Result<usize> {
    case.run(client, case.plans(client)?)
}

pub fn groups(device: &Device) -> Vec<Group> {
    let usual = [ROWS, COLUMNS, ROWS].map(|view| view.spaced(Spacing::Padded));
    let mut groups = Vec::new();
    for main_loop in [MainLoop::Hopper, MainLoop::TensorOp] {
        let family = Family { main_loop, dtype: DType::E4M3, f32_policy: F32Policy::Ieee };
        if !family.runs_on(device) {
            continue;
        }
        for b in [DType::E4M3, DType::E5M2] {
            groups.push(Group::new(format!("fp8/{family}-{b}"), move |client| {
                let cases = SIZES.map(|size| case(family, b, size, usual));
                let turned = case(family, b, SIZES[1], [COLUMNS, ROWS, COLUMNS]);
                let real = Case { data: Data::Normal, ..case(family, b, SIZES[2], usual) };
                cases.iter().chain([&turned, &real]).map(|case| run_all(client, case)).sum()
            }));
        }
        groups.push(Group::new(format!("fp8/{family}/blocks"), move |client| {
            let scaled = |(size @ [m, n, k], output): ([usize; 3], View)| {
                let [n, k] = [n, k].map(|length| length.div_ceil(128));
                let block_scales =
                    Some([COLUMNS.layout(DType::F32, &[m, k]), ROWS.layout(DType::F32, &[k, n])]);
                Case { block_scales, ..case(family, DType::E4M3, size, [usual[0], usual[1], output]) }
            };
            let cases = SIZES.map(|size| (size, usual[2])).into_iter().chain([(SIZES[1], COLUMNS)]);
            cases.map(|case| run_all(client, &scaled(case))).sum()
        }));
        groups.push(Group::new(format!("fp8/{family}/epilogue"), move |client| {
            let bias = ROWS.layout(DType::BF16, &[SIZES[1][1]]);
            case(family, DType::E4M3, SIZES[1], usual)
                .with_tail(|output| epilogues::kept_relu(&bias, output))
                .run_each_schedule(client)
        }));
    }
    groups
}
