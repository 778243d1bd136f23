//! Trying each matmul as a part of attention.

use super::{
    backward::output_gradient,
    call::Call,
    forward::Weights,
    reader::{Evidence, Reader},
};
use crate::{
    coverage::Target,
    graph::{Graph, Source, View, values::Values},
    reason::Stored,
    strides::elements,
};
use burn_ir::AttentionOptionsIr;
use kerf_core::expr::{Node, Unary};
use kerf_nn::Reduction;
use std::collections::HashSet;

/// The most values that are searched for a softmax, behind a matmul that is not fused.
const MAX_SEARCHED: usize = 32;

pub struct Finder<'a> {
    target: &'a Target,
    /// This call's.
    scalars: &'a [f32],
    found: Vec<Found>,
    /// The sums of the softmaxes that have been met.
    met: HashSet<usize>,
}

struct Found {
    /// The operands of its second matmul, and what the first of them is.
    operands: [View; 2],
    weights: Weights,
    call: Call,
    /// The values of its forward kernel and of its first matmul.
    forward: usize,
    product: Option<usize>,
    /// For each gradient of its output: that, the kernel's value, and the gradients of query, key and value.
    backwards: Vec<(View, usize, [View; 3])>,
    /// The matmuls that those have replaced.
    gradients: usize,
}

/// A matmul that gives one of the three gradients.
struct Gradient {
    of_output: View,
    operand: usize,
    is_transposed: bool,
}

impl<'a> Finder<'a> {
    pub fn new(target: &'a Target, scalars: &'a [f32]) -> Self {
        Self { target, scalars, found: Vec::new(), met: HashSet::new() }
    }

    /// The product of `operands`, which has `shape`, if it is a result of attention.
    pub fn matmul(&mut self, values: &mut Values, operands: &[View; 2], shape: &[usize]) -> Option<View> {
        self.gradient(values, operands, shape).or_else(|| {
            let (sum, product) = softmax_behind(&values.graph, &operands[0])?;
            let outcome = self.forward(values, operands, shape, product);
            let is_new = !is_gradient_of(&values.graph, operands, product) && self.met.insert(sum);
            if let (true, Err(why)) = (is_new, &outcome) {
                values.graph.stored_attention.push((why.clone(), operands[0].shape.clone()));
            }
            outcome.ok()
        })
    }

    /// The result of Burn's own operation, whose scores have `shape`.
    pub fn operation(
        &self,
        values: &mut Values,
        shape: &[usize],
        operands: &[View; 3],
        mask_and_bias: [Option<View>; 2],
        options: &AttentionOptionsIr,
    ) -> Result<View, Stored> {
        let call = Call::of_operation(values, self.target, shape, operands, mask_and_bias, options);
        Ok(call.forward(values, self.target)?.1)
    }

    /// Notes the scores that something still reads.
    pub fn finish(self, graph: &mut Graph) {
        let is_needed = if self.found.is_empty() { Vec::new() } else { graph.needed() };
        let stored =
            self.found.iter().filter(|found| found.product.is_some_and(|product| is_needed[product]));
        let cause = |found: &Found| {
            let reason = if found.is_kept(graph) {
                Stored::Kept
            } else if found.has_bias_gradient() {
                Stored::Bias
            } else {
                Stored::Read
            };
            (reason, found.operands[0].shape.clone())
        };
        let causes: Vec<_> = stored.map(cause).collect();
        graph.stored_attention.extend(causes);
    }

    fn forward(
        &mut self,
        values: &mut Values,
        operands: &[View; 2],
        shape: &[usize],
        product: usize,
    ) -> Result<View, Stored> {
        let ([scores, value], dtype) = (operands, values.dtype);
        let mut reader = Reader::new(&values.graph, self.scalars, dtype);
        let weights = Weights::read(&mut reader, scores)
            .map_err(|why| if reader.met_kept { Stored::Kept } else { why })?;
        let evidence = reader.evidence;
        let has_its_type = |operand: &View| values.graph.values[operand.value].dtype == dtype;
        if !weights.scores.operands.iter().all(has_its_type)
            || !shape.starts_with(&scores.shape[..shape.len() - 1])
        {
            return Err(Stored::Operands);
        }
        let call = Call::of_weights(values, self.target, &scores.shape, &weights, value);
        let (forward, output) = call.forward(values, self.target)?;
        self.rely_on(&mut values.graph, forward, evidence);
        let is_its = matches!(&values.graph.values[product].source,
            Source::Matmul { operands, .. } if *operands == weights.scores.operands);
        let (operands, product) = (operands.clone(), is_its.then_some(product));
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

    fn gradient(&mut self, values: &mut Values, operands: &[View; 2], shape: &[usize]) -> Option<View> {
        let mut reader = Reader::new(&values.graph, self.scalars, values.dtype);
        let (index, gradient) = self.found.iter().enumerate().rev().find_map(|(index, found)| {
            let batch = &found.operands[0].shape[..found.operands[0].shape.len() - 2];
            (*batch == shape[..shape.len() - 2] && found.call.dtype == values.dtype).then_some(())?;
            Some((index, reader.attempt(|reader| found.gradient(reader, operands))?))
        })?;
        let found = &mut self.found[index];
        let known = found.backwards.iter().position(|(own, ..)| reader.same(own, &gradient.of_output));
        let mut evidence = reader.evidence;
        if known.is_none() {
            let (kernel, results) =
                found.call.backward(values, self.target, found.forward, &gradient.of_output).ok()?;
            found.backwards.push((gradient.of_output, kernel, results));
        }
        let (_, kernel, results) = found.backwards[known.unwrap_or(found.backwards.len() - 1)].clone();
        found.gradients += 1;
        evidence.origins.push(values.origin);
        self.rely_on(&mut values.graph, kernel, evidence);
        let result = &results[gradient.operand];
        Some(if gradient.is_transposed { result.transposed() } else { result.clone() })
    }

    fn rely_on(&self, graph: &mut Graph, kernel: usize, evidence: Evidence) {
        graph
            .assumed
            .extend(evidence.scalars.into_iter().map(|place| (place, self.scalars[place].to_bits())));
        if let Source::Attention(fused) = &mut graph.values[kernel].source {
            fused.origins.extend(evidence.origins);
        }
    }
}

impl Found {
    /// Whether a tensor of the scores' size that comes of them outlives the window.
    fn is_kept(&self, graph: &Graph) -> bool {
        let (Some(product), size) = (self.product, elements(&self.operands[0].shape)) else { return false };
        let mut descends = vec![false; graph.values.len()];
        descends[product] = true;
        for (index, value) in graph.values.iter().enumerate().skip(product + 1) {
            descends[index] = value.operands().iter().any(|operand| descends[operand.value]);
        }
        // A gradient comes after the forward kernel.
        let is_early = |value: usize| value < self.forward || self.backwards.is_empty();
        let mut results = graph.results.iter().map(|result| result.value);
        results.any(|value| descends[value] && is_early(value) && graph.values[value].elements() == size)
    }

    /// Whether the kernels give all three gradients, though the scores have a bias, whose own gradient they lack.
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
            (of_scores.shape == weights.shape && reader.same(&other, expected)).then_some(())?;
            let of_output =
                reader.attempt(|reader| output_gradient(reader, &self.weights, value, &of_scores))?;
            Some(Gradient { of_output, operand, is_transposed })
        })
    }
}

/// Whether a matmul of `operands` has one of those of `product`, as a gradient does. A classifier's follows a softmax too.
fn is_gradient_of(graph: &Graph, operands: &[View; 2], product: usize) -> bool {
    matches!(&graph.values[product].source, Source::Matmul { operands: own, .. } if own[1].transposed() == operands[1])
}

/// If `view` comes from a softmax of a product of its size: the values of that softmax's sum, and of the product.
fn softmax_behind(graph: &Graph, view: &View) -> Option<(usize, usize)> {
    let size = elements(&view.shape);
    let is_exponential = |terms: &View| {
        let source = &graph.values[terms.value].source;
        elements(&terms.shape) == size
            && matches!(source, Source::Apply { node: Node::Unary(Unary::Exp, _), .. })
    };
    let sum = search(
        graph,
        view.value,
        |source| matches!(source, Source::Reduce(Reduction::Sum, terms) if is_exponential(terms)),
    )?;
    let product = search(graph, sum, |source| matches!(source, Source::Matmul { .. }))?;
    (graph.values[product].elements() == size).then_some((sum, product))
}

/// The nearest value of the kind that `start` is computed from, with no matmul between.
fn search(graph: &Graph, start: usize, is_it: impl Fn(&Source) -> bool) -> Option<usize> {
    let mut seen = vec![start];
    for place in 0..MAX_SEARCHED {
        let value = &graph.values[*seen.get(place)?];
        if is_it(&value.source) {
            return Some(seen[place]);
        }
        for operand in value.operands().iter().map(|operand| operand.value) {
            if !graph.values[operand].is_virtual() && !seen.contains(&operand) {
                seen.push(operand);
            }
        }
    }
    None
}
