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
    /// The convolutions of every kind that Burn recorded. The gradients of an input and of a weight count too.
    pub convolutions: u64,
    /// The `attention` calls that Burn recorded whole. One that it records as matmuls counts among those.
    pub attention_calls: u64,
    /// Why those convolutions and `attention` calls ran on Burn's kernels, the commonest reason first.
    pub other_fallbacks: Vec<Fallback>,
    /// Kerf's kernels that were compiled. Some are compiled ahead, and may never run.
    pub kernels_compiled: u64,
    /// Those that came from Kerf's disk cache.
    pub kernels_loaded: u64,
    /// How long launches waited for them, in milliseconds.
    pub kernel_wait_ms: u64,
    /// What kept Kerf from compiling as it should, such as a cache that cannot be written.
    pub notes: Vec<String>,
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

/// One reason for operations to run on Burn's kernels.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Fallback {
    /// The reason, in words.
    pub reason: String,
    /// How many operations it applied to.
    pub count: u64,
    /// The shapes and types of the first.
    pub first: String,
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
        write_fallbacks(f, &self.fallbacks)?;
        let ran = self.on_kerf + self.fallbacks.iter().map(|fallback| fallback.count).sum::<u64>();
        if ran < self.matmuls {
            write!(f, "\n{:>10}  recorded by Burn, but not run so far", self.matmuls - ran)?;
        }
        if !self.other_fallbacks.is_empty() {
            let (convolutions, calls) = (self.convolutions, self.attention_calls);
            write!(f, "\nBurn ran {convolutions} convolutions and {calls} attention calls")?;
        }
        write_fallbacks(f, &self.other_fallbacks)?;
        let (compiled, loaded) = (self.kernels_compiled, self.kernels_loaded);
        if compiled + loaded > 0 {
            let seconds = self.kernel_wait_ms as f64 / 1000.0;
            write!(
                f,
                "\nKerf compiled {compiled} kernels and loaded {loaded}, for which launches waited {seconds:.1} s"
            )?;
        }
        self.notes.iter().try_for_each(|note| write!(f, "\nNote: {note}"))
    }
}

fn write_fallbacks(f: &mut fmt::Formatter, fallbacks: &[Fallback]) -> fmt::Result {
    fallbacks.iter().try_for_each(|Fallback { reason, count, first }| {
        write!(f, "\n{count:>10}  left to Burn, because {reason} (first: {first})")
    })
}
