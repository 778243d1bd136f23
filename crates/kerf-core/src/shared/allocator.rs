//! The one owner of a block's shared memory and named barriers.

/// A swizzled tile starts at a multiple of this many bytes.
pub const TILE_ALIGNMENT: usize = 1024;
pub const MBARRIER_BYTES: usize = 8;
/// A block has this many named barriers. The first is `sync_cube`'s.
const NAMED_BARRIERS: usize = 16;

#[derive(Clone, Copy, Debug, Default)]
pub struct Allocator {
    bytes: usize,
    barriers: usize,
}

/// Equal ranges of shared memory, end to end. It does not hold their number, so a kernel that is compiled for it can
/// take that as an argument.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Slots {
    pub offset: usize,
    pub bytes: usize,
}

/// Consecutive named barriers, at each of which `threads` threads meet.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct NamedBarriers {
    pub(super) first: usize,
    pub(super) threads: usize,
}

impl Allocator {
    /// `count` slots of `bytes` each, from the next multiple of `alignment` on.
    pub fn slots(&mut self, count: usize, bytes: usize, alignment: usize) -> Slots {
        let offset = self.bytes.next_multiple_of(alignment);
        self.bytes = offset + count * bytes;
        Slots { offset, bytes }
    }

    pub fn mbarriers(&mut self, count: usize) -> Slots {
        self.slots(count, MBARRIER_BYTES, MBARRIER_BYTES)
    }

    pub fn named_barriers(&mut self, count: usize, threads: usize) -> NamedBarriers {
        let first = self.barriers + 1;
        self.barriers += count;
        assert!(self.barriers < NAMED_BARRIERS, "a block has only {NAMED_BARRIERS} named barriers");
        NamedBarriers { first, threads }
    }

    /// The shared memory that has been given out.
    pub fn bytes(&self) -> usize {
        self.bytes
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slots_are_aligned_and_apart() {
        let mut allocator = Allocator::default();
        let offsets = [allocator.mbarriers(3), allocator.slots(2, 100, 16), allocator.slots(3, 2048, 1024)];
        assert_eq!((offsets.map(|slots| slots.offset), allocator.bytes()), ([0, 32, 1024], 7168));
    }

    #[test]
    #[should_panic(expected = "only 16 named barriers")]
    fn named_barriers_run_out() {
        let mut allocator = Allocator::default();
        assert_eq!([2, 13].map(|count| allocator.named_barriers(count, 32).first), [1, 3]);
        allocator.named_barriers(1, 32);
    }
}
