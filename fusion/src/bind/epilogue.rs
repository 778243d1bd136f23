//! Burn's operations, with this call's scalars, as an epilogue.
//!
//! Values stay in f32 from one operation to the next. They are rounded to 16 bits only where a program
//! could otherwise see a jump: at casts and before comparisons. Scalars are treated alike.

use super::tensors::Tensors;
use crate::{
    matcher::{Fused, Term},
    operation::{ElementWise, Function},
};
use burn_fusion::stream::ScalarId;
use burn_ir::ScalarIr;
use burn_std::{DType, bf16, f16};
use kerf_gemm::{Binary, Builder, Epilogue, Error, Expr, Unary};

/// The largest whole exponent that becomes multiplications.
const MAX_MULTIPLIED_POWER: f32 = 4.0;

/// The epilogue of `fused`, and the values of its scalars.
pub fn build(context: &Tensors, fused: &Fused) -> Result<(Epilogue, Vec<f32>), Error> {
    let mut scalars = Vec::new();
    let epilogue = Epilogue::build(|graph| {
        let mut lowering = Lowering { graph, context, scalars: &mut scalars };
        let mut values: Vec<Value> = Vec::with_capacity(fused.terms.len());
        for term in &fused.terms {
            values.push(match term {
                Term::Accumulator => Value { expr: graph.accumulator(), rounded: false },
                Term::Leaf { .. } => Value { expr: graph.input(), rounded: true },
                Term::Apply { operation, arguments } => {
                    let arguments: Vec<_> = arguments.iter().map(|&term| values[term]).collect();
                    Value {
                        expr: lowering.apply(operation, &arguments),
                        rounded: operation.function == Function::Cast,
                    }
                }
            });
        }
        fused.outputs.iter().for_each(|stored| graph.store(values[stored.term].expr));
    })?;
    Ok((epilogue, scalars))
}

#[derive(Clone, Copy)]
struct Value<'b> {
    expr: Expr<'b>,
    /// Whether it is known to fit its tensor's type exactly.
    rounded: bool,
}

struct Lowering<'b, 'c> {
    graph: &'b Builder,
    context: &'c Tensors,
    scalars: &'c mut Vec<f32>,
}

impl<'b> Lowering<'b, '_> {
    fn apply(&mut self, operation: &ElementWise, arguments: &[Value<'b>]) -> Expr<'b> {
        let graph = self.graph;
        let dtype = operation.tensors.first().unwrap_or(&operation.out).dtype;
        let exact = |index: usize| {
            if arguments[index].rounded { arguments[index].expr } else { round(arguments[index].expr, dtype) }
        };
        let scalar = operation.scalars.first().map(|&placeholder| self.value(placeholder));
        let rounded_scalar = scalar.map(|scalar| round_scalar(scalar, dtype));
        let x = || arguments[0].expr;
        if !matches!(dtype, DType::F16 | DType::BF16) && is_coarse_when_approximated(operation.function) {
            graph.keep_full_precision();
        }

        match (operation.function, rounded_scalar) {
            (Function::Unary(function), _) => x().unary(function),
            (Function::Arithmetic(Binary::Pow), Some(power))
                if power.fract() == 0.0 && (1.0..=MAX_MULTIPLIED_POWER).contains(&power) =>
            {
                (1..power as usize).fold(x(), |product, _| product * x())
            }
            (Function::Arithmetic(function), Some(rounded)) => {
                // Rounding makes a jump if it makes an exponent whole, or takes a value to zero or infinity.
                let jumps = function == Binary::Pow || !rounded.is_normal();
                // An approximate division multiplies by the reciprocal, which such a divisor lacks.
                if rounded.is_subnormal() {
                    graph.keep_full_precision();
                }
                x().binary(function, self.scalar(scalar.filter(|_| !jumps).unwrap_or(rounded)))
            }
            (Function::Arithmetic(function), None) => x().binary(function, arguments[1].expr),
            (Function::Compare { test, swapped, negated }, _) => {
                let (left, right) = match rounded_scalar {
                    Some(scalar) => (exact(0), self.scalar(scalar)),
                    None => (exact(0), exact(1)),
                };
                let result = if swapped { right.binary(test, left) } else { left.binary(test, right) };
                if negated { self.not(result) } else { result }
            }
            (Function::Reciprocal, _) => graph.constant(1.0) / x(),
            (Function::Replace, Some(value)) => arguments[1].expr.select(self.scalar(value), x()),
            (Function::Replace, None) => arguments[1].expr.select(arguments[2].expr, x()),
            (Function::Clamp, _) => {
                let bounds = [0, 1].map(|index| round_scalar(self.value(operation.scalars[index]), dtype));
                if bounds.iter().any(|bound| bound.is_nan()) {
                    return self.scalar(f32::NAN);
                }
                // As in Burn, the lower bound wins over a smaller upper one, and zero over minus zero.
                let [low, high] = bounds.map(|bound| self.scalar(bound));
                let lowered = high.binary(Binary::Less, x()).select(high, x());
                lowered.binary(Binary::LessOrEqual, low).select(low, lowered)
            }
            (Function::Cast, _) => round(exact(0), operation.out.dtype),
            (Function::Not, _) => self.not(x()),
            (Function::Or, _) => x().select(x(), arguments[1].expr),
            (Function::Full, value) => self.scalar(value.unwrap_or_default()),
            (Function::Constant(value), _) => graph.constant(value),
        }
    }

    fn value(&self, placeholder: ScalarIr) -> f32 {
        self.context.scalars[&ScalarId { value: placeholder.elem() }].elem()
    }

    fn scalar(&mut self, value: f32) -> Expr<'b> {
        self.scalars.push(value);
        self.graph.scalar()
    }

    fn not(&self, condition: Expr<'b>) -> Expr<'b> {
        condition.binary(Binary::Equal, self.graph.constant(0.0))
    }
}

/// Approximate `exp` and `log` are nearly as good as f32's, so a sigmoid computed in f32 may use them.
fn is_coarse_when_approximated(function: Function) -> bool {
    matches!(
        function,
        Function::Unary(Unary::Tanh | Unary::Erf | Unary::Sqrt)
            | Function::Arithmetic(Binary::Div)
            | Function::Reciprocal
    )
}

fn round(value: Expr<'_>, dtype: DType) -> Expr<'_> {
    match dtype {
        DType::F16 => value.round_to_f16(),
        DType::BF16 => value.round_to_bf16(),
        _ => value,
    }
}

fn round_scalar(value: f32, dtype: DType) -> f32 {
    match dtype {
        DType::F16 => f16::from_f32(value).into(),
        DType::BF16 => bf16::from_f32(value).into(),
        _ => value,
    }
}
