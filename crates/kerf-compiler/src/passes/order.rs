//! Moving steps, so that launches are fewer, come in longer runs, and need less memory.

use crate::{
    ir::{Effect, Sizes},
    kernels::Launch,
    program::{Program, Step, Work},
    target::Target,
};
use index_vec::IndexVec;
use kerf_core::Device;
use kerf_nn::{Identity, limits::SLOTS};

/// A launch of more elements takes so long that sharing it gains nothing.
const MAX_SHARING: usize = 1 << 22;

pub fn run(program: &mut Program, target: &Target) {
    free_before_allocating(program);
    let steps = draw_keys_early(std::mem::take(&mut program.steps));
    program.steps = share_launches(program, steps, &target.device);
}

/// A step that frees more than it makes overtakes the one before it. In attention's backward, the weights are then gone
/// before their gradient is made.
fn free_before_allocating(Program { steps, buffers, results, .. }: &mut Program) {
    let mut reads: IndexVec<_, _> = buffers.iter().map(|buffer| usize::from(buffer.is_lent)).collect();
    let read = steps.iter().flat_map(|step| step.inputs.iter().copied());
    read.chain(results.iter().map(|result| result.buffer)).for_each(|buffer| reads[buffer] += 1);
    for next in 1..steps.len() {
        let (first, second) = (&steps[next - 1], &steps[next]);
        let made = |step: &Step| {
            step.outputs.iter().map(|output| buffers[output.buffer].bytes.hint()).sum::<usize>()
        };
        let freed = |step: &Step| {
            let last_read = step.inputs.iter().filter(|&&input| reads[input] == 1);
            last_read.map(|&input| buffers[input].bytes.hint()).sum::<usize>()
        };
        let is_free = first.is_launch() && second.is_launch() && !second.reads_from(first);
        if is_free && freed(second) > made(second) && freed(first) < made(first) {
            steps.swap(next - 1, next);
        }
        steps[next - 1].inputs.iter().for_each(|&input| reads[input] -= 1);
    }
}

/// A key moves up to the last external step that may draw too.
fn draw_keys_early(mut steps: Vec<Step>) -> Vec<Step> {
    for run in steps.split_mut(|step| matches!(step.effect(), Effect::MayDraw | Effect::Barrier)) {
        run.sort_by_key(|step| step.effect() != Effect::DrawsKey);
    }
    steps
}

/// A small pointwise step waits until something reads it. If enough of its kind gather meanwhile, they become one.
fn share_launches(program: &mut Program, steps: Vec<Step>, device: &Device) -> Vec<Step> {
    let identity = |launch: &Launch| {
        let Launch::Rows(members) = launch else { return None };
        let plan = members[0].at(Sizes::HINTS, device).ok()?.plan(device).ok()?;
        (plan.can_share(device) && plan.problem.elements() <= MAX_SHARING).then(|| plan.identity())
    };
    let identities = Vec::from_iter(program.launches.iter().map(identity));
    let (mut done, mut waiting) = (Vec::new(), Vec::<(&Identity, Vec<Step>)>::new());
    for step in steps {
        // A buffer that is still to be read could not be taken, and would be copied.
        let is_taken =
            |other: &Step| matches!(step.work, Work::Take(_)) && other.inputs.contains(&step.inputs[0]);
        let is_due =
            |other: &mut Step| step.effect() == Effect::Barrier || step.reads_from(other) || is_taken(other);
        waiting.iter_mut().for_each(|(_, kind)| done.extend(kind.extract_if(.., is_due)));
        waiting.retain(|(_, kind)| !kind.is_empty());
        let identity = match step.work {
            Work::Launch(launch) if let Some(identity) = &identities[launch] => identity,
            _ => {
                done.push(step);
                continue;
            }
        };
        match waiting.iter_mut().find(|(known, _)| *known == identity) {
            Some((_, kind)) if kind.len() + 1 == SLOTS => {
                done.push(program.merged(kind.drain(..).chain([step]).collect()))
            }
            Some((_, kind)) => kind.push(step),
            None => waiting.push((identity, vec![step])),
        }
    }
    done.into_iter().chain(waiting.into_iter().flat_map(|(_, kind)| kind)).collect()
}
