//! The values of all operations but products.

use super::{
    element_wise,
    importer::{Importer, dtype},
};
use crate::{
    operation::{self, ElementWise, Function, Meaning, Reduce, ViewKind, is_computed, is_integer},
    trace::{Form, places_of},
};
use burn_ir::TensorIr;
use kerf_compiler::{
    ir::{Scalar, Size, Span, View},
    ops::{self, index::flip},
};
use kerf_core::{DType, Dims, expr::Binary};

impl Importer<'_> {
    /// Adds the values of an operation, unless Burn had better run it.
    pub(super) fn operation(&mut self, meaning: &Meaning) -> Option<()> {
        match meaning {
            Meaning::ElementWise(operation) => self.element_wise(operation),
            Meaning::Reduce(reduce) => self.reduce(reduce),
            // Kerf could not copy a tensor of another type exactly, and Burn launches nothing for most views.
            Meaning::View(view) if is_computed(view.out.dtype) => self.view_operation(view),
            Meaning::Indexing(indexing) => self.indexing(indexing)?,
            Meaning::Update(update) => self.update(update),
            Meaning::Random(out, distribution) => self.random(out, *distribution)?,
            _ => return None,
        }
        Some(())
    }

    /// Scalar number `number` of the present operation, which `function` applies to a tensor like `tensor`.
    pub(super) fn scalar(
        &mut self,
        number: usize,
        function: Function,
        tensor: &TensorIr,
        shape: &[Size],
    ) -> View {
        let (form, first) = self.form();
        let (place, dtype) = (first + number * places_of(tensor.dtype), dtype(tensor));
        if is_integer(tensor.dtype) {
            let wide = self.builder.with_dtype(dtype.accumulator(), |builder| {
                builder.scalar(Scalar::GivenInteger { place }, shape)
            });
            return if function == Function::Arithmetic(Binary::Pow) {
                wide
            } else {
                self.builder.convert(&wide, dtype)
            };
        }
        // Arithmetic gets its scalar with all the bits of an f32.
        let dtype = if matches!(function, Function::Arithmetic(_)) { DType::F32 } else { dtype };
        let scalar = Scalar::Given { place, is_subnormal: form == Form::Subnormal };
        self.builder.with_dtype(dtype, |builder| builder.scalar(scalar, shape))
    }

    fn element_wise(&mut self, ElementWise { function, tensors, scalars, out, .. }: &ElementWise) {
        let (first, shape) = (tensors.first().unwrap_or(out), self.sizes.shape(out));
        let mut arguments = Vec::new();
        for tensor in tensors {
            let (view, is_other) =
                (self.view(tensor).expand(&shape), is_integer(tensor.dtype) && tensor.dtype != first.dtype);
            arguments.push(if is_other { self.builder.convert(&view, dtype(first)) } else { view });
        }
        arguments.extend((0..scalars.len()).map(|number| self.scalar(number, *function, first, &shape)));
        let form = match self.form().0 {
            // On other devices, Burn's power of minus infinity is NaN.
            Form::InverseRoot if self.target.device.sm.is_none() => Form::Plain,
            form => form,
        };
        self.define(out, |builder, shape| match *function {
            Function::Constant(value) if is_integer(out.dtype) => {
                builder.integer(dtype(out), value as i64, shape)
            }
            function => element_wise::lower(builder, (function, form), &arguments, dtype(first), shape),
        });
    }

    fn reduce(&mut self, reduce: &Reduce) {
        let (x, mut shape) = (self.view(&reduce.input), self.sizes.shape(&reduce.input));
        let searched = reduce.index.as_ref().zip(reduce.axes.as_ref().map(|axes| axes[0]));
        match &reduce.axes {
            Some(axes) => axes.iter().for_each(|&axis| shape[axis] = Size::ONE),
            None => shape.fill(Size::ONE),
        }
        self.builder.dtype = dtype(reduce.out.as_ref().unwrap_or(&reduce.input));
        let folded = ops::fold(&mut self.builder, reduce.fold, &x, dtype(&reduce.input), &shape);
        if let Some(out) = &reduce.out {
            self.define(out, |builder, shape| builder.reshape(&folded, shape));
        }
        if let Some((index, axis)) = searched {
            self.define(index, |builder, _| ops::index_of(builder, &x, &folded, axis));
        }
    }

    /// Where the present operation's ranges put a piece in a tensor of `rank`, and the axes along which it runs backwards.
    pub(super) fn spans(&self, rank: usize) -> (Vec<Span>, Dims) {
        let (mut spans, mut reversed) = (vec![Span { start: Size::ZERO, step: 1 }; rank], Dims::new());
        for (axis, place) in self.trace.ranges_at(self.builder.origin).enumerate() {
            let step = self.sizes.key.steps[place];
            spans[axis] = Span { start: self.sizes.starts[place], step: step.unsigned_abs() };
            reversed.extend((step < 0).then_some(axis));
        }
        (spans, reversed)
    }

    fn view_operation(&mut self, operation: &operation::View) {
        let (spans, reversed) = self.spans(operation.input.shape.len());
        let (x, input) = (self.view(&operation.input), &self.entries[&operation.input.id]);
        let base = input.base.or(Some(operation.input.id));
        let is_expanded = match operation.kind {
            ViewKind::Expand => true,
            ViewKind::Permute(_) => input.is_expanded,
            _ => false,
        };
        let entry = self.define(&operation.out, |builder, shape| match &operation.kind {
            ViewKind::Reshape => builder.reshape(&x, shape),
            ViewKind::Permute(axes) => x.permute(axes),
            ViewKind::Expand => x.expand(shape),
            &ViewKind::Repeat(axis) => {
                builder.reshape(&x.clone().stack(axis, shape[axis] / x.shape[axis]), shape)
            }
            ViewKind::Slice(_) => flip(builder, &x.clone().within(&spans, shape), &reversed),
            &ViewKind::Unfold { axis, step } => {
                let mut windows = x.clone().narrow(axis, 0, shape[axis], step);
                windows.shape = shape.clone();
                windows.map.strides.push(if shape[shape.len() - 1] > 1 {
                    x.map.strides[axis]
                } else {
                    Size::ZERO
                });
                windows
            }
        });
        (entry.is_expanded, entry.base) = (is_expanded, base);
    }
}
