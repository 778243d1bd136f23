//! Launching a plan.

use crate::{
    kernel::{
        ArgumentsLaunch, SlotsLaunch, code::Code, counter::CounterLaunch, kernel, tensor::StridedLaunch,
        walk::WalkLaunch,
    },
    plan::{Binding, Plan},
    problem::limits,
    reference::Reference,
    tensor::Tensor,
};
use cubecl::server::Handle;
use kerf_core::{
    DType,
    launch::{Buffers, HostBuffers, MAX_BLOCKS, Planned, Queue, Sizes},
};
use smallvec::SmallVec;
use std::sync::Arc;

/// The plans of one launch: one of any kind, several [that can share](Plan::can_share) and have one [`Identity`], or a few
/// [that can mix](Plan::can_mix). They take the buffers in turn.
#[derive(Clone, Debug)]
pub struct Slots(pub Vec<Arc<Plan>>);

/// What tells one plan's kernels from another's.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Identity {
    code: Arc<Code>,
    axes: [usize; 2],
    buffers: Vec<(DType, usize, bool, bool)>,
    pairs: Vec<bool>,
    is_huge: bool,
    finishes: Vec<Identity>,
}

impl Planned for Slots {
    fn sizes(&self) -> Sizes {
        let sizes = |Plan { problem, .. }: &Plan| Sizes {
            inputs: problem.inputs.iter().map(|input| input.bytes).collect(),
            outputs: problem.outputs.iter().map(|(_, output)| output.bytes).collect(),
            scalars: problem.graph.scalars,
        };
        self.0.iter().map(|plan| sizes(plan)).sum()
    }

    fn enqueue(&self, queue: &mut Queue, buffers: &Buffers) {
        enqueue(&self.0, queue, buffers);
    }

    fn on_host(&self, buffers: &HostBuffers) -> Vec<Vec<u8>> {
        buffers
            .divided(&self.0, counts)
            .flat_map(|(plan, own)| {
                Reference::new(&plan.problem, own.inputs, own.scalars).outputs(own.outputs)
            })
            .collect()
    }

    fn verify(&self, buffers: &HostBuffers) -> Result<(), String> {
        buffers.divided(&self.0, counts).try_for_each(|(plan, own)| {
            Reference::new(&plan.problem, own.inputs, own.scalars).check_samples(own.outputs)
        })
    }
}

fn counts(plan: &Arc<Plan>) -> [usize; 3] {
    [plan.problem.inputs.len(), plan.problem.outputs.len(), plan.problem.graph.scalars]
}

fn enqueue(plans: &[Arc<Plan>], queue: &mut Queue, buffers: &Buffers) {
    let (first, mut blocks, mut each, mut targets) = (&plans[0], 0, Vec::new(), Vec::new());
    for (plan, own) in buffers.divided(plans, counts) {
        let target = |(binding, &output): (&Binding, &&Handle)| {
            if binding.partial_stride > 0 { queue.workspace(binding.tensor.bytes) } else { output.clone() }
        };
        let written: SmallVec<[Handle; 4]> =
            plan.bindings[own.inputs.len()..].iter().zip(own.outputs).map(target).collect();
        let walk = plan.walk(blocks, MAX_BLOCKS / plans.len());
        blocks += walk.blocks;
        each.push(plan.arguments(walk, &own, &written));
        targets.push(written);
    }
    // Slots with no blocks fill a shared launch up, so that any number of problems have one kernel.
    let (plan, own) = buffers.divided(plans, counts).next().expect("a launch has a plan");
    let are_alike = plans.len() > 1 && plans.iter().all(|plan| plan.code == first.code);
    for _ in (plans.len()..limits::SLOTS).filter(|_| are_alike) {
        let unwritten = Vec::from_iter(own.outputs.iter().map(|_| queue.workspace(0)));
        each.push(plan.arguments(WalkLaunch { blocks: 0, ..plan.walk(blocks, 1) }, &own, &unwritten));
    }
    let (slots, is_huge) =
        (SlotsLaunch { each: each.into_iter().collect() }, plans.iter().any(|plan| plan.is_huge()));
    queue.launch(kernel(first.problem.is_pointwise(), first.mapping.threads), blocks, is_huge, slots);

    for number in 0..first.finishes.len() {
        let (mut finishes, mut inputs, mut outputs) = (Vec::new(), Vec::new(), Vec::new());
        for ((plan, own), written) in buffers.divided(plans, counts).zip(&targets) {
            let finish = &plan.finishes[number];
            finishes.push(finish.plan.clone());
            inputs.extend(finish.inputs.iter().map(|&output| &written[output]));
            outputs.extend(finish.outputs.iter().map(|&output| own.outputs[output]));
        }
        enqueue(&finishes, queue, &Buffers { inputs: &inputs, outputs: &outputs, scalars: &[] });
    }
}

impl Plan {
    /// What its kernels depend on.
    pub fn identity(&self) -> Identity {
        let buffer = |Binding { tensor, width, .. }: &Binding| {
            (tensor.dtype, *width, tensor.is_splat(), tensor.repeat > 1)
        };
        Identity {
            code: self.code.clone(),
            axes: [self.problem.row_axes, self.problem.shape.len()],
            buffers: self.bindings.iter().map(buffer).collect(),
            pairs: self.problem.counters.iter().map(has_pairs).collect(),
            is_huge: self.is_huge(),
            finishes: self.finishes.iter().map(|finish| finish.plan.identity()).collect(),
        }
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
            words: buffers.scalars.iter().map(|scalar| scalar.to_bits()).collect(),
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
            group: if mapping.threads.keeps_columns { mapping.group } else { mapping.group.ilog2() as usize },
            slabs: mapping.slabs,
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
        let bound = binding.tensor.bind(handle, self.problem.row_axes, binding.width, writable);
        StridedLaunch { partial_stride: binding.partial_stride, ..bound }
    }
}

fn has_pairs(counter: &Tensor) -> bool {
    let Some((1, outer)) = counter.strides.split_last() else { return false };
    outer.iter().chain([&counter.offset]).all(|step| step.is_multiple_of(2))
}
