//! Launching a plan.

use crate::{
    error::Error,
    kernel::{ArgumentsLaunch, Rows, code::Code, tensor::StridedLaunch, walk::WalkLaunch},
    plan::{Binding, Plan},
};
use cubecl::{prelude::*, server::Handle};
use cubecl_common::device::ServiceId;
use kerf_core::{
    DType,
    global::{BufferLaunch, WIDEST_ACCESS},
    launch::{MAX_BLOCKS, Queue},
};
use smallvec::SmallVec;
use std::{cell::RefCell, collections::HashSet, sync::Arc};

/// The memory and the scalars for one launch, in the order in which the problem got them.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
pub struct Buffers<'a> {
    pub inputs: &'a [&'a Handle],
    pub outputs: &'a [&'a Handle],
    pub scalars: &'a [f32],
}

/// What tells one kernel from another.
#[derive(PartialEq, Eq, Hash)]
struct Identity {
    code: Arc<Code>,
    axes: [usize; 2],
    buffers: Vec<(DType, usize, bool)>,
    is_huge: bool,
}

thread_local! {
    /// The kernels of the plans that have run.
    static LOADED: RefCell<HashSet<(ServiceId, Vec<Identity>)>> = RefCell::default();
}

impl Plan {
    /// Queues the plan on `client`, whose device it must be for. If its kernels are new, this waits to hear that they
    /// were queued. Otherwise, if it finds no memory, reading an output is the error.
    ///
    /// # Errors
    ///
    /// The buffers do not fit the problem, or the device could not compile a kernel or find memory. Every input
    /// stays readable.
    pub fn launch(&self, client: &Client, buffers: &Buffers) -> Result<(), Error> {
        let mut key = (client.service_id(), Vec::new());
        self.identify(&mut key.1);
        if LOADED.with_borrow(|loaded| loaded.contains(&key)) {
            return self.launch_again(client, buffers);
        }
        self.check(client, buffers)?;
        Queue::checked(client, buffers.inputs, buffers.outputs, |queue| self.enqueue(queue, buffers))
            .map_err(Error::Launch)?;
        LOADED.with_borrow_mut(|loaded| loaded.insert(key));
        Ok(())
    }

    /// The same for a plan that has run on `client`, with less work for the host.
    ///
    /// # Errors
    ///
    /// The buffers do not fit the problem.
    pub fn launch_again(&self, client: &Client, buffers: &Buffers) -> Result<(), Error> {
        self.check(client, buffers)?;
        self.enqueue(&mut Queue::Device(client), buffers);
        Ok(())
    }

    /// The kernels of one launch, for a compiler. Any client will do, and nothing runs.
    pub fn kernels(&self, client: &Client) -> Vec<Box<dyn CubeKernel>> {
        Queue::kernels(client, |queue| {
            let handles: Vec<_> =
                self.problem.tensors().map(|tensor| queue.workspace(tensor.bytes)).collect();
            let handles: Vec<_> = handles.iter().collect();
            let (inputs, outputs) = handles.split_at(self.problem.inputs.len());
            self.enqueue(
                queue,
                &Buffers { inputs, outputs, scalars: &vec![0.0; self.problem.graph.scalars] },
            );
        })
    }

    fn check(&self, client: &Client, buffers: &Buffers) -> Result<(), Error> {
        let problem = &self.problem;
        let counts = [buffers.inputs.len(), buffers.outputs.len(), buffers.scalars.len()];
        let alignment =
            if client.name() == "cuda" { WIDEST_ACCESS as u64 } else { client.properties().memory.alignment };
        let mut handles = buffers.inputs.iter().chain(buffers.outputs).zip(problem.tensors());
        let fits = counts == [problem.inputs.len(), problem.outputs.len(), problem.graph.scalars]
            && handles.all(|(handle, tensor)| {
                handle.service == client.service_id()
                    && handle.size_in_used() >= tensor.bytes as u64
                    && handle.offset_start.unwrap_or(0).is_multiple_of(alignment)
            });
        if fits { Ok(()) } else { Err(Error::Buffers) }
    }

    fn identify(&self, kernels: &mut Vec<Identity>) {
        let buffer = |binding: &Binding| (binding.tensor.dtype, binding.width, is_splat(binding));
        kernels.push(Identity {
            code: self.code.clone(),
            axes: [self.problem.row_axes, self.problem.shape.len()],
            buffers: self.bindings.iter().map(buffer).collect(),
            is_huge: self.is_huge(),
        });
        self.finishes.iter().for_each(|(plan, _)| plan.identify(kernels));
    }

    /// Whether it needs 64-bit indices. Threads count a little past the last row and column.
    fn is_huge(&self) -> bool {
        let lengths = self.bindings.iter().map(|Binding { tensor, .. }| tensor.bytes / tensor.dtype.size());
        let deal = &self.deal;
        lengths
            .chain([deal.rows, deal.accesses * deal.threads.width, deal.slabs * deal.parts])
            .any(|count| count > i32::MAX as usize)
    }

    fn enqueue(&self, queue: &mut Queue, buffers: &Buffers) {
        let (inputs, outputs) = self.bindings.split_at(buffers.inputs.len());
        let target = |(binding, &output): (&Binding, &&Handle)| {
            if binding.partial_stride > 0 { queue.workspace(binding.tensor.bytes) } else { output.clone() }
        };
        let targets: SmallVec<[Handle; 4]> = outputs.iter().zip(buffers.outputs).map(target).collect();
        let arguments = ArgumentsLaunch {
            walk: self.walk(),
            inputs: inputs
                .iter()
                .zip(buffers.inputs)
                .map(|(input, handle)| self.bind(input, handle, false))
                .collect(),
            outputs: outputs
                .iter()
                .zip(&targets)
                .map(|(output, handle)| self.bind(output, handle, true))
                .collect(),
            scalars: buffers.scalars.iter().copied().collect(),
            code: self.code.clone(),
        };
        let (threads, width) = (self.deal.threads.count, self.deal.threads.width);
        let blocks = (self.deal.slabs * self.deal.parts).min(MAX_BLOCKS);
        if self.problem.is_pointwise() {
            queue.launch(Rows::<true> { threads, width }, blocks, self.is_huge(), arguments);
        } else {
            queue.launch(Rows::<false> { threads, width }, blocks, self.is_huge(), arguments);
        }

        for (plan, finished) in &self.finishes {
            let inputs: Vec<_> = finished.iter().map(|&output| &targets[output]).collect();
            let outputs: Vec<_> = finished.iter().map(|&output| buffers.outputs[output]).collect();
            plan.enqueue(queue, &Buffers { inputs: &inputs, outputs: &outputs, scalars: &[] });
        }
    }

    fn walk(&self) -> WalkLaunch {
        let (problem, deal) = (&self.problem, &self.deal);
        let (&line, outer) = problem.column_shape().split_last().expect("a merged problem has a column axis");
        WalkLaunch {
            row_extents: problem.row_shape().iter().rev().copied().collect(),
            column_extents: [line.div_ceil(deal.threads.width)]
                .into_iter()
                .chain(outer.iter().rev().copied())
                .collect(),
            rows: deal.rows,
            accesses: deal.accesses,
            line,
            group: deal.group,
            groups: deal.threads.count / deal.group,
            steps: deal.steps,
            chunks: deal.chunks,
            parts: deal.parts,
            items: deal.slabs * deal.parts,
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

fn is_splat(binding: &Binding) -> bool {
    binding.tensor.strides.last() == Some(&0)
}
