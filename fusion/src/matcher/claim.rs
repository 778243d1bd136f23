//! The order of a claim's steps.
//!
//! A GEMM runs where its matmul stands. What it absorbs moves up to it, and so does whatever makes the
//! other inputs of its epilogue. Only a GEMM with several outputs moves later, to save memory.

use super::{
    flow::Flow,
    grow::{self, Fused, Limits},
};
use crate::operation::{Meaning, Sum, is_draw};
use burn_ir::{MatmulOpIr, OperationIr, TensorId, TensorStatus};
use burn_std::DType;
use std::collections::HashSet;

#[derive(Debug)]
pub struct Step {
    /// Positions in the window, in an order in which they can run.
    pub operations: Vec<usize>,
    pub kind: StepKind,
    /// Tensors that one of its operations would consume, but that a later step still reads.
    pub spared: Vec<TensorId>,
    /// Tensors that nothing needs after it.
    pub released: Vec<TensorId>,
}

#[derive(Debug)]
pub enum StepKind {
    Gemm(Box<Fused>),
    /// A sum over rows, which a GEMM with a row of ones does several times as fast as Burn.
    RowSum(Box<Sum>),
    /// A sum of one element each, which backward is full of. Its result is its input.
    Alias(Box<Sum>),
    /// A view that feeds a GEMM or shapes its output. Burn's fusers could turn it into a copy.
    View,
    /// Operations for Burn's own fusers.
    BuiltIn,
}

/// The window as steps. Each matmul that Kerf `takes` is a GEMM, and `limits` gives what one of each type may
/// absorb, if anything.
pub fn claim(
    window: &[OperationIr],
    takes: impl Fn(&MatmulOpIr) -> bool,
    limits: impl Fn(DType) -> Option<Limits>,
) -> Vec<Step> {
    let flow = Flow::new(window);
    let mut scheduled = vec![false; window.len()];
    let mut views = HashSet::new();
    let mut order: Vec<(Vec<usize>, Option<Fused>)> = Vec::new();

    for (position, meaning) in flow.meanings.iter().enumerate() {
        let Meaning::Matmul(matmul) = meaning else { continue };
        if !takes(matmul) {
            continue;
        }
        let mut before: Vec<_> = (0..position).filter(|&earlier| !scheduled[earlier]).collect();
        scheduled[..=position].fill(true);
        let grown =
            grow::grow(&flow, &scheduled, position, limits(matmul.lhs.dtype).and(limits(matmul.rhs.dtype)));
        before.extend(&grown.hoisted);
        grown.hoisted.iter().chain(&grown.absorbed).for_each(|&taken| scheduled[taken] = true);

        let read = [&matmul.lhs, &matmul.rhs].into_iter().chain(grown.fused.leaves());
        views.extend(read.flat_map(|tensor| flow.views_behind(tensor.id)).chain(grown.shaping_views));
        order.push((before, None));
        order.push(([position].into_iter().chain(grown.absorbed).collect(), Some(grown.fused)));
    }

    order.push(((0..window.len()).filter(|&position| !scheduled[position]).collect(), None));
    keep_draws_in_order(window, &mut order);

    let kind = |position: &usize| match &flow.meanings[*position] {
        Meaning::Sum(sum) if sum.input.shape == sum.out.shape && limits(sum.input.dtype).is_some() => {
            StepKind::Alias(Box::new(sum.clone()))
        }
        Meaning::Sum(sum)
            if sum.is_over_rows() && limits(sum.input.dtype).is_some_and(|limits| limits.sums_rows) =>
        {
            StepKind::RowSum(Box::new(sum.clone()))
        }
        _ if views.contains(position) => StepKind::View,
        _ => StepKind::BuiltIn,
    };
    let together = |first: &usize, second: &usize| {
        matches!(
            (kind(first), kind(second)),
            (StepKind::View, StepKind::View) | (StepKind::BuiltIn, StepKind::BuiltIn)
        )
    };
    let step = |operations, kind| Step { operations, kind, spared: Vec::new(), released: Vec::new() };
    let mut steps = Vec::new();
    for (operations, fused) in order {
        match fused {
            Some(fused) => steps.push(step(operations, StepKind::Gemm(Box::new(fused)))),
            None => steps.extend(operations.chunk_by(together).map(|run| step(run.to_vec(), kind(&run[0])))),
        }
    }
    delay_gemms_with_several_outputs(window, &mut steps);
    assign_lifetimes(window, &mut steps);
    steps
}

/// Draws share one generator, so each must follow those that the program made before it. Hoisting reorders them, and
/// so does Burn when it merges blocks. A draw reads no tensor, so an overtaken one can always move up.
fn keep_draws_in_order(window: &[OperationIr], order: &mut [(Vec<usize>, Option<Fused>)]) {
    // Burn numbers tensors in the program's order.
    let number = |&position: &usize| window[position].outputs().next().map(|tensor| tensor.id);
    let mut pending: Vec<_> = (0..window.len()).filter(|&position| is_draw(&window[position])).collect();
    pending.sort_by_key(number);
    for (positions, _) in order {
        for position in std::mem::take(positions) {
            if !is_draw(&window[position]) {
                positions.push(position);
            } else if let Some(index) = pending.iter().position(|&draw| draw == position) {
                positions.extend(pending.drain(..=index));
            }
        }
    }
}

/// A GEMM with several outputs waits for an independent one that follows it and has one, which may free an operand.
/// In attention's backward, that frees the weights before two more tensors of their size are made.
fn delay_gemms_with_several_outputs(window: &[OperationIr], steps: &mut [Step]) {
    let outputs = |step: &Step| if let StepKind::Gemm(fused) = &step.kind { fused.outputs.len() } else { 0 };
    let operations = |steps: &[Step]| -> Vec<&OperationIr> {
        steps.iter().flat_map(|step| &step.operations).map(|&position| &window[position]).collect()
    };
    let mut first = 0;
    while let Some(next) = (first + 1..steps.len()).find(|&next| !matches!(steps[next].kind, StepKind::View))
    {
        let pair = &mut steps[first..=next];
        let made: HashSet<_> = operations(&pair[..1])
            .into_iter()
            .flat_map(OperationIr::outputs)
            .map(|tensor| tensor.id)
            .collect();
        let depends = operations(&pair[1..])
            .into_iter()
            .flat_map(OperationIr::inputs)
            .any(|tensor| made.contains(&tensor.id));
        let swaps = outputs(&pair[0]) > 1 && outputs(&pair[next - first]) == 1 && !depends;
        if swaps {
            pair.rotate_left(1);
        }
        first = next + usize::from(swaps);
    }
}

/// A tensor's last use in the stream need not be its last use in the order of the steps.
fn assign_lifetimes(window: &[OperationIr], steps: &mut [Step]) {
    let reads = |step: &Step| {
        step.operations.iter().flat_map(|&position| window[position].inputs()).collect::<Vec<_>>()
    };
    let all_reads: Vec<_> = steps.iter().map(reads).collect();
    for (index, reads) in all_reads.iter().enumerate() {
        for consumed in reads.iter().filter(|tensor| tensor.status == TensorStatus::ReadWrite) {
            let last = all_reads
                .iter()
                .rposition(|reads| reads.iter().any(|tensor| tensor.id == consumed.id))
                .unwrap_or(index);
            if last > index {
                steps[index].spared.push(consumed.id);
            }
            steps[last].released.push(consumed.id);
        }
    }
}
