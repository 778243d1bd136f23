//! The tensor-op GEMM, for NVIDIA GPUs from Ampere on.

use super::pointer::{Arguments, ArgumentsExpand, ArgumentsSpec};
use crate::{
    bindings::Bindings,
    mainloop::tensor_op::{TensorOpTiling, multiply, warp_origin},
    operand::matrix::Matrix,
    problem::Problem,
    schedule::Distribution,
};
use cubecl::prelude::*;
use kerf_core::{
    Device,
    arch::ptx,
    launch::{Kernel, Queue},
    pipeline::multistage::Multistage,
    shared::SharedMemory,
    warp::{
        LANES,
        subtile::{SCRATCH_BYTES, SPILLED_ACCESSES, SUBTILE, spill, spilled_access},
    },
};

const THREADS_WITH_ALL_REGISTERS: usize = 256;

#[cube]
fn gemm(arguments: &Arguments, #[comptime] tiling: TensorOpTiling) {
    let define!(Acc) = comptime![arguments.partials.buffer.dtype.element()];
    let (stages, shared_bytes) = comptime![tiling.shared_memory()];
    let is_plain = comptime![arguments.destination.is_identity];
    let pipeline = Multistage::new(SharedMemory::declare(shared_bytes), stages);

    for item in 0..arguments.schedule.items(CUBE_POS_X as usize) {
        let work = arguments.schedule.work(ptx::fresh_block_index(), item);
        let accumulator =
            multiply::<Acc, Matrix, Matrix>(&arguments.a, &arguments.b, &pipeline, &work, tiling);

        // The stages are idle now, and each warp borrows a corner of them to turn its accumulator into rows.
        let warp = ptx::fresh_thread_index() / LANES;
        let scratch = pipeline.stage(0usize) + warp * SCRATCH_BYTES;
        for subtile in 0..comptime![(tiling.warp / SUBTILE).count()] {
            let origin = warp_origin(warp, tiling) + spill::<Acc>(&accumulator, subtile, scratch);
            #[unroll(is_plain)]
            for access in 0..SPILLED_ACCESSES {
                let (at, values) = spilled_access::<Acc>(scratch, access);
                arguments.destination.emit::<Acc>(&arguments.partials, &work, origin + at, values);
            }
        }
        sync_cube();
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Code {
    tiling: TensorOpTiling,
    convolves: bool,
}

impl Kernel for Code {
    const NAME: &'static str = "kerf_tensor_op";
    type Arguments = Arguments;

    fn threads(&self) -> usize {
        self.tiling.threads()
    }

    /// Left to itself, ptxas spills a convolution's indices to fit one more block, and that of CUDA 12.0 does the same
    /// in tf32 and int8. This leaves a thread all its registers.
    fn resident_blocks(&self) -> usize {
        let may_spill = self.convolves || self.tiling.math.element_bytes() != 2;
        if may_spill { (THREADS_WITH_ALL_REGISTERS / self.threads()).max(1) } else { 1 }
    }

    fn expand(&self, scope: &Scope, arguments: &ArgumentsExpand) {
        gemm::expand(scope, arguments, self.tiling)
    }
}

#[derive(Debug)]
pub(crate) struct Spec {
    tiling: TensorOpTiling,
    arguments: ArgumentsSpec,
}

impl Spec {
    pub fn new(
        problem: &Problem,
        device: &Device,
        tiling: TensorOpTiling,
        distribution: Distribution,
    ) -> Self {
        Self {
            tiling,
            arguments: ArgumentsSpec::new(problem, device, distribution, problem.majors(), [1; 2]),
        }
    }

    pub fn launch(&self, queue: &mut Queue, bindings: &Bindings) {
        let blocks = self.arguments.distribution.workers;
        let convolves = bindings.problem.patches.is_some() || bindings.problem.unfolded.is_some();
        queue.launch(
            Code { tiling: self.tiling, convolves },
            blocks,
            bindings.is_huge,
            self.arguments.bind(bindings),
        );
    }
}
