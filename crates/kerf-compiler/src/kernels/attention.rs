//! Fused attention, forward and backward.

use crate::{
    ir::{self, Graph, ValueId, View},
    target::Target,
};
use kerf_core::TensorLayout;
use kerf_nn::{
    Error,
    attention::{Attention, Plan},
};

/// Returns the types and shapes of the results.
pub fn accepts(
    graph: &Graph,
    target: &Target,
    options: &ir::Attention,
    operands: &[View],
) -> Result<Vec<TensorLayout>, Error> {
    let (dtype, query) = (graph[&operands[0]].dtype, &operands[0].shape);
    let with = |tokens: usize, size: usize| TensorLayout::new(dtype, &[query[0], query[1], tokens, size]);
    let mut results = match options.is_backward {
        true => operands[..3].iter().map(|operand| with(operand.shape[2], operand.shape[3])).collect(),
        false => vec![with(query[2], operands[2].shape[3])],
    };
    let attention = describe(graph, target, options, operands, &results);
    attention.plan(&target.device)?;
    results.extend((!options.is_backward).then(|| attention.statistics()));
    Ok(results)
}

pub fn lower(graph: &Graph, target: &Target, options: &ir::Attention, id: ValueId) -> Result<Plan, Error> {
    let results: Vec<_> = graph.results(id).map(|result| graph.layout(&graph.whole(result))).collect();
    describe(graph, target, options, &graph[id].operands, &results).plan(&target.device)
}

fn describe(
    graph: &Graph,
    target: &Target,
    options: &ir::Attention,
    operands: &[View],
    results: &[TensorLayout],
) -> Attention {
    let layout = |place: usize| graph.layout(&operands[place]);
    // Backward's last operands are forward's output, its statistics, and the output's gradient.
    let output = if options.is_backward { layout(operands.len() - 3) } else { results[0].clone() };
    let mut attention = Attention::new(layout(0), layout(1), layout(2), output)
        .with_f32_policy(target.f32_policy)
        .with_masks((3..3 + options.masks).map(layout), options.fill.unwrap_or(f32::NEG_INFINITY))
        .with_softmax(options.softmax)
        .with_kept(options.threshold, options.factor.unwrap_or(1.0));
    if let Some(scale) = options.scale {
        attention = attention.with_scale(scale);
    }
    if let Some(cap) = options.cap {
        attention = attention.with_soft_cap(cap);
    }
    if options.is_causal {
        attention = attention.causal();
    }
    if options.masks_future {
        attention = attention.with_future_masked();
    }
    if options.has_bias {
        let with_bias =
            if options.masks_hide_bias { Attention::with_bias_under_masks } else { Attention::with_bias };
        attention = with_bias(attention, layout(3 + options.masks));
    }
    if options.is_backward {
        attention =
            attention.backward(layout(operands.len() - 1), [0, 1, 2].map(|result| results[result].clone()));
    }
    attention
}
