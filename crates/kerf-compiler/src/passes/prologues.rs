//! Giving a GEMM's launch the step that makes its A, if that has only a few rows. In generation, that is each layer's norm.

use crate::{
    ir::{Effect, Sizes},
    kernels::Launch,
    program::{Output, Program, Step},
    target::Target,
};

/// How many steps before a GEMM are searched.
const HORIZON: usize = 4;

pub fn run(program: &mut Program, target: &Target) {
    for step in std::mem::take(&mut program.steps) {
        let step = match prologue(program, &step, target) {
            Some((place, operand, launch)) => {
                let rows = program.steps.remove(place);
                Step { work: program.work(launch), ..joined(rows, operand, step) }
            }
            None => step,
        };
        program.steps.push(step);
    }
}

/// The place of the step whose work the kernel of `products` can do, the output of it that is A, and their one launch.
fn prologue(program: &Program, products: &Step, target: &Target) -> Option<(usize, usize, Launch)> {
    let Launch::Gemm(members) = program.launch(products).filter(|_| target.fuses)? else { return None };
    let (a, each) = (products.inputs[0], products.inputs.len() / members.len());
    // It moves down to the products, so nothing between them may need it.
    let recent = program.steps.iter().enumerate().rev().take(HORIZON);
    let (place, step) = recent
        .take_while(|(_, step)| step.effect() != Effect::Barrier)
        .find(|(_, step)| step.outputs.iter().any(|output| output.buffer == a))
        .filter(|&(place, step)| program.steps[place + 1..].iter().all(|later| !later.reads_from(step)))?;
    let (Launch::Rows(rows), operand) =
        (program.launch(step)?, step.outputs.iter().position(|output| output.buffer == a)?)
    else {
        return None;
    };
    // Another block may still be writing an output, so the kernel can read none.
    let is_made = |input| step.outputs.iter().any(|output| output.buffer == input);
    let mut inputs = products.inputs.iter().enumerate();
    let reads_only_a =
        inputs.all(|(number, &input)| if number % each == 0 { input == a } else { !is_made(input) });
    let [rows] = &rows[..] else { return None };
    let computation = rows.computation(operand, Sizes::HINTS, &target.device).filter(|_| reads_only_a)?;
    let gemms = Vec::from_iter(members.iter().map(|matmul| matmul.at(Sizes::HINTS, target)));
    computation.before(&gemms, f64::INFINITY, &target.device)?;
    Some((place, operand, Launch::Prefaced(rows.clone(), operand, members.clone())))
}

/// One step for both, whose inputs lack the A's of `products`.
fn joined(mut rows: Step, operand: usize, products: Step) -> Step {
    let (of_a, each) = (rows.outputs[operand].sources, products.inputs.len() / products.members);
    let mut bits = Vec::new();
    for (number, &input) in products.inputs.iter().enumerate() {
        bits.push(if number % each == 0 { of_a } else { 1 << rows.inputs.len() });
        rows.inputs.extend((number % each > 0).then_some(input));
    }
    let moved = |output: &Output| {
        let own = bits.iter().enumerate().filter(|(number, _)| output.sources >> number & 1 == 1);
        Output { sources: own.fold(0, |sources, (_, bit)| sources | bit), ..*output }
    };
    rows.outputs.extend(products.outputs.iter().map(moved));
    rows.scalars.extend(products.scalars);
    Step {
        kind: products.kind,
        name: format!("{} + {}", rows.name, products.name),
        members: products.members,
        ..rows
    }
}
