//! Which accesses of a tile each thread makes.

use crate::PitchLinearCoord;
use cubecl::prelude::*;

/// Deals the accesses of a tile out to threads. It is plain data, given to kernels at compile time.
///
/// A thread's access number `i` starts at `origin(thread) + displacement(i)`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ThreadMap {
    tile: PitchLinearCoord,
    /// How the threads stand, side by side and line by line.
    threads: PitchLinearCoord,
    elements_per_access: usize,
}

impl ThreadMap {
    /// Neighbouring threads make neighbouring accesses along a line, so that global accesses coalesce.
    ///
    /// Returns `None` unless the tile divides evenly among the threads.
    pub fn stripmined(tile: PitchLinearCoord, threads: usize, elements_per_access: usize) -> Option<Self> {
        let across = tile.contiguous().checked_div(elements_per_access)?.min(threads);
        let map = Self {
            tile,
            threads: PitchLinearCoord::new(across, threads.checked_div(across)?),
            elements_per_access,
        };
        let even = map.threads.count() == threads
            && map.iterations().count() > 0
            && map.iterations() * map.delta() == tile;
        even.then_some(map)
    }

    /// The extent of the tile.
    pub fn tile(&self) -> PitchLinearCoord {
        self.tile
    }

    /// The length of one access.
    pub fn elements_per_access(&self) -> usize {
        self.elements_per_access
    }

    /// The distance between a thread's consecutive accesses, along each rank.
    pub fn delta(&self) -> PitchLinearCoord {
        self.threads * PitchLinearCoord::new(self.elements_per_access, 1)
    }

    /// How many accesses a thread makes along each rank.
    pub fn iterations(&self) -> PitchLinearCoord {
        self.tile / self.delta()
    }

    /// How many accesses a thread makes in all.
    pub fn accesses(&self) -> usize {
        self.iterations().count()
    }

    /// Where a thread's access number `index` starts, relative to its first.
    pub fn displacement(&self, index: usize) -> PitchLinearCoord {
        let across = self.iterations().contiguous();
        PitchLinearCoord::new(index % across, index / across) * self.delta()
    }

    /// Where the first access of `thread` starts.
    pub fn origin(&self, thread: usize) -> PitchLinearCoord {
        first_access(thread, self.threads.contiguous(), self.elements_per_access)
    }

    #[doc(hidden)]
    pub fn __expand_origin_method(
        &self,
        scope: &Scope,
        thread: NativeExpand<usize>,
    ) -> <PitchLinearCoord as CubeType>::ExpandType {
        first_access::expand(scope, thread, self.threads.contiguous(), self.elements_per_access)
    }
}

#[cube]
fn first_access(thread: usize, #[comptime] across: usize, #[comptime] width: usize) -> PitchLinearCoord {
    PitchLinearCoord::new(thread % across * width, thread / across)
}
