//! The rows kernel: any element-wise expression, around reductions along rows and down columns.

use super::{
    cost::{Cost, count},
    expression::{Expression, Line},
    refusal::Refusal,
    tensor::Tensor,
};
use crate::{
    ir::{
        Graph, Layout, Op, Shape, Size, Sizes, View,
        strides::{Map, hinted_elements},
    },
    precision,
    region::{Region, Role, Term},
    target::Target,
};
use kerf_core::{
    DType, Device, Dims,
    expr::{self, Node},
};
use kerf_gemm::{Computation, TOTALLED_ROWS};
use kerf_nn::{Error, Problem, Reduction, holds_rows, suits_whole_rows};
use std::iter::repeat_n;

/// A [`Problem`] for each call.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Rows {
    shape: Shape,
    row_axes: usize,
    steps: Vec<Step>,
    stores: Vec<Store>,
    /// Whether it is right only while a block holds a row in its registers.
    must_hold_rows: bool,
    /// Each input that an output replaces, with that output.
    pub overwrites: Vec<[usize; 2]>,
}

/// A [`Line`] that needs no graph. The types are those of the arithmetic.
#[derive(Clone, PartialEq, Eq, Hash)]
enum Step {
    Read(Tensor, DType),
    Source(Tensor, Vec<[Size; 2]>),
    Load { fill: u32, operands: Vec<usize>, arithmetic: DType },
    Position(Layout),
    Random(Layout),
    Scalar(DType),
    Node { node: Node, is_approximate: bool },
    Reduce(Reduction, usize),
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct Store {
    step: usize,
    extent: kerf_nn::Target,
    tensor: Tensor,
    is_part: bool,
    /// If its place moves: the load whose place that is, unless the kernel lacks it.
    load: Option<Option<usize>>,
}

pub fn accepts(expression: &Expression, target: &Target) -> Result<(), Refusal> {
    suits_reductions(expression.region, &target.device)?;
    Ok(lower(expression).at(Sizes::HINTS, &target.device)?.check(&target.device)?)
}

/// Each reduction whose result the region itself reads: its term, and that of its operand.
fn reductions_read(region: &Region) -> impl Iterator<Item = (&Term, usize)> {
    region.terms.iter().enumerate().filter_map(|(place, term)| match term.role {
        // The next term is the reduction's result.
        Role::Reduce(operand) if region.terms[place + 2..].iter().any(|reader| reader.reads(place + 1)) => {
            Some((term, operand))
        }
        _ => None,
    })
}

fn suits_reductions(region: &Region, device: &Device) -> Result<(), Refusal> {
    let [rows, columns] = [false, true].map(|of_columns| region.extents(of_columns));
    for (term, _) in reductions_read(region) {
        if !region.is_row_shaped(&term.map) {
            return Err(Refusal::Unsuited("a total down the columns is known only when the launch ends"));
        }
        if !suits_whole_rows(device, hinted_elements(&rows), hinted_elements(&columns)) {
            return Err(Refusal::Unsuited("a few long rows are reduced faster in parts"));
        }
    }
    let reduces = |along_rows| {
        region
            .terms
            .iter()
            .any(|term| matches!(term.role, Role::Reduce(_)) && region.is_row_shaped(&term.map) == along_rows)
    };
    if reduces(true) && reduces(false) && !holds_rows(device, &Sizes::HINTS.all::<Dims>(&columns)) {
        return Err(Error::LongRows.into());
    }
    Ok(())
}

/// Whether it reads the maximum or the minimum of a value that it has pinned. A long row is computed twice.
fn must_hold_rows(graph: &Graph, region: &Region) -> bool {
    // Whether a term is a function of one that this kernel has pinned, for each element of a row.
    let mut is_of_pinned: Vec<bool> = Vec::new();
    for term in &region.terms {
        is_of_pinned.push(match term.role {
            _ if region.is_row_shaped(&term.map) => false,
            Role::Materialized(_) if graph[term.value].is_pinned => true,
            Role::Materialized(operand) => is_of_pinned[operand],
            Role::Apply(node) => node.operands().any(|operand| is_of_pinned[operand]),
            _ => false,
        });
    }
    let is_sum = |term: &Term| matches!(graph[term.value].op, Op::Reduce(Reduction::Sum));
    reductions_read(region).any(|(term, operand)| !is_sum(term) && is_of_pinned[operand])
}

pub fn lower(expression: &Expression) -> Rows {
    let Expression { graph, region, lines, stores, .. } = expression;
    let axes: Dims = region.axes(false).chain(region.axes(true)).collect();
    let layout = |term: &Term, dtype| {
        let view =
            View { value: term.value, shape: region.domain.clone(), map: term.map.clone() }.permute(&axes);
        view.map.layout(dtype, &view.shape)
    };
    let tensor =
        |term: &Term, dtype| Tensor { layout: layout(term, dtype), bytes: graph[term.value].bytes(dtype) };
    let reads = lines
        .iter()
        .filter_map(|line| if let &Line::Read(term, dtype) = line { Some((term, dtype)) } else { None });
    let also_approximates =
        precision::also_approximates(region, reads, stores.iter().map(|store| store.dtype));

    let step = |line: &Line| match *line {
        Line::Read(term, dtype) => Step::Read(tensor(term, dtype), graph[term.value].arithmetic),
        Line::Source(term, dtype, ref axes) => Step::Source(tensor(term, dtype), axes.clone()),
        Line::Load(fill, ref operands) => {
            let Line::Source(source, ..) = lines[operands[0]] else {
                unreachable!("a load starts with its source")
            };
            Step::Load { fill, operands: operands.clone(), arithmetic: graph[source.value].arithmetic }
        }
        Line::Position(term) => Step::Position(layout(term, graph[term.value].arithmetic)),
        Line::Random(term) => Step::Random(layout(term, DType::F32)),
        Line::Scalar(_, arithmetic) => Step::Scalar(arithmetic),
        Line::Node { node, is_approximate } => {
            Step::Node { node, is_approximate: is_approximate || also_approximates(node) }
        }
        Line::Reduce(reduction, operand) => Step::Reduce(reduction, operand),
        Line::Accumulator => unreachable!("only a product has an accumulator"),
    };
    let load_of = |part: &Term| {
        let choice =
            graph[part.value].operands.first().filter(|_| matches!(graph[part.value].op, Op::Part { .. }))?;
        let taken = graph[graph.old_piece(choice.value)?].operands[0].value;
        let is_its = |line: &Line| matches!(line, Line::Load(_, operands) if matches!(lines[operands[0]], Line::Source(source, ..) if source.value == taken));
        Some(lines.iter().position(is_its))
    };
    let stores = stores.iter().map(|store| Store {
        load: load_of(store.term),
        step: store.line,
        extent: match store.total {
            Some(reduction) => kerf_nn::Target::Columns(reduction),
            None if region.is_row_shaped(&store.term.map) => kerf_nn::Target::Rows,
            None => kerf_nn::Target::Elements,
        },
        tensor: tensor(store.term, store.dtype),
        is_part: matches!(graph[store.term.value].op, Op::Part { .. }),
    });
    Rows {
        shape: axes.iter().map(|&axis| region.domain[axis]).collect(),
        row_axes: region.axes(false).count(),
        steps: lines.iter().map(step).collect(),
        stores: stores.collect(),
        must_hold_rows: must_hold_rows(graph, region),
        overwrites: Vec::new(),
    }
}

impl Rows {
    pub(super) fn cost(&self, sizes: &Sizes) -> Cost {
        let (mut tensors, mut loaded) =
            (Vec::from_iter(self.stores.iter().map(|store| &store.tensor.layout)), 0.0);
        for step in &self.steps {
            match step {
                Step::Read(tensor, _) => tensors.push(&tensor.layout),
                Step::Source(tensor, _) => {
                    let each_once = count(sizes, &self.shape) * tensor.layout.dtype.size() as f64;
                    loaded += each_once.min(sizes.of(tensor.bytes) as f64);
                }
                _ => {}
            }
        }
        let cost = Cost::new(sizes, &tensors[self.stores.len() - 1..][..1], tensors.iter().copied(), 0.0);
        Cost { bytes: cost.bytes + loaded, ..cost }
    }

    pub fn at(&self, sizes: &Sizes, device: &Device) -> Result<Problem, Refusal> {
        let shape: Dims = sizes.all(&self.shape);
        if self.must_hold_rows && !holds_rows(device, &shape[self.row_axes..]) {
            return Err(Refusal::Unsuited(
                "a long row is computed twice, perhaps to other bits than its maximum has",
            ));
        }
        let mut problem = Problem::new(&shape, self.row_axes);
        // The problem's number for each step: that of an input for a source, and otherwise that of a node.
        let mut numbers: Vec<usize> = Vec::with_capacity(self.steps.len());
        for step in &self.steps {
            numbers.push(match *step {
                Step::Read(ref tensor, arithmetic) => problem.read_as(tensor.at(sizes), arithmetic),
                Step::Source(ref tensor, ref axes) => problem.source(
                    tensor.at(sizes).with_indexed(axes.iter().map(|axis| axis.map(|size| sizes.of(size)))),
                ),
                Step::Load { fill, ref operands, arithmetic } => {
                    let indices = Vec::from_iter(operands[1..].iter().map(|&index| numbers[index]));
                    problem.load(numbers[operands[0]], &indices, f32::from_bits(fill), arithmetic)
                }
                Step::Position(ref layout) => problem.position(&layout.at(sizes)),
                Step::Random(ref layout) => problem.random(&layout.at(sizes)),
                Step::Scalar(DType::F32) => problem.scalar(),
                Step::Scalar(arithmetic) => problem.integer_scalar(arithmetic),
                Step::Node { node, is_approximate: true } => {
                    problem.push_approximate(node.map(|operand| numbers[operand]))
                }
                Step::Node { node, .. } => problem.push(node.map(|operand| numbers[operand])),
                Step::Reduce(reduction, operand) => problem.reduce(reduction, numbers[operand]),
            });
        }
        for Store { step, extent, tensor, is_part, load } in &self.stores {
            let output = if *is_part { tensor.at(sizes).without_padding() } else { tensor.at(sizes) };
            match load.map(|load| load.map(|load| &self.steps[load])) {
                None => problem.store(numbers[*step], *extent, output),
                Some(Some(Step::Load { operands, .. })) if *extent == kerf_nn::Target::Elements => {
                    let Step::Source(_, axes) = &self.steps[operands[0]] else {
                        unreachable!("a load starts with its source")
                    };
                    let axes = axes.iter().map(|axis| axis.map(|size| sizes.of(size)));
                    problem.store_at(numbers[*step], &[numbers[operands[1]]], output.with_indexed(axes));
                }
                Some(_) => {
                    return Err(Refusal::Unsuited("a piece is stored by the kernel that finds its place"));
                }
            }
        }
        for &[input, output] in &self.overwrites {
            if !problem.can_overwrite(input, output) {
                return Err(Refusal::Unsuited("an output does not lie as the input that it replaces"));
            }
            problem.overwrite(input, output);
        }
        Ok(problem)
    }

    /// Its one input as a matrix, if it finds only what an [epilogue can total](kerf_gemm::Plan::can_total) of that.
    pub fn totalled(&self) -> Option<Layout> {
        let ([Step::Read(input, _)], &[rows, blocks, columns], 1) =
            (&self.steps[..], &self.shape[..], self.row_axes)
        else {
            return None;
        };
        let (Layout { dtype, map, .. }, wanted) = (&input.layout, [Reduction::Sum, Reduction::Deviations]);
        let dense = Map::new(&self.shape, &[Size::ZERO, columns, Size::ONE]);
        let is_total = |(store, wanted): (&Store, Reduction)| {
            store.extent == kerf_nn::Target::Columns(wanted)
                && (store.tensor.layout.dtype, &store.tensor.layout.map) == (DType::F32, &dense)
        };
        let is_it = rows == TOTALLED_ROWS
            && map.strides[1] == map.strides[0] * rows
            && self.stores.len() <= wanted.len()
            && self.stores.iter().zip(wanted).all(is_total);
        let matrix = Map { strides: [map.strides[0], map.strides[2]][..].into(), offset: map.offset };
        is_it.then(|| matrix.layout(*dtype, &[blocks * rows, columns]))
    }

    /// Its work as the prologue of a GEMM that takes output number `operand`, if it has only floats and sums along one axis.
    pub fn computation(&self, operand: usize, sizes: &Sizes, device: &Device) -> Option<Computation> {
        let is_plain = |store: &Store| {
            store.extent == kerf_nn::Target::Elements
                && !store.is_part
                && store.tensor.layout.dtype.is_float()
        };
        (self.row_axes <= 1 && self.shape.len() == self.row_axes + 1 && self.stores.iter().all(is_plain))
            .then_some(())?;
        let matrix = |tensor: &Tensor| {
            let Layout { dtype, map, .. } = &tensor.layout;
            let as_two = |sizes: &[Size], absent| {
                Shape::from_iter(repeat_n(absent, 1 - self.row_axes).chain(sizes.iter().copied()))
            };
            Map { strides: as_two(&map.strides, Size::ZERO), ..*map }
                .layout(*dtype, &as_two(&self.shape, Size::ONE))
                .at(sizes)
        };
        let tensors = self.steps.iter().filter(|step| matches!(step, Step::Read(..))).count();
        let (mut graph, mut inputs, mut sums) = (expr::Graph::default(), Vec::new(), Vec::new());
        for (number, step) in self.steps.iter().enumerate() {
            graph.nodes.push(match *step {
                Step::Read(ref tensor, DType::F32) => {
                    inputs.push(matrix(tensor));
                    Node::Input(inputs.len() - 1)
                }
                Step::Reduce(Reduction::Sum, terms) => {
                    sums.push(terms);
                    Node::Input(tensors + sums.len() - 1)
                }
                Step::Scalar(DType::F32) => {
                    graph.scalars += 1;
                    Node::Scalar(graph.scalars - 1)
                }
                Step::Node { node, is_approximate } if node.arithmetic(|_| DType::F32).is_float() => {
                    graph.approximate.extend((is_approximate && device.sm.is_some()).then_some(number));
                    node
                }
                _ => return None,
            });
        }
        (graph.inputs, graph.outputs) =
            (tensors + sums.len(), self.stores.iter().map(|store| store.step).collect());
        let outputs = self.stores.iter().map(|store| matrix(&store.tensor)).collect();
        Some(Computation { graph: graph.into(), sums, inputs, outputs, operand })
    }

    /// Whether an output lies as an input does in every call, so that it may be worth asking if it can replace that.
    pub fn lie_alike(&self, input: usize, output: usize) -> bool {
        let mut inputs = self
            .steps
            .iter()
            .filter(|step| matches!(step, Step::Read(..) | Step::Source(..) | Step::Random(_)));
        let new = &self.stores[output].tensor;
        matches!(inputs.nth(input), Some(Step::Read(old, _)) if old.layout == new.layout && old.bytes >= new.bytes)
    }
}
