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
    /// Whether the pitch is even.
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
            has_pairs: comptime![arguments.scoring.has_pairs],
        }
    }

    /// Makes the other weights zero.
    pub fn apply(&self, weights: &mut Accumulator<f32>) {
        let mut atoms = weights.atoms.writer();
        #[unroll]
        for down in 0..comptime![self.code.down] {
            #[unroll]
            for across in 0..comptime![self.code.across()] {
                let kept = self.kept(across, down);
                atoms.set_at(across, down, select_many(kept, atoms.at(across, down), Vector::new(0.0f32)));
            }
        }
    }

    /// Which weights of an atom are kept.
    pub fn kept(&self, #[comptime] across: usize, #[comptime] down: usize) -> Vector<bool, Atom> {
        let mut kept = Vector::<bool, Atom>::empty();
        #[unroll]
        for place in 0..4usize {
            let (row, column) = comptime![(row_step(down, place / 2), column_step(across, place % 2))];
            let (queries, keys) =
                comptime![if self.code.is_transposed() { (column, row) } else { (row, column) }];
            kept.insert(place, self.number(queries, keys) < self.threshold);
        }
        kept
    }

    /// The random number of the weight that lies so many queries and keys after this lane's first.
    fn number(&self, #[comptime] queries: usize, #[comptime] keys: usize) -> u32 {
        let index = self.first + self.pitch * queries + keys;
        // Written so, neighbouring keys are seen to share a hash.
        let pair = if comptime![self.has_pairs] {
            (self.first >> 1) + (self.pitch >> 1) * queries + comptime![keys / 2]
        } else {
            index >> 1
        };
        let half = match comptime![(self.has_pairs, self.code.is_transposed())] {
            (true, true) => self.first & 1,
            (true, false) => comptime![keys % 2].runtime(),
            _ => index & 1,
        };
        (bits(self.inner_key, self.outer_key, pair) >> (16 * half as u32)) & comptime![RANGE - 1]
    }
}

#[cube]
fn word(key: &Global, number: usize) -> u32 {
    u32::reinterpret(element(key, Coord::<3>::new(0, 0, 0), MatrixCoord::new(0, number)))
}
