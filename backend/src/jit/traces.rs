//! The traces of one model's functions.

use super::key::{Function, Key};
use burn::tensor::GradientCheckpointingStrategy;
use kerf_compiler::program::Topic;
use kerf_fusion::{Recording, TOTALS};
use lru::LruCache;
use std::{collections::{HashMap, HashSet}, sync::Arc};

/// About the most memory for traces. The newest is kept whatever it takes.
const MAX_BYTES: usize = 256 << 20;
const MAX_TRACES: usize = 1024;
/// After so many calls in a row that had no trace, the report names what changes.
const MISSES: usize = 8;
/// The calls between two audits double up to this many.
const MAX_UNAUDITED: u64 = 1024;

pub struct Traces {
    known: LruCache<Key, Trace>,
    /// Why a function is called each time.
    pub refusals: HashMap<Function, String>,
    /// Each function's last call that had no trace, and how many such calls came in a row.
    misses: HashMap<Function, (Key, usize)>,
    /// Each may be the first to use some parameters.
    pub called: HashSet<Function>,
    /// Whether a function has changed running statistics.
    pub has_statistics: bool,
    /// Whether the model has tensors that can change without its being mapped, as those statistics can.
    pub has_cells: bool,
}

pub struct Trace {
    pub recording: Arc<Recording>,
    pub results: Results,
    /// With the present one.
    pub calls: u64,
}

/// How a function's results are made of a recording's.
#[derive(PartialEq)]
pub struct Results {
    pub tensors: Vec<Place>,
    pub words: Vec<u64>,
    /// For each of the model's tensors, its new value if it has one. It is empty if none has.
    pub statistics: Vec<Option<Place>>,
}

/// The number of one of a recording's results, and the autodiff that it gets.
pub type Place = (usize, Option<GradientCheckpointingStrategy>);

impl Trace {
    pub fn is_due_for_audit(&self) -> bool {
        self.calls.is_power_of_two() || self.calls.is_multiple_of(MAX_UNAUDITED)
    }
}

impl Default for Traces {
    fn default() -> Self {
        let (refusals, misses, called, has_statistics, has_cells) = Default::default();
        Self { known: LruCache::unbounded(), refusals, misses, called, has_statistics, has_cells }
    }
}

impl Traces {
    /// Counts a call, and returns its trace.
    pub fn call(&mut self, key: &Key) -> Option<&Trace> {
        if let Some(trace) = self.known.get_mut(key) {
            trace.calls += 1;
            self.misses.remove(&key.function);
            return Some(trace);
        }
        let last = self.misses.remove(&key.function);
        if let Some((last, MISSES..)) = &last
            && last != key
        {
            let (what, how) = key.change(last);
            TOTALS.lock().add(Topic::Retraced, &what, 1, || how);
        }
        self.misses.insert(key.function, (key.clone(), last.map_or(1, |(_, misses)| misses + 1)));
        None
    }

    pub fn get(&self, key: &Key) -> Option<&Trace> {
        self.known.peek(key)
    }

    pub fn add(&mut self, key: Key, trace: Trace) {
        self.has_statistics |= !trace.results.statistics.is_empty();
        self.known.put(key, trace);
        let mut bytes: usize = self.known.iter().map(|(_, trace)| trace.recording.bytes()).sum();
        while (bytes > MAX_BYTES || self.known.len() > MAX_TRACES) && self.known.len() > 1 {
            bytes -= self.known.pop_lru().map_or(0, |(_, trace)| trace.recording.bytes());
        }
    }

    pub fn refuse(&mut self, function: Function, reason: String) {
        let keys = self.known.iter().map(|(key, _)| key).filter(|key| key.function == function);
        Vec::from_iter(keys.cloned()).iter().for_each(|key| _ = self.known.pop(key));
        self.refusals.insert(function, reason);
    }
}
