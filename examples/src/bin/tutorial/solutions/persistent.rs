//! An answer to the exercise of `persistent`.

use crate::watched::Ring;
use cubecl::prelude::*;

#[cube]
pub fn produce(ring: &Ring, tiles: usize, steps: usize) {
    let mut count = 0usize;
    for tile in range_stepped(CUBE_POS_X as usize, tiles, CUBE_COUNT_X as usize) {
        for step in 0..steps {
            let (slot, lap) = (count % 3, count / 3);
            if lap > 0 {
                ring.wait_until_empty(slot, (lap - 1) % 2);
            }
            ring.expect_bytes(slot);
            ring.copy(tile * steps + step, slot);
            count += 1;
        }
    }
}
