//! The matrix-vector kernel, for a product with a few rows or a few columns. It runs wherever the SIMT one does.

use super::pointer::Arguments;
use crate::{
    bindings::Bindings,
    mainloop::vector::{VectorCode, multiply, square},
};
use cubecl::prelude::*;
use kerf_core::{
    Major, Side,
    launch::{Kernel, Queue},
    thread::{ACCESS, Access},
};
use kerf_layout::{AlignedArray, ColumnMajor, Layout, MatrixAxes, MatrixCoord, RowMajor};

#[cube]
fn gemv<L: Layout<Axes = MatrixAxes>>(arguments: &Arguments, #[comptime] code: VectorCode) {
    let define!(T) = comptime![arguments.a.global.buffer.dtype.element()];
    let define!(Acc) = comptime![arguments.partials.buffer.dtype.element()];
    let size!(N) = code.width;
    let mut squares = Shared::<[Acc]>::new_slice(comptime![code.threads * code.width]);
    let mut shares = Shared::<[Acc]>::new_slice(comptime![code.threads * code.thin]);
    let (worker, thread, tile) = (CUBE_POS_X as usize, UNIT_POS_X as usize, arguments.schedule.tile);
    let rows = tile[comptime![code.wide.axis()]];

    for item in 0..arguments.schedule.items(worker) {
        let work = arguments.schedule.work(worker, item);
        let sums = if code.wide == Side::A {
            multiply::<T, Acc, N, L>(&arguments.a, &arguments.b, &work, rows, code)
        } else {
            multiply::<T, Acc, N, L>(&arguments.b, &arguments.a, &work, rows, code)
        };

        // The squares along K are added up in two rounds. After the first, each thread has one share of a wide row.
        // Finding the thread's square this late frees its registers while a group multiplies.
        let own = square(rows, code);
        #[unroll]
        for thin_row in 0..code.thin {
            #[unroll]
            for across in 0..code.width {
                squares[own.column() * rows + own.row() * code.width + across] =
                    sums[comptime![thin_row * code.width + across]];
            }
            sync_cube();
            let mut share = squares[thread];
            #[unroll]
            for other in 1..code.width {
                share += squares[thread + comptime![other * code.threads]];
            }
            shares[comptime![thin_row * code.threads] + thread] = share;
            sync_cube();
        }
        for first in range_stepped(thread * ACCESS, tile.count(), code.threads * ACCESS) {
            let at = MatrixCoord::new(first / tile.column(), first % tile.column());
            let mut values = AlignedArray::<Acc, Access>::cast_from(0u32);
            for start in range_stepped(0usize, code.threads, rows) {
                #[unroll]
                for element in 0..comptime![if code.wide == Side::A { code.thin.min(ACCESS) } else { ACCESS }]
                {
                    let place = at + MatrixCoord::new(0, element);
                    let thin_row = place[comptime![code.wide.other().axis()]];
                    let share = shares[thin_row * code.threads + start + place[comptime![code.wide.axis()]]];
                    values.insert(element, values.extract(element) + share);
                }
            }
            arguments.destination.emit::<Acc>(&arguments.partials, &work, at, values);
        }
    }
}

pub(crate) fn launch(queue: &mut Queue, bindings: &Bindings, code: VectorCode) {
    let body = if code.major == Major::Row { gemv::expand::<RowMajor> } else { gemv::expand::<ColumnMajor> };
    let kernel = Kernel::<Arguments, _>::new("kerf_vector", code.threads, body, code);
    let majors = Side::BOTH.map(|side| if side == code.wide { code.major } else { Major::K });
    let widths = Side::BOTH.map(|side| bindings.problem.quantized_of(side).map_or(code.width, |_| 1));
    queue.launch(
        kernel,
        bindings.distribution.workers,
        bindings.is_huge,
        bindings.by_pointer(majors, widths),
    );
}
