//! The Hopper GEMM with persistent blocks, stores by TMA, and clusters.

use super::{
    hopper::{
        B_START, COLUMNS, CONSUMER_WARPS, DEPTH, EMPTY, FULL, PANEL_BYTES, ROWS, STAGE_BYTES, STAGES, copy,
        mapped, multiply, tile_of,
    },
    tensor_cores::{Atom, Pair, store_atom, swizzled},
};
use crate::problem::Problem;
use cubecl::prelude::*;
use kerf_core::{arch::ptx, global::Mapped, shared::SharedMemory, warpgroup::WarpgroupAccumulator};
use kerf_layout::{Coord, PitchLinearCoord};

/// The rows of tiles in a band. The chapter on scheduling says why.
const BAND: usize = 8;

// ANCHOR: walk
/// A block's way through C.
#[derive(CubeType)]
struct Walk {
    /// The tiles of a cluster, down and across C, and the steps of each.
    rows: usize,
    columns: usize,
    steps: usize,
    /// The blocks of a cluster: 1 or 2.
    #[cube(comptime)]
    blocks: usize,
}

#[cube]
impl Walk {
    /// The number of this block's first tile, and how far on the next one is.
    fn first_and_stride(&self) -> (usize, usize) {
        (CUBE_POS_X as usize / self.blocks, CUBE_COUNT_X as usize / self.blocks)
    }

    /// This block's place in its cluster.
    fn rank(&self) -> usize {
        CUBE_POS_X as usize % self.blocks
    }

    /// The top and the left of this block's part of tile number `tile`.
    fn corner(&self, tile: usize) -> (usize, usize) {
        let (row, column) = tile_of(tile, self.rows, self.columns, BAND);
        ((row * self.blocks + self.rank()) * ROWS, column * COLUMNS)
    }
}
// ANCHOR_END: walk

// ANCHOR: produce
/// Waits until the consumers are done with the stage that came a lap before number `count`.
#[cube]
fn wait_until_empty(count: usize, memory: SharedMemory) {
    if count >= STAGES {
        ptx::mbarrier_wait(memory.at(EMPTY + 8 * (count % STAGES)), (count / STAGES - 1) % 2);
    }
}

#[cube]
fn produce(a: &Mapped, b: &Mapped, walk: &Walk, memory: SharedMemory) {
    let (first, stride) = walk.first_and_stride();
    let mut count = 0usize;
    for tile in range_stepped(first, walk.rows * walk.columns, stride) {
        let (top, left) = walk.corner(tile);
        for step in 0..walk.steps {
            let slot = count % STAGES;
            let (stage, full) = (memory.at(slot * STAGE_BYTES), memory.at(FULL + 8 * slot));
            wait_until_empty(count, memory);
            ptx::mbarrier_expect(full, STAGE_BYTES);
            copy(a, top, step * DEPTH, stage, full, false);
            // ANCHOR: multicast
            #[unroll]
            for own in 0..comptime![4 / walk.blocks] {
                let panel = own * walk.blocks + walk.rank();
                let to = stage + B_START + panel * PANEL_BYTES;
                copy(b, step * DEPTH, left + 64 * panel, to, full, comptime![walk.blocks == 2]);
            }
            // ANCHOR_END: multicast
            count += 1;
        }
    }
    // The block must not end while another may still arrive at its barriers.
    for more in 0..STAGES {
        wait_until_empty(count + more, memory);
    }
}
// ANCHOR_END: produce

// ANCHOR: release
/// Tells the producer of each block that this warp is done with stage number `count`.
#[cube]
fn release(count: usize, walk: &Walk, memory: SharedMemory) {
    let lane = UNIT_POS_X as usize % 32;
    if lane < walk.blocks {
        ptx::mbarrier_arrive(ptx::in_block(memory.at(EMPTY + 8 * (count % STAGES)), lane));
    }
}
// ANCHOR_END: release

// ANCHOR: store
/// After the barriers, each warp has two buffers of 16 lines. A swizzled box starts at a multiple of 1,024 bytes.
const BUFFERS: usize = FULL + 1024;
const BUFFER_BYTES: usize = 16 * 128;

/// A lane's two sums in the upper (0) or lower (1) half of an atom, as one word.
#[cube]
fn word(sums: Atom, #[comptime] half: usize) -> u32 {
    let mut pair = Vector::<f32, Const<2>>::new(sums.extract(2 * half));
    pair.insert(1usize, sums.extract(2 * half + 1));
    u32::reinterpret(Pair::cast_from(pair))
}

/// Stores this warp's 16 rows, which start at `top` and `left`, a panel of 64 columns at a time.
#[cube]
fn store_by_tma(sums: &WarpgroupAccumulator, c: &Mapped, top: usize, left: usize, memory: SharedMemory) {
    let (warp, lane) = (UNIT_POS_X as usize / 32, UNIT_POS_X as usize % 32);
    #[unroll]
    for panel in 0..COLUMNS / 64 {
        let buffer = memory.at(BUFFERS + (2 * warp + panel % 2) * BUFFER_BYTES);
        ptx::wait_for_store_sources(1usize); // TMA has read what this buffer held before.
        sync_plane();
        #[unroll]
        for pair in 0..4usize {
            let mut words = Vector::<u32, Const<4>>::empty();
            #[unroll]
            for index in 0..4usize {
                words.insert(index, word(sums.atom::<f32>(8 * panel + 2 * pair + index / 2), index % 2));
            }
            ptx::store_matrices(buffer + swizzled(lane % 16, 2 * pair + lane / 16), words, false);
        }
        ptx::fence_for_tma();
        sync_plane();
        if lane == 0 {
            ptx::tma_store(
                &c.map,
                Coord::<3>::new(0, 0, 0),
                PitchLinearCoord::new(left + 64 * panel, top),
                buffer,
            );
            ptx::commit_stores();
        }
    }
}
// ANCHOR_END: store

// ANCHOR: kernel
/// What is compiled into the kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Variant {
    pub stores_by_tma: bool,
    pub blocks: usize,
}

#[cube(launch_unchecked, cluster_dim = CubeDim::new_1d(variant.blocks as u32))]
fn persistent(
    a: &Mapped,
    b: &Mapped,
    mapped_c: &Mapped,
    c: &mut [Pair],
    m: usize,
    n: usize,
    k: usize,
    #[comptime] variant: Variant,
) {
    let memory = SharedMemory::declare(BUFFERS + 2 * CONSUMER_WARPS * BUFFER_BYTES);
    let sums = WarpgroupAccumulator::declare("sums", COLUMNS);
    let height = comptime![variant.blocks * ROWS];
    let walk = Walk {
        rows: (m + height - 1) / height,
        columns: (n + COLUMNS - 1) / COLUMNS,
        steps: (k + DEPTH - 1) / DEPTH,
        blocks: comptime![variant.blocks],
    };
    if UNIT_POS_X == 0 {
        for slot in 0..STAGES {
            ptx::mbarrier_init(memory.at(FULL + 8 * slot), 1usize);
            ptx::mbarrier_init(memory.at(EMPTY + 8 * slot), comptime![variant.blocks * CONSUMER_WARPS]);
        }
        ptx::fence_mbarrier_init();
    }
    sync_cube();
    ptx::cluster_arrive();
    ptx::cluster_wait();

    let warp = UNIT_POS_X as usize / 32;
    if warp < CONSUMER_WARPS {
        let (first, stride) = walk.first_and_stride();
        let mut count = 0usize;
        sums.clear();
        for tile in range_stepped(first, walk.rows * walk.columns, stride) {
            for step in 0..walk.steps {
                ptx::mbarrier_wait(memory.at(FULL + 8 * (count % STAGES)), count / STAGES % 2);
                multiply(&sums, memory.at(count % STAGES * STAGE_BYTES), step);
                ptx::wgmma_wait(1usize);
                if step > 0 {
                    release(count - 1, &walk, memory);
                }
                count += 1;
            }
            ptx::wgmma_wait(0usize);
            release(count - 1, &walk, memory);

            let (top, left) = walk.corner(tile);
            if variant.stores_by_tma {
                store_by_tma(&sums, mapped_c, top + 16 * warp, left, memory);
            } else {
                #[unroll]
                for atom in 0..COLUMNS / 8 {
                    store_atom(sums.atom::<f32>(atom), c, top + 16 * warp, left + 8 * atom, m, n);
                }
            }
        }
        ptx::wait_for_store_sources(0usize); // Shared memory must outlast the stores.
    } else if UNIT_POS_X % 32 == 0 {
        produce(a, b, &walk, memory);
    }
}

pub fn launch(problem: &Problem, multiprocessors: usize, variant: Variant) {
    let Problem { client, sizes: [m, n, k], a, b, c, .. } = problem;
    let blocks = CubeCount::Static((multiprocessors / variant.blocks * variant.blocks) as u32, 1, 1);
    let threads = CubeDim::new_1d(32 * (CONSUMER_WARPS as u32 + 1));
    let (a, b, mapped_c) = (mapped(a, ROWS, false), mapped(b, DEPTH, false), mapped(c, 16, true));
    // SAFETY: TMA stays inside A, B and C, and the threads write only within M and N.
    unsafe {
        persistent::launch_unchecked(
            client,
            blocks,
            threads,
            a,
            b,
            mapped_c,
            c.argument(),
            *m,
            *n,
            *k,
            variant,
        )
    }
}
// ANCHOR_END: kernel
