//! A window with one call's sizes, as plain data: the steps in order, and when each buffer is freed.

mod compile;
mod expression;
mod memory;
mod order;
mod print;
mod steps;
mod words;

use crate::{
    graph::{Export, ForBurn, Scalar},
    ledger::Tally,
    strides::Map,
};
use kerf_core::{DType, Dims};
use kerf_gemm::{Convolution, ConvolutionPlan, Gemm};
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
    /// The inputs of a product, and of a convolution, are A, B and those of the epilogue.
    Gemm(Box<Gemm>),
    Convolution(Arc<(Convolution, ConvolutionPlan)>),
    /// Problems that share a launch. They take the step's inputs, outputs and scalars in turn.
    Rows(Vec<Arc<Rows>>),
    RowSums(Box<RowSums>),
    Attention(Arc<(Attention, attention::Plan)>),
    /// A draw from Burn's generator.
    Key,
    /// A copy of one of Burn's tensors, unless that has these strides.
    Conform(Map),
    Burn(Box<ForBurn>),
}

pub struct Rows {
    pub problem: Problem,
    pub plan: Plan,
}

impl Work {
    /// Whether it launches Kerf's kernels.
    pub fn is_kerfs(&self) -> bool {
        matches!(
            self,
            Self::Gemm(_) | Self::Convolution(_) | Self::Rows(_) | Self::RowSums(_) | Self::Attention(_)
        )
    }
}
