//! Launching a plan.

use crate::{
    error::Error,
    kernel::{
        ArgumentsLaunch, Rows, SlotsLaunch, code::Code, counter::CounterLaunch, tensor::StridedLaunch,
        walk::WalkLaunch,
    },
    plan::{Binding, Plan},
    problem::Tensor,
};
use cubecl::{prelude::*, server::Handle};
use cubecl_common::device::ServiceId;
use kerf_core::{
    DType,
    global::{BufferLaunch, WIDEST_ACCESS},
    launch::{Buffers, MAX_BLOCKS, Queue},
};
use smallvec::SmallVec;
use std::{cell::RefCell, collections::HashSet, sync::Arc};

/// Plans that share a launch, each with its buffers: one of any kind, or several [that can](Plan::can_share) and whose
/// [`Identity`] is the same.
pub struct Launch<'a>(pub &'a [(&'a Plan, Buffers<'a>)]);

/// What tells one plan's kernels from another's.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Identity {
    code: Arc<Code>,
    axes: [usize; 2],
    buffers: Vec<(DType, usize, bool)>,
    pairs: Vec<bool>,
    is_huge: bool,
    finishes: Vec<Identity>,
}

thread_local! {
    /// The launches that have run, with the number of their plans.
    static LOADED: RefCell<HashSet<(ServiceId, Identity, usize)>> = RefCell::default();
}

impl Launch<'_> {
    /// Queues it on `client`, whose device the plans must be for. If its kernels are new, this waits to hear that they
    /// were queued. Otherwise, if it finds no memory, reading an output is the error.
    ///
    /// # Errors
    ///
    /// The buffers do not fit the problems, or the device could not compile a kernel or find memory. Every input
    /// that is no output stays readable.
    pub fn run(&self, client: &Client) -> Result<(), Error> {
        let key = (client.service_id(), self.0[0].0.identity(), self.0.len());
        if LOADED.with_borrow(|loaded| loaded.contains(&key)) {
            return self.run_again(client);
        }
        self.check(client)?;
        let inputs: Vec<_> = self.0.iter().flat_map(|(_, buffers)| buffers.inputs).copied().collect();
        let outputs: Vec<_> = self.0.iter().flat_map(|(_, buffers)| buffers.outputs).copied().collect();
        Queue::checked(client, &inputs, &outputs, |queue| self.enqueue(queue)).map_err(Error::Launch)?;
        LOADED.with_borrow_mut(|loaded| loaded.insert(key));
        Ok(())
    }

    /// Queues plans that have run together on `client`, with less work for the host.
    ///
    /// # Errors
    ///
    /// The buffers do not fit the problems.
    pub fn run_again(&self, client: &Client) -> Result<(), Error> {
        self.check(client)?;
        self.enqueue(&mut Queue::Device(client));
        Ok(())
    }

    fn check(&self, client: &Client) -> Result<(), Error> {
        let is_valid = |(plan, buffers): &(&Plan, Buffers)| {
            plan.fits(client, buffers) && (self.0.len() == 1 || plan.problem.is_pointwise())
        };
        let threads = |(plan, _): &(&Plan, Buffers)| plan.mapping.threads;
        let agree = self.0.iter().all(|slot| threads(slot) == threads(&self.0[0]));
        if agree && self.0.iter().all(is_valid) { Ok(()) } else { Err(Error::Buffers) }
    }

    fn enqueue(&self, queue: &mut Queue) {
        let (mut blocks, mut targets) = (0, SmallVec::<[Handle; 4]>::new());
        let each = self.0.iter().map(|(plan, buffers)| {
            let target = |(binding, &output): (&Binding, &&Handle)| {
                if binding.partial_stride > 0 {
                    queue.workspace(binding.tensor.bytes)
                } else {
                    output.clone()
                }
            };
            targets = plan.bindings[buffers.inputs.len()..].iter().zip(buffers.outputs).map(target).collect();
            let walk = plan.walk(blocks, MAX_BLOCKS / self.0.len());
            blocks += walk.blocks;
            plan.arguments(walk, buffers, &targets)
        });
        let slots = SlotsLaunch { each: each.collect() };

        let (first, buffers) = &self.0[0];
        let (threads, width) = (first.mapping.threads.count, first.mapping.threads.width);
        let is_huge = self.0.iter().any(|(plan, _)| plan.is_huge());
        if first.problem.is_pointwise() {
            queue.launch(Rows::<true> { threads, width }, blocks, is_huge, slots);
        } else {
            queue.launch(Rows::<false> { threads, width }, blocks, is_huge, slots);
        }

        for (plan, finished) in &first.finishes {
            let inputs: Vec<_> = finished.iter().map(|&output| &targets[output]).collect();
            let outputs: Vec<_> = finished.iter().map(|&output| buffers.outputs[output]).collect();
            Launch(&[(plan, Buffers { inputs: &inputs, outputs: &outputs, scalars: &[] })]).enqueue(queue);
        }
    }
}

impl Plan {
    /// The kernels of one launch of `slots` such plans, for a compiler. Any client will do, and nothing runs.
    pub fn kernels(&self, client: &Client, slots: usize) -> Vec<Box<dyn CubeKernel>> {
        Queue::kernels(client, |queue| {
            let handles: Vec<_> =
                self.problem.tensors().map(|tensor| queue.workspace(tensor.bytes)).collect();
            let handles: Vec<_> = handles.iter().collect();
            let (inputs, outputs) = handles.split_at(self.problem.inputs.len());
            let buffers = Buffers { inputs, outputs, scalars: &vec![0.0; self.problem.graph.scalars] };
            Launch(&vec![(self, buffers); slots]).enqueue(queue);
        })
    }

    /// How many launches it takes.
    pub fn launches(&self) -> usize {
        1 + self.finishes.iter().map(|(plan, _)| plan.launches()).sum::<usize>()
    }

    /// What its kernels depend on.
    pub fn identity(&self) -> Identity {
        let buffer = |binding: &Binding| (binding.tensor.dtype, binding.width, is_splat(binding));
        Identity {
            code: self.code.clone(),
            axes: [self.problem.row_axes, self.problem.shape.len()],
            buffers: self.bindings.iter().map(buffer).collect(),
            pairs: self.problem.counters.iter().map(has_pairs).collect(),
            is_huge: self.is_huge(),
            finishes: self.finishes.iter().map(|(plan, _)| plan.identity()).collect(),
        }
    }

    fn fits(&self, client: &Client, buffers: &Buffers) -> bool {
        let problem = &self.problem;
        let counts = [buffers.inputs.len(), buffers.outputs.len(), buffers.scalars.len()];
        let mut tensors = buffers.inputs.iter().chain(buffers.outputs).zip(problem.tensors());
        let memory = |handle: &Handle| (handle.memory.descriptor().id.value, handle.offset_start);
        let is_shared =
            |&[input, output]: &[usize; 2]| memory(buffers.inputs[input]) == memory(buffers.outputs[output]);
        counts == [problem.inputs.len(), problem.outputs.len(), problem.graph.scalars]
            && tensors.all(|(handle, tensor)| holds(client, handle, tensor.bytes))
            && problem.in_place.iter().all(is_shared)
    }

    fn arguments(&self, walk: WalkLaunch, buffers: &Buffers, targets: &[Handle]) -> ArgumentsLaunch {
        let (inputs, outputs) = self.bindings.split_at(buffers.inputs.len());
        let bound =
            inputs.iter().zip(buffers.inputs).zip(&self.code.through).filter(|(_, output)| output.is_none());
        let counter = |counter: &Tensor| {
            let (rows, columns) = counter.strides.split_at(self.problem.row_axes);
            CounterLaunch {
                offset: counter.offset,
                row_strides: rows.iter().rev().copied().collect(),
                column_strides: columns.iter().rev().copied().collect(),
                has_pairs: has_pairs(counter),
            }
        };
        ArgumentsLaunch {
            walk,
            inputs: bound.map(|((input, handle), _)| self.bind(input, handle, false)).collect(),
            outputs: outputs
                .iter()
                .zip(targets)
                .map(|(output, handle)| self.bind(output, handle, true))
                .collect(),
            counters: self.problem.counters.iter().map(counter).collect(),
            scalars: buffers.scalars.iter().copied().collect(),
            code: self.code.clone(),
        }
    }

    fn walk(&self, first_block: usize, max_blocks: usize) -> WalkLaunch {
        let (problem, mapping) = (&self.problem, &self.mapping);
        let (&line, outer) = problem.column_shape().split_last().expect("a merged problem has a column axis");
        let items = mapping.slabs * mapping.parts;
        WalkLaunch {
            row_extents: problem.row_shape().iter().rev().copied().collect(),
            column_extents: [line.div_ceil(mapping.threads.width)]
                .into_iter()
                .chain(outer.iter().rev().copied())
                .collect(),
            rows: mapping.rows,
            accesses: mapping.accesses,
            line,
            group_bits: mapping.group.ilog2() as usize,
            steps: mapping.steps,
            chunks: mapping.chunks,
            parts: mapping.parts,
            items,
            first_block,
            blocks: if mapping.threads.has_one_item { items } else { items.min(max_blocks) },
            threads: mapping.threads,
        }
    }

    fn bind(&self, binding: &Binding, handle: &Handle, writable: bool) -> StridedLaunch {
        let Binding { tensor, width, partial_stride } = binding;
        let (rows, columns) = tensor.strides.split_at(self.problem.row_axes);
        StridedLaunch {
            buffer: BufferLaunch { handle: handle.clone(), dtype: tensor.dtype, width: *width, writable },
            offset: tensor.offset,
            row_strides: rows.iter().rev().copied().collect(),
            column_strides: columns.iter().rev().copied().collect(),
            partial_stride: *partial_stride,
            is_splat: is_splat(binding),
        }
    }
}

/// Whether a kernel on `client` can use the first `bytes` of `handle`.
pub(crate) fn holds(client: &Client, handle: &Handle, bytes: usize) -> bool {
    let alignment =
        if client.name() == "cuda" { WIDEST_ACCESS as u64 } else { client.properties().memory.alignment };
    handle.service == client.service_id()
        && handle.size_in_used() >= bytes as u64
        && handle.offset_start.unwrap_or(0).is_multiple_of(alignment)
}

fn has_pairs(counter: &Tensor) -> bool {
    let Some((1, outer)) = counter.strides.split_last() else { return false };
    outer.iter().chain([&counter.offset]).all(|step| step.is_multiple_of(2))
}

fn is_splat(binding: &Binding) -> bool {
    binding.tensor.strides.last() == Some(&0)
}
