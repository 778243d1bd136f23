//! The kernel of a depthwise convolution that [stages](tile) its image. A block takes a few channels of a *tile* of pixels,
//! whose taps reach into a *halo* around it.
//!
//! A thread has one vector of channels. It multiplies a *run* of neighbouring pixels by a run of neighbouring taps, and reads
//! each element that those share once:
//!
//! ```text
//! image     x0 x1 x2 x3 x4 x5       4 pixels and 3 taps take 12 products from 6 reads
//! pixel 0   t0 t1 t2
//! pixel 1      t0 t1 t2
//! pixel 2         t0 t1 t2
//! pixel 3            t0 t1 t2
//! ```
//!
//! If a vector holds groups of a few channels, each channel meets every other of its group in turn.

mod launch;
mod pixels;
mod taps;
mod tile;

pub(crate) use launch::launch;

/// The pixels of a run.
pub const RUN: usize = 4;
/// The blocks on a multiprocessor. They cover for each other while one fills its tile.
pub const RESIDENT: usize = 4;

/// All that is compiled into the kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct HaloCode {
    pub threads: usize,
    /// The channels of a vector.
    pub width: usize,
    /// The channels of a group. A vector has whole groups.
    pub group: usize,
    /// The taps of a run, and those that are left of a line of the kernel after its whole runs.
    pub taps: usize,
    pub rest: usize,
    /// The distance in the image between two pixels of a run.
    pub stride: usize,
    pub is_spread: bool,
    /// The loads that a thread has in flight while it fills the tile.
    pub in_flight: usize,
    /// The vectors that shared memory has for the image, and for the other operand.
    pub room: [usize; 2],
}

impl HaloCode {
    /// The places of the image that a run of pixels reads for this many taps.
    pub fn reach(self, taps: usize) -> usize {
        (RUN - 1) * self.stride + taps
    }

    /// Each pixel of a run that meets `place` of the image, with the tap of that meeting.
    fn meetings(self, place: usize, taps: usize) -> Vec<[usize; 2]> {
        let meeting =
            |pixel| Some([pixel, place.checked_sub(pixel * self.stride).filter(|&tap| tap < taps)?]);
        (0..RUN).filter_map(meeting).collect()
    }
}

#[derive(Clone, Copy, Debug)]
pub struct HaloTiling {
    pub code: HaloCode,
    /// A tile's vectors of channels, its runs in a line, its lines in an image, and its images.
    pub across: usize,
    pub runs: usize,
    pub lines: usize,
    pub images: usize,
    /// The lines and the places of each that are staged for an image, and the vectors from one such line to the next.
    pub staged: [usize; 2],
    pub pitch: usize,
    /// The tiles along the images, the lines and the runs.
    pub grid: [usize; 3],
}
