//! Several products in one launch. Each in turn is checked, while the others run on NaN.

use super::{
    case::{Case, guarded},
    epilogues,
    family::Family,
    group::Group,
    launch::Launch,
    views::{ROWS, Spacing},
};
use anyhow::{Result, ensure};
use cubecl::{prelude::Client, server::Handle};
use kerf_core::{compile::Urgency, launch::Planned};
use kerf_gemm::{Buffers, Device, Error, GroupedGemm, GroupedPlan, MainLoop, Plan, Split, TensorLayout};
use std::fmt;

/// The M, N and K of each: experts with one empty, and a few that differ in everything.
const EXPERTS: [[usize; 3]; 9] = [
    [130, 136, 200],
    [1, 136, 200],
    [0, 136, 200],
    [700, 136, 200],
    [64, 136, 200],
    [9, 136, 200],
    [257, 136, 200],
    [33, 136, 200],
    [300, 136, 200],
];
const UNLIKE: [[usize; 3]; 3] = [[70, 72, 2104], [200, 8, 520], [3, 264, 1000]];
const THIN: [[usize; 3]; 3] = [[2, 520, 1000], [2, 72, 2104], [2, 8, 520]];

struct Member<'a> {
    plan: &'a GroupedPlan,
    cases: &'a [Case],
    number: usize,
}

impl Launch for Member<'_> {
    fn compile(&self, client: &Client) {
        self.plan.compile_ahead(client, Urgency::Needed);
    }

    fn run(&self, client: &Client, own: &Buffers) -> Result<(), Error> {
        let upload = |layout: &TensorLayout| client.create_from_slice(&guarded(layout));
        let of_case = |case: &Case| case.inputs().chain(&case.tail.outputs).map(upload).collect();
        let handles: Vec<Vec<Handle>> = self.cases.iter().map(of_case).collect();
        let handles: Vec<Vec<_>> = handles.iter().map(|handles| handles.iter().collect()).collect();
        let mut buffers = Vec::new();
        for (case, handles) in self.cases.iter().zip(&handles) {
            let (inputs, outputs) = handles.split_at(case.inputs().count());
            buffers.push(
                Buffers::new(inputs[0], inputs[1], outputs)
                    .with_inputs(&inputs[2..])
                    .with_scalars(&case.tail.scalars),
            );
        }
        buffers[self.number] = *own;
        self.plan.launch(client, &buffers)
    }
}

impl fmt::Display for Member<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "product {} of {}", self.number, self.plan)
    }
}

pub fn run(client: &Client, cases: &[Case], suits: fn(&Plan) -> bool) -> Result<usize> {
    let (device, main_loop) = (Device::of(client), cases[0].family.main_loop);
    let group = GroupedGemm::new(cases.iter().map(Case::gemm));
    let plan = group.plan_together(&device, |plan| plan.main_loop() == main_loop && suits(plan))?;
    let run = |(number, case): (usize, &Case)| {
        case.run_against(client, vec![Member { plan: &plan, cases, number }], |reference, at| {
            reference.product(at)
        })
    };
    let launches = cases.iter().enumerate().map(run).sum::<Result<_>>()?;
    let can_share = device.has_tensor_core_kernels() && 2 * cases.len() <= device.multiprocessors;
    ensure!(plan.is_one_launch() || !can_share, "{plan} is not one launch");
    Ok(launches)
}

pub fn groups(families: &[Family]) -> Vec<Group> {
    let mut groups = Vec::new();
    for &family in families.iter().filter(|family| family.is_principal()) {
        let mut add = |family: Family, name: &str, sizes: &'static [[usize; 3]], has_tail: bool, suits| {
            groups.push(Group::new(format!("grouped/{family}/{name}"), move |client| {
                let case = |(number, &[m, n, k]): (usize, &[usize; 3])| {
                    let mut case = Case::new(family, &[m, k], &[k, n], [ROWS.spaced(Spacing::Padded); 3]);
                    if has_tail {
                        case = case.with_tail(|output| epilogues::linear_combination(output, output));
                        case.tail.scalars[0] += number as f32;
                    }
                    case
                };
                run(client, &sizes.iter().enumerate().map(case).collect::<Vec<_>>(), suits)
            }));
        };
        add(family, "experts", &EXPERTS, false, (|_| true) as fn(&Plan) -> bool);
        add(family, "epilogue", &UNLIKE, true, |plan| plan.split() == Split::None);
        add(family, "split", &UNLIKE, false, |plan| plan.split() != Split::None);
        if family.main_loop == MainLoop::Simt {
            add(Family { main_loop: MainLoop::Vector, ..family }, "thin", &THIN, true, |_| true);
        }
    }
    groups
}
