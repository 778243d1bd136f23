//! The steps of a random graph that index.

use super::random::Generator;
use crate::{
    ir::{Shape, Size, Span, View},
    ops::{
        self, Fold, index,
        interpolate::Filter,
        pool::{self, Windows},
        scatter,
        slice::{self, Padding},
    },
};
use kerf_core::{DType, expr::Binary};
use kerf_nn::Reduction;
use rand::{RngExt, seq::IndexedRandom};

impl Generator {
    /// Places along an axis of `extent`, which are computed. With `strays`, some lie outside it.
    fn indices(&mut self, shape: &[Size], extent: Size, strays: bool) -> View {
        let (bits, axis) = (self.part(self.bits.clone(), shape), self.below(shape.len()));
        let builder = &mut self.writer.builder;
        let (position, scaled) =
            (builder.position(shape, axis), builder.with_size(Binary::Mul, &bits, extent / 2));
        let sum = builder.binary(Binary::Add, &position, &scaled);
        builder.with_size(
            if strays { Binary::Sub } else { Binary::Min },
            &sum,
            if strays { Size::ONE } else { extent - 1 },
        )
    }

    pub fn indexed(&mut self, x: &View, axis: usize) -> View {
        let (mut shape, kind, extent) = (x.shape.clone(), self.below(8), x.shape[axis]);
        shape[axis] = if kind == 0 {
            Size::ONE
        } else {
            *[Size::ONE, Size::new(2), self.extent()].choose(&mut self.random).unwrap()
        };
        let (indices, line, terms) = (
            self.indices(&shape, extent, kind > 0),
            self.indices(&shape[axis..=axis], extent, true),
            self.like(&shape),
        );
        let update = *[None, Some(Reduction::Sum), Some(Reduction::Max)].choose(&mut self.random).unwrap();
        let builder = &mut self.writer.builder;
        match kind {
            0 => {
                let zeros = builder.constant(0.0, &x.shape);
                let scattered =
                    scatter::each(builder, Some(Reduction::Sum), &zeros, &indices, &terms, axis).unwrap();
                let total = self.writer.fold(Fold::Sum, &scattered, &[axis]);
                self.writer.binary(Binary::Mul, x, &total)
            }
            1 => index::gather(builder, x, &indices, axis),
            2 => index::gather(builder, x, &index::along(&line, &shape, axis), axis),
            3 => scatter::each(builder, update, x, &indices, &terms, axis).unwrap(),
            4 => scatter::rows(builder, update, x, &line, &terms, axis).unwrap(),
            5 => ops::scan(builder, update.unwrap_or(Reduction::Min), x, axis),
            6 => index::flip(builder, x, &[axis, 0]),
            _ => {
                let places =
                    ops::top_indices(builder, x, builder.dtype, axis, shape[axis].min(extent)).unwrap();
                index::gather(builder, x, &places, axis)
            }
        }
    }

    pub fn pieces(&mut self, x: &View, axis: usize) -> View {
        match self.below(4) {
            0 => {
                let mut pieces = vec![x.clone()];
                for _ in 0..*[1, 1, 2, 4].choose(&mut self.random).unwrap() {
                    let length = *[x.shape[axis], Size::ONE, self.extent()].choose(&mut self.random).unwrap();
                    pieces.push(self.like(&x.clone().repeat(axis, length).shape));
                }
                slice::cat(&mut self.writer.builder, &pieces, axis)
            }
            1 => {
                let before = Shape::from_iter(
                    x.shape.iter().map(|&extent| Size::new(self.below(if extent > 1 { 2 } else { 1 }))),
                );
                let shape = Shape::from_iter(
                    x.shape.iter().zip(&before).map(|(&extent, &before)| extent + before * 2),
                );
                let paddings =
                    [Padding::Fill(self.writer.scalar(0.5, &shape)), Padding::Reflect, Padding::Edge];
                slice::pad(
                    &mut self.writer.builder,
                    x,
                    &before,
                    &shape,
                    paddings.choose(&mut self.random).unwrap(),
                )
            }
            2 => {
                let zeros = self.writer.builder.constant(0.0, &x.shape);
                let [first, second] = [(); 2].map(|()| self.assigned(&zeros, axis));
                self.writer.binary(Binary::Add, &first, &second)
            }
            _ => {
                let once = self.assigned(x, axis);
                if self.random.random() { once } else { self.assigned(&once, axis) }
            }
        }
    }

    fn assigned(&mut self, base: &View, axis: usize) -> View {
        let (mut spans, mut shape) =
            (vec![Span { start: Size::ZERO, step: 1 }; base.shape.len()], base.shape.clone());
        for axis in [axis, if self.below(4) == 0 { 0 } else { axis }] {
            spans[axis] =
                Span { start: self.size_below(base.shape[axis]), step: 1 + usize::from(self.below(4) == 0) };
            shape[axis] =
                self.size_below((base.shape[axis] - spans[axis].start).div_ceil(spans[axis].step)) + 1;
        }
        let piece = self.like(&shape);
        slice::assign(&mut self.writer.builder, base, &piece, &spans, true)
    }

    /// Over the last two axes, and perhaps back again.
    pub fn pool(&mut self, x: &View) -> View {
        let (mut shape, rank, kind, size) =
            (x.shape.clone(), x.shape.len(), self.below(4), 2 + self.below(3));
        let along = |axis: usize| {
            shape[axis] = if kind < 2 {
                (x.shape[axis] + size / 2 * 2 - size) / 2 + 1
            } else {
                *[x.shape[axis] * 2, Size::new(1 + self.below(5))].choose(&mut self.random).unwrap()
            };
            [x.shape[axis], shape[axis]]
        };
        let (lengths, filter) =
            ([rank - 2, rank - 1].map(along), Filter { is_cubic: size == 2, aligns_corners: size == 3 });
        let windows = match kind {
            0 | 1 => lengths.map(|lengths| Windows::sliding(lengths, [size, 2, size / 2, 1], false)).to_vec(),
            2 => Windows::adaptive(&lengths),
            _ => Vec::new(),
        };
        let (builder, goes_back) = (&mut self.writer.builder, self.random.random());
        let pooled = match kind {
            0 => pool::max(builder, x, &windows, &shape),
            3 => filter.forward(builder, x, &shape).unwrap(),
            _ => pool::average(builder, x, &windows, &shape),
        };
        match (kind, goes_back) {
            (_, false) => pooled,
            (0, _) => {
                let winners = builder
                    .with_dtype(DType::I32, |builder| pool::max_indices(builder, x, &windows, &pooled));
                pool::max_backward(builder, &pooled, &winners, &windows, &x.shape)
            }
            (3, _) => filter.backward(builder, &pooled, &x.shape).unwrap(),
            _ => pool::average_backward(builder, &pooled, &windows, &x.shape),
        }
    }
}
