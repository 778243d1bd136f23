//! Keeping long windows to programs that repeat them.
//!
//! Burn keeps every window that it has seen for good. A model that skips blocks at random would make a new one of a
//! whole step on every step. So each new long window costs credit, and without credit a window ends where it could.
//!
//! Burn replays a known window without asking. Where a new one starts as a known one does, it must not end sooner, or
//! Burn would run the rest unfused at a sync. So the places that a window has passed are passed ever after.

use std::{
    collections::BTreeSet,
    sync::{Mutex, MutexGuard, PoisonError},
};

/// A window costs its operations, up to this many.
const MAX_COST: usize = 3000;
/// The credit at the start, and the most.
const CREDIT: usize = 16 * MAX_COST;
/// Running this many operations earns the cost of one.
const INTEREST: usize = 512;

struct Account {
    /// In operations that have run.
    credit: usize,
    operations_run: u64,
    /// A hash of the operations up to each place that a window has passed.
    passed: BTreeSet<u64>,
}

fn account() -> MutexGuard<'static, Account> {
    static ACCOUNT: Mutex<Account> =
        Mutex::new(Account { credit: CREDIT * INTEREST, operations_run: 0, passed: BTreeSet::new() });
    ACCOUNT.lock().unwrap_or_else(PoisonError::into_inner)
}

/// What one window has been allowed.
#[derive(Clone, Default)]
pub struct Allowance {
    is_granted: bool,
}

impl Allowance {
    /// Whether the window may go on past a place where it could end.
    pub fn passes(&mut self, place: u64) -> bool {
        let mut account = account();
        if account.passed.contains(&place) {
            return true;
        }
        self.is_granted |= account.credit >= MAX_COST * INTEREST;
        self.is_granted && account.passed.insert(place)
    }

    /// Pays for a window that has ended.
    pub fn pay(&self, operations: usize) {
        let mut account = account();
        account.credit =
            account.credit.saturating_sub(usize::from(self.is_granted) * operations.min(MAX_COST) * INTEREST);
    }
}

pub fn ran(operations: usize) {
    let mut account = account();
    account.credit = (account.credit + operations).min(CREDIT * INTEREST);
    account.operations_run += operations as u64;
}

/// The operations of all windows that have run.
pub fn operations_run() -> u64 {
    account().operations_run
}
