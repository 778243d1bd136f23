//! The tensor-op GEMM, for NVIDIA GPUs from Ampere on.

use super::pointer::Arguments;
use crate::{
    bindings::Bindings,
    mainloop::tensor_op::{TensorOpTiling, multiply, warp_origin},
    operand::matrix::Matrix,
};
use cubecl::prelude::*;
use kerf_core::{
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
        let accumulator = multiply::<Acc, Matrix, Matrix>(
            &arguments.a,
            &arguments.b,
            &arguments.scales,
            &pipeline,
            &work,
            tiling,
        );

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

pub(crate) fn launch(queue: &mut Queue, bindings: &Bindings, tiling: TensorOpTiling) {
    let (problem, threads) = (bindings.problem, tiling.threads());
    let mut kernel = Kernel::<Arguments, _>::new("kerf_tensor_op", threads, gemm::expand, tiling);
    // Left to itself, ptxas spills a convolution's indices to fit one more block, and that of CUDA 12.0 does the same
    // in tf32 and int8. This leaves a thread all its registers.
    if problem.patches.is_some() || problem.unfolded.is_some() || tiling.math.element_bytes() != 2 {
        kernel.resident_blocks = (THREADS_WITH_ALL_REGISTERS / threads).max(1);
    }
    let arguments = bindings.by_pointer(problem.majors(), [1; 2]);
    queue.launch(kernel, bindings.distribution.workers, bindings.is_huge, arguments);
}
