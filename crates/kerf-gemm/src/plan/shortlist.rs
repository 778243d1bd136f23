//! Planning a product quickly, from the tilings that were best at nearby sizes.
//!
//! A full search prices about a thousand plans, which is too slow for a loop whose sizes change on every step. A shortlist
//! only narrows the search, so each plan is still built for the real problem.

use super::{MainLoop, Plan, Tiling};
use crate::{error::Error, gemm::Gemm, kernel::hopper::Pairing};
use kerf_core::{Device, global::WIDEST_ACCESS};
use kerf_layout::MatrixCoord;
use lru::LruCache;
use std::{
    hash::{DefaultHasher, Hash, Hasher},
    num::NonZeroUsize,
};

/// The tilings of a shortlist, and the shortlists that are kept.
const LENGTH: usize = 5;
const LISTS: NonZeroUsize = NonZeroUsize::new(4096).unwrap();
/// Sizes are near if they agree in this many leading bits.
const NEAR_BITS: u32 = 3;

/// A tiling without its problem. The other main loops have few tilings, so they count as one each.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Form {
    Hopper { is_swapped: bool, block: MatrixCoord, pairing: Pairing },
    Other(MainLoop),
}

/// The forms that a search may take.
#[derive(Clone, Copy)]
pub(crate) enum Forms<'a> {
    All,
    Only(&'a [Form]),
}

/// The shortlists of one device.
#[derive(Debug)]
pub struct Shortlists(pub(crate) LruCache<u64, Vec<Form>>);

impl Default for Shortlists {
    fn default() -> Self {
        Self(LruCache::sparse(LISTS))
    }
}

impl Forms<'_> {
    pub fn any(self, is_it: impl Fn(&Form) -> bool) -> bool {
        if let Self::Only(forms) = self { forms.iter().any(is_it) } else { true }
    }

    pub fn has(self, form: Form) -> bool {
        self.any(|other| *other == form)
    }
}

impl Plan {
    pub(crate) fn form(&self) -> Form {
        match &self.tiling {
            Tiling::Hopper(tiling) => Form::Hopper {
                is_swapped: self.problem.is_swapped,
                block: tiling.block,
                pairing: tiling.pairing,
            },
            _ => Form::Other(self.main_loop()),
        }
    }
}

impl Gemm {
    /// Like [`Self::plan`], but it searches in full only for the first of the products of about its size.
    #[doc(hidden)]
    pub fn plan_near(&self, device: &Device, shortlists: &mut Shortlists) -> Result<Plan, Error> {
        let mut hasher = DefaultHasher::new();
        self.hash_kind(&mut hasher);
        self.a.shape().iter().chain(self.b.shape()).for_each(|&size| near(size).hash(&mut hasher));
        let key = hasher.finish();
        let known = shortlists
            .0
            .get(&key)
            .and_then(|forms| self.ranked_among(device, Forms::Only(forms)).ok()?.next());
        if let Some(plan) = known {
            return Ok(plan);
        }
        // Waves make the best tile change with the size, so the list has different tiles.
        let mut best = Vec::<Plan>::new();
        for plan in self.ranked(device)? {
            if best.iter().all(|other| other.main_loop() != plan.main_loop() || other.tile() != plan.tile()) {
                best.push(plan);
            }
            if best.len() == LENGTH {
                break;
            }
        }
        shortlists.0.put(key, best.iter().map(Plan::form).collect());
        Ok(best.swap_remove(0))
    }

    /// Hashes what decides its kernel, besides its sizes.
    pub(crate) fn hash_kind(&self, hasher: &mut impl Hasher) {
        (&self.epilogue, self.f32_policy, self.sums_batches, self.input_buffers()).hash(hasher);
        for (_, layout) in self.tensors() {
            let kind =
                |stride: usize| (stride.min(2), stride.is_multiple_of(WIDEST_ACCESS / layout.dtype().size()));
            layout.dtype().hash(hasher);
            layout.strides().iter().for_each(|&stride| kind(stride).hash(hasher));
        }
    }
}

/// The least size that is near `size`.
pub(crate) fn near(size: usize) -> usize {
    let dropped = (usize::BITS - size.leading_zeros()).saturating_sub(NEAR_BITS);
    size >> dropped << dropped
}
