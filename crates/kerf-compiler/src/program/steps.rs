//! A program and its steps.

use super::counters::Counters;
use crate::{
    ir::{Effect, External, Layout, Scalar, Shape, Size, Sizes, strides::Map},
    kernels::Launch,
};
use index_vec::{IndexVec, index_vec};
use indexmap::IndexSet;
use kerf_core::DType;
use std::{collections::BTreeMap, sync::Arc};

index_vec::define_index_type! {
    pub struct BufferId = u32;
    DISPLAY_FORMAT = "b{}";
}

/// It serves the class of calls that its sizes were recorded for.
pub struct Program {
    pub steps: Vec<Step>,
    /// A model's layers are alike, so many steps share each of these.
    pub launches: IndexSet<Launch>,
    /// The first buffers are the graph's inputs.
    pub buffers: IndexVec<BufferId, Buffer>,
    pub inputs: usize,
    /// One for each of the graph's outputs.
    pub results: Vec<Handed>,
    /// As the graph has it. Each has two of the last results.
    pub remembered: Vec<usize>,
    /// The inputs that nothing reads.
    pub unread: Vec<BufferId>,
    pub counters: Counters,
    /// The program serves only calls whose scalars at these places have these bits.
    pub guards: BTreeMap<usize, u32>,
    pub results_share_allocations: bool,
    /// Whether it goes on with a step that an earlier program began.
    pub resumes: bool,
    /// Whether it stores large scores that fused attention has no need of.
    pub could_store_less: bool,
}

#[derive(Clone)]
pub struct Buffer {
    pub dtype: DType,
    pub shape: Shape,
    pub layout: Map,
    pub bytes: Size,
    /// Whether it is an input that the caller keeps.
    pub is_lent: bool,
    /// Whether the caller never sees it.
    pub is_private: bool,
}

/// A buffer as one of the caller's tensors.
#[derive(Clone)]
pub struct Handed {
    pub buffer: BufferId,
    /// `None` for a tensor that came from the caller, and goes back as it is.
    pub layout: Option<Layout>,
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
    /// The outputs that need new memory.
    pub allocated: Vec<BufferId>,
    /// The buffers that nothing needs after it.
    pub freed: Vec<BufferId>,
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
    /// By its place among the program's launches.
    Launch(usize),
    /// A copy of one of the caller's tensors, unless that has these strides.
    Conform(Map),
    /// The memory of a buffer with this layout, which later steps change. It is a copy unless nothing else holds that.
    Take(Map),
    External(Arc<External>, Vec<Handed>),
}

impl Step {
    pub(crate) fn new(kind: &'static str, work: Work, inputs: Vec<BufferId>, outputs: Vec<Output>) -> Self {
        let (name, scalars, allocated, freed) = Default::default();
        Self { work, kind, name, members: 1, inputs, outputs, scalars, allocated, freed }
    }

    pub(crate) fn is_launch(&self) -> bool {
        matches!(self.work, Work::Launch(_))
    }

    pub(crate) fn effect(&self) -> Effect {
        if let Work::External(external, _) = &self.work { external.effect } else { Effect::None }
    }

    pub(crate) fn reads_from(&self, earlier: &Self) -> bool {
        earlier.outputs.iter().any(|output| self.inputs.contains(&output.buffer))
    }

    /// Takes the inputs, outputs and scalars of `other` after its own.
    fn followed_by(mut self, other: Self) -> Self {
        let shifted = |output: &Output| Output { sources: output.sources << self.inputs.len(), ..*output };
        self.outputs.extend(other.outputs.iter().map(shifted));
        self.inputs.extend(other.inputs);
        self.scalars.extend(other.scalars);
        self.members += other.members;
        self
    }

    /// The values of its scalars, given those of a call.
    pub fn scalars(&self, given: &[f32], sizes: &Sizes) -> Vec<f32> {
        let value = |scalar: &Scalar| match *scalar {
            Scalar::Given { place, .. } => given[place],
            Scalar::Known(value) => value,
            Scalar::Size(size) => f32::from_bits(sizes.of(size) as u32),
            Scalar::Count(size) => sizes.of(size) as f32,
            Scalar::GivenInteger { .. } | Scalar::Integer(_) => unreachable!("a step has an integer's words"),
        };
        self.scalars.iter().map(value).collect()
    }
}

impl Program {
    pub(crate) fn launch(&self, step: &Step) -> Option<&Launch> {
        if let Work::Launch(launch) = step.work { Some(&self.launches[launch]) } else { None }
    }

    /// The work of `launch`, which joins the program's unless that has it.
    pub(crate) fn work(&mut self, launch: Launch) -> Work {
        Work::Launch(self.launches.insert_full(launch).0)
    }

    /// One step for `members`, which are all GEMMs or all pointwise.
    pub(crate) fn merged(&mut self, members: Vec<Step>) -> Step {
        let launches = members.iter().filter_map(|member| self.launch(member).cloned());
        let launch = launches.reduce(|first, second| match (first, second) {
            (Launch::Gemm(first), Launch::Gemm(second)) => Launch::Gemm([first, second].concat()),
            (Launch::Rows(first), Launch::Rows(second)) => Launch::Rows([first, second].concat()),
            _ => unreachable!("no other kinds share a launch"),
        });
        let (step, launch) =
            members.into_iter().reduce(Step::followed_by).zip(launch).expect("there is a member");
        Step { work: self.work(launch), ..step }
    }

    /// Forgets the launches that passes have replaced.
    pub(crate) fn prune(&mut self) {
        let (old, mut places) = (std::mem::take(&mut self.launches), BTreeMap::new());
        for step in &mut self.steps {
            if let Work::Launch(launch) = &mut step.work {
                *launch = *places
                    .entry(*launch)
                    .or_insert_with(|| self.launches.insert_full(old[*launch].clone()).0);
            }
        }
    }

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
