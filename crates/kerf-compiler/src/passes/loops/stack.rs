//! Like tensors along a new first axis.

use crate::{
    ir::{Op, Product, Rewriter, Value, View, strides::hinted_elements},
    passes::cats::flattened,
};
use std::collections::HashMap;

/// Fewer repeats are no loop, and gain less than their stacks cost.
pub const MIN_STEPS: usize = 8;
/// A kernel with more elements takes longer than its launch.
pub const SMALL: usize = 1 << 20;
/// A stack and what is made of it stay well inside a GEMM's limits.
pub const MAX_STACKED: usize = 1 << 29;
const MAX_RANK: usize = 3;

/// Whether a GEMM takes stacks of its operands.
pub fn is_stackable_product(value: &Value) -> bool {
    matches!(value.op, Op::Product { kind: Product::Matmul, .. })
        && value.dtype.is_float()
        && value.shape.len() <= MAX_RANK
}

pub fn elements(view: &View) -> usize {
    hinted_elements(&view.shape)
}

/// Old views in the order of their memory, and whether that swaps their last two axes.
pub fn upright(pieces: &[View]) -> (Vec<View>, bool) {
    let is_swapped = |piece: &View| matches!(piece.map.strides[..], [.., rows, columns] if rows.hint() == 1 && columns.hint() > 1);
    let swaps = pieces.iter().any(is_swapped);
    (pieces.iter().map(|piece| if swaps { piece.transposed() } else { piece.clone() }).collect(), swaps)
}

/// The stacks that one rewrite has made, by their [upright] pieces and by whether those lie side by side.
#[derive(Default)]
pub struct Stacks(HashMap<(Vec<View>, bool), View>);

impl Stacks {
    /// `pieces` are old views of one shape and type. If a product sums over the stack, `depth` is their axis of K. They then
    /// follow each other along that, so that the GEMM has one long K without a copy.
    pub fn of(&mut self, rewriter: &mut Rewriter, pieces: &[View], depth: Option<usize>) -> View {
        let ((pieces, swaps), dtype) = (upright(pieces), rewriter.old[&pieces[0]].dtype);
        let rank = pieces[0].shape.len();
        let is_beside = depth.is_some_and(|depth| (depth + 1 == rank) != swaps);
        let stack = self.0.entry((pieces, is_beside)).or_insert_with_key(|(pieces, _)| {
            let axis = if is_beside { rank - 1 } else { 0 };
            let pieces = Vec::from_iter(pieces.iter().map(|piece| rewriter.follow(piece).stack(axis, 1)));
            let stack = rewriter.new.with_dtype(dtype, |builder| {
                let stack = flattened(builder, &pieces, axis);
                builder.storable(&stack, dtype)
            });
            stack
                .permute(&Vec::from_iter([axis].into_iter().chain((0..=rank).filter(|&other| other != axis))))
        });
        if swaps { stack.transposed() } else { stack.clone() }
    }
}
