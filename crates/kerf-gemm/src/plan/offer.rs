//! What a main loop offers the planner.

use crate::{
    kernel::depthwise::DepthwiseCode,
    kernel::halo::HaloTiling,
    kernel::hopper::HopperTiling,
    kernel::mixed_input::MixedInputTiling,
    mainloop::{quantized::QuantizedCode, simt::SimtTiling, tensor_op::TensorOpTiling, vector::VectorCode},
    problem::{Pack, Problem},
};
use kerf_core::{Major, Side, arch::Math, warp::LANES};
use kerf_layout::MatrixCoord;
use std::sync::Arc;

#[derive(Clone, Debug)]
pub(crate) enum Tiling {
    Simt(SimtTiling),
    TensorOp(TensorOpTiling),
    Hopper(Arc<HopperTiling>),
    Vector(VectorCode, MatrixCoord),
    Depthwise(DepthwiseCode, MatrixCoord),
    Halo(HaloTiling),
    Quantized(QuantizedCode),
    MixedInput(MixedInputTiling),
}

impl Tiling {
    /// Whether its kernel has the registers to serve a group. The widest tensor-op tiles have none to spare.
    pub fn suits_a_group(&self) -> bool {
        !matches!(self, Self::TensorOp(tiling) if tiling.warp.count() * (1 + usize::from(tiling.math.promotes())) > 64 * LANES)
    }

    /// Whether both compile the same into a kernel.
    pub fn is_like(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Simt(tiling), Self::Simt(other)) => tiling == other,
            (Self::TensorOp(tiling), Self::TensorOp(other)) => tiling == other,
            (Self::Hopper(tiling), Self::Hopper(other)) => {
                (tiling.math, tiling.holds_a, &tiling.routes) == (other.math, other.holds_a, &other.routes)
            }
            (Self::Vector(tiling, _), Self::Vector(other, _)) => tiling == other,
            (Self::Quantized(tiling), Self::Quantized(other)) => tiling == other,
            (Self::MixedInput(tiling), Self::MixedInput(other)) => tiling.code == other.code,
            _ => false,
        }
    }
}

/// A tiling, with the problem as it is after any packing that the tiling needs.
pub(super) struct Offer {
    pub problem: Arc<Problem>,
    pub tiling: Tiling,
}

/// `problem`, with a packing pass for each of `sides` whose lines `math` cannot use or are aligned to fewer
/// than `alignment` bytes.
pub(super) fn packed(problem: &Arc<Problem>, sides: &[Side], math: Math, alignment: usize) -> Arc<Problem> {
    let mut packed = problem.clone();
    for &side in sides {
        let (operand, found) = (problem.operand(side), problem.majors()[side]);
        let major = if math.needs_contiguous_k() { Major::K } else { found };
        let is_aligned =
            operand.matrices.alignment(major, operand.extent).is_some_and(|bytes| bytes >= alignment);
        let in_limbs = math == Math::Bf16x3;
        if in_limbs && problem.operands[side].packs.last().is_some_and(Pack::has_whole_stages) {
            Arc::make_mut(&mut packed).operands[side].split_into_limbs();
        } else if in_limbs || major != found || !is_aligned {
            let pack = Pack::new(operand.matrices, operand.extent, &problem.batch, major, in_limbs);
            Arc::make_mut(&mut packed).operands[side].pack(pack);
        }
    }
    packed
}

/// Whether each tap of any patches starts a stage.
pub(super) fn has_whole_stages(problem: &Problem, math: Math) -> bool {
    problem.patches.iter().all(|patches| patches.pitch.is_multiple_of(math.stage_depth()))
}
