//! A plan in words. The profiler takes and stores its name, so the words of a name never change.

use super::{Plan, Split, cost::Estimate, offer::Tiling};
use crate::{kernel::hopper::Pairing, problem::Problem, schedule::Distribution};
use kerf_core::{Side, arch::Math, global::WIDEST_ACCESS};
use std::fmt;

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let [rows, columns, depth] = self.tile();
        write!(f, "{} {rows}x{columns}x{depth}", self.main_loop())?;
        let math = match &self.tiling {
            Tiling::Simt(_) | Tiling::Vector(..) | Tiling::Depthwise(..) | Tiling::Quantized(_) => None,
            Tiling::Halo(_) => {
                f.write_str(" halo")?;
                None
            }
            Tiling::MixedInput(tiling) => {
                f.write_str(if tiling.blocks > 1 { " share-a" } else { "" })?;
                None
            }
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
        let (Problem { m, n, k, batch, .. }, dtype, stages) =
            (&*self.problem, self.problem.dtype(), self.stages());
        let Distribution { steps, workers, split_tiles, slices, .. } = self.distribution;
        let Estimate { total, path, memory, packing, reduction, handicap } = self.estimate;
        let (tiles, workspace) = (self.distribution.tiles(), self.workspace_bytes());
        let limit = if path >= memory { "its busiest worker" } else { "device memory" };
        let text = format!(
            "plan:      {self}, {stages} stages\n\
             problem:   {m} x {n} x {k} in {dtype}, batch {batch:?}\n\
             tiles:     {tiles} of {steps} steps on {workers} workers, the last {split_tiles} split among {slices}\n\
             workspace: {workspace} bytes\n\
             estimate:  {total:.1} us, with the main kernel limited by {limit}\n           \
             busiest worker {path:.1}, device memory {memory:.1}, packing {packing:.1}, sum of partials {reduction:.1}\n"
        );
        let rare = format!("handicap:  {handicap:.1} us, for compiling a kernel that is rarely used\n");
        if handicap > 0.0 { text + &rare } else { text }
    }
}
