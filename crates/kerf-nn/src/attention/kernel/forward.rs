//! Forward, with an online softmax: weights are relative to the largest score so far, and what has been summed is
//! scaled down when that grows.

use super::{
    arguments::{Arguments, Item},
    code::GRADIENT,
    dropout::Dropout,
    element::{corner, row_step, write},
    engine::{Multiplier, MultiplierExpand},
    scores::{exp2, restrict, scale},
    statistics::{WIDTH, Width, infinity, statistics},
    walk::Walk,
};
use cubecl::prelude::*;
use kerf_core::warp::accumulator::{Accumulator, Atom, Pair, QUAD, Reduction, by_row};
use kerf_layout::MatrixCoord;
use std::f32::consts::LOG2_E;

/// For this lane's two rows of each row of atoms: the largest score, and its share in the sum of the weights.
#[derive(CubeType)]
struct Softmax {
    largest: Array<Vector<f32, Pair>>,
    shares: Array<Vector<f32, Pair>>,
}

#[cube]
pub fn forward<M: Multiplier>(arguments: &Arguments) {
    let code = comptime![arguments.code];
    let first = arguments.item();
    let mut engine = M::holding(arguments, first.first, code);
    let mut output = Accumulator::<f32>::new(comptime![code.warp_sum()]);
    let mut softmax = Softmax::new(arguments, first);
    let mut turn = 0usize;

    // The closed tiles get a second round, if a row turns out to be exposed to them.
    let mut is_first_round = true;
    loop {
        let item = if code.is_persistent { arguments.item_of(turn) } else { first };
        let mut walk = Walk::start::<M>(arguments, &mut engine, item, is_first_round, !is_first_round);
        if code.is_persistent {
            // The last item is stored while this one's first tiles are on their way.
            if turn > 0 && is_first_round {
                softmax.finish::<M>(arguments, &mut engine, turn - 1, &mut output);
                softmax.start(arguments, item);
                output.atoms.clear();
                engine.write_sum(&output, 1usize);
            }
        }
        engine.wait_for_rows();
        while walk.has_more() {
            let (tile, is_mixed) = walk.acquire::<M>(arguments, &mut engine);
            let mut scores = Accumulator::<f32>::new(comptime![code.warp_scores()]);
            engine.multiply(arguments, tile, &mut scores, 0usize);
            engine.finish_scores(&mut scores, 0usize);
            let mut slopes = Accumulator::<f32>::new(comptime![code.warp_scores()]);
            scale(arguments, &mut scores, &mut slopes);
            if is_mixed {
                restrict(arguments, tile, &mut scores);
            }
            engine.read_sum(&mut output, 1usize);
            softmax.update::<M>(arguments, &mut engine, &mut scores, &mut output);
            engine.write_sum(&output, 1usize);
            if comptime![arguments.scoring.key.len() > 0] {
                Dropout::of(arguments, tile).apply(&mut scores);
            }
            engine.accumulate(arguments, tile, &mut output, &scores, 1usize);
            engine.release();
        }
        let goes_on = if comptime![arguments.scoring.map.len() > 0] {
            engine.any(is_first_round && softmax.is_exposed(arguments, item))
        } else {
            false.runtime()
        };
        if code.is_persistent {
            if !goes_on && !arguments.has_turn(turn + 1) {
                break;
            }
            if !goes_on {
                turn += 1;
                engine.hold(arguments, arguments.item_of(turn).first);
            }
            is_first_round = !goes_on;
        } else {
            if !goes_on {
                break;
            }
            is_first_round = false;
        }
    }
    softmax.finish::<M>(arguments, &mut engine, turn, &mut output);
}

#[cube]
impl Softmax {
    fn new(arguments: &Arguments, item: Item) -> Softmax {
        let count = comptime![arguments.code.down];
        let mut softmax = Softmax { largest: Array::new(count), shares: Array::new(count) };
        softmax.start(arguments, item);
        softmax
    }

    /// A quiet softmax starts with its score of zero.
    fn start(&mut self, arguments: &Arguments, item: Item) {
        let weight = select(item.split == 0, arguments.scoring.quiet, 0.0f32);
        #[unroll]
        for down in 0..comptime![arguments.code.down] {
            self.largest[down] = Vector::<f32, Pair>::new(select(weight > 0.0, 0.0f32, -infinity()));
            self.shares[down] = Vector::<f32, Pair>::new(weight / comptime![QUAD as f32]);
        }
    }

    /// Turns `scores` into weights, and scales the `output` of earlier ones to match.
    fn update<M: Multiplier>(
        &mut self,
        arguments: &Arguments,
        engine: &mut M,
        scores: &mut Accumulator<f32>,
        output: &mut Accumulator<f32>,
    ) {
        let code = comptime![arguments.code];
        let factor = arguments.scoring.unit * LOG2_E;
        #[unroll]
        for down in 0..code.down {
            let own = max(self.largest[down], scores.reduce_shares(down, Reduction::Max));
            let largest = engine.across_quad(own, Reduction::Max);
            // Minus infinity less itself would be NaN.
            let shift = max(largest, Vector::<f32, Pair>::new(f32::min_value()));
            let mut atoms = scores.atoms.writer();
            #[unroll]
            for across in 0..comptime![code.across()] {
                // A fused multiply-add would not give exactly zero for the largest score.
                let exponents =
                    (atoms.at(across, down) - by_row::<f32>(shift)) * Vector::<f32, Atom>::new(factor);
                atoms.set_at(across, down, exp2::<Atom>(exponents, code));
            }
            let decay = exp2::<Pair>((self.largest[down] - shift) * Vector::<f32, Pair>::new(factor), code);
            output.scale_rows(down, decay);
            self.shares[down] = self.shares[down] * decay + scores.reduce_shares(down, Reduction::Sum);
            self.largest[down] = largest;
        }
    }

    fn is_exposed(&self, arguments: &Arguments, item: Item) -> bool {
        let first_row = item.first.origin.row() + corner(comptime![arguments.code]).row();
        let mut is_exposed = false;
        #[unroll]
        for line in 0..comptime![2 * arguments.code.down] {
            let is_inside = first_row + comptime![row_step(line / 2, line % 2)] < arguments.sizes.queries;
            let largest = self.largest[line / 2].extract(line % 2);
            is_exposed = is_exposed || (is_inside && largest < arguments.scoring.exposed);
        }
        is_exposed
    }

    /// Normalises the `output` of the item of `turn`, and stores it with the statistics.
    fn finish<M: Multiplier>(
        &self,
        arguments: &Arguments,
        engine: &mut M,
        turn: usize,
        output: &mut Accumulator<f32>,
    ) {
        engine.read_sum(output, 1usize);
        let item = arguments.item_of(turn);
        let code = comptime![arguments.code];
        let scoring = &arguments.scoring;
        let first = item.first.origin + corner(code);
        #[unroll]
        for down in 0..code.down {
            let sums = engine.across_quad(self.shares[down], Reduction::Sum);
            let mut scales = Vector::<f32, Pair>::empty();
            #[unroll]
            for half in 0..2usize {
                let (sum, row) = (sums.extract(half), first.row() + comptime![row_step(down, half)]);
                scales.insert(half, select(sum == 0.0, scoring.empty, scoring.factor / sum));
                if first.column() == 0 && row < arguments.sizes.queries {
                    let all = statistics(self.largest[down].extract(half), sum, scoring.unit);
                    write::<Width>(&arguments.statistics, item.target, MatrixCoord::new(row, 0), WIDTH, all);
                }
            }
            output.scale_rows(down, scales);
        }
        arguments.store(arguments.item_of(turn), &*output, 0usize, GRADIENT);
    }
}
