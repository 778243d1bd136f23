//! Which values are computed once, and which again by every kernel that needs them.

use crate::{
    graph::{Graph, Source, Value},
    strides::elements,
};
use std::collections::{BTreeMap, BTreeSet};

/// The most values, and the most tensors, that an inlined value brings into a kernel.
const MAX_INLINED: usize = 48;
const MAX_LEAVES: usize = 6;
/// The instructions that cost a memory-bound kernel less than writing a tensor and reading it again.
const MAX_REPEATED: usize = 48;
/// The instructions of one random number.
const RANDOM: usize = 12;

pub struct Members {
    pub is_needed: Vec<bool>,
    pub is_inlined: Vec<bool>,
    /// Whether it must lie in memory whatever the kernels are: Burn or a GEMM reads it.
    pub is_required: Vec<bool>,
    /// The values in memory, or in other kernels, that it is computed from.
    pub leaves: Vec<Vec<usize>>,
}

/// What a kernel must have to compute a value.
#[derive(Clone, Default)]
struct Needs {
    inlined: BTreeSet<usize>,
    /// For each, whether nothing else reads it, so that it would be stored only for this.
    leaves: BTreeMap<usize, bool>,
}

pub fn members(graph: &Graph) -> Members {
    let (values, is_needed) = (&graph.values, graph.needed());
    let mut is_required = vec![false; values.len()];
    graph.results.iter().for_each(|result| is_required[result.value] = true);
    for (value, _) in values.iter().zip(&is_needed).filter(|(_, is_needed)| **is_needed) {
        value.buffers().into_iter().for_each(|buffer| is_required[buffer] = true);
    }
    let once = read_once(values, &is_needed, &is_required);
    let is_read_once = |index: usize| once[index];

    let (mut is_inlined, mut all_needs) = (Vec::new(), Vec::<Needs>::new());
    for (index, value) in values.iter().enumerate() {
        let mut needs = Needs::default();
        if let Source::Random(key) = value.source {
            needs.leaves.insert(key, false);
        }
        for operand in value.operands().iter().filter(|_| is_needed[index]).map(|operand| operand.value) {
            let is_once = is_read_once(operand);
            if is_inlined[operand] {
                needs.inlined.extend(all_needs[operand].inlined.iter().chain([&operand]));
                needs.leaves.extend(
                    all_needs[operand].leaves.iter().map(|(&leaf, &is_own)| (leaf, is_own && is_once)),
                );
            } else {
                // A reduction is small, and is often known only when its launch ends.
                let is_made =
                    !values[operand].is_foreign() && !matches!(values[operand].source, Source::Reduce(..));
                needs.leaves.insert(operand, is_once && is_made);
            }
        }
        let is_free = matches!(value.source, Source::Apply { .. } | Source::Copy(_))
            && !is_required[index]
            && !value.is_pinned;
        is_inlined
            .push(value.is_virtual() || (is_free && inlines(values, value, &needs, is_read_once(index))));
        all_needs.push(needs);
    }
    let leaves = all_needs.into_iter().map(|needs| needs.leaves.into_keys().collect()).collect();
    Members { is_needed, is_inlined, is_required, leaves }
}

/// Whether computing a value where it is read computes each element once: its readers take parts of it, or they lead
/// to one and the same result, as the two uses of `x` in `x * erf(x)` do.
fn read_once(values: &[Value], is_needed: &[bool], is_required: &[bool]) -> Vec<bool> {
    // For each value: the elements that its readers take, and the result that they all lead to, if there is one.
    let (mut demand, mut ends) = (vec![0usize; values.len()], vec![None::<Option<usize>>; values.len()]);
    let mut is_once = vec![false; values.len()];
    for (index, value) in values.iter().enumerate().rev().filter(|&(index, _)| is_needed[index]) {
        let is_end = is_required[index] || value.is_pinned || matches!(value.source, Source::Reduce(..));
        let end = ends[index].flatten().filter(|_| !is_end);
        is_once[index] = !is_required[index] && (end.is_some() || demand[index] <= value.elements());
        for operand in value.operands() {
            let (read, taken) = (operand.value, elements(&operand.shape));
            let own = (taken == values[read].elements()).then_some(end.unwrap_or(index));
            demand[read] = demand[read].saturating_add(taken);
            ends[read] = Some(own.filter(|_| ends[read].is_none_or(|known| known == own)));
        }
    }
    is_once
}

fn inlines(values: &[Value], value: &Value, needs: &Needs, is_read_once: bool) -> bool {
    if needs.inlined.len() >= MAX_INLINED || needs.leaves.len() > MAX_LEAVES {
        return false;
    }
    let is_large = |leaf: &Value| leaf.layout.reach(&leaf.shape) >= value.elements() && value.elements() > 1;
    let large: Vec<_> = needs.leaves.iter().filter(|&(&leaf, _)| is_large(&values[leaf])).collect();
    let frees_a_leaf = large.iter().any(|&(_, &is_own)| is_own);
    if is_read_once {
        // A sum of products is best made in their epilogues, one term at a time.
        return large.len() < 2 || !frees_a_leaf;
    }
    let cost: usize = needs
        .inlined
        .iter()
        .map(|&inlined| &values[inlined])
        .chain([value])
        .map(|part| instructions(part, value))
        .sum();
    let is_no_wider = |&(&leaf, _): &(&usize, &bool)| {
        values[leaf].dtype.size() <= value.dtype.size() || matches!(values[leaf].source, Source::Reduce(..))
    };
    let reads_no_more = large.len() <= 1 && large.iter().all(is_no_wider);
    cost == 0 || (cost <= MAX_REPEATED && reads_no_more && !frees_a_leaf)
}

/// What `part` adds to each element of `value`. A thread computes a smaller part once for several elements.
fn instructions(part: &Value, value: &Value) -> usize {
    match part.source {
        Source::Apply { node, .. } if part.elements() >= value.elements() => node.instructions(),
        Source::Apply { node, .. } => node.instructions().div_ceil(8),
        Source::Random(_) => RANDOM,
        _ => 0,
    }
}
