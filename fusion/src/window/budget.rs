//! Keeping long windows to programs that repeat them.
//!
//! Burn keeps every window that it has seen for good. A model that skips blocks at random would make a new window of a
//! whole step on every step. So each new long window is paid from a budget. Without budget, a window ends at its first
//! cut point.
//!
//! Burn replays a known window without asking. So if a window once continued past a cut point, later windows with the same
//! prefix must continue too. Otherwise Burn would run the rest of them unfused at a sync.

use std::collections::BTreeSet;

/// A window costs its operations, up to this many.
const MAX_COST: usize = 3000;
/// The budget at the start, which is also its limit.
const FULL: usize = 16 * MAX_COST;
/// The budget grows by one operation for every so many that run.
const RUNS_PER_OPERATION: usize = 512;

#[derive(Default)]
pub struct Budget {
    /// What the budget lacks to be full, in operations that must run.
    spent: usize,
    /// The operations of all windows that have run.
    pub operations_run: u64,
    /// A hash of the operations up to each cut point that a window has passed.
    passed: BTreeSet<u64>,
}

impl Budget {
    /// Whether a window may go on past a cut point. `is_granted` says whether that window must be paid for.
    pub fn passes(&mut self, place: u64, is_granted: &mut bool) -> bool {
        if self.passed.contains(&place) {
            return true;
        }
        *is_granted |= self.can_pay();
        *is_granted && self.passed.insert(place)
    }

    pub fn can_pay(&self) -> bool {
        self.spent <= (FULL - MAX_COST) * RUNS_PER_OPERATION
    }

    pub fn pay(&mut self, operations: usize) {
        self.spent =
            (self.spent + operations.min(MAX_COST) * RUNS_PER_OPERATION).min(FULL * RUNS_PER_OPERATION);
    }

    pub fn ran(&mut self, operations: usize) {
        self.spent = self.spent.saturating_sub(operations);
        self.operations_run += operations as u64;
    }
}
