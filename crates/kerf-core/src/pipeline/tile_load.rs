//! Loading one operand's tile into a stage by TMA.

use super::{
    boxes::Boxes,
    tma::{Stage, rank},
};
use crate::{
    Major,
    arch::{LINE_BYTES, ptx},
    global::{Im2col, Mapped, MappedSpec, MatrixBatch},
};
use cubecl::{prelude::*, server::Handle};
use kerf_layout::{Coord, MatrixCoord, PitchLinearCoord};

/// A shift that leaves nothing of any row's number, so that every row is in panel 0.
const ONE_PANEL: usize = 31;

/// [`Boxes`] inside a kernel.
#[derive(CubeType, CubeLaunch)]
pub struct TileLoad {
    source: Mapped,
    /// The rows that this block loads, and the rows of a box.
    pub rows: usize,
    pub box_rows: usize,
    /// A stack is found by the number of its first panel. This shift makes that of a row's number.
    panel_shift: usize,
    /// Where the tile starts in a stage.
    pub offset: usize,
    /// Where the second block's half starts in the tile, and in shared memory. Both are zero without multicast.
    second_half: MatrixCoord,
    second_half_bytes: usize,
    #[cube(comptime)]
    major: Major,
}

#[cube]
impl TileLoad {
    pub fn prefetch(&self) {
        ptx::prefetch_tensor_map(&self.source.map);
    }

    /// Starts to load the tile at `origin` of matrix `batch`.
    pub fn issue(&self, batch: Coord<3>, origin: MatrixCoord, stage: &Stage) {
        let matrix = batch * self.source.moves;
        let (start, to) = self.own_part(origin, stage);
        if comptime![self.major == Major::K] {
            self.issue_box(matrix, PitchLinearCoord::new(start.column(), start.row()), to, stage.full);
        } else {
            let panel = start.row() >> self.panel_shift;
            let first = start.row() - (panel << self.panel_shift);
            // Counting in rows keeps the compiler from unrolling this.
            let mut row = 0usize;
            while row < self.rows {
                let at = PitchLinearCoord::new(first + row, start.column());
                self.issue_box(matrix + Coord::<3>::new(panel, 0, 0), at, to + row * LINE_BYTES, stage.full);
                row += self.box_rows;
            }
        }
    }

    /// Where this block's part of the tile at `origin` starts, in the operand and in shared memory.
    pub fn own_part(&self, origin: MatrixCoord, stage: &Stage) -> (MatrixCoord, usize) {
        let rank = rank();
        let start = origin + self.second_half * MatrixCoord::new(rank, rank);
        (start, stage.address + self.offset + self.second_half_bytes * rank)
    }

    /// Starts to load one box of patches.
    pub fn issue_patches(&self, at: &ptx::Im2colAt, to: usize, full: usize) {
        if self.second_half_bytes == 0 {
            ptx::tma_load_im2col(&self.source.map, at, to, full, false);
        } else {
            ptx::tma_load_im2col(&self.source.map, at, to, full, true);
        }
    }

    fn issue_box(&self, matrix: Coord<3>, at: PitchLinearCoord, to: usize, full: usize) {
        if self.second_half_bytes == 0 {
            ptx::tma_load(&self.source.map, matrix, at, to, full, false);
        } else {
            ptx::tma_load(&self.source.map, matrix, at, to, full, true);
        }
    }
}

impl Boxes {
    /// The load of one slab of `operand`, or of its patches, to `offset` in each stage.
    pub fn bind(
        &self,
        operand: MatrixBatch,
        im2col: Option<Im2col>,
        handle: &Handle,
        slab: usize,
        offset: usize,
    ) -> TileLoadLaunch {
        let mut source = MappedSpec::new(operand, self.major, self.extent, self.swizzle());
        if let Some(im2col) = im2col {
            source = source.of_patches(&im2col, self.major.along_and_across(self.extent));
        }
        if self.rounds {
            source = source.rounding_to_tf32();
        }
        TileLoadLaunch {
            source: source.readable(handle, slab),
            rows: self.own_rows(),
            box_rows: self.extent.row(),
            panel_shift: self.stacked_panel().map_or(ONE_PANEL, |panel| panel.ilog2() as usize),
            offset,
            second_half: self.second_half,
            second_half_bytes: self.second_half_bytes(),
            major: self.major,
        }
    }
}
