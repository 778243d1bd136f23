//! Where each buffer's memory comes from, and when it is freed.
//!
//! An allocation takes CubeCL time in proportion to those that are alive, which makes it most of a small launch's cost.
//! So small buffers share one, and a large one takes the place of a temporary that it is computed from.
//!
//! No kernel's result takes the place of an input. CubeCL makes another thread wait only for a buffer's allocation, and not for a
//! later write, so that thread could read a weight in mid-update. Only `slice_assign` changes an input, as it does in Burn.

use crate::{
    program::{Allocation, BufferId, Program, Step, Work},
    target::Target,
};
use index_vec::{IndexVec, index_vec};
use kerf_core::Device;
use kerf_nn::{Plan, Slots};
use std::{collections::HashMap, sync::Arc};

/// A buffer of up to this many bytes may share an allocation.
const SMALL: usize = 256 << 10;
/// The most bytes of a shared allocation.
const MAX_SHARED: usize = 2 << 20;
/// A result keeps its whole allocation alive, so it shares that only with results of its size, and at most this many.
const MAX_KEPT: usize = 16;
/// The bytes by which the writers of one buffer differ in what they are given.
const MARK: usize = 16;

pub fn run(program: &mut Program, target: &Target) {
    let mut last_use = index_vec![None; program.buffers.len()];
    // Whether the caller never sees a buffer.
    let mut is_private = index_vec![true; program.buffers.len()];
    is_private.raw[..program.inputs].fill(false);
    for (index, step) in program.steps.iter().enumerate() {
        for buffer in step.outputs.iter().map(|output| output.buffer).chain(step.inputs.iter().copied()) {
            last_use[buffer] = Some(index);
            is_private[buffer] &= step.is_launch();
        }
    }
    let mut is_result = index_vec![false; program.buffers.len()];
    for result in &program.results {
        (is_result[result.buffer], is_private[result.buffer]) = (true, false);
    }
    for buffer in program.buffers.indices().filter(|&buffer| !is_result[buffer]) {
        last_use[buffer].map_or(&mut program.unread, |index| &mut program.steps[index].freed).push(buffer);
    }

    take_in_place(program);
    let mut has_memory = mark_parts(program);
    let bytes: IndexVec<BufferId, _> = program.buffers.iter().map(|buffer| buffer.bytes).collect();
    let (mut known, mut open) = (HashMap::new(), HashMap::new());
    for index in
        (0..program.steps.len()).filter(|&index| program.steps[index].is_launch()).collect::<Vec<_>>()
    {
        let is_spare = |buffer: BufferId| is_private[buffer] && bytes[buffer] > SMALL;
        work_in_place(&mut program.steps[index], is_spare, &target.device, &mut known);
        let outputs = program.steps[index].outputs.clone();
        for buffer in outputs.into_iter().filter(|output| output.over.is_none()).map(|output| output.buffer) {
            if std::mem::replace(&mut has_memory[buffer], true) {
                continue;
            }
            let may_share = (1..=SMALL).contains(&bytes[buffer])
                && (is_private[buffer] || program.results_share_allocations);
            let alignment = target.shares_allocations.filter(|_| may_share);
            let kind = (!is_private[buffer]).then_some(bytes[buffer]);
            let fits = |&&(step, place): &&(usize, usize)| {
                let Allocation { bytes: taken, parts } = &program.steps[step].allocations[place];
                taken + bytes[buffer] <= MAX_SHARED && (kind.is_none() || parts.len() < MAX_KEPT)
            };
            if let Some((alignment, &(step, place))) = alignment.zip(open.get(&kind).filter(fits)) {
                let allocation = &mut program.steps[step].allocations[place];
                let offset = allocation.bytes.next_multiple_of(alignment);
                allocation.parts.push((buffer, offset));
                allocation.bytes = offset + bytes[buffer];
            } else {
                let allocations = &mut program.steps[index].allocations;
                open.extend(alignment.map(|_| (kind, (index, allocations.len()))));
                allocations.push(Allocation { bytes: bytes[buffer], parts: vec![(buffer, 0)] });
            }
        }
    }
}

/// A `Take` needs no test of its buffer if that ends there, and the caller has never held it.
fn take_in_place(program: &mut Program) {
    let mut is_own = index_vec![false; program.buffers.len()];
    for step in &mut program.steps {
        let is_callers = matches!(step.work, Work::External(..) | Work::Conform(_));
        if matches!(step.work, Work::Take(_))
            && is_own[step.inputs[0]]
            && step.freed.contains(&step.inputs[0])
        {
            step.outputs[0].over = Some(0);
        }
        step.inputs.iter().for_each(|&input| is_own[input] &= !is_callers);
        step.outputs.iter().for_each(|output| is_own[output.buffer] = !is_callers);
    }
}

/// CubeCL marks the bytes that a failed launch was given, and a later launch clears those that it is given. So a buffer
/// grows by a few bytes for each part, and each writer is given fewer than the one before. A reader sees every mark.
///
/// Returns which buffers are taken, and so need no allocation.
fn mark_parts(program: &mut Program) -> IndexVec<BufferId, bool> {
    let (mut is_taken, mut writers) =
        (index_vec![false; program.buffers.len()], index_vec![0; program.buffers.len()]);
    for step in &mut program.steps {
        for output in &mut step.outputs {
            is_taken[output.buffer] |= matches!(step.work, Work::Take(_));
            if output.is_part && !is_taken[output.buffer] {
                output.unbound = writers[output.buffer] * MARK;
                writers[output.buffer] += 1;
            }
        }
    }
    for (buffer, writers) in program.buffers.iter_mut().zip(writers).filter(|(_, writers)| *writers > 0) {
        buffer.bytes = buffer.bytes.next_multiple_of(MARK) + (writers - 1) * MARK;
    }
    is_taken
}

/// Each plan with its in-place form, by the plan's address and the pairs of an input and an output.
type InPlace = HashMap<(usize, Vec<[usize; 2]>), [Arc<Plan>; 2]>;

fn work_in_place(step: &mut Step, is_spare: impl Fn(BufferId) -> bool, device: &Device, known: &mut InPlace) {
    let Work::Rows(Slots(slots)) = &mut step.work else { return };
    let [rows] = &mut slots[..] else { return };
    let is_free = |buffer: BufferId| {
        is_spare(buffer)
            && step.freed.contains(&buffer)
            && step.inputs.iter().filter(|&&read| read == buffer).count() == 1
    };
    let mut pairs: Vec<[usize; 2]> = Vec::new();
    for (number, output) in step.outputs.iter_mut().enumerate().filter(|(_, output)| !output.is_part) {
        let is_taken = |input: usize| pairs.iter().any(|pair| pair[0] == input);
        let suits = |&input: &usize| {
            !is_taken(input) && is_free(step.inputs[input]) && rows.problem.can_overwrite(input, number)
        };
        output.over = (0..step.inputs.len()).find(suits);
        pairs.extend(output.over.map(|input| [input, number]));
    }
    if !pairs.is_empty() {
        // The entry holds the original too, so that no other can get its address.
        let [_, in_place] = known.entry((Arc::as_ptr(rows).addr(), pairs.clone())).or_insert_with(|| {
            let mut problem = rows.problem.clone();
            pairs.iter().for_each(|&[input, output]| problem.overwrite(input, output));
            let plan = problem.plan(device).expect("the problem had a plan with its buffers apart");
            [rows.clone(), Arc::new(plan)]
        });
        *rows = in_place.clone();
    }
}
