//! A kernel's terms as a straight list of nodes, for epilogues and for `kerf-nn` alike.

use crate::{
    graph::{Graph, Scalar, Source},
    partition::{Kernel, Partition, Role, Term},
};
use kerf_core::{
    DType, Device,
    expr::{Binary, Node, Unary},
};
use kerf_nn::Reduction;

/// The numbers are those of earlier lines.
#[derive(Clone, Copy)]
pub enum Line<'a> {
    Accumulator,
    Read(&'a Term),
    Position(&'a Term),
    /// With the value that is its key.
    Random(&'a Term, usize),
    Scalar(Scalar),
    /// With whether 16 bits of it are enough.
    Node(Node, bool),
    Reduce(Reduction, usize),
}

pub struct Expression<'a> {
    pub lines: Vec<Line<'a>>,
    pub stores: Vec<Store<'a>>,
}

pub struct Store<'a> {
    pub line: usize,
    pub term: &'a Term,
    /// How the line is reduced down the columns, if it is.
    pub total: Option<Reduction>,
}

/// The type in which `member` of `kernel` lies in memory. A reduction, or what a row derives from one, is small. It
/// keeps all of its bits if it only passes from one of Kerf's kernels to another.
pub fn stored_dtype(graph: &Graph, partition: &Partition, kernel: &Kernel, member: &Term) -> DType {
    let value = &graph.values[member.value];
    let is_small = matches!(value.source, Source::Reduce(..)) || kernel.is_row_shaped(&member.map);
    if is_small && !partition.is_required[member.value] && !value.is_pinned && !value.is_kept {
        DType::F32
    } else {
        value.dtype
    }
}

impl<'a> Expression<'a> {
    pub fn new(graph: &Graph, partition: &Partition, kernel: &'a Kernel, device: &Device) -> Self {
        let mut expression = Self { lines: Vec::new(), stores: Vec::new() };
        let mut lines: Vec<usize> = Vec::with_capacity(kernel.terms.len());
        for term in &kernel.terms {
            let value = &graph.values[term.value];
            let line = match (term.role, &value.source) {
                (Role::Accumulator, _) => expression.push(Line::Accumulator),
                (Role::Read, _) => expression.push(Line::Read(term)),
                (Role::Virtual, &Source::Scalar(scalar)) => expression.push(Line::Scalar(scalar)),
                (Role::Virtual, &Source::Random(key)) => expression.push(Line::Random(term, key)),
                (Role::Virtual, _) => expression.push(Line::Position(term)),
                (Role::Apply(node), source) => {
                    let is_coarse =
                        matches!(source, Source::Apply { is_coarse: true, .. }) && has_approximation(node);
                    let mut line = expression.push(Line::Node(node.map(|operand| lines[operand]), is_coarse));
                    if value.needs_snap {
                        line = expression.push(Line::Node(Node::Unary(Unary::Snap, line), false));
                    }
                    if value.is_kept { expression.rounded(line, value.dtype) } else { line }
                }
                (Role::Reduce(operand), &Source::Reduce(reduction, _)) if kernel.is_row_shaped(&term.map) => {
                    expression.push(Line::Reduce(reduction, lines[operand]))
                }
                (Role::Reduce(operand), _) => lines[operand],
                (Role::Member(computed), source) => {
                    let (line, dtype) = (lines[computed], stored_dtype(graph, partition, kernel, term));
                    let total = match source {
                        &Source::Reduce(reduction, _) if !kernel.is_row_shaped(&term.map) => Some(reduction),
                        _ => None,
                    };
                    let is_stored = partition.is_stored(term.value);
                    let rounded = (dtype.is_half() && (is_stored || value.is_pinned || value.is_kept))
                        .then(|| expression.rounded(line, dtype));
                    if is_stored {
                        // Off CUDA a store may round to f16 either way, and so is given a value that needs no rounding.
                        let is_plain_product = kernel.product.is_some() && kernel.members().count() == 1;
                        let line = match rounded {
                            _ if total.is_some() => line,
                            Some(rounded) if dtype == DType::F16 && !device.is_cuda && !is_plain_product => {
                                rounded
                            }
                            _ => expression.before_rounding(line, dtype),
                        };
                        expression.stores.push(Store { line, term, total });
                    }
                    match (rounded, value.is_pinned) {
                        // Every reader sees the bits that other kernels and the program will.
                        (Some(rounded), _) => rounded,
                        // This changes no number, but keeps a compiler from fusing a product with a later sum.
                        (None, true) => {
                            let zero = expression.push(Line::Scalar(Scalar::Known(-0.0)));
                            expression.push(Line::Node(Node::Binary(Binary::Add, line, zero), false))
                        }
                        _ => line,
                    }
                }
            };
            lines.push(line);
        }
        expression.pruned()
    }

    /// For each store, a bit for each input that it depends on. The inputs count from `first`, which is 2 in a GEMM.
    pub fn sources(&self, first: usize) -> impl Iterator<Item = u128> {
        let (mut sources, mut inputs) = (Vec::<u128>::new(), first..);
        for line in &self.lines {
            sources.push(match line {
                Line::Accumulator => 0b11,
                Line::Read(_) | Line::Random(..) => 1 << inputs.next().expect("it has no end"),
                _ => line.operands().fold(0, |all, operand| all | sources[operand]),
            });
        }
        self.stores.iter().map(move |store| sources[store.line])
    }

    /// The values that it reads from memory, in the order of its inputs.
    pub fn inputs(&self) -> impl Iterator<Item = usize> {
        self.lines.iter().filter_map(|line| match line {
            Line::Read(term) => Some(term.value),
            Line::Random(_, key) => Some(*key),
            _ => None,
        })
    }

    pub fn scalars(&self) -> impl Iterator<Item = Scalar> {
        self.lines
            .iter()
            .filter_map(|line| if let Line::Scalar(scalar) = line { Some(*scalar) } else { None })
    }

    fn push(&mut self, line: Line<'a>) -> usize {
        self.lines.push(line);
        self.lines.len() - 1
    }

    fn rounded(&mut self, line: usize, dtype: DType) -> usize {
        self.push(Line::Node(Node::Round(dtype, self.before_rounding(line, dtype)), false))
    }

    /// `line`, without the last steps that rounding it to `dtype` makes needless.
    fn before_rounding(&self, mut line: usize, dtype: DType) -> usize {
        loop {
            line = match self.lines[line] {
                Line::Node(Node::Round(own, operand), _) if own == dtype => operand,
                Line::Node(Node::Unary(Unary::Snap, operand), _) if dtype.is_half() => operand,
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
        for (&line, is_needed) in self.lines.iter().zip(is_needed) {
            moved.push(lines.len());
            lines.extend(is_needed.then(|| match line {
                Line::Node(node, is_coarse) => Line::Node(node.map(|operand| moved[operand]), is_coarse),
                Line::Reduce(reduction, operand) => Line::Reduce(reduction, moved[operand]),
                leaf => leaf,
            }));
        }
        let stores =
            self.stores.into_iter().map(|store| Store { line: moved[store.line], ..store }).collect();
        Self { lines, stores }
    }
}

impl Line<'_> {
    fn operands(&self) -> impl Iterator<Item = usize> {
        let (node, reduced) = match *self {
            Self::Node(node, _) => (Some(node), None),
            Self::Reduce(_, operand) => (None, Some(operand)),
            _ => (None, None),
        };
        node.into_iter().flat_map(Node::operands).chain(reduced)
    }
}

/// Approximate `exp` and `log` are nearly as good as f32's, so a sigmoid computed in f32 may use them.
pub fn is_nearly_exact(node: Node) -> bool {
    matches!(node, Node::Unary(Unary::Exp | Unary::Log, _))
}

pub fn has_approximation(node: Node) -> bool {
    is_nearly_exact(node)
        || matches!(
            node,
            Node::Unary(Unary::Tanh | Unary::Erf | Unary::Sqrt, _) | Node::Binary(Binary::Div, ..)
        )
}
