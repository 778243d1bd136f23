//! The two products of [`super::TensorOp`] for f32, which `ldmatrix` cannot transpose.

use super::limbs::{Limbs, limbs};
use crate::attention::kernel::code::Code;
use cubecl::prelude::*;
use kerf_core::{
    arch::{LINE_BYTES, Math, ptx},
    warp::{
        LANES,
        accumulator::{ATOM, Accumulator, Atom, QUAD, Words, pair_of},
    },
};
use kerf_layout::{Fragment, Swizzle};

/// Adds the product of the unrounded `a` and `b`, which are one instruction deep.
#[cube]
pub fn multiply(
    scores: &mut Accumulator<f32>,
    a: &Fragment<u32, Words>,
    b: &Fragment<u32, Words>,
    #[comptime] code: Code,
) {
    let mut rows = Sequence::<Limbs>::new();
    #[unroll]
    for down in 0..code.down {
        rows.push(limbs(Vector::<f32, Words>::reinterpret(a.reader().get(down))));
    }
    #[unroll]
    for couple in 0..comptime![code.across() / 2] {
        add_couple(
            scores,
            &rows,
            &limbs(Vector::<f32, Words>::reinterpret(b.reader().get(couple))),
            couple,
            code,
        );
    }
}

/// Adds `weights` times the panels at `address`, whose lines are the weights' columns.
///
/// Any order along K will do if both operands have it. So a lane keeps its two columns of an atom of weights, and reads those two
/// lines. Under the swizzle, a warp's reads then meet no bank twice.
#[cube]
pub fn accumulate(
    sum: &mut Accumulator<f32>,
    weights: &Accumulator<f32>,
    address: usize,
    #[comptime] code: Code,
) {
    let lane = UNIT_POS_X as usize % LANES;
    let mut firsts = Sequence::<usize>::new();
    #[unroll]
    for side in 0..2usize {
        firsts.push(
            address + Swizzle::B128.offset(lane % QUAD * 2 + side, lane / QUAD * comptime![size_of::<f32>()]),
        );
    }
    #[unroll]
    for instruction in 0..comptime![code.across()] {
        let mut rows = Sequence::<Limbs>::new();
        #[unroll]
        for down in 0..code.down {
            let (atom, mut operand) =
                (weights.atoms.reader().at(instruction, down), Vector::<f32, Words>::empty());
            #[unroll]
            for word in 0..4usize {
                operand.insert(word, atom.extract(word % 2 * 2 + word / 2));
            }
            rows.push(limbs(operand));
        }
        #[unroll]
        for couple in 0..comptime![code.head / ATOM.column() / 2] {
            let mut columns = Vector::<f32, Words>::empty();
            #[unroll]
            for word in 0..4usize {
                let column = comptime![(2 * couple + word / 2) * ATOM.column()];
                let (line, bytes) = comptime![(
                    column / code.panel() * code.columns + instruction * ATOM.column(),
                    column % code.panel() * size_of::<f32>()
                )];
                columns.insert(word, ptx::load_shared::<f32>((firsts[word % 2] ^ bytes) + line * LINE_BYTES));
            }
            add_couple(sum, &rows, &limbs(columns), couple, code);
        }
    }
}

/// Adds to two columns of atoms, which lie side by side.
#[cube]
fn add_couple(
    result: &mut Accumulator<f32>,
    rows: &Sequence<Limbs>,
    columns: &Limbs,
    #[comptime] couple: usize,
    #[comptime] code: Code,
) {
    let mut atoms = result.atoms.writer();
    #[unroll]
    for side in 0..2usize {
        let (high, across) = (pair_of::<u32>(columns.high, side), comptime![2 * couple + side]);
        #[unroll]
        for down in 0..code.down {
            let (row, earlier) = (&rows[down], atoms.at(across, down));
            if code.splits_f32 {
                // Tensor cores truncate as they add, so these start from zero, and the small ones come first.
                let mut atom = ptx::mma::<f32>(row.low, high, Vector::<f32, Atom>::new(0.0f32), Math::Tf32);
                atom = ptx::mma::<f32>(row.high, pair_of::<u32>(columns.low, side), atom, Math::Tf32);
                atoms.set_at(across, down, earlier + ptx::mma::<f32>(row.high, high, atom, Math::Tf32));
            } else {
                atoms.set_at(across, down, ptx::mma::<f32>(row.high, high, earlier, Math::Tf32));
            }
        }
    }
}
