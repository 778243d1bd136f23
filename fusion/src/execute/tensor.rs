//! Burn's handles as tensors that its kernels take.

use crate::operation::kerf_dtype;
use burn_cubecl::{CubeBackend, fusion::CubeFusionHandle, kernel::untile, tensor::CubeTensor};
use burn_ir::{BackendIr, TensorHandle};
use cubecl::{server::Handle, std::tensor::copy_into};

pub fn cube_tensor(tensor: &CubeFusionHandle, shape: &[usize]) -> CubeTensor {
    CubeBackend::float_tensor(TensorHandle { handle: tensor.clone(), shape: shape.to_vec().into() })
}

/// Copies the elements of `from` into `to`. Neither is quantized.
pub fn copy(from: &CubeFusionHandle, to: &CubeFusionHandle, shape: &[usize]) {
    let dtype = kerf_dtype(to.dtype).expect("it is not quantized");
    let [source, target] =
        [untile(cube_tensor(from, shape)), cube_tensor(to, shape)].map(CubeTensor::binding);
    copy_into(&to.client, source, target, dtype.into());
}

/// The number of the allocation that `buffer` lies in. A later allocation has a higher one.
pub fn allocation(buffer: &Handle) -> usize {
    buffer.memory.descriptor().id.value
}
