//! A region's terms as a straight list of nodes with their roundings, for epilogues and for the rows kernel alike.

use crate::{
    ir::{Accuracy, Graph, Op, Scalar, Size, Value, ValueId},
    precision,
    region::{Region, Role, Term},
};
use kerf_core::{
    DType, Device,
    expr::{Binary, Node, Unary},
};
use kerf_nn::Reduction;

/// Whether a materialized value lies in memory.
#[derive(Clone, Copy, PartialEq)]
pub enum Storage {
    None,
    /// Only other expressions read it, so it may have any type.
    Private,
    /// The same, and it is stored only to spare their instructions. So it keeps all its bits, as if it were inlined.
    Hoisted,
    /// A GEMM or the caller reads it, in its own type.
    Required,
}

/// The numbers are those of earlier lines.
pub enum Line<'a> {
    Accumulator,
    /// With the type that the value lies in.
    Read(&'a Term, DType),
    Position(&'a Term),
    Random(&'a Term),
    /// With its arithmetic.
    Scalar(Scalar, DType),
    /// The source of one or more loads, with the type that it lies in, and the extent and the stride of each indexed axis.
    Source(&'a Term, DType, Vec<[Size; 2]>),
    /// The bits of its fill, its source, and then its indices.
    Load(u32, Vec<usize>),
    Node {
        node: Node,
        is_approximate: bool,
    },
    Reduce(Reduction, usize),
}

pub struct Expression<'a> {
    pub graph: &'a Graph,
    pub region: &'a Region,
    pub lines: Vec<Line<'a>>,
    pub stores: Vec<Store<'a>>,
}

pub struct Store<'a> {
    pub line: usize,
    pub term: &'a Term,
    pub dtype: DType,
    /// How the line is reduced down the columns, if it is.
    pub total: Option<Reduction>,
}

impl<'a> Expression<'a> {
    /// `read_as` gives the type in which a value of another region lies.
    pub fn new(
        graph: &'a Graph,
        region: &'a Region,
        device: &Device,
        storage: impl Fn(ValueId) -> Storage,
        read_as: impl Fn(ValueId) -> DType,
    ) -> Self {
        let mut expression = Self { graph, region, lines: Vec::new(), stores: Vec::new() };
        let mut lines: Vec<usize> = Vec::with_capacity(region.terms.len());
        for term in &region.terms {
            let value = &graph[term.value];
            let line = match (term.role, &value.op) {
                (Role::Accumulator, _) => expression.push(Line::Accumulator),
                (Role::Read, _) => expression.push(Line::Read(term, read_as(term.value))),
                // The load that follows adds its line.
                (Role::Source, _) => 0,
                (Role::Load(source), _) => {
                    let indices = term.indices.iter().map(|&index| lines[index]);
                    expression.load(value, &region.terms[source], indices)
                }
                (Role::Virtual, &Op::Scalar(scalar)) => {
                    expression.push(Line::Scalar(scalar, value.arithmetic))
                }
                (Role::Virtual, Op::Random) => expression.push(Line::Random(term)),
                (Role::Virtual, _) => expression.push(Line::Position(term)),
                (Role::Apply(node), _) => {
                    let is_approximate =
                        value.accuracy != Accuracy::Full && precision::has_approximation(node);
                    let mut line = expression
                        .push(Line::Node { node: node.map(|operand| lines[operand]), is_approximate });
                    if value.accuracy == Accuracy::Snapped {
                        line = expression.exact(Node::Unary(Unary::Snap, line));
                    }
                    if value.is_kept { expression.rounded(line, value.dtype) } else { line }
                }
                (Role::Reduce(operand), &Op::Reduce(reduction)) if region.is_row_shaped(&term.map) => {
                    expression.push(Line::Reduce(reduction, lines[operand]))
                }
                (Role::Reduce(operand), _) => lines[operand],
                (Role::Materialized(computed), _) => {
                    expression.materialize(term, lines[computed], storage(term.value), device)
                }
            };
            lines.push(line);
        }
        expression.pruned()
    }

    /// Loads from one source share its binding.
    fn load(&mut self, value: &Value, source: &'a Term, indices: impl Iterator<Item = usize>) -> usize {
        let (&Op::Load { fill }, view) = (&value.op, &value.operands[0]) else {
            unreachable!("it is a load")
        };
        let axes =
            (value.shape.len()..view.shape.len()).map(|axis| [view.shape[axis], view.map.strides[axis]]);
        let axes = Vec::from_iter(axes);
        let is_same = |line: &Line| matches!(line, Line::Source(term, _, known) if (term.value, &term.map, known) == (source.value, &source.map, &axes));
        let known = self.lines.iter().position(is_same);
        let source = known.unwrap_or_else(|| self.push(Line::Source(source, self.graph[view].dtype, axes)));
        self.push(Line::Load(fill, [source].into_iter().chain(indices).collect()))
    }

    /// Stores `line` as the value of `term`, if that is stored. Returns the line that the region's own readers get.
    fn materialize(&mut self, term: &'a Term, line: usize, storage: Storage, device: &Device) -> usize {
        let (value, region) = (&self.graph[term.value], self.region);
        let dtype = match storage {
            Storage::Hoisted => value.arithmetic,
            _ => precision::stored_dtype(self.graph, region, term, storage == Storage::Required),
        };
        let total = match value.op {
            Op::Reduce(reduction) if !region.is_row_shaped(&term.map) => Some(reduction),
            _ => None,
        };
        let is_stored = storage != Storage::None;
        let rounded = (dtype.is_half() && (is_stored || value.is_pinned || value.is_kept))
            .then(|| self.rounded(line, dtype));
        if is_stored {
            // Off CUDA a store may round to f16 either way, and so is given a value that needs no rounding.
            let is_plain_product = region.product.is_some() && region.materialized().count() == 1;
            let line = match rounded {
                _ if total.is_some() => line,
                Some(rounded) if dtype == DType::F16 && !device.is_cuda && !is_plain_product => rounded,
                _ => self.before_rounding(line, dtype),
            };
            self.stores.push(Store { line, term, dtype, total });
        }
        match rounded {
            // Every reader sees the bits that other kernels and the caller will.
            Some(rounded) => rounded,
            // This changes no number, but keeps a compiler from fusing a product with a later sum.
            None if value.is_pinned => {
                let zero = self.push(Line::Scalar(Scalar::Known(-0.0), DType::F32));
                self.exact(Node::Binary(Binary::Add, line, zero))
            }
            None => line,
        }
    }

    /// For each store, a bit for each input that it depends on. The inputs count from `first`, which is 2 in a GEMM.
    pub fn sources(&self, first: usize) -> impl Iterator<Item = u128> {
        let (mut sources, mut inputs) = (Vec::<u128>::new(), first..);
        for line in &self.lines {
            sources.push(match line {
                Line::Accumulator => 0b11,
                Line::Read(..) | Line::Source(..) | Line::Random(_) => {
                    1 << inputs.next().expect("it has no end")
                }
                _ => line.operands().fold(0, |all, operand| all | sources[operand]),
            });
        }
        self.stores.iter().map(move |store| sources[store.line])
    }

    /// The values that it reads from memory, in the order of its inputs.
    pub fn inputs(&self) -> impl Iterator<Item = ValueId> {
        self.lines.iter().filter_map(|line| match line {
            Line::Read(term, _) | Line::Source(term, ..) => Some(term.value),
            Line::Random(term) => Some(self.graph[term.value].operands[0].value),
            _ => None,
        })
    }

    /// With a scalar for each word of an integer.
    pub fn scalars(&self) -> impl Iterator<Item = Scalar> {
        let word = |scalar: Scalar, word: usize| match scalar {
            Scalar::GivenInteger { place } => Scalar::Given { place: place + word, is_subnormal: false },
            Scalar::Integer(value) => Scalar::Known(f32::from_bits((value >> (32 * word)) as u32)),
            Scalar::Size(size) if word == 1 => Scalar::Size(size / (1 << 16) / (1 << 16)),
            other => other,
        };
        let scalars = self.lines.iter().filter_map(|line| match *line {
            Line::Scalar(scalar, arithmetic) => Some((scalar, arithmetic.size() / size_of::<u32>())),
            _ => None,
        });
        scalars.flat_map(move |(scalar, words)| (0..words).map(move |number| word(scalar, number)))
    }

    fn push(&mut self, line: Line<'a>) -> usize {
        self.lines.push(line);
        self.lines.len() - 1
    }

    fn exact(&mut self, node: Node) -> usize {
        self.push(Line::Node { node, is_approximate: false })
    }

    fn rounded(&mut self, line: usize, dtype: DType) -> usize {
        self.exact(Node::Round(dtype, self.before_rounding(line, dtype)))
    }

    /// `line`, without the last steps that rounding it to `dtype` makes needless.
    fn before_rounding(&self, mut line: usize, dtype: DType) -> usize {
        loop {
            line = match self.lines[line] {
                Line::Node { node: Node::Round(rounded, operand), .. } if rounded == dtype => operand,
                Line::Node { node: Node::Unary(Unary::Snap, operand), .. } if dtype.is_half() => operand,
                _ => return line,
            }
        }
    }

    /// Without the lines that no store needs.
    fn pruned(self) -> Self {
        let mut is_needed = vec![false; self.lines.len()];
        self.stores.iter().for_each(|store| is_needed[store.line] = true);
        for (index, line) in self.lines.iter().enumerate().rev() {
            if is_needed[index] {
                line.operands().for_each(|operand| is_needed[operand] = true);
            }
        }
        let (mut lines, mut moved) = (Vec::new(), Vec::new());
        for (line, is_needed) in self.lines.into_iter().zip(is_needed) {
            moved.push(lines.len());
            lines.extend(is_needed.then(|| match line {
                Line::Node { node, is_approximate } => {
                    Line::Node { node: node.map(|operand| moved[operand]), is_approximate }
                }
                Line::Reduce(reduction, operand) => Line::Reduce(reduction, moved[operand]),
                Line::Load(fill, operands) => {
                    Line::Load(fill, operands.iter().map(|&operand| moved[operand]).collect())
                }
                leaf => leaf,
            }));
        }
        let stores =
            self.stores.into_iter().map(|store| Store { line: moved[store.line], ..store }).collect();
        Self { lines, stores, ..self }
    }
}

impl Line<'_> {
    fn operands(&self) -> impl Iterator<Item = usize> {
        let (node, others) = match self {
            Self::Node { node, .. } => (Some(*node), &[][..]),
            Self::Reduce(_, operand) => (None, std::slice::from_ref(operand)),
            Self::Load(_, operands) => (None, &operands[..]),
            _ => (None, &[][..]),
        };
        node.into_iter().flat_map(Node::operands).chain(others.iter().copied())
    }
}
