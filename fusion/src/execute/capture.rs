//! Updating in place the tensors that a captured graph reads.
//!
//! A graph replays launches on fixed buffers. A program that captures counts on Burn to write a result over the input that it
//! consumes, both inside the graph and between replays. Kerf's kernels write to new buffers. So where a window consumes a
//! tensor that a graph reads, the result that takes its place is copied back into its memory.

use super::{
    failure::Tensors,
    tensor::{allocation, copy},
};
use crate::{device::Device, operation::Meaning, trace::Trace};
use burn_cubecl::fusion::CubeFusionHandle;
use burn_ir::{BaseOperationIr, OperationIr, TensorId, TensorIr, TensorStatus};
use cubecl::server::Handle;
use cubecl_server::memory_management::{ManagedMemoryHandle, WeakMemoryBinding};
use kerf_compiler::ir::strides::{Map, constant, elements};
use std::collections::HashMap;

/// The inputs that are remembered for each tensor, as those whose place it may take.
const MAX_PREDECESSORS: usize = 8;

/// The allocations that a captured closure has read, and that existed before that run of it.
#[derive(Default)]
pub struct GraphInputs(HashMap<usize, WeakMemoryBinding>);

impl GraphInputs {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    fn has(&self, buffer: &Handle) -> bool {
        self.0.contains_key(&allocation(buffer))
    }
}

/// A result that may take the place of an input. The best comes first in this order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Successor {
    /// Whether the program cloned a tensor between the two. Burn works in place only on the last clone.
    is_cloned: bool,
    operations: usize,
    input: TensorId,
    result: TensorId,
}

/// The results that come of a consumed input through tensors of its shape.
pub fn successors(trace: &Trace) -> Vec<Successor> {
    let itself = |id| (id, vec![Successor { is_cloned: false, operations: 0, input: id, result: id }]);
    let consumed = trace.inputs.iter().map(|input| input.id).filter(|id| trace.consumed.contains(id));
    let (mut lines, mut successors): (HashMap<_, _>, _) = (consumed.map(itself).collect(), Vec::new());
    for (operation, meaning) in trace.operations.iter().zip(&trace.meanings) {
        for (number, result) in operation.outputs().enumerate() {
            let leads_to_it = |&(place, operand): &(usize, &TensorIr)| match meaning {
                Meaning::View(_) => true,
                // The gradient is the second input, and has no output.
                Meaning::Update(_) => place == number + usize::from(number > 0),
                _ => operand.shape == result.shape,
            };
            let mut candidates = Vec::new();
            for (_, operand) in operation.inputs().enumerate().filter(leads_to_it) {
                candidates.extend(lines.get(&operand.id).into_iter().flatten().map(|line| Successor {
                    is_cloned: line.is_cloned || operand.status != TensorStatus::ReadWrite,
                    operations: line.operations + 1,
                    input: line.input,
                    result: result.id,
                }));
            }
            candidates.sort();
            candidates.truncate(MAX_PREDECESSORS);
            if !trace.consumed.contains(&result.id) {
                successors.extend(&candidates);
            }
            lines.insert(result.id, candidates);
        }
    }
    successors.sort();
    successors
}

/// The inputs that a window consumes and a graph reads.
pub struct Captured(HashMap<TensorId, CubeFusionHandle>);

/// Such an input while Burn writes to it: its id and its allocation.
pub struct Lent(TensorId, usize);

impl Captured {
    /// `None` if no graph has to do with this window.
    pub fn among_inputs(
        device: &Device,
        trace: &Trace,
        read: &mut GraphInputs,
        first_buffer: &mut Option<usize>,
        context: &mut Tensors,
    ) -> Option<Self> {
        let is_capturing = device.client.is_capturing();
        if !is_capturing && read.0.is_empty() {
            return None;
        }
        if is_capturing {
            let next = || ManagedMemoryHandle::new().descriptor().id.value;
            note_inputs(device, trace, read, *first_buffer.get_or_insert_with(next), context);
        }
        let captured = |input: &TensorIr| {
            let handle = context.handles.get_handle_ref(&context.tensors[&input.id].id)?;
            read.has(&handle.handle).then(|| (input.id, handle.clone()))
        };
        let mut inputs: HashMap<_, _> = trace.inputs.iter().filter_map(captured).collect();
        if inputs.is_empty() && !is_capturing {
            read.0.retain(|_, memory| memory.upgrade().is_some());
            return None;
        }
        // Earlier launches must let go of these buffers first.
        _ = device.client.check([]);
        inputs.retain(|id, _| trace.consumed.contains(id));
        Some(Self(inputs))
    }

    /// Lets go of the tensor that `operation` changes a part of, so that Burn need not copy the rest.
    pub fn lend(&mut self, operation: &OperationIr, context: &Tensors) -> Option<Lent> {
        use {BaseOperationIr::*, OperationIr::*};
        let (BaseFloat(change) | BaseInt(change) | BaseBool(change)) = operation else { return None };
        let target = operation.inputs().next().filter(|target| target.status == TensorStatus::ReadWrite)?;
        if !matches!(change, SliceAssign(_) | SelectAssign(_) | Scatter(_) | ScatterNd(_)) {
            return None;
        }
        self.release(&context.handles.get_handle_ref(&context.tensors[&target.id].id)?.handle)
    }

    /// Lets go of the input that lies in `buffer`, if there is one.
    pub fn release(&mut self, buffer: &Handle) -> Option<Lent> {
        let memory = allocation(buffer);
        let (id, _) = self.0.extract_if(|_, held| allocation(&held.handle) == memory).next()?;
        Some(Lent(id, memory))
    }

    pub fn hold(&mut self, Lent(id, _): Lent, tensor: &CubeFusionHandle) {
        self.0.insert(id, tensor.clone());
    }

    pub fn take_back(&mut self, Lent(id, memory): Lent, operation: &OperationIr, context: &Tensors) {
        let results = operation
            .outputs()
            .filter_map(|out| context.handles.get_handle_ref(&context.tensors[&out.id].id));
        self.0.extend(
            results.filter(|result| allocation(&result.handle) == memory).map(|result| (id, result.clone())),
        );
    }

    /// Moves each result into the memory of the input that it replaces.
    pub fn write_back(mut self, successors: &[Successor], read: &GraphInputs, context: &mut Tensors) {
        // The device's thread holds an old weight until it knows that the step has not failed.
        if let Some(input) = self.0.values().next() {
            _ = input.client.check([]);
        }
        for Successor { input, result, .. } in successors {
            let (old, new) = (&context.tensors[input], &context.tensors[result]);
            let (Some(target), Some(source)) = (self.0.get(input), context.handles.get_handle_ref(&new.id))
            else {
                continue;
            };
            let shape = constant(&old.shape);
            let layout = Map::new(&shape, &constant(&target.strides));
            let is_writable = target.handle.can_mut()
                && target.qparams.is_none()
                && target.tiles.is_none()
                && layout.is_nested(&shape)
                && layout.reach(&shape) == elements(&shape);
            if is_writable && (&old.shape, old.dtype) == (&new.shape, new.dtype) && !read.has(&source.handle)
            {
                copy(source, target, &new.shape);
                context.handles.register_handle(new.id, self.0.remove(input).expect("it was just found"));
            }
        }
    }
}

/// Remembers the inputs that are older than this run of the captured closure, whose `first` buffer has that number.
fn note_inputs(device: &Device, trace: &Trace, read: &mut GraphInputs, first: usize, context: &mut Tensors) {
    let alignment = device.client.properties().memory.alignment;
    for input in &trace.inputs {
        let tensor = &context.tensors[&input.id];
        let Some(handle) = context.handles.get_handle_ref(&tensor.id) else { continue };
        if allocation(&handle.handle) >= first {
            continue;
        }
        let mut buffer = handle.handle.clone();
        // A weight that shares an allocation with others could never be written in place. This is a run that warms up.
        if tensor.dtype.is_float() && buffer.size_in_used() + alignment <= buffer.size() {
            buffer = device.client.empty(buffer.size_in_used() as usize);
            let separate = CubeFusionHandle { handle: buffer.clone(), ..handle.clone() };
            copy(handle, &separate, &tensor.shape);
            context.handles.register_handle(tensor.id, separate);
        }
        read.0.insert(allocation(&buffer), buffer.memory.binding().downgrade());
    }
}
