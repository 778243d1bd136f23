//! The SIMT GEMM. It runs on every runtime, in every type, at any strides.

use super::expand_with_layouts;
use crate::{
    epilogue::direct::{Destination, Parts},
    launch::{Global, Kernel, Launch, Queue},
    problem::Major,
    schedule::Schedule,
    thread::GROUP,
    threadblock::double_buffer::{self, Tiling},
};
use cubecl::prelude::*;
use kerf_layout::{Layout, MatrixAxes};

/// The arguments of the kernels that read their factors by pointer.
#[derive(CubeType, CubeLaunch)]
pub struct Arguments {
    pub a: Global,
    pub b: Global,
    pub k: usize,
    pub schedule: Schedule,
    pub destination: Destination,
    pub parts: Parts,
}

#[cube]
fn gemm<LA: Layout<Axes = MatrixAxes>, LB: Layout<Axes = MatrixAxes>>(
    arguments: &Arguments,
    #[comptime] tiling: Tiling,
) {
    let define!(T) = comptime![arguments.a.buffer.dtype.element()];
    let define!(A) = comptime![arguments.parts.buffer.dtype.element()];
    let size!(SA) = comptime![arguments.a.buffer.width];
    let size!(SB) = comptime![arguments.b.buffer.width];
    let destination = &arguments.destination;
    let worker = CUBE_POS_X as usize;

    for item in 0..arguments.schedule.items(worker) {
        let work = arguments.schedule.work(worker, item);
        let sums = double_buffer::multiply::<T, A, SA, SB, LA, LB>(
            &arguments.a,
            &arguments.b,
            destination.extent,
            arguments.k,
            &work,
            tiling,
        );
        for row in 0..tiling.thread.row() {
            #[unroll]
            for group in 0..tiling.thread.column() / GROUP {
                let (at, values) = sums.group(row, group);
                destination.emit::<A>(&arguments.parts, &work, at, values);
            }
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Simt {
    tiling: Tiling,
    majors: [Major; 2],
}

impl Kernel for Simt {
    const NAME: &'static str = "kerf_simt";
    type Arguments = Arguments;

    fn threads(&self) -> usize {
        self.tiling.threads()
    }

    fn expand(&self, scope: &Scope, arguments: &ArgumentsExpand) {
        expand_with_layouts!(self.majors, gemm(scope, arguments, self.tiling))
    }
}

/// The arguments for factors that are read `widths` elements at a time.
pub fn arguments(launch: &Launch, widths: [usize; 2]) -> ArgumentsLaunch {
    ArgumentsLaunch {
        a: launch.factor(0).readable(widths[0]),
        b: launch.factor(1).readable(widths[1]),
        k: launch.plan.problem.stored_k(),
        schedule: launch.plan.distribution.argument(),
        destination: launch.destination(true),
        parts: launch.parts(GROUP),
    }
}

pub fn launch(queue: &mut Queue, launch: &Launch, tiling: Tiling) {
    let majors = launch.plan.problem.majors();
    let widths =
        [0, 1].map(|which| if launch.factor(which).has_vectors(majors[which], GROUP) { GROUP } else { 1 });
    // NVRTC folds constants into addresses only where an index cannot wrap, which saves a tenth of the loop.
    let wide_indices = launch.is_huge() || (launch.plan.device.sm.is_some() && tiling.thread.row() > GROUP);
    queue.launch(
        Simt { tiling, majors },
        launch.plan.distribution.workers,
        wide_indices,
        arguments(launch, widths),
    );
}
