//! [Patches](crate::problem::Patches) as an operand: each access finds its own place in the image.

use super::source::*;
use crate::problem::{self, Problem};
use cubecl::{prelude::*, std::FastDivmod};
use kerf_core::{
    Side,
    arch::{
        LINE_BYTES,
        limbs::LIMBS,
        ptx::{self, Im2colAt},
    },
    global::Global,
    pipeline::{multistage::TileCopy, tile_load::TileLoad, tma::Stage},
    shared::staged_offset,
    thread::Access,
};
use kerf_layout::*;

#[derive(CubeType, CubeLaunch, Clone, Copy)]
#[expand(derive(Clone, Copy))]
pub struct Axis {
    extent: usize,
    pixels: usize,
    by_pixels: FastDivmod<usize>,
    by_taps: FastDivmod<usize>,
    stride: usize,
    /// Where the lowest tap of the first pixel lies, and from there to tap 0.
    lowest: i32,
    first_tap: i32,
    step: i32,
}

#[derive(CubeType, CubeLaunch)]
pub struct Patches {
    /// From the innermost out.
    axes: Sequence<Axis>,
    pub pitch: usize,
    by_pitch: FastDivmod<usize>,
    channels: usize,
    images: usize,
    #[cube(comptime)]
    side: Side,
}

/// A line of an image along its innermost axis, and a place in it.
#[derive(CubeType)]
pub struct ImageLine {
    /// The number of its first pixel.
    first: usize,
    position: i32,
    channel: usize,
    is_inside: bool,
}

/// Their tiles along K. The image is stored as vectors of `S` elements, and has its channels along the lines of `L`.
#[derive(CubeType)]
pub struct PatchTiles<T: Numeric, S: Size, L: Layout<Axes = MatrixAxes>> {
    patches: Patches,
    image: TensorRef<T, S, L>,
    /// The position of this thread's first access.
    at: PitchLinearCoord,
    #[cube(comptime)]
    map: ThreadMap,
}

impl PatchesLaunch {
    /// The patches of one operand of `problem`, as a sequence of none or one.
    pub(crate) fn of(problem: &Problem, side: Side) -> SequenceArg<Patches> {
        let limbs = if problem.is_in_limbs(side) { LIMBS } else { 1 };
        let channels = problem.operand(side).extent[side.other()];
        let axis = |axis: &problem::Axis| {
            let (lowest, _) = axis.lowest_and_span();
            AxisLaunch {
                extent: axis.extent,
                pixels: axis.pixels,
                by_pixels: axis.pixels,
                by_taps: axis.taps,
                stride: axis.stride,
                lowest: lowest as i32,
                first_tap: (axis.start - lowest) as i32,
                step: axis.step as i32,
            }
        };
        let argument = |patches: &problem::Patches| PatchesLaunch {
            axes: patches.axes.iter().rev().map(axis).collect(),
            pitch: patches.pitch * limbs,
            by_pitch: patches.pitch * limbs,
            channels,
            images: patches.images,
            side,
        };
        problem.patches_of(side).map(argument).into_iter().collect()
    }
}

#[cube]
impl Patches {
    /// Takes `at` apart, whose lines run along the channels. It also says whether the kernel has such a tap.
    fn place(&self, at: PitchLinearCoord) -> (Im2colAt, bool) {
        let (all_taps, channel) = self.by_pitch.div_mod(at.contiguous());
        let mut pixels = at.strided();
        let mut taps = all_taps;
        let mut corner = Sequence::<i32>::new();
        let mut offset = Sequence::<i32>::new();
        #[unroll]
        for index in 0..self.axes.len() {
            let axis = self.axes.index(index);
            let (outer_pixels, pixel) = axis.by_pixels.div_mod(pixels);
            let (outer_taps, tap) = axis.by_taps.div_mod(taps);
            corner.push((pixel * axis.stride) as i32 + axis.lowest);
            offset.push(axis.first_tap + tap as i32 * axis.step);
            pixels = outer_pixels;
            taps = outer_taps;
        }
        (Im2colAt { channel, corner, offset, image: pixels }, taps == 0)
    }

    fn pitch_linear(&self, at: MatrixCoord) -> PitchLinearCoord {
        if comptime![self.side == Side::A] {
            PitchLinearCoord::new(at.column(), at.row())
        } else {
            PitchLinearCoord::new(at.row(), at.column())
        }
    }

    /// Where `at` lies in the image's matrix, and how many channels are left from there. In the padding none is.
    pub fn find(&self, at: PitchLinearCoord) -> (MatrixCoord, usize) {
        self.along(&self.line(at), 0i32)
    }

    /// The line of the image in which `at` lies.
    pub fn line(&self, at: PitchLinearCoord) -> ImageLine {
        let (place, has_tap) = self.place(at);
        let mut is_inside = has_tap && place.image < self.images && place.channel < self.channels;
        let mut line = place.image;
        #[unroll]
        for outer in 1..self.axes.len() {
            let index = comptime![self.axes.len() - outer];
            let extent = self.axes.index(index).extent;
            // A place before the start wraps to one far past the end.
            let position = (place.corner[index] + place.offset[index]) as u32 as usize;
            is_inside = is_inside && position < extent;
            line = line * extent + position;
        }
        let position = place.corner[0usize] + place.offset[0usize];
        ImageLine {
            first: line * self.axes.index(0usize).extent,
            position,
            channel: place.channel,
            is_inside,
        }
    }

    /// The same as [`Self::find`], for the place that is `offset` pixels of the image further along `line`.
    pub fn along(&self, line: &ImageLine, offset: i32) -> (MatrixCoord, usize) {
        let position = (line.position + offset) as u32 as usize;
        let is_inside = line.is_inside && position < self.axes.index(0usize).extent;
        let (pixel, channel) =
            (select(is_inside, line.first + position, 0usize), select(is_inside, line.channel, 0usize));
        let found = if comptime![self.side == Side::A] {
            MatrixCoord::new(pixel, channel)
        } else {
            MatrixCoord::new(channel, pixel)
        };
        (found, select(is_inside, self.channels - channel, 0usize))
    }

    /// How many pixels there are from `pixel` to the end of its line.
    pub fn pixels_left(&self, pixel: usize) -> usize {
        let axis = self.axes.index(0usize);
        let (_, position) = axis.by_pixels.div_mod(pixel);
        axis.pixels - position
    }

    /// The tiles of matrix `batch` of `image`, from `origin` on.
    pub fn tiles<T: Numeric, S: Size, L: Layout<Axes = MatrixAxes>>(
        &self,
        image: &Global,
        batch: Coord<3>,
        origin: MatrixCoord,
        #[comptime] map: ThreadMap,
    ) -> PatchTiles<T, S, L> {
        let patches = Patches {
            axes: self.axes.clone(),
            pitch: self.pitch,
            by_pitch: self.by_pitch,
            channels: self.channels,
            images: self.images,
            side: comptime![self.side],
        };
        let at = self.pitch_linear(origin) + map.origin(UNIT_POS_X as usize);
        PatchTiles::<T, S, L> { patches, image: image.matrix::<T, S, L>(batch), at, map }
    }

    /// What [`AsyncSource::copy`] does.
    pub fn copy(
        &self,
        image: &Global,
        batch: Coord<3>,
        origin: MatrixCoord,
        is_live: bool,
        address: usize,
        #[comptime] copy: TileCopy,
    ) {
        let define!(T) = comptime![image.buffer.dtype.element()];
        let (size, (length, lines)) =
            comptime![(copy.tile.math.element_bytes(), copy.tile.major.along_and_across(copy.tile.extent()))];
        let width = comptime![copy.access_bytes / size];
        let map = comptime![
            ThreadMap::stripmined(PitchLinearCoord::new(length, lines), copy.threads, width)
                .expect("tilings divide evenly")
        ];
        let matrix = image.matrix::<T, Const<1>, RowMajor>(batch);
        let own = map.origin(ptx::fresh_thread_index());
        #[unroll]
        for access in 0..map.accesses() {
            let within = own + comptime![map.displacement(access)];
            let (at, valid) = self.find(self.pitch_linear(origin) + within);
            ptx::copy_async::<AlignedArray<T, Const<1>>>(
                address + staged_offset(copy.tile, within.strided(), within.contiguous() * size),
                matrix.vector(matrix.offset(at)),
                select(is_live, min(valid, width), 0usize) * size,
                copy.access_bytes,
            );
        }
    }

    /// What [`TmaSource::load`] does, with TMA's im2col mode. A box is one tap's channels for a run of pixels.
    pub fn load(&self, tile: &TileLoad, origin: MatrixCoord, stage: &Stage) {
        let (start, to) = tile.own_part(origin, stage);
        let mut row = 0usize;
        loop {
            let (place, _) = self.place(self.pitch_linear(start + MatrixCoord::new(row, 0)));
            tile.issue_patches(&place, to + row * LINE_BYTES, stage.full);
            row += tile.box_rows;
            if row >= tile.rows {
                break;
            }
        }
    }
}

#[cube]
impl<T: Numeric, S: Size, L: Layout<Axes = MatrixAxes>> RegisterSource<T> for PatchTiles<T, S, L> {
    fn fetch(&mut self, fragment: &mut Fragment<T, Access>) {
        let mut registers = fragment.writer();
        #[unroll]
        for access in 0..comptime![self.map.accesses()] {
            let (at, valid) = self.patches.find(self.at + comptime![self.map.displacement(access)]);
            registers.push(self.image.read::<Access>(self.image.offset(at), valid));
        }
        self.at = self.at + self.patches.pitch_linear(MatrixCoord::new(0, 1)) * comptime![self.map.tile()];
    }
}
