//! All of a launch but its buffers.
//!
//! Where several blocks share a reduction, each writes its partial result to a workspace. Reducing that is a
//! smaller problem of the same kind, with a plan of its own.

mod axes;
mod columns;
mod mapping;
mod partials;

pub(crate) use mapping::access_width;
pub use mapping::{holds_rows, suits_whole_rows};

use crate::{
    error::Error,
    kernel::code::Code,
    problem::{Problem, limits},
    tensor::Tensor,
};
use kerf_core::Device;
use mapping::ThreadMapping;
use partials::Partials;
use std::sync::Arc;

/// A launch binds its scalars and the lengths of its buffers too.
const OTHER_BINDINGS: usize = 2;

/// How many inputs and outputs a problem may have together.
pub fn max_tensors(device: &Device) -> usize {
    device.max_bindings.saturating_sub(OTHER_BINDINGS).min(limits::TENSORS)
}

/// How a [`Problem`] runs on one kind of device.
#[derive(Debug)]
pub struct Plan {
    /// The problem, in the fewest axes.
    pub problem: Problem,
    pub(crate) mapping: ThreadMapping,
    pub(crate) code: Arc<Code>,
    /// The inputs, and then the outputs or their workspaces.
    pub(crate) bindings: Vec<Binding>,
    pub(crate) finishes: Vec<Finish>,
}

/// A launch that reduces partial results.
#[derive(Debug)]
pub(crate) struct Finish {
    pub plan: Arc<Plan>,
    /// The first problem's outputs whose workspaces it reads, and those that it writes.
    pub inputs: Vec<usize>,
    pub outputs: Vec<usize>,
}

#[derive(Debug)]
pub(crate) struct Binding {
    pub tensor: Tensor,
    /// The elements in one of its vectors.
    pub width: usize,
    pub partial_stride: usize,
}

impl Problem {
    /// Refuses what [`Self::plan`] would refuse for its size, types or strides, at a small part of the cost.
    pub fn check(&self, device: &Device) -> Result<(), Error> {
        self.check_tensors(max_tensors(device))?;
        let mut types = self.tensors().map(|tensor| tensor.dtype).chain(self.types.iter().copied());
        types.find(|&dtype| !device.supports(dtype)).map_or(Ok(()), |dtype| Err(Error::Type(dtype)))
    }

    /// Its plan for `device`.
    ///
    /// # Errors
    ///
    /// It is empty or past a [limit](limits), the device lacks one of its types, or a tensor does not fit it.
    pub fn plan(&self, device: &Device) -> Result<Plan, Error> {
        self.check(device)?;
        let problem = self.merged();
        let mapping = if problem.keeps_columns() {
            columns::mapping(&problem, device)
        } else {
            ThreadMapping::new(&problem, device)?
        };
        let bind = |tensor: &Tensor, partial_stride| Binding {
            width: tensor.vector_width(&problem.shape, mapping.threads.width, partial_stride),
            tensor: tensor.clone(),
            partial_stride,
        };
        let mut bindings: Vec<_> = problem.tensors().map(|tensor| bind(tensor, 0)).collect();
        let code =
            Arc::new(Code::new(&problem, mapping.threads, mapping.staged.clone(), device.sm.is_some()));
        for (load, _) in code.loads.iter().filter(|(_, is_uniform)| !is_uniform) {
            bindings[load.input].width = 1;
        }

        let mut finishes = Vec::new();
        for (along_rows, partials) in [(true, mapping.parts), (false, mapping.slabs)] {
            let partials = Partials::new(&problem, along_rows, partials);
            for some in partials.outputs(max_tensors(device)) {
                for &(output, _) in &some {
                    let (workspace, partial_stride) = partials.as_written(output);
                    bindings[problem.inputs.len() + output] = bind(&workspace, partial_stride);
                }
                let (problem, inputs) = partials.problem(&some);
                let outputs = some.iter().map(|&(output, _)| output).collect();
                finishes.push(Finish { plan: problem.plan(device)?.into(), inputs, outputs });
            }
        }
        let plan = Plan { code, problem, mapping, bindings, finishes };
        if plan.is_huge() && !device.has_wide_indices { Err(Error::NarrowIndices) } else { Ok(plan) }
    }
}

impl Plan {
    /// Whether it needs 64-bit indices.
    pub(crate) fn is_huge(&self) -> bool {
        let lengths = self.bindings.iter().map(|Binding { tensor, .. }| tensor.bytes / tensor.dtype.size());
        let mapping = &self.mapping;
        lengths
            .chain(self.problem.counters.iter().map(|counter| counter.last(&self.problem.shape)))
            .chain([mapping.rows, mapping.accesses * mapping.threads.width, mapping.slabs * mapping.parts])
            .any(|count| count > i32::MAX as usize)
    }

    /// Whether it can share a launch with up to [`limits::MIXED_SLOTS`] such plans of any code.
    pub fn can_mix(&self, device: &Device) -> bool {
        self.problem.is_pointwise() && self.can_share(device)
    }

    /// Whether [`limits::SLOTS`] plans like this one can share a launch on `device`.
    pub fn can_share(&self, device: &Device) -> bool {
        // Each slot has its own shared memory, of which totals and stages take much.
        !self.mapping.threads.has_totals
            && self.mapping.staged.is_empty()
            && limits::SLOTS * self.bindings.len() + OTHER_BINDINGS <= device.max_bindings
            && self.finishes.iter().all(|finish| finish.plan.can_share(device))
    }
}
