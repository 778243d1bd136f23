//! The description of a GEMM.

use crate::{epilogue::Epilogue, error::Operand, quantization::Quantization};
use kerf_core::{F32Policy, TensorLayout};

/// The side of a block of FP8 that has one scale.
pub(crate) const SCALED_BLOCK: usize = 128;

/// `outputs = epilogue(A x B)`, described without any buffer.
///
/// A is `[..., m, k]` and B is `[..., k, n]`. Their batch axes broadcast against each other, aligned
/// from the right. Each output has the product's shape, `[..., m, n]`, and each of the epilogue's
/// inputs broadcasts to it. With `k = 0` the product is zero.
///
/// A and B have one type, except that each may be either kind of FP8 on a device that [has it](crate::Device::has_fp8).
/// Scales of a whole FP8 operand, or of its rows or columns, are factors in the epilogue.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Gemm {
    pub(crate) a: TensorLayout,
    pub(crate) b: TensorLayout,
    pub(crate) inputs: Vec<TensorLayout>,
    pub(crate) outputs: Vec<TensorLayout>,
    pub(crate) epilogue: Epilogue,
    pub(crate) f32_policy: F32Policy,
    pub(crate) sums_batches: bool,
    pub(crate) quantization: Option<Quantization>,
    pub(crate) block_scales: Option<Box<[TensorLayout; 2]>>,
}

impl Gemm {
    /// `A x B`, with one output for each that the epilogue stores. The default epilogue stores one.
    pub fn new(a: TensorLayout, b: TensorLayout, outputs: impl IntoIterator<Item = TensorLayout>) -> Self {
        Self {
            a,
            b,
            inputs: Vec::new(),
            outputs: outputs.into_iter().collect(),
            epilogue: Epilogue::identity(),
            f32_policy: F32Policy::default(),
            sums_batches: false,
            quantization: None,
            block_scales: None,
        }
    }

    /// Passes the product through `epilogue`, which reads `inputs`.
    pub fn with_epilogue(self, epilogue: Epilogue, inputs: impl IntoIterator<Item = TensorLayout>) -> Self {
        Self { epilogue, inputs: inputs.into_iter().collect(), ..self }
    }

    /// Sets how f32 operands are multiplied.
    pub fn with_f32_policy(self, f32_policy: F32Policy) -> Self {
        Self { f32_policy, ..self }
    }

    /// Sums the product, ahead of the epilogue, over each batch axis on which the outputs have length 1.
    ///
    /// This is the gradient of a weight that a batch shares. The summed products are never stored.
    pub fn summing_batches(self) -> Self {
        Self { sums_batches: true, ..self }
    }

    /// Takes B as words of quantized values, so its shape is shorter along the packed axis. In a launch, the buffer of the
    /// scales follows the epilogue's inputs.
    ///
    /// The main loop dequantizes, unless one pass over B beforehand is expected to be faster.
    pub fn with_quantized_b(self, quantization: Quantization) -> Self {
        Self { quantization: Some(quantization), ..self }
    }

    /// Gives two matrices of FP8 a scale in f32 for each block of 128 along K. A's blocks are one row each, so `of_a` is
    /// `[m, k / 128]`. B's are 128 columns wide, so `of_b` is `[k / 128, n / 128]`. The quotients are rounded up. In a launch,
    /// their two buffers follow the epilogue's inputs.
    pub fn with_block_scales(self, of_a: TensorLayout, of_b: TensorLayout) -> Self {
        Self { block_scales: Some(Box::new([of_a, of_b])), ..self }
    }

    /// A and B, unless they have scales.
    #[doc(hidden)]
    pub fn plain_operands(&self) -> Option<[&TensorLayout; 2]> {
        self.scales().next().is_none().then_some([&self.a, &self.b])
    }

    /// The buffers that it reads besides A and B.
    pub(crate) fn input_buffers(&self) -> usize {
        self.inputs.len() + self.scales().count()
    }

    /// Every tensor: A, B, the inputs, any scales and the outputs, in that order.
    pub(crate) fn tensors(&self) -> impl Iterator<Item = (Operand, &TensorLayout)> + Clone {
        let inputs = self.inputs.iter().enumerate().map(|(index, layout)| (Operand::Input(index), layout));
        let outputs = self.outputs.iter().enumerate().map(|(index, layout)| (Operand::Output(index), layout));
        [(Operand::A, &self.a), (Operand::B, &self.b)]
            .into_iter()
            .chain(inputs)
            .chain(self.scales())
            .chain(outputs)
    }

    fn scales(&self) -> impl Iterator<Item = (Operand, &TensorLayout)> + Clone {
        let of_blocks = self
            .block_scales
            .iter()
            .flat_map(|both| [Operand::ScalesOfA, Operand::Scales].into_iter().zip(both.iter()));
        self.quantization.iter().map(|quantization| (Operand::Scales, &quantization.scales)).chain(of_blocks)
    }
}
