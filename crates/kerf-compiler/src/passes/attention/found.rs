//! An attention whose forward has been found, and the values that are its gradients.

use super::{
    backward::{Of, output_gradient},
    forward::Weights,
    reader::{Reader, rebatched},
};
use crate::{
    ir::{Graph, Op, Size, ValueId, View, strides::elements},
    ops::{AttentionCall, AttentionGradients},
};
use index_vec::index_vec;

pub struct Found {
    /// The operands of its second matmul: the weights and the values.
    pub operands: [View; 2],
    pub weights: Weights,
    pub call: AttentionCall,
    /// The origin of that matmul, and the output and the statistics that stand for it.
    pub origin: usize,
    pub forward: [View; 2],
    /// Its first matmul.
    pub product: Option<ValueId>,
    /// For each gradient of the output, the backward kernel.
    pub backwards: Vec<(View, AttentionGradients)>,
}

/// A matmul that gives one of the three gradients.
pub struct Gradient {
    pub of_output: View,
    pub operand: usize,
    pub is_transposed: bool,
}

impl Found {
    pub fn scores(&self) -> &[Size] {
        &self.operands[0].shape
    }

    /// Whether an output of the scores' size is computed from the scores, other than a gradient.
    pub fn is_kept(&self, graph: &Graph) -> bool {
        let Some(product) = self.product else { return false };
        let mut descends = index_vec![false; graph.values.len()];
        for (id, value) in graph.values.iter_enumerated().skip(product.index()) {
            descends[id] =
                id == product || value.fusible_operands().iter().any(|operand| descends[operand.value]);
        }
        // A gradient comes after the weights.
        let is_early = |value: ValueId| value <= self.operands[0].value || self.backwards.is_empty();
        let outputs = graph.values.iter().filter(|value| matches!(value.op, Op::Output { .. }));
        let mut outputs = outputs.map(|output| output.operands[0].value);
        outputs.any(|value| {
            descends[value] && is_early(value) && graph[value].elements() == elements(self.scores())
        })
    }

    /// Which gradient a matmul of `shape` is, if any.
    pub fn gradient(&self, reader: &mut Reader, operands: &[View; 2], shape: &[Size]) -> Option<Gradient> {
        let [left, right] = operands.each_ref().map(|operand| rebatched(operand, shape, self.scores()));
        let (left, right, [query, keys], [weights, value]) =
            (left?, right?, &self.weights.scores.operands, &self.operands);
        if right.shape.last() == value.shape.last() && reader.same(&left.transposed(), weights) {
            return Some(Gradient { of_output: right, operand: 2, is_transposed: false });
        }
        let forms = [
            (left.clone(), right.transposed(), keys, 0, false),
            (right.clone(), left.transposed(), query, 1, true),
            (left.transposed(), right.clone(), query, 1, false),
        ];
        forms.into_iter().find_map(|(of_scores, other, expected, operand, is_transposed)| {
            if of_scores.shape != weights.shape || !reader.same(&other, expected) {
                return None;
            }
            Some(Gradient {
                of_output: self.prove(reader, &of_scores, Of::Products)?,
                operand,
                is_transposed,
            })
        })
    }

    /// The output's gradient, if `view` is a gradient `of` a part. It has the scores' shape.
    pub fn prove(&self, reader: &mut Reader, view: &View, of: Of) -> Option<View> {
        reader.attempt(|reader| output_gradient(reader, &self.weights, &self.operands[1], view, of))
    }
}
