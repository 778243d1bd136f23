//! The ways to deal one tiling's tiles out to workers.

use super::{cost::Profile, cover, rates::Rates};
use crate::{
    Device,
    kernel::MAX_BLOCKS,
    problem::{Problem, Slabs},
    schedule::Distribution,
};
use kerf_layout::MatrixCoord;

/// The schedule's arithmetic is exact below this.
pub(super) const MAX_TILES: usize = i32::MAX as usize;
const MAX_WORKSPACE_BYTES: usize = 64 << 20;

pub(super) fn distributions(problem: &Problem, device: &Device, profile: &Profile) -> Vec<Distribution> {
    let one = MatrixCoord::new(1, 1);
    let grid = cover(problem.extent(), profile.tile).clamp(one, MatrixCoord::new(usize::MAX, usize::MAX));
    let resident = profile.workers(device);
    let mut whole = Distribution {
        tile: profile.tile,
        grid,
        batch: Slabs(&problem.batch).extent(),
        steps: problem.k.div_ceil(profile.depth),
        workers: 1,
        band: band(problem, device, profile, grid),
        split_tiles: 0,
        sharers: 0,
    };
    let tiles = whole.tiles();
    if tiles > MAX_TILES {
        return Vec::new();
    }
    whole.workers = tiles.clamp(1, if profile.persistent { resident } else { MAX_BLOCKS });

    let split_tiles = tiles % resident;
    let Some(most_parts) = resident.checked_div(split_tiles).map(|parts| parts.min(whole.steps)) else {
        return vec![whole];
    };
    let mut sharers: Vec<_> = [2, 3, 4, 8, 16, 32, 64]
        .into_iter()
        .filter(|&parts| parts < most_parts)
        .chain([most_parts])
        .map(|parts| parts * split_tiles)
        .collect();
    sharers.push(resident.min(split_tiles * whole.steps));
    sharers.dedup();
    let split = |sharers| Distribution {
        split_tiles,
        sharers,
        workers: if tiles > resident { resident } else { sharers },
        ..whole
    };
    let feasible = |split: &Distribution| {
        split.sharers > split_tiles
            && split.workspace() * problem.dtype().accumulator().size() <= MAX_WORKSPACE_BYTES
            && (split_tiles * whole.steps).saturating_mul(split.sharers + 1) <= MAX_TILES
    };
    [whole].into_iter().chain(sharers.into_iter().map(split).filter(feasible)).collect()
}

/// The rows of tiles in a band.
fn band(problem: &Problem, device: &Device, profile: &Profile, grid: MatrixCoord) -> usize {
    let (tile, l2_bytes) = (profile.tile, Rates::of(device).l2_bytes as usize);
    let rows_of_square = |workers: usize| (workers * tile.column() / tile.row()).isqrt().max(1);
    let row_bytes = |which: usize| problem.stored_k().max(1) * problem.factors[which].matrices.dtype.size();
    let is_one_wave = profile.neighbours > 1 && grid.count() <= profile.workers(device);

    let rows = if is_one_wave || problem.n * row_bytes(1) < l2_bytes / 6 {
        // Any order reads device memory once, so neighbours get a square of tiles. Whole rows are better where
        // they are as compact, or where the time goes into writing them.
        let rows = 1 << rows_of_square(profile.neighbours).ilog2();
        let has_rows = rows * grid.column() < profile.neighbours || problem.k <= 2 * profile.depth;
        // Over many waves, workers that share their loads gain nothing more.
        if profile.neighbours == 1 || has_rows || (profile.blocks > 1 && !is_one_wave) { 1 } else { rows }
    } else {
        // Enough to make a wave square, and more while their share of A stays in the L2.
        let cached = l2_bytes / 4 / (tile.row() * row_bytes(0));
        rows_of_square(profile.workers(device)).next_power_of_two().max(cached)
    };
    grid.row().div_ceil(grid.row().div_ceil(rows))
}
