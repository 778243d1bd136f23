//! An operand that is gathered from an image, as a convolution's is. It never lies in memory.
//!
//! One of its axes counts *pixels*: the places of the kernel, image after image. The other counts the kernel's *taps*, and
//! within each tap the channels. Its element is the image's at that pixel and tap, or zero in the padding. In one
//! dimension, with three taps and a padding of 1:
//!
//! ```text
//!             tap 0       tap 1       tap 2
//! pixel 0     0           x[0]        x[1]       each x[i] is a run of channels
//! pixel 1     x[0]        x[1]        x[2]
//! ```

use kerf_core::{
    Side,
    global::{Im2col, Im2colAxis},
};
use kerf_layout::MatrixCoord;

/// One spatial axis. Tap `t` of pixel `p` lies at `p * stride + start + t * step`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Axis {
    /// The image's length along this axis.
    pub extent: usize,
    pub pixels: usize,
    pub taps: usize,
    pub stride: usize,
    pub start: isize,
    pub step: isize,
}

impl Axis {
    pub const UNIT: Self = Self { extent: 1, pixels: 1, taps: 1, stride: 1, start: 0, step: 0 };

    /// Where the lowest tap of the first pixel lies, and how far the highest is from it.
    pub fn lowest_and_span(&self) -> (isize, usize) {
        let reach = (self.taps as isize - 1) * self.step;
        (self.start + reach.min(0), reach.unsigned_abs())
    }

    /// Whether each pixel is just the image's own.
    pub fn is_plain(&self) -> bool {
        (self.taps, self.start, self.pixels) == (1, 0, self.extent) && (self.stride == 1 || self.pixels == 1)
    }
}

/// In A the pixels are rows, and in B they run along K.
#[derive(Clone, Debug)]
pub(crate) struct Patches {
    pub side: Side,
    pub images: usize,
    /// Two or three, from the outermost in.
    pub axes: Vec<Axis>,
    pub channels: usize,
    /// From one tap's first channel to the next one's. What lies between is zero.
    pub pitch: usize,
}

impl Patches {
    pub fn pixels(&self) -> usize {
        self.images * self.axes.iter().map(|axis| axis.pixels).product::<usize>()
    }

    pub fn taps(&self) -> usize {
        self.axes.iter().map(|axis| axis.taps).product()
    }

    /// The length of its axis of taps.
    pub fn length(&self) -> usize {
        (self.taps() - 1) * self.pitch + self.channels
    }

    /// For TMA, if that can gather them.
    pub fn im2col(&self) -> Option<Im2col> {
        let axis = |axis: &Axis| {
            let ((lower, span), stride) =
                (axis.lowest_and_span(), if axis.pixels == 1 { 1 } else { axis.stride });
            let upper = lower + ((axis.pixels - 1) * stride + 1) as isize - axis.extent as isize;
            Im2colAxis { extent: axis.extent, stride, lower, upper, span }
        };
        Im2col::new(self.images, self.axes.iter().map(axis).collect())
    }

    /// The extent of what does lie in memory: the pixels of the images, and their channels.
    pub fn image_extent(&self) -> MatrixCoord {
        let pixels = self.images * self.axes.iter().map(|axis| axis.extent).product::<usize>();
        match self.side {
            Side::A => MatrixCoord::new(pixels, self.channels),
            Side::B => MatrixCoord::new(self.channels, pixels),
        }
    }
}
