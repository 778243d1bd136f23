//! Joining the results of blocks that each took some of a row's keys, in the order of the keys.

use super::{
    element::{element, read, write},
    statistics::{LARGEST, LOG_SUM, WIDTH, Width, infinity, statistics},
};
use cubecl::prelude::*;
use kerf_core::{global::Global, launch::Kernel};
use kerf_layout::{Coord, MatrixCoord};
use std::f32::consts::LN_2;

pub const THREADS: usize = 128;

#[derive(CubeType, CubeLaunch)]
pub struct Merging {
    /// The first axis of these two counts the splits.
    pub partial_outputs: Global,
    pub partial_statistics: Global,
    pub output: Global,
    pub statistics: Global,
    pub splits: usize,
    pub heads: usize,
    /// The extent of one matrix of the output, and then the elements of all matrices.
    pub extent: MatrixCoord,
    pub count: usize,
    pub unit: f32,
    pub empty: f32,
}

#[cube]
fn merge(merging: &Merging) {
    let first = CUBE_POS_X as usize * THREADS + UNIT_POS_X as usize;
    for index in range_stepped(first, merging.count, CUBE_COUNT_X as usize * THREADS) {
        let (extent, matrix) = (merging.extent, index / merging.extent.count());
        let (batch, head) = (matrix / merging.heads, matrix % merging.heads);
        let at = MatrixCoord::new(index % extent.count() / extent.column(), index % extent.column());
        let row = MatrixCoord::new(at.row(), 0);

        let mut largest = -infinity();
        for split in 0..merging.splits {
            let statistics =
                read::<Width>(&merging.partial_statistics, Coord::<3>::new(split, batch, head), row, WIDTH);
            largest = select(
                statistics.extract(LOG_SUM) == infinity(),
                largest,
                max(largest, statistics.extract(LARGEST)),
            );
        }
        let mut sum = 0.0f32;
        let mut total = 0.0f32;
        for split in 0..merging.splits {
            let part = Coord::<3>::new(split, batch, head);
            let statistics = read::<Width>(&merging.partial_statistics, part, row, WIDTH);
            let exponent =
                (statistics.extract(LARGEST) - largest) * merging.unit + statistics.extract(LOG_SUM) * LN_2;
            let weight = select(statistics.extract(LOG_SUM) == infinity(), 0.0f32, exponent.exp());
            sum += weight;
            total += weight * element(&merging.partial_outputs, part, at);
        }

        let target = Coord::<3>::new(0, batch, head);
        let result = Vector::<f32, Const<1>>::new(select(sum == 0.0, merging.empty, total / sum));
        write::<Const<1>>(&merging.output, target, at, extent.column(), result);
        if at.column() == 0 {
            write::<Width>(&merging.statistics, target, row, WIDTH, statistics(largest, sum, merging.unit));
        }
    }
}

pub fn kernel() -> Kernel<Merging, ()> {
    Kernel::new("kerf_attention_merge", THREADS, |scope, merging, ()| merge::expand(scope, merging), ())
}
