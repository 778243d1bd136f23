//! `scripts/run tutorial persistent --exercise` checks this.

use crate::watched::Ring;
use cubecl::prelude::*;

/// The producer of a persistent block, which is one of `CUBE_COUNT_X`. `ring` has three stages. It is as in the last
/// exercise, but its `copy` takes `tile * steps + step`.
#[cube]
pub fn produce(ring: &Ring, tiles: usize, steps: usize) {
    for step in 0..steps {
        ring.expect_bytes(step % 3);
        ring.copy(CUBE_POS_X as usize * steps + step, step % 3);
    }
}
