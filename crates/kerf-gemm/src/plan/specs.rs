//! The kernels of a plan, with everything but their buffers worked out.

use super::offer::Tiling;
use crate::{
    bindings::Bindings,
    kernel::{depthwise, hopper, pack, quantized, reduce, simt, tensor_op, vector},
    problem::Problem,
    schedule::Distribution,
};
use kerf_core::{Device, global::Slabs, launch::Queue};

#[derive(Debug)]
pub(crate) struct Specs {
    /// The copies of each operand, in order.
    pub packs: [Vec<pack::Spec>; 2],
    /// The rest runs once for each slab.
    pub slabs: usize,
    pub gemm: GemmSpec,
    pub reduce: Option<reduce::Spec>,
    pub partials_bytes: usize,
    pub unpack: Option<pack::Spec>,
}

#[derive(Debug)]
#[allow(clippy::large_enum_variant)]
pub(crate) enum GemmSpec {
    Simt(simt::Spec),
    TensorOp(tensor_op::Spec),
    Hopper(hopper::Spec),
    Vector(vector::Spec),
    Depthwise(depthwise::Spec),
    Quantized(quantized::Spec),
}

impl Specs {
    pub fn new(problem: &Problem, device: &Device, tiling: &Tiling, distribution: Distribution) -> Self {
        let packs = problem.operands.each_ref().map(|operand| &operand.packs[..]);
        Self {
            packs: packs.map(|packs| packs.iter().map(|pack| pack::Spec::new(pack, device)).collect()),
            slabs: Slabs(&problem.batch).count(),
            gemm: match tiling {
                Tiling::Simt(tiling) => {
                    GemmSpec::Simt(simt::Spec::new(problem, device, *tiling, distribution))
                }
                Tiling::TensorOp(tiling) => {
                    GemmSpec::TensorOp(tensor_op::Spec::new(problem, device, *tiling, distribution))
                }
                Tiling::Hopper(tiling) => {
                    GemmSpec::Hopper(hopper::Spec::new(problem, device, tiling, distribution))
                }
                Tiling::Depthwise(sums, _) => {
                    GemmSpec::Depthwise(depthwise::Spec::new(problem, device, *sums, distribution))
                }
                Tiling::Quantized(code) => {
                    GemmSpec::Quantized(quantized::Spec::new(problem, device, *code, distribution))
                }
                Tiling::Vector(code, _) => {
                    GemmSpec::Vector(vector::Spec::new(problem, device, *code, distribution))
                }
            },
            reduce: (distribution.split_tiles > 0).then(|| reduce::Spec::new(problem, device, distribution)),
            unpack: problem.unpack.as_ref().map(|unpack| pack::Spec::new(unpack, device)),
            partials_bytes: distribution.workspace() * problem.dtype().accumulator().size(),
        }
    }
}

impl GemmSpec {
    pub fn launch(&self, queue: &mut Queue, bindings: &Bindings) {
        match self {
            Self::Simt(spec) => spec.launch(queue, bindings),
            Self::TensorOp(spec) => spec.launch(queue, bindings),
            Self::Hopper(spec) => spec.launch(queue, bindings),
            Self::Depthwise(spec) => spec.launch(queue, bindings),
            Self::Quantized(spec) => spec.launch(queue, bindings),
            Self::Vector(spec) => spec.launch(queue, bindings),
        }
    }
}
