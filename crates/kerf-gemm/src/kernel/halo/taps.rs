//! Forward, and the input's gradient: each result is a sum over taps.

use super::{
    HaloCode, RUN,
    tile::{Source, Tiles},
};
use crate::{schedule::Place, store::direct::Destination};
use cubecl::prelude::*;
use kerf_core::{
    global::Global,
    thread::{ACCESS, Access, widen},
};
use kerf_layout::{AlignedArray, ColumnMajor, Coord, MatrixCoord, RowMajor};

#[derive(CubeType, CubeLaunch)]
pub struct Arguments {
    pub image: Source,
    /// Channels by taps.
    pub weights: Global,
    /// Within a group: along the channels of the result, and those of the image.
    pub group_strides: MatrixCoord,
    pub tiles: Tiles,
    pub destination: Destination,
    /// The blocks along the channels, and those that all tiles have.
    pub channel_blocks: usize,
    pub blocks: usize,
    /// The lines and the columns of the result, of a tile, and of the kernel.
    pub result: MatrixCoord,
    pub tile: MatrixCoord,
    pub taps: MatrixCoord,
    /// 1 if the taps are taken in reverse.
    pub reversal: usize,
    /// The staged lines of an image, and the lines from one result to the next.
    pub staged_lines: usize,
    pub stride: usize,
    /// The lines from one of the source's to the next, and a number that makes the tile's first a multiple of that.
    pub spread: usize,
    pub phase: usize,
}

#[cube]
pub fn sum_taps(arguments: &Arguments, #[comptime] code: HaloCode) {
    let define!(T) = comptime![arguments.image.global.buffer.dtype.element()];
    let size!(N) = comptime![code.width];
    let mut image = Shared::<[AlignedArray<T, N>]>::new_slice(comptime![code.room[0]]);
    let mut weights = Shared::<[AlignedArray<f32, Access>]>::new_slice(comptime![code.room[1]]);
    let tiles = &arguments.tiles;
    let (slot, vector) = (UNIT_POS_X as usize / tiles.across, UNIT_POS_X as usize % tiles.across);

    for block in range_stepped(CUBE_POS_X as usize, arguments.blocks, CUBE_COUNT_X as usize) {
        let place = tiles.place(block / arguments.channel_blocks);
        let first_channel = block % arguments.channel_blocks * tiles.across * code.width;
        arguments.stage_weights(&mut weights, first_channel, code);
        tiles.fill::<T, N, RowMajor>(&arguments.image, &mut image, place, first_channel, code, false);
        sync_cube();

        let channel = first_channel + vector * code.width;
        let items = select(slot < tiles.slots && channel < tiles.channels, tiles.items, 0usize);
        for item in range_stepped(slot, items, tiles.slots) {
            let item = tiles.item(item);
            let number = place[0] * tiles.tile_images + item[0];
            let at = MatrixCoord::new(place[1], place[2]) * arguments.tile
                + MatrixCoord::new(item[1], item[2] * RUN);
            if number < tiles.images && at.within(arguments.result) {
                let sums = arguments.multiply::<T, N>(&image, &weights, item, at.row(), vector, code);
                let first =
                    (number * arguments.result.row() + at.row()) * arguments.result.column() + at.column();
                let place = Place {
                    batch: Coord::<3>::new(0usize, 0usize, 0usize),
                    origin: MatrixCoord::new(first, channel),
                };
                #[unroll]
                for pixel in 0..RUN {
                    if at.column() + pixel < arguments.result.column() {
                        arguments.destination.finish::<f32, N>(
                            &place,
                            MatrixCoord::new(pixel, 0),
                            sums[pixel],
                        );
                    }
                }
            }
        }
        sync_cube();
    }
}

#[cube]
impl Arguments {
    /// The weights are read as they lie, and staged as f32 by taps, by the channels of a group, by the parts of a vector and by vectors.
    fn stage_weights(
        &self,
        stage: &mut Shared<[AlignedArray<f32, Access>]>,
        first_channel: usize,
        #[comptime] code: HaloCode,
    ) {
        let define!(T) = comptime![self.weights.buffer.dtype.element()];
        let matrix = self.weights.matrix::<T, Const<1>, ColumnMajor>(Coord::<3>::new(0usize, 0usize, 0usize));
        let (parts, across, taps) = (comptime![code.width / ACCESS], self.tiles.across, self.taps.count());
        for index in range_stepped(UNIT_POS_X as usize, taps * code.group * parts * across, code.threads) {
            let (term, part) = (index / across / parts, index / across % parts);
            let (tap, other) = (term / code.group, term % code.group);
            let tap = select(self.reversal == 1, taps - 1 - tap, tap);
            let first = first_channel + index % across * code.width + part * ACCESS;
            let mut factors = AlignedArray::<f32, Access>::empty();
            #[unroll]
            for element in 0..ACCESS {
                // No result is stored past the last channel.
                let channel = min(first + element, self.tiles.channels - 1);
                let own = channel % code.group;
                let within = MatrixCoord::new(own, other).dot(self.group_strides);
                let weight = matrix.vector(matrix.offset(MatrixCoord::new(channel - own, tap)) + within);
                factors.insert(element, f32::cast_from(weight.extract(0usize)));
            }
            stage[index] = factors;
        }
    }

    /// The sums of an item, which lies in this `line` of the result.
    fn multiply<T: Scalar, N: Size>(
        &self,
        image: &Shared<[AlignedArray<T, N>]>,
        weights: &Shared<[AlignedArray<f32, Access>]>,
        item: Coord<3>,
        line: usize,
        vector: usize,
        #[comptime] code: HaloCode,
    ) -> Array<AlignedArray<f32, N>> {
        let mut sums = Array::<AlignedArray<f32, N>>::new(RUN);
        #[unroll]
        for pixel in 0..RUN {
            sums[pixel] = AlignedArray::<f32, N>::cast_from(0u32);
        }
        let (across, whole) = (self.tiles.across, self.taps.column() - code.rest);
        let corner = (item[0] * self.staged_lines + item[1] * self.stride) * self.image.pitch
            + item[2] * comptime![RUN * code.stride] * across
            + vector;
        // The lines between those of a spread source are all zeros.
        let first = if comptime![code.is_spread] {
            self.spread - 1 - (line + self.phase) % self.spread
        } else {
            0usize.runtime()
        };
        for row in range_stepped(first, self.taps.row(), self.spread) {
            let (pixels, taps) = (corner + row * self.image.pitch, row * self.taps.column());
            for tap in range_stepped(0usize, whole, code.taps) {
                self.run::<T, N>(
                    &mut sums,
                    image,
                    weights,
                    pixels + tap * across,
                    taps + tap,
                    vector,
                    code.taps,
                    code,
                );
            }
            if comptime![code.rest > 0] {
                self.run::<T, N>(
                    &mut sums,
                    image,
                    weights,
                    pixels + whole * across,
                    taps + whole,
                    vector,
                    code.rest,
                    code,
                );
            }
        }
        sums
    }

    /// Adds the products of `taps` taps, from number `first_tap` on, with the image from vector `first` on.
    #[expect(clippy::too_many_arguments)]
    fn run<T: Scalar, N: Size>(
        &self,
        sums: &mut Array<AlignedArray<f32, N>>,
        image: &Shared<[AlignedArray<T, N>]>,
        weights: &Shared<[AlignedArray<f32, Access>]>,
        first: usize,
        first_tap: usize,
        vector: usize,
        #[comptime] taps: usize,
        #[comptime] code: HaloCode,
    ) {
        let (parts, across) = (comptime![code.width / ACCESS], self.tiles.across);
        #[unroll]
        for other in 0..code.group {
            let mut factors = Sequence::<AlignedArray<f32, N>>::new();
            #[unroll]
            for tap in 0..taps {
                let mut factor = AlignedArray::<f32, N>::empty();
                #[unroll]
                for part in 0..parts {
                    let staged =
                        weights[(((first_tap + tap) * code.group + other) * parts + part) * across + vector];
                    #[unroll]
                    for element in 0..ACCESS {
                        factor.insert(part * ACCESS + element, staged.extract(element));
                    }
                }
                factors.push(factor);
            }
            #[unroll]
            for place in 0..comptime![code.reach(taps)] {
                let all = widen::<T, f32, N>(
                    image[first + place * across],
                    comptime![self.image.global.buffer.dtype],
                );
                let mut x = AlignedArray::<f32, N>::empty();
                #[unroll]
                for channel in 0..code.width {
                    x.insert(channel, all.extract(comptime![channel - channel % code.group + other]));
                }
                #[unroll]
                for meeting in 0..comptime![code.meetings(place, taps).len()] {
                    let meeting = comptime![code.meetings(place, taps)[meeting]];
                    sums[comptime![meeting[0]]] += x * factors[comptime![meeting[1]]];
                }
            }
        }
    }
}
