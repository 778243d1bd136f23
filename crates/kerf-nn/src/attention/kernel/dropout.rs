//! Which weights of a tile are kept. The numbers are those that any other of Kerf's kernels makes from the same key.

use super::{
    arguments::{Arguments, Tile},
    code::Code,
    element::{column_step, corner, element, row_step},
};
use crate::random::{RANGE, bits, half_key};
use cubecl::prelude::*;
use kerf_core::{
    global::Global,
    warp::accumulator::{Accumulator, Atom},
};
use kerf_layout::{Coord, MatrixCoord};

#[derive(CubeType)]
pub struct Dropout {
    inner_key: u32,
    outer_key: u32,
    threshold: u32,
    /// The index of this lane's first weight, and from one query's to the next.
    first: usize,
    pitch: usize,
    #[cube(comptime)]
    code: Code,
    /// Whether one hash serves both of a lane's neighbouring columns.
    #[cube(comptime)]
    has_pairs: bool,
}

#[cube]
impl Dropout {
    pub fn of(arguments: &Arguments, tile: Tile) -> Dropout {
        let code = comptime![arguments.code];
        let (sizes, key) = (&arguments.sizes, &arguments.scoring.key[0usize]);
        let at = tile.origin + corner(code);
        let at = if comptime![code.is_transposed()] { MatrixCoord::new(at.column(), at.row()) } else { at };
        Dropout {
            inner_key: half_key(word(key, 0usize), word(key, 1usize)),
            outer_key: half_key(word(key, 2usize), word(key, 3usize)),
            threshold: arguments.scoring.threshold,
            first: ((tile.batch * sizes.heads + tile.head) * sizes.queries + at.row()) * sizes.keys
                + at.column(),
            pitch: sizes.keys,
            code,
            has_pairs: comptime![arguments.scoring.has_pairs && !code.is_transposed()],
        }
    }

    /// Makes the other weights zero.
    pub fn apply(&self, weights: &mut Accumulator<f32>) {
        let mut atoms = weights.atoms.writer();
        #[unroll]
        for down in 0..comptime![self.code.down] {
            #[unroll]
            for across in 0..comptime![self.code.across()] {
                atoms.set_at(across, down, atoms.at(across, down) * self.kept(across, down));
            }
        }
    }

    /// 1 for each weight of an atom that is kept, and 0 for the others.
    pub fn kept(&self, #[comptime] across: usize, #[comptime] down: usize) -> Vector<f32, Atom> {
        let mut kept = Vector::<f32, Atom>::empty();
        #[unroll]
        for half in 0..2usize {
            if comptime![self.has_pairs] {
                let both =
                    self.hash(self.index(comptime![row_step(down, half)], comptime![column_step(across, 0)]));
                kept.insert(2 * half, self.keeps(both));
                kept.insert(2 * half + 1, self.keeps(both >> 16));
            } else {
                #[unroll]
                for side in 0..2usize {
                    let index =
                        self.index(comptime![row_step(down, half)], comptime![column_step(across, side)]);
                    kept.insert(2 * half + side, self.keeps(self.hash(index) >> (16 * (index & 1) as u32)));
                }
            }
        }
        kept
    }

    fn index(&self, #[comptime] row: usize, #[comptime] column: usize) -> usize {
        if comptime![self.code.is_transposed()] {
            self.first + self.pitch * column + row
        } else {
            self.first + self.pitch * row + column
        }
    }

    fn hash(&self, index: usize) -> u32 {
        bits(self.inner_key, self.outer_key, index >> 1)
    }

    fn keeps(&self, low_half: u32) -> f32 {
        select((low_half & comptime![RANGE - 1]) < self.threshold, 1.0f32, 0.0f32)
    }
}

#[cube]
fn word(key: &Global, number: usize) -> u32 {
    u32::reinterpret(element(key, Coord::<3>::new(0, 0, 0), MatrixCoord::new(0, number)))
}
