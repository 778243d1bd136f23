//! A depthwise convolution in one or two dimensions, as the kernel that stages its image sees it.
//!
//! Result `p` is the sum over taps `t` of the source at `p * stride + start + t`. The input's gradient is the same with the
//! taps in reverse, on a source whose pixels are *spread* apart by zeros. So it needs no phases.

#[derive(Clone, Copy, Debug)]
pub(crate) struct HaloAxis {
    /// The source's length, not counting zeros, and the result's.
    pub extent: usize,
    pub pixels: usize,
    pub taps: usize,
    pub stride: usize,
    pub spread: usize,
    pub start: isize,
}

impl HaloAxis {
    pub const UNIT: Self = Self { extent: 1, pixels: 1, taps: 1, stride: 1, spread: 1, start: 0 };

    /// The places of the source that this many results read.
    pub fn reach(&self, pixels: usize) -> usize {
        (pixels - 1) * self.stride + self.taps
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Halo {
    pub images: usize,
    /// The height and the width.
    pub axes: [HaloAxis; 2],
    pub is_reversed: bool,
    /// The channels of a group, and the weight's strides along those of the result and of the source.
    pub group: usize,
    pub group_strides: [usize; 2],
}

impl Halo {
    pub fn taps(&self) -> usize {
        self.axes[0].taps * self.axes[1].taps
    }

    pub fn source_pixels(&self) -> usize {
        self.images * self.axes[0].extent * self.axes[1].extent
    }
}
