//! The pictures of the chapters before tensor cores.

use super::grid::{Grid, at};
use crate::kernels::{
    thread::{DEPTH, OWN, Placement, Solid},
    threadblock::THREADS,
    vectors::place_of_row,
    warp::Interleaved,
};
use kerf_layout::{Layout, MatrixCoord, PitchLinearCoord, RowMajor, ThreadMap};

pub fn machine() -> Vec<Grid> {
    let mut grid = Grid::new("An H100: four of its 132 multiprocessors, and what they share", 6, 4, 180);
    let parts =
        ["multiprocessor", "128 f32 units, 4 tensor cores", "registers: 256 KiB", "shared and L1: 256 KiB"];
    for column in 0..4 {
        for (row, part) in parts.into_iter().enumerate() {
            grid.put(at(row, column), row.checked_sub(1), part);
        }
    }
    grid.span(at(4, 0), at(1, 4), Some(3), "L2 cache: 50 MB");
    grid.span(at(5, 0), at(1, 4), Some(4), "device memory: 80 GB, at 3.35 TB/s");
    vec![grid]
}

/// Each cell shows its offset, and the coloured ones are what one thread touches.
pub fn offsets() -> Vec<Grid> {
    let (m, n, k, chosen) = (6, 7, 5, MatrixCoord::new(2, 4));
    let offsets = |title, rows, columns, colour, touches: &dyn Fn(MatrixCoord) -> bool| {
        Grid::new(title, rows, columns, 30)
            .filled(|at| (touches(at).then_some(colour), RowMajor::new(columns).offset(at)))
    };
    vec![
        offsets("A", m, k, 0, &|at| at.row() == chosen.row()),
        offsets("times B", k, n, 1, &|at| at.column() == chosen.column()),
        offsets("is C", m, n, 2, &|at| at == chosen),
    ]
}

pub fn blocks() -> Vec<Grid> {
    let mut grid = Grid::new("C is 70 x 20. A label is CUBE_POS_X, CUBE_POS_Y", 12, 6, 60);
    for (x, y) in (0..9).map(|block| (block / 3, block % 3)) {
        grid.span(at(4 * x, 2 * y), at(4, 2), None, "");
        let inside = at(if x == 2 { 1 } else { 4 }, if y == 2 { 1 } else { 2 });
        grid.span(at(4 * x, 2 * y), inside, Some((x + y) % 2), format!("{x}, {y}"));
    }
    let threads = Grid::new("The start of block 1, 2: UNIT_POS and element", 6, 3, 110);
    vec![
        grid,
        threads.filled(|at| {
            (Some(1), format!("{}, {}: C[{}][{}]", at.row(), at.column(), 32 + at.row(), 16 + at.column()))
        }),
    ]
}

/// A row of cells is two sectors. A label is the lane that loads that element.
pub fn sectors() -> Vec<Grid> {
    let grid = |title, lane: fn(MatrixCoord) -> Option<usize>| {
        Grid::new(title, 8, 16, 22).filled(|place| {
            let is_moved =
                (0..8).any(|column| lane(at(place.row(), place.column() / 8 * 8 + column)).is_some());
            let colour = if lane(place).is_some() { Some(1) } else { is_moved.then_some(0) };
            (colour, lane(place).map_or(String::new(), |lane| lane.to_string()))
        })
    };
    vec![
        grid("Eight lanes read down a column", |at| (at.column() == 3).then_some(at.row())),
        grid("Eight lanes read along a row", |at| (at.row() == 3 && at.column() < 8).then_some(at.column())),
    ]
}

/// A cell is a tile of 16 x 16.
pub fn tiles() -> Vec<Grid> {
    let step = |is_read: bool, step: usize| {
        (is_read.then_some(step), if is_read { format!("step {step}") } else { String::new() })
    };
    vec![
        Grid::new("A", 4, 3, 56).filled(|at| step(at.row() == 1, at.column())),
        Grid::new("times B", 3, 4, 56).filled(|at| step(at.column() == 2, at.row())),
        Grid::new("is C", 4, 4, 56)
            .filled(|place| if place == at(1, 2) { (Some(3), "a block") } else { (None, "") }),
    ]
}

/// What one thread reads and updates at one depth.
pub fn outer_product() -> Vec<Grid> {
    let (row, column) = (|i| Solid::row(18, i), |j| Solid::column(18, j));
    vec![
        Grid::new("from_a", OWN, 1, 56).filled(|at| (Some(0), format!("row {}", row(at.row())))),
        Grid::new("from_b, by column", 1, OWN, 30).filled(|at| (Some(1), column(at.column()))),
        Grid::new("The 64 sums of thread 18, by row and column", OWN, OWN, 46)
            .filled(|at| (Some(2), format!("{}, {}", row(at.row()), column(at.column())))),
    ]
}

pub fn placements() -> Vec<Grid> {
    vec![
        owners::<Solid>("Solid: the top left 16 x 64"),
        owners::<Interleaved>("Interleaved: the same elements"),
    ]
}

/// C among blocks, a block's tile among warps, and a warp's among threads. The yellow part of each is the whole of the next.
pub fn hierarchy() -> Vec<Grid> {
    let mut grids = vec![
        Grid::new("C: blocks", 16, 3, 44),
        Grid::new("A block's 128 x 128: warps", 16, 2, 92),
        Grid::new("The upper half of a warp's 32 x 64: threads", 16, 16, 23),
    ];
    for block in 0..12 {
        grids[0].span(at(block / 3 * 4, block % 3), at(4, 1), Some(usize::from(block == 0)), block);
    }
    for warp in 0..8 {
        let corner = at(Interleaved::row(32 * warp, 0) / 8, Interleaved::column(32 * warp, 0) / 64);
        grids[1].span(corner, at(4, 1), Some(usize::from(warp == 0)), format!("warp {warp}"));
    }
    for (lane, run) in (0..32).flat_map(|lane| (0..2 * OWN).map(move |run| (lane, run))) {
        let place = at(Interleaved::row(lane, run / 2), Interleaved::column(lane, run % 2 * 4) / 4);
        grids[2].put(place, Some(usize::from(lane == 0)), lane);
    }
    grids
}

/// The first rows of A's tile as they are loaded, and where `stash` puts them.
pub fn vectors() -> Vec<Grid> {
    let mut loaded = Grid::new("In A: each thread's load", 16, DEPTH, 22);
    let mut stored =
        Grid::new("In shared memory: a line for each depth, with each element's row", DEPTH, 20, 23);
    for (row, depth) in (0..32).flat_map(|row| (0..DEPTH).map(move |depth| (row, depth))) {
        let colour = (row % 4 == 0).then_some(usize::from(row == 0 && depth < 4));
        if depth % 4 == 0 {
            loaded.span(at(row, depth), at(1, 4), colour, format!("thread {}", 2 * row + depth / 4));
        }
        stored.put(at(depth, place_of_row(row)), colour, row);
    }
    vec![loaded, stored]
}

/// A cell is an access of four elements.
pub fn thread_map() -> Vec<Grid> {
    let map = ThreadMap::stripmined(PitchLinearCoord::new(16, 8), 16, 4).expect("the tile divides evenly");
    let mut grid =
        Grid::new("8 lines of 16 elements, among 16 threads. A label is thread: access", 8, 4, 104);
    for (thread, access) in (0..16).flat_map(|thread| (0..map.accesses()).map(move |access| (thread, access)))
    {
        let place = map.origin(thread) + map.displacement(access);
        grid.put(
            at(place.strided(), place.contiguous() / 4),
            (thread == 5).then_some(1),
            format!("{thread}: {access}"),
        );
    }
    vec![grid]
}

/// The thread that owns each run of four columns.
fn owners<P: Placement>(title: &'static str) -> Grid {
    let mut grid = Grid::new(title, 16, 16, 23);
    for thread in 0..THREADS {
        for run in 0..2 * OWN {
            let place = at(P::row(thread, run / 2), P::column(thread, run % 2 * 4) / 4);
            grid.put(place, (thread < 8).then_some(usize::from(thread == 0)), thread);
        }
    }
    grid
}

pub fn pipeline() -> Vec<Grid> {
    let mut grid = Grid::new("Time runs to the right; a colour is a step along K", 3, 6, 112);
    for (row, name) in ["fetch into registers", "stage 0", "stage 1"].into_iter().enumerate() {
        grid.put(at(row, 0), None, name);
    }
    for step in 0..5 {
        grid.put(at(0, step + 1), Some(step), format!("fetch {step}"));
        grid.put(at(1 + step % 2, step + 2), Some(step), format!("multiply {step}"));
    }
    vec![grid]
}
