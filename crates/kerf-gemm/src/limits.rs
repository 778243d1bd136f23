//! The largest problem that a [`Gemm`](crate::Gemm) accepts. Past any of these it is refused at once.

/// Axes of a tensor.
pub const RANK: usize = 16;
/// The length of one axis, and the number of matrices in a batch.
pub const EXTENT: usize = (1 << 31) - 1024;
/// In a convolution: a padded spatial axis, a stride, a dilation, and the kernel's taps times its channels.
pub const IMAGE: usize = 1 << 28;
/// Products of a [`GroupedGemm`](crate::GroupedGemm).
pub const GROUP: usize = 16;
/// Operations and leaves of an epilogue.
pub const NODES: usize = 192;
/// Tensors that an epilogue reads.
pub const INPUTS: usize = 8;
/// Tensors that an epilogue writes.
pub const OUTPUTS: usize = 8;
/// Scalars of an epilogue.
pub const SCALARS: usize = 64;
