//! Dividing a device among the products of a group.

use crate::{gemm::Gemm, plan::Plan};
use kerf_core::{Device, global::Slabs, warpgroup};
use std::collections::HashMap;

/// Multiprocessors are dealt out in pairs, which make Hopper's clusters.
pub const PAIR: usize = 2;

/// Plans that have one kernel, for shares of `device` on which they end at about the same time.
/// `ranked` gives the plans of a product on a share, from the best on.
pub fn divide<P: PartialEq, I: Iterator<Item = Plan>>(
    products: &[P],
    device: &Device,
    ranked: impl Fn(&P, &Device) -> Option<I>,
    wanted: impl Fn(&Plan) -> bool,
) -> Option<Vec<Plan>> {
    let best = |product: &P, pairs: usize, wanted: &dyn Fn(&Plan) -> bool| {
        ranked(product, &share(device, pairs))?.find(|plan| wanted(plan) && suits_a_group(plan))
    };
    // On equal shares, the times say how much each needs, and the longest decides the kernel.
    let equal_share = device.multiprocessors / PAIR / products.len();
    let equal = products.iter().map(|product| best(product, equal_share, &wanted));
    let equal = equal.collect::<Option<Vec<_>>>()?;
    let times: Vec<_> = equal.iter().map(Plan::estimated_microseconds).collect();
    let (mut shares, leader) = (in_proportion(&times, device), &equal[longest(times.iter().copied())]);

    // Tiles come in waves, so the slowest then takes pairs from those that can spare them.
    let twin = |product: usize| products.iter().position(|other| *other == products[product]);
    let twins = Vec::from_iter((0..products.len()).map(twin));
    let mut known = HashMap::new();
    let mut plan = |product: usize, pairs: usize| {
        let wanted = |plan: &Plan| wanted(plan) && has_kernel_of(plan, leader);
        let entry = known.entry((twins[product], pairs));
        entry.or_insert_with(|| best(&products[product], pairs, &wanted)).clone()
    };
    let mut time =
        |product, pairs| plan(product, pairs).map_or(f64::INFINITY, |plan| plan.estimated_microseconds());
    for _ in 0..products.len() {
        let slowest = longest((0..shares.len()).map(|product| time(product, shares[product])));
        let donors = (0..shares.len()).filter(|&product| product != slowest && shares[product] > 1);
        let after = donors
            .map(|product| (time(product, shares[product] - 1), product))
            .min_by(|x, y| x.0.total_cmp(&y.0));
        let Some((_, donor)) = after.filter(|&(after, _)| after < time(slowest, shares[slowest])) else {
            break;
        };
        (shares[donor], shares[slowest]) = (shares[donor] - 1, shares[slowest] + 1);
    }
    shares.into_iter().enumerate().map(|(product, pairs)| plan(product, pairs)).collect()
}

/// A quicker [`divide`], which plans each product once.
pub fn divide_by_work<I: Iterator<Item = Plan>>(
    products: &[&Gemm],
    device: &Device,
    ranked: impl Fn(&Gemm, &Device) -> Option<I>,
) -> Option<Vec<Plan>> {
    let works = Vec::from_iter(products.iter().map(|gemm| work(gemm) as f64));
    let mut plans = Vec::new();
    for (gemm, pairs) in products.iter().zip(in_proportion(&works, device)) {
        let suits =
            |plan: &Plan| suits_a_group(plan) && plans.first().is_none_or(|first| has_kernel_of(plan, first));
        plans.push(ranked(gemm, &share(device, pairs))?.find(suits)?);
    }
    Some(plans)
}

/// About the multiply-adds of the tiles of `gemm`.
pub fn work(gemm: &Gemm) -> usize {
    let [batch @ .., m, k] = gemm.a.shape() else { return 0 };
    let sides = [m, k].into_iter().chain(gemm.b.shape().last()).map(|side| side.div_ceil(warpgroup::ROWS));
    sides.chain(batch.iter().copied()).fold(1, usize::saturating_mul)
}

fn share(device: &Device, pairs: usize) -> Device {
    let mut share = *device;
    share.multiprocessors = pairs * PAIR;
    share
}

fn suits_a_group(plan: &Plan) -> bool {
    plan.tiling.suits_a_group() && Slabs(&plan.problem.batch).count() == 1
}

/// The pairs that each product gets.
fn in_proportion(times: &[f64], device: &Device) -> Vec<usize> {
    let mut shares = vec![1; times.len()];
    for _ in times.len()..device.multiprocessors / PAIR {
        let neediest = longest((0..times.len()).map(|product| times[product] / shares[product] as f64));
        shares[neediest] += 1;
    }
    shares
}

fn has_kernel_of(plan: &Plan, leader: &Plan) -> bool {
    plan.tiling.is_like(&leader.tiling) && plan.problem.majors() == leader.problem.majors()
}

/// What the plans of one launch are expected to take. Each waits for the copies of all, and for the sums of their split tiles.
pub fn microseconds_together<'a>(plans: impl Iterator<Item = &'a Plan> + Clone) -> f64 {
    (0..3).map(|part| plans.clone().map(|plan| plan.phases()[part]).fold(0.0, f64::max)).sum()
}

/// The place of the longest of `times`.
fn longest(times: impl Iterator<Item = f64>) -> usize {
    times.enumerate().max_by(|first, second| first.1.total_cmp(&second.1)).map_or(0, |(place, _)| place)
}
