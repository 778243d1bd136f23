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
    pub fn fixed(#[comptime] spec: DescriptorSpec) -> Descriptor {
        Descriptor {
            low: comptime![spec.argument().low].runtime(),
            high: comptime![spec.argument().high].runtime(),
            advance: comptime![spec.argument().advance].runtime(),
            second_half: comptime![spec.argument().second_half].runtime(),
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

#[derive(Clone, Copy, Debug)]
pub struct DescriptorSpec {
    line_bytes: usize,
    panel_bytes: usize,
    instruction_bytes: usize,
    half_stage_bytes: usize,
}

impl DescriptorSpec {
    /// For a tile in swizzled lines of `line_bytes`. If it is MN-major, its panels are `panel_bytes` apart, and the
    /// second half of K starts at `half_stage_bytes`.
    pub fn new(
        major: Major,
        math: Math,
        line_bytes: usize,
        panel_bytes: usize,
        half_stage_bytes: usize,
    ) -> Self {
        match major {
            Major::K => Self {
                line_bytes,
                panel_bytes: UNIT,
                instruction_bytes: INSTRUCTION_BYTES,
                half_stage_bytes: LINE_BYTES / 2,
            },
            Major::MN => Self {
                line_bytes,
                panel_bytes,
                instruction_bytes: math.depth() * line_bytes,
                half_stage_bytes,
            },
        }
    }

    pub fn argument(&self) -> DescriptorLaunch {
        let units = |bytes: usize| (bytes / UNIT) as u32;
        // 1, 2 and 3 stand for lines of 128, 64 and 32 bytes.
        let swizzle = (LINE_BYTES / self.line_bytes).ilog2() + 1;
        DescriptorLaunch {
            low: units(self.panel_bytes) << PANEL_SHIFT,
            high: swizzle << SWIZZLE_SHIFT | units(BLOCK_LINES * self.line_bytes),
            advance: units(self.instruction_bytes),
            second_half: units(self.half_stage_bytes),
        }
    }
}
