//! What a pass asks of an engine. The whole block makes each call.

use crate::attention::kernel::{
    arguments::{Arguments, Tile},
    code::Code,
    statistics::Width,
};
use cubecl::prelude::*;
use kerf_core::warp::accumulator::{Accumulator, Pair, Reduction};

#[cube]
pub trait Multiplier: CubeType + Sized {
    /// Starts to load the rows that the block holds. A kernel calls this once, outside any branch.
    fn holding(arguments: &Arguments, tile: Tile, #[comptime] code: Code) -> Self;

    /// Starts to load other rows in their place, for a [persistent](Code::is_persistent) block.
    fn hold(&mut self, arguments: &Arguments, tile: Tile);

    /// Starts to load the columns of `tile` into the next stage, if it `is_live`.
    fn fetch(&mut self, arguments: &Arguments, tile: Tile, is_live: bool);

    /// After this, [`Self::acquire`] suffices for the held rows too.
    fn wait_for_rows(&self);

    /// Waits for the oldest stage, which the products then read.
    fn acquire(&mut self);

    /// Waits for the sums, and gives up that stage.
    fn release(&mut self);

    /// Starts `scores = held x streamed`, along the head. They come as zeros.
    fn multiply(
        &mut self,
        arguments: &Arguments,
        tile: Tile,
        scores: &mut Accumulator<f32>,
        #[comptime] pair: usize,
    );

    /// Until this, `scores` may not be used.
    fn finish_scores(&self, scores: &mut Accumulator<f32>, #[comptime] pair: usize);

    /// Starts `sum += weights x streamed`, along the columns. An engine may keep the sum in registers of its own.
    fn accumulate(
        &mut self,
        arguments: &Arguments,
        tile: Tile,
        sum: &mut Accumulator<f32>,
        weights: &Accumulator<f32>,
        #[comptime] pair: usize,
    );

    /// Brings `sum` up to date. No stage may be in use for it.
    fn read_sum(&self, sum: &mut Accumulator<f32>, #[comptime] pair: usize);

    /// Takes over a change to `sum`.
    fn write_sum(&self, sum: &Accumulator<f32>, #[comptime] pair: usize);

    /// Where columns are queries, those of this column of `tile`.
    fn statistics(&self, arguments: &Arguments, tile: Tile, column: usize) -> Vector<f32, Width>;

    /// The results for two whole rows, from each lane's `shares` in them.
    fn across_quad(
        &mut self,
        shares: Vector<f32, Pair>,
        #[comptime] reduction: Reduction,
    ) -> Vector<f32, Pair>;

    /// Whether `condition` holds in any thread.
    fn any(&mut self, condition: bool) -> bool;
}
