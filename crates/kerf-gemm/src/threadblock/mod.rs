//! The threadblock level: the block's tile, its shared-memory stages, and the pipeline that fills them.
//!
//! | File | Pipeline | Feeds |
//! |---|---|---|
//! | `double_buffer` | vector loads through registers, two stages | the SIMT loop |
//! | `multistage` | `cp.async`, three or more stages | the tensor-op loop |
//! | `tma` | TMA and barriers, between a producer and consumers | the Hopper loop |

pub mod double_buffer;
pub mod multistage;
pub mod planes;
pub mod tma;

use crate::DType;

/// The bytes of K in one stage of a tensor-core loop, and the length of its swizzled lines.
pub const LINE_BYTES: usize = 128;
/// The bytes of K that one tensor-core instruction takes.
pub const INSTRUCTION_BYTES: usize = 32;

/// What the tensor cores multiply.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Math {
    F16,
    Bf16,
    Tf32,
    I8,
    /// f32 as [`planes`] of bf16.
    Planes,
}

impl Math {
    /// The type of the factors as the main loop reads them.
    pub fn dtype(self) -> DType {
        match self {
            Self::F16 => DType::F16,
            Self::Bf16 | Self::Planes => DType::BF16,
            Self::Tf32 => DType::F32,
            Self::I8 => DType::I8,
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
        if self == Self::Planes { planes::PASSES } else { 1 }
    }

    /// Tensor cores transpose only 16-bit elements.
    pub fn needs_contiguous_k(self) -> bool {
        self.element_bytes() != 2
    }

    /// The PTX names of the types of the sum and of the factors.
    pub fn ptx_types(self) -> (&'static str, &'static str) {
        match self {
            Self::F16 => ("f32", "f16"),
            Self::Bf16 | Self::Planes => ("f32", "bf16"),
            Self::Tf32 => ("f32", "tf32"),
            Self::I8 => ("s32", "s8"),
        }
    }
}
