//! The tensor-op GEMM, for NVIDIA GPUs from Ampere on.

use super::{
    expand_with_layouts,
    simt::{self, Arguments, ArgumentsExpand},
};
use crate::{
    launch::{Kernel, Launch, Queue},
    ptx,
    threadblock::multistage::{self, Config},
    warp::{
        LANES,
        mma::{GROUPS_PER_PIECE, PIECE, SCRATCH_BYTES, spilled_group},
    },
};
use cubecl::prelude::*;
use kerf_layout::{Layout, MatrixAxes};

#[cube]
fn gemm<LA: Layout<Axes = MatrixAxes>, LB: Layout<Axes = MatrixAxes>>(
    arguments: &Arguments,
    #[comptime] config: Config,
) {
    let define!(T) = comptime![arguments.a.buffer.dtype.element()];
    let define!(A) = comptime![arguments.parts.buffer.dtype.element()];
    let memory = Shared::<[u32]>::new_aligned_slice(config.tiling.shared_bytes() / 4, 1024usize);
    let shared = ptx::shared_address(&memory);
    let destination = &arguments.destination;

    for item in 0..arguments.schedule.items(CUBE_POS_X as usize) {
        let work = arguments.schedule.work(ptx::fresh_block_index(), item);
        let sums = multistage::multiply::<T, A, LA, LB>(
            &arguments.a,
            &arguments.b,
            destination.extent,
            arguments.k,
            &work,
            shared,
            config,
        );

        // The stages are idle now, and each warp borrows a corner of them to turn its sums into rows.
        let scratch = shared + UNIT_POS_X as usize / LANES * SCRATCH_BYTES;
        for piece in 0..comptime![(config.tiling.warp / PIECE).count()] {
            let origin = multistage::warp_origin(config.tiling) + sums.spill_piece(piece, scratch);
            for group in 0..GROUPS_PER_PIECE {
                let (at, values) = spilled_group::<A>(scratch, group);
                destination.emit::<A>(&arguments.parts, &work, origin + at, values);
            }
        }
        sync_cube();
    }
}

impl Kernel for Config {
    const NAME: &'static str = "kerf_tensor_op";
    type Arguments = Arguments;

    fn threads(&self) -> usize {
        self.tiling.threads()
    }

    fn expand(&self, scope: &Scope, arguments: &ArgumentsExpand) {
        expand_with_layouts!(self.majors, gemm(scope, arguments, *self))
    }
}

pub fn launch(queue: &mut Queue, launch: &Launch, config: Config) {
    queue.launch(config, launch.plan.distribution.workers, launch.is_huge(), simt::arguments(launch, [1, 1]));
}
