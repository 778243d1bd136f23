//! What a run of a program does, in numbers.

use std::collections::BTreeMap;

#[derive(Clone, Debug, Default)]
pub struct Counters {
    /// The matmuls that need no external work.
    pub matmuls: u64,
    /// Other operations that are computed inside GEMMs.
    pub fused_ops: u64,
    /// Launches of GEMMs, by what they compute.
    pub patterns: BTreeMap<String, u64>,
    /// Kernels by kind and name: how many run, and how many of the caller's operations they compute.
    pub kernels: BTreeMap<(Kind, String), [u64; 2]>,
    /// Operations that need no kernel.
    pub removed: u64,
    /// External work, by name.
    pub external: BTreeMap<String, u64>,
    /// Attention that stores its scores, by reason.
    pub stored_attention: BTreeMap<String, Fallback>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Gemm,
    Rows,
    Pointwise,
    Embedding,
    Attention,
    Convolution,
}

/// The operations that one reason applies to.
#[derive(Clone, Debug, Default)]
pub struct Fallback {
    pub count: u64,
    /// The shapes and types of the first.
    pub first: String,
}
