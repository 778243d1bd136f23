//! Choosing whether the products of a group share a launch.

use super::{
    GroupedGemm,
    shares::{self, PAIR, microseconds_together},
};
use crate::{
    error::Error,
    gemm::Gemm,
    limits,
    plan::{Forms, Plan, Shortlists, near},
};
use kerf_core::{Device, TensorLayout, launch::Group};
use std::{
    fmt,
    hash::{DefaultHasher, Hash, Hasher},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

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
        Ok(self.plan_together(device, |_| true)?.if_worthwhile())
    }

    /// The best of the plans that are `wanted`, in one launch wherever that can be done.
    #[doc(hidden)]
    pub fn plan_together(
        &self,
        device: &Device,
        wanted: impl Fn(&Plan) -> bool,
    ) -> Result<GroupedPlan, Error> {
        self.planned(device, |gemm| gemm.plan(device), |products| divide(products, device, wanted))
    }

    /// Like [`Self::plan`], but it searches in full only for the first of the groups with about as much work.
    #[doc(hidden)]
    pub fn plan_near(&self, device: &Device, shortlists: &mut Shortlists) -> Result<GroupedPlan, Error> {
        let (mut hasher, mut work) = (DefaultHasher::new(), 0usize);
        for gemm in &self.products {
            gemm.hash_kind(&mut hasher);
            work = work.saturating_add(shares::work(gemm));
        }
        near(work).hash(&mut hasher);
        let key = hasher.finish();
        let in_full = |shortlists: &mut Shortlists| {
            let together = |products: &[&Gemm]| divide(products, device, |_| true);
            Ok(self.planned(device, |gemm| gemm.plan_near(device, shortlists), together)?.if_worthwhile())
        };
        // The list is empty if the products had better run in turn.
        match shortlists.0.get(&key).cloned() {
            Some(forms) if forms.is_empty() => {
                self.planned(device, |gemm| gemm.plan_near(device, shortlists), |_| None)
            }
            Some(forms) => {
                let ranked = |gemm: &Gemm, share: &Device| gemm.ranked_among(share, Forms::Only(&forms)).ok();
                let alone = |gemm: &Gemm| {
                    ranked(gemm, device)
                        .and_then(|mut plans| plans.next())
                        .map_or_else(|| gemm.plan(device), Ok)
                };
                let plan =
                    self.planned(device, alone, |products| shares::divide_by_work(products, device, ranked))?;
                if plan.is_one_launch() { Ok(plan) } else { in_full(shortlists) }
            }
            None => in_full(shortlists).inspect(|plan| {
                let plans = plan.together.iter().flat_map(|together| &together.plans);
                shortlists.0.put(key, plans.map(|(_, plan)| plan.form()).collect());
            }),
        }
    }

    /// `alone` plans one product, and `together` all those that are not empty.
    fn planned(
        &self,
        device: &Device,
        mut alone: impl FnMut(&Gemm) -> Result<Plan, Error>,
        together: impl FnOnce(&[&Gemm]) -> Option<Vec<Plan>>,
    ) -> Result<GroupedPlan, Error> {
        Error::check_limit("the number of products in the group", self.products.len(), limits::GROUP)?;
        let mut apart = Vec::<Plan>::new();
        for (product, gemm) in self.products.iter().enumerate() {
            let twin = apart.iter().find(|plan| plan.gemm() == gemm).cloned();
            apart.push(twin.map_or_else(|| alone(gemm), Ok).map_err(|error| error.in_group(product))?);
        }
        let numbers: Vec<_> = (0..apart.len()).filter(|&number| !apart[number].problem.is_empty()).collect();
        let products: Vec<_> = numbers.iter().map(|&number| &self.products[number]).collect();
        let can_share = device.sm.is_some()
            && (2..=device.multiprocessors / PAIR).contains(&products.len())
            && products.iter().all(|gemm| gemm.is_like(products[0]));
        let together = can_share.then(|| together(&products)).flatten().map(|plans| {
            let (group, has_failed) = Default::default();
            Arc::new(Together { plans: numbers.into_iter().zip(plans).collect(), group, has_failed })
        });
        Ok(GroupedPlan { device: *device, apart, together })
    }
}

fn divide(products: &[&Gemm], device: &Device, wanted: impl Fn(&Plan) -> bool) -> Option<Vec<Plan>> {
    shares::divide(products, device, |gemm, share| gemm.ranked_among(share, Forms::All).ok(), wanted)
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

impl GroupedPlan {
    fn if_worthwhile(mut self) -> Self {
        let apart: f64 = self.apart.iter().map(Plan::estimated_microseconds).sum();
        if self.estimated_microseconds() > (1.0 - WORTHWHILE) * apart {
            self.together = None;
        }
        self
    }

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
            Some(together) => microseconds_together(together.plans.iter().map(|(_, plan)| plan)),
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
