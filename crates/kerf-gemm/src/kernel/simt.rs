//! The SIMT GEMM. It runs on every runtime, in every type, at any strides.

use super::{
    layouts::expand_with_layouts,
    pointer::{Arguments, ArgumentsExpand},
};
use crate::{
    bindings::Bindings,
    mainloop::simt::{SimtTiling, multiply},
    operand::{matrix::MatrixTiles, patches::PatchTiles},
};
use cubecl::prelude::*;
use kerf_core::{
    Major, Side,
    launch::{Kernel, Queue},
    pipeline::double_buffer::thread_map,
    thread::ACCESS,
};
use kerf_layout::{Layout, MatrixAxes, MatrixCoord};

#[cube]
fn gemm<LA: Layout<Axes = MatrixAxes>, LB: Layout<Axes = MatrixAxes>>(
    arguments: &Arguments,
    #[comptime] tiling: SimtTiling,
) {
    let define!(T) = comptime![arguments.a.global.buffer.dtype.element()];
    let define!(Acc) = comptime![arguments.partials.buffer.dtype.element()];
    let size!(SA) = comptime![arguments.a.global.buffer.width];
    let size!(SB) = comptime![arguments.b.global.buffer.width];
    let a_map = comptime![thread_map::<LA>(tiling.operand_tile(Side::A), tiling.threads())];
    let b_map = comptime![thread_map::<LB>(tiling.operand_tile(Side::B), tiling.threads())];
    let worker = CUBE_POS_X as usize;

    for item in 0..arguments.schedule.items(worker) {
        let work = arguments.schedule.work(worker, item);
        let (batch, k) = (work.place.batch, work.first_step * tiling.depth);
        let a_origin = MatrixCoord::new(work.place.origin.row(), k);
        let b_origin = MatrixCoord::new(work.place.origin.column(), k);
        let mut a = arguments.a.tiles::<T, SA, LA>(batch, a_origin, a_map);
        let mut b = arguments.b.tiles::<T, SB, LB>(batch, b_origin, b_map);
        let accumulator = if comptime![arguments.a.patches.len() == 1] {
            let mut patches =
                arguments.a.patches[0usize].tiles::<T, SA, LA>(&arguments.a.global, batch, a_origin, a_map);
            multiply::<T, Acc, LA, LB, PatchTiles<T, SA, LA>, MatrixTiles<T, SB, LB>>(
                &mut patches,
                &mut b,
                work.steps,
                tiling,
            )
        } else if comptime![arguments.b.patches.len() == 1] {
            let mut patches =
                arguments.b.patches[0usize].tiles::<T, SB, LB>(&arguments.b.global, batch, b_origin, b_map);
            multiply::<T, Acc, LA, LB, MatrixTiles<T, SA, LA>, PatchTiles<T, SB, LB>>(
                &mut a,
                &mut patches,
                work.steps,
                tiling,
            )
        } else {
            multiply::<T, Acc, LA, LB, MatrixTiles<T, SA, LA>, MatrixTiles<T, SB, LB>>(
                &mut a, &mut b, work.steps, tiling,
            )
        };

        for row in 0..tiling.thread.row() {
            #[unroll]
            for access in 0..tiling.thread.column() / ACCESS {
                let (at, values) = accumulator.access(row, access);
                arguments.destination.emit::<Acc>(&arguments.partials, &work, at, values);
            }
        }
    }
}

pub(crate) fn launch(queue: &mut Queue, bindings: &Bindings, tiling: SimtTiling) {
    let body = |scope: &Scope, arguments: &ArgumentsExpand, (tiling, majors): (SimtTiling, [Major; 2])| {
        expand_with_layouts!(majors, gemm(scope, arguments, tiling))
    };
    let majors = bindings.problem.majors();
    let kernel = Kernel::<Arguments, _>::new("kerf_simt", tiling.threads(), body, (tiling, majors));
    // NVRTC folds constants into addresses only where an index cannot wrap, which saves a tenth of the loop.
    let is_huge = bindings.is_huge || (bindings.device.is_cuda && tiling.thread.row() > ACCESS);
    queue.launch(kernel, bindings.distribution.workers, is_huge, bindings.by_pointer(majors, [ACCESS; 2]));
}
