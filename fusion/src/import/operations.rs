//! The values of all operations but products.

use super::{
    adamw, element_wise,
    importer::{Importer, dtype},
    work::BurnsWork,
};
use crate::{
    operation::{self, AdamW, ElementWise, Function, Meaning, Reduce, ViewKind, fits_f32},
    trace::Form,
};
use burn_ir::{SelectAssignOpIr, TensorIr};
use kerf_compiler::{
    ir::{
        Scalar,
        strides::{Map, elements},
    },
    kernels::scatter,
    ops::{self, MAX_POSITION},
};
use kerf_core::DType;
use kerf_nn::random::KEY_WORDS;
use std::ops::RangeInclusive;

/// Steps of 2^-16 are within 0.2% of the rarer outcome of these probabilities.
const DROPOUT_RATES: RangeInclusive<f64> = 1.0 / 256.0..=255.0 / 256.0;
/// The most pieces of a `cat`, because every element reads every piece.
const MAX_PIECES: usize = 4;

impl Importer<'_> {
    /// Adds the values of an operation, unless Burn had better run it.
    pub(super) fn operation(&mut self, meaning: &Meaning) -> Option<()> {
        match meaning {
            Meaning::ElementWise(operation) => self.element_wise(operation),
            Meaning::Reduce(reduce) => self.reduce(reduce)?,
            // Kerf could not copy a tensor of another type exactly, and Burn launches nothing for most views.
            Meaning::View(view) if fits_f32(view.out.dtype) => self.view_operation(view)?,
            Meaning::Cat(cat)
                if cat.tensors.len() <= MAX_PIECES
                    && cat.tensors.iter().all(|piece| piece.shape == cat.tensors[0].shape) =>
            {
                let pieces: Vec<_> = cat.tensors.iter().map(|piece| self.view(piece)).collect();
                self.define(&cat.out, |builder, shape| ops::cat(builder, &pieces, cat.dim, shape));
            }
            Meaning::Gather(gather) if self.picks_in_lines(&gather.tensor, &gather.indices, gather.dim) => {
                let [x, index] = [&gather.tensor, &gather.indices].map(|tensor| self.view(tensor));
                self.define(&gather.out, |builder, _| ops::load(builder, &x, &index, gather.dim));
            }
            Meaning::Scatter(scatter)
                if scatter.value.shape == scatter.indices.shape
                    && self.picks_in_lines(&scatter.tensor, &scatter.indices, scatter.dim) =>
            {
                let [x, index, terms] =
                    [&scatter.tensor, &scatter.indices, &scatter.value].map(|tensor| self.view(tensor));
                self.define(&scatter.out, |builder, _| {
                    ops::scatter(builder, &x, &index, &terms, scatter.dim)
                });
            }
            Meaning::SelectAssign(assign) if self.fills_new_table(assign) => {
                let [table, indices, terms] =
                    [&assign.tensor, &assign.indices, &assign.value].map(|tensor| self.view(tensor));
                self.define(&assign.out, |builder, _| {
                    ops::scatter_rows(builder, &table, &indices, dtype(&assign.indices), &terms)
                });
            }
            Meaning::AdamW(update) => self.adamw(update),
            Meaning::Bernoulli(out, probability) if DROPOUT_RATES.contains(probability) => {
                let draw = self.external(BurnsWork::Key, Vec::new());
                let key =
                    self.builder.result(&draw, DType::F32, &[KEY_WORDS], Some(Map::dense(&[KEY_WORDS])));
                self.define(out, |builder, shape| ops::bernoulli(builder, &key, *probability, shape));
            }
            _ => return None,
        }
        Some(())
    }

    fn element_wise(&mut self, operation: &ElementWise) {
        let tensors: Vec<_> = operation.tensors.iter().map(|tensor| self.view(tensor)).collect();
        let (form, first) = self.trace.form(self.sizes, self.builder.origin);
        // On other devices, Burn's power of minus infinity is NaN.
        let form =
            if form == Form::InverseRoot && self.target.device.sm.is_none() { Form::Plain } else { form };
        let dtype = dtype(operation.tensors.first().unwrap_or(&operation.out));
        // Arithmetic gets its scalar with all the bits of an f32.
        let of_scalars =
            if matches!(operation.function, Function::Arithmetic(_)) { DType::F32 } else { dtype };
        self.define(&operation.out, |builder, shape| {
            let mut arguments: Vec<_> = tensors.iter().map(|tensor| tensor.expand(shape)).collect();
            for place in first..first + operation.scalars.len() {
                let scalar = Scalar::Given { place, is_subnormal: form == Form::Subnormal };
                arguments.push(builder.with_dtype(of_scalars, |builder| builder.scalar(scalar, shape)));
            }
            element_wise::lower(builder, (operation.function, form), &arguments, dtype, shape)
        });
    }

    fn reduce(&mut self, reduce: &Reduce) -> Option<()> {
        let (x, mut shape) = (self.view(&reduce.input), self.sizes.shape(&reduce.input));
        let searched = reduce.index.as_ref().zip(reduce.axes.as_ref().map(|axes| axes[0]));
        if searched.is_some_and(|(_, axis)| shape[axis] > MAX_POSITION) {
            return None;
        }
        match &reduce.axes {
            Some(axes) => axes.iter().for_each(|&axis| shape[axis] = 1),
            None => shape.fill(1),
        }
        self.builder.dtype = dtype(reduce.out.as_ref().unwrap_or(&reduce.input));
        let folded = ops::fold(&mut self.builder, reduce.fold, &x, dtype(&reduce.input), &shape);
        if let Some(out) = &reduce.out {
            self.define(out, |builder, shape| builder.reshape(&folded, shape));
        }
        if let Some((index, axis)) = searched {
            self.define(index, |builder, _| ops::index_of(builder, &x, &folded, axis));
        }
        Some(())
    }

    fn view_operation(&mut self, operation: &operation::View) -> Option<()> {
        let ranges = match &operation.kind {
            ViewKind::Slice(numbers) => {
                numbers.iter().map(|&number| self.trace.range(self.sizes, number)).collect()
            }
            _ => Vec::new(),
        };
        if ranges.iter().any(|range| range.step <= 0) {
            return None;
        }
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
            ViewKind::Slice(_) => ranges.iter().enumerate().fold(x.clone(), |view, (axis, range)| {
                view.narrow(axis, range.to_range(x.shape[axis]).start, shape[axis], range.step as usize)
            }),
        });
        (entry.is_expanded, entry.base) = (is_expanded, base);
        Some(())
    }

    fn adamw(&mut self, update: &AdamW) {
        let inputs: Vec<_> = update.inputs.iter().map(|input| self.view(input)).collect();
        let (_, first) = self.trace.form(self.sizes, self.builder.origin);
        self.builder.dtype = DType::F32;
        let results =
            adamw::update(&mut self.builder, &inputs, dtype(&update.inputs[0]), first, update.is_cautious);
        for (output, result) in update.outputs.iter().zip(results) {
            self.define(output, |_, _| result);
        }
    }

    /// Whether the window computes `tensor`, and `indices` has one index for each of its lines along `axis`. Burn is faster
    /// for a tensor in memory, because it reads only where the indices say.
    fn picks_in_lines(&self, tensor: &TensorIr, indices: &TensorIr, axis: usize) -> bool {
        let mut lines = self.sizes.shape(tensor);
        std::mem::replace(&mut lines[axis], 1) <= MAX_POSITION
            && lines == self.sizes.shape(indices)
            && !self.builder.graph[&self.view(tensor)].is_foreign()
    }

    /// The kernel writes the whole output, so it is used only where the table is a constant such as zeros.
    fn fills_new_table(&self, assign: &SelectAssignOpIr) -> bool {
        let (table, count) = (self.view(&assign.tensor), elements(&self.sizes.shape(&assign.indices)));
        self.builder.graph[&table].is_virtual()
            && assign.dim == 0
            && scatter::accepts(count, table.shape[0], elements(&table.shape[1..]))
    }
}
