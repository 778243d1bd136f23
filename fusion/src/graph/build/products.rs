//! The values of matmuls, convolutions and `attention` calls.

use super::{Builder, dtype};
use crate::{
    graph::{Source, convolution, indexed},
    operation::{Convolve, check_attention, fits_f32, is_quantized},
    reason::Reason,
    strides::elements,
};
use burn_ir::{AttentionOpIr, MatmulOpIr, TensorIr};

/// A product is element-wise work if B has up to so many elements, and A at least so many.
const SMALL_PRODUCT: [usize; 2] = [8, 512];

impl Builder<'_> {
    pub(super) fn matmul(&mut self, matmul: &MatmulOpIr, fuses: bool) -> Result<(), Reason> {
        let sides = [&matmul.lhs, &matmul.rhs];
        if sides.iter().any(|side| is_quantized(side.dtype)) || self.entries[&matmul.rhs.id].packed.is_some()
        {
            return self.quantized_matmul(matmul);
        }
        let is_tiled = |side: &&TensorIr| {
            let entry = &self.entries[&side.id];
            entry.view.is_none()
                && entry.export.as_ref().is_some_and(|export| export.value < self.claim.inputs.len())
        };
        if sides.iter().any(is_tiled) {
            return Err(Reason::Tiled);
        }
        let (operands, position) = (sides.map(|side| self.view(side)), self.values.origin);
        let [a, b] = operands.each_ref().map(|operand| elements(&operand.shape));
        let is_small = fuses
            && fits_f32(matmul.out.dtype)
            && (1..=SMALL_PRODUCT[0]).contains(&b)
            && a >= SMALL_PRODUCT[1];
        let mut finder = self.attention.take();
        self.define(&matmul.out, |values, shape| {
            if is_small {
                return indexed::small_product(values, &operands, shape);
            }
            let operands = [0, 1].map(|side| values.storable(&operands[side], dtype(sides[side])));
            let fused = finder.as_mut().and_then(|finder| finder.matmul(values, &operands, shape));
            fused.unwrap_or_else(|| values.in_rows(Source::Matmul { operands, position }, shape))
        });
        self.attention = finder;
        Ok(())
    }

    pub(super) fn convolution(
        &mut self,
        Convolve { geometry, operands, bias, out }: &Convolve,
    ) -> Result<(), Reason> {
        if !operands
            .iter()
            .chain(bias)
            .chain([out])
            .all(|tensor| self.takes(tensor) && tensor.dtype == out.dtype)
        {
            return Err(Reason::Empty);
        }
        let (operands, bias) = (
            operands.each_ref().map(|operand| self.view(operand)),
            bias.as_ref().map(|bias| self.view(bias)),
        );
        self.define(out, |values, shape| {
            convolution::lower(values, geometry, &operands, bias.as_ref(), shape)
        });
        Ok(())
    }

    /// `refusal` is why Burn had better run it.
    pub(super) fn attention(&mut self, call: &AttentionOpIr, refusal: Option<&Reason>) -> Result<(), Reason> {
        check_attention(call, |tensor| self.sizes.shape(tensor)).map_err(Reason::Shapes)?;
        if let Some(refusal) = refusal {
            return Err(refusal.clone());
        }
        let (operands, others) = ([&call.query, &call.key, &call.value], [&call.mask, &call.attn_bias]);
        if !operands.into_iter().chain(others.into_iter().flatten()).all(|tensor| self.takes(tensor)) {
            return Err(Reason::Empty);
        }
        let operands = operands.map(|operand| self.view(operand));
        let others = others.map(|tensor| tensor.as_ref().map(|tensor| self.view(tensor)));
        let mut scores = self.sizes.shape(&call.out);
        scores[3] = operands[1].shape[2];
        self.start(&call.out);
        let finder = self.attention.as_ref().ok_or(Reason::Attention)?;
        let output = finder.operation(&mut self.values, &scores, &operands, others, &call.options)?;
        self.define(&call.out, |_, _| output);
        Ok(())
    }
}
