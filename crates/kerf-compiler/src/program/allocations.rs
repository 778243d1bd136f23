//! The allocations of one call.
//!
//! An allocation takes CubeCL time in proportion to those that are alive, which makes it most of a small launch's cost.
//! So small buffers share one.

use super::steps::{BufferId, Program};
use crate::{ir::Sizes, target::Target};
use smallvec::{SmallVec, smallvec};
use std::collections::BTreeMap;

/// A buffer of up to this many bytes may share an allocation.
pub(crate) const SMALL: usize = 256 << 10;
/// The most bytes of a shared allocation.
const MAX_SHARED: usize = 2 << 20;
/// A result keeps its whole allocation alive, so it shares that only with results of its size, and at most this many.
const MAX_KEPT: usize = 16;

pub struct Allocation {
    pub bytes: usize,
    /// Each buffer, with its offset.
    pub parts: SmallVec<[(BufferId, usize); 1]>,
}

impl Program {
    /// What is allocated before each step: its own outputs, and perhaps those of later steps.
    pub fn allocations(&self, sizes: &Sizes, target: &Target) -> Vec<Vec<Allocation>> {
        let (mut all, mut open) = (Vec::<Vec<Allocation>>::with_capacity(self.steps.len()), BTreeMap::new());
        for (index, step) in self.steps.iter().enumerate() {
            all.push(Vec::new());
            for &buffer in &step.allocated {
                let (bytes, is_private) =
                    (sizes.of(self.buffers[buffer].bytes), self.buffers[buffer].is_private);
                let may_share =
                    (1..=SMALL).contains(&bytes) && (is_private || self.results_share_allocations);
                let (alignment, kind) =
                    (target.shares_allocations.filter(|_| may_share), (!is_private).then_some(bytes));
                let fits = |&&(step, place): &&(usize, usize)| {
                    let Allocation { bytes: taken, parts } = &all[step][place];
                    taken + bytes <= MAX_SHARED && (is_private || parts.len() < MAX_KEPT)
                };
                if let Some((alignment, &(step, place))) = alignment.zip(open.get(&kind).filter(fits)) {
                    let allocation = &mut all[step][place];
                    let offset = allocation.bytes.next_multiple_of(alignment);
                    allocation.parts.push((buffer, offset));
                    allocation.bytes = offset + bytes;
                } else {
                    open.extend(alignment.map(|_| (kind, (index, all[index].len()))));
                    all[index].push(Allocation { bytes, parts: smallvec![(buffer, 0)] });
                }
            }
        }
        all
    }
}
