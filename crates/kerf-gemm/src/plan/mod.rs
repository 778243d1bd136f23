//! Choosing how to run a problem. This is a pure function of the problem and the device: nothing is timed.
//!
//! Each main loop offers its tilings (`simt`, `tensor_op`, `hopper`), `split` offers ways to deal each
//! tiling's tiles out, and `cost` prices every combination with the figures in `rates`.

mod cost;
mod explain;
mod hopper;
mod rates;
mod simt;
mod split;
mod tensor_op;
#[cfg(test)]
mod tests;

use crate::{
    Buffers, DType, Device, Error, F32Policy, Gemm, kernel,
    launch::{self, Queue},
    problem::{Major, Pack, Problem},
    schedule::Distribution,
    threadblock::{Math, double_buffer, multistage},
};
use cost::{Estimate, Profile};
use cubecl::prelude::{Client, CubeKernel};
use kerf_layout::MatrixCoord;
use std::sync::Arc;
use strum::{Display, EnumString, VariantNames};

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

#[derive(Clone, Copy, Debug)]
pub(crate) enum Tiling {
    Simt(double_buffer::Tiling),
    TensorOp(multistage::Config),
    Hopper(kernel::hopper::Tiling),
}

/// One way to run a [`Gemm`] on one [`Device`]. It prints as a short description.
#[derive(Clone, Debug)]
pub struct Plan {
    pub(crate) problem: Arc<Problem>,
    pub(crate) device: Device,
    pub(crate) tiling: Tiling,
    pub(crate) distribution: Distribution,
    estimate: Estimate,
}

impl Plan {
    /// The family of its kernel.
    pub fn main_loop(&self) -> MainLoop {
        match self.tiling {
            Tiling::Simt(_) => MainLoop::Simt,
            Tiling::TensorOp(_) => MainLoop::TensorOp,
            Tiling::Hopper(_) => MainLoop::Hopper,
        }
    }

    /// The rows and columns of a block's tile, and the depth of one of its steps along K.
    pub fn tile(&self) -> [usize; 3] {
        let (block, depth) = match self.tiling {
            Tiling::Simt(tiling) => (tiling.block, tiling.depth),
            Tiling::TensorOp(config) => (config.tiling.block, config.math.stage_depth()),
            Tiling::Hopper(tiling) => (tiling.block, tiling.math.stage_depth()),
        };
        [block.row(), block.column(), depth]
    }

    /// The shared-memory stages of its pipeline.
    pub fn stages(&self) -> usize {
        match self.tiling {
            Tiling::Simt(_) => 2,
            Tiling::TensorOp(config) => config.tiling.stages,
            Tiling::Hopper(tiling) => tiling.stages,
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

    /// The temporary device memory that a launch takes, for packed factors and parts of split tiles.
    pub fn workspace_bytes(&self) -> usize {
        let packs = self.problem.factors.iter().flat_map(|factor| &factor.packs).map(|pack| pack.bytes);
        packs.sum::<usize>() + self.distribution.workspace() * self.problem.dtype().accumulator().size()
    }

    /// What the cost model expects a launch to take.
    pub fn estimated_microseconds(&self) -> f64 {
        self.estimate.total
    }

    /// Queues this plan on `client`, and waits to hear that it was queued, though not for it to run.
    ///
    /// # Errors
    ///
    /// The plan is for another device; a buffer is missing, too small or overlaps an output; or the
    /// device could not compile a kernel or find memory for the workspace.
    pub fn launch(&self, client: &Client, buffers: &Buffers) -> Result<(), Error> {
        if self.device != Device::of(client) {
            return Err(Error::ForeignPlan);
        }
        launch::run(self, client, buffers, true)
    }

    /// The kernels of one launch, for a compiler to inspect. Any client will do, and nothing runs.
    pub fn kernels(&self, client: &Client) -> Vec<Box<dyn CubeKernel>> {
        let gemm = &self.problem.gemm;
        let mut kernels = Vec::new();
        let mut queue = Queue::Dry(client, &mut kernels);
        let handles: Vec<_> =
            gemm.operands().map(|(_, layout)| queue.workspace(layout.buffer_bytes())).collect();
        let handles: Vec<_> = handles.iter().collect();
        let (inputs, outputs) = handles[2..].split_at(gemm.inputs.len());
        let scalars = vec![0.0; gemm.epilogue.scalars()];
        let buffers =
            Buffers::new(handles[0], handles[1], outputs).with_inputs(inputs).with_scalars(&scalars);
        launch::enqueue(self, &mut queue, &buffers);
        kernels
    }
}

/// A tiling that a main loop offers, with the problem as it is after any packing that it needs.
struct Offer {
    problem: Arc<Problem>,
    tiling: Tiling,
    profile: Profile,
}

pub(crate) fn candidates(gemm: &Gemm, device: &Device) -> Result<Vec<Plan>, Error> {
    let problem = Arc::new(Problem::new(gemm, device)?);
    let math = tensor_core_math(&problem, device);
    let mut offers = Vec::new();
    if math != Some(Math::Tf32) {
        offers.extend(simt::offers(&problem, device));
    }
    if let Some(math) = math {
        offers.extend(tensor_op::offers(&problem, device, math));
        offers.extend(hopper::offers(&problem, device, math));
    }

    let mut plans = Vec::new();
    for Offer { problem, tiling, profile } in offers {
        for distribution in split::distributions(&problem, device, &profile) {
            let estimate = cost::estimate(&problem, device, &profile, &distribution);
            plans.push(Plan { problem: problem.clone(), device: *device, tiling, distribution, estimate });
        }
    }
    let rank = |plan: &Plan| plan.estimate.total + plan.estimate.handicap;
    plans.sort_by(|first, second| rank(first).total_cmp(&rank(second)));
    if plans.is_empty() {
        let matrices = problem.batch.iter().product::<usize>();
        let what = "the number of tiles".to_owned();
        return Err(Error::Limit { what, value: matrices.saturating_mul(2), limit: split::MAX_TILES });
    }
    Ok(plans)
}

/// What the device's tensor cores can do for `problem`, if anything.
fn tensor_core_math(problem: &Problem, device: &Device) -> Option<Math> {
    let math = match (problem.dtype(), problem.gemm.f32_policy) {
        (DType::F16, _) => Math::F16,
        (DType::BF16, _) => Math::Bf16,
        (DType::I8, _) => Math::I8,
        (DType::F32, F32Policy::Tf32) => Math::Tf32,
        (DType::F32, F32Policy::Accurate) if problem.k <= crate::limits::EXTENT / 4 => Math::Planes,
        _ => return None,
    };
    (device.sm.is_some() && problem.k > 0 && !problem.is_empty()).then_some(math)
}

/// `problem`, with a packing pass for each factor whose lines `math` cannot use or are aligned to fewer
/// than `alignment` bytes.
fn packed(problem: &Arc<Problem>, math: Math, alignment: usize) -> Arc<Problem> {
    let mut packed = problem.clone();
    for (which, (extent, found)) in problem.factor_extents().into_iter().zip(problem.majors()).enumerate() {
        let matrices = &problem.factors[which].matrices;
        let major = if math.needs_contiguous_k() { Major::Row } else { found };
        if math == Math::Planes
            || major != found
            || matrices.alignment(major, extent).is_none_or(|bytes| bytes < alignment)
        {
            let pack = Pack::new(matrices, extent, &problem.batch, major, math == Math::Planes);
            Arc::make_mut(&mut packed).factors[which].pack(pack);
        }
    }
    packed
}

/// How many tiles of `tile` cover `extent`, along each axis.
fn cover(extent: MatrixCoord, tile: MatrixCoord) -> MatrixCoord {
    (extent + tile - MatrixCoord::new(1, 1)) / tile
}
