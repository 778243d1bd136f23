//! What has run, in numbers. Their size is bounded, however many shapes pass.

use std::collections::BTreeMap;

/// The most names that a topic tells apart, and the name that counts all the others.
const MAX_NAMES: usize = 256;
const OTHERS: &str = "(others)";

/// The kinds of Kerf's kernels.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
#[non_exhaustive]
pub enum KernelKind {
    /// A matmul with its epilogue.
    Gemm,
    /// Element-wise work around reductions.
    Rows,
    /// Element-wise work.
    Pointwise,
    /// A scatter, such as the gradient of an embedding, or the sort of its indices.
    Embedding,
    /// Attention that does not store its scores, or its gradients.
    Attention,
    /// A convolution or one of its gradients, with its epilogue.
    Convolution,
    /// Running totals, such as `cumsum`.
    Scan,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Topic {
    /// Kernels, by what they compute.
    Kernels(KernelKind),
    /// Launches of GEMMs, by the operations that are fused into them.
    Patterns,
    /// The matmuls that need no external work, and all the operations that need no kernel.
    Matmuls,
    Removed,
    /// External work, by name.
    External,
    /// Attention that stores its scores, by reason.
    StoredAttention,
    /// The rest are the caller's: the products that it has seen, those that it ran itself, and steps that it has skipped.
    Recorded(KernelKind),
    MatmulFallbacks,
    OtherFallbacks,
    SkippedSteps,
    /// The programs that it has compiled, and why those for known operations were needed.
    Programs,
    Recompiled,
    /// The calls of functions that it replayed, those that it could not, and what kept making it trace them again.
    Replays,
    Unreplayed,
    Retraced,
    /// The replays that found their weights in place.
    PinnedReplays,
}

#[derive(Clone, Debug, Default)]
pub struct Count {
    pub count: u64,
    /// How many of the caller's operations they compute.
    pub operations: u64,
    /// The shapes and types of the first.
    pub first: String,
}

#[derive(Clone, Debug, Default)]
pub struct Counters(pub BTreeMap<Topic, BTreeMap<String, Count>>);

impl Counters {
    /// Adds to a count, and returns it.
    pub fn add(
        &mut self,
        topic: Topic,
        name: &str,
        count: u64,
        first: impl FnOnce() -> String,
    ) -> &mut Count {
        let names = self.0.entry(topic).or_default();
        let name = if names.len() < MAX_NAMES || names.contains_key(name) { name } else { OTHERS };
        if !names.contains_key(name) {
            names.insert(name.to_owned(), Count { first: first(), ..Count::default() });
        }
        let sum = names.get_mut(name).expect("it was just added");
        sum.count += count;
        sum
    }

    /// The sum of a topic's counts.
    pub fn total(&self, topic: Topic) -> u64 {
        self.0.get(&topic).map_or(0, |names| names.values().map(|each| each.count).sum())
    }

    pub fn merge(&mut self, other: &Self) {
        for (&topic, names) in &other.0 {
            for (name, Count { count, operations, first }) in names {
                self.add(topic, name, *count, || first.clone()).operations += operations;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_past_the_limit_are_counted_together() {
        let mut counters = Counters::default();
        (0..10_000)
            .chain([0])
            .for_each(|name| _ = counters.add(Topic::Patterns, &name.to_string(), 1, String::new));
        let names = &counters.0[&Topic::Patterns];
        assert_eq!((names.len(), names["0"].count), (MAX_NAMES + 1, 2));
        assert_eq!(names.values().map(|name| name.count).sum::<u64>(), 10_001);
    }
}
