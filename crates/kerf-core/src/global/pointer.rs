//! Tensors that a kernel reaches by pointer.

use super::{batch::MatrixBatch, io::declare_last_buffer, matrices::WIDEST_ACCESS};
use crate::DType;
use cubecl::{ir::attributes::BufferIOAttr, prelude::*, server::Handle};
use kerf_layout::{AlignedArray, Coord, Layout, MatrixAxes, MatrixCoord, TensorRef};

define_scalar!(Stored);
define_size!(Width);

/// A buffer whose element type and vector width are compile-time values, not Rust types, so that a
/// kernel can have any number of different ones.
#[derive(CubeType)]
pub struct Buffer {
    data: Box<[AlignedArray<Stored, Width>]>,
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
    type CompilationArg = (DType, usize, BufferIOAttr);

    fn register(buffer: BufferLaunch, launcher: &mut KernelLauncher) -> Self::CompilationArg {
        let vector_bytes = buffer.dtype.size() * buffer.width;
        let length = buffer.handle.size_in_used() as usize / vector_bytes;
        let io = if buffer.writable { BufferIOAttr::ReadWrite } else { BufferIOAttr::ReadOnly };
        launcher.declare_io(io);
        // SAFETY: the length is the handle's own.
        launcher.register_buffer(unsafe { BufferArg::from_raw_parts(buffer.handle, length) }, vector_bytes);
        (buffer.dtype, buffer.width, io)
    }

    fn expand(&(dtype, width, io): &Self::CompilationArg, builder: &mut KernelBuilder) -> BufferExpand {
        builder.scope.register_type::<Stored>(dtype.into());
        builder.scope.register_size::<Width>(width);
        let data =
            <Box<[AlignedArray<Stored, Width>]>>::expand(&BufferCompilationArg { inplace: None }, builder);
        declare_last_buffer(builder, io);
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
        TensorRef::<T, S, L>::new(
            unsafe { self.data.downcast_unchecked::<AlignedArray<T, S>>() },
            start,
            layout,
        )
    }
}

/// One slab of a batch of matrices.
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

impl MatrixBatch<'_> {
    /// One slab of it in `handle`, accessed `width` elements at a time.
    pub fn bind(&self, handle: &Handle, slab: usize, width: usize, writable: bool) -> GlobalLaunch {
        let buffer = BufferLaunch { handle: handle.clone(), dtype: self.matrices.dtype, width, writable };
        let (batch_strides, strides) = (self.batch_strides(), self.matrices.strides);
        GlobalLaunch { buffer, offset: self.start(slab), batch_strides, strides }
    }
}

/// Every buffer that a kernel on `client` gets must start at a multiple of this many bytes.
pub fn alignment(client: &Client) -> usize {
    if client.name() == "cuda" { WIDEST_ACCESS } else { client.properties().memory.alignment as usize }
}
