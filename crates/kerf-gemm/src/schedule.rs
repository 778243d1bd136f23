//! Which tile comes next, and how K is split. Every main loop uses it.
//!
//! A *worker* is a block, or a cluster that shares loads. Tiles are dealt to workers round-robin. The
//! tiles of a thin last wave can be split instead: their steps along K are laid end to end and cut into
//! equal shares. Shares that end on tile boundaries are split-K, and any others are stream-K.
//!
//! A worker stores its part of a split tile in a workspace, and a second kernel adds the parts in a
//! fixed order and applies the epilogue. No block ever waits for another, and no state outlives a launch.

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
    /// How many of the last tiles are split, and among how many workers. The second is no smaller.
    pub split_tiles: usize,
    pub sharers: usize,
}

impl Distribution {
    pub fn tiles(&self) -> usize {
        self.grid.count().saturating_mul(self.batch.count())
    }

    pub fn whole_tiles(&self) -> usize {
        self.tiles() - self.split_tiles
    }

    pub fn is_stream_k(&self) -> bool {
        !self.sharers.is_multiple_of(self.split_tiles)
    }

    /// The elements of workspace that the parts take. Share `s` keeps its part of split tile `t` in
    /// slot `s + t`.
    pub fn workspace(&self) -> usize {
        (self.sharers + self.split_tiles).saturating_sub(1) * self.tile.count()
    }

    pub fn argument(&self) -> ScheduleLaunch {
        let (rows, band) = (self.grid.row(), self.band);
        let abreast = if self.is_stream_k() { 1 } else { self.split_tiles.max(1) };
        ScheduleLaunch {
            tile: self.tile,
            workers: self.workers,
            rounds: self.whole_tiles() / self.workers,
            longer_rounds: self.whole_tiles() % self.workers,
            whole_tiles: self.whole_tiles(),
            steps: self.steps,
            by_steps: self.steps.max(1),
            split_steps: self.split_tiles * self.steps,
            sharers: self.sharers,
            by_sharers: self.sharers.max(1),
            by_abreast: abreast,
            parts_abreast: self.sharers / abreast,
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
    sharers: usize,
    by_sharers: FastDivmod<usize>,
    /// Under split-K, the split tiles and the parts of each. Under stream-K, one and every share.
    by_abreast: FastDivmod<usize>,
    parts_abreast: usize,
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

/// A tile, or a part of one.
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
    /// How many pieces of work `worker` has.
    pub fn items(&self, worker: usize) -> usize {
        let mut items = 0usize;
        if worker < self.workers {
            items = self.whole_items(worker);
        }
        if worker < self.sharers {
            let share = self.share(worker);
            let first = self.by_steps.div(self.share_start(share));
            items += self.by_steps.div(self.share_start(share + 1) - 1) - first + 1;
        }
        items
    }

    /// Piece number `item` of `worker`: its whole tiles, then its share of the split ones.
    pub fn work(&self, worker: usize, item: usize) -> Work {
        let whole_items = self.whole_items(worker);
        let partial = item >= whole_items;
        let mut tile = worker + item * self.workers;
        let mut first_step = 0usize;
        let mut end_step = self.steps;
        let mut slot = 0usize;
        if partial {
            let share = self.share(worker);
            let start = self.share_start(share);
            let split_tile = self.by_steps.div(start) + item - whole_items;
            let tile_start = split_tile * self.steps;
            tile = self.whole_tiles + split_tile;
            first_step = max(start, tile_start) - tile_start;
            end_step = min(self.share_start(share + 1) - tile_start, self.steps);
            slot = share + split_tile;
        }
        Work { place: self.locate(tile), first_step, steps: end_step - first_step, partial, slot }
    }

    /// Where split tile number `split_tile` lies.
    pub fn locate_split(&self, split_tile: usize) -> Place {
        self.locate(self.whole_tiles + split_tile)
    }

    /// The first slot that holds a part of `split_tile`, and how many do.
    pub fn parts(&self, split_tile: usize) -> (usize, usize) {
        let first = self.owner(split_tile * self.steps);
        (first + split_tile, self.owner((split_tile + 1) * self.steps - 1) - first + 1)
    }

    fn whole_items(&self, worker: usize) -> usize {
        self.rounds + usize::cast_from(worker < self.longer_rounds)
    }

    /// Under split-K, neighbouring workers take the same part of neighbouring tiles, so they read the same lines.
    fn share(&self, worker: usize) -> usize {
        let (part, tile) = self.by_abreast.div_mod(worker);
        tile * self.parts_abreast + part
    }

    fn share_start(&self, share: usize) -> usize {
        self.by_sharers.div(share * self.split_steps)
    }

    /// The share that holds `step`.
    fn owner(&self, step: usize) -> usize {
        ((step + 1) * self.sharers - 1) / self.split_steps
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
