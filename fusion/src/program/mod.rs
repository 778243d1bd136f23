//! A window with one call's sizes, as plain data: the steps in order, and when each buffer is freed.

mod compile;
mod expression;
mod memory;
mod order;
mod print;
mod siblings;
mod steps;
mod words;

use crate::{
    graph::{Conversion, Export, ForBurn, Scalar},
    ledger::Tally,
    strides::Map,
};
use kerf_core::{DType, Dims};
use kerf_gemm::{Convolution, ConvolutionPlan, Gemm, GroupedGemm, GroupedPlan};
use kerf_nn::{
    Plan, Problem, RowSums,
    attention::{self, Attention},
};
use std::sync::{Arc, OnceLock};

/// Buffers are numbered, from the window's inputs on. An [`Export`] here names a buffer, and not a value.
pub struct Program {
    pub steps: Vec<Step>,
    pub buffers: Vec<Buffer>,
    pub results: Vec<Export>,
    /// The inputs that nothing reads.
    pub unread: Vec<usize>,
    pub tally: Tally,
    /// It is right only for calls whose scalars at these places have these bits.
    pub assumed: Vec<(usize, u32)>,
    /// Whether it stores large scores that fused attention has no need of.
    pub could_store_less: bool,
}

impl Program {
    pub fn suits(&self, scalars: &[f32]) -> bool {
        self.assumed.iter().all(|&(place, bits)| scalars[place].to_bits() == bits)
    }
}

pub struct Buffer {
    pub dtype: DType,
    pub shape: Dims,
    pub bytes: usize,
}

pub struct Step {
    pub work: Work,
    /// What it computes, in words.
    pub name: String,
    pub inputs: Vec<usize>,
    pub outputs: Vec<Output>,
    pub scalars: Vec<Scalar>,
    /// What is allocated before it: its own outputs, and perhaps those of later steps.
    pub allocations: Vec<Allocation>,
    /// The buffers that nothing needs after it.
    pub freed: Vec<usize>,
    /// Set once its kernels are known to be on the device, for a GEMM to the plan that ran.
    pub loaded: OnceLock<Option<kerf_gemm::Plan>>,
}

pub struct Allocation {
    pub bytes: usize,
    /// Each buffer, with its offset.
    pub parts: Vec<(usize, usize)>,
}

#[derive(Clone, Copy)]
pub struct Output {
    pub buffer: usize,
    /// A bit for each of the step's inputs that it depends on.
    pub sources: u128,
    /// The input whose memory it takes.
    pub over: Option<usize>,
}

pub enum Work {
    /// The inputs of a product, and of a convolution, are A, B, those of the epilogue and any scales.
    Gemm(Box<Gemm>),
    /// Products that share a launch. They take the step's inputs, outputs and scalars in turn.
    Gemms(Arc<(GroupedGemm, GroupedPlan)>),
    Convolution(Arc<(Convolution, ConvolutionPlan)>),
    /// Problems that share a launch. They take the step's inputs, outputs and scalars in turn.
    Rows(Vec<Arc<Rows>>),
    RowSums(Box<RowSums>),
    Attention(Arc<(Attention, attention::Plan)>),
    /// A draw from Burn's generator.
    Key,
    /// A copy of one of Burn's tensors, unless that has these strides.
    Conform(Map),
    Convert(Conversion),
    /// The part of a quantized tensor's memory that has its scales.
    Scales,
    Burn(Box<ForBurn>),
}

pub struct Rows {
    pub problem: Problem,
    pub plan: Plan,
}

impl Step {
    pub fn reads_from(&self, earlier: &Self) -> bool {
        earlier.outputs.iter().any(|output| self.inputs.contains(&output.buffer))
    }

    /// Whether no work may move past it.
    pub fn is_barrier(&self) -> bool {
        matches!(&self.work, Work::Burn(operation) if operation.is_barrier)
    }

    /// Takes the inputs, outputs and scalars of `other` after its own, and returns its work.
    fn absorb(&mut self, other: Self) -> Work {
        let shifted = |output: &Output| Output { sources: output.sources << self.inputs.len(), ..*output };
        self.outputs.extend(other.outputs.iter().map(shifted));
        self.inputs.extend(other.inputs);
        self.scalars.extend(other.scalars);
        other.work
    }
}

impl Work {
    /// Whether it launches Kerf's kernels.
    pub fn is_kerfs(&self) -> bool {
        matches!(
            self,
            Self::Gemm(_)
                | Self::Gemms(_)
                | Self::Convolution(_)
                | Self::Rows(_)
                | Self::RowSums(_)
                | Self::Attention(_)
        )
    }
}
