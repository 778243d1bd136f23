//! Replaying with weights that stay the same, as in inference. The work of a call then grows only with its own arguments.

use super::{
    call::slot_of, executable::Executable, executor::Executor, failure::Tensors, recording::Recording,
    run::register, slot::Slot, window::Ran,
};
use crate::{counters::TOTALS, import::BurnsWork};
use burn_cubecl::fusion::CubeFusionHandle;
use burn_ir::TensorId;
use burn_std::Strides;
use kerf_compiler::program::{BufferId, Topic, Work};
use parking_lot::Mutex;
use std::{
    collections::{HashMap, HashSet},
    sync::{Arc, OnceLock, Weak},
};

/// A model's tensors, which are the first arguments of its replays. Nothing writes to them while this holds them.
#[derive(Default)]
pub struct Pinned {
    pub(crate) weights: OnceLock<Vec<CubeFusionHandle>>,
    /// By the address of each recording, which the weak pointer keeps from reuse.
    bound: Mutex<HashMap<usize, (Weak<Recording>, Bound)>>,
}

/// A recording's program with the weights and the constants in their places.
struct Bound {
    executable: Arc<Executable>,
    scalars: Vec<f32>,
    slots: Vec<Slot>,
    arguments: Vec<Argument>,
}

/// One that is no weight.
struct Argument {
    lie: Option<Lie>,
    /// Its place among the inputs, if it is one.
    place: Option<usize>,
    /// Its id, if the function returns it as it is.
    returned: Option<TensorId>,
}

/// The strides and the bytes of a tensor that those describe.
pub type Lie = (Strides, u64);

pub fn lie(tensor: &CubeFusionHandle, executor: &Executor) -> Option<Lie> {
    let is_plain = tensor.tiles.is_none() && tensor.qparams.is_none() && !executor.lazies.is_hooked(tensor);
    is_plain.then(|| (tensor.strides.clone(), tensor.handle.size_in_used()))
}

impl Pinned {
    /// Whether a replay needs no weights among its arguments.
    pub fn has_weights(&self) -> bool {
        self.weights.get().is_some()
    }

    /// Remembers the program that `recording` has just run, for other arguments that lay as `lies` says.
    pub(crate) fn bind(
        &self,
        recording: &Arc<Recording>,
        Ran { executable, scalars }: Ran,
        lies: Vec<Option<Lie>>,
        executor: &Executor,
    ) {
        let (weights, inputs) =
            (self.weights.get().expect("a replay has set them"), &recording.traced.trace.inputs);
        let (program, bindings) = (executable.program(), &executable.compiled.bindings);
        let others = || program.steps.iter().filter(|step| !matches!(step.work, Work::Launch(_)));
        let is_burns = |work: &Work| matches!(work, Work::External(work, _) if matches!(bindings.burns[work.id], BurnsWork::Operation(..)));
        let own = || recording.traced.arguments().skip(weights.len());
        let is_known =
            |result| own().chain(bindings.results.iter().map(|made| made.id)).any(|id| id == result);
        let held = || {
            recording
                .traced
                .arguments()
                .zip(weights)
                .chain(recording.constants.iter().map(|(id, tensor)| (*id, tensor)))
        };
        if others().any(|step| is_burns(&step.work))
            || !recording.result_ids.iter().copied().all(is_known)
            || held().any(|(_, tensor)| executor.lazies.is_hooked(tensor))
        {
            return;
        }

        // A launch needs only the memory, which is quicker to clone.
        let results = program.results.iter().map(|result| result.buffer);
        let whole =
            HashSet::<_>::from_iter(others().flat_map(|step| step.inputs.iter().copied()).chain(results));
        let places =
            HashMap::<_, _>::from_iter(inputs.iter().enumerate().map(|(place, input)| (input.id, place)));
        let mut slots = vec![Slot::Empty; inputs.len()];
        for (&place, tensor) in held().filter_map(|(id, tensor)| Some((places.get(&id)?, tensor))) {
            slots[place] = match (BufferId::new(place), slot_of(&executor.device, tensor.clone())) {
                (buffer, _) if program.unread.contains(&buffer) => Slot::Empty,
                (buffer, Slot::Tensor(tensor)) if !whole.contains(&buffer) => Slot::Memory(tensor.handle),
                (_, slot) => slot,
            };
        }
        let argument = |(lie, id)| Argument {
            lie,
            place: places.get(&id).copied(),
            returned: recording.result_ids.contains(&id).then_some(id),
        };
        let bound = Bound {
            arguments: lies.into_iter().zip(own()).map(argument).collect(),
            executable,
            scalars,
            slots,
        };
        let mut all = self.bound.lock();
        all.retain(|_, (recording, _)| recording.strong_count() > 0);
        all.insert(Arc::as_ptr(recording).addr(), (Arc::downgrade(recording), bound));
    }

    /// Runs the program that is bound, and takes `arguments`, if those lie as it needs.
    pub(crate) fn run(
        &self,
        recording: &Arc<Recording>,
        (arguments, lies): (&mut Vec<CubeFusionHandle>, &[Option<Lie>]),
        executor: &Executor,
        context: &mut Tensors,
    ) -> Option<()> {
        let all = self.bound.lock();
        let (_, Bound { executable, scalars, slots, arguments: wanted }) =
            all.get(&Arc::as_ptr(recording).addr())?;
        lies.iter().zip(wanted).all(|(lie, wanted)| lie.is_some() && *lie == wanted.lie).then_some(())?;
        let mut slots = slots.clone();
        for (tensor, Argument { place, returned, .. }) in arguments.drain(..).zip(wanted) {
            if let Some(id) = returned {
                context.handles.register_handle(context.tensors[id].id, tensor.clone());
            }
            if let &Some(place) = place {
                slots[place] = slot_of(&executor.device, tensor);
            }
        }
        TOTALS.lock().add(Topic::PinnedReplays, "", 1, String::new);
        let mut run = executor.start(&recording.traced.trace, executable, slots, scalars.clone());
        let results = run.run(context, &|_| unreachable!("Burn runs nothing of a bound program"));
        results
            .into_iter()
            .zip(&executable.compiled.bindings.results)
            .for_each(|(result, tensor)| register(result, tensor, context));
        Some(())
    }
}
