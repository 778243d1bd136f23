//! The tutorial's pictures. Offsets, owners and banks come from the functions that the kernels call.

mod grid;

use crate::steps::{
    operands::{SIDE, THREADS},
    thread::{Placement, Solid, THREAD},
    threadblock::{TILE, thread_map},
    warp::Interleaved,
};
use anyhow::{Context, Result};
use grid::Grid;
use kerf_layout::{ColumnMajor, Layout, MatrixAxes, MatrixCoord, RowMajor, Swizzle};
use std::path::Path;

const LANES: usize = 32;

pub fn draw(folder: &Path) -> Result<()> {
    let figures = [
        ("naive", naive()),
        (
            "threadblock",
            vec![
                loaders::<RowMajor>("Who loads a tile of A (M x K); a colour is a warp", TILE),
                loaders::<ColumnMajor>("and of B, seen as N x K", TILE),
            ],
        ),
        ("thread", outer_product()),
        (
            "warp",
            vec![
                owners::<Solid>("Solid: the top left 32 x 64"),
                owners::<Interleaved>("Interleaved: the same elements"),
            ],
        ),
        ("pipeline", vec![pipeline()]),
        (
            "swizzle",
            vec![
                banks("Lines of 128 bytes, stored as they are", |line, byte| line * 128 + byte),
                banks("Swizzle::B128", |line, byte| Swizzle::B128.offset(line, byte)),
            ],
        ),
        ("hopper", cluster()),
        ("epilogue", broadcast()),
        ("burn", vec![stream()]),
    ];
    for (name, grids) in figures {
        let path = folder.join(name).with_extension("svg");
        svg::save(&path, &grid::picture(&grids))
            .with_context(|| format!("cannot write {}", path.display()))?;
    }
    Ok(())
}

/// Each cell shows its offset, and the coloured ones are what one thread touches.
fn naive() -> Vec<Grid> {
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

fn loaders<L: Layout<Axes = MatrixAxes>>(title: &'static str, tile: MatrixCoord) -> Grid {
    let map = thread_map::<L>(tile);
    Grid::new(title, tile.row(), tile.column(), 23).filled(|at| {
        let loads = |&thread: &usize| {
            (0..map.accesses())
                .any(|access| map.origin(thread) + map.displacement(access) == L::to_pitch_linear(at))
        };
        let thread = (0..THREADS).find(loads).expect("a thread map covers its tile");
        (Some(thread / LANES), thread)
    })
}

/// What one thread reads and updates for one k.
fn outer_product() -> Vec<Grid> {
    let position = |index| Solid::position(SIDE + 2, index);
    vec![
        Grid::new("From A", THREAD, 1, 56).filled(|at| (Some(0), format!("a{}", position(at).row()))),
        Grid::new("From B", 1, THREAD, 30).filled(|at| (Some(1), format!("b{}", position(at).column()))),
        Grid::new("The 64 sums of thread 18, by row and column", THREAD, THREAD, 46)
            .filled(|at| (Some(2), format!("{}, {}", position(at).row(), position(at).column()))),
    ]
}

/// The thread that owns each square of 4 x 4. The first warp is coloured.
fn owners<P: Placement>(title: &'static str) -> Grid {
    let mut grid = Grid::new(title, 8, 16, 23);
    let square = MatrixCoord::new(4, 4);
    for thread in 0..THREADS {
        for index in [(0, 0), (0, 4), (4, 0), (4, 4)].map(|(row, column)| MatrixCoord::new(row, column)) {
            grid.put(P::position(thread, index) / square, (thread < LANES).then_some(thread), thread);
        }
    }
    grid
}

fn pipeline() -> Grid {
    let mut grid = Grid::new("Time runs to the right; a colour is a tile", 3, 6, 112);
    for (row, name) in ["global to registers", "stage 0", "stage 1"].into_iter().enumerate() {
        grid.put(MatrixCoord::new(row, 0), None, name);
    }
    for tile in 0..5 {
        grid.put(MatrixCoord::new(0, tile + 1), Some(tile), format!("fetch {tile}"));
        grid.put(MatrixCoord::new(1 + tile % 2, tile + 2), Some(tile), format!("stash, multiply {tile}"));
    }
    grid
}

/// A column is four banks. Each cell shows which 16 bytes of its line are stored there.
fn banks(title: &'static str, offset: impl Fn(usize, usize) -> usize) -> Grid {
    let mut grid = Grid::new(title, 8, 8, 40);
    for (line, chunk) in (0..64).map(|index| (index / 8, index % 8)) {
        let byte = offset(line, chunk * 16);
        grid.put(MatrixCoord::new(byte / 128, byte % 128 / 16), (chunk == 2).then_some(1), chunk);
    }
    grid
}

/// A cell is 32 x 32 elements.
fn cluster() -> Vec<Grid> {
    let mut a = Grid::new("A: 256 x 64", 8, 2, 50);
    let mut b = Grid::new("B: 64 x 256, multicast to both", 2, 8, 34);
    let mut c = Grid::new("C: the tile of a cluster", 8, 8, 34);
    for block in 0..2 {
        let name = format!("block {block}");
        a.span(MatrixCoord::new(4 * block, 0), MatrixCoord::new(4, 2), Some(block), &name);
        b.span(MatrixCoord::new(0, 4 * block), MatrixCoord::new(2, 4), Some(block), format!("{name} loads"));
        for consumer in 0..2 {
            let at = MatrixCoord::new(4 * block + 2 * consumer, 0);
            c.span(at, MatrixCoord::new(2, 8), Some(block), format!("{name}, consumer {consumer}: 64 x 256"));
        }
    }
    vec![a, b, c]
}

/// Each cell shows its offset. A bias is a matrix whose rows are no distance apart.
fn broadcast() -> Vec<Grid> {
    let offsets = |title, layout: RowMajor| {
        Grid::new(title, 5, 6, 34).filled(|at| ((at.column() == 3).then_some(1), layout.offset(at)))
    };
    vec![
        Grid::new("accumulator(): in registers", 5, 6, 34).filled(|at| ((at.column() == 3).then_some(0), "")),
        offsets("input(): strides 0 and 1", RowMajor::with_strides(MatrixCoord::new(0, 1))),
        offsets("store(): strides 6 and 1", RowMajor::new(6)),
    ]
}

fn stream() -> Grid {
    let operations = ["Matmul", "Reshape", "Add", "LowerEqualElem", "MaskFill", "Mul"];
    let roles = ["main loop", "a view of the bias"];
    let mut grid = Grid::new("What Burn records, and what Kerf makes of it", 3, operations.len(), 112);
    for (column, operation) in operations.into_iter().enumerate() {
        grid.put(MatrixCoord::new(0, column), None, operation);
    }
    for (column, role) in roles.into_iter().enumerate() {
        grid.put(MatrixCoord::new(1, column), Some(column), role);
    }
    grid.span(MatrixCoord::new(1, 2), MatrixCoord::new(1, 4), Some(2), "epilogue");
    grid.span(MatrixCoord::new(2, 0), MatrixCoord::new(1, 6), Some(4), "one launch");
    grid
}
