//! Proving that a value is the gradient of attention's products or of its bias, however autodiff came to write it.

use super::{
    forward::Weights,
    polynomial::{Polynomial, Symbol},
    reader::{Formula, Reader},
    scores::Mask,
};
use crate::ir::View;
use kerf_core::expr::{Binary, Unary};
use kerf_nn::{Reduction, attention::Softmax};

/// The most values that are read.
const MAX_READS: usize = 256;

struct Proof<'a, 'g> {
    reader: &'a mut Reader<'g>,
    weights: &'a Weights,
    value: &'a View,
    /// The output's gradient, once it is found.
    gradient: Option<View>,
    reads: usize,
    /// Whether a mask can be left out, because the exponentials are zero under it.
    ignores_masks: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Of {
    Products,
    Bias,
}

/// Returns the gradient of `weights x value` from which `view` follows as the gradient `of` a part, if there is one.
pub fn output_gradient(
    reader: &mut Reader,
    weights: &Weights,
    value: &View,
    view: &View,
    of: Of,
) -> Option<View> {
    let hides = weights.scores.plain().is_some_and(|plain| plain.fill == f32::NEG_INFINITY);
    let ignores_masks = weights.is_masked_again || (of == Of::Bias && hides);
    let mut proof = Proof { reader, weights, value, gradient: None, reads: 0, ignores_masks };
    proof.read(view)?.equals(&proof.expected(of)).then_some(proof.gradient?)
}

impl Proof<'_, '_> {
    /// `P * (dP - sum(P * dP))`, through all that lies between the softmax and the part.
    fn expected(&self, of: Of) -> Polynomial {
        use Symbol::*;
        let (weights, scores) = (self.weights, &self.weights.scores);
        let gradient = Polynomial::term(
            1.0,
            [(Gradient, 1)].into_iter().chain(weights.dropout.as_ref().map(|_| (Kept, 1))),
        );
        let lead = gradient.plus(&Polynomial::term(-1.0, [(Total, 1), (Divisor, -1)]));
        let is_masked = !self.ignores_masks
            && (of == Of::Products || scores.plain().is_some_and(|plain| plain.masks_hide_bias));
        let open = (0..scores.masks().count()).filter(|_| is_masked).map(|mask| (Open(mask), 1));
        let of_bias =
            Polynomial::term(weights.factor, open.chain([(Exponential, 1), (Divisor, -1)])).times(&lead);
        if of == Of::Bias {
            return of_bias;
        }
        let temperature = scores
            .temperature
            .as_ref()
            .map(|(function, _)| (Temperature, if *function == Binary::Mul { 1 } else { -1 }));
        let bend = Polynomial::term(if scores.cap.is_some() { -1.0 } else { 0.0 }, [(Tanh, 2)]);
        of_bias
            .times(&Polynomial::term(scores.scale, temperature))
            .times(&Polynomial::term(1.0, []).plus(&bend))
    }

    fn read(&mut self, view: &View) -> Option<Polynomial> {
        self.reads += 1;
        if self.reads > MAX_READS {
            return None;
        }
        if let Some(symbol) = self.symbol(view) {
            return Some(Polynomial::term(1.0, [(symbol, 1)]));
        }
        let minus = |terms: Polynomial| terms.times(&Polynomial::term(-1.0, []));
        Some(match self.reader.formula(view) {
            Formula::Number(number) => Polynomial::term(number.into(), []),
            Formula::Unary(Unary::Neg, x) => minus(self.read(&x)?),
            Formula::Binary(Binary::Add, x, y) => self.read(&x)?.plus(&self.read(&y)?),
            Formula::Binary(Binary::Sub, x, y) => self.read(&x)?.plus(&minus(self.read(&y)?)),
            Formula::Binary(Binary::Mul, x, y) => self.read(&x)?.times(&self.read(&y)?),
            Formula::Binary(Binary::Div, x, y) => self.read(&x)?.times(&self.read(&y)?.reciprocal()?),
            Formula::Select(condition, x, y) => match [self.read(&x)?, self.read(&y)?] {
                [then, otherwise] if then.is_zero() && otherwise.is_zero() => then,
                [then, otherwise] if then.is_zero() => otherwise.times(&self.indicator(&condition, false)?),
                [then, otherwise] if otherwise.is_zero() => then.times(&self.indicator(&condition, true)?),
                _ => return None,
            },
            Formula::Reduced(Reduction::Sum, terms) => self.read(&terms)?.row_sum(&self.sums())?,
            Formula::Product([gradient, values]) => {
                let known = self.gradient.get_or_insert(gradient.clone()).clone();
                let is_it = self.reader.same(&values, &self.value.transposed())
                    && self.reader.same(&gradient, &known);
                is_it.then(|| Polynomial::term(1.0, [(Symbol::Gradient, 1)]))?
            }
            _ => return None,
        })
    }

    fn symbol(&mut self, view: &View) -> Option<Symbol> {
        let weights = self.weights;
        let kept = weights.dropout.as_ref().map(|dropout| (&dropout.kept, Symbol::Kept));
        let tanh = weights.scores.cap.as_ref().map(|(_, tanh)| (tanh, Symbol::Tanh));
        let temperature =
            weights.scores.temperature.as_ref().map(|(_, tensor)| (tensor, Symbol::Temperature));
        let known = [(&weights.exponentials, Symbol::Exponential), (&weights.divisor, Symbol::Divisor)];
        known
            .into_iter()
            .chain(kept)
            .chain(tanh)
            .chain(temperature)
            .find(|(known, _)| self.reader.same(known, view))
            .map(|(_, symbol)| symbol)
    }

    /// 1 where `condition` is `truth`. Where a guard holds, every weight is zero anyway.
    fn indicator(&mut self, condition: &View, truth: bool) -> Option<Polynomial> {
        let (masks, reader) = (self.weights.scores.masks().enumerate(), &mut *self.reader);
        let is_it =
            |(_, mask): &(usize, &Mask)| mask.is_inverted == truth && reader.same(&mask.condition, condition);
        let open = Vec::from_iter(masks.filter(is_it).map(|(mask, _)| (Symbol::Open(mask), 1)));
        let is_known = !open.is_empty()
            || (!truth && self.weights.guards.iter().any(|guard| reader.same(guard, condition)));
        is_known.then(|| Polynomial::term(1.0, open.into_iter().filter(|_| !self.ignores_masks)))
    }

    fn sums(&self) -> Vec<(Vec<Symbol>, Symbol)> {
        use Symbol::*;
        let kept = self.weights.dropout.as_ref().map(|_| Kept);
        let total = ([Exponential, Gradient].into_iter().chain(kept).collect(), Total);
        let divisor = (self.weights.softmax != Softmax::Quiet).then(|| (vec![Exponential], Divisor));
        [total].into_iter().chain(divisor).collect()
    }
}
