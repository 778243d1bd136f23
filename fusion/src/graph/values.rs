//! Adding values to a graph. Equal expressions become one value, and those that change nothing become none.

use super::{Graph, Operands, Scalar, Source, Value, View};
use crate::strides::{Map, elements, long_axes};
use kerf_core::{
    DType, Dims,
    expr::{Binary, Node, Unary},
};
use kerf_nn::Reduction;
use std::collections::{HashMap, HashSet};

/// Shorter rows of bytes stay dense, since padding would more than double them.
const MIN_PADDED_PRODUCT: usize = 8;
/// The same for other results, which a GEMM may never read.
const MIN_PADDED_ROW: usize = 17;
const ONE: Node = Node::Constant(1f32.to_bits());

pub struct Values {
    pub graph: Graph,
    pads_rows: bool,
    /// The operation that is being added, the type of its result, and whether 16 bits of that are enough.
    pub origin: usize,
    pub dtype: DType,
    pub is_coarse: bool,
    /// The values that are true for one element of each line, each with the lines' axis.
    pub one_hot: HashMap<usize, usize>,
    /// The values that are computed from constants alone.
    literals: HashSet<usize>,
    known: HashMap<(Node, Operands, DType, bool), usize>,
    reduced: HashMap<(Reduction, View, Dims, DType), usize>,
}

impl Values {
    pub fn new(pads_rows: bool) -> Self {
        Self {
            graph: Graph::default(),
            pads_rows,
            origin: 0,
            dtype: DType::F32,
            is_coarse: false,
            one_hot: HashMap::new(),
            literals: HashSet::new(),
            known: HashMap::new(),
            reduced: HashMap::new(),
        }
    }

    pub fn source(&self, view: &View) -> &Source {
        &self.graph.values[view.value].source
    }

    pub fn add(&mut self, source: Source, shape: &[usize], layout: Map) -> View {
        let (dtype, origin) = (self.dtype, self.origin);
        self.graph.values.push(Value {
            source,
            shape: shape.into(),
            layout,
            dtype,
            origin,
            is_pinned: false,
            is_kept: false,
            needs_snap: false,
        });
        self.graph.whole(self.graph.values.len() - 1)
    }

    pub fn in_rows(&mut self, source: Source, shape: &[usize]) -> View {
        let shortest = if matches!(source, Source::Matmul { .. } | Source::Quantized { .. }) {
            MIN_PADDED_PRODUCT
        } else {
            MIN_PADDED_ROW
        };
        let pads =
            self.pads_rows && shape.last().is_some_and(|&row| row > 1 && row * self.dtype.size() >= shortest);
        self.add(source, shape, if pads { Map::padded(shape, self.dtype) } else { Map::dense(shape) })
    }

    /// Does `work`, whose values have `dtype`.
    pub fn with_dtype<T>(&mut self, dtype: DType, work: impl FnOnce(&mut Self) -> T) -> T {
        let own = std::mem::replace(&mut self.dtype, dtype);
        let result = work(self);
        self.dtype = own;
        result
    }

    pub fn scalar(&mut self, scalar: Scalar, shape: &[usize]) -> View {
        self.add(Source::Scalar(scalar), &[], Map::default()).expand(shape)
    }

    pub fn constant(&mut self, value: f32, shape: &[usize]) -> View {
        self.apply(Node::Constant(value.to_bits()), &[]).expand(shape)
    }

    pub fn is_constant(&self, view: &View, value: f32) -> bool {
        matches!(self.source(view), Source::Apply { node, .. } if *node == Node::Constant(value.to_bits()))
    }

    /// Each element's place along `axis`.
    pub fn position(&mut self, shape: &[usize], axis: usize) -> View {
        let line: Dims = (0..shape.len()).map(|own| if own == axis { shape[axis] } else { 1 }).collect();
        self.add(Source::Position, &line, Map::dense(&line)).expand(shape)
    }

    pub fn unary(&mut self, function: Unary, x: &View) -> View {
        let result = self.apply(Node::Unary(function, 0), &[x]);
        self.graph.values[result.value].needs_snap |= self.is_coarse && function == Unary::Sqrt;
        result
    }

    /// CubeCL and Vulkan drivers simplify `x - x`, `x / x`, `x == x` and `0 * x` as if no number were infinite or NaN. So
    /// none of those forms reaches a kernel.
    pub fn binary(&mut self, function: Binary, x: &View, y: &View) -> View {
        let is_one = |view: &View| matches!(self.source(view), Source::Apply { node: ONE, .. });
        let is_literal = |view: &View| self.literals.contains(&view.value) && !is_one(view);
        let pair = |values: &mut Self, function, x: &View, y: &View| {
            values.apply(Node::Binary(function, 0, 1), &[x, y])
        };
        let result = match function {
            Binary::Mul if is_one(x) => return y.clone(),
            Binary::Mul if is_one(y) => return x.clone(),
            Binary::Mul | Binary::Div if is_literal(x) => {
                let hidden = self.hidden(x);
                pair(self, function, &hidden, y)
            }
            Binary::Mul if is_literal(y) => {
                let hidden = self.hidden(y);
                pair(self, function, x, &hidden)
            }
            Binary::Sub if x == y => {
                let zero = self.scalar(Scalar::Known(0.0), &x.shape);
                let signed_zero = pair(self, Binary::Mul, x, &zero);
                pair(self, Binary::Add, &signed_zero, &zero)
            }
            Binary::Div if x == y => {
                let hidden = self.hidden(y);
                pair(self, function, x, &hidden)
            }
            Binary::Equal | Binary::LessOrEqual if x == y => {
                let is_nan = self.unary(Unary::IsNan, x);
                self.not(&is_nan)
            }
            // A thread computes the reciprocal once for several elements.
            Binary::Div
                if self.is_coarse
                    && y.map.reach(&y.shape) < x.map.reach(&x.shape)
                    && !matches!(self.source(y), Source::Scalar(_)) =>
            {
                let one = self.constant(1.0, &y.shape);
                let reciprocal = self.with_dtype(DType::F32, |values| pair(values, Binary::Div, &one, y));
                pair(self, Binary::Mul, x, &reciprocal)
            }
            _ if x == y => self.apply(Node::Binary(function, 0, 0), &[x]),
            _ => pair(self, function, x, y),
        };
        self.graph.values[result.value].needs_snap |= self.is_coarse && function == Binary::Div;
        result
    }

    /// The same numbers, which no compiler can know to be the same.
    fn hidden(&mut self, x: &View) -> View {
        let one = self.scalar(Scalar::Known(1.0), &x.shape);
        self.select(&one, x, &one)
    }

    pub fn select(&mut self, condition: &View, then: &View, otherwise: &View) -> View {
        self.apply(Node::Select(0, 1, 2), &[condition, then, otherwise])
    }

    pub fn not(&mut self, condition: &View) -> View {
        let zero = self.constant(0.0, &condition.shape);
        self.binary(Binary::Equal, condition, &zero)
    }

    /// `x` as a tensor of `dtype` would hold it.
    pub fn round(&mut self, x: &View, dtype: DType) -> View {
        let value = &self.graph.values[self.original(x)];
        let is_exact = match &value.source {
            Source::Apply { node: Node::Constant(_), .. } => {
                self.is_constant(x, 0.0) || self.is_constant(x, 1.0)
            }
            Source::Apply { node: Node::Round(own, _), .. } => *own == dtype,
            Source::Scalar(Scalar::Given(_)) => value.dtype == dtype,
            _ => value.is_foreign() && value.dtype == dtype,
        };
        if is_exact || !dtype.is_half() {
            return x.clone();
        }
        self.with_dtype(dtype, |values| values.apply(Node::Round(dtype, 0), &[x]))
    }

    /// `x` as a tensor that the program keeps in the current type.
    pub fn keep(&mut self, x: &View) -> View {
        let (original, dtype) = (self.original(x), self.dtype);
        let value = &mut self.graph.values[original];
        if value.dtype != dtype || value.is_virtual() {
            return self.round(x, dtype);
        }
        value.is_kept = dtype.is_half() && !value.is_foreign();
        x.clone()
    }

    /// Over the axes that `shape` lacks.
    pub fn reduce(&mut self, reduction: Reduction, x: &View, shape: &[usize]) -> View {
        if elements(shape) == elements(&x.shape) {
            return x.clone();
        }
        // The sum of a pair is element-wise work, and so fuses through the reshapes of rotary positions.
        let last = shape.len() - 1;
        if reduction == Reduction::Sum && x.shape[last] == 2 && shape[..last] == x.shape[..last] {
            let [first, second] = [0, 1].map(|start| x.clone().narrow(last, start, 1, 1));
            return self.binary(Binary::Add, &first, &second);
        }
        let key = (reduction, x.clone(), Dims::from(shape), self.dtype);
        if let Some(&value) = self.reduced.get(&key) {
            return self.graph.whole(value);
        }
        let view = self.in_rows(Source::Reduce(reduction, x.clone()), shape);
        self.reduced.insert(key, view.value);
        view
    }

    /// Makes all that read `x` see the same bits. Softmax needs `x - max(x)` to be exactly 0 somewhere, and at most 0
    /// everywhere: beside an additive mask of -1e9, a last bit would overflow its `exp`.
    pub fn pin(&mut self, x: &View) {
        let original = self.original(x);
        let value = &mut self.graph.values[original];
        value.is_pinned = !value.is_foreign() && !value.is_virtual();
    }

    pub fn copy(&mut self, x: &View) -> View {
        self.in_rows(Source::Copy(x.clone()), &x.shape)
    }

    pub fn reshape(&mut self, x: &View, shape: &[usize]) -> View {
        let x = &self.image_behind(x).unwrap_or(x).clone();
        // Where a reshape merges permuted axes, the kernel that makes `x` can as well store it in rows.
        let merges = long_axes(shape).len() < long_axes(&x.shape).len()
            && !self.graph.values[x.value].is_foreign()
            && !self.is_image(x);
        x.reshape(shape).filter(|view| !merges || view.map.order().is_sorted()).unwrap_or_else(|| {
            let value = self.add(Source::Copy(x.clone()), &x.shape, Map::dense(&x.shape)).value;
            View { value, shape: shape.into(), map: Map::dense(shape) }
        })
    }

    /// Whether `x` is a view of a value that does not lie in rows, as one with channels last does not.
    pub fn is_image(&self, x: &View) -> bool {
        let order = self.graph.values[x.value].layout.order();
        order.last() != order.iter().max()
    }

    /// The image that `x` is a reshaped copy of.
    pub fn image_behind(&self, x: &View) -> Option<&View> {
        let value = &self.graph.values[x.value];
        let Source::Copy(image) = &value.source else { return None };
        let is_reshape = value.layout == Map::dense(&value.shape)
            && (x.map == Map::dense(&x.shape) && elements(&x.shape) == value.elements());
        (is_reshape && !value.is_pinned && self.is_image(image)).then_some(image)
    }

    /// `x`, in a value that can lie in memory as `dtype`.
    pub fn storable(&mut self, x: &View, dtype: DType) -> View {
        let value = &self.graph.values[x.value];
        if value.dtype == dtype && !value.is_virtual() {
            x.clone()
        } else {
            self.with_dtype(dtype, |values| values.copy(x))
        }
    }

    /// The value that `view` is a copy of.
    fn original(&self, view: &View) -> usize {
        let mut value = view.value;
        while let Source::Copy(copied) = &self.graph.values[value].source {
            value = copied.value;
        }
        value
    }

    /// The operands have one shape. The result lies in the order that all of them have which are not broadcast.
    pub fn apply(&mut self, node: Node, operands: &[&View]) -> View {
        let full = operands.first().map_or(&[][..], |operand| &operand.shape);
        let varies = |axis: usize| operands.iter().any(|operand| operand.map.strides[axis] > 0);
        let shape: Dims = (0..full.len()).map(|axis| if varies(axis) { full[axis] } else { 1 }).collect();
        let narrowed = operands.iter().map(|&operand| View { shape: shape.clone(), ..operand.clone() });
        let key = (node, narrowed.collect::<Operands>(), self.dtype, self.is_coarse);
        if let Some(&value) = self.known.get(&key) {
            return self.graph.whole(value).expand(full);
        }

        let is_stored = |operand: &&&View| !self.graph.values[operand.value].is_virtual();
        let orders = operands.iter().filter(is_stored).map(|operand| operand.map.order());
        let mut orders = orders.filter(|order| order.len() == long_axes(&shape).len());
        let order = orders.next().filter(|first| !first.is_sorted() && orders.all(|order| order == *first));
        let source = Source::Apply { node, operands: key.1.clone(), is_coarse: self.is_coarse };
        let view = match order {
            Some(order) => self.add(source, &shape, Map::in_order(&shape, &order)),
            None => self.in_rows(source, &shape),
        };
        self.known.insert(key, view.value);
        if operands.iter().all(|operand| self.literals.contains(&operand.value)) {
            self.literals.insert(view.value);
        }
        view.expand(full)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Metal's compiler takes a value to equal itself, so such a comparison would never find a NaN.
    #[test]
    fn no_value_is_compared_with_itself() {
        let mut values = Values::new(false);
        let x = values.add(Source::Input(16), &[4], Map::dense(&[4]));
        for comparison in [Binary::Equal, Binary::LessOrEqual] {
            values.binary(comparison, &x, &x);
        }
        let nodes = values.graph.values.iter().filter_map(|value| match value.source {
            Source::Apply { node, .. } => Some(node),
            _ => None,
        });
        let nodes: Vec<_> = nodes.collect();
        assert!(nodes.contains(&Node::Unary(Unary::IsNan, 0)), "{nodes:?}");
        assert!(!nodes.iter().any(|node| matches!(node, Node::Binary(_, 0, 0))), "{nodes:?}");
    }
}
