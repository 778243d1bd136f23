//! A *map* of the masks and the bias, which a kernel of its own makes before the passes.
//!
//! For each square *grain* of scores it has two flags. All masks together also become one bit for each score, once in
//! rows of queries and once in rows of keys. So a pass reads few words, whatever the masks' types and strides are.

use super::element::element;
use cubecl::prelude::*;
use kerf_core::{
    global::{Buffer, Global},
    launch::Kernel,
};
use kerf_layout::{AlignedArray, Coord, MatrixCoord, RowMajor};

pub const GRAIN: usize = 64;
pub const WORD: usize = 32;
/// The words of a grain's bits in one order. The kernel has a thread for each.
pub const WORDS: usize = GRAIN * GRAIN / WORD;
/// With no such bound, the assembler spills registers to fit twice as many blocks on a multiprocessor.
const RESIDENT: usize = 8;

/// A grain has a score that is not closed.
pub const HAS_OPEN: u32 = 1;
/// A grain has a score that a mask or the bias changes.
pub const HAS_CHANGED: u32 = 2;

/// A score is *closed* if a mask fills it with at most the first, or if its bias is at most the second.
const CLOSED_FILL: f32 = -9000.0;
const CLOSED_BIAS: f32 = -5e8;
/// Closed scores have no weight in f32 unless the row's largest is below this. Such a row is *exposed* to them.
pub const EXPOSED: f32 = CLOSED_FILL + 200.0;

/// One matrix's flags come first, then its bits by queries, and then those by keys.
#[derive(CubeType, CubeLaunch)]
pub struct Map {
    pub words: Buffer,
    pub batch_strides: Coord<3>,
    /// Along the queries and the keys. If all queries are alike, one row of grains stands for them.
    pub grains: MatrixCoord,
}

#[cube]
impl Map {
    /// The flags of the grain that has the score `at`.
    pub fn flags(&self, batch: Coord<3>, at: MatrixCoord) -> u32 {
        self.word(self.flags_index(batch, at))
    }

    /// The word that has the bit `at`. It is set if the score is masked.
    pub fn bits(&self, batch: Coord<3>, at: MatrixCoord, #[comptime] is_transposed: bool) -> u32 {
        self.word(self.bits_index(batch, at, is_transposed))
    }

    fn flags_index(&self, batch: Coord<3>, at: MatrixCoord) -> usize {
        let row = min(at.row() / GRAIN, self.grains.row() - 1);
        let column = min(at.column() / GRAIN, self.grains.column() - 1);
        batch.dot(self.batch_strides) + row * self.grains.column() + column
    }

    fn bits_index(&self, batch: Coord<3>, at: MatrixCoord, #[comptime] is_transposed: bool) -> usize {
        let grains = if is_transposed {
            MatrixCoord::new(self.grains.column(), self.grains.row())
        } else {
            self.grains
        };
        let first = batch.dot(self.batch_strides)
            + self.grains.count() * comptime![1 + usize::from(is_transposed) * WORDS];
        let pitch = grains.column() * comptime![GRAIN / WORD];
        first + min(at.row(), grains.row() * GRAIN - 1) * pitch + min(at.column() / WORD, pitch - 1)
    }

    fn word(&self, index: usize) -> u32 {
        let words = self.words.tensor::<u32, Const<1>, RowMajor>(0usize, RowMajor::new(0usize));
        words.vector(index).extract(0usize)
    }

    fn set(&self, index: usize, word: u32) {
        let mut words = self.words.tensor::<u32, Const<1>, RowMajor>(0usize, RowMajor::new(0usize));
        words.write::<Const<1>>(index, 1usize, AlignedArray::<u32, Const<1>>::new(word));
    }
}

#[derive(CubeType, CubeLaunch)]
pub struct Mapping {
    pub masks: Sequence<Global>,
    /// None or one.
    pub bias: Sequence<Global>,
    /// The batches of each mask, and then those of the bias.
    pub periods: Sequence<usize>,
    pub map: Map,
    /// The heads, queries and keys that can differ, and the grains of all matrices.
    pub heads: usize,
    pub extent: MatrixCoord,
    pub count: usize,
    pub fill: f32,
    /// A key is masked if it is further than this after its query.
    pub lead: i32,
    #[cube(comptime)]
    pub has_masks: bool,
    #[cube(comptime)]
    pub masks_hide_bias: bool,
}

#[cube]
fn make_map(mapping: &Mapping) {
    let mut words = Shared::<[u32]>::new_slice(WORDS);
    let mut flags = Shared::<[u32]>::new_slice(comptime![WORDS + WORDS / WORD]);
    let (map, thread) = (&mapping.map, UNIT_POS_X as usize);
    let (line, half) = (thread % GRAIN, thread / GRAIN * WORD);
    for grain in range_stepped(CUBE_POS_X as usize, mapping.count, CUBE_COUNT_X as usize) {
        let matrix = grain / map.grains.count();
        let batch = Coord::<3>::new(0, matrix / mapping.heads, matrix % mapping.heads);
        let query = grain % map.grains.count() / map.grains.column() * GRAIN;
        let key = grain % map.grains.column() * GRAIN;

        // Neighbouring threads take neighbouring keys, so the words by keys come first.
        let (mut word, mut found) = mapping.survey(batch, query + half, key + line, 1usize);
        if mapping.extent.row() == 1 {
            word *= 0xFFFF_FFFFu32;
        } else {
            let (all, of_all) = mapping.survey(batch, query + half, key + line, WORD);
            word = all;
            found = of_all;
        }
        words[thread] = word;
        flags[thread] = found;
        sync_cube();
        let mut turned = 0u32;
        let mut joined = 0u32;
        for bit in 0..WORD {
            let other = line / WORD * GRAIN + half + bit;
            turned |= ((words[other] >> (line % WORD) as u32) & 1) << bit as u32;
            joined |= flags[other];
        }
        if comptime![mapping.has_masks] {
            map.set(map.bits_index(batch, MatrixCoord::new(key + line, query + half), true), word);
            map.set(map.bits_index(batch, MatrixCoord::new(query + line, key + half), false), turned);
        }
        if thread % WORD == 0 {
            flags[WORDS + thread / WORD] = joined;
        }
        sync_cube();
        if thread == 0 {
            let all = flags[WORDS] | flags[WORDS + 1] | flags[WORDS + 2] | flags[WORDS + 3];
            map.set(map.flags_index(batch, MatrixCoord::new(query, key)), all);
        }
    }
}

#[cube]
impl Mapping {
    /// The bits and the flags of one key for `count` queries. Past an edge, the last score repeats.
    fn survey(
        &self,
        batch: Coord<3>,
        first_query: usize,
        key: usize,
        #[comptime] count: usize,
    ) -> (u32, u32) {
        let mut word = 0u32;
        let mut flags = 0u32;
        for bit in 0..count {
            let at = MatrixCoord::new(
                min(first_query + bit, self.extent.row() - 1),
                min(key, self.extent.column() - 1),
            );
            let mut is_masked = at.column() as i32 > at.row() as i32 + self.lead;
            #[unroll]
            for mask in 0..self.masks.len() {
                is_masked = is_masked || element(&self.masks[mask], self.matrix_in(batch, mask), at) != 0.0;
            }
            let bias = if comptime![self.bias.len() > 0] {
                element(&self.bias[0usize], self.matrix_in(batch, comptime![self.masks.len()]), at)
            } else {
                0.0f32.runtime()
            };
            let filled = if comptime![self.masks_hide_bias] { self.fill } else { self.fill + bias };
            let is_closed = select(is_masked, filled <= CLOSED_FILL, bias <= CLOSED_BIAS);
            word |= u32::cast_from(is_masked) << bit as u32;
            flags |= select(is_closed, 0u32, HAS_OPEN) | select(!is_masked && bias == 0.0, 0u32, HAS_CHANGED);
        }
        (word, flags)
    }

    fn matrix_in(&self, batch: Coord<3>, #[comptime] tensor: usize) -> Coord<3> {
        Coord::<3>::new(0, batch[1usize] % self.periods[tensor], batch[2usize])
    }
}

pub fn kernel() -> Kernel<Mapping, ()> {
    let kernel =
        Kernel::new("kerf_attention_map", WORDS, |scope, mapping, ()| make_map::expand(scope, mapping), ());
    Kernel { resident_blocks: RESIDENT, ..kernel }
}
