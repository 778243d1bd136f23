//! The description of a GEMM.

use crate::{Buffers, Device, Epilogue, Error, F32Policy, Operand, Plan, TensorLayout, launch, plan};
use cubecl::prelude::Client;

/// `outputs = epilogue(A x B)`, described without any buffer.
///
/// A is `[..., m, k]` and B is `[..., k, n]`. Their batch axes broadcast against each other, aligned
/// from the right. Each output has the product's shape, `[..., m, n]`, and each of the epilogue's
/// inputs broadcasts to it. With `k = 0` the product is zero.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Gemm {
    pub(crate) a: TensorLayout,
    pub(crate) b: TensorLayout,
    pub(crate) inputs: Vec<TensorLayout>,
    pub(crate) outputs: Vec<TensorLayout>,
    pub(crate) epilogue: Epilogue,
    pub(crate) f32_policy: F32Policy,
    pub(crate) sums_batches: bool,
}

impl Gemm {
    /// `A x B`, with one output for each that the epilogue stores. The default epilogue stores one.
    pub fn new(a: TensorLayout, b: TensorLayout, outputs: impl IntoIterator<Item = TensorLayout>) -> Self {
        Self {
            a,
            b,
            inputs: Vec::new(),
            outputs: outputs.into_iter().collect(),
            epilogue: Epilogue::identity(),
            f32_policy: F32Policy::default(),
            sums_batches: false,
        }
    }

    /// Passes the product through `epilogue`, which reads `inputs`.
    pub fn with_epilogue(self, epilogue: Epilogue, inputs: impl IntoIterator<Item = TensorLayout>) -> Self {
        Self { epilogue, inputs: inputs.into_iter().collect(), ..self }
    }

    /// Sets how f32 operands are multiplied.
    pub fn with_f32_policy(self, f32_policy: F32Policy) -> Self {
        Self { f32_policy, ..self }
    }

    /// Sums the product, ahead of the epilogue, over each batch axis on which the outputs have length 1.
    ///
    /// This is the gradient of a weight that a batch shares. The summed products are never stored.
    pub fn summing_batches(self) -> Self {
        Self { sums_batches: true, ..self }
    }

    /// The plan that the cost model prefers on `device`.
    ///
    /// # Errors
    ///
    /// The tensors do not fit together, exceed [`limits`](crate::limits), or have a type that the
    /// device lacks.
    pub fn plan(&self, device: &Device) -> Result<Plan, Error> {
        Ok(self.candidates(device)?.swap_remove(0))
    }

    /// Every plan that can run this on `device`, the preferred one first. There is at least one.
    ///
    /// # Errors
    ///
    /// As for [`Self::plan`].
    pub fn candidates(&self, device: &Device) -> Result<Vec<Plan>, Error> {
        plan::candidates(self, device)
    }

    /// Queues the preferred plan on `client`, and returns it. Plans are cached.
    ///
    /// # Errors
    ///
    /// As for [`Self::plan`] and [`Plan::launch`]. Only a plan's first launch waits to hear from the device.
    /// If a later one finds no memory for its workspace, reading an output is the error.
    pub fn launch(&self, client: &Client, buffers: &Buffers) -> Result<Plan, Error> {
        launch::cached(self, client, buffers)
    }

    /// Every tensor: A, B, the inputs and the outputs, in that order.
    pub(crate) fn operands(&self) -> impl Iterator<Item = (Operand, &TensorLayout)> + Clone {
        let inputs = self.inputs.iter().enumerate().map(|(index, layout)| (Operand::Input(index), layout));
        let outputs = self.outputs.iter().enumerate().map(|(index, layout)| (Operand::Output(index), layout));
        [(Operand::A, &self.a), (Operand::B, &self.b)].into_iter().chain(inputs).chain(outputs)
    }
}
