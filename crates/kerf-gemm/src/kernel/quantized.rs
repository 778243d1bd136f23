//! The kernel for a few rows times quantized weights, on NVIDIA's tensor cores from Ampere on.

use super::pointer::Arguments;
use crate::{
    bindings::Bindings,
    mainloop::quantized::{QuantizedCode, WARPS, multiply},
};
use cubecl::prelude::*;
use kerf_core::{
    Major,
    arch::ptx,
    launch::{Kernel, Queue},
    thread::{ACCESS, Access},
    warp::{
        LANES,
        accumulator::{ATOM, QUAD},
    },
};
use kerf_layout::{AlignedArray, MatrixCoord};

/// The rows whose shares are added up at a time.
const ROWS: usize = ATOM.column();

#[cube]
fn gemm(arguments: &Arguments, #[comptime] code: QuantizedCode) {
    let (accesses, own_accesses) = comptime![(code.tile().column() / ACCESS, code.patch().row() / ACCESS)];
    // The padding spreads the rows over the banks.
    let pitch = comptime![accesses + 1];
    let mut shares = Shared::<[AlignedArray<f32, Access>]>::new_slice(comptime![WARPS * ROWS * pitch]);
    let worker = CUBE_POS_X as usize;

    for item in 0..arguments.schedule.items(worker) {
        let work = arguments.schedule.work(worker, item);
        let sums = multiply(&arguments.a, &arguments.b, &work, code);

        let (atoms, thread) = (sums.atoms.reader(), ptx::fresh_thread_index());
        #[unroll]
        for across in 0..code.rows / ROWS {
            let first =
                (thread / LANES * ROWS + thread % QUAD * 2) * pitch + thread % LANES / QUAD * own_accesses;
            #[unroll]
            for access in 0..own_accesses {
                #[unroll]
                for row in 0..2usize {
                    let mut values = AlignedArray::<f32, Access>::empty();
                    #[unroll]
                    for column in 0..ACCESS {
                        let atom = atoms.at(across, 2 * access + column / 2);
                        values.insert(column, atom.extract(column % 2 * 2 + row));
                    }
                    shares[first + row * pitch + access] = values;
                }
            }
            sync_cube();
            if thread < ROWS * accesses {
                let (row, access) = (thread / accesses, thread % accesses);
                let mut total = shares[row * pitch + access];
                #[unroll]
                for warp in 1..WARPS {
                    total += shares[(warp * ROWS + row) * pitch + access];
                }
                let at = MatrixCoord::new(across * ROWS + row, access * ACCESS);
                arguments.destination.emit::<f32>(&arguments.partials, &work, at, total);
            }
            sync_cube();
        }
    }
}

pub(crate) fn launch(queue: &mut Queue, bindings: &Bindings, code: QuantizedCode) {
    let kernel = Kernel::<Arguments, _>::new("kerf_quantized", WARPS * LANES, gemm::expand, code);
    let arguments = bindings.by_pointer([Major::K, code.format.major], code.widths());
    queue.launch(kernel, bindings.distribution.workers, bindings.is_huge, arguments);
}
