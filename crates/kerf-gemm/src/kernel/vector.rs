//! The matrix-vector kernel, for a product with a few rows or a few columns. It runs wherever the SIMT one does.

use super::pointer;
use crate::{
    bindings::Bindings,
    mainloop::vector::{VectorCode, multiply, prefetch_start, square},
    operand::computed::Computed,
};
use cubecl::prelude::*;
use kerf_core::{
    Major, Side,
    arch::ptx,
    launch::{Kernel, Queue},
    thread::{ACCESS, Access},
};
use kerf_layout::{AlignedArray, ColumnMajor, Layout, MatrixAxes, MatrixCoord, RowMajor};

#[derive(CubeType, CubeLaunch)]
pub struct Arguments {
    product: pointer::Arguments,
    /// None, or what takes the place of the thin operand.
    prologue: Sequence<Computed>,
}

#[cube]
fn gemv<L: Layout<Axes = MatrixAxes>>(all: &Arguments, #[comptime] code: VectorCode) {
    let (arguments, prologue) = (&all.product, &all.prologue);
    let define!(T) = comptime![arguments.a.global.buffer.dtype.element()];
    let define!(Acc) = comptime![arguments.partials.buffer.dtype.element()];
    let size!(N) = code.width;
    let mut squares = Shared::<[Acc]>::new_slice(comptime![code.threads * code.width]);
    let mut shares = Shared::<[Acc]>::new_slice(comptime![code.threads * code.thin]);
    let (worker, thread, tile) = (CUBE_POS_X as usize, UNIT_POS_X as usize, arguments.schedule.tile);
    let rows = tile[comptime![code.wide.axis()]];
    let wide = if comptime![code.wide == Side::A] { &arguments.a } else { &arguments.b };
    let thin = if comptime![code.wide == Side::A] { &arguments.b } else { &arguments.a };

    if code.starts_early {
        prefetch_start::<T, L>(wide, &arguments.schedule.work(worker, 0usize), rows, code);
        ptx::wait_for_earlier_kernels();
    }
    let mut row_sums = Sequence::<f32>::new();
    if comptime![prologue.len() == 1] {
        let sums = prologue[0usize].sums::<Acc, N>(&mut shares, &mut squares, code.thin, code.threads);
        #[unroll]
        for sum in 0..sums.len() {
            row_sums.push(sums[sum]);
        }
        prologue[0usize].store::<N>(&row_sums, code.thin, code.threads);
    }

    for item in 0..arguments.schedule.items(worker) {
        let work = arguments.schedule.work(worker, item);
        let sums = multiply::<T, Acc, N, L>(wide, thin, prologue, &row_sums, &work, rows, code);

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
    let prologue =
        bindings.prologue.iter().map(|(computation, buffers)| computation.bind(buffers, code.width));
    let arguments =
        ArgumentsLaunch { product: bindings.by_pointer(majors, widths), prologue: prologue.collect() };
    queue.launch(kernel, bindings.distribution.workers, bindings.is_huge, arguments);
}
