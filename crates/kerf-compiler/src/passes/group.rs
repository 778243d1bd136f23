//! Giving one launch to *siblings*: small GEMMs of one kind that do not depend on each other, such as Q, K and V, the
//! gates of an LSTM or the experts of a layer.

use crate::{
    ir::{Effect, Sizes},
    kernels::Launch,
    program::{BufferId, Program, Step, Work},
    target::Target,
};
use kerf_gemm::{GroupedGemm, GroupedPlan, Plan};
use std::collections::{HashMap, HashSet, VecDeque};

/// How many steps after a GEMM are searched. Its operands stay in memory meanwhile.
const HORIZON: usize = 64;
const MAX_SIBLINGS: usize = 8;
/// The longest that siblings may take together. Past that, one launch saves little, and delays what frees memory.
const MAX_MICROSECONDS: f64 = 400.0;

/// For each launch that may be a sibling, its plan in the recorded call.
type Candidates = Vec<Option<Plan>>;

pub fn run(program: &mut Program, target: &Target) {
    if !target.device.has_tensor_core_kernels() && !target.always_groups {
        return;
    }
    let plan = |launch: &Launch| match launch {
        // Attention's products are no siblings, because waiting would keep more scores alive.
        Launch::Gemm(members) => {
            members[0].at(Sizes::HINTS, target).plan(&target.device).ok().filter(Plan::shares_an_operand)
        }
        _ => None,
    };
    let candidates: Candidates = program.launches.iter().map(plan).collect();
    // A model's layers repeat their groups.
    let (mut rest, mut is_faster) = (VecDeque::from(std::mem::take(&mut program.steps)), HashMap::new());
    while !rest.is_empty() {
        let siblings = siblings(&rest, &candidates);
        let plans = siblings.iter().filter_map(|&place| candidate(&rest[place], &candidates));
        let group = GroupedGemm::new(plans.map(|plan| plan.gemm().clone()));
        let is_wanted = |plan: GroupedPlan| plan.is_one_launch() || target.always_groups;
        if siblings.len() < 2
            || !*is_faster
                .entry(group)
                .or_insert_with_key(|group| group.plan(&target.device).is_ok_and(is_wanted))
        {
            program.steps.extend(rest.pop_front());
            continue;
        }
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
        let merged = program.merged(members);
        before.into_iter().chain([merged]).chain(after).rev().for_each(|step| rest.push_front(step));
    }
}

fn candidate<'a>(step: &Step, candidates: &'a Candidates) -> Option<&'a Plan> {
    if let Work::Launch(launch) = step.work { candidates.get(launch)?.as_ref() } else { None }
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
fn siblings(steps: &VecDeque<Step>, candidates: &Candidates) -> Vec<usize> {
    let Some(first) = candidate(&steps[0], candidates) else { return Vec::new() };
    let (mut places, mut dependent, mut total) = (Vec::new(), HashSet::new(), 0.0);
    for (place, step) in
        steps.iter().enumerate().take(HORIZON).take_while(|(_, step)| step.effect() != Effect::Barrier)
    {
        let depends = step.inputs.iter().any(|input| dependent.contains(input));
        let alike = candidate(step, candidates).filter(|plan| !depends && plan.gemm().is_like(first.gemm()));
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
