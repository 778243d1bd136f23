//! Telling `wgmma` how an operand lies in shared memory.

use crate::{
    Major,
    arch::{INSTRUCTION_BYTES, LINE_BYTES, Math},
};
use cubecl::prelude::*;

/// A descriptor counts bytes in units of this many.
const UNIT: usize = 16;
/// The low word holds these bits of the address, and above them the distance between panels.
const ADDRESS_MASK: u32 = 0x3ffff;
const PANEL_SHIFT: u32 = 16;
/// The high word holds the distance between blocks of this many lines, and at the top the swizzle.
const BLOCK_LINES: usize = 8;
const SWIZZLE_SHIFT: u32 = 30;

/// The descriptors of one operand's tile, for each instruction along K.
#[derive(CubeType, CubeLaunch)]
pub struct Descriptor {
    /// The two words, without the address.
    low: u32,
    high: u32,
    /// What one instruction's worth of K adds to the low word, and what half a stage's does.
    advance: u32,
    second_half: u32,
}

#[cube]
impl Descriptor {
    /// For a tile whose arrangement is compiled into the kernel.
    pub fn fixed(#[comptime] words: DescriptorLaunch) -> Descriptor {
        Descriptor {
            low: comptime![words.low].runtime(),
            high: comptime![words.high].runtime(),
            advance: comptime![words.advance].runtime(),
            second_half: comptime![words.second_half].runtime(),
        }
    }

    /// The low word for a tile at `address`.
    pub fn start(&self, address: usize) -> u32 {
        self.low + (address as u32 & ADDRESS_MASK) / UNIT as u32
    }

    /// What moving a tile by `bytes` adds to its low word.
    pub fn distance(bytes: usize) -> usize {
        bytes / UNIT
    }

    /// The descriptor for instruction number `instruction` of the tile whose low word is `start`.
    pub fn at(&self, start: u32, #[comptime] instruction: usize) -> u64 {
        let offset = self.advance * (instruction % 2) as u32 + self.second_half * (instruction / 2) as u32;
        self.with_low(start + offset)
    }

    /// The descriptor for what lies `bytes` into the tile whose low word is `start`.
    pub fn further(&self, start: u32, #[comptime] bytes: usize) -> u64 {
        self.with_low(start + comptime![(bytes / UNIT) as u32])
    }

    fn with_low(&self, low: u32) -> u64 {
        u64::cast_from(self.high) << 32 | u64::cast_from(low)
    }
}

impl DescriptorLaunch {
    /// For a tile in swizzled lines of `line_bytes`. If it is MN-major, `apart` has the bytes from one panel to the
    /// next, and from the first half of K to the second.
    pub fn of(major: Major, math: Math, line_bytes: usize, apart: (usize, usize)) -> Self {
        let ((panel_bytes, half_stage_bytes), instruction_bytes) = match major {
            Major::K => ((UNIT, LINE_BYTES / 2), INSTRUCTION_BYTES),
            Major::MN => (apart, math.depth() * line_bytes),
        };
        let units = |bytes: usize| (bytes / UNIT) as u32;
        // 1, 2 and 3 stand for lines of 128, 64 and 32 bytes.
        let swizzle = (LINE_BYTES / line_bytes).ilog2() + 1;
        Self {
            low: units(panel_bytes) << PANEL_SHIFT,
            high: swizzle << SWIZZLE_SHIFT | units(BLOCK_LINES * line_bytes),
            advance: units(instruction_bytes),
            second_half: units(half_stage_bytes),
        }
    }
}
