//! Runs a window for Burn.

use super::{
    call::call,
    capture::{Captured, GraphInputs, Successor, successors},
    cleanup::{Signs, Training},
    executable::Executable,
    executor::Executor,
    failure::Tensors,
    family::Member,
    lazy::{Conditions, Resumption, Variant},
    programs::Programs,
    recovery::{Guard, Step, Updates},
    run::{Run, Unfused, register},
    slot::Slot,
};
use crate::trace::Trace;
use burn_ir::OperationIr;
use lru::LruCache;
use std::{cell::OnceCell, num::NonZeroUsize, sync::Arc};

/// The patterns of lazy inputs that a window keeps its operations for. Its programs outlive them.
const VARIANTS: NonZeroUsize = NonZeroUsize::new(16).unwrap();

/// What earlier windows have left on a device.
#[derive(Default)]
pub struct DeviceHistory {
    training: Training,
    graph_inputs: GraphInputs,
}

impl DeviceHistory {
    /// Whether a captured graph may read a tensor.
    pub fn has_graphs(&self) -> bool {
        !self.graph_inputs.is_empty()
    }
}

/// What earlier windows have left on one of its streams.
#[derive(Default)]
pub struct StreamHistory {
    step: Step,
    /// The number of the first buffer that was allocated since the stream's queue was last empty, if a capture has asked.
    pub first_buffer: Option<usize>,
}

/// What is known of where a window ends.
#[derive(Clone, Copy, PartialEq)]
pub enum Ending {
    /// It may be in mid-step, so results may be lazy.
    Anywhere,
    WholeStep,
}

/// What ran, where a window had nothing to do with training, a capture or lazy tensors.
pub struct Ran {
    pub(super) executable: Arc<Executable>,
    pub(super) scalars: Vec<f32>,
}

pub struct CompiledWindow {
    member: Member,
    signs: Signs,
    updates: Updates,
    /// Found when a capture first needs them.
    successors: OnceCell<Vec<Successor>>,
    /// By the ending, and the pattern of the lazy inputs. `None` stands for the window as it is.
    variants: [LruCache<Vec<u64>, Option<Variant>>; 2],
    /// If it has these, the device keeps no program of it.
    own_programs: Option<Box<Programs>>,
}

impl CompiledWindow {
    pub fn new(operations: Vec<OperationIr>) -> Self {
        let trace = Trace::new(operations);
        let (signs, updates, successors) = (Signs::of(&trace), Updates::default(), OnceCell::new());
        let variants = [(); 2].map(|()| LruCache::sparse(VARIANTS));
        Self { member: Member::new(trace), signs, updates, successors, variants, own_programs: None }
    }

    /// The same for operations that will soon be forgotten. Their programs go with them.
    pub fn passing(operations: Vec<OperationIr>) -> Self {
        Self { own_programs: Some(Box::default()), ..Self::new(operations) }
    }

    pub fn trace(&self) -> &Arc<Trace> {
        &self.member.trace
    }

    pub fn run(
        &mut self,
        executor: &Executor,
        DeviceHistory { training, graph_inputs }: &mut DeviceHistory,
        stream: &mut StreamHistory,
        ending: Ending,
        context: &mut Tensors,
        unfused: Unfused,
    ) -> Option<Ran> {
        let (device, trace) = (&executor.device, &*self.member.trace.clone());
        training.before(&self.signs, &device.client);
        let captured = Captured::among_inputs(device, trace, graph_inputs, &mut stream.first_buffer, context);
        executor.copies.lock().sweep(captured.is_some());
        // A replay runs no host code, so a captured step cannot be undone.
        let guard = if device.client.is_capturing() {
            None
        } else {
            stream.step.before(device, trace, &mut self.updates, context)
        };

        let (captured, ran) = self.run_program(executor, ending, captured, guard.as_ref(), context, unfused);

        if let Some(guard) = guard {
            guard.after(device, context);
        }
        if let Some(captured) = captured {
            captured.write_back(self.successors.get_or_init(|| successors(trace)), graph_inputs, context);
        }
        ran
    }

    /// Runs the variant for this call's lazy tensors if it can, and otherwise the window as it is.
    fn run_program(
        &mut self,
        executor: &Executor,
        ending: Ending,
        captured: Option<Captured>,
        guard: Option<&Guard>,
        context: &mut Tensors,
        unfused: Unfused,
    ) -> (Option<Captured>, Option<Ran>) {
        let (device, lazies, trace) = (&*executor.device, &executor.lazies, &self.member.trace.clone());
        let (mut slots, call, scalars) = call(device, trace, context);
        let tensors = Vec::from_iter(trace.inputs.iter().map(|input| &context.tensors[&input.id]));
        let found = lazies.among(slots.iter().map(Slot::tensor));
        let resumption = Resumption::new(found, tensors.iter().map(|tensor| tensor.id));
        // A hook must not run inside a window.
        for slot in &mut slots {
            if let Slot::Tensor(tensor) = slot
                && lazies.is_hooked(tensor)
            {
                tensor.client = device.client.clone();
            }
        }

        let mut executable_of = |member: &mut Member, call, scalars: &[f32]| match &mut self.own_programs {
            Some(programs) => programs.executable(device, member, call, scalars),
            None => executor.executable(member, call, scalars),
        };
        let conditions = Conditions { extents: &call.extents, is_mixed: device.target.narrow().is_some() };
        // A graph needs fixed buffers. The guard of a step must see its gradients, so then only inputs may be lazy.
        let (has_variant, [anywhere, whole]) =
            (lazies.are_possible() && captured.is_none(), &mut self.variants);
        let (pattern, resumed) = (&resumption.pattern, &resumption);
        let new = |conditions| move || Variant::new(trace, resumed, conditions);
        let with_lazy_results = (has_variant && ending == Ending::Anywhere)
            .then(|| anywhere.get_or_insert_mut_ref(pattern, new(Some(conditions))).as_mut())
            .filter(|variant| {
                variant
                    .as_ref()
                    .zip(guard)
                    .is_none_or(|(variant, guard)| !guard.watches_any(variant.lazy_results()))
            });
        let variant = with_lazy_results
            .or_else(|| has_variant.then(|| whole.get_or_insert_mut_ref(pattern, new(None)).as_mut()))
            .flatten();
        let planned = variant.and_then(|variant| {
            let (slots, call, scalars) =
                variant.call(device, &resumption, (&slots, &tensors), (&call, &scalars));
            let executable = executable_of(&mut variant.member, call, &scalars);
            variant.suits(&executable).then_some((&*variant, executable, slots, scalars))
        });
        let is_plain = ending == Ending::WholeStep
            && guard.is_none()
            && captured.is_none()
            && resumption.lazies().next().is_none();
        let (executable, offset, pending, scalars) = match planned {
            Some((variant, executable, all_slots, all_scalars)) => {
                let pending =
                    variant.before((&slots, &tensors), call, scalars).map(|pending| (variant, pending));
                slots = all_slots;
                (executable, variant.offset(), pending, all_scalars)
            }
            None => {
                resumption.lazies().for_each(|lazy| executor.write(lazy));
                (executable_of(&mut self.member, call, &scalars), 0, None, scalars)
            }
        };
        // The program frees each anchor at its last use only if nothing else holds that.
        drop(resumption);
        lazies.prune();

        let ran = is_plain.then(|| Ran { executable: executable.clone(), scalars: scalars.clone() });
        let mut run = Run { offset, captured, ..executor.start(trace, &executable, slots, scalars) };
        let results = run.run(context, unfused);
        if let Some((variant, pending)) = pending {
            variant.after(pending, (device, lazies), &executable, &results, context);
        }
        let own = results.into_iter().zip(&executable.compiled.bindings.results);
        own.filter(|(_, tensor)| !trace.consumed.contains(&tensor.id))
            .for_each(|(result, tensor)| register(result, tensor, context));
        (run.captured, ran)
    }
}
