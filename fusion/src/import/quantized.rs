//! The values of work on quantized tensors.
//!
//! A product reads a quantized B as it lies if that is an input of the window, in a scheme that the GEMM has. Burn's kernel
//! dequantizes any other operand, and does so only if something reads the floats.

use super::{importer::Importer, work::BurnsWork};
use crate::{
    operation::{self, is_quantized, kerf_dtype, multiplied_types},
    reason::Reason,
};
use burn_ir::{DequantizeOpIr, MatmulOpIr, TensorIr};
use burn_std::DType as BurnType;
use kerf_compiler::{
    ir::{
        Handover, Layout, Product, View,
        strides::{Map, constant},
    },
    kernels::gemm,
    ops,
};
use kerf_core::DType;
use std::sync::Arc;

impl Importer<'_> {
    pub(super) fn dequantize(&mut self, DequantizeOpIr { input, out }: &DequantizeOpIr) {
        let (operand, packed) = (self.export(input), self.entries[&input.id].packed.clone());
        let work = self.external(BurnsWork::Dequantize(out.dtype), vec![operand]);
        self.result(&work, out);
        self.entries.entry(out.id).and_modify(|entry| entry.packed = packed);
    }

    /// Notes that the result of a view is still a quantized input, or its floats.
    pub(super) fn follow_packed(&mut self, operation::View { input, out, kind }: &operation::View) {
        let Some((source, packed)) = &self.entries[&input.id].packed else { return };
        let viewed = packed.viewed(kind, &self.sizes.fixed(input), &self.sizes.fixed(out));
        let packed = viewed.map(|packed| (source.clone(), packed));
        self.entries.entry(out.id).and_modify(|entry| entry.packed = packed);
    }

    pub(super) fn quantized_matmul(&mut self, matmul: &MatmulOpIr) -> Result<(), Reason> {
        let (MatmulOpIr { lhs, rhs, out }, [float, of_b]) = (matmul, multiplied_types(matmul));
        let as_floats = |tensor: &TensorIr| TensorIr { dtype: float, ..tensor.clone() };
        if float != of_b || ![lhs, rhs].into_iter().all(|side| self.takes(&as_floats(side))) {
            return Err(Reason::Empty);
        }
        let (dtype, shape) = (kerf_dtype(float).expect("it is taken"), self.sizes.shape(out));
        let mut operands = vec![self.floats(lhs, float, dtype)];
        let supports = |dtype: DType| dtype.accumulator() == DType::F32 && self.target.device.supports(dtype);
        let packed = self.entries[&rhs.id].packed.clone();
        let quantization = match packed
            .filter(|(_, packed)| supports(dtype) && supports(packed.scales.dtype()))
        {
            Some((source, packed)) => {
                self.sizes.fixed(rhs);
                let work = self.external(BurnsWork::Unpack, vec![(source, Handover::Unchanged)]);
                let [words, scales] = [&packed.words, &packed.scales].map(|part| {
                    let shape = constant(part.shape());
                    self.builder.result(
                        &work,
                        part.dtype(),
                        &shape,
                        Some(Map::new(&shape, &constant(part.strides()))),
                    )
                });
                operands
                    .extend([(2..operands[0].shape.len()).fold(words, |words, _| words.stack(0, 1)), scales]);
                Some(packed.quantization())
            }
            None => {
                operands.push(self.floats(rhs, float, dtype));
                None
            }
        };
        let [a, b] = [0, 1].map(|side| self.builder.graph.layout(&operands[side]).hint());
        gemm::accepts_product(
            self.target,
            [a, b, Layout::dense(dtype, &shape).hint()],
            quantization.as_ref(),
        )?;

        let kind =
            quantization.map_or(Product::Matmul, |quantization| Product::Quantized(Arc::new(quantization)));
        if let BurnType::QFloat(scheme) = out.dtype {
            let product =
                self.builder.with_dtype(dtype, |builder| ops::product(builder, kind, &operands, &shape));
            let work = self.external(BurnsWork::Quantize(float, scheme), vec![(product, Handover::Dense)]);
            self.result(&work, out);
        } else {
            self.define(out, |builder, shape| ops::product(builder, kind, &operands, shape));
        }
        Ok(())
    }

    /// An operand in memory, as floats. `float` is Burn's name for `dtype`.
    fn floats(&mut self, tensor: &TensorIr, float: BurnType, dtype: DType) -> View {
        if !is_quantized(tensor.dtype) {
            return self.builder.storable(&self.view(tensor), dtype);
        }
        let operand = self.export(tensor);
        let work = self.external(BurnsWork::Dequantize(float), vec![operand]);
        self.builder.result(&work, dtype, &self.sizes.shape(tensor), None)
    }
}
