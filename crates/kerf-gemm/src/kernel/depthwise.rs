//! The direct kernel of a [depthwise](crate::problem::Depthwise) convolution. No two channels share a factor, so nothing is
//! staged: a thread sums one access of the result, straight from memory.

use super::pointer::{Arguments, ArgumentsExpand, ArgumentsSpec};
use crate::{
    bindings::Bindings,
    problem::{Depthwise, Problem},
    schedule::Distribution,
    store::direct::read,
};
use cubecl::prelude::*;
use kerf_core::{
    Device, Major,
    launch::{Kernel, Queue},
    thread::{ACCESS, Access},
};
use kerf_layout::{AlignedArray, ColumnMajor, MatrixCoord, PitchLinearCoord};

/// The terms of a step. The taps of a usual kernel are one, and so are never split.
pub const DEPTH: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Code {
    sums: Depthwise,
    threads: usize,
}

#[cube]
fn convolve(arguments: &Arguments, #[comptime] code: Code) {
    let define!(T) = comptime![arguments.b.global.buffer.dtype.element()];
    let size!(S) = comptime![arguments.b.global.buffer.width];
    let (worker, thread) = (CUBE_POS_X as usize, UNIT_POS_X as usize);
    let across = arguments.schedule.tile.column() / ACCESS;
    let own = MatrixCoord::new(thread / across, thread % across * ACCESS);
    let (patches, extent) = (arguments.a.patches.index(0usize), arguments.b.extent);

    for item in 0..arguments.schedule.items(worker) {
        let work = arguments.schedule.work(worker, item);
        if arguments.destination.contains(&work.place, own) {
            let at = work.place.origin + own;
            let factors = arguments.b.global.matrix::<T, S, ColumnMajor>(work.place.batch);
            let mut sums = AlignedArray::<f32, Access>::cast_from(0u32);
            for k in work.first_step * DEPTH..min((work.first_step + work.steps) * DEPTH, extent.column()) {
                let pixel = if comptime![code.sums == Depthwise::Pixels] { k } else { at.row() };
                let tap = if comptime![code.sums == Depthwise::Pixels] { at.row() } else { k };
                let (place, valid) =
                    patches.find(PitchLinearCoord::new(tap * patches.pitch + at.column(), pixel));
                let factor = factors.read::<Access>(
                    factors.offset(MatrixCoord::new(at.column(), k)),
                    extent.row() - at.column(),
                );
                sums += read::<Access>(&arguments.a.global, work.place.batch, place, valid)
                    * AlignedArray::<f32, Access>::cast_from(factor);
            }
            arguments.destination.emit::<f32>(&arguments.partials, &work, own, sums);
        }
    }
}

impl Kernel for Code {
    const NAME: &'static str = "kerf_depthwise";
    type Arguments = Arguments;

    fn threads(&self) -> usize {
        self.threads
    }

    fn expand(&self, scope: &Scope, arguments: &ArgumentsExpand) {
        convolve::expand(scope, arguments, *self)
    }
}

#[derive(Debug)]
pub(crate) struct Spec {
    code: Code,
    arguments: ArgumentsSpec,
}

impl Spec {
    pub fn new(problem: &Problem, device: &Device, sums: Depthwise, distribution: Distribution) -> Self {
        let arguments = ArgumentsSpec::new(problem, device, distribution, [Major::K, Major::MN], [ACCESS; 2]);
        Self { code: Code { sums, threads: distribution.tile.count() / ACCESS }, arguments }
    }

    pub fn launch(&self, queue: &mut Queue, bindings: &Bindings) {
        let blocks = self.arguments.distribution.workers;
        queue.launch(self.code, blocks, bindings.is_huge, self.arguments.bind(bindings));
    }
}
