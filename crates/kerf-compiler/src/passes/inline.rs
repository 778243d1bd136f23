//! Which values are materialized, and which are inlined: computed again by every kernel that needs them.

use crate::ir::{Graph, Op, Value, ValueId, strides::hinted_elements};
use index_vec::{IndexVec, index_vec};
use std::collections::{BTreeMap, BTreeSet, HashMap};

/// The most values, and the most tensors, that an inlined value brings into a kernel.
const MAX_INLINED: usize = 48;
const MAX_LEAVES: usize = 8;
/// The instructions that cost a memory-bound kernel less than writing a tensor and reading it again.
const MAX_REPEATED: usize = 48;
/// The instructions of one random number.
const RANDOM: usize = 12;
/// Those of a load, besides its indices.
const LOAD: usize = 4;
/// A value with so many times fewer elements than its reader is *tiny*, if it has few values behind it.
pub const MIN_REPEATS: usize = 64;
const MAX_TINY: usize = 16;

pub struct Inlining {
    pub is_needed: IndexVec<ValueId, bool>,
    pub is_inlined: IndexVec<ValueId, bool>,
    /// Whether a value must lie in memory whatever the kernels are, because the caller or a GEMM reads it.
    pub is_required: IndexVec<ValueId, bool>,
    /// Whether it is materialized only so that an epilogue need not compute it for each element.
    pub is_hoisted: IndexVec<ValueId, bool>,
    /// The materialized values that a value is computed from.
    pub leaves: IndexVec<ValueId, Vec<ValueId>>,
}

/// What a kernel must have to compute a value.
#[derive(Clone, Default)]
struct Needs {
    inlined: BTreeSet<ValueId>,
    /// Each leaf, with whether nothing else reads it, so that it would be stored only for this value.
    leaves: BTreeMap<ValueId, bool>,
}

/// Every choice here is right at any size.
fn size(value: &Value) -> usize {
    hinted_elements(&value.shape)
}

pub fn choose(graph: &Graph) -> Inlining {
    let (is_needed, mut is_required) = (graph.needed(), index_vec![false; graph.values.len()]);
    for (value, _) in graph.values.iter().zip(&is_needed).filter(|(_, is_needed)| **is_needed) {
        value.stored_operands().iter().for_each(|operand| is_required[operand.value] = true);
    }
    let is_read_once = read_once(graph, &is_needed, &is_required);

    let is_spread = spread(graph, &is_needed);
    // Each total down the columns of one large leaf, with that leaf.
    let mut statistics = HashMap::new();
    let (mut is_inlined, mut all_needs) = (IndexVec::new(), IndexVec::<ValueId, Needs>::new());
    for (id, value) in graph.values.iter_enumerated() {
        let mut needs = Needs::default();
        if let Op::Random = value.op {
            needs.leaves.insert(value.operands[0].value, false);
        }
        if let Op::Load { .. } = value.op {
            needs.leaves.insert(value.operands[0].value, false);
        }
        for operand in value.fusible_operands().iter().filter(|_| is_needed[id]).map(|operand| operand.value)
        {
            let is_once = is_read_once[operand];
            if is_inlined[operand] {
                needs.inlined.extend(all_needs[operand].inlined.iter().chain([&operand]));
                needs.leaves.extend(
                    all_needs[operand].leaves.iter().map(|(&leaf, &is_alone)| (leaf, is_alone && is_once)),
                );
            } else {
                // A reduction is small, and is often known only when its launch ends.
                let is_made = !graph[operand].is_foreign() && !matches!(graph[operand].op, Op::Reduce(_));
                needs.leaves.insert(operand, is_once && is_made);
            }
        }
        let is_free = matches!(value.op, Op::Apply(_) | Op::Copy | Op::Load { .. })
            && !is_required[id]
            && !value.is_pinned;
        let is_placed = graph.is_load_of_taken(id) || graph.old_piece(id).is_some();
        if let (Op::Reduce(_), [terms]) = (&value.op, &value.operands[..])
            && (terms.map.order().last().is_some_and(|&axis| value.shape[axis] != 1)
                || needs.leaves.keys().any(|leaf| statistics.contains_key(leaf)))
        {
            let source = |leaf: &ValueId| statistics.get(leaf).copied().unwrap_or(*leaf);
            let is_large = |&leaf: &ValueId| size(&graph[leaf]) >= hinted_elements(&terms.shape);
            let large = BTreeSet::from_iter(needs.leaves.keys().map(source).filter(is_large));
            statistics.extend(large.first().filter(|_| large.len() == 1).map(|&leaf| (id, leaf)));
        }
        // A thread computes such a value once for many elements, so a launch of its own would cost more.
        let is_tiny = is_spread[id] && needs.leaves.len() <= 3 && needs.inlined.len() < MAX_TINY;
        let is_cheap = || is_tiny || inlines(graph, value, &needs, is_read_once[id], &statistics);
        is_inlined.push(value.is_virtual() || is_placed || (is_free && is_cheap()));
        all_needs.push(needs);
    }
    let leaves = all_needs.into_iter().map(|needs| needs.leaves.into_keys().collect()).collect();
    let is_hoisted = index_vec![false; graph.values.len()];
    Inlining { is_needed, is_inlined, is_required, is_hoisted, leaves }
}

/// The floats with one number for each channel or each image, and what those are computed from.
fn spread(graph: &Graph, is_needed: &IndexVec<ValueId, bool>) -> IndexVec<ValueId, bool> {
    let mut is_spread = index_vec![false; is_needed.len()];
    for (id, reader) in graph.values.iter_enumerated().rev().filter(|&(id, _)| is_needed[id]) {
        let pixels = reader.layout.order().into_iter().rev().nth(1).filter(|_| reader.shape.len() > 2);
        for operand in reader.operands.iter().filter(|_| matches!(reader.op, Op::Apply(_))) {
            let repeats = size(reader) >= MIN_REPEATS * size(&graph[operand])
                && pixels.is_some_and(|axis| !operand.varies(axis));
            is_spread[operand.value] |= !graph[operand].is_integer() && (is_spread[id] || repeats);
        }
    }
    is_spread
}

/// Whether computing a value where it is read computes each element once. That is so if its readers take parts of it, or
/// if they all lead to one result, as the two uses of `x` in `x * erf(x)` do.
fn read_once(
    graph: &Graph,
    is_needed: &IndexVec<ValueId, bool>,
    is_required: &IndexVec<ValueId, bool>,
) -> IndexVec<ValueId, bool> {
    // For each value: the elements that its readers take, and the result that they all lead to, if there is one.
    let (mut demand, mut ends) =
        (index_vec![0usize; is_needed.len()], index_vec![None::<Option<ValueId>>; is_needed.len()]);
    let (mut is_once, mut reductions) = (index_vec![false; is_needed.len()], HashMap::new());
    for (id, value) in graph.values.iter_enumerated().rev().filter(|&(id, _)| is_needed[id]) {
        let is_end = is_required[id] || value.is_pinned || matches!(value.op, Op::Reduce(_));
        let end = ends[id].flatten().filter(|_| !is_end);
        is_once[id] = !is_required[id] && (end.is_some() || demand[id] <= size(value));
        // Reductions of the same terms, such as a sum and a mean, share a kernel.
        let end = match value.op {
            Op::Reduce(_) => *reductions.entry((&value.operands[0], &value.shape)).or_insert(id),
            _ => end.unwrap_or(id),
        };
        for operand in value.fusible_operands() {
            let (read, taken) = (operand.value, hinted_elements(&operand.shape));
            let leads_to = (taken == size(&graph[read])).then_some(end);
            demand[read] = demand[read].saturating_add(taken);
            ends[read] = Some(leads_to.filter(|_| ends[read].is_none_or(|known| known == leads_to)));
        }
    }
    is_once
}

fn inlines(
    graph: &Graph,
    value: &Value,
    needs: &Needs,
    is_read_once: bool,
    statistics: &HashMap<ValueId, ValueId>,
) -> bool {
    // Integers that are smaller than the value are mostly the places of loads, which a thread computes once.
    let is_place = |part: &Value| part.is_integer() && size(part) < size(value);
    let counted = needs.inlined.iter().filter(|&&part| !is_place(&graph[part])).count();
    if counted >= MAX_INLINED || needs.inlined.len() >= 3 * MAX_INLINED || needs.leaves.len() > MAX_LEAVES {
        return false;
    }
    let is_large =
        |leaf: &Value| hinted_elements(&leaf.layout.distinct(&leaf.shape)) >= size(value) && size(value) > 1;
    let large: Vec<_> = needs.leaves.iter().filter(|&(&leaf, _)| is_large(&graph[leaf])).collect();
    // A narrower leaf is the better one to store.
    let is_as_wide = |leaf: ValueId| graph[leaf].dtype.size() >= value.dtype.size();
    let frees_as_much = large.iter().any(|&(&leaf, &is_alone)| is_alone && is_as_wide(leaf));
    let parts = needs.inlined.iter().map(|&inlined| &graph[inlined]).chain([value]);
    let cost: usize = parts.clone().map(|part| instructions(part, value)).sum();
    // This is a gradient behind a norm's activation. The norm's backward reads its input anyway, so an epilogue need not.
    let is_normed = |input: ValueId| needs.leaves.keys().any(|leaf| statistics.get(leaf) == Some(&input));
    if let [(&input, false), (_, true)] = large[..]
        && is_normed(input)
        && cost <= MAX_REPEATED
    {
        return true;
    }
    if is_read_once {
        // A sum of products is best made in their epilogues, one term at a time.
        return large.len() < 2 || !frees_as_much;
    }
    let is_large_load = |part: &&Value| matches!(part.op, Op::Load { .. }) && size(part) >= size(value);
    let sources = parts.filter(is_large_load).map(|load| load.operands[0].value);
    let tensors = BTreeSet::from_iter(sources.chain(large.iter().map(|&(&leaf, _)| leaf))).len();
    let is_no_wider = |&(&leaf, _): &(&ValueId, &bool)| {
        graph[leaf].dtype.size() <= value.dtype.size() || matches!(graph[leaf].op, Op::Reduce(_))
    };
    let reads_no_more = tensors <= 1 && large.iter().all(is_no_wider);
    cost == 0 || (cost <= MAX_REPEATED && reads_no_more && !frees_as_much)
}

/// What `part` adds to each element of `value`. A thread computes a smaller part once for several elements.
fn instructions(part: &Value, value: &Value) -> usize {
    match part.op {
        Op::Apply(node) if size(part) >= size(value) => node.instructions(),
        Op::Apply(node) => node.instructions().div_ceil(8),
        Op::Random => RANDOM,
        Op::Load { .. } => LOAD,
        _ => 0,
    }
}
