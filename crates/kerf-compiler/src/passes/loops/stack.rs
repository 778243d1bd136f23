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

/// The stacks that one rewrite has made, by their [upright] pieces.
#[derive(Default)]
pub struct Stacks(HashMap<Vec<View>, View>);

impl Stacks {
    /// `pieces` are old views of one shape and type.
    pub fn of(&mut self, rewriter: &mut Rewriter, pieces: &[View]) -> View {
        let ((pieces, swaps), dtype) = (upright(pieces), rewriter.old[&pieces[0]].dtype);
        let stack = self.0.entry(pieces).or_insert_with_key(|pieces| {
            let pieces = Vec::from_iter(pieces.iter().map(|piece| rewriter.follow(piece).stack(0, 1)));
            rewriter.new.with_dtype(dtype, |builder| {
                let stack = flattened(builder, &pieces, 0);
                builder.storable(&stack, dtype)
            })
        });
        if swaps { stack.transposed() } else { stack.clone() }
    }
}
