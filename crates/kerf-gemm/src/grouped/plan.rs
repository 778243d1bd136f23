//! Dividing a device among the products of a group.

use super::GroupedGemm;
use crate::{error::Error, gemm::Gemm, limits, plan::Plan};
use kerf_core::{Device, TensorLayout, global::Slabs, launch::Group};
use std::{
    collections::HashMap,
    fmt,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

/// Multiprocessors are dealt out in pairs, which make Hopper's clusters.
const PAIR: usize = 2;
/// The share of the time that one launch must save, since it has a kernel of its own to compile.
const WORTHWHILE: f64 = 0.05;

/// One way to run a [`GroupedGemm`] on one [`Device`]: all of a launch but its buffers.
#[derive(Clone, Debug)]
pub struct GroupedPlan {
    pub(super) device: Device,
    /// Each product's plan for the whole device.
    pub(crate) apart: Vec<Plan>,
    pub(super) together: Option<Arc<Together>>,
}

#[derive(Debug)]
pub(super) struct Together {
    /// The number of each product that is not empty, and its plan for its share.
    pub plans: Vec<(usize, Plan)>,
    pub group: Group,
    /// Whether the products turned out not to make one kernel.
    pub has_failed: AtomicBool,
}

impl GroupedGemm {
    /// The plan that the cost model prefers on `device`.
    ///
    /// # Errors
    ///
    /// There are too many products, or one has no [plan](Gemm::plan).
    pub fn plan(&self, device: &Device) -> Result<GroupedPlan, Error> {
        let mut plan = self.plan_together(device, |_| true)?;
        let apart: f64 = plan.apart.iter().map(Plan::estimated_microseconds).sum();
        if plan.estimated_microseconds() > (1.0 - WORTHWHILE) * apart {
            plan.together = None;
        }
        Ok(plan)
    }

    /// The best of the plans that are `wanted`, in one launch wherever that can be done.
    #[doc(hidden)]
    pub fn plan_together(
        &self,
        device: &Device,
        wanted: impl Fn(&Plan) -> bool,
    ) -> Result<GroupedPlan, Error> {
        Error::check_limit("the number of products in the group", self.products.len(), limits::GROUP)?;
        let plan =
            |(product, gemm): (usize, &Gemm)| gemm.plan(device).map_err(|error| error.in_group(product));
        let apart = self.products.iter().enumerate().map(plan).collect::<Result<Vec<_>, _>>()?;
        let numbers: Vec<_> = (0..apart.len()).filter(|&number| !apart[number].problem.is_empty()).collect();
        let products: Vec<_> = numbers.iter().map(|&number| &self.products[number]).collect();
        let can_share = device.sm.is_some()
            && (2..=device.multiprocessors / PAIR).contains(&products.len())
            && products.iter().all(|gemm| gemm.is_like(products[0]));
        let together = can_share.then(|| divide(&products, device, wanted)).flatten().map(|plans| {
            let (group, has_failed) = Default::default();
            Arc::new(Together { plans: numbers.into_iter().zip(plans).collect(), group, has_failed })
        });
        Ok(GroupedPlan { device: *device, apart, together })
    }
}

impl Gemm {
    /// Whether two products differ only in sizes, as far as can be told without a plan.
    #[doc(hidden)]
    pub fn is_like(&self, other: &Self) -> bool {
        let kind = |(_, layout): (_, &TensorLayout)| (layout.dtype(), layout.strides().last() == Some(&1));
        let format =
            |gemm: &Self| gemm.quantization.as_ref().map(|scheme| (scheme.values, scheme.axis, scheme.block));
        (&self.epilogue, self.f32_policy, format(self)) == (&other.epilogue, other.f32_policy, format(other))
            && self.tensors().map(kind).eq(other.tensors().map(kind))
    }
}

/// Plans that have one kernel, for shares of `device` on which they end at about the same time.
fn divide(products: &[&Gemm], device: &Device, wanted: impl Fn(&Plan) -> bool) -> Option<Vec<Plan>> {
    let pairs = device.multiprocessors / PAIR;
    let best = |gemm: &Gemm, pairs: usize, leader: Option<&Plan>| {
        let mut share = *device;
        share.multiprocessors = pairs * PAIR;
        let is_like = |plan: &Plan, leader: &Plan| {
            plan.tiling.is_like(&leader.tiling) && plan.problem.majors() == leader.problem.majors()
        };
        gemm.ranked(&share).ok()?.find(|plan| {
            wanted(plan)
                && plan.tiling.suits_a_group()
                && Slabs(&plan.problem.batch).count() == 1
                && leader.is_none_or(|leader| is_like(plan, leader))
        })
    };
    // On equal shares, the times say how much each needs, and the longest decides the kernel.
    let equal =
        products.iter().map(|gemm| best(gemm, pairs / products.len(), None)).collect::<Option<Vec<_>>>()?;
    let times: Vec<_> = equal.iter().map(Plan::estimated_microseconds).collect();
    let mut shares = vec![1; products.len()];
    for _ in products.len()..pairs {
        let neediest = longest((0..times.len()).map(|product| times[product] / shares[product] as f64));
        shares[neediest] += 1;
    }

    // Tiles come in waves, so the slowest then takes pairs from those that can spare them.
    let (leader, mut known) = (&equal[longest(times.iter().copied())], HashMap::new());
    let mut time = |product: usize, pairs: usize| {
        let plan = known
            .entry((products[product], pairs))
            .or_insert_with(|| best(products[product], pairs, Some(leader)));
        plan.as_ref().map_or(f64::INFINITY, Plan::estimated_microseconds)
    };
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
    products.iter().zip(shares).map(|(gemm, pairs)| best(gemm, pairs, Some(leader))).collect()
}

/// The place of the longest of `times`.
fn longest(times: impl Iterator<Item = f64>) -> usize {
    times.enumerate().max_by(|first, second| first.1.total_cmp(&second.1)).map_or(0, |(place, _)| place)
}

impl GroupedPlan {
    /// Whether its products take one launch, besides any copies of operands and any sum of split tiles. That ends
    /// if their kernel cannot be compiled, as one with over 4 KiB of arguments cannot before CUDA 12.1.
    pub fn is_one_launch(&self) -> bool {
        self.together().is_some()
    }

    pub(super) fn together(&self) -> Option<&Together> {
        self.together.as_deref().filter(|together| !together.has_failed.load(Relaxed))
    }

    /// What the cost model expects it to take.
    pub fn estimated_microseconds(&self) -> f64 {
        match &self.together {
            Some(together) => {
                // Every product waits for the copies of all, and for the sums of their split tiles.
                let longest = |part: usize| {
                    together.plans.iter().map(|(_, plan)| plan.phases()[part]).fold(0.0, f64::max)
                };
                (0..3).map(longest).sum()
            }
            None => self.apart.iter().map(Plan::estimated_microseconds).sum(),
        }
    }
}

impl fmt::Display for GroupedPlan {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let share = |(_, plan): &(usize, Plan)| format!("{plan} on {}", plan.device.multiprocessors);
        f.write_str(&match &self.together {
            Some(together) => together.plans.iter().map(share).collect::<Vec<_>>().join(" + "),
            None => self.apart.iter().map(Plan::to_string).collect::<Vec<_>>().join("; "),
        })
    }
}
