//! What ran where, and why not.

use kerf_compiler::program::KernelKind;
use serde::Serialize;
use std::fmt;

/// What Kerf has done in this process. It prints as a short table.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Report {
    /// The matmuls that Burn recorded.
    pub matmuls: u64,
    /// The matmuls that ran on Kerf's kernels.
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
    /// The kernels that came from Kerf's disk cache.
    pub kernels_loaded: u64,
    /// How long launches waited for them, in milliseconds.
    pub kernel_wait_ms: u64,
    /// What kept Kerf from compiling as it should, such as a cache that cannot be written.
    pub notes: Vec<String>,
    /// All of Kerf's kernels, by what they computed. Those with the most operations come first.
    pub kernels: Vec<Kernel>,
    /// The operations that needed no kernel: they changed nothing, repeated another, or had no reader.
    pub simplified_away: u64,
    /// The operations that ran on Burn's kernels, on the devices that Kerf compiles for. The commonest come first.
    pub left_to_burn: Vec<Operation>,
    /// Why attention stored its scores, though it is [fused](crate::Config::attention) where it can be.
    pub stored_attention: Vec<Fallback>,
    /// The optimizer steps that were skipped, because a gradient failed.
    pub skipped_steps: u64,
    /// The programs that were compiled. Each serves a run of operations at a class of sizes, so this soon stops growing.
    pub programs_compiled: u64,
    /// What changed where the same operations needed another program, the commonest first.
    pub recompiled: Vec<Change>,
    /// The calls of a [`Jit`](crate::Jit) that were replayed.
    pub replays: u64,
    /// Why other calls could not be. The first of each is given by its place in the source.
    pub unreplayed: Vec<Fallback>,
    /// What kept changing where a function was traced again and again.
    pub retraced: Vec<Change>,
}

/// Something that made Kerf compile the same operations again, or trace the same function.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Change {
    /// What changed, in words: `a length`.
    pub what: String,
    /// How many programs or traces that took.
    pub count: u64,
    /// How it changed the first time: `1 became 2`.
    pub first: String,
}

/// Kernels that computed the same kind of thing.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Kernel {
    /// Which of Kerf's kernels it is.
    pub kind: KernelKind,
    /// What it looks like, in words: `Linear + GELU`. The words may change between releases.
    pub name: String,
    /// How often one ran.
    pub count: u64,
    /// How many of Burn's operations they computed. Views do not count.
    pub operations: u64,
}

/// One of Burn's operations.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Operation {
    /// Burn's name for it, and its type: `Tan of f32`.
    pub name: String,
    /// How often it ran.
    pub count: u64,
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

/// One reason for operations to run on slower kernels.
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
        let convolutions = self.convolutions_on_kerf();
        match (self.matmuls, self.convolutions) {
            (0, 0) if !self.kernels.is_empty() => write!(f, "Kerf is in use, and Burn recorded no matmuls")?,
            (0, recorded @ 1..) => write!(f, "Kerf ran {convolutions} of {recorded} convolutions")?,
            (matmuls, recorded) => {
                let (ran, fused) = (self.on_kerf, self.fused_ops);
                write!(f, "Kerf ran {ran} of {matmuls} matmuls, with {fused} other operations fused in")?;
                if recorded > 0 {
                    write!(f, ", and {convolutions} of {recorded} convolutions")?;
                }
            }
        }
        write_fallbacks(f, &self.fallbacks)?;
        let ran = self.on_kerf + self.fallbacks.iter().map(|fallback| fallback.count).sum::<u64>();
        if ran < self.matmuls {
            write!(f, "\n{:>10}  recorded by Burn, but not run so far", self.matmuls - ran)?;
        }
        self.write_shares(f)?;
        if !self.other_fallbacks.is_empty() {
            let (convolutions, calls) = (self.convolutions, self.attention_calls);
            write!(f, "\nBurn recorded {convolutions} convolutions and {calls} attention calls")?;
        }
        write_fallbacks(f, &self.other_fallbacks)?;
        for Fallback { reason, count, first } in &self.stored_attention {
            write!(f, "\nAttention stored its scores {count} times, because {reason} (first: {first})")?;
        }
        if self.skipped_steps > 0 {
            write!(f, "\nKerf skipped {} optimizer steps, whose gradients had failed", self.skipped_steps)?;
        }
        if self.programs_compiled > 0 {
            write!(f, "\nKerf compiled {} programs", self.programs_compiled)?;
        }
        for Change { what, count, first } in &self.recompiled {
            write!(f, "\n{count:>10}  again, because {what} changed (first: {first})")?;
        }
        if self.replays > 0 || !self.unreplayed.is_empty() || !self.retraced.is_empty() {
            write!(f, "\nJit replayed {} calls", self.replays)?;
        }
        for Fallback { reason, count, first } in &self.unreplayed {
            write!(f, "\n{count:>10}  not replayed, because {reason} (first: {first})")?;
        }
        for Change { what, count, first } in &self.retraced {
            write!(f, "\n{count:>10}  traced again, because {what} keeps changing (first: {first})")?;
        }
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

impl Report {
    fn convolutions_on_kerf(&self) -> u64 {
        self.kernels
            .iter()
            .filter(|kernel| kernel.kind == KernelKind::Convolution)
            .map(|kernel| kernel.count)
            .sum()
    }

    fn write_shares(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let on_kerf = self.kernels.iter().map(|kernel| kernel.operations).sum::<u64>() + self.simplified_away;
        let all = on_kerf + self.left_to_burn.iter().map(|operation| operation.count).sum::<u64>();
        if all == 0 {
            return Ok(());
        }
        let share = |operations: u64| 100.0 * operations as f64 / all as f64;
        write!(f, "\nKerf took {:.1}% of {all} operations", share(on_kerf))?;
        for Kernel { kind, name, count, operations } in &self.kernels {
            write!(f, "\n{:>9.1}%  {kind}: {name}, in {count} kernels", share(*operations))?;
        }
        if self.simplified_away > 0 {
            write!(f, "\n{:>9.1}%  simplified away", share(self.simplified_away))?;
        }
        self.left_to_burn.iter().try_for_each(|Operation { name, count }| {
            write!(f, "\n{:>9.1}%  left to Burn: {name}, {count} times", share(*count))
        })
    }
}

fn write_fallbacks(f: &mut fmt::Formatter, fallbacks: &[Fallback]) -> fmt::Result {
    fallbacks.iter().try_for_each(|Fallback { reason, count, first }| {
        write!(f, "\n{count:>10}  left to Burn, because {reason} (first: {first})")
    })
}
