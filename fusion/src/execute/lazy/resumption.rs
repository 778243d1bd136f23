//! The recipes that a call must run before its own operations, because some of its inputs are lazy.

use super::table::{Anchor, Lazy, Origin, Source};
use crate::{
    operation::{Meaning, Note, ONE},
    trace::{Call, Trace},
};
use burn_ir::{IrVisitorMut, OperationIr, ScalarIr, TensorId, TensorIr, TensorStatus};
use std::{
    collections::{BTreeSet, HashMap, HashSet},
    sync::Arc,
};

/// The lazy inputs of one call.
#[derive(Default)]
pub struct Resumption {
    /// Each with its place among the inputs, and the number of its origin.
    lazies: Vec<(usize, Arc<Lazy>, usize)>,
    origins: Vec<Arc<Origin>>,
    /// The place of each origin's anchors: among the inputs, or after them among `extras`.
    places: HashMap<(usize, Source), usize>,
    pub extras: Vec<Anchor>,
    /// All of this that decides the operations.
    pub pattern: Vec<u64>,
}

/// The operations of some recipes, in the ids and the lengths of the window that they go before.
#[derive(Default)]
pub struct Prefix {
    pub operations: Vec<OperationIr>,
    /// The id of each extra anchor.
    pub extras: Vec<TensorId>,
    /// Where the lengths after the window's own come from.
    extents: Vec<Extent>,
    /// The origin and the position there of each operation that is no note.
    sources: Vec<(usize, usize)>,
}

#[derive(Clone, Copy, PartialEq)]
enum Extent {
    /// A relative length of an origin.
    Origin(usize, usize),
    /// An axis of an extra anchor.
    Extra(usize, usize),
}

impl Resumption {
    /// `inputs` has the global id of each of the call's inputs.
    pub fn new(lazies: Vec<(usize, Arc<Lazy>)>, inputs: impl ExactSizeIterator<Item = TensorId>) -> Self {
        let (mut resumption, count) = (Self::default(), inputs.len());
        // Attention is found only if a tensor is one value, whether a recipe or the window names it.
        let mut known: HashMap<_, _> = inputs.take_while(|_| !lazies.is_empty()).zip(0..).collect();
        for (input, lazy) in lazies {
            let Self { origins, places, extras, pattern, .. } = &mut resumption;
            let origin =
                origins.iter().position(|origin| Arc::ptr_eq(origin, &lazy.origin)).unwrap_or_else(|| {
                    origins.push(lazy.origin.clone());
                    origins.len() - 1
                });
            pattern.extend([
                lazy.origin.id,
                input as u64,
                origin as u64,
                lazy.number as u64,
                lazy.anchors.len() as u64,
            ]);
            for (source, anchor) in &lazy.anchors {
                let mut add = || {
                    extras.push(anchor.clone());
                    count + extras.len() - 1
                };
                let place = places.entry((origin, *source)).or_insert_with(|| match source {
                    Source::Tensor(_) => *known.entry(anchor.tensor.id).or_insert_with(add),
                    _ => add(),
                });
                pattern.push(*place as u64);
            }
            resumption.lazies.push((input, lazy, origin));
        }
        resumption
    }

    pub fn lazies(&self) -> impl Iterator<Item = &Arc<Lazy>> {
        self.lazies.iter().map(|(_, lazy, _)| lazy)
    }

    /// The ids of the lazy ones among the inputs of `trace`.
    pub fn ids(&self, trace: &Trace) -> HashSet<TensorId> {
        self.lazies.iter().map(|&(input, ..)| trace.inputs[input].id).collect()
    }

    pub fn prefix(&self, trace: &Trace) -> Prefix {
        let ids = trace.operations.iter().flat_map(OperationIr::nodes).map(|tensor| tensor.id.value());
        let first = ids.max().map_or(0, |last| last + 1);
        let extras = Vec::from_iter((first..).take(self.extras.len()).map(TensorId::new));
        let mut writer = Writer {
            next_id: first + extras.len() as u64,
            first_extent: trace.extents.max(ONE + 1),
            prefix: Prefix { extras, ..Prefix::default() },
            origin: 0,
            ids: HashMap::new(),
        };
        for origin in 0..self.origins.len() {
            (writer.origin, writer.ids) = (origin, HashMap::new());
            self.write_origin(&mut writer, trace);
        }
        let Prefix { operations, extras, .. } = &mut writer.prefix;
        let read = operations.iter().flat_map(OperationIr::inputs).filter(|input| extras.contains(&input.id));
        operations.push(Note::Resume.on(operations.iter().flat_map(OperationIr::outputs).chain(read)));
        writer.prefix
    }

    fn write_origin(&self, writer: &mut Writer, trace: &Trace) {
        let (origin, choice) = (writer.origin, &self.origins[writer.origin].choice);
        let lazies = || self.lazies.iter().filter(|lazy| lazy.2 == origin);
        for (&(_, source), &place) in self.places.iter().filter(|((own, _), _)| *own == origin) {
            if let Source::Tensor(id) = source {
                let extra = || writer.prefix.extras[place - trace.inputs.len()];
                writer.ids.insert(id, trace.inputs.get(place).map_or_else(extra, |input| input.id));
            }
        }
        // Threads that share a tensor have two ids for it, so one recipe may stand for two inputs.
        let mut twins = Vec::new();
        for (input, lazy, _) in lazies() {
            let (own, input) = (&lazy.recipe().0, &trace.inputs[*input]);
            twins.extend((*writer.ids.entry(own.id).or_insert(input.id) != input.id).then_some((own, input)));
        }
        let recipes = || lazies().map(|(_, lazy, _)| &lazy.recipe().1);
        let attentions = BTreeSet::from_iter(recipes().filter_map(|recipe| recipe.attention));
        let positions = BTreeSet::from_iter(recipes().flat_map(|recipe| recipe.positions.iter().copied()));
        let mut rounded = Vec::new();
        for position in positions {
            if let Meaning::Random(out, _) = &choice.trace.meanings[position] {
                let key = self.extra(writer, trace, Source::Key(out.id));
                writer.prefix.operations.push(Note::Key.on(&key));
            }
            let original = &choice.trace.operations[position];
            let operation = writer.renamed(original);
            let outputs = || original.outputs().zip(operation.outputs());
            rounded.extend(
                outputs().filter(|(old, _)| choice.rounded.contains(&old.id)).map(|(_, new)| new.clone()),
            );
            writer.prefix.operations.push(operation);
            writer.prefix.sources.push((origin, position));
        }
        for (own, twin) in twins {
            let mut input = own.clone();
            writer.visit_tensor_mut(&mut input);
            let out = TensorIr { id: twin.id, ..input.clone() };
            writer.prefix.operations.push(OperationIr::BaseFloat(burn_ir::BaseOperationIr::Reshape(
                burn_ir::ShapeOpIr { input, out },
            )));
        }
        for position in attentions {
            let [output, statistics] =
                [0, 1].map(|result| self.extra(writer, trace, Source::Attention(position, result)));
            if let Some(results) = output.zip(statistics) {
                let mut operands = Vec::from_iter(choice.trace.operations[position].inputs().cloned());
                operands.iter_mut().for_each(|operand| writer.visit_tensor_mut(operand));
                writer
                    .prefix
                    .operations
                    .push(Note::Recall.on(operands.iter().chain([&results.0, &results.1])));
            }
        }
        writer.prefix.operations.push(Note::Round.on(&rounded));
    }

    /// An anchor that is none of Burn's tensors, if the origin has it.
    fn extra(&self, writer: &mut Writer, trace: &Trace, source: Source) -> Option<TensorIr> {
        let extra = self.places.get(&(writer.origin, source))? - trace.inputs.len();
        let mut tensor = TensorIr { id: writer.prefix.extras[extra], ..self.extras[extra].tensor.clone() };
        tensor
            .shape
            .iter_mut()
            .enumerate()
            .for_each(|(axis, length)| *length = writer.extent(Extent::Extra(extra, axis)));
        Some(tensor)
    }

    /// Puts the lengths, the forms and the scalars of `prefix` with those of the window's own call.
    pub fn extend(&self, prefix: &Prefix, call: &mut Call, scalars: &mut Vec<f32>) {
        call.extents.resize(call.extents.len().max(ONE + 1), 1);
        call.extents.extend(prefix.extents.iter().map(|&extent| match extent {
            Extent::Origin(origin, relative) => self.origins[origin].call.extents[relative],
            Extent::Extra(extra, axis) => self.extras[extra].tensor.shape[axis],
        }));
        let (mut forms, mut numbers) = (Vec::new(), Vec::new());
        for &(origin, position) in &prefix.sources {
            let origin = &self.origins[origin];
            if let Some((form, places)) = origin.choice.trace.scalars_at(position) {
                forms.push(origin.call.key.forms[form]);
                numbers.extend(&origin.scalars[places]);
            }
        }
        call.key.forms.splice(..0, forms);
        scalars.splice(..0, numbers);
    }
}

/// Gives the tensors of one origin after another new ids and new lengths, in the order of their first use.
struct Writer {
    prefix: Prefix,
    origin: usize,
    ids: HashMap<TensorId, TensorId>,
    next_id: u64,
    first_extent: usize,
}

impl Writer {
    fn renamed(&mut self, operation: &OperationIr) -> OperationIr {
        let mut operation = operation.clone();
        operation.visit_mut(self);
        operation
    }

    fn extent(&mut self, extent: Extent) -> usize {
        let extents = &mut self.prefix.extents;
        self.first_extent
            + extents.iter().position(|&known| known == extent).unwrap_or_else(|| {
                extents.push(extent);
                extents.len() - 1
            })
    }
}

impl IrVisitorMut for Writer {
    fn visit_tensor_mut(&mut self, tensor: &mut TensorIr) {
        tensor.id = *self.ids.entry(tensor.id).or_insert_with(|| {
            self.next_id += 1;
            TensorId::new(self.next_id - 1)
        });
        if tensor.status == TensorStatus::ReadWrite {
            tensor.status = TensorStatus::ReadOnly;
        }
        for relative in tensor.shape.iter_mut().filter(|relative| **relative != ONE) {
            *relative = self.extent(Extent::Origin(self.origin, *relative));
        }
    }

    /// The numbers of placeholders would tell one layer's recipes from another's.
    fn visit_scalar_mut(&mut self, scalar: &mut ScalarIr) {
        *scalar = ScalarIr::UInt(0);
    }
}
