//! A plan in words. The profiler takes and stores its name, so the words of a name never change.

use super::{Plan, Split, offer::Tiling};
use crate::kernel::hopper::Pairing;
use kerf_core::{Side, arch::Math, global::WIDEST_ACCESS};
use std::fmt::{self, Write};

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let [rows, columns, depth] = self.tile();
        write!(f, "{} {rows}x{columns}x{depth}", self.main_loop())?;
        let math = match &self.tiling {
            Tiling::Simt(_) | Tiling::Vector(..) | Tiling::Depthwise(..) | Tiling::Quantized(_) => None,
            Tiling::TensorOp(tiling) => {
                if tiling.access_bytes != [WIDEST_ACCESS; 2] {
                    f.write_str(" narrow")?;
                }
                Some(tiling.math)
            }
            Tiling::Hopper(tiling) => {
                f.write_str(if self.problem.is_swapped { " swapped" } else { "" })?;
                f.write_str(match tiling.pairing {
                    Pairing::None => "",
                    Pairing::Multicast(Side::A) => " share-a",
                    Pairing::Multicast(Side::B) => " share-b",
                    Pairing::AlongK => " share-k",
                })?;
                Some(tiling.math)
            }
        };
        f.write_str(match math {
            Some(Math::Tf32) => " tf32",
            Some(Math::Bf16x3) => " planes",
            _ => "",
        })?;
        let (tiles, slices) = (self.distribution.split_tiles, self.distribution.slices);
        match self.split() {
            Split::None => {}
            Split::SplitK => write!(f, " split-k-{}", slices / tiles)?,
            Split::StreamK => f.write_str(" stream-k")?,
        }
        let mut packed = self.problem.operands.iter().filter(|operand| !operand.packs.is_empty());
        packed.try_for_each(|operand| write!(f, " pack-{}", operand.source.to_string().to_lowercase()))
    }
}

impl Plan {
    /// A few lines on how the problem is cut up and where the time is expected to go. The wording may change.
    pub fn explain(&self) -> String {
        let (problem, distribution, estimate) = (&self.problem, &self.distribution, &self.estimate);
        let mut text = format!("plan:      {self}, {} stages\n", self.stages());
        let mut line = |name: &str, value: fmt::Arguments| _ = writeln!(text, "{name:<11}{value}");
        line(
            "problem:",
            format_args!(
                "{} x {} x {} in {}, batch {:?}",
                problem.m,
                problem.n,
                problem.k,
                problem.dtype(),
                problem.batch
            ),
        );
        line(
            "tiles:",
            format_args!(
                "{} of {} steps on {} workers, the last {} split among {}",
                distribution.tiles(),
                distribution.steps,
                distribution.workers,
                distribution.split_tiles,
                distribution.slices
            ),
        );
        line("workspace:", format_args!("{} bytes", self.workspace_bytes()));
        let limit = if estimate.path >= estimate.memory { "its busiest worker" } else { "device memory" };
        line("estimate:", format_args!("{:.1} us, with the main kernel limited by {limit}", estimate.total));
        line(
            "",
            format_args!(
                "busiest worker {:.1}, device memory {:.1}, packing {:.1}, sum of partials {:.1}",
                estimate.path, estimate.memory, estimate.packing, estimate.reduction
            ),
        );
        if estimate.handicap > 0.0 {
            line(
                "handicap:",
                format_args!("{:.1} us, for compiling a kernel that is rarely used", estimate.handicap),
            );
        }
        text
    }
}
