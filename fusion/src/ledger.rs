//! Counting what ran where. Its size is bounded, however many shapes pass.

use crate::{Checks, operation::as_matmul, settings::Reason, window::settings};
use burn_fusion::observer::{BlockOperations, FusionObservation, FusionObserver};
use burn_ir::{OperationIr, TensorIr};
use std::{
    cell::RefCell,
    collections::BTreeMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

/// The most patterns, and the most reasons, that are told apart.
const MAX_ENTRIES: usize = 256;
/// The entry that counts all the others.
const OTHERS: &str = "(others)";

/// The counts of a process.
#[derive(Clone, Debug)]
pub struct Ledger {
    /// Matmuls that Burn recorded.
    pub matmuls: u64,
    /// Matmuls that ran on Kerf.
    pub on_kerf: u64,
    /// Other operations that were computed inside those kernels.
    pub fused_ops: u64,
    /// Launches, by what they computed.
    pub patterns: BTreeMap<String, u64>,
    /// Matmuls that ran on Burn, by reason.
    pub fallbacks: BTreeMap<String, Fallback>,
}

/// The matmuls that ran on Burn for one reason.
#[derive(Clone, Debug, Default)]
pub struct Fallback {
    /// How many there were.
    pub count: u64,
    /// The shapes and types of the first.
    pub first: String,
}

static LEDGER: Mutex<Ledger> = Mutex::new(Ledger {
    matmuls: 0,
    on_kerf: 0,
    fused_ops: 0,
    patterns: BTreeMap::new(),
    fallbacks: BTreeMap::new(),
});

fn lock() -> MutexGuard<'static, Ledger> {
    LEDGER.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The counts so far.
pub fn ledger() -> Ledger {
    lock().clone()
}

fn entry<'a, V: Default>(entries: &'a mut BTreeMap<String, V>, key: &str) -> &'a mut V {
    let key = if entries.len() < MAX_ENTRIES || entries.contains_key(key) { key } else { OTHERS };
    if !entries.contains_key(key) {
        entries.insert(key.to_owned(), V::default());
    }
    entries.get_mut(key).expect("just inserted")
}

pub(crate) fn ran(pattern: &str, fused_ops: usize) {
    let mut ledger = lock();
    ledger.on_kerf += 1;
    ledger.fused_ops += fused_ops as u64;
    *entry(&mut ledger.patterns, pattern) += 1;
}

pub(crate) fn summed_rows() {
    *entry(&mut lock().patterns, "sum over rows") += 1;
}

pub(crate) fn fell_back(reason: &Reason, problem: &str) {
    let mut ledger = lock();
    let fallback = entry(&mut ledger.fallbacks, &reason.to_string());
    fallback.count += 1;
    if fallback.count == 1 {
        fallback.first = problem.to_owned();
        drop(ledger);
        let level = if matches!(reason, Reason::Refused(_) | Reason::NotOffered) {
            log::Level::Warn
        } else {
            log::Level::Info
        };
        log::log!(level, "the matmul {problem} does not run on Kerf, because {reason}");
    }
}

pub(crate) fn describe(lhs: &TensorIr, rhs: &TensorIr) -> String {
    format!("{:?} {} x {:?} {}", &lhs.shape[..], lhs.dtype.name(), &rhs.shape[..], rhs.dtype.name())
}

thread_local! {
    /// The factors of the running block's matmuls, until Kerf turns out to be what runs it.
    static UNCLAIMED: RefCell<Vec<[TensorIr; 2]>> = const { RefCell::new(Vec::new()) };
}

pub(crate) fn block_is_claimed() {
    UNCLAIMED.with_borrow_mut(Vec::clear);
}

/// Starts counting the matmuls that Burn records, and those that it runs behind Kerf's back.
pub(crate) fn watch() {
    // The observation lasts as long as Kerf's registration: to the end of the process.
    std::mem::forget(FusionObservation::new(Arc::new(Watcher::default())));
}

#[derive(Default)]
struct Watcher {
    /// In strict mode, a matmul that was not offered. An observer may not fail the block that it ran in.
    violation: Mutex<Option<String>>,
}

impl FusionObserver for Watcher {
    fn registered(&self, operation: &OperationIr) {
        if as_matmul(operation).is_some() {
            lock().matmuls += 1;
        }
        if settings().checks == Checks::Strict {
            let violation = self.violation.lock().unwrap_or_else(PoisonError::into_inner).take();
            if let Some(problem) = violation {
                panic!(
                    "the matmul {problem} did not run on Kerf, because {} (strict mode)",
                    Reason::NotOffered
                );
            }
        }
    }

    fn block_starts(&self, block: BlockOperations<'_>) {
        let factors =
            block.iter().filter_map(as_matmul).map(|matmul| [matmul.lhs.clone(), matmul.rhs.clone()]);
        UNCLAIMED.with_borrow_mut(|unclaimed| unclaimed.extend(factors));
    }

    fn block_ran(&self) {
        for [lhs, rhs] in UNCLAIMED.with_borrow_mut(|unclaimed| unclaimed.split_off(0)) {
            let problem = describe(&lhs, &rhs);
            fell_back(&Reason::NotOffered, &problem);
            *self.violation.lock().unwrap_or_else(PoisonError::into_inner) = Some(problem);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn entries_past_the_limit_are_counted_together() {
        let mut counts = BTreeMap::<String, u64>::new();
        (0..10_000).chain([0]).for_each(|key| *entry(&mut counts, &key.to_string()) += 1);
        assert_eq!((counts.len(), counts["0"]), (MAX_ENTRIES + 1, 2));
        assert_eq!(counts.values().sum::<u64>(), 10_001);
    }
}
