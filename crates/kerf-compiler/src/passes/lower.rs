//! From the pieces of a partition to steps, each with its launch.

use super::{
    fuse::{Partition, Piece},
    names::Namer,
};
use crate::{
    ir::{
        Graph, Handover, Input, Op, Product, Shape, Sizes, Stored, ValueId, View, strides::hinted_elements,
    },
    kernels::{Launch, Refusal, attention, epilogue, expression::Expression, gemm, rows, scatter::Tensors},
    program::{Buffer, BufferId, Handed, Output, Program, Step, Work},
    region::Region,
    target::Target,
};
use index_vec::IndexVec;
use indexmap::IndexSet;
use kerf_core::DType;
use std::collections::HashMap;

/// Fewer scores than this are not why memory runs out.
const LARGE_SCORES: usize = 1 << 24;

struct Lowering<'a> {
    graph: &'a Graph,
    partition: &'a Partition,
    target: &'a Target,
    buffers: IndexVec<BufferId, Buffer>,
    /// The buffer of each value that has one so far.
    numbers: HashMap<ValueId, BufferId>,
    /// The join that each `Part` and `Take` lies in.
    joins: HashMap<ValueId, ValueId>,
    launches: IndexSet<Launch>,
}

/// The steps are in the partition's order, and have no memory yet.
pub fn run(graph: &Graph, partition: &Partition, target: &Target) -> Result<Program, Refusal> {
    let (buffers, numbers, launches) = Default::default();
    let joins = graph.values.iter_enumerated().filter(|(_, value)| matches!(value.op, Op::Join { .. }));
    let joins =
        joins.flat_map(|(join, value)| value.operands.iter().map(move |part| (part.value, join))).collect();
    let mut lowering = Lowering { graph, partition, target, buffers, numbers, joins, launches };
    for (id, value) in graph.values.iter_enumerated().filter(|(_, value)| matches!(value.op, Op::Input(_))) {
        lowering.output(id, value.dtype, 0);
    }
    let (inputs, mut steps, mut namer) = (lowering.buffers.len(), Vec::new(), Namer::new(graph));
    for piece in &partition.pieces {
        let step = match piece {
            Piece::Region(region) => lowering.region(region)?,
            // Its parts have written it.
            &Piece::Alone(value) if matches!(graph[value].op, Op::Join { .. }) => continue,
            &Piece::Alone(value) => lowering.alone(value),
        };
        steps.push(Step { name: namer.name(piece), ..step });
    }
    let results = graph.values.iter().filter_map(|value| match value.op {
        Op::Output { handover, .. } => Some(lowering.handed(&value.operands[0], handover)),
        _ => None,
    });
    let is_avoidable = |(why, shape): &(Stored, Shape)| {
        matches!(why, Stored::Kept | Stored::Read) && hinted_elements(shape) >= LARGE_SCORES
    };
    Ok(Program {
        steps,
        inputs,
        results: results.collect(),
        launches: lowering.launches,
        buffers: lowering.buffers,
        remembered: graph.remembered.clone(),
        unread: Vec::new(),
        counters: namer.finish(),
        guards: graph.guards.clone(),
        resumes: graph.repeated > 0,
        results_share_allocations: graph.outputs_share_allocations,
        could_store_less: graph.stored_attention.iter().any(is_avoidable),
    })
}

impl Lowering<'_> {
    fn region(&mut self, region: &Region) -> Result<Step, Refusal> {
        let (graph, device) = (self.graph, &self.target.device);
        let (storage, read_as) =
            (|value| self.partition.storage(value), |value| self.buffers[self.numbers[&value]].dtype);
        let (expression, first) =
            (Expression::new(graph, region, device, storage, read_as), &graph[region.terms[0].value]);
        let (kind, launch) = match &first.op {
            _ if region.product.is_none() => {
                let rows = rows::lower(&expression);
                let kind = if rows.at(Sizes::HINTS, device)?.is_pointwise() { "pointwise" } else { "rows" };
                (kind, Launch::Rows(vec![rows]))
            }
            Op::Product { kind: Product::Convolution(geometry), .. } => {
                ("convolution", Launch::Convolution(epilogue::parts(&expression)?, geometry.clone()))
            }
            _ => ("gemm", Launch::Gemm(vec![gemm::lower(&expression)?])),
        };
        // A product's scales come after the inputs of its epilogue.
        let (operands, scales) =
            if region.product.is_some() { first.operands.split_at(2) } else { Default::default() };
        let values = operands.iter().map(|operand| operand.value).chain(expression.inputs());
        let inputs = values
            .chain(scales.iter().map(|scales| scales.value))
            .map(|value| self.numbers[&value])
            .collect();
        let stores = expression.stores.iter().zip(expression.sources(operands.len()));
        let outputs =
            stores.map(|(store, sources)| self.output(store.term.value, store.dtype, sources)).collect();
        Ok(Step {
            scalars: expression.scalars().collect(),
            ..Step::new(kind, self.work(launch), inputs, outputs)
        })
    }

    fn work(&mut self, launch: Launch) -> Work {
        Work::Launch(self.launches.insert_full(launch).0)
    }

    fn alone(&mut self, id: ValueId) -> Step {
        let (graph, value) = (self.graph, &self.graph[id]);
        let (kind, work, made): (_, _, Vec<_>) = match &value.op {
            Op::External(external) => {
                let operands = value.operands.iter().zip(&external.handovers);
                let operands = operands.map(|(operand, &handover)| self.handed(operand, handover)).collect();
                ("external", Work::External(external.clone(), operands), graph.results(id).collect())
            }
            Op::Attention(options) => (
                "attention",
                self.work(Launch::Attention(attention::lower(graph, options, id))),
                graph.results(id).collect(),
            ),
            &Op::Sort { limit } => {
                ("scatter", self.work(Launch::Sort(Tensors::of(graph, id), limit)), vec![id])
            }
            &Op::Scatter(reduction) => {
                ("scatter", self.work(Launch::Scatter(Tensors::of(graph, id), reduction)), vec![id])
            }
            &Op::Scan(reduction) => {
                ("scan", self.work(Launch::Scan(Tensors::of(graph, id), reduction)), vec![id])
            }
            Op::Take { .. } => ("take", Work::Take(value.layout.clone()), vec![id]),
            Op::Conform => ("conform", Work::Conform(value.layout.clone()), vec![id]),
            op => unreachable!("{op:?} is part of a region"),
        };
        let inputs = value.operands.iter().map(|operand| self.numbers[&operand.value]).collect();
        let outputs = made.into_iter().map(|made| self.output(made, graph[made].dtype, u128::MAX)).collect();
        Step::new(kind, work, inputs, outputs)
    }

    /// Gives a value a buffer, or that of its join.
    fn output(&mut self, id: ValueId, dtype: DType, sources: u128) -> Output {
        let owner = self.joins.get(&id).copied().unwrap_or(id);
        let value = &self.graph[owner];
        let is_lent = matches!(value.op, Op::Input(Input { owner: Some(_), .. }));
        let new = || {
            self.buffers.push(Buffer {
                dtype,
                shape: value.shape.clone(),
                layout: value.layout.clone(),
                bytes: value.bytes(dtype),
                is_lent,
                is_private: false,
            })
        };
        let buffer = *self.numbers.entry(owner).or_insert_with(new);
        self.numbers.insert(id, buffer);
        Output {
            buffer,
            sources,
            over: None,
            is_part: matches!(self.graph[id].op, Op::Part { .. }),
            unbound: 0,
        }
    }

    fn handed(&self, view: &View, handover: Handover) -> Handed {
        let layout = (handover != Handover::Unchanged).then(|| self.graph.layout(view));
        Handed { buffer: self.numbers[&view.value], layout }
    }
}
