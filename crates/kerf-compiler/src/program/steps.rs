//! A program and its steps.

use super::counters::Counters;
use crate::ir::{Effect, External, Scalar, strides::Map};
use index_vec::{IndexVec, index_vec};
use kerf_core::{DType, Dims, launch::Planned};
use kerf_nn::Slots;
use std::{collections::BTreeMap, sync::Arc};

index_vec::define_index_type! {
    pub struct BufferId = u32;
    DISPLAY_FORMAT = "b{}";
}

pub struct Program {
    pub steps: Vec<Step>,
    /// The first buffers are the graph's inputs.
    pub buffers: IndexVec<BufferId, Buffer>,
    pub inputs: usize,
    /// One for each of the graph's outputs.
    pub results: Vec<Handed>,
    /// The inputs that nothing reads.
    pub unread: Vec<BufferId>,
    pub counters: Counters,
    /// The program serves only calls whose scalars at these places have these bits.
    pub guards: BTreeMap<usize, u32>,
    pub results_share_allocations: bool,
    /// Whether it stores large scores that fused attention has no need of.
    pub could_store_less: bool,
}

pub struct Buffer {
    pub dtype: DType,
    pub shape: Dims,
    pub bytes: usize,
    /// Whether it is an input that the caller keeps.
    pub is_lent: bool,
}

/// A buffer as one of the caller's tensors.
#[derive(Clone)]
pub struct Handed {
    pub buffer: BufferId,
    /// `None` for a tensor that came from the caller, and goes back as it is.
    pub strides: Option<Dims>,
}

pub struct Step {
    pub work: Work,
    /// The kind of work, and what it computes, in words.
    pub kind: &'static str,
    pub name: String,
    /// The steps that it stands for. They take its inputs, outputs and scalars in turn.
    pub members: usize,
    pub inputs: Vec<BufferId>,
    pub outputs: Vec<Output>,
    pub scalars: Vec<Scalar>,
    /// What is allocated before it: its own outputs, and perhaps those of later steps.
    pub allocations: Vec<Allocation>,
    /// The buffers that nothing needs after it.
    pub freed: Vec<BufferId>,
}

pub struct Allocation {
    pub bytes: usize,
    /// Each buffer, with its offset.
    pub parts: Vec<(BufferId, usize)>,
}

#[derive(Clone, Copy)]
pub struct Output {
    pub buffer: BufferId,
    /// A bit for each of the step's inputs that it depends on.
    pub sources: u128,
    /// The place of the input whose memory it takes.
    pub over: Option<usize>,
    /// Whether other steps write the rest of the buffer.
    pub is_part: bool,
    /// The bytes at the buffer's end that the launch must not be given.
    pub unbound: usize,
}

pub enum Work {
    /// Later passes look inside these two kinds of launch, and no others.
    Gemm(Arc<kerf_gemm::Plan>),
    Rows(Slots),
    Other(Arc<dyn Planned>),
    /// A copy of one of the caller's tensors, unless that has these strides.
    Conform(Map),
    /// The memory of a buffer with this layout, which later steps change. It is a copy unless nothing else holds that.
    Take(Map),
    External(Arc<External>, Vec<Handed>),
}

impl Work {
    /// The plan of its launch, unless the caller does it.
    pub fn planned(&self) -> Option<&dyn Planned> {
        match self {
            Self::Gemm(plan) => Some(&**plan),
            Self::Rows(slots) => Some(slots),
            Self::Other(plan) => Some(&**plan),
            Self::Conform(_) | Self::Take(_) | Self::External(..) => None,
        }
    }

    /// The same for all steps of a program that share a plan.
    pub fn plan_address(&self) -> Option<usize> {
        match self {
            Self::Rows(Slots(plans)) if plans.len() == 1 => Some(Arc::as_ptr(&plans[0]).addr()),
            work => work.planned().map(|plan| std::ptr::from_ref(plan).addr()),
        }
    }
}

impl Step {
    pub(crate) fn new(kind: &'static str, work: Work, inputs: Vec<BufferId>, outputs: Vec<Output>) -> Self {
        let (name, scalars, allocations, freed) = Default::default();
        Self { work, kind, name, members: 1, inputs, outputs, scalars, allocations, freed }
    }

    pub(crate) fn is_launch(&self) -> bool {
        self.work.planned().is_some()
    }

    pub(crate) fn effect(&self) -> Effect {
        if let Work::External(external, _) = &self.work { external.effect } else { Effect::None }
    }

    pub(crate) fn reads_from(&self, earlier: &Self) -> bool {
        earlier.outputs.iter().any(|output| self.inputs.contains(&output.buffer))
    }

    /// Takes the inputs, outputs and scalars of `other` after its own, and returns the work of `other`.
    pub(crate) fn absorb(&mut self, other: Self) -> Work {
        let shifted = |output: &Output| Output { sources: output.sources << self.inputs.len(), ..*output };
        self.outputs.extend(other.outputs.iter().map(shifted));
        self.inputs.extend(other.inputs);
        self.scalars.extend(other.scalars);
        self.members += other.members;
        other.work
    }

    /// The values of its scalars, given those of a call.
    pub fn scalars(&self, given: &[f32]) -> Vec<f32> {
        let value = |scalar: &Scalar| match *scalar {
            Scalar::Given { place, .. } => given[place],
            Scalar::Known(value) => value,
            Scalar::GivenInteger { .. } | Scalar::Integer(_) => unreachable!("a step has an integer's words"),
        };
        self.scalars.iter().map(value).collect()
    }
}

impl Program {
    pub fn suits(&self, scalars: &[f32]) -> bool {
        self.guards.iter().all(|(&place, &bits)| scalars[place].to_bits() == bits)
    }

    /// Names a buffer that is read before it is written or after it is freed, if there is one.
    pub fn check(&self) -> Result<(), String> {
        let mut is_alive = index_vec![false; self.buffers.len()];
        is_alive.raw[..self.inputs].fill(true);
        self.unread.iter().for_each(|&buffer| is_alive[buffer] = false);
        for (number, step) in self.steps.iter().enumerate() {
            if let Some(dead) = step.inputs.iter().find(|&&input| !is_alive[input]) {
                return Err(format!("step {number} reads {dead}, which is not alive"));
            }
            step.outputs.iter().for_each(|output| is_alive[output.buffer] = true);
            step.freed.iter().for_each(|&buffer| is_alive[buffer] = false);
        }
        match self.results.iter().find(|result| !is_alive[result.buffer]) {
            Some(dead) => Err(format!("the result {} is not alive", dead.buffer)),
            None => Ok(()),
        }
    }
}
