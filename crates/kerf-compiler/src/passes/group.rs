//! Giving one launch to *siblings*: small GEMMs of one kind that do not depend on each other, such as Q, K and V, the
//! gates of an LSTM or the experts of a layer.

use crate::{
    ir::Effect,
    program::{BufferId, Program, Step, Work},
    target::Target,
};
use kerf_gemm::{GroupedGemm, GroupedPlan, Plan};
use std::{
    collections::{HashMap, HashSet, VecDeque},
    sync::Arc,
};

/// How many steps after a GEMM are searched. Its operands stay in memory meanwhile.
const HORIZON: usize = 64;
const MAX_SIBLINGS: usize = 8;
/// The longest that siblings may take together. Past that, one launch saves little, and delays what frees memory.
const MAX_MICROSECONDS: f64 = 400.0;

/// A model's layers repeat their groups. `None` stands for products that are faster apart.
type Groups = HashMap<GroupedGemm, Option<Arc<GroupedPlan>>>;

pub fn run(program: &mut Program, target: &Target) {
    if !target.device.has_tensor_core_kernels() && !target.always_groups {
        return;
    }
    let (mut rest, done, mut groups) =
        (VecDeque::from(std::mem::take(&mut program.steps)), &mut program.steps, Groups::new());
    while !rest.is_empty() {
        let siblings = siblings(&rest);
        let plans: Vec<_> = siblings.iter().filter_map(|&place| candidate(&rest[place])).collect();
        let Some(group) = group(&plans, target, &mut groups) else {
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
        merged.work = Work::Other(group);
        before.into_iter().chain([merged]).chain(after).rev().for_each(|step| rest.push_front(step));
    }
}

/// The plan of a step that may be a sibling. Attention's products may not, because waiting would keep more scores alive.
fn candidate(step: &Step) -> Option<&Plan> {
    match &step.work {
        Work::Gemm(plan) if plan.shares_an_operand() => Some(plan),
        _ => None,
    }
}

/// Which of `steps` must come before those at `siblings`. Steps that read nothing may draw random numbers, so they all
/// do, and keep their order.
fn needed(steps: &[Step], siblings: &[usize]) -> Vec<bool> {
    let (mut is_needed, mut wanted) = (vec![false; steps.len()], HashSet::<BufferId>::new());
    for (place, step) in steps.iter().enumerate().rev() {
        is_needed[place] = siblings.contains(&place)
            || (step.inputs.is_empty() && !step.is_launch())
            || step.outputs.iter().any(|output| wanted.contains(&output.buffer));
        wanted.extend(step.inputs.iter().filter(|_| is_needed[place]));
    }
    is_needed
}

/// The places of the first step and its siblings, if it can have any.
fn siblings(steps: &VecDeque<Step>) -> Vec<usize> {
    let Some(first) = candidate(&steps[0]) else { return Vec::new() };
    let (mut places, mut dependent, mut total) = (Vec::new(), HashSet::new(), 0.0);
    for (place, step) in
        steps.iter().enumerate().take(HORIZON).take_while(|(_, step)| step.effect() != Effect::Barrier)
    {
        let depends = step.inputs.iter().any(|input| dependent.contains(input));
        let alike = candidate(step).filter(|plan| !depends && plan.gemm().is_like(first.gemm()));
        let time = alike
            .map(Plan::estimated_microseconds)
            .filter(|time| place == 0 || total + time <= MAX_MICROSECONDS);
        if let Some(time) = time {
            places.push(place);
            total += time;
        }
        if time.is_some() || depends {
            dependent.extend(step.outputs.iter().map(|output| output.buffer));
        }
        if places.len() == MAX_SIBLINGS {
            break;
        }
    }
    places
}

/// The plan of one launch for these products, if that is faster than they are apart.
fn group(plans: &[&Plan], target: &Target, groups: &mut Groups) -> Option<Arc<GroupedPlan>> {
    if plans.len() < 2 {
        return None;
    }
    let is_wanted = |plan: &GroupedPlan| plan.is_one_launch() || target.always_groups;
    let plan = |group: &GroupedGemm| group.plan(&target.device).ok().filter(is_wanted).map(Arc::new);
    let group = GroupedGemm::new(plans.iter().map(|plan| plan.gemm().clone()));
    groups.entry(group).or_insert_with_key(plan).clone()
}
