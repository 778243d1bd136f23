//! Finding the tensors that may lie between attention's two matmuls. Flash kernels store none of them, so a recipe has the
//! first matmul and the softmax's reductions too. A wrong guess costs time, and leaves them unrounded as in fused attention.

use crate::{
    operation::{Function, Meaning, ViewKind},
    trace::Trace,
};
use burn_ir::TensorId;
use kerf_compiler::ops::Fold;
use kerf_core::expr::Unary;
use kerf_nn::attention::MAX_HEAD_SIZE;
use std::collections::HashMap;

/// For each such tensor, the position of the second matmul.
pub fn scores(trace: &Trace, extents: &[usize]) -> HashMap<TensorId, usize> {
    // For each tensor, the latest matmul that it comes of. For each matmul, its elements, and what has followed it.
    let (mut sources, mut products) = (HashMap::<TensorId, usize>::new(), HashMap::<usize, Product>::new());
    let elements = |shape: &[usize]| {
        shape.iter().fold(1usize, |count, &relative| count.saturating_mul(extents[relative]))
    };
    for (position, (operation, meaning)) in trace.operations.iter().zip(&trace.meanings).enumerate() {
        let source = operation.inputs().filter_map(|input| sources.get(&input.id).copied()).max();
        let product = source.and_then(|source| products.get_mut(&source));
        match (meaning, product) {
            (Meaning::Matmul(matmul), _) => {
                let first = sources.get(&matmul.lhs.id).and_then(|source| products.get_mut(source));
                let rank = matmul.lhs.shape.len();
                if let Some(first) = first.filter(|first| first.has_softmax) {
                    first.second.get_or_insert(position);
                } else if rank > 2 && extents[matmul.lhs.shape[rank - 1]] <= MAX_HEAD_SIZE {
                    sources.insert(matmul.out.id, position);
                    products.insert(
                        position,
                        Product { elements: elements(&matmul.out.shape), ..Product::default() },
                    );
                }
                continue;
            }
            (Meaning::Reduce(reduce), Some(product))
                if reduce.axes == Some(vec![reduce.input.shape.len() - 1]) =>
            {
                product.has_maximum |= reduce.fold == Fold::Max;
            }
            (Meaning::ElementWise(step), Some(product)) if elements(&step.out.shape) <= product.elements => {
                product.has_softmax |= product.has_maximum && step.function == Function::Unary(Unary::Exp);
            }
            (Meaning::View(view), Some(_)) if matches!(view.kind, ViewKind::Reshape | ViewKind::Expand) => {}
            _ => continue,
        }
        sources.extend(operation.outputs().filter_map(|output| Some((output.id, source?))));
    }
    sources.into_iter().filter_map(|(id, source)| Some((id, products[&source].second?))).collect()
}

#[derive(Default)]
struct Product {
    elements: usize,
    /// Whether the maximum of its rows was taken, and whether an exponential came after that.
    has_maximum: bool,
    has_softmax: bool,
    second: Option<usize>,
}
