//! Running operations inside a claim through Burn's own fusers, greedily.
//!
//! These runs are not always those that Burn would make, so they avoid every case in which its fused kernels are
//! known to go wrong, though the same program may never meet that case without Kerf.

use crate::{
    bind::{
        strides::{breaks_in_place, breaks_reductions},
        tensors::{Tensors, memory_if, put_in_order},
    },
    failure::Failure,
    operation::{Meaning, ONE, all_reduced, meaning},
};
use burn_cubecl::fusion::{CubeOptimization, FallbackOperation};
use burn_cubecl_fusion::optim::{
    elemwise::ElementWiseFuser,
    matmul::MatmulFuser,
    nhwc_relayout::NHWCRelayoutFuser,
    reduce::{self, ReduceFuser, ReduceSettings},
    reduce_broadcasted::{self, ReduceBroadcastedFuser},
};
use burn_fusion::{FuserStatus, OperationFuser};
use burn_ir::{BaseOperationIr, OperationIr, TensorId, TensorIr, TensorStatus};
use cubecl::server::Handle;
use std::{
    collections::HashSet,
    ops::Range,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
};

/// Builds the unfused form of the operation at a position of the claim.
pub type Unfused<'a> = &'a dyn Fn(usize) -> Box<dyn FallbackOperation>;

pub struct BuiltIn {
    list: List,
    runs: Vec<Run>,
}

/// The operations, their positions in the claim, and the tensors that they must leave as they are.
struct List {
    operations: Vec<OperationIr>,
    positions: Vec<usize>,
    spared: Arc<[TensorId]>,
    /// Whether each one's inputs must have their axes in order.
    needs_order: Vec<bool>,
}

/// One operation of the list by itself, or several as one of Burn's fused kernels.
enum Run {
    Alone(usize),
    Fused {
        range: Range<usize>,
        kernel: CubeOptimization,
        /// For a kernel that reduces: the same operations with each reduction by itself.
        apart: Option<Vec<Run>>,
    },
}

impl BuiltIn {
    /// The operations at `positions`, fused wherever Burn can on the device `fused_on`, or else one by one. They
    /// leave the tensors in `spared` as they are.
    pub fn new(
        claim: &[OperationIr],
        positions: &[usize],
        spared: &[TensorId],
        fused_on: Option<&cubecl::Device>,
    ) -> Self {
        // A later step releases those.
        let drops_spared =
            |operation: &_| matches!(operation, OperationIr::Drop(tensor) if spared.contains(&tensor.id));
        let positions: Vec<_> =
            positions.iter().copied().filter(|&position| !drops_spared(&claim[position])).collect();
        let mut operations: Vec<_> = positions.iter().map(|&position| claim[position].clone()).collect();
        operations.iter_mut().for_each(|operation| _ = operation.mark_read_only(spared));

        let all = 0..operations.len();
        let runs = match fused_on {
            Some(device) => plan(device, &operations, all, true),
            None => all.map(Run::Alone).collect(),
        };
        let all_needs = needs_order(claim);
        let needs_order = positions.iter().map(|&position| all_needs[position]).collect();
        Self { list: List { operations, positions, spared: spared.into(), needs_order }, runs }
    }

    pub fn run(&mut self, context: &mut Tensors, unfused: Unfused) {
        self.runs.iter_mut().for_each(|run| self.list.run(run, context, unfused));
    }
}

impl List {
    fn run(&self, run: &mut Run, context: &mut Tensors, unfused: Unfused) {
        let (range, kernel, apart) = match run {
            Run::Alone(index) => return self.run_alone(*index, context, unfused),
            Run::Fused { range, kernel, apart } => (range.clone(), kernel, apart),
        };
        let operations = &self.operations[range.clone()];
        if Failure::among(context, inputs(operations)).is_some() {
            return range.for_each(|index| self.run_alone(index, context, unfused));
        }
        range.clone().for_each(|index| self.order_inputs(index, context));
        if let Some(apart) = apart
            && inputs(operations).any(|tensor| memory_if(context, tensor.id, breaks_reductions).is_some())
        {
            return apart.iter_mut().for_each(|run| self.run(run, context, unfused));
        }
        // A second handle keeps a kernel from working in place.
        let _held: Vec<_> = inputs(operations)
            .filter(|tensor| tensor.status == TensorStatus::ReadWrite && tensor.shape.contains(&ONE))
            .filter_map(|tensor| memory_if(context, tensor.id, breaks_in_place))
            .collect();
        let sparing = |index: usize| -> Box<dyn FallbackOperation> {
            let operation = unfused(self.positions[range.start + index]);
            Box::new(Sparing { operation, spared: self.spared.clone() })
        };
        self.confine(operations, context, |context| kernel.run(context, &sparing));
    }

    fn run_alone(&self, index: usize, context: &mut Tensors, unfused: Unfused) {
        let operations = &self.operations[index..=index];
        if let Some(failure) = Failure::among(context, inputs(operations)) {
            return failure.pass_to(context, operations[0].outputs());
        }
        self.order_inputs(index, context);
        let _held =
            all_reduced(&operations[0]).and_then(|tensor| memory_to_copy_for_sending(context, tensor));
        self.confine(operations, context, |context| unfused(self.positions[index]).run(context));
    }

    fn order_inputs(&self, index: usize, context: &mut Tensors) {
        if self.needs_order[index] {
            self.operations[index].inputs().for_each(|input| put_in_order(context, input));
        }
    }

    /// Does `work`, which runs `operations`. If it panics, only their outputs fail.
    fn confine(&self, operations: &[OperationIr], context: &mut Tensors, work: impl FnOnce(&mut Tensors)) {
        sparing(&self.spared, context, |context| {
            if let Err(panic) = catch_unwind(AssertUnwindSafe(|| work(context))) {
                Failure::of_panic(context, inputs(operations), &*panic)
                    .pass_to(context, operations.iter().flat_map(OperationIr::outputs));
            }
        });
    }
}

/// Burn's reductions can go wrong on a permuted tensor, fused or not. An element-wise result takes the order of an
/// input, while Burn's matmul would have written it in rows. So neither is given a permuted input.
fn needs_order(claim: &[OperationIr]) -> Vec<bool> {
    let mut products = HashSet::new();
    let needs = |operation: &OperationIr| {
        let Some(output) = operation.outputs().next() else { return false };
        match meaning(operation) {
            Meaning::Matmul(_) => _ = products.insert(output.id),
            Meaning::View(_) => {}
            _ if operation
                .inputs()
                .any(|input| products.contains(&input.id) && input.shape == output.shape) =>
            {
                products.insert(output.id);
                return true;
            }
            _ => return reduced(operation).is_some(),
        }
        false
    };
    claim.iter().map(needs).collect()
}

/// The tensor that `operation` reduces along some axes, as far as shapes can tell.
fn reduced(operation: &OperationIr) -> Option<&TensorIr> {
    let (input, output) = (operation.inputs().next()?, operation.outputs().next()?);
    let is_kept_or_one =
        input.shape.iter().zip(output.shape.iter()).all(|(from, to)| from == to || *to == ONE);
    (input.shape != output.shape && input.shape.len() == output.shape.len() && is_kept_or_one)
        .then_some(input)
}

/// What `operations` read. A drop is no read.
fn inputs(operations: &[OperationIr]) -> impl Iterator<Item = &TensorIr> {
    operations
        .iter()
        .filter(|operation| !matches!(operation, OperationIr::Drop(_)))
        .flat_map(OperationIr::inputs)
}

/// Does `work` with a second handle to each of `spared`, which keeps its buffer from reuse and brings it back after.
fn sparing(spared: &[TensorId], context: &mut Tensors, work: impl FnOnce(&mut Tensors)) {
    let ids = spared.iter().map(|id| context.tensors[id].id);
    let held: Vec<_> =
        ids.filter_map(|id| Some((id, context.handles.get_handle_ref(&id)?.clone()))).collect();
    work(context);
    held.into_iter().for_each(|(id, handle)| context.handles.register_handle(id, handle));
}

/// An operation that a fused kernel may fall back on. It can consume a spared tensor which that kernel has just made.
struct Sparing {
    operation: Box<dyn FallbackOperation>,
    spared: Arc<[TensorId]>,
}

impl FallbackOperation for Sparing {
    fn run(&self, context: &mut Tensors) {
        sparing(&self.spared, context, |context| self.operation.run(context));
    }
}

/// All-reduce sends a buffer with its padding, so every rank needs the same. Burn sends a dense tensor as it is, and
/// copies any other into rows padded in its own way. Which one a rank has depends on the kernel that made it. With
/// a second handle held Burn always copies, and that is needless only for rows which it would not pad.
fn memory_to_copy_for_sending(context: &Tensors, tensor: &TensorIr) -> Option<Handle> {
    let tensor = &context.tensors[&tensor.id];
    let handle = context.handles.get_handle_ref(&tensor.id)?;
    let row = tensor.shape.last()? * tensor.dtype.size();
    let pitch = row.next_power_of_two().max(16).min(handle.client.properties().memory.alignment as usize);
    (!row.is_multiple_of(pitch)).then(|| handle.handle.clone())
}

fn plan(
    device: &cubecl::Device,
    operations: &[OperationIr],
    mut range: Range<usize>,
    reduces: bool,
) -> Vec<Run> {
    let mut runs = Vec::new();
    while !range.is_empty() {
        let start = range.start;
        let Some(kernel) = best_fusion(device, &operations[range.clone()], reduces) else {
            runs.push(Run::Alone(start));
            range.start += 1;
            continue;
        };
        range.start += kernel.num_ops_fused();
        let range = start..range.start;
        let apart = [reduce::NAME, reduce_broadcasted::NAME]
            .contains(&kernel.name())
            .then(|| plan(device, operations, range.clone(), false));
        let transposes = operations[range.clone()]
            .iter()
            .any(|operation| matches!(base(operation), Some(BaseOperationIr::SwapDims(_))));
        match apart {
            Some(apart) if transposes => runs.extend(apart),
            apart => runs.push(Run::Fused { range, kernel, apart }),
        }
    }
    runs
}

/// The best of Burn's fused kernels for a prefix of `operations`.
fn best_fusion(
    device: &cubecl::Device,
    operations: &[OperationIr],
    reduces: bool,
) -> Option<CubeOptimization> {
    let mut fusers: Vec<Box<dyn OperationFuser<CubeOptimization>>> =
        vec![Box::new(ElementWiseFuser::new(device.clone())), Box::new(MatmulFuser::new(device.clone()))];
    if reduces {
        fusers.push(Box::new(ReduceFuser::new(device.clone(), ReduceSettings::Always)));
        fusers.push(Box::new(ReduceBroadcastedFuser::new(device.clone())));
    }
    fusers.push(Box::new(NHWCRelayoutFuser::new(device.clone())));
    let mut indexed = HashSet::new();
    let can_fuse = |operation: &&OperationIr| match base(operation) {
        // A fused gather is indexed as if it had the shape of the kernel's largest output.
        Some(BaseOperationIr::Gather(_)) => false,
        Some(BaseOperationIr::Select(_)) => {
            indexed.extend(operation.inputs().map(|input| input.id));
            true
        }
        // The fusers of reductions panic on a tensor that their kernel also indexes.
        _ => !reduced(operation).is_some_and(|input| indexed.contains(&input.id)),
    };
    for operation in operations.iter().take_while(can_fuse) {
        fusers.iter_mut().for_each(|fuser| fuser.fuse(operation));
        if fusers.iter().all(|fuser| fuser.status() == FuserStatus::Closed) {
            break;
        }
    }
    // Burn would run a lone operation unfused, but its fused kernel is much the faster at broadcasting.
    let broadcasts = matches!(meaning(&operations[0]), Meaning::ElementWise(step) if step.tensors.iter().any(|tensor| tensor.shape != step.out.shape));
    // Reversed, so that a tie goes to the earlier fuser, as it does in Burn.
    let scored = fusers.iter_mut().rev().map(|fuser| (fuser.properties(), fuser));
    let (_, best) = scored
        .filter(|(properties, _)| properties.ready && (properties.score > 0 || broadcasts))
        .max_by_key(|(properties, _)| properties.score)?;
    Some(best.finish()).filter(|optimization| (1..=operations.len()).contains(&optimization.num_ops_fused()))
}

fn base(operation: &OperationIr) -> Option<&BaseOperationIr> {
    match operation {
        OperationIr::BaseFloat(base) | OperationIr::BaseInt(base) | OperationIr::BaseBool(base) => Some(base),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::stream::{Stream, coverage, last};
    use burn_cubecl::fusion::CubeFusionHandle;
    use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

    /// Notes whether Burn's all-reduce could send the tensor's own buffer.
    struct AllReduce(TensorId, Arc<AtomicBool>);

    impl FallbackOperation for AllReduce {
        fn run(&self, context: &mut Tensors) {
            self.1.store(context.handles.get_handle_ref(&self.0).unwrap().handle.can_mut(), Relaxed);
        }
    }

    #[test]
    fn a_dense_tensor_is_sent_as_it_is_only_if_burn_would_not_pad_it() {
        let device = coverage(|_| ()).device;
        let client = device.client();
        for (columns, as_it_is) in [(3, false), (7, false), (8, true), (768, true), (769, false)] {
            let mut stream = Stream::default();
            let gradient = stream.input([2, columns]);
            stream.all_reduce(&last(gradient.clone()));

            let mut context = Tensors {
                tensors: [(gradient.id, gradient.clone())].into_iter().collect(),
                handles: Default::default(),
                scalars: Default::default(),
                shapes_relative2global: Default::default(),
                ranges: Vec::new(),
            };
            let dense = CubeFusionHandle {
                client: client.clone(),
                handle: client.empty(2 * columns * size_of::<f32>()),
                device: device.clone(),
                dtype: gradient.dtype,
                strides: [columns, 1].into(),
                tiles: None,
                qparams: None,
            };
            client.check([&dense.handle]).unwrap();
            context.handles.register_handle(gradient.id, dense);

            let found = Arc::new(AtomicBool::new(!as_it_is));
            BuiltIn::new(&stream.operations, &[0], &[], Some(&device))
                .run(&mut context, &|_| Box::new(AllReduce(gradient.id, found.clone())));
            assert_eq!(found.load(Relaxed), as_it_is, "{columns} columns");
        }
    }
}
