//! Trying each matmul as a part of attention.

use super::{
    backward::output_gradient,
    forward::Weights,
    reader::{Evidence, Reader},
};
use crate::{
    ir::{
        Attention, Builder, Graph, Op, Product, Size, Stored, Value, ValueId, View, rewrite,
        strides::elements,
    },
    ops::AttentionCall,
    target::Target,
};
use index_vec::index_vec;
use kerf_core::{
    DType,
    expr::{Binary, Node, Unary},
};
use kerf_nn::Reduction;
use std::{collections::HashSet, sync::Arc};

/// The most values that are searched for a softmax, behind a matmul that is not fused.
const MAX_SEARCHED: usize = 32;

struct Finder<'a> {
    target: &'a Target,
    found: Vec<Found>,
    /// The sums of the softmaxes that have been met.
    met: HashSet<ValueId>,
}

struct Found {
    /// The operands of its second matmul: the weights and the values.
    operands: [View; 2],
    weights: Weights,
    call: AttentionCall,
    /// Its forward kernel, and its first matmul.
    forward: View,
    product: Option<ValueId>,
    backwards: Vec<Backward>,
    /// The matmuls that backward kernels have replaced.
    gradients: usize,
}

/// The backward kernel for one gradient of the output.
#[derive(Clone)]
struct Backward {
    of_output: View,
    kernel: ValueId,
    /// The gradients of query, key and value.
    results: [View; 3],
}

/// A matmul that gives one of the three gradients.
struct Gradient {
    of_output: View,
    operand: usize,
    is_transposed: bool,
}

pub fn run(graph: &Graph, target: &Target) -> Graph {
    let mut finder = Finder { target, found: Vec::new(), met: HashSet::new() };
    let mut graph = rewrite(graph, |rewriter, value| {
        let operands = rewriter.operands(value);
        let fused = match (&value.op, &operands[..]) {
            (Op::Product { kind: Product::Matmul, .. }, [a, b]) if target.fuses && target.fuses_attention => {
                finder.matmul(&mut rewriter.new, &[a.clone(), b.clone()], &value.shape)
            }
            _ => None,
        };
        fused.unwrap_or_else(|| rewriter.rebuild(value, operands))
    });
    finder.note_stored_scores(&mut graph);
    graph
}

impl Finder<'_> {
    /// The product of `operands`, which has `shape`, if it is a result of attention.
    fn matmul(&mut self, builder: &mut Builder, operands: &[View; 2], shape: &[Size]) -> Option<View> {
        self.gradient(builder, operands, shape).or_else(|| {
            let (sum, product) = softmax_behind(&builder.graph, &operands[0])?;
            let outcome = self.forward(builder, operands, shape, product);
            // A classifier's gradient follows a softmax too, and shares an operand with that softmax's product.
            let is_gradient = builder.graph[product].operands[1].transposed() == operands[1];
            if let (true, Err(why)) = (!is_gradient && self.met.insert(sum), &outcome) {
                builder.graph.stored_attention.push((why.clone(), operands[0].shape.clone()));
            }
            outcome.ok()
        })
    }

    fn note_stored_scores(self, graph: &mut Graph) {
        let is_needed = if self.found.is_empty() { Default::default() } else { graph.needed() };
        for found in self.found.iter().filter(|found| found.product.is_some_and(|product| is_needed[product]))
        {
            let reason = if found.is_kept(graph) {
                Stored::Kept
            } else if found.has_bias_gradient() {
                Stored::Bias
            } else {
                Stored::Read
            };
            graph.stored_attention.push((reason, found.operands[0].shape.clone()));
        }
    }

    fn forward(
        &mut self,
        builder: &mut Builder,
        operands: &[View; 2],
        shape: &[Size],
        product: ValueId,
    ) -> Result<View, Stored> {
        let ([scores, values], dtype) = (operands, builder.dtype);
        let mut reader = Reader::new(&builder.graph, dtype);
        let weights = Weights::read(&mut reader, scores)
            .map_err(|why| if reader.met_kept { Stored::Kept } else { why })?;
        let evidence = reader.evidence;
        if weights.scores.operands.iter().any(|operand| builder.graph[operand].dtype != dtype)
            || !shape.starts_with(&scores.shape[..shape.len() - 1])
        {
            return Err(Stored::Operands);
        }
        let call = call(builder, &scores.shape, &weights, values);
        let (forward, output) = call.forward(builder, self.target)?;
        rely_on(&mut builder.graph, forward.value, evidence);
        let product = (builder.graph[product].operands[..] == weights.scores.operands).then_some(product);
        let operands = operands.clone();
        self.found.push(Found {
            operands,
            weights,
            call,
            forward,
            product,
            backwards: Vec::new(),
            gradients: 0,
        });
        Ok(output)
    }

    fn gradient(&mut self, builder: &mut Builder, operands: &[View; 2], shape: &[Size]) -> Option<View> {
        let mut reader = Reader::new(&builder.graph, builder.dtype);
        let fits = |found: &&mut Found| {
            let scores = &found.operands[0].shape;
            scores[..scores.len() - 2] == shape[..shape.len() - 2] && found.call.dtype == builder.dtype
        };
        let (gradient, found) = (self.found.iter_mut().rev().filter(fits))
            .find_map(|found| Some((reader.attempt(|reader| found.gradient(reader, operands))?, found)))?;
        let known =
            found.backwards.iter().find(|backward| reader.same(&backward.of_output, &gradient.of_output));
        let mut evidence = reader.evidence;
        let backward = match known {
            Some(backward) => backward.clone(),
            None => {
                let (kernel, results) =
                    found.call.backward(builder, self.target, &found.forward, &gradient.of_output).ok()?;
                let backward = Backward { of_output: gradient.of_output, kernel: kernel.value, results };
                found.backwards.push(backward.clone());
                backward
            }
        };
        found.gradients += 1;
        evidence.origins.push(builder.origin);
        rely_on(&mut builder.graph, backward.kernel, evidence);
        let result = &backward.results[gradient.operand];
        Some(if gradient.is_transposed { result.transposed() } else { result.clone() })
    }
}

/// The kernel for `weights` of this shape.
fn call(builder: &mut Builder, shape: &[Size], weights: &Weights, values: &View) -> AttentionCall {
    let (scores, [query, keys], dropout) =
        (&weights.scores, &weights.scores.operands, weights.dropout.as_ref());
    let biases = scores.biases.iter().map(|(bias, _)| bias.clone());
    let bias = biases.reduce(|sum, bias| {
        builder.with_dtype(DType::F32, |builder| builder.binary(Binary::Add, &sum, &bias))
    });
    let options = Attention {
        scale: Some(scores.scale as f32),
        cap: scores.cap.as_ref().map(|&(cap, _)| cap as f32),
        masks: scores.masks.len(),
        fill: Some(scores.fill),
        has_bias: bias.is_some(),
        masks_hide_bias: scores.masks_hide_bias() == Some(true),
        softmax: weights.softmax,
        threshold: dropout.map(|dropout| dropout.threshold),
        factor: Some(weights.factor as f32),
        ..Attention::default()
    };
    let (others, key) =
        (scores.masks.iter().cloned().chain(bias), dropout.map(|dropout| dropout.key.clone()));
    AttentionCall::new(builder, options, shape, [query, &keys.transposed(), values], others, key)
}

fn rely_on(graph: &mut Graph, kernel: ValueId, evidence: Evidence) {
    graph.guards.extend(evidence.scalars.into_iter().map(|place| (place, graph.scalars[place].to_bits())));
    if let Op::Attention(attention) = &mut graph.values[kernel].op {
        Arc::make_mut(attention).origins.extend(evidence.origins);
    }
}

impl Found {
    /// Whether an output of the scores' size is computed from the scores, other than a gradient.
    fn is_kept(&self, graph: &Graph) -> bool {
        let (Some(product), size) = (self.product, elements(&self.operands[0].shape)) else { return false };
        let mut descends = index_vec![false; graph.values.len()];
        for (id, value) in graph.values.iter_enumerated().skip(product.index()) {
            descends[id] =
                id == product || value.fusible_operands().iter().any(|operand| descends[operand.value]);
        }
        // A gradient comes after the forward kernel.
        let is_early = |value: ValueId| value < self.forward.value || self.backwards.is_empty();
        let outputs = graph.values.iter().filter(|value| matches!(value.op, Op::Output { .. }));
        let mut outputs = outputs.map(|output| output.operands[0].value);
        outputs.any(|value| descends[value] && is_early(value) && graph[value].elements() == size)
    }

    /// Whether the kernels give all three gradients, though the scores have a bias, whose gradient they lack.
    fn has_bias_gradient(&self) -> bool {
        self.gradients >= 3 && !self.weights.scores.biases.is_empty()
    }

    fn gradient(&self, reader: &mut Reader, [left, right]: &[View; 2]) -> Option<Gradient> {
        let ([query, keys], [weights, value]) = (&self.weights.scores.operands, &self.operands);
        if right.shape.last() == value.shape.last() && reader.same(&left.transposed(), weights) {
            return Some(Gradient { of_output: right.clone(), operand: 2, is_transposed: false });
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
            let of_output =
                reader.attempt(|reader| output_gradient(reader, &self.weights, value, &of_scores))?;
            Some(Gradient { of_output, operand, is_transposed })
        })
    }
}

/// If `view` comes from a softmax of a product of its size: that softmax's sum, and the product.
fn softmax_behind(graph: &Graph, view: &View) -> Option<(ValueId, ValueId)> {
    let size = elements(&view.shape);
    let is_sum = |value: &Value| {
        matches!((&value.op, &value.operands[..]), (Op::Reduce(Reduction::Sum), [terms])
            if elements(&terms.shape) == size && matches!(graph[terms].op, Op::Apply(Node::Unary(Unary::Exp, _))))
    };
    let sum = search(graph, view.value, is_sum)?;
    let product = search(graph, sum, |value| matches!(value.op, Op::Product { kind: Product::Matmul, .. }))?;
    (graph[product].elements() == size).then_some((sum, product))
}

/// The nearest wanted value that `start` is computed from, with no matmul between.
fn search(graph: &Graph, start: ValueId, is_wanted: impl Fn(&Value) -> bool) -> Option<ValueId> {
    let mut seen = vec![start];
    for place in 0..MAX_SEARCHED {
        let value = &graph[*seen.get(place)?];
        if is_wanted(value) {
            return Some(seen[place]);
        }
        for operand in value.fusible_operands() {
            if !graph[operand].is_virtual() && !seen.contains(&operand.value) {
                seen.push(operand.value);
            }
        }
    }
    None
}
