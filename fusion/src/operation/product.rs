//! The operations that the report counts one by one: matmuls, convolutions and `attention` calls.

use super::convolution::{as_convolution, is_deformable};
use burn_ir::{FloatOperationIr, ModuleOperationIr, OperationIr, TensorIr};
use kerf_compiler::program::KernelKind;
use std::fmt;

pub struct Product {
    pub kind: KernelKind,
    pub operands: [TensorIr; 2],
}

impl Product {
    pub fn of(operation: &OperationIr) -> Option<Self> {
        let kind = match operation {
            OperationIr::Float(_, FloatOperationIr::Matmul(_)) => KernelKind::Gemm,
            OperationIr::Module(ModuleOperationIr::Attention(_)) => KernelKind::Attention,
            _ if as_convolution(operation).is_some() || is_deformable(operation) => KernelKind::Convolution,
            _ => return None,
        };
        let mut inputs = operation.inputs().cloned();
        Some(Self { kind, operands: [inputs.next()?, inputs.next()?] })
    }

    /// The shapes and types of its operands.
    pub fn operands(&self) -> String {
        self.operands
            .each_ref()
            .map(|side| format!("{:?} {}", &side.shape[..], side.dtype.name()))
            .join(" x ")
    }
}

impl fmt::Display for Product {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.kind {
            KernelKind::Gemm => write!(f, "the matmul {}", self.operands()),
            kind => write!(f, "the {kind} {}", self.operands()),
        }
    }
}
