//! An accumulator leaves its warp a *subtile* at a time, so that the code which stores it is compiled only once.

use super::{
    LANES,
    accumulator::{ATOM, Accumulator, Pair, QUAD, pair_of},
};
use crate::{
    arch::ptx,
    thread::{ACCESS, Access},
};
use cubecl::prelude::*;
use kerf_layout::{AlignedArray, MatrixCoord};

pub const SUBTILE: MatrixCoord = MatrixCoord::new(16, 32);
const ATOMS: usize = SUBTILE.column() / ATOM.column();
/// A lane's pairs of a subtile.
pub const PAIRS: usize = 2 * ATOMS;

/// An accumulator's element, and a subtile's pitch in shared memory, which is padded against bank conflicts.
const ELEMENT_BYTES: usize = 4;
const PITCH_BYTES: usize = (SUBTILE.column() + ATOM.column()) * ELEMENT_BYTES;
/// The shared memory that a warp needs to turn a subtile into rows.
pub const SCRATCH_BYTES: usize = SUBTILE.row() * PITCH_BYTES;
/// The lanes that read one row of a spilled subtile, and the accesses that each lane makes.
const ROW_LANES: usize = SUBTILE.column() / ACCESS;
pub const SPILLED_ACCESSES: usize = SUBTILE.row() * ROW_LANES / LANES;

/// Where this lane's pair number `pair` lies, in a row of atoms.
#[cube]
pub fn pair_position(#[comptime] pair: usize) -> MatrixCoord {
    pair_position_of(UNIT_POS_X as usize % LANES, pair)
}

#[cube]
fn pair_position_of(lane: usize, #[comptime] pair: usize) -> MatrixCoord {
    MatrixCoord::new(lane / QUAD + pair % 2 * (ATOM.row() / 2), lane % QUAD * 2 + pair / 2 * ATOM.column())
}

/// Puts subtile number `subtile` in `scratch` as rows, and returns where it lies in the accumulator.
///
/// It reads the lane anew, as `spilled_access` does, so that no address waits in a register during a main loop.
#[cube]
pub fn spill<Acc: Numeric>(accumulator: &Accumulator<Acc>, subtile: usize, scratch: usize) -> MatrixCoord {
    let across = comptime![accumulator.grid.contiguous() / ATOMS];
    let lane = ptx::fresh_thread_index() % LANES;
    sync_plane();
    #[unroll]
    for candidate in 0..comptime![accumulator.grid.count() / ATOMS] {
        if subtile == candidate {
            #[unroll]
            for pair in 0..PAIRS {
                let values =
                    pair_of::<Acc>(accumulator.atoms.reader().get(candidate * ATOMS + pair / 2), pair % 2);
                ptx::store_shared::<AlignedArray<Acc, Pair>>(
                    scratch_address(scratch, pair_position_of(lane, pair)),
                    values,
                );
            }
        }
    }
    sync_plane();
    MatrixCoord::new(subtile / across, subtile % across) * SUBTILE
}

/// This lane's access number `index` of a spilled subtile, and where it lies in the subtile.
#[cube]
pub fn spilled_access<Acc: Numeric>(
    scratch: usize,
    index: usize,
) -> (MatrixCoord, AlignedArray<Acc, Access>) {
    let lane = ptx::fresh_thread_index() % LANES;
    let at = MatrixCoord::new(index * (LANES / ROW_LANES) + lane / ROW_LANES, lane % ROW_LANES * ACCESS);
    (at, ptx::load_shared::<AlignedArray<Acc, Access>>(scratch_address(scratch, at)))
}

#[cube]
fn scratch_address(scratch: usize, at: MatrixCoord) -> usize {
    scratch + at.row() * PITCH_BYTES + at.column() * ELEMENT_BYTES
}
