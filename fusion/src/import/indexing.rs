//! The values of gathers, scatters, pools and their kin.

use super::importer::{Importer, dtype};
use crate::operation::{Function, Indexing, Pool, PoolKind};
use burn_ir::{PadModeIr, TensorIr, TensorStatus};
use burn_std::IndexingUpdateOp;
use kerf_compiler::{
    ir::{Builder, Shape, Size, View},
    ops::{
        self, index,
        pool::{self, Windows},
        scatter::{self, Update},
        slice::{self, Padding},
    },
};
use kerf_nn::Reduction;

impl Importer<'_> {
    /// `None` if it is too large for Kerf's indices.
    pub(super) fn indexing(&mut self, indexing: &Indexing) -> Option<()> {
        match indexing {
            Indexing::Cat(op) => {
                let pieces = Vec::from_iter(op.tensors.iter().map(|piece| self.view(piece)));
                self.make(&op.out, [], |builder, [], _| Some(slice::cat(builder, &pieces, op.dim)))
            }
            Indexing::Flip(op) => {
                self.make(&op.out, [&op.input], |builder, [x], _| Some(index::flip(builder, &x, &op.axes)))
            }
            Indexing::Pad(op) => {
                let padding = match op.mode {
                    PadModeIr::Constant(_) => {
                        Padding::Fill(self.scalar(0, Function::Full, &op.out, &self.sizes.shape(&op.out)))
                    }
                    PadModeIr::Reflect => Padding::Reflect,
                    PadModeIr::Edge => Padding::Edge,
                };
                let before = Shape::from_iter(op.padding.iter().map(|&(before, _)| Size::new(before)));
                self.make(&op.out, [&op.input], |builder, [x], shape| {
                    Some(slice::pad(builder, &x, &before, shape, &padding))
                })
            }
            Indexing::SliceAssign(op, _) => {
                let (spans, reversed) = self.spans(op.out.shape.len());
                self.make(&op.out, [&op.tensor, &op.value], |builder, [base, piece], _| {
                    let piece = index::flip(builder, &piece, &reversed);
                    Some(slice::assign(
                        builder,
                        &base,
                        &piece,
                        &spans,
                        op.tensor.status == TensorStatus::ReadWrite,
                    ))
                })
            }
            Indexing::Select(op) => {
                self.make(&op.out, [&op.tensor, &op.indices], |builder, [x, indices], shape| {
                    Some(index::gather(builder, &x, &index::along(&indices, shape, op.dim), op.dim))
                })
            }
            Indexing::Gather(op) => {
                self.make(&op.out, [&op.tensor, &op.indices], |builder, [x, indices], _| {
                    Some(index::gather(builder, &x, &indices, op.dim))
                })
            }
            Indexing::GatherNd(op) => {
                self.make(&op.out, [&op.data, &op.indices], |builder, [x, indices], shape| {
                    Some(index::gather_nd(builder, &x, &indices, shape))
                })
            }
            Indexing::SelectAssign(op) => {
                self.make(&op.out, [&op.tensor, &op.indices, &op.value], |builder, [x, indices, terms], _| {
                    let index = index::along(&indices, &terms.shape, op.dim);
                    in_place(builder, op.update, &op.tensor, [&x, &terms, &index], op.dim).or_else(|| {
                        scatter::rows(builder, update(op.update, &op.out), &x, &indices, &terms, op.dim)
                    })
                })
            }
            Indexing::Scatter(op) => {
                self.make(&op.out, [&op.tensor, &op.indices, &op.value], |builder, [x, indices, terms], _| {
                    in_place(builder, op.update, &op.tensor, [&x, &terms, &indices], op.dim).or_else(|| {
                        scatter::each(builder, update(op.update, &op.out), &x, &indices, &terms, op.dim)
                    })
                })
            }
            Indexing::ScatterNd(op) => {
                self.make(&op.out, [&op.data, &op.indices, &op.values], |builder, [x, indices, terms], _| {
                    scatter::nd(builder, update(op.reduction, &op.out), &x, &indices, &terms)
                })
            }
            Indexing::Scan(reduction, op) => self.make(&op.out, [&op.input], |builder, [x], _| {
                Some(ops::scan(builder, *reduction, &x, op.axis))
            }),
            Indexing::Top { input, axis, values, indices } => {
                let (x, count) =
                    (self.view(input), self.sizes.shape(values.as_ref().or(indices.as_ref())?)[*axis]);
                self.builder.dtype = dtype(input);
                let places = ops::top_indices(&mut self.builder, &x, dtype(input), *axis, count)?;
                values.iter().for_each(|values| {
                    _ = self.define(values, |builder, _| index::gather(builder, &x, &places, *axis))
                });
                indices.iter().for_each(|indices| _ = self.define(indices, |_, _| places.clone()));
                Some(())
            }
            Indexing::Pool(pool) => self.pool(pool),
        }
    }

    /// Makes `out` what `lower` returns of the views of `inputs`, if that is anything.
    fn make<const N: usize>(
        &mut self,
        out: &TensorIr,
        inputs: [&TensorIr; N],
        lower: impl FnOnce(&mut Builder, [View; N], &Shape) -> Option<View>,
    ) -> Option<()> {
        self.builder.dtype = dtype(out);
        let views = inputs.map(|input| self.view(input));
        let view = lower(&mut self.builder, views, &self.sizes.shape(out))?;
        self.define(out, |_, _| view);
        Some(())
    }

    fn pool(&mut self, Pool { kind, sliding, input, out, indices, is_backward }: &Pool) -> Option<()> {
        let [large, small] =
            if *is_backward { [out, input] } else { [input, out] }.map(|tensor| self.sizes.shape(tensor));
        let lengths = Vec::from_iter((2..large.len()).map(|axis| [large[axis], small[axis]]));
        let slide = |counts_padding| {
            lengths
                .iter()
                .zip(sliding)
                .map(|(&lengths, &sliding)| Windows::sliding(lengths, sliding, counts_padding))
                .collect()
        };
        let windows: Vec<_> = match *kind {
            PoolKind::Max => slide(false),
            PoolKind::Average { counts_padding } => slide(counts_padding),
            PoolKind::Adaptive => Windows::adaptive(&lengths),
            PoolKind::Nearest { is_centred } => {
                lengths.iter().map(|&lengths| Windows::nearest(lengths, is_centred)).collect()
            }
            PoolKind::Filter(_) => Vec::new(),
        };
        Windows::fit(&windows).then_some(())?;
        let winners = indices.as_ref().filter(|_| *is_backward).map(|indices| self.view(indices));
        self.make(out, [input], |builder, [x], shape| match (kind, is_backward) {
            (PoolKind::Filter(filter), false) => filter.forward(builder, &x, shape),
            (PoolKind::Filter(filter), true) => filter.backward(builder, &x, shape),
            (PoolKind::Max, false) => Some(pool::max(builder, &x, &windows, shape)),
            (PoolKind::Max, true) => Some(pool::max_backward(builder, &x, &winners?, &windows, shape)),
            (_, false) => Some(pool::average(builder, &x, &windows, shape)),
            (_, true) => Some(pool::average_backward(builder, &x, &windows, shape)),
        })?;
        if let (Some(indices), false) = (indices, is_backward) {
            let [x, max] = [input, out].map(|tensor| self.view(tensor));
            self.define(indices, |builder, _| pool::max_indices(builder, &x, &windows, &max));
        }
        Some(())
    }
}

/// A write to one place of a tensor that the program gives up, as a cache of keys gets.
fn in_place(
    builder: &mut Builder,
    update: IndexingUpdateOp,
    tensor: &TensorIr,
    [x, piece, index]: [&View; 3],
    axis: usize,
) -> Option<View> {
    (update == IndexingUpdateOp::Assign && tensor.status == TensorStatus::ReadWrite).then_some(())?;
    slice::assign_at(builder, x, piece, index, axis)
}

/// Adding Bools is an `or`.
fn update(update: IndexingUpdateOp, out: &TensorIr) -> Update {
    match update {
        IndexingUpdateOp::Assign => None,
        IndexingUpdateOp::Add if !out.dtype.is_bool() => Some(Reduction::Sum),
        IndexingUpdateOp::Add | IndexingUpdateOp::Max => Some(Reduction::Max),
        IndexingUpdateOp::Mul => Some(Reduction::Product),
        IndexingUpdateOp::Min => Some(Reduction::Min),
    }
}
