//! A warp's product on tensor cores: `ldmatrix` into fragments, and `mma.sync` on them.

use super::{
    LANES,
    accumulator::{ATOM, Accumulator, Words, pair_of},
};
use crate::{
    Major, Side,
    arch::{INSTRUCTION_BYTES, LINE_BYTES, Math, ptx},
    shared::{StagedTile, staged_offset},
};
use cubecl::prelude::*;
use kerf_layout::{Fragment, PitchLinearCoord};

/// `ldmatrix` reads four matrices, each of eight lines of one 16-byte chunk.
const MATRIX_LINES: usize = 8;
const CHUNK_BYTES: usize = 16;

/// The registers for `rows` rows of an operand, one instruction deep: 16 rows to an access.
#[cube]
pub fn operand_fragment(#[comptime] rows: usize) -> Fragment<u32, Words> {
    Fragment::<u32, Words>::new(comptime![PitchLinearCoord::new(rows / ATOM.row(), 1)])
}

/// Loads `rows` rows from `first_row` on, of the `tile` at `address`, for instruction number `instruction` along K.
#[cube]
pub fn load_operand(
    fragment: &mut Fragment<u32, Words>,
    address: usize,
    first_row: usize,
    #[comptime] rows: usize,
    #[comptime] instruction: usize,
    #[comptime] side: Side,
    #[comptime] tile: StagedTile,
) {
    load_unrounded(fragment, address, first_row, rows, instruction, side, tile);
    if tile.math == Math::Tf32 {
        let mut registers = fragment.writer();
        #[unroll]
        for _ in 0..rows / ATOM.row() {
            let rounded = round_to_tf32(registers.current());
            registers.push(rounded);
        }
    }
}

/// The bits of four f32, rounded to the nearest TF32. Tensor cores would truncate them.
#[cube]
pub fn round_to_tf32(words: Vector<u32, Words>) -> Vector<u32, Words> {
    let mut rounded = Vector::<u32, Words>::empty();
    #[unroll]
    for word in 0..4usize {
        rounded.insert(word, ptx::round_to_tf32(words.extract(word)));
    }
    rounded
}

/// As [`load_operand()`], but an f32 keeps all its bits.
#[cube]
pub fn load_unrounded(
    fragment: &mut Fragment<u32, Words>,
    address: usize,
    first_row: usize,
    #[comptime] rows: usize,
    #[comptime] instruction: usize,
    #[comptime] side: Side,
    #[comptime] tile: StagedTile,
) {
    // `mma.sync` wants the four matrices of A with the rows first, and those of B with K first.
    let lane = UNIT_POS_X as usize % LANES;
    let row_half = lane / comptime![if side == Side::A { MATRIX_LINES } else { 2 * MATRIX_LINES }] % 2;
    let k_half = lane / comptime![if side == Side::A { 2 * MATRIX_LINES } else { MATRIX_LINES }] % 2;

    let row = first_row + row_half * MATRIX_LINES;
    let first = address
        + if tile.major == Major::K {
            staged_offset(tile, row + lane % MATRIX_LINES, k_half * CHUNK_BYTES)
        } else {
            staged_offset(tile, k_half * MATRIX_LINES + lane % MATRIX_LINES, row * tile.math.element_bytes())
        };

    let mut registers = fragment.writer();
    #[unroll]
    for access in 0..rows / ATOM.row() {
        // Under a swizzle, a move along a line is an exclusive or. So one register serves all addresses.
        let (lines, bytes) = comptime![match tile.major {
            Major::K => (access * ATOM.row(), instruction * INSTRUCTION_BYTES),
            Major::MN => (instruction * tile.math.depth(), access * ATOM.row() * tile.math.element_bytes()),
        }];
        comptime![assert!(bytes < LINE_BYTES, "a warp's rows lie in one panel")];
        registers.push(ptx::load_matrices((first ^ bytes) + lines * LINE_BYTES, tile.major == Major::MN));
    }
}

/// Adds the product of `a` and `b`, which are one instruction deep.
#[cube]
pub fn accumulate<Acc: Numeric>(
    accumulator: &mut Accumulator<Acc>,
    a: &Fragment<u32, Words>,
    b: &Fragment<u32, Words>,
    #[comptime] math: Math,
) {
    let mut atoms = accumulator.atoms.writer();
    #[unroll]
    for across in 0..comptime![accumulator.grid.contiguous()] {
        // An access of B is two atoms wide.
        let b = pair_of::<u32>(b.reader().get(across / 2), across % 2);
        let mut a = a.reader();
        #[unroll]
        for down in 0..comptime![accumulator.grid.strided()] {
            atoms.set_at(across, down, ptx::mma::<Acc>(a.next(), b, atoms.at(across, down), math));
        }
    }
}
