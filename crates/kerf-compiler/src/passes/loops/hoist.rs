//! Products of many tensors and one weight, as one product of their stack.

use super::stack::{MAX_STACKED, MIN_STEPS, SMALL, Stacks, elements, is_stackable_product};
use crate::ir::{Graph, Shape, ValueId, View, rewrite};
use index_vec::index_vec;
use indexmap::IndexMap;
use std::collections::HashMap;

/// `None` if the graph has no such products.
pub fn run(graph: &Graph) -> Option<Graph> {
    let needed = graph.needed();
    let values = || graph.values.iter_enumerated().filter(|(id, _)| needed[*id]);
    let (mut first_reader, mut alike) =
        (index_vec![None; graph.values.len()], IndexMap::<(&View, &Shape), Vec<_>>::new());
    for (id, value) in values() {
        value.operands.iter().for_each(|operand| _ = first_reader[operand.value].get_or_insert(id));
        if is_stackable_product(value)
            && !value.is_kept
            && !value.is_pinned
            && elements(&graph.whole(id)) <= SMALL
        {
            alike.entry((&value.operands[1], &value.operands[0].shape)).or_default().push(id);
        }
    }

    // A run of products can be one anywhere after their last operand, and before their first reader.
    let mut places = HashMap::<ValueId, Vec<ValueId>>::new();
    for mut products in alike.values().map(Vec::as_slice) {
        while let [first, ..] = *products {
            let size = elements(&graph[first].operands[0]).max(elements(&graph.whole(first)));
            let (mut place, mut reader) = (first, first_reader[first]);
            let joins = |&&next: &&ValueId| {
                let at = if graph[next].operands[0].value < place { place } else { next };
                let fits = reader.is_none_or(|reader| at < reader) && graph[next].shape == graph[first].shape;
                if fits {
                    (place, reader) = (at, reader.min(first_reader[next]));
                }
                fits
            };
            let count = products.iter().take(MAX_STACKED / size.max(1)).take_while(joins).count().max(1);
            let run = products.split_off(..count).expect("they were counted");
            places.extend((count >= MIN_STEPS).then(|| (place, run.to_vec())));
        }
    }
    if places.is_empty() {
        return None;
    }

    let (mut ids, mut stacks, mut slices) = (values().map(|(id, _)| id), Stacks::default(), HashMap::new());
    Some(rewrite(graph, |rewriter, value| {
        let id = ids.next().expect("each needed value comes once");
        if let Some(run) = places.get(&id) {
            let stack = stacks.of(
                rewriter,
                &Vec::from_iter(run.iter().map(|&product| graph[product].operands[0].clone())),
                None,
            );
            let weight = rewriter.follow(&value.operands[1]);
            let weight = rewriter.new.storable(&weight, graph[&value.operands[1]].dtype).stack(0, 1);
            let all = rewriter.new.add(
                value.op.clone(),
                [stack, weight],
                &graph.whole(id).stack(0, run.len()).shape,
            );
            for (step, &product) in run.iter().enumerate() {
                let slice = all.clone().narrow(0, step, 1, 1).permute(&Vec::from_iter(1..=value.shape.len()));
                // Nothing has read an earlier product yet.
                match rewriter.replacements.get_mut(product) {
                    Some(earlier) => *earlier = Some(slice),
                    None => _ = slices.insert(product, slice),
                }
            }
        }
        slices.remove(&id).unwrap_or_else(|| {
            let operands = rewriter.operands(value);
            rewriter.rebuild(value, operands)
        })
    }))
}
