//! What the tensor cores multiply.

use super::limbs;
use crate::{DType, Side};
use cubecl::prelude::*;

/// The bytes of K in one stage of a tensor-core loop, and the length of its swizzled lines.
pub const LINE_BYTES: usize = 128;
/// The bytes of K that one tensor-core instruction takes.
pub const INSTRUCTION_BYTES: usize = 32;
/// The instructions along K that one stage feeds.
pub const INSTRUCTIONS_PER_STAGE: usize = LINE_BYTES / INSTRUCTION_BYTES;

/// A number format of the tensor cores.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Math {
    F16,
    Bf16,
    Tf32,
    I8,
    /// With the types of A and of B.
    Fp8([DType; 2]),
    /// f32 as three [`limbs`] of bf16.
    Bf16x3,
}

impl Math {
    /// The type of the operands as the main loop reads them.
    pub fn dtype(self) -> DType {
        match self {
            Self::F16 => DType::F16,
            Self::Bf16 | Self::Bf16x3 => DType::BF16,
            Self::Tf32 => DType::F32,
            Self::I8 => DType::I8,
            Self::Fp8([a, _]) => a,
        }
    }

    pub fn element_bytes(self) -> usize {
        self.dtype().size()
    }

    /// The elements of K in one instruction.
    pub fn depth(self) -> usize {
        INSTRUCTION_BYTES / self.element_bytes()
    }

    /// The elements of K in one stage.
    pub fn stage_depth(self) -> usize {
        LINE_BYTES / self.element_bytes()
    }

    /// The stages that one step along K takes.
    pub fn passes(self) -> usize {
        if self == Self::Bf16x3 { limbs::PRODUCTS.len() } else { 1 }
    }

    /// Whether each step starts a fresh accumulator, which ordinary additions then add to the total. Tensor cores
    /// truncate as they add, which would bias a long sum. In FP8 they keep only 14 bits.
    pub fn promotes(self) -> bool {
        matches!(self, Self::Bf16x3 | Self::Fp8(_))
    }

    /// Tensor cores transpose only 16-bit elements.
    pub fn needs_contiguous_k(self) -> bool {
        self.element_bytes() != 2
    }

    /// The PTX name of the accumulator's type.
    pub fn ptx_sum(self) -> &'static str {
        if self == Self::I8 { "s32" } else { "f32" }
    }

    /// The same for an operand.
    pub fn ptx_operand(self, side: Side) -> String {
        match self {
            Self::F16 | Self::Bf16 | Self::Bf16x3 => self.dtype().to_string(),
            Self::Tf32 => "tf32".to_owned(),
            Self::I8 => "s8".to_owned(),
            Self::Fp8(types) => types[side].to_string(),
        }
    }
}

/// Which of an operand's tiles along K, each a stage deep, holds the data for `pass` of `step`.
#[cube]
pub fn k_tile(step: usize, pass: usize, #[comptime] side: Side, #[comptime] math: Math) -> usize {
    if math == Math::Bf16x3 { step * limbs::LIMBS + limbs::of_pass(pass, side) } else { step }
}
