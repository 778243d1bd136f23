//! Burn's handles as tensors that its kernels take.

use crate::operation::kerf_dtype;
use burn_cubecl::{CubeBackend, fusion::CubeFusionHandle, kernel::untile, tensor::CubeTensor};
use burn_ir::{BackendIr, TensorHandle};
use cubecl::{server::Handle, std::tensor::copy_into};
use std::cmp::Reverse;

pub fn cube_tensor(tensor: &CubeFusionHandle, shape: &[usize]) -> CubeTensor {
    CubeBackend::float_tensor(TensorHandle { handle: tensor.clone(), shape: shape.to_vec().into() })
}

/// Copies the elements of `from` into `to`. Neither is quantized.
pub fn copy(from: &CubeFusionHandle, to: &CubeFusionHandle, shape: &[usize]) {
    let dtype = kerf_dtype(to.dtype).expect("it is not quantized");
    // CubeCL writes each run of the last axis as if it were contiguous. So the axes go in the order of the target's memory,
    // and one of length 1 follows them unless the last has stride 1.
    let mut axes = Vec::from_iter((0..shape.len()).filter(|&axis| shape[axis] != 1));
    axes.sort_by_key(|&axis| Reverse(to.strides[axis]));
    let extra = axes.last().is_none_or(|&last| to.strides[last] != 1).then_some(1);
    let in_order = |sizes: &[usize]| Vec::from_iter(axes.iter().map(|&axis| sizes[axis]).chain(extra));
    let [source, target] = [untile(cube_tensor(from, shape)), cube_tensor(to, shape)].map(|tensor| {
        let mut binding = tensor.binding();
        (binding.shape, binding.strides) = (in_order(shape).into(), in_order(&binding.strides)[..].into());
        binding
    });
    copy_into(&to.client, source, target, dtype.into());
}

/// The number of the allocation that `buffer` lies in. A later allocation has a higher one.
pub fn allocation(buffer: &Handle) -> usize {
    buffer.memory.descriptor().id.value
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixture::test_device;
    use burn_std::DType;
    use cubecl::CubeElement;

    /// A thread copies several elements only in a large tensor.
    #[test]
    fn a_large_copy_keeps_to_the_targets_strides() {
        let (device, side) = (test_device(|_| ()), 1024);
        let numbers = Vec::from_iter((0..side * side).map(|index| index as f32));
        let from =
            device.tensor(device.client.create_from_slice(f32::as_bytes(&numbers)), DType::F32, &[side, 1]);
        for strides in [[1, side], [2 * side, 2]] {
            let to = device.tensor(device.client.empty(2 * size_of_val(&numbers[..])), DType::F32, &strides);
            copy(&from, &to, &[side, side]);
            let bytes = device.client.read_one(to.handle).unwrap();
            let at =
                |index: usize| f32::from_bytes(&bytes)[index / side * strides[0] + index % side * strides[1]];
            assert!((0..side * side).all(|index| at(index) == numbers[index]), "{strides:?}");
        }
    }
}
