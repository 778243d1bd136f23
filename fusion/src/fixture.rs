//! Operations as Burn would record them, for unit tests.

use crate::{device::Device, operation::ONE, settings::Settings};
use burn_ir::*;
use burn_std::DType;
use kerf_compiler::ops::update::Rule;

/// The wgpu device, under the default settings after `change`.
pub fn test_device(change: impl FnOnce(&mut Settings)) -> Device {
    let mut settings = Settings {
        f32_policy: Default::default(),
        fusion: true,
        attention: true,
        force: false,
        launches_directly: true,
        replays: true,
        is_strict: false,
        verifies: false,
        prints_programs: false,
        printed_passes: Vec::new(),
        selects: Box::new(|_| true),
    };
    change(&mut settings);
    Device::new(&cubecl::Device::wgpu(Default::default()).unwrap(), Box::leak(Box::new(settings)))
}

/// An NVIDIA card on which Burn has matrix units for `dtype`.
pub fn with_units(sm: u32, force: bool, dtype: DType) -> Device {
    test_device(|settings| settings.force = force).with_units(sm, dtype)
}

/// `tensor` at its last use.
pub fn last(tensor: TensorIr) -> TensorIr {
    TensorIr { status: TensorStatus::ReadWrite, ..tensor }
}

pub struct Stream {
    pub operations: Vec<OperationIr>,
    pub dtype: DType,
    pub tensors: u64,
}

impl Default for Stream {
    fn default() -> Self {
        Self { operations: Vec::new(), dtype: DType::F32, tensors: 0 }
    }
}

impl Stream {
    pub fn input(&mut self, shape: [usize; 2]) -> TensorIr {
        self.tensors += 1;
        let id = TensorId::new(self.tensors);
        TensorIr { id, shape: shape.into(), status: TensorStatus::ReadOnly, dtype: self.dtype }
    }

    /// Square matrices, like every result.
    pub fn inputs<const N: usize>(&mut self) -> [TensorIr; N] {
        [(); N].map(|()| self.input([4, 4]))
    }

    fn record(&mut self, operation: impl FnOnce(TensorIr) -> OperationIr) -> TensorIr {
        let [out] = self.inputs();
        self.operations.push(operation(TensorIr { status: TensorStatus::NotInit, ..out.clone() }));
        out
    }

    fn float(&mut self, operation: impl FnOnce(TensorIr) -> FloatOperationIr) -> TensorIr {
        self.record(|out| OperationIr::Float(DType::F32, operation(out)))
    }

    pub fn matmul(&mut self, lhs: &TensorIr, rhs: &TensorIr) -> TensorIr {
        self.float(|out| FloatOperationIr::Matmul(MatmulOpIr { lhs: lhs.clone(), rhs: rhs.clone(), out }))
    }

    pub fn add(&mut self, lhs: &TensorIr, rhs: &TensorIr) -> TensorIr {
        let add = |out| NumericOperationIr::Add(BinaryOpIr { lhs: lhs.clone(), rhs: rhs.clone(), out });
        self.record(|out| OperationIr::NumericFloat(DType::F32, add(out)))
    }

    pub fn scale(&mut self, lhs: &TensorIr) -> TensorIr {
        let scale =
            |out| NumericOperationIr::MulScalar(ScalarOpIr { lhs: lhs.clone(), rhs: ScalarIr::UInt(0), out });
        self.record(|out| OperationIr::NumericFloat(DType::F32, scale(out)))
    }

    pub fn sub(&mut self, lhs: &TensorIr, rhs: &TensorIr) -> TensorIr {
        let sub = |out| NumericOperationIr::Sub(BinaryOpIr { lhs: lhs.clone(), rhs: rhs.clone(), out });
        self.record(|out| OperationIr::NumericFloat(DType::F32, sub(out)))
    }

    /// The 1 that a backward pass starts from.
    pub fn seed(&mut self) -> TensorIr {
        let ones = |out| CreationOpIr { out: TensorIr { shape: [ONE].into(), ..out } };
        self.record(|out| OperationIr::BaseFloat(BaseOperationIr::Ones(ones(out))))
    }

    /// None of Kerf's kernels computes it.
    pub fn tan(&mut self, input: &TensorIr) -> TensorIr {
        self.float(|out| FloatOperationIr::Tan(UnaryOpIr { input: input.clone(), out }))
    }

    pub fn sum_rows(&mut self, input: &TensorIr) -> TensorIr {
        let sum = |out| ReduceDimOpIr { input: input.clone(), out, axis: 1, accumulator_len: 1 };
        self.record(|out| OperationIr::NumericFloat(DType::F32, NumericOperationIr::SumDim(sum(out))))
    }

    pub fn transpose(&mut self, input: &TensorIr) -> TensorIr {
        let swap = |out| SwapDimsOpIr { input: input.clone(), out, dim1: 0, dim2: 1 };
        self.record(|out| OperationIr::BaseFloat(BaseOperationIr::SwapDims(swap(out))))
    }

    pub fn attention(&mut self, scale: f64) -> TensorIr {
        let [query, key, value] = self.inputs();
        let options =
            AttentionOptionsIr { scale: Some(ScalarIr::Float(scale)), softcap: None, is_causal: false };
        let call = |out| AttentionOpIr { query, key, value, mask: None, attn_bias: None, options, out };
        self.record(|out| OperationIr::Module(ModuleOperationIr::Attention(call(out))))
    }

    pub fn adamw(&mut self) -> TensorIr {
        let inputs: [_; 5] = self.inputs();
        self.record(|out| OperationIr::Custom(CustomOpIr::new(Rule::AdamW.into(), &inputs, &[out])))
    }

    pub fn drop(&mut self, tensor: TensorIr) {
        self.operations.push(OperationIr::Drop(last(tensor)));
    }

    pub fn all_reduce(&mut self, tensor: &TensorIr) -> TensorIr {
        let op = burn_std::distributed::ReduceOperation::Sum;
        let reduce = |out| AllReduceOpIr { tensor: tensor.clone(), out, op, device_ids: Vec::new() };
        self.record(|out| OperationIr::Distributed(DistributedOperationIr::AllReduce(reduce(out))))
    }
}
