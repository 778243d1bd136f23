//! Sums of products of attention's own tensors. Two ways to write one gradient come to the same sum.

use std::collections::BTreeMap;

/// The scalars behind a coefficient are f32, so it is only this exact.
const TOLERANCE: f64 = 1e-6;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Symbol {
    Exponential,
    /// The output's gradient times the values.
    Gradient,
    Tanh,
    /// These two are 0 or 1: dropout's mask, and the opposite of one of the others.
    Kept,
    Open(usize),
    /// These are the same along a row: the scores' temperature, softmax's divisor, and the sum of `Kept * Exponential * Gradient`.
    Temperature,
    Divisor,
    Total,
}

/// Each symbol with its power.
type Term = BTreeMap<Symbol, i32>;

/// Each term with its coefficient.
#[derive(Clone, Debug, Default)]
pub struct Polynomial(BTreeMap<Term, f64>);

impl Polynomial {
    pub fn term(coefficient: f64, powers: impl IntoIterator<Item = (Symbol, i32)>) -> Self {
        Self::default().plus_term(powers.into_iter().collect(), coefficient)
    }

    pub fn is_zero(&self) -> bool {
        self.0.is_empty()
    }

    pub fn equals(&self, other: &Self) -> bool {
        self.clone().plus(&other.times(&Self::term(-1.0, []))).is_zero()
    }

    pub fn plus(self, other: &Self) -> Self {
        other.0.iter().fold(self, |sum, (term, &coefficient)| sum.plus_term(term.clone(), coefficient))
    }

    pub fn times(&self, other: &Self) -> Self {
        let pairs = self.0.iter().flat_map(|ours| other.0.iter().map(move |theirs| (ours, theirs)));
        pairs.fold(Self::default(), |sum, ((ours, first), (theirs, second))| {
            let mut term = ours.clone();
            for (&symbol, power) in theirs {
                let total = term.entry(symbol).or_default();
                *total = if matches!(symbol, Symbol::Kept | Symbol::Open(_)) { 1 } else { *total + power };
            }
            term.retain(|_, power| *power != 0);
            sum.plus_term(term, first * second)
        })
    }

    /// Only the divisor is known not to be zero. Forward divides by a temperature too, if backward does.
    pub fn reciprocal(&self) -> Option<Self> {
        let [(term, coefficient)] = self.0.iter().collect::<Vec<_>>()[..] else { return None };
        let inverse = term.iter().map(|(&symbol, power)| (symbol, -power));
        term.keys()
            .all(|&symbol| matches!(symbol, Symbol::Divisor | Symbol::Temperature))
            .then(|| Self::term(coefficient.recip(), inverse))
    }

    /// Its sum along a row. `sums` has each term whose sum is known, with the symbol for that.
    pub fn row_sum(&self, sums: &[(Vec<Symbol>, Symbol)]) -> Option<Self> {
        self.0.iter().try_fold(Self::default(), |sum, (term, &coefficient)| {
            let (uniform, varying): (Term, Term) = term.iter().partition(|(symbol, _)| {
                matches!(symbol, Symbol::Temperature | Symbol::Divisor | Symbol::Total)
            });
            let is_it = |symbols: &[Symbol]| varying == symbols.iter().map(|&symbol| (symbol, 1)).collect();
            let &(_, total) = sums.iter().find(|(symbols, _)| is_it(symbols))?;
            Some(sum.plus(&Self::term(coefficient, uniform).times(&Self::term(1.0, [(total, 1)]))))
        })
    }

    /// A coefficient that is not finite never cancels, and so equals nothing.
    fn plus_term(mut self, term: Term, coefficient: f64) -> Self {
        let sum = self.0.remove(&term).unwrap_or(0.0) + coefficient;
        let cancels = sum.is_finite() && sum.abs() <= TOLERANCE * coefficient.abs();
        self.0.extend((!cancels).then_some((term, sum)));
        self
    }
}
