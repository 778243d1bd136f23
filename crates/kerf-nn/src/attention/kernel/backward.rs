//! Backward. Both passes compute a tile's weights P again from forward's statistics, and from them the gradient of the
//! scores: `dS = P * (dP - delta)`, where `delta` is a query's output times its gradient.

use super::{
    arguments::{Arguments, Item, Tile},
    bias::add_to_gradient,
    code::{KEY, QUERY, VALUE},
    dropout::Dropout,
    element::{column_step, corner, read, row_step, write},
    engine::{Multiplier, MultiplierExpand},
    scores::{exp2, fill_masked, restrict, scale},
    statistics::{DELTA, IS_EXPOSED, LARGEST, LOG_SUM, WIDTH, Width, infinity},
    walk::Walk,
};
use cubecl::prelude::*;
use kerf_core::{
    thread::{ACCESS, Access},
    warp::accumulator::{Accumulator, Atom, Pair, QUAD, Reduction},
};
use kerf_layout::MatrixCoord;
use std::f32::consts::LOG2_E;

/// The places of what the queries' pass is given.
const OUTPUT: usize = 0;
const OUTPUT_GRADIENT: usize = 1;
const STATISTICS: usize = 2;

/// The statistics of each of a lane's queries, in order.
type Queries = Sequence<Vector<f32, Width>>;

#[cube]
pub fn queries<M: Multiplier>(arguments: &Arguments) {
    let code = comptime![arguments.code];
    let item = arguments.item();
    let mut engine = M::holding(arguments, item.first, code);
    let (given, is_exposed) = read_statistics::<M>(arguments, &mut engine, item);
    let mut walk = Walk::start::<M>(arguments, &mut engine, item, true, is_exposed);
    engine.wait_for_rows();
    let statistics = complete_statistics::<M>(arguments, &mut engine, item, &given, is_exposed);

    let mut sum = Accumulator::<f32>::new(comptime![code.warp_sum()]);
    while walk.has_more() {
        let (tile, is_mixed) = walk.acquire::<M>(arguments, &mut engine);
        let (mut weights, mut gradients) = products::<M>(arguments, &mut engine, tile);
        differentiate::<M>(arguments, &engine, tile, is_mixed, &statistics, &mut weights, &mut gradients);
        engine.accumulate(arguments, tile, &mut sum, &gradients, 0usize);
        engine.release();
    }
    engine.read_sum(&mut sum, 0usize);
    store(arguments, &mut sum, arguments.scoring.scale, 0usize, QUERY);
}

#[cube]
pub fn keys<M: Multiplier>(arguments: &Arguments) {
    let code = comptime![arguments.code];
    let item = arguments.item();
    let (sums_keys, sums_values) = comptime![(code.sums(0), code.sums(1))];
    let mut engine = M::holding(arguments, item.first, code);
    let mut walk = Walk::start::<M>(arguments, &mut engine, item, true, false);
    engine.wait_for_rows();

    let mut of_keys = Accumulator::<f32>::new(comptime![code.warp_sum()]);
    let mut of_values = Accumulator::<f32>::new(comptime![code.warp_sum()]);
    while walk.has_more() {
        let (tile, is_mixed) = walk.acquire::<M>(arguments, &mut engine);
        let (mut weights, mut gradients) = products::<M>(arguments, &mut engine, tile);
        differentiate::<M>(
            arguments,
            &engine,
            tile,
            is_mixed,
            &Sequence::new(),
            &mut weights,
            &mut gradients,
        );
        if sums_values {
            engine.accumulate(arguments, tile, &mut of_values, &weights, 1usize);
        }
        if sums_keys {
            engine.accumulate(arguments, tile, &mut of_keys, &gradients, 0usize);
        }
        engine.release();
    }
    if sums_keys {
        engine.read_sum(&mut of_keys, 0usize);
        store(arguments, &mut of_keys, arguments.scoring.scale, 0usize, KEY);
    }
    if sums_values {
        engine.read_sum(&mut of_values, 1usize);
        store(arguments, &mut of_values, arguments.scoring.factor, comptime![usize::from(sums_keys)], VALUE);
    }
}

/// Forward's statistics of this lane's rows, and whether a row of the block is exposed. Rows past the end have no weight.
#[cube]
fn read_statistics<M: Multiplier>(arguments: &Arguments, engine: &mut M, item: Item) -> (Queries, bool) {
    let code = comptime![arguments.code];
    let tile = item.first;
    let mut all = Sequence::<Vector<f32, Width>>::new();
    let mut is_exposed = false;
    #[unroll]
    for line in 0..2 * code.down {
        let row = tile.origin.row() + corner(code).row() + comptime![row_step(line / 2, line % 2)];
        let mut of_row = Vector::<f32, Width>::new(0.0f32);
        of_row.insert(LOG_SUM, infinity());
        if row < arguments.sizes.queries {
            of_row =
                read::<Width>(&arguments.given[STATISTICS], tile.matrix(), MatrixCoord::new(row, 0), WIDTH);
        }
        is_exposed = is_exposed || of_row.extract(LARGEST) < arguments.scoring.exposed;
        all.push(of_row);
    }
    if comptime![arguments.scoring.map.len() > 0] {
        is_exposed = engine.any(is_exposed);
    }
    (all, is_exposed)
}

/// Adds `delta` to them, and stores them for the keys' pass.
#[cube]
fn complete_statistics<M: Multiplier>(
    arguments: &Arguments,
    engine: &mut M,
    item: Item,
    given: &Queries,
    is_exposed: bool,
) -> Queries {
    let code = comptime![arguments.code];
    let (tile, sizes) = (item.first, &arguments.sizes);
    let first = tile.origin + corner(code);
    let mut all = Sequence::<Vector<f32, Width>>::new();
    #[unroll]
    for down in 0..code.down {
        let mut shares = Vector::<f32, Pair>::new(0.0f32);
        for column in range_stepped(first.column() / 2 * ACCESS, sizes.value_size, QUAD * ACCESS) {
            #[unroll]
            for half in 0..2usize {
                let row = first.row() + comptime![row_step(down, half)];
                let at = MatrixCoord::new(min(row, sizes.queries - 1), column);
                let output = read::<Access>(&arguments.given[OUTPUT], tile.matrix(), at, sizes.value_size);
                let gradient =
                    read::<Access>(&arguments.given[OUTPUT_GRADIENT], tile.matrix(), at, sizes.value_size);
                shares.insert(half, shares.extract(half) + output.dot(gradient));
            }
        }
        let deltas = engine.across_quad(shares, Reduction::Sum);
        #[unroll]
        for half in 0..2usize {
            let row = first.row() + comptime![row_step(down, half)];
            let mut of_row = given[2 * down + half];
            of_row.insert(DELTA, select(row < sizes.queries, deltas.extract(half), 0.0f32));
            of_row.insert(IS_EXPOSED, f32::cast_from(is_exposed));
            if first.column() == 0 {
                write::<Width>(&arguments.statistics, tile.matrix(), MatrixCoord::new(row, 0), WIDTH, of_row);
            }
            all.push(of_row);
        }
    }
    all
}

/// The products of both pairs. The second stays zero if only the values' gradient is summed.
#[cube]
fn products<M: Multiplier>(
    arguments: &Arguments,
    engine: &mut M,
    tile: Tile,
) -> (Accumulator<f32>, Accumulator<f32>) {
    let code = comptime![arguments.code];
    let mut first = Accumulator::<f32>::new(comptime![code.warp_scores()]);
    let mut second = Accumulator::<f32>::new(comptime![code.warp_scores()]);
    engine.multiply(arguments, tile, &mut first, 0usize);
    if comptime![code.pairs() == 2] {
        engine.multiply(arguments, tile, &mut second, 1usize);
        engine.finish_scores(&mut second, 1usize);
    }
    engine.finish_scores(&mut first, 0usize);
    (first, second)
}

/// Turns the products into the weights that dropout kept, and into `dS`. Both lack a constant factor.
///
/// `rows` has the statistics if rows are queries. Those of columns are loaded late, since they take many registers.
#[cube]
fn differentiate<M: Multiplier>(
    arguments: &Arguments,
    engine: &M,
    tile: Tile,
    is_mixed: bool,
    rows: &Queries,
    weights: &mut Accumulator<f32>,
    gradients: &mut Accumulator<f32>,
) {
    let code = comptime![arguments.code];
    let scoring = &arguments.scoring;
    let has_dropout = comptime![scoring.key.len() > 0];
    let mut slopes = Accumulator::<f32>::new(comptime![code.warp_scores()]);
    scale(arguments, weights, &mut slopes);
    if is_mixed {
        restrict(arguments, tile, weights);
    }

    let mut dropout = Sequence::<Dropout>::new();
    if has_dropout {
        dropout.push(Dropout::of(arguments, tile));
    }
    let factor = Vector::<f32, Atom>::new(scoring.unit * LOG2_E);
    let first_column = corner(code).column();
    let mut weight_atoms = weights.atoms.writer();
    let mut gradient_atoms = gradients.atoms.writer();
    #[unroll]
    for across in 0..comptime![code.across()] {
        let mut columns = Sequence::<Vector<f32, Width>>::new();
        #[unroll]
        for side in 0..comptime![if code.is_transposed() { 2usize } else { 0 }] {
            columns.push(engine.statistics(
                arguments,
                tile,
                first_column + comptime![column_step(across, side)],
            ));
        }
        #[unroll]
        for down in 0..code.down {
            let shifted = weight_atoms.at(across, down) - spread(rows, &columns, LARGEST, down);
            let weight = exp2::<Atom>(shifted * factor - spread(rows, &columns, LOG_SUM, down), code);
            let mut kept_weight = weight;
            let mut gradient = gradient_atoms.at(across, down);
            if has_dropout {
                let (kept, zero) = (dropout[0usize].kept(across, down), Vector::<f32, Atom>::new(0.0f32));
                kept_weight = select_many(kept, weight, zero);
                gradient = select_many(kept, gradient, zero);
            }
            // The output has the weights' factor, and so has delta. The product and the difference are one instruction.
            let scaled = gradient * Vector::<f32, Atom>::new(scoring.factor);
            gradient = weight * (scaled - spread(rows, &columns, DELTA, down));
            if comptime![code.has_cap && !code.sums_bias] {
                gradient *= slopes.atoms.reader().at(across, down);
            }
            weight_atoms.set_at(across, down, kept_weight);
            gradient_atoms.set_at(across, down, gradient);
        }
    }
    if comptime![code.sums_bias && !code.masks_hide_bias] {
        add_to_gradient(arguments, tile, &*gradients);
    }
    // A masked score is a constant, even where it has weight.
    if code.has_masks {
        if is_mixed {
            fill_masked(arguments, tile, gradients, 0.0f32);
        }
    }
    if comptime![code.sums_bias && code.masks_hide_bias] {
        add_to_gradient(arguments, tile, &*gradients);
    }
    // The bias is added after the cap.
    if comptime![code.has_cap && code.sums_bias] {
        let mut atoms = gradients.atoms.writer();
        #[unroll]
        for atom in 0..comptime![code.down * code.across()] {
            let scaled = atoms.current() * slopes.atoms.reader().get(atom);
            atoms.push(scaled);
        }
    }
}

/// One of the statistics, for each element of an atom. It comes from the atom's `columns`, if those are queries.
#[cube]
fn spread(
    rows: &Queries,
    columns: &Queries,
    #[comptime] which: usize,
    #[comptime] down: usize,
) -> Vector<f32, Atom> {
    let mut atom = Vector::<f32, Atom>::empty();
    #[unroll]
    for place in 0..4usize {
        let query =
            if comptime![columns.len() > 0] { columns[place % 2] } else { rows[2 * down + place / 2] };
        atom.insert(place, query.extract(which));
    }
    atom
}

#[cube]
fn store(
    arguments: &Arguments,
    sum: &mut Accumulator<f32>,
    factor: f32,
    #[comptime] output: usize,
    #[comptime] operand: usize,
) {
    #[unroll]
    for down in 0..comptime![arguments.code.down] {
        sum.scale_rows(down, Vector::<f32, Pair>::new(factor));
    }
    arguments.store(arguments.item(), &*sum, output, operand);
}
