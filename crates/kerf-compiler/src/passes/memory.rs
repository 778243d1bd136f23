//! Where each buffer's memory comes from, and when it is freed.
//!
//! A large buffer takes the place of a temporary that it is computed from. Small ones share allocations, which each call lays out.
//!
//! No kernel's result takes the place of an input. CubeCL makes another thread wait only for a buffer's allocation, and not for a
//! later write, so that thread could read a weight in mid-update. Only `slice_assign` changes an input, as it does in Burn, and a
//! temporary that the caller never sees.

use crate::{
    ir::Sizes,
    kernels::Launch,
    program::{BufferId, Output, Program, SMALL, Step, Work},
    target::Target,
};
use index_vec::{IndexVec, index_vec};
use kerf_core::Device;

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
    program
        .buffers
        .iter_mut()
        .zip(is_private)
        .for_each(|(buffer, is_private)| buffer.is_private = is_private);
    let mut sizes = Vec::from_iter(program.buffers.iter().map(|buffer| buffer.bytes.hint()));
    sizes.sort_unstable();
    let third_largest = sizes.iter().rev().nth(2).copied().unwrap_or(0);
    for index in 0..program.steps.len() {
        work_in_place(program, index, third_largest, &target.device);
        let step = &mut program.steps[index];
        let new = step.outputs.iter().filter(|output| step.is_launch() && output.over.is_none());
        step.allocated = new
            .map(|output| output.buffer)
            .filter(|&buffer| !std::mem::replace(&mut has_memory[buffer], true))
            .collect();
    }
    take_overwritten_inputs(program);
    program.prune();
}

/// The caller may have other tensors in an input's memory, which only a `Take` finds out.
fn take_overwritten_inputs(program: &mut Program) {
    for mut step in std::mem::take(&mut program.steps) {
        for place in step.outputs.iter().filter_map(|output| output.over) {
            let given = step.inputs[place];
            if given < program.inputs {
                let own = program.buffers.push(program.buffers[given].clone());
                let output = Output { buffer: own, sources: 1, over: None, is_part: false, unbound: 0 };
                let work = Work::Take(program.buffers[given].layout.clone());
                program
                    .steps
                    .push(Step { freed: vec![given], ..Step::new("take", work, vec![given], vec![output]) });
                step.inputs
                    .iter_mut()
                    .chain(&mut step.freed)
                    .filter(|buffer| **buffer == given)
                    .for_each(|buffer| *buffer = own);
            }
        }
        program.steps.push(step);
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
        (index_vec![false; program.buffers.len()], index_vec![0usize; program.buffers.len()]);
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

/// A kernel that reduces rows is slow to compile a second time, and an input may need a copy. So those work in place only
/// on the program's two largest buffers, as logits and their gradient are.
fn work_in_place(program: &mut Program, index: usize, third_largest: usize, device: &Device) {
    let step = &program.steps[index];
    let Some(Launch::Rows(members)) = program.launch(step) else { return };
    let is_largest = |buffer: BufferId| program.buffers[buffer].bytes.hint() > third_largest;
    let makes_temporaries = step.outputs.iter().all(|output| program.buffers[output.buffer].is_private);
    // A step's saved tensors have no other holder, as a rule. Other inputs often do, and each call would copy them.
    let is_given_up =
        |buffer: BufferId| program.resumes && buffer < program.inputs && !program.buffers[buffer].is_lent;
    let is_free = |&input: &usize| {
        let buffer = step.inputs[input];
        (program.buffers[buffer].is_private
            || (makes_temporaries && is_given_up(buffer) && is_largest(buffer)))
            && program.buffers[buffer].bytes.hint() > SMALL
            && step.freed.contains(&buffer)
            && step.inputs.iter().filter(|&&read| read == buffer).count() == 1
    };
    let mut free = Vec::from_iter((0..step.inputs.len()).filter(is_free));
    let ([rows], false) = (&members[..], free.is_empty()) else { return };
    let (mut rows, mut problem) = (rows.clone(), rows.at(Sizes::HINTS, device).expect("it was lowered"));
    free.retain(|&input| problem.is_pointwise() || is_largest(step.inputs[input]));
    for (number, output) in
        program.steps[index].outputs.iter_mut().enumerate().filter(|(_, output)| !output.is_part)
    {
        output.over = free
            .iter()
            .copied()
            .find(|&input| problem.can_overwrite(input, number) && rows.lie_alike(input, number));
        if let Some(input) = output.over {
            problem.overwrite(input, number);
            rows.overwrites.push([input, number]);
        }
    }
    program.steps[index].work = program.work(Launch::Rows(vec![rows]));
}
