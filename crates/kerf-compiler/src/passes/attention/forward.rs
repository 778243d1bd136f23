//! Reading a matmul's left operand as attention's weights.

use super::{
    reader::{Formula, Reader},
    scores::{Fill, Mask, Scores, Step},
};
use crate::ir::{Stored, View};
use half::{bf16, f16};
use kerf_core::{
    DType,
    expr::{Binary::*, Unary::*},
};
use kerf_nn::{Reduction, attention::Softmax};

/// `weights = factor * kept * exponentials / divisor`.
#[derive(Clone)]
pub struct Weights {
    pub scores: Scores,
    pub softmax: Softmax,
    pub exponentials: View,
    pub divisor: View,
    /// The conditions that hold only in a row with no finite score, or with one that is NaN.
    pub guards: Vec<View>,
    /// Whether a row with NaN gets zeros.
    pub clears_nan: bool,
    /// Whether the one mask, of minus infinity, makes the weights zero again.
    pub is_masked_again: bool,
    pub dropout: Option<Dropout>,
    pub factor: f64,
}

#[derive(Clone)]
pub struct Dropout {
    pub kept: View,
    pub key: View,
    pub threshold: u32,
}

impl Weights {
    pub fn read(reader: &mut Reader, weights: &View) -> Result<Self, Stored> {
        let (mut view, mut factor, mut dropout) = (weights.clone(), 1.0, None);
        let (mut is_nan, mut again) = (None, None);
        let (exponentials, divisor) = loop {
            match reader.formula(&view) {
                Formula::Binary(function @ (Mul | Div), x, y) => {
                    if let Some(number) = reader.number(&y) {
                        (view, factor) =
                            (x, factor * f64::from(number).powi(if function == Mul { 1 } else { -1 }));
                    } else if function == Div {
                        break (x, y);
                    } else if let Some(divisor) = reciprocal_of(reader, &y) {
                        break (x, divisor);
                    } else if let (None, Some(found)) = (&dropout, Dropout::read(reader, &y)) {
                        (view, dropout) = (x, Some(found));
                    } else {
                        return Err(Stored::Weights);
                    }
                }
                Formula::Select(condition, zero, x) if reader.number(&zero) == Some(0.0) => {
                    let tests = |reader: &mut Reader| matches!(reader.formula(&condition), Formula::Unary(IsNan, tested) if reader.same(&tested, &x));
                    let place = if tests(reader) { &mut is_nan } else { &mut again };
                    if place.replace(condition).is_some() {
                        return Err(Stored::Weights);
                    }
                    view = x;
                }
                _ => return Err(Stored::Weights),
            }
        };
        let (scores, mut softmax, mut guards) =
            read_softmax(reader, &exponentials, &divisor).ok_or(Stored::Weights)?;
        let mut scores = Scores::read(reader, &scores).ok_or(Stored::Scores)?;
        if let Some(mask) = &again {
            guards.extend(masked_again(reader, &mut scores, mask).ok_or(Stored::Weights)?);
        }
        let (clears_nan, is_masked_again) = (is_nan.is_some(), again.is_some());
        if softmax == Softmax::Plain && (clears_nan || is_masked_again) {
            softmax = Softmax::Safe;
        }
        guards.extend(is_nan);
        Ok(Self {
            scores,
            softmax,
            exponentials,
            divisor,
            guards,
            clears_nan,
            is_masked_again,
            dropout,
            factor,
        })
    }
}

/// Checks that `mask` changes only the weights of the rows that it closes whole. The program may have filled the scores of
/// those rows, to keep them finite. That step is then taken out of `scores`, and its condition returned.
fn masked_again(reader: &mut Reader, scores: &mut Scores, mask: &View) -> Option<Option<View>> {
    let is_closed = |step: &mut Step| {
        matches!(step, Step::Mask(Mask { condition, is_inverted: false, fill: Fill::Number(fill) })
            if fill.is_finite() && is_all(reader, condition, mask))
    };
    let closed = match scores.steps.pop_if(is_closed) {
        Some(Step::Mask(rows)) => Some(rows.condition),
        _ => None,
    };
    let [Mask { condition, is_inverted: false, fill: Fill::Number(f32::NEG_INFINITY) }] =
        Vec::from_iter(scores.masks())[..]
    else {
        return None;
    };
    reader.same(condition, mask).then_some(closed)
}

/// Whether `view` says that `mask` holds all along a row.
fn is_all(reader: &mut Reader, view: &View, mask: &View) -> bool {
    let negated = |reader: &mut Reader, view: &View| match reader.formula(view) {
        Formula::Binary(Equal, x, zero) if reader.number(&zero) == Some(0.0) => Some(x),
        _ => None,
    };
    let Some(Formula::Reduced(Reduction::Max, open)) = negated(reader, view).map(|any| reader.formula(&any))
    else {
        return false;
    };
    negated(reader, &open).is_some_and(|found| reader.same(&found, mask))
}

impl Dropout {
    fn read(reader: &mut Reader, kept: &View) -> Option<Self> {
        let Formula::Binary(Less, numbers, threshold) = reader.formula(kept) else { return None };
        let Formula::Random(key) = reader.formula(&numbers) else { return None };
        Some(Self { kept: kept.clone(), key, threshold: reader.number(&threshold)? as u32 })
    }
}

fn reciprocal_of(reader: &mut Reader, view: &View) -> Option<View> {
    let Formula::Binary(Div, one, divisor) = reader.formula(view) else { return None };
    (reader.number(&one)? == 1.0).then_some(divisor)
}

/// The scores, the kind of softmax, and its guards.
fn read_softmax(
    reader: &mut Reader,
    exponentials: &View,
    divisor: &View,
) -> Option<(View, Softmax, Vec<View>)> {
    let Formula::Unary(Exp, shifted) = reader.formula(exponentials) else { return None };
    let Formula::Binary(Sub, scores, shift) = reader.formula(&shifted) else { return None };
    // A floor under the maximum changes only a row of minus infinities if no finite score can lie below it.
    let lowest: f32 = match reader.dtype_of(&shift) {
        DType::F16 => f16::MIN.into(),
        DType::BF16 => bf16::MIN.into(),
        _ => f32::MIN,
    };
    let is_infinite = |test, limit: f32, other: f32| match test {
        Equal => limit == f32::NEG_INFINITY && other.is_finite(),
        _ => test == Less && limit == other && limit == lowest,
    };
    let shift_guard = read_guarded(reader, &shift, Reduction::Max, &scores, is_infinite)?;
    if let Formula::Binary(Add, sum, extra) = reader.formula(divisor) {
        let Formula::Unary(Exp, negated) = reader.formula(&extra) else { return None };
        let negative = match reader.formula(&negated) {
            Formula::Unary(Neg, x) => x,
            Formula::Binary(Mul, x, sign) if reader.number(&sign) == Some(-1.0) => x,
            _ => return None,
        };
        let is_quiet =
            reader.same(&negative, &shift) && is_reduced(reader, &sum, Reduction::Sum, exponentials);
        return (is_quiet && shift_guard.is_some()).then_some((scores, Softmax::Quiet, Vec::new()));
    }
    // A row with a finite score has a sum of 1 or more.
    let is_zero =
        |test, limit: f32, other: f32| test == Less && limit == other && limit > 0.0 && limit <= 1.0;
    let sum_guard = read_guarded(reader, divisor, Reduction::Sum, exponentials, is_zero)?;
    let softmax = if shift_guard.is_some() && sum_guard.is_some() { Softmax::Safe } else { Softmax::Plain };
    Some((scores, softmax, shift_guard.into_iter().chain(sum_guard).collect()))
}

/// Reads `view` as a reduction of `terms`, which a guard may replace. `is_guard` gets the test, the number that is
/// compared with, and the replacement.
fn read_guarded(
    reader: &mut Reader,
    view: &View,
    reduction: Reduction,
    terms: &View,
    is_guard: impl Fn(kerf_core::expr::Binary, f32, f32) -> bool,
) -> Option<Option<View>> {
    let Formula::Select(guard, replacement, reduced) = reader.formula(view) else {
        return is_reduced(reader, view, reduction, terms).then_some(None);
    };
    let Formula::Binary(test, tested, limit) = reader.formula(&guard) else { return None };
    let is_it = is_guard(test, reader.number(&limit)?, reader.number(&replacement)?)
        && reader.same(&tested, &reduced)
        && is_reduced(reader, &reduced, reduction, terms);
    is_it.then_some(Some(guard))
}

fn is_reduced(reader: &mut Reader, view: &View, reduction: Reduction, terms: &View) -> bool {
    matches!(reader.formula(view), Formula::Reduced(kind, found) if kind == reduction && reader.same(&found, terms))
}
