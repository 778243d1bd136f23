//! The direct kernel of a [depthwise](crate::problem::Depthwise) convolution. No two channels share a factor, so nothing is
//! staged: a thread sums one access of the result, straight from memory.

use super::pointer::Arguments;
use crate::{bindings::Bindings, problem::Depthwise, store::direct::read};
use cubecl::prelude::*;
use kerf_core::{
    Major,
    launch::{Kernel, Queue},
    thread::{ACCESS, Access},
};
use kerf_layout::{AlignedArray, ColumnMajor, MatrixCoord, PitchLinearCoord};

/// The terms of a step. The taps of a usual kernel are one, and so are never split.
pub const DEPTH: usize = 64;

#[cube]
fn convolve(arguments: &Arguments, #[comptime] summed: Depthwise) {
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
                let pixel = if comptime![summed == Depthwise::Pixels] { k } else { at.row() };
                let tap = if comptime![summed == Depthwise::Pixels] { at.row() } else { k };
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

pub(crate) fn launch(queue: &mut Queue, bindings: &Bindings, summed: Depthwise) {
    let threads = bindings.distribution.tile.count() / ACCESS;
    let kernel = Kernel::<Arguments, _>::new("kerf_depthwise", threads, convolve::expand, summed);
    let arguments = bindings.by_pointer([Major::K, Major::MN], [ACCESS; 2]);
    queue.launch(kernel, bindings.distribution.workers, bindings.is_huge, arguments);
}
