//! A GEMM on the host, in f64, to check kernels against. This is for Kerf's own crates, and may change.

use crate::{
    gemm::{Gemm, SCALED_BLOCK},
    quantization::Quantization,
};
pub use kerf_core::host::{decode, encode, epsilon, offset, position, round, samples};
use kerf_core::{DType, F32Policy, TensorLayout, host::dot};

const SAMPLES: usize = 64;

/// A GEMM with its data on the host.
pub struct Reference<'a> {
    pub gemm: &'a Gemm,
    pub a: &'a [u8],
    pub b: &'a [u8],
    pub inputs: Vec<&'a [u8]>,
    pub scalars: &'a [f32],
}

/// One element of `A x B`.
#[derive(Clone, Copy, Debug, Default)]
pub struct Product {
    pub sum: f64,
    /// The sum of the terms' absolute values, against which errors are measured.
    pub magnitude: f64,
    pub terms: usize,
}

impl<'a> Reference<'a> {
    /// `buffers` are A, B, the epilogue's inputs and any scales.
    pub fn new(gemm: &'a Gemm, buffers: &[&'a [u8]], scalars: &'a [f32]) -> Self {
        Self { gemm, a: buffers[0], b: buffers[1], inputs: buffers[2..].to_vec(), scalars }
    }

    /// The element at `position` of the outputs, before the epilogue.
    pub fn product(&self, position: &[usize]) -> Product {
        if let Some(quantization) = &self.gemm.quantization {
            return self.quantized_product(quantization, position);
        }
        let (a, b, rank) = (&self.gemm.a, &self.gemm.b, position.len());
        let extent = |layout: &TensorLayout, axis: usize| {
            (axis + layout.shape().len()).checked_sub(rank).map_or(1, |place| layout.shape()[place])
        };
        let summed = |axis| {
            if axis + 2 < rank && self.gemm.outputs[0].shape()[axis] == 1 {
                Some(extent(a, axis)).filter(|&length| length != 1).unwrap_or(extent(b, axis))
            } else {
                1
            }
        };
        let summed: Vec<_> = (0..rank).map(summed).collect();
        let (k, a_step, b_step) =
            (extent(a, rank - 1), a.strides()[a.shape().len() - 1], b.strides()[b.shape().len() - 2]);

        let mut product = Product::default();
        for matrix in 0..summed.iter().product() {
            let mut at: Vec<_> = self::position(&summed, matrix)
                .iter()
                .zip(position)
                .map(|(summed, kept)| summed + kept)
                .collect();
            at[rank - 1] = 0;
            let a_start = offset(a, &at);
            (at[rank - 2], at[rank - 1]) = (0, position[rank - 1]);
            let b_start = offset(b, &at);
            let (sum, magnitude) = if a.dtype().is_fp8() {
                let term = |k| {
                    decode(a.dtype(), self.a, a_start + k * a_step)
                        * decode(b.dtype(), self.b, b_start + k * b_step)
                        * self.block_scale(position, k)
                };
                (0..k)
                    .map(term)
                    .fold((0.0, 0.0), |(sum, magnitude), term| (sum + term, magnitude + term.abs()))
            } else {
                dot(a.dtype(), k, (self.a, a_start, a_step), (self.b, b_start, b_step))
            };
            product.sum += sum;
            product.magnitude += magnitude;
            product.terms += k;
        }
        product
    }

    /// The factor of term `k` of the element at `position`. The scales are the last of the inputs.
    fn block_scale(&self, position: &[usize], k: usize) -> f64 {
        let Some(layouts) = self.gemm.block_scales.as_deref() else { return 1.0 };
        let places = [[position[0], k / SCALED_BLOCK], [k / SCALED_BLOCK, position[1] / SCALED_BLOCK]];
        let scales = layouts.iter().zip(places).zip(&self.inputs[self.inputs.len() - 2..]);
        scales.map(|((layout, at), bytes)| decode(DType::F32, bytes, offset(layout, &at))).product()
    }

    /// The scales are the last of the inputs.
    fn quantized_product(&self, quantization: &Quantization, position: &[usize]) -> Product {
        let (Gemm { a, b, .. }, Quantization { scales, block, .. }) = (self.gemm, quantization);
        let (rank, word, bits) = (position.len(), quantization.word(), 32 / quantization.values.per_word());
        let (mut of_a, mut of_b, n) = (position.to_vec(), position.to_vec(), position[rank - 1]);
        let mut product = Product::default();
        for k in 0..a.shape()[a.shape().len() - 1] {
            (of_a[rank - 1], of_b[rank - 2], of_b[rank - 1]) = (k, k / word[0], n / word[1]);
            let above = 32 - bits * (k % word[0] + n % word[1] + 1);
            let whole =
                ((decode(DType::U32, self.b, offset(b, &of_b)) as u32) << above) as i32 >> (32 - bits);
            let value =
                quantization.values.fp8().map_or(whole.into(), |dtype| decode(dtype, &[whole as u8], 0));
            let at = offset(scales, &[k / block[0], n / block[1]]);
            let scale = round(a.dtype(), decode(scales.dtype(), self.inputs[self.inputs.len() - 1], at));
            let term = decode(a.dtype(), self.a, offset(a, &of_a)) * round(a.dtype(), value * scale);
            product.sum += term;
            product.magnitude += term.abs();
            product.terms += 1;
        }
        product
    }

    /// The element at `position` of each output, given its accumulator, not yet rounded.
    pub fn outputs(&self, position: &[usize], accumulator: f64) -> Vec<f64> {
        self.gemm.epilogue.evaluate(accumulator, &self.inputs_at(position), self.scalars)
    }

    /// Buffers as long as `outputs` with the results, where `product` gives an element before the epilogue.
    pub(crate) fn buffers(&self, outputs: &[&[u8]], product: impl Fn(&[usize]) -> Product) -> Vec<Vec<u8>> {
        let mut buffers: Vec<_> = outputs.iter().map(|output| output.to_vec()).collect();
        let shape = self.gemm.outputs[0].shape();
        for at in (0..shape.iter().product()).map(|element| position(shape, element)) {
            let values = self.outputs(&at, product(&at).sum);
            for ((layout, buffer), value) in self.gemm.outputs.iter().zip(&mut buffers).zip(values) {
                encode(layout.dtype(), buffer, offset(layout, &at), value);
            }
        }
        buffers
    }

    /// Checks samples of the outputs, where `product` gives an element before the epilogue.
    pub fn check_samples(
        &self,
        outputs: &[&[u8]],
        product: impl Fn(&[usize]) -> Product,
    ) -> Result<(), String> {
        let gemm = self.gemm;
        for position in samples(gemm.outputs[0].shape(), SAMPLES) {
            for (index, (layout, bytes)) in gemm.outputs.iter().zip(outputs).enumerate() {
                let found = decode(layout.dtype(), bytes, offset(layout, &position));
                self.check(&position, product(&position), index, found).map_err(|error| {
                    format!("{:?} x {:?} in {}: {error}", gemm.a.shape(), gemm.b.shape(), gemm.a.dtype())
                })?;
            }
        }
        Ok(())
    }

    fn inputs_at(&self, position: &[usize]) -> Vec<f64> {
        let inputs = self.gemm.inputs.iter().zip(&self.inputs);
        inputs.map(|(layout, bytes)| decode(layout.dtype(), bytes, offset(layout, position))).collect()
    }

    /// Whether `found` is output number `output` at `position`, given the rounding that is allowed.
    pub fn check(
        &self,
        position: &[usize],
        product: Product,
        output: usize,
        found: f64,
    ) -> Result<(), String> {
        let gemm = self.gemm;
        let (operands, dtype) = (gemm.a.dtype(), gemm.outputs[output].dtype());
        // TF32 rounds its operands. Tensor cores cut the terms of FP8 to 14 bits of the largest.
        let is_short = operands.is_fp8() || (operands == DType::F32 && gemm.f32_policy == F32Policy::Tf32);
        let operand_error = if is_short { 2f64.powi(-10) } else { 0.0 };
        let sum_error = (8.0 + (product.terms as f64).sqrt()) * epsilon(operands.accumulator());
        let bound = product.magnitude * (operand_error + sum_error);
        let approximate =
            gemm.epilogue.tolerates_approximation(gemm.outputs.iter().map(|layout| layout.dtype()));
        let (expected, error) = gemm.epilogue.evaluate_with_error(
            (product.sum, bound),
            &self.inputs_at(position),
            self.scalars,
            approximate,
        )[output];

        // An integer's bounds must not wrap, though its value may.
        let end = |value: f64| {
            if dtype.is_float() || !operands.is_float() { round(dtype, value) } else { value.trunc() }
        };
        let (low, high) = (end(expected - error), end(expected + error));
        // Past 2^53 an f64 cannot follow an integer sum, and past f32's range a float sum overflows.
        let beyond_reference = if operands.is_float() {
            !error.is_finite() || round(operands.accumulator(), product.magnitude).is_infinite()
        } else {
            product.magnitude >= 2f64.powi(53)
        };
        let agrees = (low..=high).contains(&found)
            || (expected.is_nan() && found.is_nan())
            || (beyond_reference && !expected.is_nan() && product.sum.is_finite());
        if agrees || found == expected {
            Ok(())
        } else {
            Err(format!(
                "output {output} at {position:?} is {found}, but should be {expected} within {error:.1e}"
            ))
        }
    }
}
