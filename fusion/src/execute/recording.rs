//! A traced window with all of one call but its arguments, so that it can run again.

use super::{failure::Tensors, run::Unfused, window::CompiledWindow};
use crate::{
    counters::TOTALS,
    operation::{Meaning, Product, describe},
    trace::Trace,
};
use burn_cubecl::fusion::{CubeFusionHandle, FallbackOperation};
use burn_ir::{HandleContainer, OperationIr, TensorId, TensorIr, TensorStatus};
use kerf_compiler::program::{Counters, Topic};
use parking_lot::Mutex;
use std::{
    collections::{HashMap, HashSet},
    panic::{AssertUnwindSafe, catch_unwind, resume_unwind},
    sync::Arc,
};

/// About the memory that a recording takes for each operation.
const OPERATION_BYTES: usize = 1 << 10;

/// Why a trace cannot be replayed.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Unreplayable {
    /// Its window ran before the function had returned, or not on Kerf.
    #[error("it reads a tensor, waits for the device, seeds it, or uses a type that is left to Burn")]
    Cut,
    /// A tensor that it made is alive, and no result.
    #[error(
        "a tensor of {0:?} that it made outlives it, in a static, a cell or a graph that had no backward pass"
    )]
    Escaped(Vec<usize>),
    /// An operation has effects that its tensors do not show.
    #[error("Kerf cannot see what its operation `{0}` does")]
    Opaque(String),
    /// A result is no part of the trace.
    #[error("it returns a tensor that it did not use")]
    Foreign,
    /// This says nothing of later calls.
    #[error("one of its tensors has failed")]
    Failed,
}

/// The window of a trace. Ids here are relative.
pub struct Traced {
    /// The operation that gives the function its arguments.
    pub start: OperationIr,
    /// The operations after it.
    pub trace: Arc<Trace>,
    pub window: Mutex<CompiledWindow>,
}

impl Traced {
    pub fn new(mut operations: Vec<OperationIr>) -> Self {
        let start = operations.remove(0);
        // Autodiff drops tensors in an order that differs from call to call, and each order would get its own programs.
        let dropped = |operation: &OperationIr| {
            if let OperationIr::Drop(tensor) = operation { Some(tensor.id) } else { None }
        };
        for drops in operations.chunk_by_mut(|first, next| dropped(first).and(dropped(next)).is_some()) {
            drops.sort_by_key(dropped);
        }
        let window = CompiledWindow::new(operations);
        Self { start, trace: window.trace().clone(), window: Mutex::new(window) }
    }

    pub(super) fn arguments(&self) -> impl Iterator<Item = TensorId> {
        self.start.outputs().map(|tensor| tensor.id)
    }
}

/// One call of a traced function.
pub struct Recording {
    pub(super) traced: Arc<Traced>,
    /// It has handles only while it runs.
    pub(super) context: Mutex<Tensors>,
    pub(super) constants: Vec<(TensorId, CubeFusionHandle)>,
    pub(super) result_ids: Vec<TensorId>,
    /// With their true shapes.
    results: Vec<TensorIr>,
    /// Burn's own form of each operation, which knows its tensors by their traced ids.
    unfused: Vec<Option<Arc<dyn FallbackOperation>>>,
    /// The traced ids of the tensors that have others in a replay.
    traced_ids: HashMap<TensorId, TensorId>,
    counters: Counters,
}

impl Recording {
    /// `context` is that of a call which is about to run, and `results` are global.
    pub(crate) fn new(
        traced: &Arc<Traced>,
        results: &[TensorId],
        context: &Tensors,
        unfused: Unfused,
    ) -> Result<Self, Unreplayable> {
        let Trace { operations, meanings, inputs, consumed, .. } = &*traced.trace;
        let each = || operations.iter().zip(meanings);
        if let Some((opaque, _)) =
            each().find(|(_, meaning)| matches!(meaning, Meaning::Other { is_barrier: true }))
        {
            return Err(Unreplayable::Opaque(describe(opaque)));
        }
        let working = || operations.iter().filter(|operation| !matches!(operation, OperationIr::Drop(_)));
        let used = HashSet::<_>::from_iter(working().flat_map(OperationIr::nodes).map(|tensor| tensor.id));
        let arguments = HashSet::<_>::from_iter(traced.arguments());
        let relative =
            HashMap::<_, _>::from_iter(used.union(&arguments).map(|id| (context.tensors[id].id, *id)));
        let result_ids: Vec<_> = results
            .iter()
            .map(|id| relative.get(id).copied())
            .collect::<Option<_>>()
            .ok_or(Unreplayable::Foreign)?;

        let (kept, made) = (HashSet::<_>::from_iter(&result_ids), working().flat_map(OperationIr::outputs));
        let mut made = made.map(|tensor| tensor.id).chain(traced.arguments());
        if let Some(escaped) = made.find(|id| !consumed.contains(id) && !kept.contains(id)) {
            return Err(Unreplayable::Escaped(context.tensors[&escaped].shape.to_vec()));
        }
        let constants =
            inputs.iter().map(|input| input.id).filter(|id| used.contains(id) && !arguments.contains(id));
        let hold = |id| Some((id, context.handles.get_handle_ref(&context.tensors[&id].id)?.clone()));
        let constants: Vec<_> = constants.map(hold).collect::<Option<_>>().ok_or(Unreplayable::Failed)?;

        let mut counters = Counters::default();
        counters.add(Topic::Replays, "", 1, String::new);
        for product in operations.iter().filter_map(Product::of) {
            counters.add(Topic::Recorded(product.kind), "", 1, String::new);
        }
        let keep =
            |(position, (_, meaning))| (!matches!(meaning, &Meaning::Drop)).then(|| unfused(position).into());
        let renamed = result_ids.iter().chain(constants.iter().map(|(id, _)| id));
        let result = |id| TensorIr { status: TensorStatus::NotInit, ..context.tensors[id].clone() };
        Ok(Self {
            traced: traced.clone(),
            context: Mutex::new(Tensors {
                tensors: context.tensors.clone(),
                handles: HandleContainer::new(),
                scalars: context.scalars.clone(),
                shapes_relative2global: context.shapes_relative2global.clone(),
                ranges: context.ranges.clone(),
            }),
            traced_ids: renamed.map(|id| (*id, context.tensors[id].id)).collect(),
            results: result_ids.iter().map(result).collect(),
            unfused: each().enumerate().map(keep).collect(),
            constants,
            result_ids,
            counters,
        })
    }

    /// The program may drop a constant's own tensor, so each gets an id that nothing else has.
    pub(crate) fn with_own_ids(mut self, new: impl Fn() -> TensorId) -> Self {
        self.constants.iter().for_each(|(id, _)| rename(self.context.get_mut(), id, new()));
        self
    }

    pub(crate) fn results(&self) -> &[TensorIr] {
        &self.results
    }

    /// About the memory that only it keeps alive, on the host and on the device.
    pub fn bytes(&self) -> usize {
        let own = self.constants.iter().filter(|(id, _)| self.traced.trace.consumed.contains(id));
        self.unfused.len() * OPERATION_BYTES
            + own.map(|(_, upload)| upload.handle.size_in_used() as usize).sum::<usize>()
    }

    /// Calls `run` with a context that has `handles`, and in which the results have the ids of `outputs`.
    pub(crate) fn in_context(
        &self,
        outputs: &[TensorId],
        handles: &mut HandleContainer<CubeFusionHandle>,
        run: impl FnOnce(&mut Tensors),
    ) {
        let context = &mut *self.context.lock();
        self.result_ids.iter().zip(outputs).for_each(|(id, &output)| rename(context, id, output));
        TOTALS.lock().merge(&self.counters);
        std::mem::swap(handles, &mut context.handles);
        let outcome = catch_unwind(AssertUnwindSafe(|| run(context)));
        std::mem::swap(handles, &mut context.handles);
        outcome.unwrap_or_else(|panic| resume_unwind(panic));
    }

    /// Has `run` run the window on `arguments`, in [that context](Self::in_context).
    pub(crate) fn with_arguments<T>(
        &self,
        arguments: impl Iterator<Item = CubeFusionHandle>,
        context: &mut Tensors,
        run: impl FnOnce(&mut CompiledWindow, &mut Tensors, Unfused) -> T,
    ) -> T {
        for (id, handle) in self.traced.arguments().zip(arguments).chain(self.constants.iter().cloned()) {
            context.handles.register_handle(context.tensors[&id].id, handle);
        }
        let outcome =
            run(&mut self.traced.window.lock(), context, &|position| Box::new(self.renamed(position)));
        for (id, _) in self.constants.iter().filter(|(id, _)| !self.result_ids.contains(id)) {
            context.handles.remove_handle(context.tensors[id].id);
        }
        outcome
    }

    pub(crate) fn operations(&self) -> usize {
        self.unfused.len()
    }

    fn renamed(&self, position: usize) -> Renamed {
        let operation = self.traced.trace.operations[position].clone();
        let traced_id = |tensor: &&TensorIr| Some((tensor.id, *self.traced_ids.get(&tensor.id)?));
        Renamed {
            unfused: self.unfused[position].clone().expect("a drop is no step"),
            traced_ids: operation.nodes().iter().filter_map(traced_id).collect(),
            operation,
        }
    }
}

fn rename(context: &mut Tensors, relative: &TensorId, global: TensorId) {
    context.tensors.get_mut(relative).expect("the trace has it").id = global;
}

/// Runs one of Burn's operations on handles of its own, because the first call's results may still have its ids.
struct Renamed {
    operation: OperationIr,
    unfused: Arc<dyn FallbackOperation>,
    traced_ids: HashMap<TensorId, TensorId>,
}

impl FallbackOperation for Renamed {
    fn run(&self, context: &mut Tensors) {
        let (tensors, handles, scalars, shapes_relative2global, ranges) = Default::default();
        let mut own = Tensors { tensors, handles, scalars, shapes_relative2global, ranges };
        let ids = |tensor: &TensorIr| {
            let present = context.tensors[&tensor.id].id;
            (present, self.traced_ids.get(&tensor.id).copied().unwrap_or(present))
        };
        for input in self.operation.inputs() {
            let (present, traced) = ids(input);
            own.handles.register_handle(traced, context.handles.get_handle(&present, &input.status));
        }
        self.unfused.run(&mut own);
        for (present, traced) in self.operation.outputs().map(ids) {
            match own.handles.error(&traced) {
                Some(error) => context.handles.set_error(present, error.clone()),
                None => context
                    .handles
                    .register_handle(present, own.handles.get_handle(&traced, &TensorStatus::ReadWrite)),
            }
        }
    }
}
