//! Shared-memory arrangements free of bank conflicts.

use cubecl::prelude::*;

/// Stores lines of 32, 64 or 128 bytes with their 16-byte chunks permuted, so that the same chunk of
/// eight consecutive lines falls in eight different groups of banks.
///
/// These are the arrangements that TMA writes and `wgmma` reads. A tile must start at a multiple of
/// 1024 bytes for the hardware to agree.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Swizzle {
    line_bytes: usize,
}

impl Swizzle {
    /// The widest swizzle.
    pub const B128: Self = Self { line_bytes: 128 };

    /// The swizzle for lines of `line_bytes`, if there is one.
    pub fn for_line(line_bytes: usize) -> Option<Self> {
        matches!(line_bytes, 32 | 64 | 128).then_some(Self { line_bytes })
    }

    /// The length of a line.
    pub fn line_bytes(&self) -> usize {
        self.line_bytes
    }

    /// Where `byte` of `line` is stored, in bytes from the start of the tile.
    pub fn offset(&self, line: usize, byte: usize) -> usize {
        swizzled(line, byte, self.line_bytes)
    }

    #[doc(hidden)]
    pub fn __expand_offset_method(
        &self,
        scope: &Scope,
        line: NativeExpand<usize>,
        byte: NativeExpand<usize>,
    ) -> NativeExpand<usize> {
        swizzled::expand(scope, line, byte, self.line_bytes)
    }
}

#[cube]
fn swizzled(line: usize, byte: usize, #[comptime] line_bytes: usize) -> usize {
    let turn = line / (128 / line_bytes) % (line_bytes / 16);
    line * line_bytes + (byte ^ (turn * 16))
}
