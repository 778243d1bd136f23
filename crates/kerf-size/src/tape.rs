//! What a recording has computed and compared so far.

use indexmap::IndexSet;
use rustc_hash::FxBuildHasher;
use std::cell::RefCell;

/// The place of a term on the tape.
pub type TermId = u32;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Term {
    Constant(usize),
    Argument(usize),
    Apply(Function, TermId, TermId),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Function {
    Add,
    Sub,
    Mul,
    Div,
    Rem,
    Min,
    Max,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Test {
    Equal,
    Unequal,
    Less,
    LessOrEqual,
}

/// A test that two terms must pass.
pub type Guard = (Test, TermId, TermId);

#[derive(Default)]
pub struct Tape {
    /// Each comes after its operands.
    pub terms: IndexSet<Term, FxBuildHasher>,
    pub guards: IndexSet<Guard, FxBuildHasher>,
}

thread_local! {
    /// An operator has no argument through which it could get the tape. It is set only while `record` runs.
    pub static TAPE: RefCell<Option<Tape>> = const { RefCell::new(None) };
}

impl Tape {
    pub fn add(&mut self, term: Term) -> TermId {
        self.terms.insert_full(term).0 as TermId
    }
}

impl Function {
    /// Sums and products saturate, so that an absurd shape meets a limit and not an overflow.
    #[inline]
    pub fn of(self, x: usize, y: usize) -> Option<usize> {
        match self {
            Self::Add => Some(x.saturating_add(y)),
            Self::Sub => x.checked_sub(y),
            Self::Mul => Some(x.saturating_mul(y)),
            Self::Div => x.checked_div(y),
            Self::Rem => x.checked_rem(y),
            Self::Min => Some(x.min(y)),
            Self::Max => Some(x.max(y)),
        }
    }
}

impl Test {
    pub fn holds(self, x: usize, y: usize) -> bool {
        match self {
            Self::Equal => x == y,
            Self::Unequal => x != y,
            Self::Less => x < y,
            Self::LessOrEqual => x <= y,
        }
    }
}
