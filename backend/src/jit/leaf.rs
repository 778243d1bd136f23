//! One tensor as Kerf's device has it.

use super::traced::Leaf;
use burn::tensor::{DType, GradientCheckpointingStrategy};
use burn_dispatch::{BackendTensor, DispatchTensor, DispatchTensorKind};
use kerf_fusion::Primitive;

impl Leaf {
    pub fn new(primitive: Primitive, autodiff: Option<GradientCheckpointingStrategy>) -> Self {
        let kind = match primitive.dtype {
            DType::QFloat(_) => BackendTensor::Quantized,
            DType::Bool(_) => BackendTensor::Bool,
            dtype if dtype.is_float() => BackendTensor::Float,
            _ => BackendTensor::Int,
        };
        let tensor = DispatchTensor { kind: DispatchTensorKind::Cube(kind(primitive)), autodiff: Default::default() };
        Self { tensor, autodiff }
    }

    /// `None` on another backend. The number is that of its node, if autodiff tracks it.
    pub fn primitive(&self) -> Option<(&Primitive, Option<u64>)> {
        use BackendTensor::*;
        let kind = if let DispatchTensorKind::Autodiff(inner) = &self.tensor.kind { inner } else { &self.tensor.kind };
        match kind {
            DispatchTensorKind::Cube(Float(tensor) | Int(tensor) | Bool(tensor) | Quantized(tensor)) => Some((tensor, None)),
            DispatchTensorKind::Cube(Autodiff(tensor)) => {
                Some((tensor.primitive(), tensor.is_tracked().then(|| tensor.id().value)))
            }
            _ => None,
        }
    }

    /// It must have one. The leaf lets go of it, so a last use can work in place.
    pub fn into_primitive(self) -> Primitive {
        self.primitive().expect("its key was made").0.clone()
    }
}
