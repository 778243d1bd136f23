//! Attention's kernels know each query's future. So a mask of that, or a bias that gives it minus infinity, needs no operand.
//! It then takes no launch and no memory.

use crate::{
    ir::{Graph, Op, Scalar, Size, Value, ValueId, View, rewrite},
    target::Target,
};
use kerf_core::expr::{Binary, Node};
use std::sync::Arc;

/// The most values that are read of one mask.
const MAX_READS: usize = 64;

/// The factor of the query's position, that of the key's, and a constant.
type Affine = [i64; 3];

struct Reader<'a> {
    graph: &'a Graph,
    /// The places of the scalars that were read.
    scalars: Vec<usize>,
    /// The sizes that were read by their hints.
    sizes: Vec<Size>,
    reads: usize,
}

pub fn run(graph: &Graph, _: &Target) -> Graph {
    let bias = |(id, value): (ValueId, &Value)| match &value.op {
        Op::Attention(options) if graph.results(id).count() > 3 => {
            Some(value.operands[3 + options.masks].clone())
        }
        _ => None,
    };
    let differentiated = Vec::from_iter(graph.values.iter_enumerated().filter_map(bias));
    rewrite(graph, |rewriter, value| {
        let Op::Attention(options) = &value.op else {
            let operands = rewriter.operands(value);
            return rewriter.rebuild(value, operands);
        };
        let (mut options, mut kept) = (options.clone(), value.clone());
        let (masks, hides) = (options.masks, options.fill.is_none_or(|fill| fill == f32::NEG_INFINITY));
        // A bias decides the unit of the statistics, so forward and backward must both keep it or both lose it.
        let loses_bias =
            options.has_bias && !options.is_split && !differentiated.contains(&value.operands[3 + masks]);
        for place in (3..3 + masks + usize::from(loses_bias)).rev() {
            let (mut reader, operand, is_mask) = (
                Reader { graph, scalars: Vec::new(), sizes: Vec::new(), reads: 0 },
                &value.operands[place],
                place < 3 + masks,
            );
            let hidden = if is_mask { reader.condition(operand) } else { reader.hidden_by_bias(operand) };
            let lead = hidden
                .filter(|hidden| hidden[..2] == [-1, 1])
                .and_then(|hidden| usize::try_from(-hidden[2] - 1).ok());
            if lead.is_some_and(|lead| operand.shape[2] + lead == operand.shape[3]) {
                reader.sizes.iter().for_each(|size| _ = size.fixed());
                let options = Arc::make_mut(&mut options);
                *(if is_mask && !hides { &mut options.masks_future } else { &mut options.is_causal }) = true;
                options.masks -= usize::from(is_mask);
                options.has_bias &= is_mask;
                kept.operands.remove(place);
                rewriter
                    .new
                    .graph
                    .guards
                    .extend(reader.scalars.iter().map(|&place| (place, graph.scalars[place].to_bits())));
            }
        }
        kept.op = Op::Attention(options);
        let operands = rewriter.operands(&kept);
        rewriter.rebuild(&kept, operands)
    })
}

fn negated([query, key, constant]: Affine) -> Affine {
    [-query, -key, -constant - 1]
}

impl Reader<'_> {
    /// The operation behind `view`, past any copies, and its operands as views of the same shape.
    fn read(&mut self, view: &View) -> Option<(Op, Vec<View>)> {
        self.reads += 1;
        let value = Some(&self.graph[view]).filter(|_| self.reads <= MAX_READS)?;
        let follow = |operand: &View| {
            let map = view.map.compose(&view.shape, &value.shape, &value.layout, &operand.map).ok()?;
            Some(View { value: operand.value, shape: view.shape.clone(), map })
        };
        match value.op {
            Op::Copy => self.read(&follow(&value.operands[0])?),
            Op::Apply(node) => Some((
                value.op.clone(),
                node.operands().map(|place| follow(&value.operands[place])).collect::<Option<_>>()?,
            )),
            Op::Position => Some((Op::Position, vec![view.clone()])),
            _ => Some((value.op.clone(), Vec::new())),
        }
    }

    /// A function that is not negative exactly where a bias is minus infinity, if it is zero elsewhere.
    fn hidden_by_bias(&mut self, view: &View) -> Option<Affine> {
        match self.read(view)? {
            (Op::Apply(Node::Round(..)), operands) => self.hidden_by_bias(&operands[0]),
            (Op::Apply(Node::Select(..)), operands) => {
                match [self.float(&operands[1])?, self.float(&operands[2])?] {
                    [f32::NEG_INFINITY, 0.0] => self.condition(&operands[0]),
                    [0.0, f32::NEG_INFINITY] => self.condition(&operands[0]).map(negated),
                    _ => None,
                }
            }
            _ => None,
        }
    }

    fn float(&mut self, view: &View) -> Option<f32> {
        match self.read(view)?.0 {
            Op::Apply(Node::Constant(bits)) => Some(f32::from_bits(bits)),
            Op::Scalar(Scalar::Known(number)) => Some(number),
            Op::Scalar(Scalar::Given { place, .. }) => Some(self.scalar(place)),
            _ => None,
        }
    }

    fn scalar(&mut self, place: usize) -> f32 {
        self.scalars.push(place);
        self.graph.scalars[place]
    }

    fn size(&mut self, size: Size) -> i64 {
        self.sizes.push(size);
        size.hint() as i64
    }

    /// A function that is not negative exactly where a condition holds.
    fn condition(&mut self, view: &View) -> Option<Affine> {
        let (Op::Apply(Node::Binary(test, ..)), operands) = self.read(view)? else { return None };
        if test == Binary::Equal {
            return (self.float(&operands[1])? == 0.0).then(|| self.condition(&operands[0]).map(negated))?;
        }
        let [left, right] = [self.affine(&operands[0])?, self.affine(&operands[1])?];
        let gap =
            [right[0] - left[0], right[1] - left[1], right[2] - left[2] - i64::from(test == Binary::Less)];
        test.is_comparison().then_some(gap)
    }

    /// A signed integer that cannot overflow.
    fn affine(&mut self, view: &View) -> Option<Affine> {
        self.graph[view].arithmetic.is_signed().then_some(())?;
        let (op, operands) = self.read(view)?;
        let affine = match op {
            Op::Position if operands[0].map.strides[..2] == [0, 0] => {
                let map = &operands[0].map;
                [map.strides[2], map.strides[3], map.offset].map(|size| self.size(size))
            }
            Op::Apply(Node::Integer(_, number)) => [0, 0, number.into()],
            Op::Scalar(Scalar::Integer(number)) => [0, 0, number],
            Op::Scalar(Scalar::Size(size)) => [0, 0, self.size(size)],
            Op::Scalar(Scalar::GivenInteger { place }) => [
                0,
                0,
                i64::from(self.scalar(place).to_bits()) | i64::from(self.scalar(place + 1).to_bits()) << 32,
            ],
            Op::Apply(Node::Convert(dtype, _)) if dtype.size() >= 4 => self.affine(&operands[0])?,
            Op::Apply(Node::Binary(function, ..)) => {
                match (function, self.affine(&operands[0])?, self.affine(&operands[1])?) {
                    (Binary::Add, x, y) => std::array::from_fn(|term| x[term] + y[term]),
                    (Binary::Sub, x, y) => std::array::from_fn(|term| x[term] - y[term]),
                    (Binary::Mul, [0, 0, factor], x) | (Binary::Mul, x, [0, 0, factor]) => {
                        x.map(|term| term * factor)
                    }
                    _ => return None,
                }
            }
            _ => return None,
        };
        let terms = affine.iter().zip([view.shape[2], view.shape[3], Size::ONE]);
        let largest: Size = terms
            .map(|(term, extent)| extent * usize::try_from(term.unsigned_abs()).unwrap_or(usize::MAX))
            .sum();
        (largest <= i32::MAX as usize).then_some(affine)
    }
}
