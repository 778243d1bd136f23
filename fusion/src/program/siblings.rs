//! Giving one launch to *siblings*: small GEMMs of one kind that do not depend on each other, such as Q, K and V, the
//! gates of an LSTM or the experts of a layer.

use super::{Step, Work};
use crate::coverage::Target;
use kerf_gemm::{Gemm, GroupedGemm, GroupedPlan};
use std::{
    collections::{HashMap, HashSet, VecDeque},
    sync::Arc,
};

/// How many steps after a GEMM are searched. Its operands stay in memory meanwhile.
const HORIZON: usize = 64;
const MAX_SIBLINGS: usize = 8;
/// The most that they may take together. Then one launch saves little, and delays what frees memory.
const MAX_MICROSECONDS: f64 = 400.0;

/// What is known of the products, which a model's layers repeat.
struct Planner<'a> {
    target: &'a Target,
    times: HashMap<Gemm, Option<f64>>,
    groups: HashMap<GroupedGemm, Option<Arc<(GroupedGemm, GroupedPlan)>>>,
}

pub fn group_siblings(steps: Vec<Step>, target: &Target) -> Vec<Step> {
    if !target.device.has_tensor_core_kernels() && !target.always_groups {
        return steps;
    }
    let mut planner = Planner { target, times: HashMap::new(), groups: HashMap::new() };
    let (mut done, mut rest) = (Vec::new(), VecDeque::from(steps));
    while !rest.is_empty() {
        let siblings = planner.siblings(&rest);
        let Some(group) = planner.group(siblings.iter().filter_map(|&place| gemm(&rest[place]))) else {
            done.extend(rest.pop_front());
            continue;
        };
        // What the siblings need goes ahead of them, and may have siblings of its own.
        let span: Vec<_> = rest.drain(..=siblings[siblings.len() - 1]).collect();
        let is_needed = needed(&span, &siblings);
        let [mut before, mut members, mut after] = [const { Vec::new() }; 3];
        for (place, step) in span.into_iter().enumerate() {
            match (siblings.contains(&place), is_needed[place]) {
                (true, _) => members.push(step),
                (false, true) => before.push(step),
                (false, false) => after.push(step),
            }
        }
        let mut merged = members.remove(0);
        members.into_iter().for_each(|member| _ = merged.absorb(member));
        merged.work = Work::Gemms(group);
        before.into_iter().chain([merged]).chain(after).rev().for_each(|step| rest.push_front(step));
    }
    done
}

fn gemm(step: &Step) -> Option<&Gemm> {
    if let Work::Gemm(gemm) = &step.work { Some(gemm) } else { None }
}

/// Which of `steps` must come before those at `siblings`. Steps that read nothing may draw random numbers, so they all
/// do, and keep their order.
fn needed(steps: &[Step], siblings: &[usize]) -> Vec<bool> {
    let (mut is_needed, mut wanted) = (vec![false; steps.len()], HashSet::<usize>::new());
    for (place, step) in steps.iter().enumerate().rev() {
        is_needed[place] = siblings.contains(&place)
            || (step.inputs.is_empty() && !step.work.is_kerfs())
            || step.outputs.iter().any(|output| wanted.contains(&output.buffer));
        wanted.extend(step.inputs.iter().filter(|_| is_needed[place]));
    }
    is_needed
}

impl Planner<'_> {
    /// The places of the first step and its siblings, if it is a GEMM.
    fn siblings(&mut self, steps: &VecDeque<Step>) -> Vec<usize> {
        let Some(first) = gemm(&steps[0]).filter(|first| self.time(first).is_some()) else {
            return Vec::new();
        };
        let (mut places, mut dependent, mut total) = (Vec::new(), HashSet::new(), 0.0);
        for (place, step) in steps.iter().enumerate().take(HORIZON).take_while(|(_, step)| !step.is_barrier())
        {
            let depends = step.inputs.iter().any(|input| dependent.contains(input));
            let time = gemm(step).filter(|own| !depends && own.is_like(first)).and_then(|own| self.time(own));
            let joins = time.is_some_and(|time| place == 0 || total + time <= MAX_MICROSECONDS);
            if joins {
                places.push(place);
                total += time.unwrap_or_default();
            }
            if joins || depends {
                dependent.extend(step.outputs.iter().map(|output| output.buffer));
            }
            if places.len() == MAX_SIBLINGS {
                break;
            }
        }
        places
    }

    /// What `gemm` takes, if it may be a sibling. Attention's products may not: waiting would keep more scores alive.
    fn time(&mut self, gemm: &Gemm) -> Option<f64> {
        let estimate = || {
            let plan = gemm.plan(&self.target.device).expect("its step has a plan");
            plan.shares_an_operand().then(|| plan.estimated_microseconds())
        };
        self.times.get(gemm).copied().unwrap_or_else(|| *self.times.entry(gemm.clone()).or_insert(estimate()))
    }

    /// The group of `products`, if that is faster than they are apart.
    fn group<'g>(
        &mut self,
        products: impl Iterator<Item = &'g Gemm> + Clone,
    ) -> Option<Arc<(GroupedGemm, GroupedPlan)>> {
        products.clone().nth(1)?;
        let plan = |group: &GroupedGemm| {
            let plan = group.plan(&self.target.device).ok()?;
            (plan.is_one_launch() || self.target.always_groups).then(|| Arc::new((group.clone(), plan)))
        };
        self.groups.entry(GroupedGemm::new(products.cloned())).or_insert_with_key(plan).clone()
    }
}
