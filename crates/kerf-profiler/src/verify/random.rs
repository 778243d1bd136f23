//! Seeded random problems: sizes, batches, strides, offsets, types, epilogues and forced plans.

use super::{
    case::{Case, Data},
    epilogues,
    family::Family,
    group::Group,
    tail::Tail,
    views::{Spacing, View},
};
use anyhow::Result;
use cubecl::prelude::Client;
use kerf_gemm::MainLoop;
use rand::{RngExt, SeedableRng, rngs::StdRng, seq::IndexedRandom};

/// A group keeps its types, views and epilogue, so that its problems share kernels.
const MAX_GROUPS: usize = 48;
const MIN_PROBLEMS_IN_GROUP: usize = 25;

pub fn groups(families: &[Family], problems: usize, seed: u64) -> Vec<Group> {
    let count = problems.div_ceil(MIN_PROBLEMS_IN_GROUP).min(MAX_GROUPS);
    let group = |index: usize| {
        let (family, seed) = (
            families[index % families.len()],
            seed.wrapping_mul(MAX_GROUPS as u64).wrapping_add(index as u64),
        );
        let problems = (problems + index) / count;
        Group::new(format!("random/{family}/{index}"), move |client| {
            run(client, family, StdRng::seed_from_u64(seed), problems)
        })
    };
    (0..count).map(group).collect()
}

fn run(client: &Client, family: Family, mut random: StdRng, problems: usize) -> Result<usize> {
    use Spacing::*;
    let mut view = || View {
        spacing: [Dense, Padded, Padded, Heads, Narrow, Offset, Sparse][random.random_range(0..7)],
        transposed: random.random(),
    };
    let views = [view(), view(), view()];
    let tail = (family.takes_epilogues() && random.random_bool(0.6))
        .then(|| random.random_range(0..epilogues::all(family.dtype, &[1, 1]).len()));
    let grain = [1, 8][random.random_range(0..2)];
    let mut tile = None;

    let mut launches = 0;
    for _ in 0..problems {
        let mut size =
            |longest: f64| (longest.powf(random.random::<f64>().sqrt()) as usize + 1).next_multiple_of(grain);
        let (m, n, k) = (size(200.0), size(300.0), size(500.0));
        let (mut a, mut b) = (Vec::new(), Vec::new());
        for _ in 0..random.random_range(0..3) {
            let extent = random.random_range(1..4);
            let (ours, theirs) =
                [(extent, extent), (extent, extent), (extent, 1), (1, extent)][random.random_range(0..4)];
            a.push(ours);
            b.push(theirs);
        }
        let mut case = Case::new(family, &[&a[..], &[m, k]].concat(), &[&b[..], &[k, n]].concat(), views);
        if let Some(index) = tail {
            case.tail = epilogues::all(family.dtype, &case.shape()).swap_remove(index).1;
        } else if !a.is_empty() && random.random_bool(0.25) {
            case.tail = Tail::plain(views[2].layout(family.output(), &[&[1], &case.shape()[1..]].concat()));
            case.sums_batches = true;
        }
        if family.dtype.is_float() && (!case.tail.is_exact || random.random_bool(0.3)) {
            case.data = Data::Normal;
        }

        // Outside Hopper each tile is a kernel, so a group stays with the first that it draws.
        let mut plans = case.plans(client)?;
        if family.main_loop != MainLoop::Hopper && plans.iter().any(|plan| Some(plan.tile()) == tile) {
            plans.retain(|plan| Some(plan.tile()) == tile);
        }
        let plan = plans.choose(&mut random).cloned();
        tile = tile.or(plan.as_ref().map(|plan| plan.tile()));
        launches += case.run(client, plan)?;
    }
    Ok(launches)
}
