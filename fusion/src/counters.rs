//! Counting what ran where. Its size is bounded, however many shapes pass.

use crate::reason::Reason;
use burn_ir::TensorIr;
use kerf_compiler::program::{Counters, Fallback};
use parking_lot::Mutex;
use std::{collections::BTreeMap, sync::LazyLock};

/// The most patterns, and the most reasons, that are told apart.
const MAX_ENTRIES: usize = 256;
/// The entry that counts all the others.
const OTHERS: &str = "(others)";

/// The counts of a process.
#[derive(Clone, Debug, Default)]
pub struct Totals {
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
    pub ran: Counters,
}

static TOTALS: LazyLock<Mutex<Totals>> = LazyLock::new(Mutex::default);

/// The counts so far.
pub fn totals() -> Totals {
    TOTALS.lock().clone()
}

fn entry<'a, V: Default>(entries: &'a mut BTreeMap<String, V>, key: &str) -> &'a mut V {
    let key = if entries.len() < MAX_ENTRIES || entries.contains_key(key) { key } else { OTHERS };
    if !entries.contains_key(key) {
        entries.insert(key.to_owned(), V::default());
    }
    entries.get_mut(key).expect("just inserted")
}

pub(crate) fn ran(counters: &Counters) {
    let totals = &mut TOTALS.lock().ran;
    totals.matmuls += counters.matmuls;
    totals.fused_ops += counters.fused_ops;
    totals.removed += counters.removed;
    counters.patterns.iter().for_each(|(pattern, count)| *entry(&mut totals.patterns, pattern) += count);
    counters.external.iter().for_each(|(name, count)| *entry(&mut totals.external, name) += count);
    for (reason, Fallback { count, first }) in &counters.stored_attention {
        let total = entry(&mut totals.stored_attention, reason);
        if total.count == 0 {
            total.first.clone_from(first);
        }
        total.count += count;
    }
    // Their names come from a fixed list.
    for (kernel, counts) in &counters.kernels {
        match totals.kernels.get_mut(kernel) {
            Some(sums) => *sums = [0, 1].map(|index| sums[index] + counts[index]),
            None => _ = totals.kernels.insert(kernel.clone(), *counts),
        }
    }
}

pub(crate) fn skipped_step() {
    TOTALS.lock().skipped_steps += 1;
}

pub(crate) fn recorded_matmul() {
    TOTALS.lock().matmuls += 1;
}

pub(crate) fn fell_back(reason: &Reason, operands: [&TensorIr; 2]) {
    count_fallback(|totals| &mut totals.fallbacks, "matmul", reason, operands);
}

pub(crate) fn recorded_convolution() {
    TOTALS.lock().convolutions += 1;
}

pub(crate) fn convolution_fell_back(reason: &Reason, operands: [&TensorIr; 2]) {
    count_fallback(|totals| &mut totals.other_fallbacks, "convolution", reason, operands);
}

pub(crate) fn recorded_attention() {
    TOTALS.lock().attention_calls += 1;
}

pub(crate) fn attention_fell_back(reason: &Reason, operands: [&TensorIr; 2]) {
    count_fallback(|totals| &mut totals.other_fallbacks, "attention call", reason, operands);
}

/// The first for each reason is logged too.
fn count_fallback(
    table: fn(&mut Totals) -> &mut BTreeMap<String, Fallback>,
    what: &str,
    reason: &Reason,
    operands: [&TensorIr; 2],
) {
    let mut totals = TOTALS.lock();
    let fallback = entry(table(&mut totals), &reason.to_string());
    fallback.count += 1;
    if fallback.count == 1 {
        let problem = describe(operands);
        fallback.first.clone_from(&problem);
        drop(totals);
        let is_unexpected = matches!(reason, Reason::Refused(_) | Reason::Window(_) | Reason::NotOffered);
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
