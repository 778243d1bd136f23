//! Reading the argument of a softmax as a product that is scaled, capped, masked and biased.

use super::reader::{Formula, Reader};
use crate::ir::View;
use kerf_core::expr::{Binary, Binary::*, Unary::*};

/// The most operations between the product and the softmax. Both sides of a sum are tried, so this bounds the search.
const MAX_STEPS: usize = 10;

#[derive(Clone)]
pub struct Scores {
    /// The queries, and the keys transposed.
    pub operands: [View; 2],
    pub scale: f64,
    /// A product with a tensor that is the same for all keys, or a division by one. The queries can take that.
    pub temperature: Option<(Binary, View)>,
    /// The soft cap, and its `tanh`.
    pub cap: Option<(f64, View)>,
    /// What follows those, in order.
    pub steps: Vec<Step>,
}

#[derive(Clone)]
#[expect(clippy::large_enum_variant, reason = "scores have few steps")]
pub enum Step {
    Mask(Mask),
    Bias(View),
}

#[derive(Clone)]
pub struct Mask {
    pub condition: View,
    /// Whether it fills where the condition does not hold.
    pub is_inverted: bool,
    pub fill: Fill,
}

#[derive(Clone)]
#[expect(clippy::large_enum_variant, reason = "scores have few masks")]
pub enum Fill {
    Number(f32),
    Tensor(View),
}

/// Steps that the kernels take as they are.
pub struct Plain {
    pub fill: f32,
    pub masks_hide_bias: bool,
}

impl Scores {
    pub fn read(reader: &mut Reader, view: &View) -> Option<Self> {
        Self::read_within(reader, view, MAX_STEPS)
    }

    pub fn masks(&self) -> impl Iterator<Item = &Mask> {
        self.steps.iter().filter_map(|step| if let Step::Mask(mask) = step { Some(mask) } else { None })
    }

    /// The tensors that it reads besides the operands.
    pub fn others(&self) -> impl Iterator<Item = &View> {
        let of_step = self.steps.iter().flat_map(|step| match step {
            Step::Mask(Mask { condition, fill: Fill::Tensor(fill), .. }) => vec![condition, fill],
            Step::Mask(Mask { condition: other, .. }) | Step::Bias(other) => vec![other],
        });
        of_step.chain(self.temperature.iter().map(|(_, tensor)| tensor))
    }

    /// `None` unless all masks fill with one number, and all biases come before them or all after.
    pub fn plain(&self) -> Option<Plain> {
        let mut fills =
            self.masks().map(|mask| if let Fill::Number(fill) = mask.fill { Some(fill) } else { None });
        let fill = fills.next().unwrap_or(Some(f32::NEG_INFINITY))?;
        let is_bias = |step: &Step| matches!(step, Step::Bias(_));
        let masks_hide_bias = !self.steps.is_sorted_by_key(is_bias);
        let is_ordered = !masks_hide_bias
            || fill == f32::NEG_INFINITY
            || self.steps.is_sorted_by_key(|step| !is_bias(step));
        (fills.all(|other| other == Some(fill)) && is_ordered).then_some(Plain { fill, masks_hide_bias })
    }

    fn read_within(reader: &mut Reader, view: &View, steps: usize) -> Option<Self> {
        let inner = |reader: &mut Reader, view: &View| {
            reader.attempt(|reader| Self::read_within(reader, view, steps.checked_sub(1)?))
        };
        // The scores of `first` and `second`, the other one, and whether the scores are the second.
        let either = |reader: &mut Reader, first: &View, second: &View| {
            let found = |(scores, other, is_second): (_, &View, _)| {
                Some((inner(reader, scores)?, other.clone(), is_second))
            };
            [(first, second, false), (second, first, true)].into_iter().find_map(found)
        };
        match reader.formula(view) {
            Formula::Product(operands) => {
                Some(Self { operands, scale: 1.0, temperature: None, cap: None, steps: Vec::new() })
            }
            Formula::Binary(Mul, x, y) => {
                let (scores, factor, _) = either(reader, &x, &y)?;
                scores.scaled(reader, Mul, factor)
            }
            Formula::Binary(Div, x, y) => inner(reader, &x)?.scaled(reader, Div, y),
            Formula::Unary(Tanh, x) => {
                let scores = inner(reader, &x)?;
                scores.is_product().then(|| Self { cap: Some((1.0, view.clone())), ..scores })
            }
            Formula::Select(condition, then, otherwise) => {
                let (mut scores, fill, is_inverted) = either(reader, &otherwise, &then)?;
                let fill = reader.number(&fill).map_or(Fill::Tensor(fill), Fill::Number);
                scores.steps.push(Step::Mask(Mask { condition, is_inverted, fill }));
                Some(scores)
            }
            Formula::Binary(Add, x, y) => {
                let (mut scores, bias, _) = either(reader, &x, &y)?;
                scores.steps.push(Step::Bias(bias));
                Some(scores)
            }
            _ => None,
        }
    }

    fn is_product(&self) -> bool {
        self.cap.is_none() && self.steps.is_empty()
    }

    /// `function` multiplies or divides.
    fn scaled(mut self, reader: &mut Reader, function: Binary, by: View) -> Option<Self> {
        let Some(number) = reader.number(&by) else {
            let suits = self.is_product() && self.temperature.is_none() && !by.varies(by.shape.len() - 1);
            return suits.then(|| Self { temperature: Some((function, by)), ..self });
        };
        let factor = f64::from(number).powi(if function == Mul { 1 } else { -1 });
        for step in &mut self.steps {
            match step {
                Step::Mask(Mask { fill: Fill::Number(fill), .. }) if factor > 0.0 => {
                    *fill = (f64::from(*fill) * factor) as f32
                }
                _ => return None,
            }
        }
        self.scale *= factor;
        self.cap.iter_mut().for_each(|(cap, _)| *cap *= factor);
        Some(self)
    }
}
