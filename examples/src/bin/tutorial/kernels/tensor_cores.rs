//! A GEMM in bf16 on `mma.sync`, fed by `cp.async` and `ldmatrix`.

use super::threadblock::{THREADS, launch_tiles};
use crate::problem::Problem;
use cubecl::prelude::*;
use half::bf16;
use kerf_core::{
    arch::{Math, ptx},
    shared::SharedMemory,
};

// ANCHOR: atom
/// A lane's four sums of an atom, and two neighbours of them as they are stored.
pub type Atom = Vector<f32, Const<4>>;
pub type Pair = Vector<bf16, Const<2>>;

/// Where sum number `index` of `lane` lies in its atom of 16 x 8.
#[cube]
pub fn place_of_sum(lane: usize, index: usize) -> (usize, usize) {
    (lane / 4 + index / 2 * 8, lane % 4 * 2 + index % 2)
}

/// Writes this lane's part of the atom that starts at `top` and `left` in C.
#[cube]
pub fn store_atom(sums: Atom, c: &mut [Pair], top: usize, left: usize, m: usize, n: usize) {
    #[unroll]
    for half in 0..2usize {
        let (row, column) = place_of_sum(UNIT_POS_X as usize % 32, 2 * half);
        if top + row < m && left + column < n {
            let mut pair = Vector::<f32, Const<2>>::new(sums.extract(2 * half));
            pair.insert(1usize, sums.extract(2 * half + 1));
            c[((top + row) * n + left + column) / 2] = Pair::cast_from(pair);
        }
    }
}
// ANCHOR_END: atom

// ANCHOR: stage
const TILE: usize = 128;
const DEPTH: usize = 64;
const STAGES: usize = 3;
/// A stage has 128 lines of A, and then 128 of B. Each has 128 bytes.
const B_START: usize = 128 * 128;
const STAGE_BYTES: usize = 2 * B_START;

/// Where a line's chunk of 16 bytes is kept.
#[cube]
pub fn swizzled(line: usize, chunk: usize) -> usize {
    line * 128 + (chunk ^ (line % 8)) * 16
}
// ANCHOR_END: stage

// ANCHOR: load
/// Eight bf16.
type Chunk = Vector<u32, Const<4>>;

/// Starts to copy the chunk at `row` and `column` to the address `to`. Past an edge, zeros arrive.
#[cube]
fn copy(matrix: &[Chunk], row: usize, column: usize, rows: usize, columns: usize, to: usize) {
    let is_inside = row < rows && column < columns;
    let from = select(is_inside, (row * columns + column) / 8, 0usize);
    ptx::copy_async::<Chunk>(to, &matrix[from], select(is_inside, 16usize, 0usize), 16usize);
}

/// Starts this thread's eight copies for `step`, as one group.
#[cube]
fn load(a: &[Chunk], b: &[Chunk], step: usize, memory: SharedMemory, m: usize, n: usize, k: usize) {
    let (top, left) = (CUBE_POS_Y as usize * TILE, CUBE_POS_X as usize * TILE);
    let (stage, start) = (memory.at(step % STAGES * STAGE_BYTES), step * DEPTH);
    #[unroll]
    for turn in 0..4usize {
        let index = turn * THREADS + UNIT_POS_X as usize;
        let (line, chunk) = (index / 8, index % 8);
        let to = stage + swizzled(line, chunk);
        copy(a, top + line, start + 8 * chunk, m, k, to);
        copy(b, start + line % DEPTH, left + line / DEPTH * 64 + 8 * chunk, k, n, to + B_START);
    }
    ptx::commit_copies();
}
// ANCHOR_END: load

// ANCHOR: multiply
/// Adds a stage's product to the 4 x 4 atoms that start at `down` and `across` in the block's tile.
#[cube]
fn multiply(stage: usize, down: usize, across: usize, sums: &mut Array<Atom>) {
    // Of the 16 x 16 elements that one `ldmatrix` reads, this lane names half of a line.
    let (line, half) = (UNIT_POS_X as usize % 16, UNIT_POS_X as usize % 32 / 16);
    #[unroll]
    for depth in 0..DEPTH / 16 {
        let mut from_a = Array::<Chunk>::new(4usize);
        #[unroll]
        for i in 0..4usize {
            from_a[i] = ptx::load_matrices(stage + swizzled(down + 16 * i + line, 2 * depth + half), false);
        }
        #[unroll]
        for pair in 0..2usize {
            let column = across + 16 * pair;
            let place = swizzled(column / 64 * DEPTH + 16 * depth + line, column % 64 / 8 + half);
            let two_atoms = ptx::load_matrices(stage + B_START + place, true);
            #[unroll]
            for j in 0..2usize {
                let mut from_b = Vector::<u32, Const<2>>::new(two_atoms.extract(2 * j));
                from_b.insert(1usize, two_atoms.extract(2 * j + 1));
                #[unroll]
                for i in 0..4usize {
                    let atom = 4 * i + 2 * pair + j;
                    sums[atom] = ptx::mma::<f32>(from_a[i], from_b, sums[atom], Math::Bf16);
                }
            }
        }
    }
}
// ANCHOR_END: multiply

// ANCHOR: kernel
#[cube(launch_unchecked)]
fn tensor_cores(a: &[Chunk], b: &[Chunk], c: &mut [Pair], m: usize, n: usize, k: usize) {
    let memory = SharedMemory::declare(STAGES * STAGE_BYTES);
    // The eight warps stand in a grid of 2 x 4, and each owns 64 x 32 elements.
    let warp = UNIT_POS_X as usize / 32;
    let (down, across) = (warp / 4 * 64, warp % 4 * 32);
    let mut sums = Array::<Atom>::new(16usize);
    #[unroll]
    for atom in 0..16usize {
        sums[atom] = Atom::new(0.0f32);
    }

    for step in 0..STAGES - 1 {
        load(a, b, step, memory, m, n, k);
    }
    for step in 0..(k + DEPTH - 1) / DEPTH {
        ptx::wait_for_copies(STAGES - 2); // This thread's copies for this step have arrived,
        sync_cube(); // and now everyone's have. Nobody reads the last step's stage any more.
        load(a, b, step + STAGES - 1, memory, m, n, k);
        multiply(memory.at(step % STAGES * STAGE_BYTES), down, across, &mut sums);
    }
    ptx::wait_for_copies(0usize);

    let (top, left) = (CUBE_POS_Y as usize * TILE + down, CUBE_POS_X as usize * TILE + across);
    #[unroll]
    for atom in 0..16usize {
        store_atom(sums[atom], c, top + atom / 4 * 16, left + atom % 4 * 8, m, n);
    }
}

pub fn launch(problem: &Problem) {
    launch_tiles(problem, TILE, tensor_cores::launch_unchecked);
}
// ANCHOR_END: kernel
