//! Counting what ran where. Its size is bounded, however many shapes pass.

use crate::reason::Reason;
use burn_ir::TensorIr;
use std::{
    collections::BTreeMap,
    sync::{LazyLock, Mutex, MutexGuard, PoisonError},
};

/// The most patterns, and the most reasons, that are told apart.
const MAX_ENTRIES: usize = 256;
/// The entry that counts all the others.
const OTHERS: &str = "(others)";

/// The counts of a process.
#[derive(Clone, Debug, Default)]
pub struct Ledger {
    /// Matmuls that Burn recorded.
    pub matmuls: u64,
    /// Matmuls that ran on Burn, by reason.
    pub fallbacks: BTreeMap<String, Fallback>,
    /// Convolutions that Burn recorded.
    pub convolutions: u64,
    /// `attention` calls that Burn recorded.
    pub attention_calls: u64,
    /// Convolutions and `attention` calls that ran on Burn, by reason.
    pub other_fallbacks: BTreeMap<String, Fallback>,
    /// Optimizer steps that were skipped, because their gradients had failed.
    pub skipped_steps: u64,
    /// What all runs of programs did.
    pub ran: Tally,
}

/// What a run of a program does.
#[derive(Clone, Debug, Default)]
pub struct Tally {
    /// Matmuls that ran on Kerf.
    pub on_kerf: u64,
    /// Other operations that were computed inside GEMMs.
    pub fused_ops: u64,
    /// Launches of GEMMs, by what they computed.
    pub patterns: BTreeMap<String, u64>,
    /// Kerf's kernels by kind and name: how many ran, and how many of Burn's operations they computed.
    pub kernels: BTreeMap<(Kind, String), [u64; 2]>,
    /// Operations that needed no kernel.
    pub removed: u64,
    /// Operations that ran on Burn, by name.
    pub on_burn: BTreeMap<String, u64>,
    /// Attention that stored its scores, by reason.
    pub stored_attention: BTreeMap<String, Fallback>,
}

/// The kinds of Kerf's kernels.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[allow(missing_docs)]
pub enum Kind {
    Gemm,
    Rows,
    Pointwise,
    Embedding,
    Attention,
    Convolution,
}

/// The operations that one reason applied to.
#[derive(Clone, Debug, Default)]
pub struct Fallback {
    /// How many there were.
    pub count: u64,
    /// The shapes and types of the first.
    pub first: String,
}

static LEDGER: LazyLock<Mutex<Ledger>> = LazyLock::new(Mutex::default);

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

pub(crate) fn ran(tally: &Tally) {
    let ledger = &mut lock().ran;
    ledger.on_kerf += tally.on_kerf;
    ledger.fused_ops += tally.fused_ops;
    ledger.removed += tally.removed;
    tally.patterns.iter().for_each(|(pattern, count)| *entry(&mut ledger.patterns, pattern) += count);
    tally.on_burn.iter().for_each(|(name, count)| *entry(&mut ledger.on_burn, name) += count);
    for (reason, Fallback { count, first }) in &tally.stored_attention {
        let total = entry(&mut ledger.stored_attention, reason);
        if total.count == 0 {
            total.first.clone_from(first);
        }
        total.count += count;
    }
    // Their names come from a fixed list.
    for (kernel, counts) in &tally.kernels {
        match ledger.kernels.get_mut(kernel) {
            Some(totals) => *totals = [0, 1].map(|index| totals[index] + counts[index]),
            None => _ = ledger.kernels.insert(kernel.clone(), *counts),
        }
    }
}

pub(crate) fn skipped_step() {
    lock().skipped_steps += 1;
}

pub(crate) fn recorded_matmul() {
    lock().matmuls += 1;
}

pub(crate) fn fell_back(reason: &Reason, operands: [&TensorIr; 2]) {
    count_fallback(|ledger| &mut ledger.fallbacks, "matmul", reason, operands);
}

pub(crate) fn recorded_convolution() {
    lock().convolutions += 1;
}

pub(crate) fn convolution_fell_back(reason: &Reason, operands: [&TensorIr; 2]) {
    count_fallback(|ledger| &mut ledger.other_fallbacks, "convolution", reason, operands);
}

pub(crate) fn recorded_attention() {
    lock().attention_calls += 1;
}

pub(crate) fn attention_fell_back(reason: &Reason, operands: [&TensorIr; 2]) {
    count_fallback(|ledger| &mut ledger.other_fallbacks, "attention call", reason, operands);
}

/// The first for each reason is logged too.
fn count_fallback(
    table: fn(&mut Ledger) -> &mut BTreeMap<String, Fallback>,
    what: &str,
    reason: &Reason,
    operands: [&TensorIr; 2],
) {
    let mut ledger = lock();
    let fallback = entry(table(&mut ledger), &reason.to_string());
    fallback.count += 1;
    if fallback.count == 1 {
        let problem = describe(operands);
        fallback.first.clone_from(&problem);
        drop(ledger);
        let is_unexpected = matches!(reason, Reason::Refused(_) | Reason::NotOffered);
        let level = if is_unexpected { log::Level::Warn } else { log::Level::Info };
        log::log!(level, "the {what} {problem} does not run on Kerf, because {reason}");
    }
}

pub(crate) fn describe([lhs, rhs]: [&TensorIr; 2]) -> String {
    format!("{:?} {} x {:?} {}", &lhs.shape[..], lhs.dtype.name(), &rhs.shape[..], rhs.dtype.name())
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
