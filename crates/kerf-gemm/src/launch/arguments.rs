//! Tensors as kernel arguments: by pointer ([`Global`]) or by tensor map ([`Boxes`]).

use crate::{
    DType,
    problem::{Major, Matrices, Slabs},
};
use cubecl::{
    ir::{ElemType, FloatKind, attributes::BufferIOAttr},
    prelude::*,
    server::Handle,
};
use kerf_layout::{Coord, Layout, MatrixAxes, MatrixCoord, Swizzle, TensorRef};

define_scalar!(Stored);
define_size!(Width);

/// A buffer whose element type and vector width are compile-time values, not Rust types, so that an
/// epilogue can have any number of different ones.
#[derive(CubeType)]
pub struct Buffer {
    data: Box<[Vector<Stored, Width>]>,
    #[cube(comptime)]
    pub dtype: DType,
    #[cube(comptime)]
    pub width: usize,
}

pub struct BufferLaunch {
    pub handle: Handle,
    pub dtype: DType,
    pub width: usize,
    pub writable: bool,
}

impl LaunchArg for Buffer {
    type RuntimeArg = BufferLaunch;
    type CompilationArg = (DType, usize);

    fn register(buffer: BufferLaunch, launcher: &mut KernelLauncher) -> (DType, usize) {
        let vector_bytes = buffer.dtype.size() * buffer.width;
        let length = buffer.handle.size_in_used() as usize / vector_bytes;
        launcher.declare_io(if buffer.writable { BufferIOAttr::ReadWrite } else { BufferIOAttr::ReadOnly });
        // SAFETY: the length is the handle's own.
        launcher.register_buffer(unsafe { BufferArg::from_raw_parts(buffer.handle, length) }, vector_bytes);
        (buffer.dtype, buffer.width)
    }

    fn expand(&(dtype, width): &(DType, usize), builder: &mut KernelBuilder) -> BufferExpand {
        builder.scope.register_type::<Stored>(dtype.into());
        builder.scope.register_size::<Width>(width);
        let data = <Box<[Vector<Stored, Width>]>>::expand(&BufferCompilationArg { inplace: None }, builder);
        BufferExpand { data, dtype, width }
    }
}

#[cube]
impl Buffer {
    /// The tensor at element `start`. `T` and `S` must be the buffer's type and width.
    pub fn tensor<T: Scalar, S: Size, L: Layout>(&self, start: usize, layout: L) -> TensorRef<T, S, L> {
        let size = S::value().comptime();
        comptime![assert_eq!(size, self.width, "a buffer is read at its own width")];
        // SAFETY: this only renames the type that the buffer was declared with.
        TensorRef::<T, S, L>::new(unsafe { self.data.downcast_unchecked::<Vector<T, S>>() }, start, layout)
    }
}

/// A batch of matrices in global memory.
#[derive(CubeType, CubeLaunch)]
pub struct Global {
    pub buffer: Buffer,
    offset: usize,
    batch_strides: Coord<3>,
    strides: MatrixCoord,
}

#[cube]
impl Global {
    /// One matrix, walked along the lines of `L` whatever its strides are.
    pub fn matrix<T: Scalar, S: Size, L: Layout<Axes = MatrixAxes>>(
        &self,
        batch: Coord<3>,
    ) -> TensorRef<T, S, L> {
        self.buffer
            .tensor::<T, S, L>(self.offset + batch.dot(self.batch_strides), L::with_strides(self.strides))
    }
}

/// A batch of matrices that TMA moves a box at a time.
#[derive(CubeType, CubeLaunch)]
pub struct Boxes {
    /// The element type is in the map itself, not in this type.
    pub map: TensorMap<u8, Tiled>,
    /// One for each batch axis along which it varies, and zero for each along which it is broadcast.
    pub moves: Coord<3>,
}

/// One slab of a tensor, with its buffer.
#[derive(Clone, Copy)]
pub struct Bound<'a> {
    pub handle: &'a Handle,
    pub matrices: &'a Matrices,
    pub extent: MatrixCoord,
    pub slabs: Slabs<'a>,
    pub slab: usize,
}

impl Bound<'_> {
    pub fn has_vectors(&self, major: Major, width: usize) -> bool {
        self.matrices.has_vectors(major, self.extent, width)
    }

    pub fn is_huge(&self) -> bool {
        self.handle.size_in_used() / self.matrices.dtype.size() as u64 > u32::MAX.into()
    }

    pub fn readable(&self, width: usize) -> GlobalLaunch {
        GlobalLaunch {
            buffer: BufferLaunch {
                handle: self.handle.clone(),
                dtype: self.matrices.dtype,
                width,
                writable: false,
            },
            offset: self.slabs.offset(self.matrices, self.slab),
            batch_strides: self.slabs.strides(self.matrices),
            strides: self.matrices.strides,
        }
    }

    pub fn writable(&self, width: usize) -> GlobalLaunch {
        let mut global = self.readable(width);
        global.buffer.writable = true;
        global
    }

    /// A tensor map whose boxes have `extent`. The lines of `major` must be [wide](Matrices::is_wide).
    /// With `to_tf32`, TMA rounds f32 as it loads.
    ///
    /// A box that is longer than the swizzle's lines is a stack of panels. The outermost axis of the map then
    /// counts panels, so the batch may not use it, and the tensor's lines must be whole panels.
    pub fn boxes(&self, major: Major, extent: MatrixCoord, swizzle: Swizzle, to_tf32: bool) -> BoxesLaunch {
        let dtype = self.matrices.dtype;
        let (length, lines) = major.along_and_across(self.extent);
        let (box_length, box_lines) = major.along_and_across(extent);
        let (batch, batch_strides) = (self.slabs.extent(), self.slabs.strides(self.matrices));
        let moves: Coord<3> = std::array::from_fn(|axis| usize::from(batch_strides[axis] != 0)).into();
        let extent_along = |axis: usize| if moves[axis] == 1 { batch[axis] } else { 1 };
        let mut shape = [extent_along(0), extent_along(1), extent_along(2), lines, length];
        // An axis of length 1 is never stepped along, but needs a stride that TMA accepts.
        let valid = |stride: usize| if stride == 0 { length.next_multiple_of(16) } else { stride };
        let pitch = major.along_and_across(self.matrices.strides).1;
        let mut strides =
            [valid(batch_strides[0]), valid(batch_strides[1]), valid(batch_strides[2]), valid(pitch), 1];
        let panel = swizzle.line_bytes() / dtype.size();
        if box_length > panel {
            assert!(moves[0] == 0 && length.is_multiple_of(panel), "these panels cannot be stacked");
            (shape[0], strides[0], shape[4]) = (length / panel, panel, panel);
        }

        let handle = self
            .handle
            .clone()
            .offset_start((self.slabs.offset(self.matrices, self.slab) * dtype.size()) as u64);
        // SAFETY: these are the axes of a layout that was checked against the handle's size.
        let tensor = unsafe { TensorArg::from_raw_parts(handle, strides.into(), shape.into()) };
        let element = if to_tf32 { ElemType::Float(FloatKind::TF32) } else { dtype.into() };
        let swizzle = match swizzle.line_bytes() {
            32 => TensorMapSwizzle::B32,
            64 => TensorMapSwizzle::B64,
            _ => TensorMapSwizzle::B128,
        };
        let map = TensorMapArg::new(
            TiledArgs { tile_size: [box_length / panel, 1, 1, box_lines, panel].into() },
            tensor,
            element,
        );
        BoxesLaunch { map: map.with_swizzle(swizzle).with_prefetch(TensorMapPrefetch::B128), moves }
    }
}
