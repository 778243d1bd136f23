//! Matmuls, plain or with quantized weights.

use super::{
    epilogue::{self, Parts},
    expression::Expression,
    refusal::Refusal,
};
use crate::{
    ir::{Op, Product},
    target::Target,
};
use kerf_core::TensorLayout;
use kerf_gemm::{Error, Gemm, Quantization};

/// Refuses a product that has no kernel even without an epilogue.
pub fn accepts_product(
    target: &Target,
    [a, b, output]: [TensorLayout; 3],
    quantization: Option<&Quantization>,
) -> Result<(), Error> {
    let gemm = Gemm::new(a, b, [output]);
    quantization.cloned().into_iter().fold(gemm, Gemm::with_quantized_b).check(&target.device)
}

pub(crate) fn accepts(expression: &Expression, target: &Target) -> Result<(), Refusal> {
    epilogue::suits(expression, |map| {
        let matrix = &map.strides[map.strides.len() - 2..];
        matrix == [0, 0] || matrix.contains(&1)
    })?;
    Ok(lower(expression, target)?.check(&target.device)?)
}

pub(crate) fn lower(expression: &Expression, target: &Target) -> Result<Gemm, Error> {
    let Parts { operands: [a, b], epilogue, inputs, outputs } = epilogue::parts(expression)?;
    let domain = &expression.region.domain;
    let sums = (0..domain.len() - 2).any(|axis| domain[axis] == 1 && a.shape()[axis] * b.shape()[axis] != 1);
    let gemm = Gemm::new(a, b, outputs).with_epilogue(epilogue, inputs).with_f32_policy(target.f32_policy);
    Ok(match &expression.graph[expression.region.terms[0].value].op {
        Op::Product { kind: Product::Quantized(quantization), .. } => {
            gemm.with_quantized_b(Quantization::clone(quantization))
        }
        _ if sums => gemm.summing_batches(),
        _ => gemm,
    })
}
