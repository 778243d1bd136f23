//! Attention as values, for tensors with any number of batch axes.

use crate::{
    ir::{Attention, Builder, Op, Shape, Size, Stored, View, strides::elements},
    kernels,
    target::Target,
};
use kerf_core::DType;
use std::sync::Arc;

/// A forward problem with its operands, which have four axes.
#[derive(Clone)]
pub struct AttentionCall {
    options: Attention,
    operands: Vec<View>,
    /// The shape of the scores, in the caller's axes.
    scores: Shape,
    pub dtype: DType,
}

impl AttentionCall {
    /// `others` are the masks and then the bias, which broadcast to `scores`. `key` is dropout's.
    pub fn new(
        builder: &mut Builder,
        options: Attention,
        scores: &[Size],
        operands: [&View; 3],
        others: impl IntoIterator<Item = View>,
        key: Option<View>,
    ) -> Self {
        let dtype = builder.dtype;
        // The kernels read one head of keys and values for each group of queries.
        let has_groups =
            |operand: &View| scores.len() == 4 && ![Size::ONE, scores[1]].contains(&operand.shape[1]);
        let [query, keys, values] = operands.map(|operand| {
            if has_groups(operand) {
                operand.expand(&[&scores[..1], &operand.shape[1..]].concat())
            } else {
                in_batch(operand, scores)
            }
        });
        let [keys, values] = match [&keys, &values].map(|operand| without_repeats(builder, operand)) {
            [Some(keys), Some(values)] if keys.shape[1] == values.shape[1] => [keys, values],
            _ => [keys, values],
        };
        let mut operands = Vec::new();
        for operand in [query, keys, values] {
            let operand = with_four_axes(builder, &operand);
            operands.push(builder.storable(&operand, dtype));
        }
        for other in others {
            // A mask or a bias is stored only along the axes where it varies.
            let distinct = View { shape: other.map.distinct(&other.shape), ..other };
            let stored = builder.storable(&distinct, builder.graph[&distinct].dtype).expand(scores);
            operands.push(with_four_axes(builder, &stored));
        }
        operands.extend(key);
        Self { options, operands, scores: scores.into(), dtype }
    }

    /// Adds forward. Returns its value, and its output in the caller's axes.
    pub fn forward(&self, builder: &mut Builder, target: &Target) -> Result<(View, View), Stored> {
        let (forward, results) = add(builder, target, self.options.clone(), self.operands.clone())?;
        Ok((forward, self.in_callers_axes(builder, &results[0])))
    }

    /// Adds backward. Returns its value, and dQ, dK and dV in the batch shape of the scores.
    pub fn backward(
        &self,
        builder: &mut Builder,
        target: &Target,
        forward: &View,
        gradient: &View,
    ) -> Result<(View, [View; 3]), Stored> {
        let gradient = with_four_axes(builder, &in_batch(gradient, &self.scores));
        let mut operands = self.operands.clone();
        operands.extend(builder.graph.results(forward.value).map(|result| builder.graph.whole(result)));
        operands.push(builder.storable(&gradient, self.dtype));
        let (backward, gradients) =
            add(builder, target, Attention { is_backward: true, ..self.options.clone() }, operands)?;
        Ok((backward, [0, 1, 2].map(|operand| self.in_callers_axes(builder, &gradients[operand]))))
    }

    fn in_callers_axes(&self, builder: &mut Builder, result: &View) -> View {
        builder.reshape(result, &[&self.scores[..self.scores.len() - 2], &result.shape[2..]].concat())
    }
}

/// Adds a kernel's value and its results, if the kernels accept it.
fn add(
    builder: &mut Builder,
    target: &Target,
    mut options: Attention,
    operands: Vec<View>,
) -> Result<(View, Vec<View>), Stored> {
    let results =
        kernels::attention::accepts(&builder.graph, target, &options, &operands).map_err(|error| {
            // Other heads may be accepted.
            operands[..3].iter().for_each(|operand| _ = operand.shape[3].fixed());
            Stored::Refused(error.to_string())
        })?;
    options.origins = vec![builder.origin];
    let kernel = builder.add(Op::Attention(Arc::new(options)), operands, &[]);
    let results =
        results.iter().map(|result| builder.result(&kernel, result.dtype, &result.shape, None)).collect();
    Ok((kernel, results))
}

/// `operand` with a matrix for each of the scores'.
fn in_batch(operand: &View, scores: &[Size]) -> View {
    operand.expand(&[&scores[..scores.len() - 2], &operand.shape[operand.shape.len() - 2..]].concat())
}

/// The first axis of the batch stays, and all the others count heads.
fn with_four_axes(builder: &mut Builder, view: &View) -> View {
    let (batch, matrix) = view.shape.split_at(view.shape.len() - 2);
    let (first, rest) = batch.split_at(batch.len().min(1));
    let shape = [elements(first), elements(rest), matrix[0], matrix[1]];
    view.reshape(&shape).unwrap_or_else(|| builder.reshape(view, &shape))
}

/// If each head of `operand` is repeated for a group of queries, by a broadcast or by a copy of one: the heads, once each.
fn without_repeats(builder: &Builder, operand: &View) -> Option<View> {
    let value = &builder.graph[operand];
    let mut grouped = match (&value.op, &value.shape[..]) {
        _ if operand.shape.len() == 5 => operand.clone(),
        (Op::Copy, &[batch, groups, repeats, tokens, size]) => {
            let merged = builder.graph.whole(operand.value).reshape(&[batch, groups * repeats, tokens, size]);
            (merged.as_ref() == Some(operand)).then(|| value.operands[0].clone())?
        }
        _ => return None,
    };
    grouped.shape.remove(2);
    (grouped.map.strides.remove(2) == 0).then_some(grouped)
}
