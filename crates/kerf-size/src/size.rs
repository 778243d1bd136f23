//! A size, with its arithmetic and its comparisons.

use crate::tape::{Function, TAPE, Tape, Term, TermId, Test};
use std::{
    cmp::Ordering,
    fmt,
    hash::{Hash, Hasher},
    iter::{Product, Sum},
    ops::{Add, AddAssign, Div, Mul, MulAssign, Rem, Sub},
};

/// A length, a stride, an offset or a count of bytes: a constant, or a function of a recording's arguments.
///
/// Every comparison is a guard, with one exception. Sizes that differ may be equal in another call, unless one is a
/// constant 0 or 1. So `==` means *known to be equal*, and code must stay right where it says no to sizes that are.
#[derive(Clone, Copy, Default)]
pub struct Size {
    pub(crate) hint: usize,
    /// `None` for a constant.
    pub(crate) term: Option<TermId>,
    /// It is at least this in every call, up to 2. Most comparisons are with 0 or 1, and so need no guard.
    pub(crate) floor: u8,
}

impl Size {
    /// The constant 0.
    pub const ZERO: Self = Self::new(0);
    /// The constant 1.
    pub const ONE: Self = Self::new(1);

    /// A constant.
    #[inline]
    pub const fn new(value: usize) -> Self {
        Self { hint: value, term: None, floor: if value < 2 { value as u8 } else { 2 } }
    }

    /// Its value in the recorded call. This adds no guard, so it may decide only between choices that are both right.
    #[inline]
    pub fn hint(self) -> usize {
        self.hint
    }

    /// Its value, which every call of the class must then have.
    pub fn fixed(self) -> usize {
        self.guard(Test::Equal, Self::new(self.hint));
        self.hint
    }

    /// Requires of every call that it equals `other`, as it does in this one. That holds even where `==` says no.
    pub fn must_equal(self, other: Self) {
        assert_eq!(self.hint, other.hint);
        self.guard(Test::Equal, other);
    }

    /// Its value, if that is the same in every call.
    #[inline]
    pub fn constant(self) -> Option<usize> {
        self.term.is_none().then_some(self.hint)
    }

    /// The smaller one in each call.
    pub fn min(self, other: impl Into<Self>) -> Self {
        self.apply(Function::Min, other.into())
    }

    /// The larger one in each call.
    pub fn max(self, other: impl Into<Self>) -> Self {
        self.apply(Function::Max, other.into())
    }

    /// The quotient, rounded up.
    pub fn div_ceil(self, divisor: impl Into<Self>) -> Self {
        let divisor = divisor.into();
        (self + (divisor - 1)) / divisor
    }

    /// The first multiple of `step` from it on.
    pub fn next_multiple_of(self, step: usize) -> Self {
        let multiple = self.div_ceil(step) * step;
        Self { floor: multiple.floor.max(self.floor), ..multiple }
    }

    /// The difference, unless `other` is larger.
    pub fn checked_sub(self, other: Self) -> Option<Self> {
        (self >= other).then(|| self - other)
    }

    #[inline]
    fn apply(self, function: Function, other: Self) -> Self {
        let hint =
            function.of(self.hint, other.hint).expect("a size is not negative, and no divisor is zero");
        match (function, self.constant(), other.constant()) {
            (_, Some(_), Some(_)) | (Function::Mul, Some(0), _) | (Function::Mul, _, Some(0)) => {
                Self::new(hint)
            }
            (Function::Add, Some(0), _) | (Function::Mul, Some(1), _) => other,
            (Function::Add | Function::Sub, _, Some(0)) | (Function::Mul | Function::Div, _, Some(1)) => self,
            _ => self.record(function, other, hint),
        }
    }

    fn record(self, function: Function, other: Self, hint: usize) -> Self {
        let is_same = self.term == other.term;
        let floor = match function {
            Function::Min | Function::Max if is_same => return self,
            Function::Sub if is_same => return Self::ZERO,
            Function::Div | Function::Rem if other.floor > 0 && (is_same || self.constant() == Some(0)) => {
                return Self::new(hint);
            }
            Function::Rem if other.constant() == Some(1) => return Self::ZERO,
            Function::Max if self.constant().is_some_and(|low| low <= other.floor.into()) => return other,
            Function::Add => self.floor + other.floor,
            Function::Mul => self.floor * other.floor,
            Function::Min => self.floor.min(other.floor),
            Function::Max => self.floor.max(other.floor),
            Function::Sub | Function::Div | Function::Rem => 0,
        };
        let term = TAPE.with_borrow_mut(|tape| {
            let tape = tape.as_mut().expect("only a recording computes with its sizes");
            let (x, y) = (self.on(tape), other.on(tape));
            let commutes = !matches!(function, Function::Sub | Function::Div | Function::Rem);
            tape.add(if commutes && y < x {
                Term::Apply(function, y, x)
            } else {
                Term::Apply(function, x, y)
            })
        });
        Self { hint, term: Some(term), floor: floor.min(2) }
    }

    fn on(self, tape: &mut Tape) -> TermId {
        self.term.unwrap_or_else(|| tape.add(Term::Constant(self.hint)))
    }

    /// Requires of every call that the two pass `test`, as they do in this one.
    #[inline]
    fn guard(self, test: Test, other: Self) {
        let is_below =
            |low: Self, high: Self, margin| low.term.is_none() && low.hint + margin <= high.floor.into();
        let is_known = self.term == other.term
            || match test {
                Test::Equal => false,
                Test::Unequal => is_below(self, other, 1) || is_below(other, self, 1),
                Test::Less => is_below(self, other, 1),
                Test::LessOrEqual => is_below(self, other, 0),
            };
        if !is_known {
            self.record_guard(test, other);
        }
    }

    /// After its recording a size is only printed or checked, and that needs no guard.
    fn record_guard(self, test: Test, other: Self) {
        TAPE.with_borrow_mut(|tape| {
            if let Some(tape) = tape {
                let guard = (test, self.on(tape), other.on(tape));
                tape.guards.insert(guard);
            }
        });
    }

    /// Whether they are two arguments, which are equal only by chance if they are.
    #[inline]
    fn is_apart_from(self, other: Self) -> bool {
        let are_arguments = |terms: [TermId; 2], tape: &Tape| {
            terms.iter().all(|&term| matches!(tape.terms.get_index(term as usize), Some(Term::Argument(_))))
        };
        matches!((self.term, other.term), (Some(x), Some(y)) if x != y && TAPE.with_borrow(|tape| tape.as_ref().is_some_and(|tape| are_arguments([x, y], tape))))
    }

    #[inline]
    fn is_less(self, other: Self) -> bool {
        let is_less = self.hint < other.hint;
        if is_less {
            self.guard(Test::Less, other);
        } else {
            other.guard(Test::LessOrEqual, self);
        }
        is_less
    }
}

impl From<usize> for Size {
    #[inline]
    fn from(value: usize) -> Self {
        Self::new(value)
    }
}

macro_rules! operator {
    ($($name:ident $method:ident),*) => {$(
        impl<T: Into<Size>> $name<T> for Size {
            type Output = Self;

            #[inline]
            fn $method(self, other: T) -> Self {
                self.apply(Function::$name, other.into())
            }
        }
    )*};
}
operator!(Add add, Sub sub, Mul mul, Div div, Rem rem);

impl<T: Into<Size>> AddAssign<T> for Size {
    fn add_assign(&mut self, other: T) {
        *self = *self + other;
    }
}

impl<T: Into<Size>> MulAssign<T> for Size {
    fn mul_assign(&mut self, other: T) {
        *self = *self * other;
    }
}

impl Sum for Size {
    fn sum<I: Iterator<Item = Self>>(sizes: I) -> Self {
        sizes.fold(Self::ZERO, Add::add)
    }
}

impl Product for Size {
    fn product<I: Iterator<Item = Self>>(sizes: I) -> Self {
        sizes.fold(Self::ONE, Mul::mul)
    }
}

impl<T: Into<Size> + Copy> PartialEq<T> for Size {
    #[inline]
    fn eq(&self, other: &T) -> bool {
        let other = (*other).into();
        let is_equal = self.hint == other.hint && !self.is_apart_from(other);
        let is_special = |size: Self| matches!(size.constant(), Some(0 | 1));
        if is_equal {
            self.guard(Test::Equal, other);
        } else if is_special(*self) || is_special(other) {
            self.guard(Test::Unequal, other);
        }
        is_equal
    }
}

impl Eq for Size {}

/// Each test guards only its own answer, so `x <= y` leaves open whether they are equal.
impl<T: Into<Size> + Copy> PartialOrd<T> for Size {
    fn partial_cmp(&self, other: &T) -> Option<Ordering> {
        Some(if self < other {
            Ordering::Less
        } else if self > other {
            Ordering::Greater
        } else {
            Ordering::Equal
        })
    }

    #[inline]
    fn lt(&self, other: &T) -> bool {
        self.is_less((*other).into())
    }

    #[inline]
    fn gt(&self, other: &T) -> bool {
        (*other).into().is_less(*self)
    }

    #[inline]
    fn le(&self, other: &T) -> bool {
        !self.gt(other)
    }

    #[inline]
    fn ge(&self, other: &T) -> bool {
        !self.lt(other)
    }
}

/// A table finds only the keys that are equal in the recorded call, and then guards that they stay so.
impl Hash for Size {
    #[inline]
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.hint.hash(hasher);
    }
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.hint.fmt(f)
    }
}

impl fmt::Debug for Size {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
