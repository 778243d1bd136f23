//! Giving one launch to small steps of the rows kernel that have the same code, such as the updates of a model's weights.
//!
//! Such a step waits until a larger one needs it. It may wait behind another, as an update does behind the norm that clips
//! its gradient. Its *level* counts those, and steps of one level never depend on each other.

use crate::{
    ir::{Effect, Sizes},
    kernels::Launch,
    program::{BufferId, Output, Program, Step, Work},
};
use kerf_core::Device;
use kerf_nn::{
    Identity,
    limits::{MIXED_SLOTS, SLOTS},
};
use std::collections::{HashMap, HashSet};

/// A launch of more elements takes so long that sharing it gains nothing.
const MAX_SHARING: usize = 1 << 22;
/// Steps of so few elements take no longer than their launch. Those that one step waits for share it, whatever their code.
const MAX_MIXING: usize = 1 << 15;
/// Fewer steps are not worth the compile of a kernel with slots.
const MIN_SHARING: usize = 3;
/// The bytes of an output that may be made long before it is needed.
const MAX_EARLY: usize = 1 << 14;
/// A longer chain would hold too much memory.
const MAX_LEVEL: usize = 4;

/// The kernel of a launch that may be shared.
struct Code {
    identity: Identity,
    is_tiny: bool,
}

struct Kind<'a> {
    identity: &'a Identity,
    /// Whether all its steps are tiny.
    is_tiny: bool,
    level: usize,
    steps: Vec<Step>,
}

struct Sharing<'a> {
    program: &'a mut Program,
    waiting: Vec<Kind<'a>>,
    done: Vec<Step>,
}

pub fn launches(program: &mut Program, mut steps: Vec<Step>, device: &Device) -> Vec<Step> {
    let identity = |launch: &Launch| {
        let Launch::Rows(members) = launch else { return None };
        let plan = members[0].at(Sizes::HINTS, device).ok()?.plan(device).ok()?;
        (plan.can_share(device) && plan.problem.elements() <= MAX_SHARING).then(|| Code {
            identity: plan.identity(),
            is_tiny: plan.can_mix(device) && plan.problem.elements() <= MAX_MIXING,
        })
    };
    let identities = Vec::from_iter(program.launches.iter().map(identity));
    // What needs only the caller's tensors can gather at the start, if that costs no memory. A batch norm's scale is
    // tiny, and a weight's rounding is held for backward.
    let is_held = held_at_peak(program, &steps);
    let is_early = |step: &Step| {
        let is_free = |output: &Output| {
            !output.is_part
                && (is_held.contains(&output.buffer)
                    || program.buffers[output.buffer].bytes.hint() <= MAX_EARLY)
        };
        matches!(step.work, Work::Launch(launch) if identities[launch].is_some())
            && step.inputs.iter().all(|&input| input < program.inputs && program.buffers[input].is_lent)
            && step.outputs.iter().all(is_free)
    };
    for run in steps.split_mut(|step| step.effect() == Effect::Barrier) {
        run.sort_by_cached_key(|step| !is_early(step));
    }
    let mut sharing = Sharing { program, waiting: Vec::new(), done: Vec::new() };
    for step in steps {
        let awaited =
            sharing.waiting.iter().filter(|kind| kind.steps.iter().any(|other| step.reads_from(other)));
        let level = awaited.map(|kind| kind.level + 1).max().unwrap_or(0);
        match step.work {
            Work::Launch(launch)
                if let Some(code) = identities[launch].as_ref().filter(|_| level <= MAX_LEVEL) =>
            {
                sharing.wait(step, code, level);
            }
            _ => sharing.run(vec![step]),
        }
    }
    sharing.release(|_| true, 1);
    sharing.done
}

/// The temporaries that pass through the step at which `steps` need the most memory.
fn held_at_peak(program: &Program, steps: &[Step]) -> HashSet<BufferId> {
    let mut spans = HashMap::new();
    for (place, step) in steps.iter().enumerate() {
        step.outputs.iter().for_each(|output| _ = spans.entry(output.buffer).or_insert(place..place));
        step.inputs.iter().for_each(|&input| _ = spans.entry(input).and_modify(|span| span.end = place));
    }
    let mut bytes = vec![0usize; steps.len()];
    for (&buffer, span) in &spans {
        let size = program.buffers[buffer].bytes.hint();
        bytes[span.clone()].iter_mut().for_each(|held| *held = held.saturating_add(size));
    }
    let peak = (0..steps.len()).max_by_key(|&place| bytes[place]).unwrap_or(0);
    spans
        .into_iter()
        .filter(|(_, span)| span.start < peak && peak < span.end)
        .map(|(buffer, _)| buffer)
        .collect()
}

impl<'a> Sharing<'a> {
    fn wait(&mut self, step: Step, Code { identity, is_tiny }: &'a Code, level: usize) {
        let known = self.waiting.iter().position(|kind| (kind.identity, kind.level) == (identity, level));
        let place = known.unwrap_or_else(|| {
            self.waiting.push(Kind { identity, is_tiny: true, level, steps: Vec::new() });
            self.waiting.len() - 1
        });
        self.waiting[place].steps.push(step);
        self.waiting[place].is_tiny &= is_tiny;
        if self.waiting[place].steps.len() == SLOTS {
            let full = self.waiting.remove(place).steps;
            self.run(full);
        }
    }

    /// Runs `members` as one step, after all that must come before them.
    fn run(&mut self, mut members: Vec<Step>) {
        let precedes = |other: &Step, step: &Step| {
            // A buffer that is still to be read could not be taken, and would be copied.
            let is_taken = matches!(step.work, Work::Take(_)) && other.inputs.contains(&step.inputs[0]);
            step.effect() == Effect::Barrier || step.reads_from(other) || is_taken
        };
        self.release(|other| members.iter().any(|step| precedes(other, step)), MIXED_SLOTS);
        let step = if members.len() == 1 { members.remove(0) } else { self.program.merged(members) };
        self.done.push(step);
    }

    /// Runs the waiting steps that are due, each with all of its kind if they are enough. Otherwise up to `most` tiny ones mix.
    fn release(&mut self, is_due: impl Fn(&Step) -> bool, most: usize) {
        let mixes = |kind: &Kind| kind.is_tiny && kind.steps.len() < MIN_SHARING;
        while let Some(place) = self.waiting.iter().position(|kind| kind.steps.iter().any(&is_due)) {
            let first = &mut self.waiting[place];
            let members = if first.steps.len() >= MIN_SHARING {
                std::mem::take(&mut first.steps)
            } else {
                let (level, most) = (first.level, if mixes(first) { most } else { 1 });
                let kinds = self.waiting[place..]
                    .iter_mut()
                    .filter(|kind| most == 1 || (kind.level == level && mixes(kind)));
                kinds.flat_map(|kind| kind.steps.extract_if(.., |step| is_due(step))).take(most).collect()
            };
            self.waiting.retain(|kind| !kind.steps.is_empty());
            self.run(members);
        }
    }
}
