//! From a tile's products to its scores: the scale, the soft cap, the masks, the bias and the edges.

use super::{
    arguments::{Arguments, BIAS, MAP, Tile},
    code::Code,
    element::{column_step, corner, element, row_step},
    map::WORD,
    statistics::infinity,
};
use cubecl::prelude::*;
use kerf_core::{
    arch::ptx,
    warp::accumulator::{ATOM, Accumulator, Atom},
};
use kerf_layout::MatrixCoord;
use std::f32::consts::LN_2;

/// Scales and caps the products. Under a cap, `slopes` get its derivative.
#[cube]
pub fn scale(arguments: &Arguments, scores: &mut Accumulator<f32>, slopes: &mut Accumulator<f32>) {
    let code = comptime![arguments.code];
    let scoring = &arguments.scoring;
    let mut atoms = scores.atoms.writer();
    let mut slopes = slopes.atoms.writer();
    #[unroll]
    for _ in 0..comptime![if code.is_raw { 0 } else { code.down * code.across() }] {
        if code.has_cap {
            let x = atoms.current() * Vector::<f32, Atom>::new(scoring.scale / scoring.cap);
            let tanh = if comptime![code.engine.is_chunked() || !code.dtype.is_half()] {
                x.tanh()
            } else {
                approximate::<Atom>(x, "tanh.approx")
            };
            slopes.push(Vector::<f32, Atom>::new(1.0f32) - tanh * tanh);
            atoms.push(tanh * Vector::<f32, Atom>::new(scoring.cap));
        } else {
            let scaled = atoms.current() * Vector::<f32, Atom>::new(scoring.scale);
            atoms.push(scaled);
        }
    }
}

/// All that only some tiles need.
#[cube]
pub fn restrict(arguments: &Arguments, tile: Tile, scores: &mut Accumulator<f32>) {
    let code = comptime![arguments.code];
    let has_bias = comptime![arguments.scoring.bias.len() > 0];
    if comptime![has_bias && code.masks_hide_bias] {
        add_bias(arguments, tile, scores);
    }
    if code.has_masks {
        fill_masked(arguments, tile, scores, arguments.scoring.fill);
    }
    if comptime![has_bias && !code.masks_hide_bias] {
        add_bias(arguments, tile, scores);
    }
    if arguments.cuts(tile) {
        hide_unseen(arguments, tile, scores);
    }
}

/// Replaces what the masks cover.
#[cube]
pub fn fill_masked(arguments: &Arguments, tile: Tile, scores: &mut Accumulator<f32>, fill: f32) {
    let code = comptime![arguments.code];
    let (map, matrix) = (&arguments.scoring.map[0usize], arguments.matrix_in(tile, MAP));
    let first = tile.origin + corner(code);
    let mut atoms = scores.atoms.writer();
    #[unroll]
    for line in 0..2 * code.down {
        #[unroll]
        for word in 0..code.columns / WORD {
            let at = first + MatrixCoord::new(comptime![row_step(line / 2, line % 2)], word * WORD);
            let bits = map.bits(matrix, at, comptime![code.is_transposed()]) >> (at.column() % WORD) as u32;
            #[unroll]
            for within in 0..comptime![WORD / ATOM.column()] {
                let across = comptime![word * WORD / ATOM.column() + within];
                let mut atom = atoms.at(across, line / 2);
                #[unroll]
                for side in 0..2usize {
                    let is_masked = bits & comptime![1u32 << column_step(within, side)] != 0;
                    let place = comptime![line % 2 * 2 + side];
                    atom.insert(place, select(is_masked, fill, atom.extract(place)));
                }
                atoms.set_at(across, line / 2, atom);
            }
        }
    }
}

/// Past an edge, the last bias repeats.
#[cube]
fn add_bias(arguments: &Arguments, tile: Tile, scores: &mut Accumulator<f32>) {
    let code = comptime![arguments.code];
    let (sizes, matrix) = (&arguments.sizes, arguments.matrix_in(tile, BIAS));
    let first = tile.origin + corner(code);
    let mut atoms = scores.atoms.writer();
    #[unroll]
    for down in 0..code.down {
        #[unroll]
        for across in 0..comptime![code.across()] {
            let mut bias = Vector::<f32, Atom>::empty();
            #[unroll]
            for place in 0..4usize {
                let row = first.row() + comptime![row_step(down, place / 2)];
                let column = first.column() + comptime![column_step(across, place % 2)];
                let query = if comptime![code.is_transposed()] { column } else { row };
                let key = if comptime![code.is_transposed()] { row } else { column };
                let at = MatrixCoord::new(min(query, sizes.queries - 1), min(key, sizes.keys - 1));
                bias.insert(place, element(&arguments.scoring.bias[0usize], matrix, at));
            }
            atoms.set_at(across, down, atoms.at(across, down) + bias);
        }
    }
}

/// Gives minus infinity to the keys that are in a query's future, or past the end. Where keys are rows, those past the
/// end are never stored.
#[cube]
fn hide_unseen(arguments: &Arguments, tile: Tile, scores: &mut Accumulator<f32>) {
    let code = comptime![arguments.code];
    let lead = arguments.scoring.lead;
    let first = tile.origin + corner(code);
    let hidden = -infinity();
    let mut atoms = scores.atoms.writer();
    #[unroll]
    for line in 0..2 * code.down {
        let row = first.row() as i32 + comptime![row_step(line / 2, line % 2) as i32];
        // The column where seeing starts, or ends.
        let edge = if comptime![code.is_transposed()] {
            row + 1 - lead
        } else {
            min(row + lead, arguments.sizes.keys as i32)
        };
        let room = edge - first.column() as i32;
        #[unroll]
        for across in 0..comptime![code.across()] {
            let mut atom = atoms.at(across, line / 2);
            #[unroll]
            for side in 0..2usize {
                let step = comptime![column_step(across, side) as i32];
                let is_seen = if comptime![code.is_transposed()] { room <= step } else { room > step };
                let place = comptime![line % 2 * 2 + side];
                atom.insert(place, select(is_seen, atom.extract(place), hidden));
            }
            atoms.set_at(across, line / 2, atom);
        }
    }
}

#[cube]
pub fn exp2<N: Size>(x: Vector<f32, N>, #[comptime] code: Code) -> Vector<f32, N> {
    if comptime![code.engine.is_chunked()] {
        (x * Vector::<f32, N>::new(LN_2)).exp()
    } else {
        approximate::<N>(x, "ex2.approx.ftz")
    }
}

#[cube]
fn approximate<N: Size>(x: Vector<f32, N>, #[comptime] instruction: &str) -> Vector<f32, N> {
    let mut y = Vector::<f32, N>::empty();
    #[unroll]
    for place in 0..N::value() {
        y.insert(place, ptx::approximate(x.extract(place), instruction));
    }
    y
}
