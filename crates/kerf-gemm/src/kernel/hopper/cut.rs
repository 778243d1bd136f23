//! Cutting a factor's part of a stage into TMA boxes, and telling `wgmma` where they lie.

use super::Tiling;
use crate::{
    launch::Launch,
    problem::{Major, Problem, Slabs},
    threadblock::{LINE_BYTES, Math, tma::FactorLoadLaunch},
    warpgroup::{Descriptor, DescriptorLaunch},
};
use kerf_layout::{MatrixCoord, Swizzle};

pub struct Cut {
    /// All that a stage holds of it, and where the half that a cluster's second block loads starts.
    whole: MatrixCoord,
    second_half: MatrixCoord,
    line_bytes: usize,
    /// One box.
    extent: MatrixCoord,
}

impl Cut {
    pub fn new(problem: &Problem, tiling: &Tiling, which: usize) -> Self {
        let (major, depth) = (problem.majors()[which], tiling.math.stage_depth());
        // TMA is slow to fill rows with zeros, and sums of rows past the end are never stored.
        let halves = tiling.cluster()[1 - which];
        let rows = tiling.staged[which].min(problem.extent()[which].next_multiple_of(8 * halves));
        // Lines along M or N are cut into panels as wide as a swizzle.
        let (panel, line_bytes) = match major {
            Major::Row => (rows, LINE_BYTES),
            Major::Column => {
                let widest = if tiling.staged[which].is_multiple_of(depth) { depth } else { depth / 2 };
                let panel = rows.next_power_of_two().clamp(16, widest);
                (panel, panel * tiling.math.element_bytes())
            }
        };
        let whole = MatrixCoord::new(rows.next_multiple_of(panel), depth);

        let second_half = match major {
            _ if halves == 1 => MatrixCoord::new(0, 0),
            Major::Column if !whole.row().is_multiple_of(2 * panel) => MatrixCoord::new(0, depth / 2),
            _ => MatrixCoord::new(whole.row() / 2, 0),
        };
        let own = whole - second_half;
        let stacks = tiling.block[which].is_multiple_of(panel) && can_stack(problem, which, panel);
        let extent = if stacks { own } else { MatrixCoord::new(own.row().min(panel), own.column()) };
        Self { whole, second_half, line_bytes, extent }
    }

    /// The boxes that one block loads.
    pub fn boxes(&self) -> usize {
        (self.whole - self.second_half).row() / self.extent.row()
    }
}

/// Whether one box can hold several panels of factor number `which`. Each box costs TMA time.
pub fn can_stack(problem: &Problem, which: usize, panel: usize) -> bool {
    problem.majors()[which] == Major::Column
        && problem.extent()[which].is_multiple_of(panel)
        && Slabs(&problem.batch).strides(&problem.factors[which].matrices)[0] == 0
}

/// How factor number `which` is loaded, how `wgmma` finds its way through it, and the bytes that it brings to
/// a stage.
pub(super) fn factor(
    launch: &Launch,
    tiling: &Tiling,
    which: usize,
) -> (FactorLoadLaunch, DescriptorLaunch, usize) {
    let (math, major) = (tiling.math, launch.plan.problem.majors()[which]);
    let Cut { whole, second_half, line_bytes, extent } = Cut::new(&launch.plan.problem, tiling, which);
    let panel = line_bytes / math.element_bytes();
    let is_stack = major == Major::Column && extent.row() > panel;
    // A box's panels lie end to end. So a stack of half the depth has all its first halves before the second ones.
    let (panel_lines, half_depth_bytes) = if is_stack && second_half.column() > 0 {
        (extent.column(), extent.count() * math.element_bytes())
    } else {
        (whole.column(), whole.column() / 2 * line_bytes)
    };
    let swizzle = Swizzle::for_line(line_bytes).expect("a panel has 32, 64 or 128 bytes to a line");
    let load = FactorLoadLaunch {
        source: launch.factor(which).boxes(major, extent, swizzle, math == Math::Tf32),
        rows: (whole - second_half).row(),
        box_rows: extent.row(),
        panel_shift: if is_stack { panel.ilog2() as usize } else { 31 },
        offset: which * tiling.staged.row() * LINE_BYTES,
        second_half,
        second_half_bytes: if second_half.column() > 0 {
            half_depth_bytes
        } else {
            second_half.row() * LINE_BYTES
        },
        major,
    };
    let descriptor =
        Descriptor::argument(major, line_bytes, math, panel_lines * line_bytes, half_depth_bytes);
    (load, descriptor, whole.row() * LINE_BYTES)
}
