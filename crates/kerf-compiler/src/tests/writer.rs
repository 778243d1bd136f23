//! Writing graphs as an importer does.

use crate::{
    ir::{
        Builder, Effect, External, Graph, Handover, Input, Op, Order, Product, Scalar, Shape, Size, View,
        strides::{Map, constant},
    },
    ops::{self, Fold},
};
use kerf_core::{
    DType,
    expr::{Binary, Unary},
};
use std::sync::Arc;

pub struct Writer {
    pub builder: Builder,
    scalars: Vec<f32>,
    owners: u64,
}

impl Writer {
    pub fn new(dtype: DType) -> Self {
        Self { builder: Builder { dtype, ..Builder::new(Graph::default()) }, scalars: Vec::new(), owners: 0 }
    }

    pub fn finish(self) -> Graph {
        Graph { scalars: self.scalars.into(), names: [None].into(), ..self.builder.graph }
    }

    pub fn input(&mut self, shape: &[usize]) -> View {
        self.input_as(self.builder.dtype, &constant(shape), Map::dense(&constant(shape)))
    }

    pub fn input_as(&mut self, dtype: DType, shape: &[Size], layout: Map) -> View {
        self.owners += 1;
        let bytes = layout.layout(dtype, shape).bytes();
        let op = Op::Input(Input { layout: Some(layout), bytes, owner: Some(self.owners) });
        self.builder.with_dtype(dtype, |builder| builder.add(op, [], shape))
    }

    /// Says that the caller does not keep `input`.
    pub fn give_up(&mut self, input: &View) {
        if let Op::Input(input) = &mut self.builder.graph.values[input.value].op {
            input.owner = None;
        }
    }

    /// Returns `x` as the caller keeps it.
    pub fn output(&mut self, x: &View) -> View {
        let kept = self.builder.keep(x);
        let stored = self.builder.storable(&kept, self.builder.dtype);
        self.owners += 1;
        self.builder.add(Op::Output { handover: Handover::Whole, owner: self.owners }, [stored], &[]);
        kept
    }

    /// External work that negates `x`.
    pub fn external(&mut self, x: &View, order: Order) -> View {
        let (name, handovers) = ("negate".to_owned(), vec![Handover::Whole]);
        let work = External { id: 0, name, is_counted: true, effect: Effect::MayDraw, handovers, order };
        let stored = self.builder.storable(x, self.builder.dtype);
        let work = self.builder.add(Op::External(Arc::new(work)), [stored], &[]);
        self.builder.result(&work, self.builder.dtype, &x.shape, None)
    }

    pub fn scalar(&mut self, value: f32, shape: &[Size]) -> View {
        self.scalars.push(value);
        let scalar = Scalar::Given { place: self.scalars.len() - 1, is_subnormal: false };
        self.builder.with_dtype(DType::F32, |builder| builder.scalar(scalar, shape))
    }

    /// `y` is broadcast.
    pub fn binary(&mut self, function: Binary, x: &View, y: &View) -> View {
        self.builder.binary(function, x, &y.expand(&x.shape))
    }

    pub fn with_scalar(&mut self, function: Binary, x: &View, scalar: f32) -> View {
        let scalar = self.scalar(scalar, &x.shape);
        self.builder.binary(function, x, &scalar)
    }

    /// `passed` where `x` is positive, and otherwise zero. That is a ReLU, or its gradient.
    pub fn gate(&mut self, x: &View, passed: &View) -> View {
        let rounded = self.builder.round(x, self.builder.dtype);
        let [zero, fill] = [(); 2].map(|()| self.scalar(0.0, &x.shape));
        let is_shut = self
            .builder
            .with_dtype(DType::U8, |builder| builder.binary(Binary::LessOrEqual, &rounded, &zero));
        self.builder.select(&is_shut, &fill, &passed.expand(&x.shape))
    }

    pub fn fold(&mut self, fold: Fold, x: &View, axes: &[usize]) -> View {
        let (mut shape, dtype) = (x.shape.clone(), self.builder.dtype);
        axes.iter().for_each(|&axis| shape[axis] = Size::ONE);
        ops::fold(&mut self.builder, fold, x, dtype, &shape)
    }

    pub fn matmul(&mut self, a: &View, b: &View) -> View {
        let mut shape: Shape = a.shape.iter().zip(&b.shape).map(|(&of_a, &of_b)| of_a.max(of_b)).collect();
        let rank = shape.len();
        (shape[rank - 2], shape[rank - 1]) = (a.shape[rank - 2], b.shape[rank - 1]);
        let operands = [a, b].map(|operand| self.builder.storable(operand, self.builder.dtype));
        ops::product(&mut self.builder, Product::Matmul, &operands, &shape)
    }

    /// Along the last axis.
    pub fn softmax(&mut self, x: &View) -> View {
        let last = [x.shape.len() - 1];
        let largest = self.fold(Fold::Max, x, &last);
        let shifted = self.binary(Binary::Sub, x, &largest);
        let terms = self.builder.unary(Unary::Exp, &shifted);
        let sum = self.fold(Fold::Sum, &terms, &last);
        self.binary(Binary::Div, &terms, &sum)
    }

    /// The gradients of query, key and value, where `weights` are the softmax of `query x key` times `scale`.
    pub fn attention_backward(
        &mut self,
        [query, key, value]: [&View; 3],
        weights: &View,
        scale: f32,
        gradient: &View,
    ) -> [View; 3] {
        let of_value = self.matmul(&weights.transposed(), gradient);
        let of_weights = self.matmul(gradient, &value.transposed());
        let terms = self.binary(Binary::Mul, &of_weights, weights);
        let total = self.fold(Fold::Sum, &terms, &[terms.shape.len() - 1]);
        let centred = self.binary(Binary::Sub, &of_weights, &total);
        let of_scores = self.binary(Binary::Mul, &centred, weights);
        let of_scores = self.with_scalar(Binary::Mul, &of_scores, scale);
        [self.matmul(&of_scores, key), self.matmul(&of_scores.transposed(), query), of_value]
    }
}
