//! All of a launch but its buffers.
//!
//! Where several blocks share a reduction, each writes its partial result to a workspace in f32. Reducing that is a
//! smaller problem of the same kind, with a plan of its own.

mod mapping;

pub use mapping::{holds_rows, suits_whole_rows};

use crate::{
    error::Error,
    kernel::code::Code,
    problem::{Problem, Reduction, Target, Tensor, limits},
};
use kerf_core::{DType, Device, TensorLayout, global::WIDEST_ACCESS};
use mapping::ThreadMapping;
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
        match self.tensors().find(|tensor| !device.supports(tensor.dtype)) {
            Some(tensor) => Err(Error::Type(tensor.dtype)),
            None => Ok(()),
        }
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
            width: vector_width(tensor, &problem.shape, mapping.threads.width, partial_stride),
            tensor: tensor.clone(),
            partial_stride,
        };
        let mut bindings: Vec<_> = problem.tensors().map(|tensor| bind(tensor, 0)).collect();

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
                    bindings[problem.inputs.len() + output] =
                        bind(&finish.as_written(), finish.partial_stride());
                }
                finishes.push((
                    finish.problem(some).plan(device)?.into(),
                    some.iter().map(|&(output, _)| output).collect(),
                ));
            }
        }
        let code = Arc::new(Code::new(&problem, mapping.threads, device.sm.is_some()));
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

/// The widest aligned vector that an access of `width` elements can be made of.
fn vector_width(tensor: &Tensor, shape: &[usize], width: usize, partial_stride: usize) -> usize {
    let (Some((1, outer)), Some(line)) = (tensor.strides.split_last(), shape.last()) else { return 1 };
    let width = width.min(WIDEST_ACCESS / tensor.dtype.size());
    let is_aligned =
        outer.iter().chain([&tensor.offset, &partial_stride]).all(|step| step.is_multiple_of(width));
    if is_aligned && tensor.has_room(shape, line.next_multiple_of(width) - line) { width } else { 1 }
}

/// The second step of a shared reduction. The partial results take the place of the axes that were reduced.
struct Finish<'a> {
    first: &'a Problem,
    along_rows: bool,
    workspace: Tensor,
    shape: Vec<usize>,
}

impl<'a> Finish<'a> {
    fn new(first: &'a Problem, along_rows: bool, partials: usize) -> Self {
        let shape = if along_rows {
            [first.row_shape(), &[partials]].concat()
        } else {
            [&[partials], first.column_shape()].concat()
        };
        // Padded lines keep the vectors aligned.
        let mut padded = shape.clone();
        padded[shape.len() - 1] = shape[shape.len() - 1].next_multiple_of(WIDEST_ACCESS / size_of::<f32>());
        let padded = TensorLayout::new(DType::F32, &padded);
        let layout = TensorLayout::new(DType::F32, &shape).with_strides(padded.strides());
        Self { first, along_rows, workspace: Tensor::new(&layout, padded.buffer_bytes()), shape }
    }

    /// The axis of `shape` that counts the partial results, and the axes of the first problem that it replaces.
    fn replaced(&self) -> (usize, std::ops::Range<usize>) {
        let Problem { row_axes, shape, .. } = self.first;
        if self.along_rows { (*row_axes, *row_axes..shape.len()) } else { (0, 0..*row_axes) }
    }

    fn partial_stride(&self) -> usize {
        self.workspace.strides[self.replaced().0]
    }

    /// The workspace, as an output of the first problem.
    fn as_written(&self) -> Tensor {
        let (axis, replaced) = self.replaced();
        with_zeros(&self.workspace, axis..axis + 1, replaced.len())
    }

    fn problem(&self, outputs: &[(usize, Reduction)]) -> Problem {
        let mut problem = Problem::new(&self.shape, if self.along_rows { self.first.row_axes } else { 1 });
        for &(output, reduction) in outputs {
            let partials = problem.read(self.workspace.clone());
            let (target, tensor) = &self.first.outputs[output];
            let node = if self.along_rows { problem.reduce(reduction, partials) } else { partials };
            problem.store(node, *target, with_zeros(tensor, self.replaced().1, 1));
        }
        problem
    }
}

/// `tensor` with `count` broadcast axes in the place of `axes`.
fn with_zeros(tensor: &Tensor, axes: std::ops::Range<usize>, count: usize) -> Tensor {
    let mut strides = tensor.strides.to_vec();
    strides.splice(axes, vec![0; count]);
    Tensor { strides: strides.into(), ..tensor.clone() }
}
