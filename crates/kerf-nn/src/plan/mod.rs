//! All of a launch but its buffers.
//!
//! Where several blocks share a reduction, each writes its partial result to a workspace. Reducing that is a
//! smaller problem of the same kind, with a plan of its own.

mod mapping;

pub(crate) use mapping::access_width;
pub use mapping::{holds_rows, suits_whole_rows};

use crate::{
    error::Error,
    kernel::code::Code,
    problem::{Problem, Reduction, Target, limits},
    tensor::Tensor,
};
use kerf_core::{DType, Device};
use mapping::ThreadMapping;
use std::{collections::HashMap, sync::Arc};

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
    /// The launches that reduce partial results, each with the outputs that it finishes.
    pub(crate) finishes: Vec<(Arc<Plan>, Vec<usize>)>,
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
        let mapping = ThreadMapping::new(&problem, device)?;
        let bind = |tensor: &Tensor, partial_stride| Binding {
            width: tensor.vector_width(&problem.shape, mapping.threads.width, partial_stride),
            tensor: tensor.clone(),
            partial_stride,
        };
        let mut bindings: Vec<_> = problem.tensors().map(|tensor| bind(tensor, 0)).collect();
        let code = Arc::new(Code::new(&problem, mapping.threads, device.sm.is_some()));
        for (load, _) in code.loads.iter().filter(|(_, is_uniform)| !is_uniform) {
            bindings[load.input].width = 1;
        }

        let mut finishes = Vec::new();
        for along_rows in [true, false] {
            let partials = if along_rows { mapping.parts } else { mapping.slabs };
            let shared =
                problem.outputs.iter().enumerate().filter_map(|(output, (target, _))| match target {
                    Target::Rows if along_rows => {
                        Some((output, problem.reduction_at(problem.graph.outputs[output])?))
                    }
                    Target::Columns(reduction) if !along_rows => Some((output, *reduction)),
                    _ => None,
                });
            let shared: Vec<_> = shared.filter(|_| partials > 1).collect();
            for some in shared.chunks((max_tensors(device) / 2).max(1)) {
                let finish = Finish::new(&problem, along_rows, partials);
                for &(output, _) in some {
                    let (workspace, partial_stride) = finish.as_written(output);
                    bindings[problem.inputs.len() + output] = bind(&workspace, partial_stride);
                }
                finishes.push((
                    finish.problem(some).plan(device)?.into(),
                    some.iter().map(|&(output, _)| output).collect(),
                ));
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

    /// Whether [`limits::SLOTS`] plans like this one can share a launch on `device`.
    pub fn can_share(&self, device: &Device) -> bool {
        self.problem.is_pointwise()
            && limits::SLOTS * self.bindings.len() + OTHER_BINDINGS <= device.max_bindings
    }
}

/// The second step of a shared reduction. The partial results take the place of the axes that were reduced.
struct Finish<'a> {
    first: &'a Problem,
    along_rows: bool,
    shape: Vec<usize>,
}

impl<'a> Finish<'a> {
    fn new(first: &'a Problem, along_rows: bool, partials: usize) -> Self {
        let shape = if along_rows {
            [first.row_shape(), &[partials]].concat()
        } else {
            [&[partials], first.column_shape()].concat()
        };
        Self { first, along_rows, shape }
    }

    fn arithmetic(&self, output: usize) -> DType {
        self.first.types[self.first.graph.outputs[output]]
    }

    fn workspace(&self, output: usize) -> Tensor {
        Tensor::workspace(self.arithmetic(output), &self.shape)
    }

    /// The axis of `shape` that counts the partial results, and the axes of the first problem that it replaces.
    fn replaced(&self) -> (usize, std::ops::Range<usize>) {
        let Problem { row_axes, shape, .. } = self.first;
        if self.along_rows { (*row_axes, *row_axes..shape.len()) } else { (0, 0..*row_axes) }
    }

    /// A workspace as an output of the first problem, and the distance between its partial results.
    fn as_written(&self, output: usize) -> (Tensor, usize) {
        let ((axis, replaced), workspace) = (self.replaced(), self.workspace(output));
        (workspace.with_zeros(axis..axis + 1, replaced.len()), workspace.strides[axis])
    }

    fn problem(&self, outputs: &[(usize, Reduction)]) -> Problem {
        let mut problem = Problem::new(&self.shape, if self.along_rows { self.first.row_axes } else { 1 });
        let mut totals = HashMap::new();
        for &(output, reduction) in outputs {
            let partials = problem.read_as(self.workspace(output), self.arithmetic(output));
            // Outputs that hold one total count as one here too.
            let partials = *totals.entry((self.first.graph.outputs[output], reduction)).or_insert(partials);
            let (target, tensor) = &self.first.outputs[output];
            let node = if self.along_rows { problem.reduce(reduction, partials) } else { partials };
            problem.store(node, *target, tensor.with_zeros(self.replaced().1, 1));
        }
        problem
    }
}
