//! Proving that a value is the gradient of attention's products, however autodiff came to write it.

use super::{
    forward::Weights,
    polynomial::{Polynomial, Symbol},
    reader::{Formula, Reader},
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
}

/// Returns the gradient of `weights x value` from which `view` follows as the gradient of Q x K, if there is one.
pub fn output_gradient(reader: &mut Reader, weights: &Weights, value: &View, view: &View) -> Option<View> {
    let mut proof = Proof { reader, weights, value, gradient: None, reads: 0 };
    proof.read(view)?.equals(&expected(weights)).then_some(proof.gradient?)
}

/// `P * (dP - sum(P * dP))`, through the masks, the cap and the scale.
fn expected(weights: &Weights) -> Polynomial {
    use Symbol::*;
    let (scores, kept) = (&weights.scores, weights.dropout.as_ref().map(|_| (Kept, 1)));
    let gradient = Polynomial::term(1.0, [(Gradient, 1)].into_iter().chain(kept));
    let lead = gradient.plus(&Polynomial::term(-1.0, [(Total, 1), (Divisor, -1)]));
    let open = (0..scores.masks.len()).map(|mask| (Open(mask), 1));
    let weight =
        Polynomial::term(scores.scale * weights.factor, open.chain([(Exponential, 1), (Divisor, -1)]));
    let bend = Polynomial::term(if scores.cap.is_some() { -1.0 } else { 0.0 }, [(Tanh, 2)]);
    weight.times(&lead).times(&Polynomial::term(1.0, []).plus(&bend))
}

impl Proof<'_, '_> {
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
            Formula::Select(condition, x, y) => {
                if !self.read(&x)?.is_zero() {
                    return None;
                }
                let terms = self.read(&y)?;
                if terms.is_zero() { terms } else { terms.times(&self.opposite(&condition)?) }
            }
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
        let known = [(&weights.exponentials, Symbol::Exponential), (&weights.divisor, Symbol::Divisor)];
        known
            .into_iter()
            .chain(kept)
            .chain(tanh)
            .find(|(known, _)| self.reader.same(known, view))
            .map(|(_, symbol)| symbol)
    }

    /// 1 where `condition` does not hold. Where a guard holds, every exponential is zero anyway.
    fn opposite(&mut self, condition: &View) -> Option<Polynomial> {
        let (masks, reader) = (self.weights.scores.masks.iter().enumerate(), &mut *self.reader);
        let open: Vec<_> = masks
            .filter(|(_, mask)| reader.same(mask, condition))
            .map(|(mask, _)| (Symbol::Open(mask), 1))
            .collect();
        let is_known =
            !open.is_empty() || self.weights.guards.iter().any(|guard| reader.same(guard, condition));
        is_known.then(|| Polynomial::term(1.0, open))
    }

    fn sums(&self) -> Vec<(Vec<Symbol>, Symbol)> {
        use Symbol::*;
        let kept = self.weights.dropout.as_ref().map(|_| Kept);
        let total = ([Exponential, Gradient].into_iter().chain(kept).collect(), Total);
        let divisor = (self.weights.softmax != Softmax::Quiet).then(|| (vec![Exponential], Divisor));
        [total].into_iter().chain(divisor).collect()
    }
}
