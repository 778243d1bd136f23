//! The operations that a call runs: the recipes of its lazy inputs, the window's own, and notes on its lazy results.

use super::{
    choice::{Choice, Conditions},
    resumption::{Prefix, Resumption},
    table::{Anchor, Lazies, Origin, Source},
};
use crate::{
    device::Device,
    execute::{
        call::{describe, slot_of},
        executable::Executable,
        failure::{Failure, Tensors},
        family::Member,
        slot::Slot,
    },
    import::BurnsWork,
    operation::Meaning,
    trace::{Call, Trace},
};
use burn_cubecl::fusion::CubeFusionHandle;
use burn_ir::{TensorId, TensorIr};
use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

pub struct Variant {
    pub member: Member,
    prefix: Prefix,
    choice: Option<Arc<Choice>>,
    /// The positions of the operations that recipes have. Burn can run none of them.
    repeated: BTreeSet<usize>,
    /// For each input, its place among the window's own and then the extra anchors.
    order: Vec<usize>,
    /// The places of the window's inputs that are anchors of its lazy results.
    anchors: Vec<usize>,
}

/// What the lazy results of a call need of it.
pub struct Pending {
    origin: Arc<Origin>,
    anchors: HashMap<Source, Result<Anchor, Failure>>,
}

impl Variant {
    /// `None` if it would be the window as it is. With `conditions`, results may be lazy.
    pub fn new(trace: &Arc<Trace>, resumption: &Resumption, conditions: Option<Conditions>) -> Option<Self> {
        let lazy_inputs = resumption.ids(trace);
        let choice =
            conditions.and_then(|conditions| Choice::of(trace, conditions, &lazy_inputs)).map(Arc::new);
        if choice.is_none() && lazy_inputs.is_empty() {
            return None;
        }
        let prefix = resumption.prefix(trace);
        let notes = choice.iter().flat_map(|choice| choice.notes());
        let operations = prefix.operations.iter().chain(&trace.operations).cloned().chain(notes);
        let member = Member::new(Trace::new(operations.collect()));

        let places: HashMap<_, _> =
            trace.inputs.iter().map(|input| input.id).chain(prefix.extras.iter().copied()).zip(0..).collect();
        let order = member.trace.inputs.iter().map(|input| places[&input.id]).collect();
        let recipes = choice.iter().flat_map(|choice| &choice.lazies).map(|(_, recipe)| recipe);
        let anchors = BTreeSet::from_iter(
            recipes.flat_map(|recipe| recipe.anchors.keys()).filter_map(|id| places.get(id).copied()),
        );
        let own = choice
            .iter()
            .flat_map(|choice| choice.positions())
            .map(|position| position + prefix.operations.len());
        let repeated = (0..prefix.operations.len()).chain(own).collect();
        Some(Self { member, prefix, choice, repeated, order, anchors: Vec::from_iter(anchors) })
    }

    /// The operations before the window's own.
    pub fn offset(&self) -> usize {
        self.prefix.operations.len()
    }

    pub fn lazy_results(&self) -> impl Iterator<Item = TensorId> {
        self.choice.iter().flat_map(|choice| &choice.lazies).map(|(tensor, _)| tensor.id)
    }

    /// Whether Kerf's kernels compute every recipe in `executable`.
    pub fn suits(&self, executable: &Executable) -> bool {
        let is_repeated = |work: &BurnsWork| matches!(work, BurnsWork::Operation(position, _) if self.repeated.contains(position));
        !executable.compiled.bindings.burns.iter().any(is_repeated)
    }

    /// Its inputs, its call and its scalars, given the window's. `tensors` are the window's inputs with their true shapes.
    pub fn call(
        &self,
        device: &Device,
        resumption: &Resumption,
        (slots, tensors): (&[Slot], &[&TensorIr]),
        (call, scalars): (&Call, &[f32]),
    ) -> (Vec<Slot>, Call, Vec<f32>) {
        let (mut call, mut scalars) = (call.clone(), scalars.to_vec());
        (call.key.inputs, call.strides) = Default::default();
        resumption.extend(&self.prefix, &mut call, &mut scalars);
        let slot = |&place: &usize| {
            let (slot, tensor) = match place.checked_sub(slots.len()).map(|extra| &resumption.extras[extra]) {
                Some(Anchor { handle, tensor }) => (slot_of(device, handle.clone()), tensor),
                None => (slots[place].clone(), tensors[place]),
            };
            describe(&mut call, &slot, tensor);
            slot
        };
        let slots = self.order.iter().map(slot).collect();
        (slots, call, scalars)
    }

    /// Takes hold of the inputs that are anchors. The arguments are the window's own.
    pub fn before(
        &self,
        (slots, tensors): (&[Slot], &[&TensorIr]),
        call: Call,
        scalars: Vec<f32>,
    ) -> Option<Pending> {
        let choice = self.choice.clone()?;
        let anchor = |&place: &usize| {
            let handle = match &slots[place] {
                Slot::Tensor(handle) => Ok(CubeFusionHandle::clone(handle)),
                other => Err(other.failure().expect("an input is a tensor or has failed").clone()),
            };
            (
                Source::Tensor(choice.trace.inputs[place].id),
                handle.map(|handle| Anchor { handle, tensor: tensors[place].clone() }),
            )
        };
        let anchors = self.anchors.iter().map(anchor).collect();
        Some(Pending { origin: Arc::new(Origin { id: self.member.id, choice, call, scalars }), anchors })
    }

    /// Gives Burn the lazy results. `results` are all of the program's.
    pub fn after(
        &self,
        Pending { origin, mut anchors }: Pending,
        (device, lazies): (&Device, &Lazies),
        executable: &Executable,
        results: &[Result<CubeFusionHandle, Failure>],
        context: &mut Tensors,
    ) {
        let (choice, program) = (&origin.choice, executable.program());
        let tensors = executable.compiled.bindings.results.iter().map(|tensor| Source::Tensor(tensor.id));
        let keys = choice.draws().into_iter().map(|draw| Source::Key(draw.id));
        let attentions = program
            .remembered
            .iter()
            .flat_map(|origin| [0, 1].map(|result| Source::Attention(origin - self.offset(), result)));
        for ((source, result), handed) in
            tensors.chain(keys).chain(attentions).zip(results).zip(&program.results)
        {
            let anchor = |handle: CubeFusionHandle| {
                let tensor = match source {
                    Source::Tensor(id) => context.tensors[&id].clone(),
                    _ => TensorIr::uninit(
                        TensorId::new(0),
                        executable.shape(handed.buffer).to_vec().into(),
                        handle.dtype,
                    ),
                };
                Anchor { handle, tensor }
            };
            anchors.insert(source, result.clone().map(anchor));
        }
        for (number, (tensor, recipe)) in choice.lazies.iter().enumerate() {
            let keys =
                recipe.positions.iter().filter_map(|&position| match &choice.trace.meanings[position] {
                    Meaning::Random(out, _) => Some(Source::Key(out.id)),
                    _ => None,
                });
            let attention = recipe
                .attention
                .into_iter()
                .flat_map(|position| [0, 1].map(|result| Source::Attention(position, result)));
            let sources = recipe.anchors.keys().map(|&id| Source::Tensor(id)).chain(keys).chain(attention);
            let own = sources
                .filter_map(|source| Some(anchors.get(&source)?.clone().map(|anchor| (source, anchor))));
            match own.collect() {
                Ok(own) => context.handles.register_handle(
                    context.tensors[&tensor.id].id,
                    lazies.add(device, &origin, number, own),
                ),
                Err(failure) => failure.pass_to(context, tensor),
            }
        }
    }
}
