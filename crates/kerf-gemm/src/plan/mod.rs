//! Choosing how to run a problem. This is a pure function of the problem and the device: nothing is timed.
//!
//! Each main loop offers its tilings (`simt`, `tensor_op`, `hopper`, `vector`, `depthwise`, `halo`, `quantized`, `mixed_input`), `split` offers ways to deal each
//! tiling's tiles out, and `cost` prices every combination with `rates` and `coefficients`. `choose` puts them in
//! order, and `shortlist` narrows that search where sizes keep changing.

mod choose;
mod coefficients;
mod cost;
mod depthwise;
mod explain;
pub(crate) mod halo;
mod hopper;
mod mixed_input;
mod offer;
mod quantized;
mod rates;
mod shortlist;
mod simt;
mod split;
mod tensor_op;
#[cfg(test)]
mod tests;
mod totals;
mod vector;

use crate::{gemm::Gemm, mainloop::mixed_input::WEIGHTS, problem::Problem, schedule::Distribution};
pub(crate) use choose::ranked;
pub use coefficients::Coefficients;
use cost::Estimate;
use kerf_core::Device;
use kerf_layout::MatrixCoord;
pub(crate) use offer::Tiling;
pub use shortlist::Shortlists;
pub(crate) use shortlist::{Form, Forms, near};
use std::sync::Arc;
use strum::{Display, EnumString, VariantNames};
pub use totals::TOTALLED_ROWS;

/// A family of kernels.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Display, EnumString, VariantNames)]
#[strum(serialize_all = "kebab-case", ascii_case_insensitive)]
#[non_exhaustive]
pub enum MainLoop {
    /// Multiply-adds on thread tiles. It runs everywhere.
    Simt,
    /// `mma.sync` fed by `cp.async`, on NVIDIA GPUs from Ampere on.
    TensorOp,
    /// `wgmma` fed by TMA, on Hopper.
    Hopper,
    /// Multiply-adds straight from memory, for a product with up to eight rows or columns. It runs everywhere.
    Vector,
    /// Multiply-adds, for a convolution with one channel in each group.
    Depthwise,
    /// `mma.sync` on quantized weights that become floats in registers, for a few rows of 16 bits. From Ampere on.
    Quantized,
    /// `wgmma` on quantized weights that TMA brings and that become floats in registers, on Hopper.
    MixedInput,
}

/// How the steps along K are shared among blocks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Display)]
#[non_exhaustive]
pub enum Split {
    /// Each tile is computed by one block.
    #[strum(serialize = "whole")]
    None,
    /// Each tile of the last wave is cut into the same number of parts.
    #[strum(serialize = "split-k")]
    SplitK,
    /// The steps of the last wave are shared evenly, without regard to tiles.
    #[strum(serialize = "stream-k")]
    StreamK,
}

/// One way to run a [`Gemm`] on one [`Device`]: all of a launch but its buffers.
///
/// Its description, tile, stages and split are there to be shown. A later release may choose others.
#[derive(Clone, Debug)]
pub struct Plan {
    pub(crate) problem: Arc<Problem>,
    pub(crate) device: Device,
    pub(crate) tiling: Tiling,
    pub(crate) distribution: Distribution,
    estimate: Estimate,
}

impl Plan {
    /// The product that it computes.
    #[doc(hidden)]
    pub fn gemm(&self) -> &Gemm {
        &self.problem.gemm
    }

    /// The family of its kernel.
    pub fn main_loop(&self) -> MainLoop {
        match &self.tiling {
            Tiling::Simt(_) => MainLoop::Simt,
            Tiling::TensorOp(_) => MainLoop::TensorOp,
            Tiling::Hopper(_) => MainLoop::Hopper,
            Tiling::Vector(..) => MainLoop::Vector,
            Tiling::Depthwise(..) | Tiling::Halo(_) => MainLoop::Depthwise,
            Tiling::Quantized(_) => MainLoop::Quantized,
            Tiling::MixedInput(_) => MainLoop::MixedInput,
        }
    }

    /// The rows and columns of a block's tile, and the depth of one of its steps along K.
    pub fn tile(&self) -> [usize; 3] {
        let (block, depth) = match &self.tiling {
            Tiling::Simt(tiling) => (tiling.block, tiling.depth),
            Tiling::TensorOp(tiling) => (tiling.block, tiling.math.stage_depth()),
            Tiling::Hopper(tiling) => (tiling.block, tiling.math.stage_depth()),
            Tiling::Vector(code, tile) => (*tile, code.depth(tile[code.wide])),
            Tiling::Depthwise(code, tile) => (*tile, code.depth(self.problem.k)),
            Tiling::Halo(tiling) => halo::tile(&self.problem, tiling),
            Tiling::Quantized(code) => (code.tile(), code.depth()),
            Tiling::MixedInput(tiling) => (MatrixCoord::new(tiling.rows, WEIGHTS.row()), WEIGHTS.column()),
        };
        [block.row(), block.column(), depth]
    }

    /// The shared-memory stages of its pipeline.
    pub fn stages(&self) -> usize {
        match &self.tiling {
            Tiling::Simt(_) => 2,
            Tiling::TensorOp(tiling) => tiling.stages,
            Tiling::Hopper(tiling) => tiling.stages,
            Tiling::Vector(..) | Tiling::Depthwise(..) | Tiling::Quantized(_) => 0,
            Tiling::Halo(_) => 1,
            Tiling::MixedInput(tiling) => tiling.stages,
        }
    }

    /// How K is shared among blocks.
    pub fn split(&self) -> Split {
        match self.distribution {
            Distribution { split_tiles: 0, .. } => Split::None,
            _ if self.distribution.is_stream_k() => Split::StreamK,
            _ => Split::SplitK,
        }
    }

    /// The temporary device memory that a launch takes, for packed operands and partial results of split tiles.
    pub fn workspace_bytes(&self) -> usize {
        let packs = self.problem.packs().map(|pack| pack.bytes);
        packs.sum::<usize>() + self.partials_bytes()
    }

    pub(crate) fn partials_bytes(&self) -> usize {
        self.distribution.workspace() * self.problem.dtype().accumulator().size()
    }

    /// The microseconds that are expected of its copies, its main kernel and the sum of its split tiles.
    pub(crate) fn phases(&self) -> [f64; 3] {
        let Estimate { packing, reduction, total, .. } = self.estimate;
        [packing, total - packing - reduction, reduction]
    }

    /// Whether one operand is the same for the whole batch, as a layer's weights are. In attention neither is.
    #[doc(hidden)]
    pub fn shares_an_operand(&self) -> bool {
        self.problem.operands.iter().any(|operand| operand.matrices.batch.iter().all(|&stride| stride == 0))
    }

    /// What the cost model expects a launch to take.
    pub fn estimated_microseconds(&self) -> f64 {
        self.estimate.total
    }
}
