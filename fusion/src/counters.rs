//! Counting what ran where, in the whole process.

use crate::{operation::Product, reason::Reason};
use kerf_compiler::program::{Counters, KernelKind, Topic};
use parking_lot::Mutex;
use std::collections::BTreeMap;

/// The counts so far.
pub static TOTALS: Mutex<Counters> = Mutex::new(Counters(BTreeMap::new()));

pub(crate) fn count(topic: Topic) {
    TOTALS.lock().add(topic, "", 1, String::new);
}

/// Counts a product that runs on Burn. The first for each reason is logged too.
pub(crate) fn fell_back(product: &Product, reason: &Reason) {
    let topic = if product.kind == KernelKind::Gemm { Topic::MatmulFallbacks } else { Topic::OtherFallbacks };
    if TOTALS.lock().add(topic, &reason.to_string(), 1, || product.operands()).count == 1 {
        let is_unexpected = matches!(reason, Reason::Refused(_) | Reason::Window(_) | Reason::NotOffered);
        let level = if is_unexpected { log::Level::Warn } else { log::Level::Info };
        log::log!(level, "{product} does not run on Kerf, because {reason}");
    }
}
