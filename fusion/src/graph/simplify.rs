//! Rewrites that need to know all of a value's readers. [`values`](super::values) makes those that do not.

use super::{Graph, Source};
use kerf_core::DType;
use kerf_nn::Reduction;

/// A product that is only ever summed over batch axes, as a weight's gradient is, becomes one GEMM with a longer K.
pub fn simplify(mut graph: Graph) -> Graph {
    let mut readers = vec![0; graph.values.len()];
    graph.results.iter().for_each(|result| readers[result.value] += 1);
    for (value, _) in graph.values.iter().zip(graph.needed()).filter(|(_, is_needed)| *is_needed) {
        let operands = value.operands().iter().map(|operand| operand.value);
        operands.chain(value.buffers()).for_each(|read| readers[read] += 1);
    }
    for index in 0..graph.values.len() {
        let sum = &graph.values[index];
        let Source::Reduce(Reduction::Sum, terms) = &sum.source else { continue };
        let product = &graph.values[terms.value];
        if matches!(product.source, Source::Matmul { .. })
            && (readers[terms.value], terms) == (1, &graph.whole(terms.value))
            && sum.shape.ends_with(&product.shape[product.shape.len() - 2..])
            && sum.dtype.accumulator() == DType::F32
        {
            graph.values[index].source = product.source.clone();
        }
    }
    graph
}
