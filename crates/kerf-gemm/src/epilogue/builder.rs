//! Writing an epilogue as an expression.

use super::graph::{ACCUMULATOR, Epilogue};
use crate::{error::Error, limits};
use kerf_core::{
    DType,
    expr::{Binary, Graph, Node, Unary},
};
use std::{
    cell::{Cell, RefCell},
    ops,
    sync::Arc,
};

/// Hands out the leaves of an epilogue and collects its results. See [`Epilogue::build`].
#[derive(Debug)]
pub struct Builder {
    graph: RefCell<Graph>,
    full_precision: Cell<bool>,
}

/// One value of an epilogue under construction. It takes `+ - * /`, with another or with an `f32`.
#[derive(Clone, Copy, Debug)]
pub struct Expr<'b> {
    builder: &'b Builder,
    node: usize,
}

impl Epilogue {
    /// The epilogue that `describe` writes.
    ///
    /// ```
    /// use kerf_gemm::{Activation, Epilogue};
    ///
    /// // A biased product, stored both before and after its activation.
    /// let epilogue = Epilogue::build(|graph| {
    ///     let biased = graph.accumulator() + graph.input();
    ///     graph.store(biased);
    ///     graph.store(biased.activate(Activation::Relu) * 2.0);
    /// })?;
    /// assert_eq!(epilogue.evaluate(3.0, &[1.0], &[]), [4.0, 8.0]);
    /// # Ok::<(), kerf_gemm::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// It stores nothing, or exceeds [`limits`].
    pub fn build(describe: impl FnOnce(&Builder)) -> Result<Self, Error> {
        let builder = Builder {
            graph: RefCell::new(Graph { inputs: 1, ..Graph::default() }),
            full_precision: Cell::new(false),
        };
        describe(&builder);
        let graph = builder.graph.into_inner();
        Error::check_count("or more stored results", graph.outputs.len().min(1), 1)?;
        Error::check_limit("the number of epilogue nodes", graph.nodes.len(), limits::NODES)?;
        Error::check_limit("the number of epilogue inputs", graph.inputs - 1, limits::INPUTS)?;
        Error::check_limit("the number of epilogue outputs", graph.outputs.len(), limits::OUTPUTS)?;
        Error::check_limit("the number of epilogue scalars", graph.scalars, limits::SCALARS)?;
        Ok(Self { graph: Arc::new(graph), full_precision: builder.full_precision.get() })
    }
}

impl Builder {
    /// The element of `A x B`.
    pub fn accumulator(&self) -> Expr<'_> {
        self.push(ACCUMULATOR)
    }

    /// The element of the next input tensor: a full tensor, a mask, or a row or column vector.
    pub fn input(&self) -> Expr<'_> {
        let index = self.graph.borrow().inputs;
        self.graph.borrow_mut().inputs += 1;
        self.push(Node::Input(index))
    }

    /// The next scalar, whose value is given at launch.
    pub fn scalar(&self) -> Expr<'_> {
        let index = self.graph.borrow().scalars;
        self.graph.borrow_mut().scalars += 1;
        self.push(Node::Scalar(index))
    }

    /// A value that is compiled into the kernel.
    pub fn constant(&self, value: f32) -> Expr<'_> {
        self.push(Node::Constant(value.to_bits()))
    }

    /// Writes `value` to the next output, rounded to that tensor's type.
    pub fn store(&self, value: Expr<'_>) {
        let node = self.node_of(value);
        self.graph.borrow_mut().outputs.push(node);
    }

    /// Forbids approximate functions, whatever the outputs' types.
    pub fn keep_full_precision(&self) {
        self.full_precision.set(true);
    }

    fn node_of(&self, value: Expr<'_>) -> usize {
        assert!(std::ptr::eq(self, value.builder), "a value of one epilogue was used in another");
        value.node
    }

    fn push(&self, node: Node) -> Expr<'_> {
        let nodes = &mut self.graph.borrow_mut().nodes;
        // The search is bounded so that an oversized graph is refused quickly.
        let node = nodes.iter().take(limits::NODES).position(|&known| known == node).unwrap_or_else(|| {
            nodes.push(node);
            nodes.len() - 1
        });
        Expr { builder: self, node }
    }
}

impl<'b> Expr<'b> {
    /// `function(self)`.
    pub fn unary(self, function: Unary) -> Self {
        self.builder.push(Node::Unary(function, self.node))
    }

    /// `function(self, other)`.
    pub fn binary(self, function: Binary, other: Self) -> Self {
        self.builder.push(Node::Binary(function, self.node, self.builder.node_of(other)))
    }

    /// `then` where this is true, and `otherwise` elsewhere.
    pub fn select(self, then: Self, otherwise: Self) -> Self {
        let [then, otherwise] = [then, otherwise].map(|value| self.builder.node_of(value));
        self.builder.push(Node::Select(self.node, then, otherwise))
    }

    /// The nearest f16.
    pub fn round_to_f16(self) -> Self {
        self.builder.push(Node::Round(DType::F16, self.node))
    }

    /// The nearest bf16.
    pub fn round_to_bf16(self) -> Self {
        self.builder.push(Node::Round(DType::BF16, self.node))
    }

    pub(super) fn constant(self, value: f32) -> Self {
        self.builder.constant(value)
    }
}

impl ops::Neg for Expr<'_> {
    type Output = Self;

    fn neg(self) -> Self {
        self.unary(Unary::Neg)
    }
}

macro_rules! arithmetic {
    ($($operator:ident $method:ident),*) => {$(
        impl ops::$operator for Expr<'_> {
            type Output = Self;

            fn $method(self, other: Self) -> Self {
                self.binary(Binary::$operator, other)
            }
        }

        impl ops::$operator<f32> for Expr<'_> {
            type Output = Self;

            fn $method(self, other: f32) -> Self {
                self.binary(Binary::$operator, self.constant(other))
            }
        }
    )*};
}

arithmetic!(Add add, Sub sub, Mul mul, Div div);
