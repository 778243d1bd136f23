//! Adds up the parts of split tiles and applies the epilogue, once, to the total.
//!
//! Several threads share each group of elements, a part each in turn, and then add their sums up in a
//! fixed order. So the result has the same bits on every run.

use super::MAX_BLOCKS;
use crate::{
    epilogue::direct::{Destination, Parts},
    launch::{Kernel, Launch, Queue},
    schedule::Schedule,
    thread::{GROUP, Group},
};
use cubecl::prelude::*;
use kerf_layout::MatrixCoord;

const THREADS: usize = 256;
/// The parts that a thread has in flight at once.
const BATCH: usize = 4;
const MAX_SHARING: usize = 32;

#[derive(CubeType, CubeLaunch)]
pub struct Arguments {
    schedule: Schedule,
    destination: Destination,
    parts: Parts,
    /// The groups in a row of a tile that can be inside the output.
    row_groups: usize,
    /// The groups that a block finishes at a time, and how many such runs a tile and the launch have.
    run: usize,
    tile_runs: usize,
    runs: usize,
}

#[cube]
fn reduce(arguments: &Arguments) {
    let define!(A) = comptime![arguments.parts.buffer.dtype.element()];
    let mut exchange = Shared::<[Vector<A, Group>]>::new_slice(THREADS);
    let thread = UNIT_POS_X as usize;
    let sharing = THREADS / arguments.run;
    let turn = thread / arguments.run;

    for run in range_stepped(CUBE_POS_X as usize, arguments.runs, CUBE_COUNT_X as usize) {
        let tile = run / arguments.tile_runs;
        let group = run % arguments.tile_runs * arguments.run + thread % arguments.run;
        let at = MatrixCoord::new(group / arguments.row_groups, group % arguments.row_groups * GROUP);
        let place = arguments.schedule.locate_split(tile);
        let inside = at.within(arguments.parts.tile) && arguments.destination.contains(&place, at);
        let (first_slot, parts) = arguments.schedule.parts(tile);

        let mut sum = Vector::<A, Group>::cast_from(0u32);
        for first in range_stepped(turn, select(inside, parts, 0usize), sharing * BATCH) {
            let mut batch = Sequence::<Vector<A, Group>>::new();
            #[unroll]
            for index in 0..BATCH {
                let part = first + index * sharing;
                let slot = arguments.parts.slot::<A, Group>(first_slot + part);
                batch.push(slot.read::<Group>(slot.offset(at), select(part < parts, GROUP, 0usize)));
            }
            #[unroll]
            for index in 0..BATCH {
                sum += batch[index];
            }
        }

        exchange[thread] = sum;
        sync_cube();
        if inside && turn == 0 {
            for other in 1..sharing {
                sum += exchange[thread + other * arguments.run];
            }
            arguments.destination.finish::<A>(&place, at, sum);
        }
        sync_cube();
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Reduce;

impl Kernel for Reduce {
    const NAME: &'static str = "kerf_reduce";
    type Arguments = Arguments;

    fn threads(&self) -> usize {
        THREADS
    }

    fn expand(&self, scope: &Scope, arguments: &ArgumentsExpand) {
        reduce::expand(scope, arguments)
    }
}

pub fn launch(queue: &mut Queue, launch: &Launch) {
    let distribution = &launch.plan.distribution;
    let used = distribution.tile.clamp(MatrixCoord::new(1, 1), launch.plan.problem.extent());
    let row_groups = used.column().div_ceil(GROUP);
    let parts = distribution.sharers.div_ceil(distribution.split_tiles);
    let run = THREADS / parts.div_ceil(2 * BATCH).next_power_of_two().min(MAX_SHARING);
    let tile_runs = (used.row() * row_groups).div_ceil(run);
    let runs = tile_runs * distribution.split_tiles;
    let arguments = ArgumentsLaunch {
        schedule: distribution.argument(),
        destination: launch.destination(true),
        parts: launch.parts(GROUP),
        row_groups,
        run,
        tile_runs,
        runs,
    };
    queue.launch(Reduce, runs.min(MAX_BLOCKS), launch.is_huge(), arguments);
}
