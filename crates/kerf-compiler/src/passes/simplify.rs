//! Rewrites that spare work. Equal expressions also become one value.
//!
//! | From | To | Why |
//! |---|---|---|
//! | `x * 1` | `x` | autodiff multiplies by ones |
//! | the sum of a pair | an addition | it then fuses through the reshapes of rotary positions |
//! | a product with a tiny B | element-wise work | it then fuses with its neighbours |
//! | `load(f(x))` | `f(load(x))` | cross-entropy then needs no second pass along a row |
//! | one element of each line of an expression | the sum of a one-hot selection | the expression then need not be stored |
//! | a `cat` of `cat`s, or their sum where one has zeros | one `cat` | the gradients of slices then fill one buffer |
//! | the sum of `f(one_hot)` | `f(1) + (n - 1) f(0)` | the same holds for its gradient |

use super::cats;
use crate::{
    ir::{
        Builder, Graph, Op, Operands, Product, Scalar, Shape, Size, Value, ValueId, View, rewrite,
        strides::{elements, hinted_elements},
    },
    ops::index,
    target::Target,
};
use kerf_core::{
    DType, Dims,
    expr::{Binary, Node},
};
use kerf_nn::Reduction;
use std::collections::HashMap;

/// A product is element-wise work if B has up to this many elements, and A at least the second number.
const TINY_B: usize = 8;
const LARGE_A: usize = 512;
/// The most functions that a load or a sum is moved past. A longer search would make a long program quadratic.
const MAX_CHAIN: usize = 32;

#[derive(Default)]
struct Known {
    functions: HashMap<(Node, Operands, DType), View>,
    others: HashMap<(Kind, Operands, Shape, DType), View>,
    reductions: HashMap<(Reduction, View, Shape, DType), View>,
}

/// What tells equal values from others, besides their operands, shapes and types.
#[derive(PartialEq, Eq, Hash)]
enum Kind {
    Copy,
    Position,
    /// These two have their origins. Numbers that only happen to be equal stay apart, so that others get the same kernel.
    Integer(i64, usize),
    Size(Size, usize),
    Load(u32),
    Sort(Size),
}

impl Kind {
    fn of(value: &Value, operands: &[View]) -> Option<Self> {
        Some(match (&value.op, operands) {
            // Fills stay apart: their readers write into them, and would have to copy a shared one.
            (Op::Copy, [x]) if (0..x.shape.len()).any(|axis| x.varies(axis)) => Self::Copy,
            (Op::Position, _) => Self::Position,
            (&Op::Scalar(Scalar::Integer(number)), _) => Self::Integer(number, value.origin),
            (&Op::Scalar(Scalar::Size(size)), _) => Self::Size(size, value.origin),
            (&Op::Load { fill }, _) => Self::Load(fill),
            (&Op::Sort { limit }, _) => Self::Sort(limit),
            _ => return None,
        })
    }
}

struct Simplifier<'a> {
    builder: &'a mut Builder,
    known: &'a mut Known,
}

pub fn run(graph: &Graph, target: &Target) -> Graph {
    let mut known = Known::default();
    rewrite(graph, |rewriter, value| {
        let operands = rewriter.operands(value);
        let mut simplifier = Simplifier { builder: &mut rewriter.new, known: &mut known };
        match (&value.op, &operands[..]) {
            (&Op::Apply(node), _) => simplifier.apply(node, &operands),
            (&Op::Reduce(reduction), [x]) => simplifier.reduce(reduction, x, &value.shape),
            (&Op::Cat { axis }, pieces) => cats::flattened(simplifier.builder, pieces, axis),
            (Op::Load { fill: 0 }, [source, index])
                if let Some((line, axis)) = line_of(&simplifier.builder.graph, source) =>
            {
                simplifier.load(&line, index, axis)
            }
            (Op::Product { kind: Product::Matmul, .. }, [a, b])
                if target.fuses
                    && value.dtype.accumulator() == DType::F32
                    && (1..=TINY_B).contains(&hinted_elements(&b.shape))
                    && hinted_elements(&a.shape) >= LARGE_A
                    && elements(&b.shape) <= TINY_B =>
            {
                simplifier.small_product(a, b, &value.shape)
            }
            _ if let Some(kind) = Kind::of(value, &operands) => {
                let key = (kind, operands.clone(), value.shape.clone(), value.dtype);
                known.others.entry(key).or_insert_with(|| rewriter.rebuild(value, operands)).clone()
            }
            _ => rewriter.rebuild(value, operands),
        }
    })
}

impl Simplifier<'_> {
    fn apply(&mut self, node: Node, operands: &[View]) -> View {
        match (node, operands) {
            (Node::Binary(Binary::Mul, ..), [one, x] | [x, one]) if self.builder.is_constant(one, 1.0) => {
                return x.clone();
            }
            (Node::Binary(Binary::Add, ..), [x, y]) if let Some(sum) = cats::sum(self.builder, x, y) => {
                return sum;
            }
            (Node::Binary(function, ..), [x, y]) if x == y => {
                return self.apply(Node::Binary(function, 0, 0), &operands[..1]);
            }
            _ => {}
        }
        let key = (node, operands.iter().cloned().collect(), self.builder.dtype);
        let add = || match node {
            Node::Round(dtype, _) => self.builder.round(&operands[0], dtype),
            _ => self.builder.apply(node, operands),
        };
        self.known.functions.entry(key).or_insert_with(add).clone()
    }

    fn binary(&mut self, function: Binary, x: View, y: View) -> View {
        self.apply(Node::Binary(function, 0, 1), &[x, y])
    }

    fn reduce(&mut self, reduction: Reduction, x: &View, shape: &[Size]) -> View {
        let last = shape.len() - 1;
        if reduction == Reduction::Sum {
            if let Some(sum) = self.sum_of_one_hot(x, shape) {
                return sum;
            }
            if x.shape[last] == 2 && shape[..last] == x.shape[..last] {
                let [first, second] = [0usize, 1].map(|start| x.clone().narrow(last, start, 1, 1));
                return self.binary(Binary::Add, first, second);
            }
        }
        let key = (reduction, x.clone(), shape.into(), self.builder.dtype);
        self.known.reductions.entry(key).or_insert_with(|| self.builder.reduce(reduction, x, shape)).clone()
    }

    fn small_product(&mut self, a: &View, b: &View, shape: &[Size]) -> View {
        let (rows, columns, dtype) = (shape.len() - 2, shape.len() - 1, self.builder.dtype);
        let product = |simplifier: &mut Self, k: usize| {
            let [a, b] = [(a, columns), (b, rows)]
                .map(|(side, axis)| side.clone().narrow(axis, k, 1, 1).expand(shape));
            simplifier.builder.dtype = DType::F32;
            simplifier.binary(Binary::Mul, a, b)
        };
        let mut sum = product(self, 0);
        let depth = a.shape[columns].fixed();
        for k in 1..depth {
            let term = product(self, k);
            self.builder.dtype = if k + 1 == depth { dtype } else { DType::F32 };
            sum = self.binary(Binary::Add, sum, term);
        }
        self.builder.dtype = dtype;
        sum
    }

    fn load(&mut self, source: &View, index: &View, axis: usize) -> View {
        let (chain, start) = chain_behind(&self.builder.graph, source, axis);
        let loaded = if self.builder.graph[&start].is_fusible() || self.builder.graph[&start].is_virtual() {
            let (is_named, zero) = (
                index::one_hot(self.builder, index, &start.shape, axis),
                self.builder.number_like(&start, 0),
            );
            self.builder.with_dtype(self.builder.graph[&start].dtype, |builder| {
                let terms = builder.select(&is_named, &start, &zero);
                builder.reduce(Reduction::Sum, &terms, &index.shape)
            })
        } else {
            index::gather(self.builder, &start, index, axis)
        };
        if chain.is_empty() {
            return loaded;
        }
        let (result, place) = (
            self.apply_chain(&chain, loaded, axis),
            index::as_place(self.builder, index, source.shape[axis]),
        );
        let (is_inside, zero) =
            (index::is_below(self.builder, &place, source.shape[axis]), self.builder.number_like(&result, 0));
        self.builder.select(&is_inside, &result, &zero)
    }

    /// The sum along one axis of a function of a one-hot tensor, as the gradient of a load is.
    fn sum_of_one_hot(&mut self, x: &View, shape: &[Size]) -> Option<View> {
        let [axis] = Dims::from_iter((0..shape.len()).filter(|&axis| shape[axis] != x.shape[axis]))[..]
        else {
            return None;
        };
        let graph = &self.builder.graph;
        let (chain, start) = chain_behind(graph, x, axis);
        if !is_one_hot(graph, start.value, axis) || start != graph.whole(start.value) {
            return None;
        }
        let place = graph[&start].operands[1].clone().narrow(axis, 0, 1, 1);
        let truths =
            [index::is_below(self.builder, &place, x.shape[axis]), self.builder.constant(0.0, shape)];
        let [named, others] = truths.map(|truth| self.apply_chain(&chain, truth, axis));
        let count = self.builder.size_like(&others, x.shape[axis] - 1);
        let rest = self.binary(Binary::Mul, others, count);
        Some(self.binary(Binary::Add, named, rest))
    }

    /// The functions of `chain`, applied to `start`, which has one element for each line along `axis`.
    fn apply_chain(&mut self, chain: &[Value], start: View, axis: usize) -> View {
        let dtype = self.builder.dtype;
        let result = chain.iter().rev().fold(start, |x, link| {
            let Op::Apply(node) = link.op else { unreachable!("a chain has only functions") };
            let narrowed = |operand: &View| {
                if operand.varies(axis) { x.clone() } else { operand.clone().narrow(axis, 0, 1, 1) }
            };
            self.builder.dtype = link.dtype;
            self.apply(node, &Operands::from_iter(link.operands.iter().map(narrowed)))
        });
        self.builder.dtype = dtype;
        result
    }
}

/// If a load from `source` takes one element of each line of an expression: all of that, and the lines' axis.
fn line_of(graph: &Graph, source: &View) -> Option<(View, usize)> {
    let (whole, rank) = (graph.whole(source.value), source.shape.len() - 1);
    let is_it = |&axis: &usize| {
        let axes = Dims::from_iter((0..rank).map(|other| if other == axis { rank } else { other }));
        source.shape[axis] == 1 && source.shape[rank] > 1 && source.permute(&axes) == whole
    };
    let axis = (0..rank).find(is_it)?;
    graph[source].is_fusible().then_some((whole, axis))
}

/// The functions that end in `x`, from the last back, and the operand that they start from. Each has one operand that
/// varies along `axis`.
fn chain_behind(graph: &Graph, x: &View, axis: usize) -> (Vec<Value>, View) {
    let (mut chain, mut x) = (Vec::new(), x);
    while chain.len() < MAX_CHAIN && !is_one_hot(graph, x.value, axis) {
        let value = &graph[x];
        let is_link = matches!(value.op, Op::Apply(_))
            && *x == graph.whole(x.value)
            && !value.is_pinned
            && !value.is_kept;
        let mut varying = value.operands.iter().filter(|operand| operand.varies(axis));
        match (is_link, varying.next(), varying.next()) {
            (true, Some(operand), None) => x = operand,
            _ => break,
        }
        chain.push(value.clone());
    }
    (chain, x.clone())
}

/// Whether `value` compares the positions along `axis` with one number for each line.
fn is_one_hot(graph: &Graph, value: ValueId, axis: usize) -> bool {
    let (Op::Apply(Node::Binary(Binary::Equal, ..)), [position, index]) =
        (&graph[value].op, &graph[value].operands[..])
    else {
        return false;
    };
    let counts = matches!(graph[position].op, Op::Position)
        && *position == graph.whole(position.value).expand(&position.shape);
    counts && position.varies(axis) && !index.varies(axis)
}
