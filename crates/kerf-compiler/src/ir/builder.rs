//! Adding values to a graph. The builder optimises nothing, and gives every value a row-major layout.

use super::{
    graph::{Accuracy, Graph, Operands, Value},
    op::{Op, Scalar},
    strides::{Map, Shape, elements, long_axes},
    view::{ValueId, View},
};
use kerf_core::{
    DType,
    expr::{Binary, Integral, Node, Unary},
};
use kerf_nn::Reduction;
use kerf_size::Size;

/// A constant up to this size is compiled into a kernel. A larger one is an argument, so that kernels are few.
const MAX_CONSTANT: u64 = 4;

/// The type of the positions along an axis.
pub fn position_type(extent: Size) -> DType {
    if extent > i32::MAX as usize { DType::I64 } else { DType::I32 }
}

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

    pub fn add(&mut self, op: Op, operands: impl IntoIterator<Item = View>, shape: &[Size]) -> View {
        let operands: Operands = operands.into_iter().collect();
        let (dtype, arithmetic) = self.types(&op, &operands);
        let value = self.graph.values.push(Value {
            op,
            operands,
            shape: shape.into(),
            dtype,
            arithmetic,
            layout: Map::dense(shape),
            origin: self.origin,
            is_pinned: false,
            is_kept: false,
            accuracy: Accuracy::Full,
        });
        self.graph.whole(value)
    }

    /// The type that a new value is stored in, and its arithmetic.
    fn types(&self, op: &Op, operands: &[View]) -> (DType, DType) {
        let (of, dtype) = (|place: usize| self.graph[&operands[place]].arithmetic, self.dtype);
        let arithmetic = match op {
            Op::Apply(node) => node.arithmetic(of),
            Op::Scatter(_) => of(1),
            Op::Position
            | Op::Sort { .. }
            | Op::Scalar(Scalar::GivenInteger { .. } | Scalar::Integer(_) | Scalar::Size(_)) => {
                dtype.accumulator()
            }
            Op::Input(_) | Op::Result { .. } if matches!(dtype, DType::U8 | DType::U32) => DType::F32,
            Op::Input(_) | Op::Result { .. } | Op::Product { .. } if !dtype.is_float() => dtype.accumulator(),
            Op::Input(_) | Op::Result { .. } | Op::Product { .. } | Op::Scalar(_) | Op::Random => DType::F32,
            Op::Output { .. } | Op::External(_) | Op::Attention(_) | Op::Remember | Op::Recall => DType::F32,
            _ => of(0),
        };
        match *op {
            Op::Apply(Node::Convert(to, _)) if !to.is_float() || !dtype.is_float() => (to, arithmetic),
            Op::Apply(_) | Op::Reduce(_) if !arithmetic.is_float() => (arithmetic, arithmetic),
            _ => (dtype, arithmetic),
        }
    }

    /// Says that an input or a result holds integers. One of u8 or u32 is otherwise taken for Bools.
    pub fn mark_integers(&mut self, x: &View) {
        let value = &mut self.graph.values[x.value];
        value.arithmetic = value.dtype.accumulator();
    }

    /// Does `work`, whose values have `dtype`.
    pub fn with_dtype<T>(&mut self, dtype: DType, work: impl FnOnce(&mut Self) -> T) -> T {
        let outer = std::mem::replace(&mut self.dtype, dtype);
        let result = work(self);
        self.dtype = outer;
        result
    }

    /// The next result of `work`, which is external work or attention.
    pub fn result(&mut self, work: &View, dtype: DType, shape: &[Size], layout: Option<Map>) -> View {
        let op = Op::Result { number: self.graph.results(work.value).count(), layout };
        self.with_dtype(dtype, |builder| builder.add(op, [work.clone()], shape))
    }

    pub fn scalar(&mut self, scalar: Scalar, shape: &[Size]) -> View {
        self.add(Op::Scalar(scalar), [], &[]).expand(shape)
    }

    pub fn constant(&mut self, value: f32, shape: &[Size]) -> View {
        self.apply(Node::Constant(value.to_bits()), &[]).expand(shape)
    }

    pub fn is_constant(&self, view: &View, value: f32) -> bool {
        matches!(self.graph[view].op, Op::Apply(node) if node == Node::Constant(value.to_bits()))
    }

    /// `value` in the arithmetic and the shape of `x`.
    pub fn number_like(&mut self, x: &View, value: i64) -> View {
        match self.graph[x].arithmetic {
            DType::F32 => self.constant(value as f32, &x.shape),
            arithmetic => self.integer(arithmetic, value, &x.shape),
        }
    }

    pub fn integer(&mut self, dtype: DType, value: i64, shape: &[Size]) -> View {
        if value.unsigned_abs() <= MAX_CONSTANT {
            return self.apply(Node::Integer(dtype.accumulator(), value as i32), &[]).expand(shape);
        }
        self.with_dtype(dtype.accumulator(), |builder| builder.scalar(Scalar::Integer(value), shape))
    }

    /// `size` in the arithmetic and the shape of `x`.
    pub fn size_like(&mut self, x: &View, size: Size) -> View {
        match (self.graph[x].arithmetic, size.constant()) {
            (DType::F32, _) => self.scalar(Scalar::Count(size), &x.shape),
            (arithmetic, Some(value)) => self.integer(arithmetic, value as i64, &x.shape),
            (arithmetic, None) => {
                self.with_dtype(arithmetic, |builder| builder.scalar(Scalar::Size(size), &x.shape))
            }
        }
    }

    pub fn is_zero(&self, view: &View) -> bool {
        matches!(self.graph[view].op, Op::Apply(Node::Constant(0) | Node::Integer(_, 0)))
    }

    /// Each element's place along `axis`.
    pub fn position(&mut self, shape: &[Size], axis: usize) -> View {
        let mut line = Shape::from_elem(Size::ONE, shape.len());
        line[axis] = shape[axis];
        self.with_dtype(position_type(shape[axis]), |builder| builder.add(Op::Position, [], &line))
            .expand(shape)
    }

    /// The operands have one shape. The value has only the axes along which one of them varies.
    pub fn apply(&mut self, node: Node, operands: &[View]) -> View {
        let full = operands.first().map_or(&[][..], |operand| &operand.shape);
        let extent =
            |axis| if operands.iter().any(|operand| operand.varies(axis)) { full[axis] } else { Size::ONE };
        let shape: Shape = (0..full.len()).map(extent).collect();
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

    /// A function of `x` and a whole number.
    pub fn with_number(&mut self, function: Binary, x: &View, value: i64) -> View {
        if matches!((function, value), (Binary::Add | Binary::Sub, 0) | (Binary::Mul | Binary::Div, 1)) {
            return x.clone();
        }
        let number = self.number_like(x, value);
        self.binary(function, x, &number)
    }

    /// A function of the integer `x` and a size.
    pub fn with_size(&mut self, function: Binary, x: &View, size: Size) -> View {
        if let Some(value) = size.constant() {
            return self.with_number(function, x, value as i64);
        }
        let size = self.size_like(x, size);
        self.binary(function, x, &size)
    }

    pub fn integral(&mut self, function: Integral, x: &View, y: &View) -> View {
        self.apply(Node::Integral(function, 0, 1), &[x.clone(), y.clone()])
    }

    /// `x` as an f32, or as an integer of `dtype`.
    pub fn convert(&mut self, x: &View, dtype: DType) -> View {
        let dtype = if dtype.is_float() { DType::F32 } else { dtype };
        let value = &self.graph[x];
        if value.arithmetic == dtype || (value.is_integer() && value.dtype == dtype) {
            return x.clone();
        }
        self.apply(Node::Convert(dtype, 0), std::slice::from_ref(x))
    }

    pub fn select(&mut self, condition: &View, then: &View, otherwise: &View) -> View {
        self.apply(Node::Select(0, 1, 2), &[condition.clone(), then.clone(), otherwise.clone()])
    }

    pub fn not(&mut self, condition: &View) -> View {
        self.with_number(Binary::Equal, condition, 0)
    }

    /// `x` as a tensor of `dtype` would hold it. That takes no new value if `x` is exact in that type.
    pub fn round(&mut self, x: &View, dtype: DType) -> View {
        let value = &self.graph[self.original(x)];
        let is_exact = match value.op {
            Op::Apply(Node::Constant(_)) => self.is_constant(x, 0.0) || self.is_constant(x, 1.0),
            Op::Apply(Node::Round(rounded, _)) => rounded == dtype,
            Op::Scalar(Scalar::Given { .. }) => value.dtype == dtype,
            Op::Load { .. } => value.dtype == dtype,
            _ => (value.is_foreign() || value.is_kept) && value.dtype == dtype,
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

    /// Makes all readers of `x` see the same bits, which its type can hold.
    pub fn pin(&mut self, x: &View) {
        // A fused copy does not round. So one that narrows, as after a pool's sum, becomes a rounding for all its readers.
        let mut id = x.value;
        while let Op::Copy = self.graph[id].op {
            let (dtype, source) = (self.graph[id].dtype, self.graph[id].operands[0].value);
            if dtype.is_half() && self.graph[source].dtype == DType::F32 {
                self.graph.values[id].op = Op::Apply(Node::Round(dtype, 0));
                break;
            }
            id = source;
        }
        let original = self.original(x);
        let value = &mut self.graph.values[original];
        value.is_pinned = !value.is_foreign() && !value.is_virtual() && !value.is_integer();
    }

    /// `x` reduced over the axes that `shape` lacks.
    pub fn reduce(&mut self, reduction: Reduction, x: &View, shape: &[Size]) -> View {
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
    pub fn reshape(&mut self, x: &View, shape: &[Size]) -> View {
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

    /// `x`, in a value that can lie in memory in its present type.
    pub fn stored(&mut self, x: &View) -> View {
        self.storable(x, self.graph[x].dtype)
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
