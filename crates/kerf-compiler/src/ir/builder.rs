//! Adding values to a graph. The builder optimises nothing, and gives every value a row-major layout.

use super::{
    graph::{Accuracy, Graph, Operands, Value},
    op::{Op, Scalar},
    strides::{Map, elements, long_axes},
    view::{ValueId, View},
};
use kerf_core::{
    DType, Dims,
    expr::{Binary, Node, Unary},
};
use kerf_nn::Reduction;

pub struct Builder {
    pub graph: Graph,
    /// The origin and the type of the next values.
    pub origin: usize,
    pub dtype: DType,
}

impl Builder {
    pub fn new(graph: Graph) -> Self {
        Self { graph, origin: 0, dtype: DType::F32 }
    }

    pub fn add(&mut self, op: Op, operands: impl IntoIterator<Item = View>, shape: &[usize]) -> View {
        let value = self.graph.values.push(Value {
            op,
            operands: operands.into_iter().collect(),
            shape: shape.into(),
            dtype: self.dtype,
            layout: Map::dense(shape),
            origin: self.origin,
            is_pinned: false,
            is_kept: false,
            accuracy: Accuracy::Full,
        });
        self.graph.whole(value)
    }

    /// Does `work`, whose values have `dtype`.
    pub fn with_dtype<T>(&mut self, dtype: DType, work: impl FnOnce(&mut Self) -> T) -> T {
        let outer = std::mem::replace(&mut self.dtype, dtype);
        let result = work(self);
        self.dtype = outer;
        result
    }

    /// The next result of `work`, which is external work or attention.
    pub fn result(&mut self, work: &View, dtype: DType, shape: &[usize], layout: Option<Map>) -> View {
        let op = Op::Result { number: self.graph.results(work.value).count(), layout };
        self.with_dtype(dtype, |builder| builder.add(op, [work.clone()], shape))
    }

    pub fn scalar(&mut self, scalar: Scalar, shape: &[usize]) -> View {
        self.add(Op::Scalar(scalar), [], &[]).expand(shape)
    }

    pub fn constant(&mut self, value: f32, shape: &[usize]) -> View {
        self.apply(Node::Constant(value.to_bits()), &[]).expand(shape)
    }

    pub fn is_constant(&self, view: &View, value: f32) -> bool {
        matches!(self.graph[view].op, Op::Apply(node) if node == Node::Constant(value.to_bits()))
    }

    /// Each element's place along `axis`.
    pub fn position(&mut self, shape: &[usize], axis: usize) -> View {
        let mut line = Dims::from_elem(1, shape.len());
        line[axis] = shape[axis];
        self.add(Op::Position, [], &line).expand(shape)
    }

    /// The operands have one shape. The value has only the axes along which one of them varies.
    pub fn apply(&mut self, node: Node, operands: &[View]) -> View {
        let full = operands.first().map_or(&[][..], |operand| &operand.shape);
        let extent = |axis| if operands.iter().any(|operand| operand.varies(axis)) { full[axis] } else { 1 };
        let shape: Dims = (0..full.len()).map(extent).collect();
        let narrowed: Operands =
            operands.iter().map(|operand| View { shape: shape.clone(), ..operand.clone() }).collect();
        self.add(Op::Apply(node), narrowed, &shape).expand(full)
    }

    pub fn unary(&mut self, function: Unary, x: &View) -> View {
        self.apply(Node::Unary(function, 0), std::slice::from_ref(x))
    }

    pub fn binary(&mut self, function: Binary, x: &View, y: &View) -> View {
        self.apply(Node::Binary(function, 0, 1), &[x.clone(), y.clone()])
    }

    pub fn select(&mut self, condition: &View, then: &View, otherwise: &View) -> View {
        self.apply(Node::Select(0, 1, 2), &[condition.clone(), then.clone(), otherwise.clone()])
    }

    pub fn not(&mut self, condition: &View) -> View {
        let zero = self.constant(0.0, &condition.shape);
        self.binary(Binary::Equal, condition, &zero)
    }

    /// `x` as a tensor of `dtype` would hold it. That takes no new value if `x` is exact in that type.
    pub fn round(&mut self, x: &View, dtype: DType) -> View {
        let value = &self.graph[self.original(x)];
        let is_exact = match value.op {
            Op::Apply(Node::Constant(_)) => self.is_constant(x, 0.0) || self.is_constant(x, 1.0),
            Op::Apply(Node::Round(rounded, _)) => rounded == dtype,
            Op::Scalar(Scalar::Given { .. }) => value.dtype == dtype,
            _ => value.is_foreign() && value.dtype == dtype,
        };
        if is_exact || !dtype.is_half() {
            return x.clone();
        }
        self.with_dtype(dtype, |builder| builder.apply(Node::Round(dtype, 0), std::slice::from_ref(x)))
    }

    /// `x` as a tensor that the caller keeps in the current type.
    pub fn keep(&mut self, x: &View) -> View {
        let (original, dtype) = (self.original(x), self.dtype);
        let value = &mut self.graph.values[original];
        if value.dtype != dtype || value.is_virtual() {
            return self.round(x, dtype);
        }
        value.is_kept = dtype.is_half() && !value.is_foreign();
        x.clone()
    }

    /// Makes all readers of `x` see the same bits.
    pub fn pin(&mut self, x: &View) {
        let original = self.original(x);
        let value = &mut self.graph.values[original];
        value.is_pinned = !value.is_foreign() && !value.is_virtual();
    }

    /// `x` reduced over the axes that `shape` lacks.
    pub fn reduce(&mut self, reduction: Reduction, x: &View, shape: &[usize]) -> View {
        if elements(shape) == elements(&x.shape) {
            return x.clone();
        }
        self.add(Op::Reduce(reduction), [x.clone()], shape)
    }

    /// A copy of `x` in the type of its value.
    pub fn copy(&mut self, x: &View) -> View {
        self.with_dtype(self.graph[x].dtype, |builder| builder.add(Op::Copy, [x.clone()], &x.shape))
    }

    /// A reshape that merges permuted axes reads a copy. The layout pass removes that where it is not needed.
    pub fn reshape(&mut self, x: &View, shape: &[usize]) -> View {
        let merges = long_axes(shape).len() < long_axes(&x.shape).len();
        match x.reshape(shape) {
            Some(view) if !merges || view.map.order().is_sorted() => view,
            _ => View { value: self.copy(x).value, shape: shape.into(), map: Map::dense(shape) },
        }
    }

    /// `x`, in a value that can lie in memory as `dtype`.
    pub fn storable(&mut self, x: &View, dtype: DType) -> View {
        if self.graph[x].dtype == dtype && !self.graph[x].is_virtual() {
            return x.clone();
        }
        self.with_dtype(dtype, |builder| builder.add(Op::Copy, [x.clone()], &x.shape))
    }

    /// The value that `view` is a copy of.
    fn original(&self, view: &View) -> ValueId {
        let mut value = view.value;
        while let Op::Copy = self.graph[value].op {
            value = self.graph[value].operands[0].value;
        }
        value
    }
}
