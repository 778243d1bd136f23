//! The values of work on quantized tensors.
//!
//! A product reads a quantized B as it lies if that is an input of the window, in a scheme that the GEMM has. Burn's kernel
//! dequantizes any other operand, and does so only if something reads the floats.

use super::Builder;
use crate::{
    graph::{Conversion, Source, View, foreign::expected_layout},
    operation::{self, is_quantized, kerf_dtype, multiplied_types},
    reason::Reason,
    strides::Map,
};
use burn_ir::{DequantizeOpIr, MatmulOpIr, TensorIr};
use burn_std::DType as BurnType;
use kerf_core::{DType, Dims};
use std::sync::Arc;

impl Builder<'_> {
    pub(super) fn dequantize(&mut self, DequantizeOpIr { input, out }: &DequantizeOpIr) {
        let (source, layout) = self.converted(input, out.dtype);
        self.foreign(out, source, layout);
        let packed = self.entries[&input.id].packed.clone();
        self.entries.entry(out.id).and_modify(|entry| entry.packed = packed);
    }

    /// Notes that the result of a view is still a quantized input, or its floats.
    pub(super) fn follow_packed(&mut self, operation::View { input, out, kind }: &operation::View) {
        let Some((value, packed)) = &self.entries[&input.id].packed else { return };
        let viewed = packed.viewed(kind, &self.sizes.shape(input), &self.sizes.shape(out));
        let packed = viewed.map(|packed| (*value, packed));
        self.entries.entry(out.id).and_modify(|entry| entry.packed = packed);
    }

    pub(super) fn quantized_matmul(&mut self, matmul: &MatmulOpIr) -> Result<(), Reason> {
        let (MatmulOpIr { lhs, rhs, out }, [float, of_b]) = (matmul, multiplied_types(matmul));
        let as_floats = |tensor: &TensorIr| TensorIr { dtype: float, ..tensor.clone() };
        if float != of_b || ![lhs, rhs].into_iter().all(|side| self.takes(&as_floats(side))) {
            return Err(Reason::Empty);
        }
        let (dtype, position) = (kerf_dtype(float).expect("it is taken"), self.values.origin);
        let a = self.floats(lhs, float);
        let supports = |own: DType| own.accumulator() == DType::F32 && self.target.device.supports(own);
        let packed = self.entries[&rhs.id].packed.clone();
        let source = match packed.filter(|(_, packed)| supports(dtype) && supports(packed.scales.dtype())) {
            Some((value, packed)) => {
                let (words, scales) = (&packed.words, &packed.scales);
                let b = View {
                    value,
                    shape: words.shape().into(),
                    map: Map::new(words.shape(), words.strides()),
                };
                let b = (2..a.shape.len()).fold(b, |b, _| b.stack(0, 1));
                let layout = Map::new(scales.shape(), scales.strides());
                let scales = self.values.with_dtype(scales.dtype(), |values| {
                    values.add(Source::Scales(value), scales.shape(), layout)
                });
                let quantization = Arc::new(packed.quantization());
                Source::Quantized { operands: [a, b], position, scales: scales.value, quantization }
            }
            None => Source::Matmul { operands: [a, self.floats(rhs, float)], position },
        };
        if let BurnType::QFloat(scheme) = out.dtype {
            let shape = self.sizes.shape(out);
            let product =
                self.values.with_dtype(dtype, |values| values.add(source, &shape, Map::dense(&shape)));
            self.foreign(
                out,
                Source::Converted(product.value, Conversion::Quantize(float, scheme)),
                product.map,
            );
        } else {
            self.define(out, |values, shape| values.in_rows(source, shape));
        }
        Ok(())
    }

    /// An operand in memory, as floats.
    fn floats(&mut self, tensor: &TensorIr, float: BurnType) -> View {
        let dtype = kerf_dtype(float).expect("it is a float");
        if !is_quantized(tensor.dtype) {
            let view = self.view(tensor);
            return self.values.storable(&view, dtype);
        }
        let ((source, layout), shape): (_, Dims) = (self.converted(tensor, float), self.sizes.shape(tensor));
        self.values.with_dtype(dtype, |values| {
            let converted = values.add(source, &shape, layout.clone());
            values.add(Source::Conformed(converted.value), &shape, layout)
        })
    }

    fn converted(&mut self, tensor: &TensorIr, float: BurnType) -> (Source, Map) {
        let (operation, dtype) =
            (&self.claim.operations[self.values.origin], kerf_dtype(float).expect("it is a float"));
        let layout = expected_layout(operation, false, &self.sizes.shape(tensor), dtype, self.target);
        (Source::Converted(self.export(tensor).value, Conversion::Dequantize(float)), layout)
    }
}
