//! From a plan and the caller's buffers to kernel launches.

mod arguments;
mod buffers;
mod queue;

pub(crate) use arguments::{Bound, Boxes, Buffer, Global};
pub use buffers::Buffers;
pub(crate) use queue::{Kernel, Queue};

use crate::{
    Device, Error, Gemm, Plan,
    epilogue::{
        direct::{DestinationLaunch, PartsLaunch},
        evaluate::EvaluatorLaunch,
    },
    kernel,
    plan::Tiling,
    problem::{Factor, Major, Matrices, Slabs},
    thread::GROUP,
};
use cubecl::{prelude::*, server::Handle};
use cubecl_common::device::ServiceId;
use kerf_layout::MatrixCoord;
use std::{cell::RefCell, collections::HashMap, time::Instant};

/// Plans that a thread remembers. A program that passes this many starts afresh.
const CACHED_PLANS: usize = 4096;

thread_local! {
    static PLANS: RefCell<HashMap<ServiceId, HashMap<Gemm, Plan>>> = RefCell::default();
}

pub(crate) fn cached(gemm: &Gemm, client: &Client, buffers: &Buffers) -> Result<Plan, Error> {
    let known = PLANS.with_borrow(|plans| plans.get(&client.service_id())?.get(gemm).cloned());
    if let Some(plan) = known {
        // Its kernels have compiled before. Any other failure is an error on the outputs, when they are read.
        run(&plan, client, buffers, false)?;
        return Ok(plan);
    }
    // Checking nothing waits for the launches ahead, whose compiles are not Kerf's to count.
    _ = client.check([]);
    let started = Instant::now();
    let plan = gemm.plan(&Device::of(client))?;
    run(&plan, client, buffers, true)?;
    crate::compiles::count_time(started.elapsed());
    PLANS.with_borrow_mut(|plans| {
        let plans = plans.entry(client.service_id()).or_default();
        if plans.len() >= CACHED_PLANS {
            plans.clear();
        }
        plans.insert(gemm.clone(), plan.clone());
    });
    Ok(plan)
}

/// Queues `plan`. With `confirm`, waits to hear that it was queued, though not for it to run.
pub(crate) fn run(plan: &Plan, client: &Client, buffers: &Buffers, confirm: bool) -> Result<(), Error> {
    buffers.check(&plan.problem.gemm, client)?;
    enqueue(plan, &mut Queue::Device(client), buffers);
    if confirm && !plan.problem.is_empty() {
        client.check(buffers.outputs.iter().copied()).map_err(|error| Error::launch(&error))?;
    }
    Ok(())
}

pub(crate) fn enqueue(plan: &Plan, queue: &mut Queue, buffers: &Buffers) {
    let problem = &*plan.problem;
    if problem.is_empty() {
        return;
    }
    let factors = problem.factors.each_ref().map(|factor| prepare(factor, plan, queue, buffers));
    let distribution = &plan.distribution;
    let parts = match distribution.workspace() {
        // It is never touched, and CUDA does not mind a buffer that is bound twice.
        0 if plan.device.sm.is_some() => buffers.outputs[0].clone(),
        elements => queue.workspace(elements * problem.dtype().accumulator().size()),
    };
    let slabs = Slabs(&problem.batch);
    for slab in 0..slabs.count() {
        let launch = Launch { plan, buffers, factors: &factors, parts: &parts, slab };
        match plan.tiling {
            Tiling::Simt(tiling) => kernel::simt::launch(queue, &launch, tiling),
            Tiling::TensorOp(config) => kernel::tensor_op::launch(queue, &launch, config),
            Tiling::Hopper(tiling) => kernel::hopper::launch(queue, &launch, tiling),
        }
        if distribution.split_tiles > 0 {
            kernel::reduce::launch(queue, &launch);
        }
    }
}

/// Queues the copies that `factor` needs, and returns the buffer that the main loop reads.
fn prepare(factor: &Factor, plan: &Plan, queue: &mut Queue, buffers: &Buffers) -> Handle {
    if plan.problem.k == 0 {
        // Nothing is read, but an empty buffer cannot be bound.
        return queue.workspace(0);
    }
    factor.packs.iter().fold(buffers.handle(factor.source).clone(), |from, pack| {
        let to = queue.workspace(pack.bytes);
        kernel::pack::launch(queue, pack, &from, &to, &plan.device);
        to
    })
}

/// What the kernels of one slab of a batch take their arguments from.
pub(crate) struct Launch<'a> {
    pub plan: &'a Plan,
    buffers: &'a Buffers<'a>,
    factors: &'a [Handle; 2],
    parts: &'a Handle,
    slab: usize,
}

impl<'a> Launch<'a> {
    pub fn factor(&self, which: usize) -> Bound<'a> {
        let problem = &*self.plan.problem;
        let extent = MatrixCoord::new(problem.extent()[which], problem.stored_k());
        Bound {
            handle: &self.factors[which],
            matrices: &problem.factors[which].matrices,
            extent,
            slabs: Slabs(&problem.batch),
            slab: self.slab,
        }
    }

    pub fn input(&self, index: usize) -> Bound<'a> {
        self.shaped_like_product(self.buffers.inputs[index], &self.plan.problem.inputs[index])
    }

    pub fn output(&self, index: usize) -> Bound<'a> {
        self.shaped_like_product(self.buffers.outputs[index], &self.plan.problem.outputs[index])
    }

    fn shaped_like_product(&self, handle: &'a Handle, matrices: &'a Matrices) -> Bound<'a> {
        let problem = &*self.plan.problem;
        Bound { handle, matrices, extent: problem.extent(), slabs: Slabs(&problem.batch), slab: self.slab }
    }

    fn inputs(&self) -> impl Iterator<Item = Bound<'a>> {
        (0..self.plan.problem.inputs.len()).map(|index| self.input(index))
    }

    fn outputs(&self) -> impl Iterator<Item = Bound<'a>> {
        (0..self.plan.problem.outputs.len()).map(|index| self.output(index))
    }

    /// The epilogue's argument. With `vectors`, a tensor that allows it is accessed a group at a time.
    pub fn destination(&self, vectors: bool) -> DestinationLaunch {
        let problem = &*self.plan.problem;
        let width = |tensor: &Bound| if vectors && tensor.has_vectors(Major::Row, GROUP) { GROUP } else { 1 };
        DestinationLaunch {
            evaluator: EvaluatorLaunch {
                scalars: self.buffers.scalars.iter().copied().collect(),
                epilogue: problem.gemm.epilogue.clone(),
                approximate: problem.approximates(&self.plan.device),
            },
            inputs: self.inputs().map(|input| input.readable(width(&input))).collect(),
            outputs: self.outputs().map(|output| output.writable(width(&output))).collect(),
            extent: problem.extent(),
        }
    }

    pub fn parts(&self, width: usize) -> PartsLaunch {
        let dtype = self.plan.problem.dtype().accumulator();
        let buffer = arguments::BufferLaunch { handle: self.parts.clone(), dtype, width, writable: true };
        PartsLaunch { buffer, tile: self.plan.distribution.tile }
    }

    /// Whether a buffer has too many elements for 32-bit indices.
    pub fn is_huge(&self) -> bool {
        [self.factor(0), self.factor(1)]
            .into_iter()
            .chain(self.inputs())
            .chain(self.outputs())
            .any(|tensor| tensor.is_huge())
    }
}
