//! The warpgroup level: 64 rows of a block's tile, multiplied by `wgmma` straight from shared memory.
//!
//! The tile's width is an argument. The few instructions of the main loop are compiled once for each
//! width, and the rest of the kernel only once, so that a new tile size never means a new kernel.

use crate::{
    problem::Major,
    ptx,
    threadblock::{
        INSTRUCTION_BYTES, LINE_BYTES, Math,
        tma::{Pipeline, Ring},
    },
    warp::mma::{DEPTHS, PIECE},
};
use cubecl::prelude::*;
use kerf_layout::{Fragment, PitchLinearCoord};

pub const THREADS: usize = 128;
pub const ROWS: usize = 64;

/// The register banks that `wgmma` writes, and that hold the total under [`Math::Planes`].
const SUMS: &str = "sums";
const TOTALS: &str = "totals";
/// A thread's registers in one piece.
const PIECE_REGISTERS: usize = 16;

/// The width of the widest tile, in pieces. Two banks take twice the registers.
pub fn max_pieces(math: Math) -> usize {
    if math == Math::Planes { 5 } else { 8 }
}

/// The widths, in pieces, that a kernel is compiled for. They take most of its compile time, so only the
/// few kernels with light epilogues get them all.
pub fn widths(math: Math, is_light: bool) -> Vec<usize> {
    (1..=max_pieces(math)).filter(|pieces| is_light || *pieces == 1 || pieces % 2 == 0).collect()
}

/// How `wgmma` walks one factor's part of a stage.
#[derive(CubeType, CubeLaunch)]
pub struct Descriptor {
    /// The two halves of the descriptor, without the address.
    low: u32,
    high: u32,
    /// What one instruction's worth of K adds to it, and what half a stage's does.
    advance: u32,
    second_half: u32,
}

impl Descriptor {
    /// For a factor staged in swizzled lines of `line_bytes`, which run along K if `major` is `Row`.
    /// Otherwise its panels are `panel_bytes` apart, and the second half of K starts at `second_half`.
    pub fn argument(
        major: Major,
        line_bytes: usize,
        math: Math,
        panel_bytes: usize,
        second_half: usize,
    ) -> DescriptorLaunch {
        let (panel_bytes, advance, second_half) = match major {
            Major::Row => (16, INSTRUCTION_BYTES, LINE_BYTES / 2),
            Major::Column => (panel_bytes, math.depth() * line_bytes, second_half),
        };
        let swizzle = (LINE_BYTES / line_bytes).ilog2() + 1;
        let encode = |bytes: usize| (bytes / 16) as u32;
        DescriptorLaunch {
            low: encode(panel_bytes) << 16,
            high: swizzle << 30 | encode(8 * line_bytes),
            advance: encode(advance),
            second_half: encode(second_half),
        }
    }
}

#[cube]
impl Descriptor {
    /// The low half for a factor at `address`.
    fn start(&self, address: usize) -> u32 {
        self.low + (address as u32 & 0x3ffff) / 16
    }

    fn at(&self, start: u32, #[comptime] depth: usize) -> u64 {
        let offset = self.advance * (depth % 2) as u32 + self.second_half * (depth / 2) as u32;
        u64::cast_from(self.high) << 32 | u64::cast_from(start + offset)
    }
}

/// What the main loop of a warpgroup needs besides the pipeline.
#[derive(CubeType, CubeLaunch)]
pub struct Warpgroup {
    pub a: Descriptor,
    pub b: Descriptor,
    /// The width of the tile, in pieces.
    pub pieces: usize,
    #[cube(comptime)]
    pub widths: Vec<usize>,
    #[cube(comptime)]
    pub math: Math,
    #[cube(comptime)]
    pub majors: [Major; 2],
}

/// Which rows a consumer multiplies, over how many steps, and when it lets the other consumer start.
#[derive(CubeType)]
pub struct Turn {
    pub first_row: usize,
    pub steps: usize,
    /// Whether it arrives at the named `barrier` once only its last step is left.
    pub hands_over: bool,
    pub barrier: usize,
}

#[cube]
impl Warpgroup {
    pub fn declare_registers(&self) {
        let registers = comptime![max_pieces(self.math) * PIECE_REGISTERS];
        ptx::declare_registers(SUMS, registers);
        ptx::declare_registers(TOTALS, registers);
    }

    /// Consumes the stages of one turn. The product is then there for [`Self::piece`].
    pub fn multiply(&self, pipeline: &Pipeline, shared: usize, ring: &mut Ring, turn: &Turn) {
        self.bisect_width(pipeline, shared, ring, turn, 0usize, comptime![self.widths.len()]);
    }

    /// The width is one of the `count` from number `first` on.
    fn bisect_width(
        &self,
        pipeline: &Pipeline,
        shared: usize,
        ring: &mut Ring,
        turn: &Turn,
        #[comptime] first: usize,
        #[comptime] count: usize,
    ) {
        if count == 1 {
            self.multiply_at_width(pipeline, shared, ring, turn, comptime![self.widths[first]]);
        } else if self.pieces < comptime![self.widths[first + count / 2]] {
            self.bisect_width(pipeline, shared, ring, turn, first, count / 2);
        } else {
            self.bisect_width(pipeline, shared, ring, turn, first + count / 2, count - count / 2);
        }
    }

    fn multiply_at_width(
        &self,
        pipeline: &Pipeline,
        shared: usize,
        ring: &mut Ring,
        turn: &Turn,
        #[comptime] pieces: usize,
    ) {
        let math = comptime![self.math];
        if math == Math::Planes {
            #[unroll]
            for register in 0..pieces * PIECE_REGISTERS {
                ptx::clear_register(TOTALS, register);
            }
            for step in 0..turn.steps {
                let hands_over = turn.hands_over && step + 1 == turn.steps;
                let passes = Turn {
                    first_row: turn.first_row,
                    steps: math.passes().runtime(),
                    hands_over,
                    barrier: turn.barrier,
                };
                self.sum_stages(pipeline, shared, ring, &passes, pieces);
                #[unroll]
                for register in 0..pieces * PIECE_REGISTERS {
                    ptx::add_register(TOTALS, SUMS, register);
                }
            }
        } else {
            self.sum_stages(pipeline, shared, ring, turn, pieces);
        }
    }

    /// Leaves the sum of one stage for each step of `turn` in [`SUMS`]. One stage's instructions are always queued
    /// behind the last one's, so a stage is released an iteration late.
    fn sum_stages(
        &self,
        pipeline: &Pipeline,
        shared: usize,
        ring: &mut Ring,
        turn: &Turn,
        #[comptime] pieces: usize,
    ) {
        let transposed = comptime![self.majors.map(|major| major == Major::Column)];
        let a_start = self.a.start(shared + pipeline.first_stage + turn.first_row * LINE_BYTES);
        let b_start = self.b.start(shared + pipeline.first_stage + pipeline.b.offset);
        let mut previous = 0usize;
        let mut done = 0usize;
        loop {
            let stage = (ring.slot * (pipeline.stage_bytes / 16)) as u32;
            // ANCHOR: consume
            pipeline.wait_until_full(shared, &*ring);
            ptx::wgmma_fence();
            #[unroll]
            for depth in 0..DEPTHS {
                let a = self.a.at(a_start + stage, depth);
                let b = self.b.at(b_start + stage, depth);
                let accumulate = if depth == 0 { done } else { 1usize.runtime() };
                ptx::wgmma(SUMS, a, b, accumulate, pieces * PIECE.column(), comptime![self.math], transposed);
            }
            ptx::wgmma_commit();

            ptx::wgmma_wait(1usize);
            pipeline.release(shared, previous, done > 0);
            // ANCHOR_END: consume
            previous = ring.slot;
            ring.advance(pipeline.stages);
            done += 1;
            if done == turn.steps {
                break;
            }
        }
        if turn.hands_over {
            ptx::barrier_arrive(turn.barrier, 2 * THREADS);
        }
        ptx::wgmma_wait(0usize);
        pipeline.release(shared, previous, true);
    }

    /// This thread's pairs of piece number `piece` of its warp's 16 rows.
    pub fn piece<A: Numeric>(&self, piece: usize) -> Fragment<A, Const<2>> {
        let bank = comptime![if self.math == Math::Planes { TOTALS } else { SUMS }];
        let mut fragment =
            Fragment::<A, Const<2>>::new(comptime![PitchLinearCoord::new(PIECE_REGISTERS / 2, 1)]);
        read_piece::<A>(&mut fragment, piece, bank, 0usize, comptime![max_pieces(self.math)]);
        fragment
    }
}

/// Reads `piece`, which is one of the `count` from `first` on. Registers cannot be indexed, so this bisects.
#[cube]
fn read_piece<A: Numeric>(
    fragment: &mut Fragment<A, Const<2>>,
    piece: usize,
    #[comptime] bank: &str,
    #[comptime] first: usize,
    #[comptime] count: usize,
) {
    if count == 1 {
        let mut pairs = fragment.writer();
        #[unroll]
        for pair in 0..PIECE_REGISTERS / 2 {
            let register = first * PIECE_REGISTERS + pair * 2;
            let mut values = Vector::<A, Const<2>>::new(ptx::read_register::<A>(bank, register));
            values.insert(1usize, ptx::read_register::<A>(bank, register + 1));
            pairs.set(pair, values);
        }
    } else if piece < first + count / 2 {
        read_piece::<A>(fragment, piece, bank, first, count / 2);
    } else {
        read_piece::<A>(fragment, piece, bank, first + count / 2, count - count / 2);
    }
}
