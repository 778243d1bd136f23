//! From the pieces of a partition to steps, each with a plan.

use super::{
    Buffer, Output, Program, Rows, Step, Work,
    expression::{Expression, Line, Store, has_approximation, is_nearly_exact, stored_dtype},
    words::Accounts,
};
use crate::{
    claim::Claim,
    coverage::Target,
    graph::{Export, ForBurn, Graph, Scalar, Source, View},
    partition::{Kernel, Partition, Piece, Role, Term},
    reason::Stored,
    strides::{Map, elements},
};
use kerf_core::{
    DType, Dims, TensorLayout,
    expr::{Node, Unary},
};
use kerf_gemm::{Convolution, ConvolutionPlan, Epilogue, Expr, Gemm, Quantization};
use kerf_nn::{Problem, RowSums, Target as Shape, Tensor};
use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

/// Fewer scores are not why memory runs out.
const LARGE_SCORES: usize = 1 << 24;

/// A kernel that has no plan.
pub enum Refusal {
    Gemm { position: usize, has_epilogue: bool, error: kerf_gemm::Error },
    Rows(kerf_nn::Error),
}

struct Writer<'a> {
    graph: &'a Graph,
    partition: &'a Partition,
    target: &'a Target,
    buffers: Vec<Buffer>,
    /// The buffer of each value that has one so far.
    numbers: HashMap<usize, usize>,
    /// A model's layers are alike, so most plans are known.
    gemms: HashSet<Gemm>,
    convolutions: HashMap<Convolution, Arc<(Convolution, ConvolutionPlan)>>,
    rows: HashMap<Problem, Arc<Rows>>,
}

/// The steps in the partition's order. No buffer is freed yet.
pub fn program(
    claim: &Claim,
    graph: &Graph,
    partition: &Partition,
    target: &Target,
) -> Result<Program, Refusal> {
    let (numbers, gemms, convolutions, rows) = Default::default();
    let mut writer =
        Writer { graph, partition, target, buffers: Vec::new(), numbers, gemms, convolutions, rows };
    (0..claim.inputs.len()).for_each(|input| _ = writer.output(input, graph.values[input].dtype, 0));

    let (mut steps, mut accounts) = (Vec::new(), Accounts::new(claim, graph));
    for piece in &partition.pieces {
        let mut step = match piece {
            Piece::Kernel(kernel) => writer.kernel(kernel)?,
            Piece::Alone(value) => writer.alone(*value),
        };
        step.name = accounts.add(piece, &step.work);
        steps.push(step);
    }
    let results = graph.results.iter().map(|result| writer.export(result)).collect();
    let assumed = graph.assumed.iter().map(|(&place, &bits)| (place, bits)).collect();
    let could_store_less = graph
        .stored_attention
        .iter()
        .any(|(why, shape)| matches!(why, Stored::Kept | Stored::Read) && elements(shape) >= LARGE_SCORES);
    let (buffers, unread, tally) = (writer.buffers, Vec::new(), accounts.finish());
    Ok(Program { steps, results, buffers, unread, tally, assumed, could_store_less })
}

fn step(work: Work, inputs: Vec<usize>, outputs: Vec<Output>, scalars: Vec<Scalar>) -> Step {
    let (name, allocations, freed, loaded) = Default::default();
    Step { work, name, inputs, outputs, scalars, allocations, freed, loaded }
}

impl Writer<'_> {
    fn kernel(&mut self, kernel: &Kernel) -> Result<Step, Refusal> {
        let expression = Expression::new(self.graph, self.partition, kernel, &self.target.device);
        let operands = kernel.product.iter().flatten().map(|operand| operand.value);
        let sources = expression.sources(operands.clone().count());
        let scales = match self.graph.values[kernel.terms[0].value].source {
            Source::Quantized { scales, .. } if kernel.product.is_some() => Some(scales),
            _ => None,
        };
        let inputs =
            operands.chain(expression.inputs()).chain(scales).map(|value| self.numbers[&value]).collect();
        let output = |(store, sources): (&Store, u128)| {
            self.output(
                store.term.value,
                stored_dtype(self.graph, self.partition, kernel, store.term),
                sources,
            )
        };
        let outputs = expression.stores.iter().zip(sources).map(output).collect();
        let work = match &kernel.product {
            Some(operands) => self.product(kernel, operands, &expression).map_err(|error| {
                let position = self.graph.values[kernel.terms[0].value]
                    .product_position()
                    .expect("a GEMM's first term is its product");
                Refusal::Gemm { position, has_epilogue: kernel.members().count() > 1, error }
            })?,
            None => Work::Rows(vec![self.rows(kernel, &expression).map_err(Refusal::Rows)?]),
        };
        Ok(step(work, inputs, outputs, expression.scalars().collect()))
    }

    fn product(
        &mut self,
        kernel: &Kernel,
        [a, b]: &[View; 2],
        expression: &Expression,
    ) -> Result<Work, kerf_gemm::Error> {
        let mut inputs = Vec::new();
        let epilogue = Epilogue::build(|graph| {
            let mut values: Vec<Expr> = Vec::new();
            for line in &expression.lines {
                values.push(match *line {
                    Line::Accumulator => graph.accumulator(),
                    Line::Read(term) => {
                        inputs.push(self.layout(term.value, &term.map, &term.map.distinct(&kernel.domain)));
                        graph.input()
                    }
                    Line::Scalar(_) => graph.scalar(),
                    Line::Node(node, is_coarse) => {
                        if !is_coarse && has_approximation(node) && !is_nearly_exact(node) {
                            graph.keep_full_precision();
                        }
                        match node {
                            Node::Constant(bits) => graph.constant(f32::from_bits(bits)),
                            Node::Unary(function, x) => values[x].unary(function),
                            Node::Binary(function, x, y) => values[x].binary(function, values[y]),
                            Node::Select(condition, x, y) => values[condition].select(values[x], values[y]),
                            Node::Round(DType::F16, x) => values[x].round_to_f16(),
                            Node::Round(_, x) => values[x].round_to_bf16(),
                            Node::Input(_) | Node::Scalar(_) => {
                                unreachable!("leaves have lines of their own")
                            }
                        }
                    }
                    _ => unreachable!("an epilogue has no positions and no reductions"),
                });
            }
            expression.stores.iter().for_each(|store| graph.store(values[store.line]));
        })?;
        let outputs = expression
            .stores
            .iter()
            .map(|store| self.layout(store.term.value, &store.term.map, &kernel.domain));
        let sums = (0..kernel.domain.len() - 2)
            .any(|axis| kernel.domain[axis] == 1 && a.shape[axis] * b.shape[axis] != 1);
        let [a, b] = [a, b].map(|operand| self.layout(operand.value, &operand.map, &operand.shape));
        let source = &self.graph.values[kernel.terms[0].value].source;
        if let Source::Convolution { geometry, .. } = source {
            let convolution = geometry.convolution(a, b, outputs.collect());
            return self.convolution(
                convolution.with_epilogue(epilogue, inputs).with_f32_policy(self.target.f32_policy),
            );
        }
        let gemm =
            Gemm::new(a, b, outputs).with_epilogue(epilogue, inputs).with_f32_policy(self.target.f32_policy);
        let gemm = match source {
            Source::Quantized { quantization, .. } => {
                gemm.with_quantized_b(Quantization::clone(quantization))
            }
            _ if sums => gemm.summing_batches(),
            _ => gemm,
        };
        if !self.gemms.contains(&gemm) {
            gemm.plan(&self.target.device)?;
            self.gemms.insert(gemm.clone());
        }
        Ok(Work::Gemm(Box::new(gemm)))
    }

    fn convolution(&mut self, convolution: Convolution) -> Result<Work, kerf_gemm::Error> {
        if !self.convolutions.contains_key(&convolution) {
            let plan = convolution.plan(&self.target.device)?;
            self.convolutions.insert(convolution.clone(), Arc::new((convolution.clone(), plan)));
        }
        Ok(Work::Convolution(self.convolutions[&convolution].clone()))
    }

    fn rows(&mut self, kernel: &Kernel, expression: &Expression) -> Result<Arc<Rows>, kerf_nn::Error> {
        let axes: Dims = kernel.axes(false).chain(kernel.axes(true)).collect();
        let walked = |term: &Term| {
            View { value: term.value, shape: kernel.domain.clone(), map: term.map.clone() }.permute(&axes)
        };
        let counter = |term| {
            let View { shape, map, .. } = walked(term);
            map.layout(DType::F32, &shape)
        };
        let is_half = |store: &Store| {
            let dtype = self.buffers[self.numbers[&store.term.value]].dtype;
            dtype.is_half() || !dtype.is_float()
        };
        let stores_halves = kernel.columns.is_none() && expression.stores.iter().all(is_half);

        // A softmax of 16-bit numbers that were cast to f32 gains nothing from the last bits of `exp`.
        let is_large = |term: &&Term| {
            term.role == Role::Read && term.map.reach(&kernel.domain) == elements(&kernel.domain)
        };
        let mut large = kernel
            .terms
            .iter()
            .filter(is_large)
            .map(|term| self.buffers[self.numbers[&term.value]].dtype)
            .peekable();
        let reduces_halves = kernel.columns.is_some() && large.peek().is_some() && large.all(DType::is_half);
        let may_be_coarse = |node| match node {
            Node::Round(..) => true,
            Node::Unary(Unary::Exp, _) if reduces_halves => true,
            _ => stores_halves && is_nearly_exact(node),
        };

        let mut problem =
            Problem::new(&[kernel.extents(false), kernel.extents(true)].concat(), kernel.axes(false).count());
        for line in &expression.lines {
            match *line {
                Line::Read(term) => problem.read(self.tensor(&walked(term))),
                Line::Position(term) => problem.position(&counter(term)),
                Line::Random(term, _) => problem.random(&counter(term)),
                Line::Scalar(_) => problem.scalar(),
                Line::Node(node, is_coarse) if is_coarse || may_be_coarse(node) => problem.push_coarse(node),
                Line::Node(node, _) => problem.push(node),
                Line::Reduce(reduction, operand) => problem.reduce(reduction, operand),
                Line::Accumulator => unreachable!("only a GEMM has one"),
            };
        }
        for store in &expression.stores {
            let plain = if kernel.is_row_shaped(&store.term.map) { Shape::Rows } else { Shape::Elements };
            problem.store(
                store.line,
                store.total.map_or(plain, Shape::Columns),
                self.tensor(&walked(store.term)),
            );
        }
        if let Some(known) = self.rows.get(&problem) {
            return Ok(known.clone());
        }
        let rows = Arc::new(Rows { plan: problem.plan(&self.target.device)?, problem: problem.clone() });
        self.rows.insert(problem, rows.clone());
        Ok(rows)
    }

    fn alone(&mut self, index: usize) -> Step {
        let value = &self.graph.values[index];
        let inputs = value.buffers().iter().map(|buffer| self.numbers[buffer]).collect();
        let made = match &value.source {
            Source::Burn(operation) => index + 1..index + 1 + operation.outputs.len(),
            Source::Attention(fused) => index + 1..index + 1 + fused.results,
            _ => index..index + 1,
        };
        let outputs = made.map(|made| self.output(made, self.graph.values[made].dtype, u128::MAX)).collect();
        let work = match &value.source {
            Source::Burn(operation) => {
                let inputs = operation.inputs.iter().map(|input| self.export(input)).collect();
                Work::Burn(Box::new(ForBurn { inputs, ..ForBurn::clone(operation) }))
            }
            Source::RowSums([indices, values]) => Work::RowSums(Box::new(RowSums {
                count: values.shape[0],
                rows: value.shape[0],
                columns: value.shape[1],
                indices: self.tensor(indices),
                values: self.tensor(values),
                table: self.tensor(&self.graph.whole(index)),
            })),
            Source::Attention(fused) => Work::Attention(fused.kernels.clone()),
            Source::Key => Work::Key,
            Source::Converted(_, conversion) => Work::Convert(*conversion),
            Source::Scales(_) => Work::Scales,
            _ => Work::Conform(value.layout.clone()),
        };
        step(work, inputs, outputs, Vec::new())
    }

    /// Gives `value` a buffer.
    fn output(&mut self, index: usize, dtype: DType, sources: u128) -> Output {
        let value = &self.graph.values[index];
        let bytes = match value.source {
            Source::Input(bytes) => bytes,
            // Burn's own tensor may end with its last element.
            Source::Conformed(_) => value.layout.layout(dtype, &value.shape).buffer_bytes(),
            _ => value.layout.span(&value.shape).saturating_mul(dtype.size()),
        };
        self.numbers.insert(index, self.buffers.len());
        self.buffers.push(Buffer { dtype, shape: value.shape.clone(), bytes });
        Output { buffer: self.buffers.len() - 1, sources, over: None }
    }

    fn export(&self, export: &Export) -> Export {
        Export { value: self.numbers[&export.value], ..export.clone() }
    }

    fn layout(&self, value: usize, map: &Map, shape: &[usize]) -> TensorLayout {
        map.layout(self.buffers[self.numbers[&value]].dtype, shape)
    }

    fn tensor(&self, view: &View) -> Tensor {
        Tensor::new(
            &self.layout(view.value, &view.map, &view.shape),
            self.buffers[self.numbers[&view.value]].bytes,
        )
    }
}
