//! One pass of a stable radix sort, whose digits are as many as a block's threads.
//!
//! Each block has a *span* of the keys. The first kernel counts the digits of each span. From those counts, the second knows
//! where each digit of its span starts, and moves the keys there a *tile* of one for each thread at a time.
//! A few keys take one kernel, which gives each key its rank.

use super::tensor::{Strided, place_below};
use cubecl::prelude::*;
use kerf_core::expr::Number;

const WORD: usize = 32;
/// The counts that a thread has in flight.
const IN_FLIGHT: usize = 16;
pub const RANKERS: usize = 32;

#[derive(CubeType, CubeLaunch)]
pub struct Pass {
    /// The keys, and after the first pass a second row with the place that each came from.
    pub from: Strided,
    /// A row for each block, and a column for each digit.
    pub counts: Strided,
    pub count: usize,
    pub limit: usize,
    pub span: usize,
    pub shift: u32,
    #[cube(comptime)]
    pub is_first: bool,
}

#[derive(CubeType, CubeLaunch)]
pub struct Moving {
    pub pass: Pass,
    pub to: Strided,
}

#[derive(CubeType, CubeLaunch)]
pub struct Ranking {
    pub from: Strided,
    pub to: Strided,
    pub count: usize,
    pub limit: usize,
}

#[cube]
pub fn count_digits(pass: &Pass, #[comptime] threads: usize) {
    let counts = Shared::<[Atomic<u32>]>::new_slice(threads);
    let (thread, first) = (UNIT_POS_X as usize, CUBE_POS_X as usize * pass.span);
    counts[thread].store(0u32);
    sync_cube();
    for item in range_stepped(first + thread, min(first + pass.span, pass.count), threads) {
        counts[pass.digit(pass.key(item), threads)].fetch_add(1u32);
    }
    sync_cube();
    pass.counts.write_one::<u32>(CUBE_POS_X as usize * threads + thread, counts[thread].load());
}

#[cube]
pub fn move_keys(moving: &Moving, #[comptime] threads: usize) {
    let (pass, words) = (&moving.pass, comptime![threads / WORD]);
    let (thread, first) = (UNIT_POS_X as usize, CUBE_POS_X as usize * pass.span);
    // For each digit: where its next key goes, and a bit for each thread of the tile that has it.
    let mut next = Shared::<[u32]>::new_slice(threads);
    let holders = Shared::<[Atomic<u32>]>::new_slice(comptime![words * threads]);

    let (total, before) = pass.totals(threads);
    next[thread] = total;
    sync_cube();
    let mut start = before;
    for digit in 0..thread {
        start += next[digit];
    }
    sync_cube();

    for tile in range_stepped(first, min(first + pass.span, pass.count), threads) {
        next[thread] = start;
        #[unroll]
        for word in 0..words {
            holders[word * threads + thread].store(0u32);
        }
        let (item, is_inside) = (min(tile + thread, pass.count - 1), tile + thread < pass.count);
        let (key, origin) = (pass.key(item), pass.origin(item));
        let (digit, bit) = (pass.digit(key, threads), 1u32 << (thread % WORD) as u32);
        sync_cube();
        if is_inside {
            holders[thread / WORD * threads + digit].fetch_or(bit);
        }
        sync_cube();
        let mut place = next[digit];
        #[unroll]
        for word in 0..words {
            let earlier =
                select(word < thread / WORD, u32::MAX, select(word == thread / WORD, bit - 1, 0u32));
            place += (holders[word * threads + digit].load() & earlier).count_ones();
            start += holders[word * threads + thread].load().count_ones();
        }
        if is_inside {
            moving.to.write_one::<u32>(place as usize, key);
            moving.to.write_one::<u32>(pass.count + place as usize, origin);
        }
        sync_cube();
    }
}

/// A key's place is the number of keys that go before it. [`RANKERS`] threads count those together.
#[cube]
pub fn rank_keys(ranking: &Ranking, #[comptime] threads: usize) {
    let (count, thread, keys) = (ranking.count, UNIT_POS_X as usize, comptime![threads / RANKERS]);
    let (item, ranker) = (CUBE_POS_X as usize * keys + thread / RANKERS, thread % RANKERS);
    let own = key_below(&ranking.from, min(item, count - 1), ranking.limit);
    let mut before = 0u32;
    for first in range_stepped(ranker, count, comptime![RANKERS * IN_FLIGHT]) {
        #[unroll]
        for ahead in 0..IN_FLIGHT {
            let at = first + ahead * RANKERS;
            let other = key_below(&ranking.from, min(at, count - 1), ranking.limit);
            before += u32::cast_from(select(at < item, other <= own, other < own && at < count));
        }
    }
    let mut counts = Shared::<[u32]>::new_slice(threads);
    counts[thread] = before;
    sync_cube();
    if item < count && ranker == 0 {
        #[unroll]
        for other in 1..RANKERS {
            before += counts[thread + other];
        }
        ranking.to.write_one::<u32>(before as usize, own);
        ranking.to.write_one::<u32>(count + before as usize, item as u32);
    }
}

/// A key out of range becomes the limit.
#[cube]
fn key_below(keys: &Strided, item: usize, limit: usize) -> u32 {
    let arithmetic = comptime![keys.buffer.dtype.accumulator()];
    let define!(A) = comptime![arithmetic.element()];
    let key = keys.read_one::<A>(keys.offset + item * keys.column_strides[0usize]);
    let (place, is_inside) = place_below(Number::new::<A>(key, arithmetic), limit);
    select(is_inside, place, limit) as u32
}

#[cube]
impl Pass {
    fn key(&self, item: usize) -> u32 {
        key_below(&self.from, item, self.limit)
    }

    fn origin(&self, item: usize) -> u32 {
        if comptime![self.is_first] { item as u32 } else { self.from.read_one::<u32>(self.count + item) }
    }

    fn digit(&self, key: u32, #[comptime] threads: usize) -> usize {
        (key >> self.shift) as usize % threads
    }

    /// How often this thread's digit comes in all spans, and in those before this block's.
    fn totals(&self, #[comptime] threads: usize) -> (u32, u32) {
        let blocks = CUBE_COUNT_X as usize;
        let mut total = 0u32;
        let mut before = 0u32;
        for first in range_stepped(0usize, blocks, IN_FLIGHT) {
            #[unroll]
            for ahead in 0..IN_FLIGHT {
                let block = first + ahead;
                let count =
                    self.counts.read_one::<u32>(min(block, blocks - 1) * threads + UNIT_POS_X as usize);
                total += select(block < blocks, count, 0u32);
                before += select(block < CUBE_POS_X as usize, count, 0u32);
            }
        }
        (total, before)
    }
}
