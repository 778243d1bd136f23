//! Reading a matmul's left operand as attention's weights.

use super::reader::{Formula, Reader};
use crate::ir::{Stored, View};
use half::{bf16, f16};
use kerf_core::{
    DType,
    expr::{Binary::*, Unary::*},
};
use kerf_nn::{Reduction, attention::Softmax};

/// The most operations between the product and the softmax. Both sides of a sum are tried, so this bounds the search.
const MAX_STEPS: usize = 10;

/// `weights = factor * kept * exponentials / divisor`.
#[derive(Clone)]
pub struct Weights {
    pub scores: Scores,
    pub softmax: Softmax,
    pub exponentials: View,
    pub divisor: View,
    /// The conditions that hold only in a row with no finite score.
    pub guards: Vec<View>,
    pub dropout: Option<Dropout>,
    pub factor: f64,
}

#[derive(Clone)]
pub struct Dropout {
    pub kept: View,
    pub key: View,
    pub threshold: u32,
}

#[derive(Clone)]
pub struct Scores {
    /// The queries, and the keys transposed.
    pub operands: [View; 2],
    pub scale: f64,
    /// The soft cap, and its `tanh`.
    pub cap: Option<(f64, View)>,
    pub masks: Vec<View>,
    pub fill: f32,
    /// Each bias, with the number of masks before it.
    pub biases: Vec<(View, usize)>,
}

impl Weights {
    pub fn read(reader: &mut Reader, weights: &View) -> Result<Self, Stored> {
        let (mut view, mut factor, mut dropout) = (weights.clone(), 1.0, None);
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
                _ => return Err(Stored::Weights),
            }
        };
        let (scores, softmax, guards) =
            read_softmax(reader, &exponentials, &divisor).ok_or(Stored::Weights)?;
        let scores = Scores::read(reader, &scores).ok_or(Stored::Scores)?;
        Ok(Self { scores, softmax, exponentials, divisor, guards, dropout, factor })
    }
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

impl Scores {
    fn read(reader: &mut Reader, view: &View) -> Option<Self> {
        Self::read_within(reader, view, MAX_STEPS).filter(|scores| scores.masks_hide_bias().is_some())
    }

    /// Whether the biases come before the masks. It is `None` if biases stand on both sides of a mask.
    pub fn masks_hide_bias(&self) -> Option<bool> {
        let all_follow = |masks: usize| self.biases.iter().all(|&(_, before)| before == masks);
        if all_follow(self.masks.len()) {
            Some(false)
        } else {
            (all_follow(0) || self.fill == f32::NEG_INFINITY).then_some(true)
        }
    }

    fn read_within(reader: &mut Reader, view: &View, steps: usize) -> Option<Self> {
        let inner = |reader: &mut Reader, view: &View| {
            reader.attempt(|reader| Self::read_within(reader, view, steps.checked_sub(1)?))
        };
        match reader.formula(view) {
            Formula::Product(operands) => {
                let (masks, biases) = Default::default();
                Some(Self { operands, scale: 1.0, cap: None, masks, fill: f32::NEG_INFINITY, biases })
            }
            Formula::Binary(Mul, x, y) => inner(reader, &x)?.scaled(reader.number(&y)?.into()),
            Formula::Binary(Div, x, y) => inner(reader, &x)?.scaled(f64::from(reader.number(&y)?).recip()),
            Formula::Unary(Tanh, x) => {
                let scores = inner(reader, &x)?;
                let is_plain = scores.cap.is_none() && scores.masks.is_empty() && scores.biases.is_empty();
                is_plain.then(|| Self { cap: Some((1.0, view.clone())), ..scores })
            }
            Formula::Select(mask, fill, x) => {
                let (fill, mut scores) = (reader.number(&fill)?, inner(reader, &x)?);
                if !scores.masks.is_empty() && scores.fill != fill {
                    return None;
                }
                scores.masks.push(mask);
                Some(Self { fill, ..scores })
            }
            Formula::Binary(Add, x, y) => {
                let (mut scores, bias) = [(&x, &y), (&y, &x)]
                    .into_iter()
                    .find_map(|(scores, bias)| Some((inner(reader, scores)?, bias.clone())))?;
                scores.biases.push((bias, scores.masks.len()));
                Some(scores)
            }
            _ => None,
        }
    }

    fn scaled(mut self, factor: f64) -> Option<Self> {
        let commutes = self.biases.is_empty() && (factor > 0.0 || self.masks.is_empty());
        if !commutes {
            return None;
        }
        self.scale *= factor;
        if let Some((cap, _)) = &mut self.cap {
            *cap *= factor;
        }
        if !self.masks.is_empty() {
            self.fill = (f64::from(self.fill) * factor) as f32;
        }
        Some(self)
    }
}
