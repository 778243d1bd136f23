//! The ways to deal one tiling's tiles out to workers.
//!
//! Take 150 tiles of 64 steps, on a device that runs 132 workers at once. The first wave is full, and the second has
//! 18 tiles. Those can stay whole, and leave 114 workers idle. Or each is cut into 2, 3, 4 or 7 slices, which is
//! split-K on up to 126 workers. Or all their 1,152 steps are cut into 132 slices, which is stream-K.

use super::{
    cost::{Assignment, Profile},
    rates::Machine,
};
use crate::{problem::Problem, schedule::Distribution};
use kerf_core::{Side, global::Slabs, launch::MAX_BLOCKS};
use kerf_layout::MatrixCoord;

/// The schedule's arithmetic is exact below this.
pub(super) const MAX_TILES: usize = i32::MAX as usize;
const MAX_WORKSPACE_BYTES: usize = 64 << 20;
/// The slices for each tile that split-K tries, besides the most that fit.
const SLICES_PER_TILE: [usize; 7] = [2, 3, 4, 8, 16, 32, 64];

/// An operand smaller than one part in this many of the L2 stays there, in whatever order the tiles are walked.
const RESIDENT_PARTS: usize = 6;
/// A band's rows of A may take one part in this many of the L2.
const BAND_PARTS: usize = 4;
/// With no more steps than this, a tile's time goes into writing it.
const FEW_STEPS: usize = 2;

/// The tiles of one matrix.
fn grid(problem: &Problem, profile: &Profile) -> MatrixCoord {
    let grid = problem.extent().div_ceil(profile.tile);
    MatrixCoord::new(grid.row().max(1), grid.column().max(1))
}

/// The tiles of one launch.
pub(super) fn tiles(problem: &Problem, profile: &Profile) -> usize {
    grid(problem, profile).count().saturating_mul(Slabs(&problem.batch).extent().count())
}

pub(super) fn distributions(problem: &Problem, machine: &Machine, profile: &Profile) -> Vec<Distribution> {
    let (grid, tiles, resident) =
        (grid(problem, profile), tiles(problem, profile), profile.workers(machine.device));
    if tiles > if profile.assignment == Assignment::OneItem { resident } else { MAX_TILES } {
        return Vec::new();
    }
    let whole = Distribution {
        tile: profile.tile,
        grid,
        batch: Slabs(&problem.batch).extent(),
        steps: profile.steps.unwrap_or(problem.k.div_ceil(profile.depth)),
        workers: tiles.clamp(1, if profile.assignment == Assignment::Tiles { MAX_BLOCKS } else { resident }),
        band: band(problem, machine, profile, grid),
        split_tiles: 0,
        slices: 0,
    };

    let split_tiles = if profile.assignment == Assignment::OneItem { 0 } else { tiles % resident };
    let Some(most_per_tile) = resident.checked_div(split_tiles).map(|slices| slices.min(whole.steps)) else {
        return vec![whole];
    };
    let per_tile =
        SLICES_PER_TILE.into_iter().filter(|&slices| slices < most_per_tile).chain([most_per_tile]);
    let stream_k = resident.min(split_tiles * whole.steps);
    let mut slices: Vec<_> = per_tile.map(|slices| slices * split_tiles).chain([stream_k]).collect();
    slices.dedup();
    let split = |slices| Distribution {
        split_tiles,
        slices,
        workers: if tiles > resident { resident } else { slices },
        ..whole
    };
    let feasible = |split: &Distribution| {
        split.slices > split_tiles
            && split.workspace() * problem.dtype().accumulator().size() <= MAX_WORKSPACE_BYTES
            && (split_tiles * whole.steps).saturating_mul(split.slices + 1) <= MAX_TILES
    };
    [whole].into_iter().chain(slices.into_iter().map(split).filter(feasible)).collect()
}

/// The rows of tiles in a band. Tiles are walked down each column of a band, so workers with consecutive numbers
/// cover a rectangle of that height. The nearer it is to a square, the less of A and B they read between them.
///
/// ```text
/// band of 1:  0  1  2  3      band of 2:  0  2  4  6      Workers 0 to 3 read one row of A and four columns
///             4  5  6  7                  1  3  5  7      of B on the left, and two of each on the right.
/// ```
fn band(problem: &Problem, machine: &Machine, profile: &Profile, grid: MatrixCoord) -> usize {
    let (device, tile, l2_bytes) = (machine.device, profile.tile, machine.rates.l2_bytes as usize);
    let height_of_square = |workers: usize| (workers * tile.column() / tile.row()).isqrt().max(1);
    let row_bytes = |side: Side| problem.stored_k(side).max(1) * problem.operands[side].matrices.dtype.size();
    let is_one_wave = profile.neighbours > 1 && grid.count() <= profile.workers(device);
    let b_stays_in_l2 = problem.n * row_bytes(Side::B) < l2_bytes / RESIDENT_PARTS;

    let rows = if is_one_wave || b_stays_in_l2 {
        // Device memory is read once in any order. What is left to save is the traffic of one GPC to the L2.
        let square = 1 << height_of_square(profile.neighbours).ilog2();
        let rows_are_as_compact = square * grid.column() < profile.neighbours;
        let is_mostly_writing = problem.k <= FEW_STEPS * profile.depth;
        let multicast_saves_it = profile.blocks > 1 && !is_one_wave;
        if profile.neighbours == 1 || rows_are_as_compact || is_mostly_writing || multicast_saves_it {
            1
        } else {
            square
        }
    } else {
        // B is read again for each band. So a band makes a whole wave square, or is taller if the L2 holds its A.
        let held = l2_bytes / BAND_PARTS / (tile.row() * row_bytes(Side::A));
        height_of_square(profile.workers(device)).next_power_of_two().max(held)
    };
    // The same number of bands, of heights as equal as can be.
    grid.row().div_ceil(grid.row().div_ceil(rows))
}
