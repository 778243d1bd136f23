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

/// The rows of tiles in a band: enough to make a wave square, and more while their share of A stays in the L2.
fn band(problem: &Problem, device: &Device, profile: &Profile, grid: MatrixCoord) -> usize {
    let tile = profile.tile;
    let square = (profile.workers(device) * tile.column() / tile.row()).isqrt().max(1).next_power_of_two();
    let row_bytes = tile.row() * problem.stored_k().max(1) * problem.factors[0].matrices.dtype.size();
    let cached = (Rates::of(device).l2_bytes / 4.0) as usize / row_bytes;
    // If all of B stays in the L2 anyway, whole rows of tiles read A once and write the output in order.
    let b_bytes = problem.n * problem.stored_k() * problem.factors[1].matrices.dtype.size();
    let rows = if (b_bytes as f64) < Rates::of(device).l2_bytes / 6.0 { 1 } else { square.max(cached) };
    grid.row().div_ceil(grid.row().div_ceil(rows))
}
