//! `kerf-layout`, on the host and in a kernel.

use cubecl::prelude::*;
use kerf_layout::{
    AlignedArray, Axes, ColumnMajor, Coord, Fragment, FragmentConstIterator, FragmentIterator, Layout,
    LayoutExpand, MatrixAxes, MatrixCoord, PitchLinear, PitchLinearAxes, PitchLinearCoord,
    PredicatedTileIterator, RegularTileIterator, RowMajor, Swizzle, TensorRef, ThreadMap,
};

/// A user's own axes, and a user's own layout.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum ImageAxes {}

impl Axes for ImageAxes {}

#[derive(CubeType, Clone, Copy)]
#[expand(derive(Clone, Copy))]
struct Image {
    lines: PitchLinear,
}

#[cube]
impl Layout for Image {
    type Axes = ImageAxes;

    fn with_strides(strides: Coord<2, ImageAxes>) -> Self {
        Image { lines: PitchLinear::with_strides(Image::to_pitch_linear(strides)) }
    }

    fn to_pitch_linear(coord: Coord<2, ImageAxes>) -> PitchLinearCoord {
        PitchLinearCoord::new(coord[0], coord[1])
    }

    fn pitch_linear(&self) -> PitchLinear {
        self.lines
    }

    fn offset(&self, coord: Coord<2, ImageAxes>) -> usize {
        self.lines.offset(Image::to_pitch_linear(coord))
    }
}

#[test]
fn the_arithmetic_runs_on_the_host() {
    let (at, extent): (MatrixCoord, Coord<2, MatrixAxes>) = (MatrixCoord::new(3, 2), [4, 6].into());
    assert_eq!([at.row(), at.column(), at[0], at.dot(extent), extent.count()], [3, 2, 3, 24, 24]);
    assert_eq!(((at + extent) * at - at) / at, MatrixCoord::new(6, 7));
    assert!(
        at.within(extent) && at.clamp(extent, extent) == extent && Coord::<3>::new(2, 3, 4).count() == 24
    );

    let line: Coord<2, PitchLinearAxes> = RowMajor::to_pitch_linear(at);
    assert_eq!((line.contiguous(), line.strided()), (2, 3));
    assert_eq!([RowMajor::new(10).offset(at), ColumnMajor::new(10).offset(at)], [32, 23]);
    assert_eq!([PitchLinear::new(10).offset(line), RowMajor::new(10).pitch_linear().offset(line)], [32; 2]);
    assert_eq!(RowMajor::with_strides(MatrixCoord::new(10, 2)).offset(at), 34);
    assert_eq!(Image::with_strides([1, 10].into()).offset([3, 2].into()), 23);

    let map = ThreadMap::stripmined(PitchLinearCoord::new(16, 32), 64, 4).unwrap();
    assert_eq!((map.elements_per_access(), map.accesses()), (4, 2));
    let coords = [map.tile(), map.delta(), map.iterations(), map.origin(5), map.displacement(1)];
    assert_eq!(coords, [[16, 32], [16, 16], [1, 2], [4, 1], [0, 16]].map(PitchLinearCoord::from));

    assert_eq!((Swizzle::for_line(128), Swizzle::for_line(48)), (Some(Swizzle::B128), None));
    assert_eq!((Swizzle::B128.line_bytes(), Swizzle::B128.offset(1, 0)), (128, 144));
}

type One = Const<1>;

/// Two threads move tiles of 2 x 2 from a matrix of 3 x 3 to one of 4 x 4, in every way that there is.
#[cube(launch_unchecked)]
fn copy(
    source: &[AlignedArray<f32, One>],
    target: &mut [AlignedArray<f32, One>],
    extent: MatrixCoord,
    #[comptime] map: ThreadMap,
) {
    let thread = UNIT_POS_X as usize;
    let corner = MatrixCoord::new(0, 0);
    let matrix = TensorRef::<f32, One, RowMajor>::new(source, 0usize, RowMajor::new(3usize));
    let mut ragged = PredicatedTileIterator::<f32, One, RowMajor>::new(matrix, extent, corner, thread, map);
    let matrix = TensorRef::<f32, One, RowMajor>::new(&*target, 0usize, RowMajor::new(4usize));
    let mut whole = RegularTileIterator::<f32, One, RowMajor>::new(matrix, corner, thread, map);
    let mut fragment = Fragment::<f32, One>::new(map.iterations());

    // The top left tile is copied. The top right one hangs over the edge.
    ragged.load::<One>(&mut fragment);
    whole.store::<f32, One>(&fragment);
    ragged.add_tile_offset(MatrixCoord::new(0, 1));
    whole.add_tile_offset(MatrixCoord::new(0, 1));
    ragged.load::<One>(&mut fragment);
    whole.store::<f32, One>(&fragment);

    // The bottom left tile is made of the top right one, element by element.
    whole.load::<One>(&mut fragment);
    let reader: FragmentConstIterator<f32, One> = fragment.reader();
    let sum = reader.get(0usize) + reader.at(0usize, 1usize);
    fragment.clear();
    let mut writer: FragmentIterator<f32, One> = fragment.writer();
    writer.set(0usize, sum + *ragged.source(0usize));
    writer.set_at(
        0usize,
        1usize,
        writer.at(0usize, 1usize) + AlignedArray::<f32, One>::cast_from(ragged.valid(1usize)),
    );
    whole.add_element_offset(6usize);
    whole.store::<f32, One>(&fragment);

    // Of the bottom right tile, the first row is written through an edge, and the second directly.
    let matrix = TensorRef::<f32, One, RowMajor>::new(&*target, 0usize, RowMajor::new(4usize));
    let origin = MatrixCoord::new(2, 2);
    let mut clipped = PredicatedTileIterator::<f32, One, RowMajor>::new(
        matrix,
        MatrixCoord::new(3, 4),
        origin,
        thread,
        map,
    );
    clipped.store::<One>(&fragment);
    let mut matrix = TensorRef::<f32, One, RowMajor>::new(&*target, 0usize, RowMajor::new(4usize));
    let from = whole.access(0usize) - matrix.distance(PitchLinearCoord::new(0, 2));
    let to = matrix.offset(MatrixCoord::new(3, 2)) + map.origin(thread).contiguous();
    let swizzled = AlignedArray::<f32, One>::cast_from(comptime![Swizzle::B128].offset(thread, 0usize));
    let value = matrix.read::<One>(from, 1usize) + *matrix.vector(from) + swizzled;
    matrix.write::<One>(to, 1usize, value);
}

#[test]
fn tiles_move_in_a_kernel() {
    let _turn = crate::harness::take_turn();
    let client = cubecl::Device::wgpu(Default::default()).unwrap().client();
    let source = client.create_from_slice(f32::as_bytes(&[1., 2., 3., 4., 5., 6., 7., 8., 9.]));
    let target = client.create_from_slice(f32::as_bytes(&[-1.0; 16]));
    let map = ThreadMap::stripmined(PitchLinearCoord::new(2, 2), 2, 1).unwrap();
    // SAFETY: those are the buffers' lengths, and the kernel stays inside them.
    unsafe {
        let (from, to) =
            (BufferArg::from_raw_parts(source, 9), BufferArg::from_raw_parts(target.clone(), 16));
        let (blocks, threads) = (CubeCount::Static(1, 1, 1), CubeDim::new_1d(2));
        copy::launch_unchecked(&client, blocks, threads, from, to, MatrixCoord::new(3, 3), map);
    }
    let expected = [[1., 2., 3., 0.], [4., 5., 6., 0.], [12., 4., 12., 4.], [1., 0., 2., 148.]];
    assert_eq!(f32::from_bytes(&client.read_one(target).unwrap()), expected.as_flattened());
}
