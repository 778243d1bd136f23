//! Every tile and schedule of every main loop, forced in turn, at the sizes where it could go wrong.

use super::{
    case::Case,
    epilogues::kept_relu,
    family::Family,
    group::Group,
    tail::Tail,
    views::{COLUMNS, ROWS, Spacing, View},
};
use anyhow::{Context, Result};
use cubecl::prelude::Client;
use kerf_gemm::{Activation, Epilogue, MainLoop, Plan, Split, TensorLayout};
use std::collections::BTreeMap;

pub fn groups(families: &[Family]) -> Vec<Group> {
    let mut groups = Vec::new();
    for &family in families {
        let layouts = [
            ("row-col", ROWS, COLUMNS),
            ("col-row", COLUMNS, ROWS),
            ("row-row", ROWS, ROWS),
            ("col-col", COLUMNS, COLUMNS),
        ];
        // One Hopper kernel has every tile, so there it is cheap to run all layouts in all types.
        let count = if family.is_principal() || family.main_loop == MainLoop::Hopper {
            4
        } else if family.main_loop == MainLoop::Simt {
            1
        } else {
            2
        };
        for (name, a, b) in layouts.into_iter().take(count) {
            let views = [a, b, ROWS].map(|view| view.spaced(Spacing::Padded));
            groups.push(Group::new(format!("tiles/{family}/{name}"), move |client| {
                edges(client, family, views)
            }));
        }
        if family.is_principal() {
            for spacing in [Spacing::Narrow, Spacing::Offset, Spacing::Sparse] {
                groups
                    .push(Group::new(format!("views/{family}/{spacing:?}").to_lowercase(), move |client| {
                        awkward(client, family, spacing)
                    }));
            }
            groups.push(Group::new(format!("waves/{family}"), move |client| waves(client, family)));
            groups.push(Group::new(format!("schedules/{family}"), move |client| schedules(client, family)));
        }
    }
    groups
}

/// For each tile: one element over, one under, and a K that wraps the pipeline and ends on a partial step.
fn edges(client: &Client, family: Family, views: [View; 3]) -> Result<usize> {
    let case = |m, n, k| Case::new(family, &[m, k], &[k, n], views);
    let tiles: BTreeMap<_, _> =
        case(600, 600, 600).plans(client)?.iter().map(|plan| (plan.tile(), plan.stages())).collect();
    let mut launches = 0;
    for (tile @ [rows, columns, depth], stages) in tiles {
        let wrapping = depth * (stages + 1);
        let mut sizes = vec![
            (rows + 1, columns + 1, wrapping - 1),
            (rows - 1, columns - 1, depth + 1),
            (2 * rows + 1, columns - 3, 3),
        ];
        if family.is_principal() {
            // These take the SIMT loop's vector accesses.
            sizes.push((rows + 4, columns + 4, wrapping - 4));
        }
        if family.main_loop == MainLoop::Hopper {
            // Whole panels are loaded as stacks.
            sizes.push((3 * rows, 2 * columns + 64, wrapping - 1));
            // Rows of whole accesses let the operands swap places, and the tile with them.
            sizes.push((columns + 1, rows + 8, 2 * wrapping + 1));
        }
        for (m, n, k) in sizes {
            let case = case(m, n, k);
            launches +=
                case.run(client, case.plans(client)?.into_iter().filter(|plan| plan.tile() == tile))?;
        }
    }
    if family.main_loop == MainLoop::Hopper {
        // A swapped product has its bias along the rows.
        let biased = |output: &TensorLayout| {
            let bias = ROWS.layout(output.dtype(), &[136]);
            Tail::new(Epilogue::bias(Activation::Identity), &[&bias], &[], &[output]).exact()
        };
        if family.is_principal() {
            let case = case(205, 136, 330).with_tail(biased);
            launches += case.run(client, case.plans(client)?)?;
        }
        // A stack takes the place of the outermost of three batch axes, which here only one operand can spare.
        for (a, b) in [([2, 1, 2], [1, 2, 2]), ([1, 2, 2], [2, 1, 2])] {
            let case =
                Case::new(family, &[&a[..], &[128, 72]].concat(), &[&b[..], &[72, 192]].concat(), views);
            launches += case.run(client, case.plans(client)?)?;
        }
    }
    for [m, n, k] in
        (0..64).map(|index| [index / 16, index / 4 % 4, index % 4]).filter(|_| family.is_principal())
    {
        launches += case(m, n, k).run_each_schedule(client)?;
    }
    Ok(launches)
}

/// Operands that TMA and wide loads refuse, packed or read narrowly.
fn awkward(client: &Client, family: Family, spacing: Spacing) -> Result<usize> {
    let mut launches = 0;
    for views in [[ROWS, ROWS, ROWS], [COLUMNS, COLUMNS, COLUMNS]] {
        let case = Case::new(family, &[2, 71, 139], &[2, 139, 75], views.map(|view| view.spaced(spacing)));
        launches +=
            case.run(client, case.plans(client)?.into_iter().filter(|plan| plan.tile()[..2] == [64, 64]))?;
    }
    Ok(launches)
}

/// More tiles than resident blocks, so that each block goes from one to the next and ends on split ones.
fn waves(client: &Client, family: Family) -> Result<usize> {
    let views = [ROWS, COLUMNS, ROWS].map(|view| view.spaced(Spacing::Padded));
    let mut launches = 0;
    // The second wraps the pipeline within each tile.
    for (batch, m, n, k) in
        [(1, 2509, 1301, 129), (if family.main_loop == MainLoop::Hopper { 281 } else { 3 }, 130, 33, 709)]
    {
        let case = Case::new(family, &[batch, m, k], &[batch, k, n], views);
        let affordable = |plan: &Plan| {
            family.main_loop != MainLoop::Simt
                || (plan.tile()[0] == 64 && (plan.split() != Split::SplitK || batch > 1))
        };
        launches += case.run(client, case.plans(client)?.into_iter().filter(affordable))?;
    }
    Ok(launches)
}

/// One launch of each schedule, with an epilogue, and small enough for a sanitizer. None may be missing.
fn schedules(client: &Client, family: Family) -> Result<usize> {
    // Tiles that divide the device evenly have no stream-K, and one of these batches will not.
    let cases = [5, 7, 11].map(|batch| {
        let views = [ROWS.spaced(Spacing::Padded); 3];
        Case::new(family, &[batch, 71, 2100], &[batch, 2100, 75], views)
            .with_tail(|output| kept_relu(&ROWS.layout(family.dtype, &[75]), output))
    });
    let mut plans = Vec::new();
    for case in &cases {
        plans.extend(case.plans(client)?.into_iter().map(|plan| (case, plan)));
    }
    let run = |split| {
        let found = plans.iter().find(|(_, plan)| plan.split() == split);
        let (case, plan) = found.with_context(|| format!("no plan is {split}"))?;
        case.run(client, [plan.clone()])
    };
    [Split::None, Split::SplitK, Split::StreamK].into_iter().map(run).sum()
}
