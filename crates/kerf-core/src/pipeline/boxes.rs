//! Cutting an operand's tile into the boxes that TMA loads.
//!
//! A swizzled line has at most 128 bytes. A K-major tile is that deep, so it is one box. An MN-major tile is cut into
//! *panels* as wide as a line. Each box costs TMA time, so where the tensor allows it, one box is a *stack* of panels.
//! Under multicast, each of two blocks loads half of the tile for both.
//!
//! This is 192 rows of B in bf16, MN-major and multicast. Its three panels cannot be halved, so K is:
//!
//! ```text
//!             n: 0         64        128       192
//!     k:  0      +---------+---------+---------+
//!                | panel 0 | panel 1 | panel 2 |   block 0 loads these: three boxes, or one stack
//!        32      +---------+---------+---------+
//!                | panel 0 | panel 1 | panel 2 |   block 1 loads these
//!        64      +---------+---------+---------+
//! ```
//!
//! As boxes, each panel lies whole in shared memory, 8,192 bytes after the last. A stack lies in one run, so as stacks
//! the three upper halves come first, 4,096 bytes apart, and the lower halves start at 12,288.

use crate::{
    Major,
    arch::{LINE_BYTES, Math},
    global::MatrixBatch,
    shared::StagedTile,
    warpgroup::DescriptorLaunch,
};
use kerf_layout::{MatrixCoord, Swizzle};

/// The lines over which a swizzle repeats, and so the fewest rows that a box has.
const SWIZZLE_LINES: usize = 8;
/// The elements in a line of the narrowest swizzle.
const MIN_PANEL: usize = 16;

/// Whether one box can hold several MN-major panels of `operand`.
pub fn can_stack(operand: MatrixBatch, panel: usize) -> bool {
    operand.extent.row().is_multiple_of(panel) && operand.batch_strides()[0] == 0
}

#[derive(Clone, Copy, Debug)]
pub struct Boxes {
    pub(super) major: Major,
    math: Math,
    /// Whether TMA rounds each f32 to TF32.
    pub(super) rounds: bool,
    line_bytes: usize,
    /// All that is loaded of the tile, and where the second block's half starts. That is zero without multicast.
    whole: MatrixCoord,
    pub(super) second_half: MatrixCoord,
    /// One box.
    pub(super) extent: MatrixCoord,
}

impl Boxes {
    /// The boxes for `tile` of `operand`, whose tiles start `step` rows apart.
    pub fn new(operand: MatrixBatch, tile: StagedTile, step: usize, multicast: bool) -> Self {
        let (major, math, depth) = (tile.major, tile.math, tile.math.stage_depth());
        // TMA is slow to fill rows with zeros, and results for rows past the end are never stored.
        let halves = if multicast { 2 } else { 1 };
        let rows = tile.rows.min(operand.extent.row().next_multiple_of(SWIZZLE_LINES * halves));
        let (panel, line_bytes) = match major {
            Major::K => (rows, LINE_BYTES),
            Major::MN => {
                let widest = if tile.rows.is_multiple_of(depth) { depth } else { depth / 2 };
                let panel = rows.next_power_of_two().clamp(MIN_PANEL, widest);
                (panel, panel * math.element_bytes())
            }
        };
        let whole = MatrixCoord::new(rows.next_multiple_of(panel), depth);

        let second_half = match major {
            _ if !multicast => MatrixCoord::new(0, 0),
            Major::MN if !whole.row().is_multiple_of(2 * panel) => MatrixCoord::new(0, depth / 2),
            _ => MatrixCoord::new(whole.row() / 2, 0),
        };
        let own = whole - second_half;
        let stacks = major == Major::MN && step.is_multiple_of(panel) && can_stack(operand, panel);
        let extent = if stacks { own } else { MatrixCoord::new(own.row().min(panel), own.column()) };
        Self { major, math, rounds: math == Math::Tf32, line_bytes, whole, second_half, extent }
    }

    /// The same boxes with every bit of an f32.
    pub fn unrounded(self) -> Self {
        Self { rounds: false, ..self }
    }

    /// The boxes that one block loads.
    pub fn count(&self) -> usize {
        self.own_rows() / self.extent.row()
    }

    /// The bytes that arrive in a stage, from both blocks.
    pub fn loaded_bytes(&self) -> usize {
        self.whole.row() * LINE_BYTES
    }

    /// How `wgmma` finds its way through the loaded tile.
    pub fn descriptor(&self) -> DescriptorLaunch {
        DescriptorLaunch::of(self.major, self.math, self.line_bytes, self.panel_and_half_stage_bytes())
    }

    pub(super) fn own_rows(&self) -> usize {
        (self.whole - self.second_half).row()
    }

    pub(super) fn swizzle(&self) -> Swizzle {
        Swizzle::for_line(self.line_bytes).expect("a panel has 32, 64 or 128 bytes to a line")
    }

    /// The rows of a panel, if a box is a stack of them.
    pub(super) fn stacked_panel(&self) -> Option<usize> {
        let panel = self.line_bytes / self.math.element_bytes();
        (self.major == Major::MN && self.extent.row() > panel).then_some(panel)
    }

    /// Where the second block's half starts in shared memory.
    pub(super) fn second_half_bytes(&self) -> usize {
        if self.halves_k() {
            self.panel_and_half_stage_bytes().1
        } else {
            self.second_half.row() * LINE_BYTES
        }
    }

    fn halves_k(&self) -> bool {
        self.second_half.column() > 0
    }

    /// In shared memory: from one panel to the next, and from the first half of K to the second.
    fn panel_and_half_stage_bytes(&self) -> (usize, usize) {
        if self.stacked_panel().is_some() && self.halves_k() {
            (self.extent.column() * self.line_bytes, self.extent.count() * self.math.element_bytes())
        } else {
            (self.whole.column() * self.line_bytes, self.whole.column() / 2 * self.line_bytes)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        DType, TensorLayout,
        global::{Matrices, Slabs},
    };

    /// The module's example, in a tensor of `n` rows.
    fn example(n: usize) -> Boxes {
        let matrices = Matrices::new(&TensorLayout::new(DType::BF16, &[512, n]).transposed(), 0);
        let operand =
            MatrixBatch { matrices: &matrices, extent: MatrixCoord::new(n, 512), slabs: Slabs(&[]) };
        Boxes::new(operand, StagedTile { rows: 192, major: Major::MN, math: Math::Bf16 }, 192, true)
    }

    #[test]
    fn panels_are_stacked_only_if_the_tensor_ends_on_a_whole_one() {
        let (apart, stacked) = (example(1000), example(1024));
        assert_eq!((apart.count(), apart.panel_and_half_stage_bytes()), (3, (8192, 4096)));
        assert_eq!((stacked.count(), stacked.panel_and_half_stage_bytes()), (1, (4096, 12_288)));
    }
}
