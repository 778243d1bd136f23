//! The steps on quantized tensors that launch none of Kerf's kernels.

use super::{Run, Slot, mended::quantize_dynamic};
use crate::{failure::Failure, graph::Conversion, program::Step, strides::Map, tensor::cube_tensor};
use burn_backend::ops::QTensorOps;
use burn_cubecl::CubeBackend;
use burn_ir::BackendIr;
use std::panic::{AssertUnwindSafe, catch_unwind};

impl Run<'_> {
    pub(super) fn convert(&mut self, step: &Step, conversion: Conversion) {
        self.send_jobs();
        let (from, buffer) = (&self.slots[step.inputs[0]], &self.program.buffers[step.inputs[0]]);
        let convert = || match (from, conversion) {
            (Slot::Tensor(tensor), Conversion::Dequantize(float)) => {
                let floats = CubeBackend::dequantize(cube_tensor(tensor, &buffer.shape), float.into());
                Slot::Tensor(Box::new(CubeBackend::float_tensor_handle(floats)))
            }
            (Slot::Memory(memory), Conversion::Quantize(float, scheme)) => {
                let rows = Map::dense(&buffer.shape).layout(buffer.dtype, &buffer.shape);
                let floats =
                    cube_tensor(&self.coverage.tensor(memory.clone(), float, rows.strides()), &buffer.shape);
                Slot::Tensor(Box::new(CubeBackend::quantized_tensor_handle(quantize_dynamic(
                    floats, &scheme,
                ))))
            }
            (failed, _) => failed.clone(),
        };
        self.slots[step.outputs[0].buffer] = catch_unwind(AssertUnwindSafe(convert)).unwrap_or_else(|_| {
            Slot::Failed(Failure::new(format!("Burn could not do this: {conversion:?}")))
        });
    }

    pub(super) fn find_scales(&mut self, step: &Step) {
        let input = step.inputs[0];
        self.slots[step.outputs[0].buffer] = match &self.slots[input] {
            Slot::Tensor(tensor) => {
                let scales = cube_tensor(tensor, &self.program.buffers[input].shape).scales();
                Slot::Memory(scales.expect("the program was made for a quantized input").handle)
            }
            failed => failed.clone(),
        };
    }
}
