//! The steps on quantized tensors that launch none of Kerf's kernels.

use super::{failure::Failure, mended::quantize_dynamic, run::Run, slot::Slot, tensor::cube_tensor};
use crate::import::BurnsWork;
use burn_backend::ops::QTensorOps;
use burn_cubecl::CubeBackend;
use burn_ir::BackendIr;
use kerf_compiler::program::Step;
use kerf_core::TensorLayout;
use std::panic::{AssertUnwindSafe, catch_unwind};

impl Run<'_> {
    pub(super) fn convert(&mut self, step: &Step, conversion: &BurnsWork) {
        self.send_jobs();
        let (from, shape) = (&self.slots[step.inputs[0]], &self.executable.shape(step.inputs[0]));
        let dtype = self.executable.program().buffers[step.inputs[0]].dtype;
        let convert = || match (from, conversion) {
            (Slot::Tensor(tensor), &BurnsWork::Dequantize(float)) => {
                let floats = CubeBackend::dequantize(cube_tensor(tensor, shape), float.into());
                Slot::Tensor(Box::new(CubeBackend::float_tensor_handle(floats)))
            }
            (Slot::Memory(memory), &BurnsWork::Quantize(float, scheme)) => {
                let rows = TensorLayout::new(dtype, shape);
                let floats = cube_tensor(&self.device.tensor(memory.clone(), float, rows.strides()), shape);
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

    pub(super) fn unpack(&mut self, step: &Step) {
        let (input, [words, scales]) = (step.inputs[0], [0, 1].map(|output| step.outputs[output].buffer));
        self.slots[words] = self.slots[input].clone();
        self.slots[scales] = match &self.slots[input] {
            Slot::Tensor(tensor) => {
                let scales = cube_tensor(tensor, &self.executable.shape(input)).scales();
                Slot::Memory(scales.expect("the program was made for a quantized input").handle)
            }
            failed => failed.clone(),
        };
    }
}
