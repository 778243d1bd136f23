//! What ran where, and why not.

use serde::Serialize;
use std::fmt;

/// What Kerf has done in this process. It prints as a short table.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Report {
    /// The matmuls that Burn recorded.
    pub matmuls: u64,
    /// Those that ran on Kerf's kernels.
    pub on_kerf: u64,
    /// The other operations that were computed inside those kernels. Views do not count.
    pub fused_ops: u64,
    /// What the kernels computed, the commonest first. Beyond 256 patterns, one entry counts the rest.
    pub patterns: Vec<Pattern>,
    /// Why matmuls ran on Burn's kernels, the commonest reason first, and bounded in the same way.
    pub fallbacks: Vec<Fallback>,
}

/// One combination of a matmul and the operations fused into it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Pattern {
    /// The operations, as Burn names them: `matmul + add + lower_equal_elem + mask_fill`.
    pub operations: String,
    /// How often it ran.
    pub count: u64,
}

/// One reason for matmuls to run on Burn's kernels.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Fallback {
    /// The reason, in words.
    pub reason: String,
    /// How many matmuls it applied to.
    pub count: u64,
    /// The shapes and types of the first.
    pub first: String,
}

/// What Kerf has done so far.
///
/// Burn runs operations lazily, and each thread has its own queue. Read a tensor or call `device.sync()` on
/// that thread first, or its last matmuls may be missing, or recorded but not yet run.
pub fn report() -> Report {
    crate::fuser::report()
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(
            f,
            "Kerf ran {} of {} matmuls, with {} other operations fused in",
            self.on_kerf, self.matmuls, self.fused_ops
        )?;
        for Pattern { operations, count } in &self.patterns {
            write!(f, "\n{count:>10}  {operations}")?;
        }
        for Fallback { reason, count, first } in &self.fallbacks {
            write!(f, "\n{count:>10}  left to Burn, because {reason} (first: {first})")?;
        }
        let ran = self.on_kerf + self.fallbacks.iter().map(|fallback| fallback.count).sum::<u64>();
        if ran < self.matmuls {
            write!(f, "\n{:>10}  recorded by Burn, but not run so far", self.matmuls - ran)?;
        }
        Ok(())
    }
}
