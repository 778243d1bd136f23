//! The epilogue as data.

use kerf_core::{
    DType,
    expr::{Graph, Node},
};
use std::sync::Arc;

/// The graph's first input. The epilogue's tensors follow it.
pub(super) const ACCUMULATOR: Node = Node::Input(0);

/// An expression graph over the accumulator, scalars and tensors, with one or more stored results.
///
/// It computes in f32. Conditions are numbers: a comparison gives 1 or 0, and anything but zero is true.
/// The graph is part of the kernel, while sizes, strides and the values of scalars are its arguments.
///
/// Where every float output has 16 bits, an NVIDIA GPU uses its approximate `exp`, `log`, `tanh`, `erf`,
/// square root and division, which err by less than the rounding to f16.
/// [`Builder::keep_full_precision`](crate::Builder::keep_full_precision) forbids that.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Epilogue {
    pub(crate) graph: Arc<Graph>,
    pub(super) full_precision: bool,
}

impl Epilogue {
    /// How many tensors it reads.
    pub fn inputs(&self) -> usize {
        self.graph.inputs - 1
    }

    /// How many scalars it takes.
    pub fn scalars(&self) -> usize {
        self.graph.scalars
    }

    /// How many tensors it writes.
    pub fn outputs(&self) -> usize {
        self.graph.outputs.len()
    }

    /// The value of each output for one element, computed in f64 and not yet rounded to its type.
    ///
    /// # Panics
    ///
    /// There are fewer `inputs` or `scalars` than the epilogue takes.
    pub fn evaluate(&self, accumulator: f64, inputs: &[f64], scalars: &[f32]) -> Vec<f64> {
        let outputs = self.evaluate_with_error((accumulator, 0.0), inputs, scalars, false);
        outputs.into_iter().map(|(value, _)| value).collect()
    }

    /// Each output with a bound on its error, given a bound on the accumulator's.
    pub(crate) fn evaluate_with_error(
        &self,
        accumulator: (f64, f64),
        inputs: &[f64],
        scalars: &[f32],
        approximate: bool,
    ) -> Vec<(f64, f64)> {
        let inputs: Vec<_> =
            [accumulator].into_iter().chain(inputs.iter().map(|&input| (input, 0.0))).collect();
        self.graph.interpret(&inputs, scalars, approximate)
    }

    /// Whether it stores the accumulator and does nothing else.
    pub(crate) fn is_identity(&self) -> bool {
        self.graph.nodes == [ACCUMULATOR] && self.graph.outputs == [0]
    }

    /// Whether hardware approximations are good enough for outputs of these types.
    pub(crate) fn tolerates_approximation(&self, mut outputs: impl Iterator<Item = DType>) -> bool {
        !self.full_precision && outputs.all(|dtype| dtype.is_half() || !dtype.is_float())
    }

    /// Roughly how many instructions one element takes, for the cost model.
    pub(crate) fn instructions(&self) -> usize {
        self.graph.nodes.iter().filter(|&&node| node != ACCUMULATOR).map(|node| node.instructions()).sum()
    }
}
