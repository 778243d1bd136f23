//! The common epilogues, by name.

use super::{
    builder::{Builder, Expr},
    graph::Epilogue,
};
use kerf_core::expr::{Binary, Unary};
use std::{f32::consts, sync::LazyLock};

/// An activation function.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Activation {
    /// The value itself.
    Identity,
    /// `max(x, 0)`, where NaN stays NaN.
    Relu,
    /// GELU by its definition, through `erf`.
    Gelu,
    /// GELU in the tanh form.
    GeluTanh,
    /// `x * sigmoid(x)`.
    Silu,
}

impl Expr<'_> {
    /// `activation(self)`.
    pub fn activate(self, activation: Activation) -> Self {
        let x = self;
        let gate = |step: Self| (x * 0.5) * step + x * 0.5;
        match activation {
            Activation::Identity => x,
            Activation::Relu => x.binary(Binary::LessOrEqual, x.constant(0.0)).select(x.constant(0.0), x),
            Activation::Gelu => gate((x * consts::FRAC_1_SQRT_2).unary(Unary::Erf)),
            Activation::GeluTanh => {
                let slope = consts::FRAC_2_PI.sqrt();
                gate((x * (x * x * (0.044715 * slope) + slope)).unary(Unary::Tanh))
            }
            Activation::Silu => x / ((-x).unary(Unary::Exp) + 1.0),
        }
    }
}

impl Epilogue {
    /// `A x B`.
    pub fn identity() -> Self {
        static IDENTITY: LazyLock<Epilogue> = LazyLock::new(|| Epilogue::activation(Activation::Identity));
        IDENTITY.clone()
    }

    /// `activation(A x B)`.
    pub fn activation(activation: Activation) -> Self {
        Self::preset(|graph| graph.accumulator().activate(activation))
    }

    /// `activation(A x B + bias)`. The bias is the one input.
    pub fn bias(activation: Activation) -> Self {
        Self::preset(|graph| (graph.accumulator() + graph.input()).activate(activation))
    }

    /// `alpha * (A x B) + beta * C`. The scalars are alpha and beta, and C is the one input.
    ///
    /// Unlike in BLAS, C is read even when beta is zero.
    pub fn linear_combination() -> Self {
        Self::preset(|graph| graph.accumulator() * graph.scalar() + graph.input() * graph.scalar())
    }

    fn preset(result: impl FnOnce(&Builder) -> Expr<'_>) -> Self {
        Self::build(|graph| graph.store(result(graph))).expect("presets are within the limits")
    }
}
