//! Which tile comes next, and how K is split. Every main loop uses it.
//!
//! A *worker* is a block, or a cluster that multicasts. Tiles are dealt to workers round-robin. The tiles of a thin
//! last wave can be split instead: their steps along K are laid end to end and cut into equal *slices*, one for a
//! worker. If every tile has a whole number of slices, that is split-K. Otherwise it is stream-K.
//!
//! Here 7 tiles of 5 steps go to 5 workers. Tiles 0 to 4 are whole, and the last two are cut into 5 slices:
//!
//! ```text
//! split tile   |         0         |         1         |
//! step         | 0   1   2   3   4 | 0   1   2   3   4 |
//! slice        |   0   |   1   |   2   |   3   |   4   |
//! slot         |   0   |   1   | 2 | 3 |   4   |   5   |
//! ```
//!
//! So worker 2 has three *work items*: tile 2, the last step of tile 5, and the first step of tile 6.
//!
//! A worker stores its partial result in the workspace, in the slot `slice + split tile`. A second kernel adds each
//! tile's partials in a fixed order and applies the epilogue. No block ever waits for another, and no state outlives
//! a launch.

use cubecl::{prelude::*, std::FastDivmod};
use kerf_layout::{Coord, MatrixCoord};

/// How a problem's tiles are dealt out. The planner chooses it, and [`Schedule`] follows it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Distribution {
    /// A worker's tile.
    pub tile: MatrixCoord,
    /// The tiles of one matrix.
    pub grid: MatrixCoord,
    pub batch: Coord<3>,
    /// Steps of the main loop in a whole tile.
    pub steps: usize,
    pub workers: usize,
    /// Tiles are walked column by column within bands of this many rows, for the sake of the L2.
    pub band: usize,
    /// How many of the last tiles are split, and into how many slices in all. There are no fewer slices than tiles.
    pub split_tiles: usize,
    pub slices: usize,
}

impl Distribution {
    pub fn tiles(&self) -> usize {
        self.grid.count().saturating_mul(self.batch.count())
    }

    pub fn whole_tiles(&self) -> usize {
        self.tiles() - self.split_tiles
    }

    pub fn is_stream_k(&self) -> bool {
        !self.slices.is_multiple_of(self.split_tiles)
    }

    /// The elements of workspace that the partials take.
    pub fn workspace(&self) -> usize {
        (self.slices + self.split_tiles).saturating_sub(1) * self.tile.count()
    }

    pub fn argument(&self) -> ScheduleLaunch {
        let (rows, band) = (self.grid.row(), self.band);
        let interleaved = if self.is_stream_k() { 1 } else { self.split_tiles.max(1) };
        ScheduleLaunch {
            tile: self.tile,
            workers: self.workers,
            rounds: self.whole_tiles() / self.workers,
            longer_rounds: self.whole_tiles() % self.workers,
            whole_tiles: self.whole_tiles(),
            steps: self.steps,
            by_steps: self.steps.max(1),
            split_steps: self.split_tiles * self.steps,
            slices: self.slices,
            by_slices: self.slices.max(1),
            by_interleaved: interleaved,
            run_slices: self.slices / interleaved,
            by_matrix: self.grid.count(),
            by_inner_batch: self.batch[2],
            by_middle_batch: self.batch[1],
            band,
            full_bands: rows / band,
            by_band: band * self.grid.column(),
            by_height: band,
            by_last_height: (rows % band).max(1),
        }
    }
}

/// A [`Distribution`] inside a kernel.
#[derive(CubeType, CubeLaunch)]
pub struct Schedule {
    pub tile: MatrixCoord,
    workers: usize,
    /// Whole tiles for each worker, and how many workers have one more.
    rounds: usize,
    longer_rounds: usize,
    whole_tiles: usize,
    steps: usize,
    by_steps: FastDivmod<usize>,
    split_steps: usize,
    slices: usize,
    by_slices: FastDivmod<usize>,
    /// Workers take their slices in turn from this many runs, each of `run_slices` slices. Under split-K a run is a
    /// tile. Under stream-K there is one run.
    by_interleaved: FastDivmod<usize>,
    run_slices: usize,
    by_matrix: FastDivmod<usize>,
    by_inner_batch: FastDivmod<usize>,
    by_middle_batch: FastDivmod<usize>,
    band: usize,
    full_bands: usize,
    by_band: FastDivmod<usize>,
    by_height: FastDivmod<usize>,
    by_last_height: FastDivmod<usize>,
}

/// Where a tile lies in the output.
#[derive(CubeType, CubeTypeMut, Clone, Copy)]
#[expand(derive(Clone, Copy))]
pub struct Place {
    pub batch: Coord<3>,
    pub origin: MatrixCoord,
}

/// A work item: a tile, or some of its steps.
#[derive(CubeType, CubeTypeMut, Clone, Copy)]
#[expand(derive(Clone, Copy))]
pub struct Work {
    pub place: Place,
    pub first_step: usize,
    pub steps: usize,
    /// Whether the result goes to `slot` of the workspace, and not through the epilogue.
    pub partial: bool,
    pub slot: usize,
}

#[cube]
impl Work {
    /// The work that `lane` of this warp holds.
    pub fn of_lane(&self, lane: usize) -> Work {
        let (batch, origin) = (self.place.batch, self.place.origin);
        Work {
            place: Place {
                batch: Coord::<3>::new(
                    held_by(lane, batch[0]),
                    held_by(lane, batch[1]),
                    held_by(lane, batch[2]),
                ),
                origin: MatrixCoord::new(held_by(lane, origin.row()), held_by(lane, origin.column())),
            },
            first_step: held_by(lane, self.first_step),
            steps: held_by(lane, self.steps),
            partial: held_by(lane, usize::cast_from(self.partial)) != 0,
            slot: held_by(lane, self.slot),
        }
    }
}

#[cube]
fn held_by(lane: usize, value: usize) -> usize {
    plane_shuffle(value as u32, lane as u32) as usize
}

#[cube]
impl Schedule {
    /// How many work items `worker` has.
    pub fn items(&self, worker: usize) -> usize {
        let mut items = 0usize;
        if worker < self.workers {
            items = self.whole_items(worker);
        }
        if worker < self.slices {
            let slice = self.slice(worker);
            let first = self.by_steps.div(self.slice_start(slice));
            items += self.by_steps.div(self.slice_start(slice + 1) - 1) - first + 1;
        }
        items
    }

    /// Work item number `item` of `worker`: its whole tiles, then its slice of the split ones.
    pub fn work(&self, worker: usize, item: usize) -> Work {
        let whole_items = self.whole_items(worker);
        let partial = item >= whole_items;
        let mut tile = worker + item * self.workers;
        let mut first_step = 0usize;
        let mut end_step = self.steps;
        let mut slot = 0usize;
        if partial {
            let slice = self.slice(worker);
            let start = self.slice_start(slice);
            let split_tile = self.by_steps.div(start) + item - whole_items;
            let tile_start = split_tile * self.steps;
            tile = self.whole_tiles + split_tile;
            first_step = max(start, tile_start) - tile_start;
            end_step = min(self.slice_start(slice + 1) - tile_start, self.steps);
            slot = slice + split_tile;
        }
        Work { place: self.locate(tile), first_step, steps: end_step - first_step, partial, slot }
    }

    /// Where split tile number `split_tile` lies.
    pub fn locate_split(&self, split_tile: usize) -> Place {
        self.locate(self.whole_tiles + split_tile)
    }

    /// The first slot that holds a partial of `split_tile`, and how many do.
    pub fn partials(&self, split_tile: usize) -> (usize, usize) {
        let first = self.owner(split_tile * self.steps);
        (first + split_tile, self.owner((split_tile + 1) * self.steps - 1) - first + 1)
    }

    fn whole_items(&self, worker: usize) -> usize {
        self.rounds + usize::cast_from(worker < self.longer_rounds)
    }

    /// Under split-K, neighbouring workers take the same steps of neighbouring tiles, so they read the same lines.
    fn slice(&self, worker: usize) -> usize {
        let (within_run, run) = self.by_interleaved.div_mod(worker);
        run * self.run_slices + within_run
    }

    fn slice_start(&self, slice: usize) -> usize {
        self.by_slices.div(slice * self.split_steps)
    }

    /// The slice that holds `step`.
    fn owner(&self, step: usize) -> usize {
        ((step + 1) * self.slices - 1) / self.split_steps
    }

    fn locate(&self, tile: usize) -> Place {
        let (matrix, tile) = self.by_matrix.div_mod(tile);
        let (matrix, inner) = self.by_inner_batch.div_mod(matrix);
        let (outer, middle) = self.by_middle_batch.div_mod(matrix);
        let (band, tile) = self.by_band.div_mod(tile);
        let (column, row) = self.by_height.div_mod(tile);
        let (last_column, last_row) = self.by_last_height.div_mod(tile);
        let full = band < self.full_bands;
        let position = MatrixCoord::new(
            band * self.band + select(full, row, last_row),
            select(full, column, last_column),
        );
        Place { batch: Coord::<3>::new(outer, middle, inner), origin: position * self.tile }
    }
}

#[cfg(all(test, feature = "wgpu"))]
mod tests;
