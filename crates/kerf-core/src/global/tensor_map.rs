//! Tensors that TMA moves, a box at a time.

use super::{batch::MatrixBatch, im2col::Im2col, io::declare_last_buffer, matrices::WIDEST_ACCESS};
use crate::{Dims, Major};
use cubecl::{
    ir::{ElemType, FloatKind, attributes::BufferIOAttr},
    prelude::*,
    server::Handle,
};
use kerf_layout::{Coord, MatrixCoord, Swizzle};

/// One slab of a batch of matrices, behind a tensor map.
#[derive(CubeType)]
pub struct Mapped {
    /// The element type is in the map itself, not in this type.
    pub map: TensorMap<u8, Tiled>,
    /// One for each batch axis along which it varies, and zero for each along which it is broadcast.
    pub moves: Coord<3>,
}

pub struct MappedLaunch {
    map: TensorMapArg<Tiled>,
    moves: Coord<3>,
    io: BufferIOAttr,
}

impl LaunchArg for Mapped {
    type RuntimeArg = MappedLaunch;
    type CompilationArg = BufferIOAttr;

    fn register(mapped: MappedLaunch, launcher: &mut KernelLauncher) -> BufferIOAttr {
        TensorMap::<u8, Tiled>::register(mapped.map, launcher);
        Coord::<3>::register(mapped.moves, launcher);
        mapped.io
    }

    fn expand(&io: &BufferIOAttr, builder: &mut KernelBuilder) -> MappedExpand {
        let map = <TensorMap<u8, Tiled> as LaunchArg>::expand(&(), builder);
        declare_last_buffer(builder, io);
        MappedExpand { map, moves: <Coord<3> as LaunchArg>::expand(&(), builder) }
    }
}

/// All of a tensor map but its buffer.
pub struct MappedSpec<'a> {
    element: ElemType,
    tensor: MatrixBatch<'a>,
    /// Three batch axes, the lines, and the elements of a line. For patches: the images, space and the channels.
    shape: Dims,
    strides: Dims,
    format: TensorMapFormat,
    /// How far a box steps along each axis, unless that is 1 everywhere.
    steps: Option<Dims>,
    swizzle: TensorMapSwizzle,
    moves: Coord<3>,
}

impl<'a> MappedSpec<'a> {
    /// `tensor` in boxes of `extent`. The lines of `major` must be [wide](super::Matrices::is_wide).
    ///
    /// A box that is longer than the swizzle's lines is a stack of panels. The outermost axis of the map then
    /// counts panels, so the batch may not use it, and the tensor's lines must be whole panels.
    pub fn new(tensor: MatrixBatch<'a>, major: Major, extent: MatrixCoord, swizzle: Swizzle) -> Self {
        let dtype = tensor.matrices.dtype;
        let (length, lines) = major.along_and_across(tensor.extent);
        let (box_length, box_lines) = major.along_and_across(extent);
        let (batch, batch_strides) = (tensor.slabs.extent(), tensor.batch_strides());
        let moves: Coord<3> = std::array::from_fn(|axis| usize::from(batch_strides[axis] != 0)).into();
        let extent_along = |axis: usize| if moves[axis] == 1 { batch[axis] } else { 1 };
        let mut shape = [extent_along(0), extent_along(1), extent_along(2), lines, length];
        // An axis of length 1 is never stepped along, but needs a stride that TMA accepts.
        let valid = |stride: usize| if stride == 0 { length.next_multiple_of(WIDEST_ACCESS) } else { stride };
        let pitch = major.along_and_across(tensor.matrices.strides).1;
        let mut strides =
            [valid(batch_strides[0]), valid(batch_strides[1]), valid(batch_strides[2]), valid(pitch), 1];
        let panel = swizzle.line_bytes() / dtype.size();
        if box_length > panel {
            assert!(moves[0] == 0 && length.is_multiple_of(panel), "these panels cannot be stacked");
            (shape[0], strides[0], shape[4]) = (length / panel, panel, panel);
        }
        Self {
            element: dtype.into(),
            tensor,
            shape: shape.into(),
            strides: strides.into(),
            format: TensorMapFormat::Tiled(TiledArgs {
                tile_size: [box_length / panel, 1, 1, box_lines, panel].into(),
            }),
            steps: None,
            swizzle: match swizzle.line_bytes() {
                32 => TensorMapSwizzle::B32,
                64 => TensorMapSwizzle::B64,
                _ => TensorMapSwizzle::B128,
            },
            moves,
        }
    }

    /// The same for the patches of one matrix, whose lines are the pixels of images. A box is one swizzled line wide.
    pub fn of_patches(self, im2col: &Im2col, (channels, pixels): (usize, usize)) -> Self {
        let axes = || im2col.axes.iter();
        let shape: Dims = [im2col.images]
            .into_iter()
            .chain(axes().map(|axis| axis.extent))
            .chain([self.shape[4]])
            .collect();
        let last = shape.len() - 1;
        let stride = |axis: usize| self.strides[3] * shape[axis + 1..last].iter().product::<usize>();
        Self {
            strides: (0..last).map(stride).chain([1]).collect(),
            shape,
            format: TensorMapFormat::Im2col(Im2colArgs {
                pixel_box_lower_corner: axes().map(|axis| axis.lower as i32).collect(),
                pixel_box_upper_corner: axes().map(|axis| axis.upper as i32).collect(),
                channels_per_pixel: channels as u32,
                pixels_per_column: pixels as u32,
            }),
            steps: Some([1].into_iter().chain(axes().map(|axis| axis.stride)).chain([1]).collect()),
            ..self
        }
    }

    /// Has TMA round f32 as it loads.
    pub fn rounding_to_tf32(self) -> Self {
        Self { element: ElemType::Float(FloatKind::TF32), ..self }
    }

    pub fn readable(&self, handle: &Handle, slab: usize) -> MappedLaunch {
        let handle = handle.clone().offset_start((self.tensor.start(slab) * self.element.size()) as u64);
        // SAFETY: these are the axes of a layout that the launch checked against the handle's size.
        let tensor =
            unsafe { TensorArg::from_raw_parts(handle, self.strides[..].into(), self.shape[..].into()) };
        // A kernel sees no difference between the kinds of map, so the format is set afterwards.
        let mut map = TensorMapArg::new(TiledArgs { tile_size: [0; 0].into() }, tensor, self.element);
        map.metadata.format = self.format.clone();
        self.steps.iter().for_each(|steps| map.metadata.elem_stride = steps[..].into());
        let map = map.with_swizzle(self.swizzle).with_prefetch(TensorMapPrefetch::B128);
        MappedLaunch { map, moves: self.moves, io: BufferIOAttr::ReadOnly }
    }

    pub fn writable(&self, handle: &Handle, slab: usize) -> MappedLaunch {
        MappedLaunch { io: BufferIOAttr::WriteOnly, ..self.readable(handle, slab) }
    }
}
