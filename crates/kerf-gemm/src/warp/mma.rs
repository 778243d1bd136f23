//! A warp's tile on tensor cores: `ldmatrix` into fragments, and `mma.sync` on them.

use super::LANES;
use crate::{
    problem::Major,
    ptx,
    thread::Group,
    threadblock::{
        INSTRUCTION_BYTES, LINE_BYTES, Math,
        multistage::{Config, staged_offset},
    },
};
use cubecl::prelude::*;
use kerf_layout::{Fragment, MatrixCoord, PitchLinearCoord};

/// The sums leave a warp in pieces of this extent.
pub const PIECE: MatrixCoord = MatrixCoord::new(16, 32);
/// The pitch of a piece in shared memory, padded against bank conflicts.
const PIECE_PITCH_BYTES: usize = (PIECE.column() + 8) * 4;
/// The shared memory that a warp needs to turn a piece into rows.
pub const SCRATCH_BYTES: usize = PIECE.row() * PIECE_PITCH_BYTES;

pub type Words = Const<4>;

/// Where a lane's pair number `pair` lies in a piece. `mma.sync` and `wgmma` agree on this.
#[cube]
pub fn pair_position(#[comptime] pair: usize) -> MatrixCoord {
    let lane = UNIT_POS_X as usize % LANES;
    MatrixCoord::new(lane / 4 + pair % 2 * 8, lane % 4 * 2 + pair / 2 * 8)
}

/// The registers for `rows` rows of a factor, 32 bytes deep: 16 rows to an access.
#[cube]
pub fn factor_fragment(#[comptime] rows: usize) -> Fragment<u32, Words> {
    Fragment::<u32, Words>::new(comptime![PitchLinearCoord::new(rows / 16, 1)])
}

/// Loads a warp's rows of staged factor number `which`, from `first_row` on and at `depth`.
///
/// `mma.sync` wants the four quarters of an access in one order for A, and in another for B.
#[cube]
pub fn load_factor(
    fragment: &mut Fragment<u32, Words>,
    stage: usize,
    first_row: usize,
    #[comptime] depth: usize,
    #[comptime] which: usize,
    #[comptime] config: Config,
) {
    let rows = config.tiling.warp[which];
    let major = config.majors[which];
    let math = config.math;
    let is_b = which == 1;
    let lane = UNIT_POS_X as usize % LANES;
    let row_half = lane / comptime![if is_b { 16usize } else { 8 }] % 2;
    let k_half = lane / comptime![if is_b { 8usize } else { 16 }] % 2;

    let row = first_row + row_half * 8;
    let first = stage
        + if major == Major::Row {
            staged_offset(row + lane % 8, k_half * 16, major)
        } else {
            staged_offset(k_half * 8 + lane % 8, row * math.element_bytes(), major)
        };

    let mut registers = fragment.writer();
    #[unroll]
    for access in 0..rows / 16 {
        // Under a swizzle, a move along a line is an exclusive or. So one register serves all addresses.
        let (lines, bytes) = comptime![match major {
            Major::Row => (access * 16, depth * INSTRUCTION_BYTES),
            Major::Column => (depth * math.depth(), access * 16 * math.element_bytes()),
        }];
        let mut words = ptx::load_matrices((first ^ bytes) + lines * LINE_BYTES, major == Major::Column);
        if math == Math::Tf32 {
            #[unroll]
            for word in 0..4usize {
                words.insert(word, ptx::round_to_tf32(words.extract(word)));
            }
        }
        registers.set(access, words);
    }
}

/// The instructions along K in one stage.
pub const DEPTHS: usize = LINE_BYTES / INSTRUCTION_BYTES;

/// A warp's sums, as 16 x 8 tiles.
#[derive(CubeType)]
pub struct WarpTile<A: Numeric> {
    sums: Fragment<A, Const<4>>,
    #[cube(comptime)]
    tiles: PitchLinearCoord,
}

#[cube]
impl<A: Numeric> WarpTile<A> {
    pub fn new(#[comptime] extent: MatrixCoord) -> WarpTile<A> {
        let tiles = comptime![PitchLinearCoord::new(extent.column() / 8, extent.row() / 16)];
        let mut sums = Fragment::<A, Const<4>>::new(tiles);
        sums.clear();
        WarpTile::<A> { sums, tiles }
    }

    // ANCHOR: accumulate
    pub fn accumulate(&mut self, a: &Fragment<u32, Words>, b: &Fragment<u32, Words>, #[comptime] math: Math) {
        let mut sums = self.sums.writer();
        #[unroll]
        for column in 0..comptime![self.tiles.contiguous()] {
            let words = b.reader().get(column / 2);
            let mut half = Vector::<u32, Const<2>>::new(words.extract(column % 2 * 2));
            half.insert(1usize, words.extract(column % 2 * 2 + 1));
            #[unroll]
            for row in 0..comptime![self.tiles.strided()] {
                sums.set_at(
                    column,
                    row,
                    ptx::mma::<A>(a.reader().get(row), half, sums.at(column, row), math),
                );
            }
        }
    }
    // ANCHOR_END: accumulate

    /// Adds `other` with ordinary, rounded additions.
    pub fn add(&mut self, other: &WarpTile<A>) {
        let before = self.sums.reader();
        let mut sums = self.sums.writer();
        #[unroll]
        for index in 0..comptime![self.tiles.count()] {
            sums.set(index, before.get(index) + other.sums.reader().get(index));
        }
    }

    /// Puts piece number `piece` in `scratch` as rows, and returns where it lies in the warp's tile.
    pub fn spill_piece(&self, piece: usize, scratch: usize) -> MatrixCoord {
        let across = comptime![self.tiles.contiguous() / 4];
        sync_plane();
        #[unroll]
        for candidate in 0..comptime![self.tiles.count() / 4] {
            if piece == candidate {
                #[unroll]
                for pair in 0..8usize {
                    let sums = self.sums.reader().get(candidate * 4 + pair / 2);
                    let mut values = Vector::<A, Const<2>>::new(sums.extract(pair % 2 * 2));
                    values.insert(1usize, sums.extract(pair % 2 * 2 + 1));
                    ptx::store_shared::<Vector<A, Const<2>>>(
                        scratch_address(scratch, pair_position(pair)),
                        values,
                    );
                }
            }
        }
        sync_plane();
        MatrixCoord::new(piece / across, piece % across) * PIECE
    }
}

/// The groups that each lane takes from a spilled piece.
pub const GROUPS_PER_PIECE: usize = 4;

/// This lane's group number `index` of a spilled piece, and where it lies in the piece.
#[cube]
pub fn spilled_group<A: Numeric>(scratch: usize, index: usize) -> (MatrixCoord, Vector<A, Group>) {
    let lane = UNIT_POS_X as usize % LANES;
    let at = MatrixCoord::new(index * 4 + lane / 8, lane % 8 * 4);
    (at, ptx::load_shared::<Vector<A, Group>>(scratch_address(scratch, at)))
}

#[cube]
fn scratch_address(scratch: usize, at: MatrixCoord) -> usize {
    scratch + at.row() * PIECE_PITCH_BYTES + at.column() * 4
}
