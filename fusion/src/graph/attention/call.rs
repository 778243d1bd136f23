//! Adding attention's kernels to the graph.

use super::forward::Weights;
use crate::{
    coverage::Target,
    graph::{Fused, Source, View, values::Values},
    reason::Stored,
    strides::{Map, elements},
};
use burn_ir::AttentionOptionsIr;
use kerf_core::{DType, Dims, Major, TensorLayout, expr::Binary, global::Matrices};
use kerf_nn::attention::Attention;
use std::sync::Arc;

/// The order of a tensor's axes in memory: heads inside tokens, as projections have them, or around them.
const BY_TOKENS: [usize; 4] = [0, 2, 1, 3];
const BY_HEADS: [usize; 4] = [0, 1, 2, 3];

/// A forward problem with the values that it reads. Its tensors have four axes.
#[derive(Clone)]
pub struct Call {
    attention: Attention,
    inputs: Vec<usize>,
    operands: [View; 3],
    /// Of the scores, as Burn has them.
    shape: Dims,
    pub dtype: DType,
}

impl Call {
    /// For the weights of `shape` that a program computes.
    pub fn of_weights(
        values: &mut Values,
        target: &Target,
        shape: &[usize],
        weights: &Weights,
        value: &View,
    ) -> Self {
        let (scores, [query, keys]) = (&weights.scores, &weights.scores.operands);
        let mut call = Self::new(values, target, shape, [query, &keys.transposed(), value]);
        let masks: Vec<_> = scores.masks.iter().map(|mask| call.read_broadcast(values, mask)).collect();
        let biases = scores.biases.iter().map(|(bias, _)| bias.clone());
        let bias = biases
            .reduce(|sum, bias| values.with_dtype(DType::F32, |own| own.binary(Binary::Add, &sum, &bias)));
        let bias = bias.map(|bias| call.read_broadcast(values, &bias));
        call.inputs.extend(weights.dropout.as_ref().map(|dropout| dropout.key));

        let attention = (call.attention.with_scale(scores.scale as f32).with_masks(masks, scores.fill))
            .with_softmax(weights.softmax)
            .with_kept(weights.dropout.as_ref().map(|dropout| dropout.threshold), weights.factor as f32);
        let attention = scores.cap.iter().fold(attention, |own, &(cap, _)| own.with_soft_cap(cap as f32));
        call.attention = match bias {
            Some(bias) if scores.masks_hide_bias() == Some(true) => attention.with_bias_under_masks(bias),
            Some(bias) => attention.with_bias(bias),
            None => attention,
        };
        call
    }

    /// For Burn's own operation.
    pub fn of_operation(
        values: &mut Values,
        target: &Target,
        shape: &[usize],
        operands: &[View; 3],
        [mask, bias]: [Option<View>; 2],
        options: &AttentionOptionsIr,
    ) -> Self {
        let mut call = Self::new(values, target, shape, operands.each_ref());
        let [mask, bias] = [mask, bias].map(|own| own.map(|own| call.read_broadcast(values, &own)));
        let attention =
            bias.into_iter().fold(call.attention.with_masks(mask, f32::NEG_INFINITY), Attention::with_bias);
        let attention = options.scale.iter().fold(attention, |own, scale| own.with_scale(scale.elem()));
        let attention = options.softcap.iter().fold(attention, |own, cap| own.with_soft_cap(cap.elem()));
        call.attention = if options.is_causal { attention.causal() } else { attention };
        call
    }

    /// Adds forward. Returns its value, and its output in Burn's shape.
    pub fn forward(&self, values: &mut Values, target: &Target) -> Result<(usize, View), Stored> {
        let output = dense(&output_shape(&self.operands), BY_TOKENS);
        let statistics = dense(self.attention.statistics().shape(), BY_HEADS);
        let results = [(self.dtype, output), (DType::F32, statistics)];
        let (kernel, [output, _]) =
            add(values, target, self.attention.clone(), self.inputs.clone(), results)?;
        Ok((kernel, self.in_burns_shape(values, &output)))
    }

    /// Adds backward for the value `forward`. Returns its own, and the three gradients with a matrix for each of the
    /// scores'.
    pub fn backward(
        &self,
        values: &mut Values,
        target: &Target,
        forward: usize,
        gradient: &View,
    ) -> Result<(usize, [View; 3]), Stored> {
        let gradient = with_four_axes(values, &in_batch(gradient, &self.shape));
        let gradient = aligned(values, target, &gradient, self.dtype);
        let results = self.operands.each_ref().map(|operand| {
            let shape = [operand.shape[0], self.operands[0].shape[1], operand.shape[2], operand.shape[3]];
            let order = if operand.map.strides[1] < operand.map.strides[2] { BY_TOKENS } else { BY_HEADS };
            (self.dtype, dense(&shape, order))
        });
        let layouts = results.each_ref().map(|(dtype, (shape, map))| map.layout(*dtype, shape));
        let attention = self.attention.clone().backward(layout(values, &gradient), layouts);
        let inputs = [&self.inputs[..], &[forward + 1, forward + 2, gradient.value]].concat();
        let (kernel, gradients) = add(values, target, attention, inputs, results)?;
        Ok((kernel, gradients.map(|gradient| self.in_burns_shape(values, &gradient))))
    }

    fn new(values: &mut Values, target: &Target, shape: &[usize], operands: [&View; 3]) -> Self {
        let dtype = values.dtype;
        // The kernels read one head of keys and values for each group of queries.
        let has_groups = |operand: &View| {
            shape.len() == 4 && !matches!(operand.shape[1], heads if heads == 1 || heads == shape[1])
        };
        let [query, key, value] = operands.map(|operand| {
            if has_groups(operand) {
                operand.expand(&[&shape[..1], &operand.shape[1..]].concat())
            } else {
                in_batch(operand, shape)
            }
        });
        let [key, value] = match [&key, &value].map(|operand| without_repeats(values, operand)) {
            [Some(key), Some(value)] if key.shape[1] == value.shape[1] => [key, value],
            _ => [key, value],
        };
        let operands = [query, key, value].map(|operand| {
            let operand = with_four_axes(values, &operand);
            aligned(values, target, &operand, dtype)
        });
        let [query, key, value] = operands.each_ref().map(|operand| layout(values, operand));
        let (output, map) = dense(&output_shape(&operands), BY_TOKENS);
        Self {
            attention: Attention::new(query, key, value, map.layout(dtype, &output))
                .with_f32_policy(target.f32_policy),
            inputs: operands.iter().map(|operand| operand.value).collect(),
            operands,
            shape: shape.into(),
            dtype,
        }
    }

    /// Makes a mask or a bias the next input. It is stored only along the axes where it varies.
    fn read_broadcast(&mut self, values: &mut Values, view: &View) -> TensorLayout {
        let view = View { shape: view.map.distinct(&view.shape), ..view.clone() };
        let stored = values.storable(&view, values.graph.values[view.value].dtype).expand(&self.shape);
        let dtype = values.graph.values[stored.value].dtype;
        let view = values.with_dtype(dtype, |values| with_four_axes(values, &stored));
        self.inputs.push(view.value);
        layout(values, &view)
    }

    fn in_burns_shape(&self, values: &mut Values, result: &View) -> View {
        values.reshape(result, &[&self.shape[..self.shape.len() - 2], &result.shape[2..]].concat())
    }
}

/// Adds a kernel's value, and then its results.
fn add<const N: usize>(
    values: &mut Values,
    target: &Target,
    attention: Attention,
    inputs: Vec<usize>,
    results: [(DType, (Dims, Map)); N],
) -> Result<(usize, [View; N]), Stored> {
    let plan = attention.plan(&target.device).map_err(|error| Stored::Refused(error.to_string()))?;
    let fused =
        Fused { kernels: Arc::new((attention, plan)), inputs, results: N, origins: vec![values.origin] };
    let kernel = values.add(Source::Attention(Box::new(fused)), &[], Map::default()).value;
    let result = |(dtype, (shape, map)): (DType, (Dims, Map))| {
        values.with_dtype(dtype, |values| values.add(Source::ResultOf(kernel), &shape, map))
    };
    Ok((kernel, results.map(result)))
}

fn output_shape([query, _, value]: &[View; 3]) -> [usize; 4] {
    [query.shape[0], query.shape[1], query.shape[2], value.shape[3]]
}

fn dense(shape: &[usize], order: [usize; 4]) -> (Dims, Map) {
    (shape.into(), Map::new(shape, &Map::in_order(shape, &order).strides))
}

fn layout(values: &Values, view: &View) -> TensorLayout {
    view.map.layout(values.graph.values[view.value].dtype, &view.shape)
}

/// `operand` with a matrix for each of the scores'.
fn in_batch(operand: &View, scores: &[usize]) -> View {
    operand.expand(&[&scores[..scores.len() - 2], &operand.shape[operand.shape.len() - 2..]].concat())
}

/// The first axis of the batch stays, and all the others count heads.
fn with_four_axes(values: &mut Values, view: &View) -> View {
    let (batch, matrix) = view.shape.split_at(view.shape.len() - 2);
    let (first, rest) = batch.split_at(batch.len().min(1));
    let shape = [elements(first), elements(rest), matrix[0], matrix[1]];
    view.reshape(&shape).unwrap_or_else(|| values.reshape(view, &shape))
}

/// If each head of `operand` is repeated for a group of queries, by a broadcast or by a copy of one: the heads, once each.
fn without_repeats(values: &Values, operand: &View) -> Option<View> {
    let value = &values.graph.values[operand.value];
    let mut grouped = match &value.source {
        _ if operand.shape.len() == 5 => operand.clone(),
        Source::Copy(copied) if copied.shape.len() == 5 => {
            let merged =
                [copied.shape[0], copied.shape[1] * copied.shape[2], copied.shape[3], copied.shape[4]];
            (values.graph.whole(operand.value).reshape(&merged).as_ref() == Some(operand))
                .then(|| copied.clone())?
        }
        _ => return None,
    };
    grouped.shape.remove(2);
    (grouped.map.strides.remove(2) == 0).then_some(grouped)
}

/// `operand` in memory, in rows that tensor cores can load.
fn aligned(values: &mut Values, target: &Target, operand: &View, dtype: DType) -> View {
    let operand = values.storable(operand, dtype);
    let extent = [operand.shape[2], operand.shape[3]].into();
    let is_wide = Matrices::new(&layout(values, &operand), 2).is_wide(Major::Row, extent);
    if is_wide || !target.pads_rows || !dtype.is_half() { operand } else { values.copy(&operand) }
}
