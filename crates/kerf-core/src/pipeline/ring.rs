//! A position in a ring of `mbarrier`s.

use cubecl::prelude::*;

#[derive(CubeType)]
pub struct Ring {
    pub slot: usize,
    /// Whether the laps so far are even or odd, which is what a wait on an `mbarrier` takes.
    pub parity: usize,
}

#[cube]
impl Ring {
    pub fn new() -> Ring {
        Ring { slot: 0usize, parity: 0usize }
    }

    pub fn advance(&mut self, slots: usize) {
        self.slot += 1;
        if self.slot == slots {
            self.slot = 0;
            self.parity ^= 1;
        }
    }

    pub fn skip(&mut self, count: usize, slots: usize) {
        let laps = (self.slot + count) / slots;
        self.slot = self.slot + count - laps * slots;
        self.parity ^= laps & 1;
    }
}
