//! A stable sort of integers, in time linear in their count.

use crate::{
    error::Error,
    kernel::sort::{
        Moving, MovingLaunch, Pass, PassLaunch, RANKERS, Ranking, RankingLaunch, count_digits, move_keys,
        rank_keys,
    },
    tensor::Tensor,
};
use kerf_core::{
    DType, Device, TensorLayout,
    expr::Expected,
    launch::{Buffers, HostBuffers, Kernel, Planned, Queue, Sizes},
};

const THREADS: usize = 256;
/// Each block reads the counts of all, so they are few.
const MAX_BLOCKS: usize = 256;
const MIN_SPAN: usize = 512;
/// Up to this many keys, comparing every pair takes little longer than the passes, and is one launch.
const MAX_RANKED: usize = 4096;

/// Its output is u32 of `[2, count]`: the keys in ascending order, and then the place that each came from. A key outside
/// `0..limit` becomes `limit`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Sort {
    keys: Tensor,
    count: usize,
    limit: usize,
    threads: usize,
}

impl Sort {
    /// The most keys, and the highest limit. A place and a key have 32 bits.
    pub const MAX: usize = u32::MAX as usize;

    /// # Errors
    ///
    /// A place or a key would not fit 32 bits, or the keys do not fit their buffer.
    pub fn new(keys: Tensor, count: usize, limit: usize, device: &Device) -> Result<Self, Error> {
        if count.max(limit) > Self::MAX {
            return Err(Error::Limit { what: "keys", value: count.max(limit), limit: Self::MAX });
        }
        let sort = Self { keys, count, limit, threads: device.block_threads(THREADS) };
        match () {
            () if !sort.keys.fits(&[count]) => Err(Error::Strides),
            () if sort.is_huge() && !device.has_wide_indices => Err(Error::NarrowIndices),
            () => Ok(sort),
        }
    }

    fn is_huge(&self) -> bool {
        self.keys.is_huge() || words(2 * self.count).is_huge()
    }
}

/// A dense line of u32.
pub(crate) fn words(count: usize) -> Tensor {
    let layout = TensorLayout::new(DType::U32, &[count]);
    Tensor::new(&layout, layout.buffer_bytes())
}

impl Planned for Sort {
    fn sizes(&self) -> Sizes {
        Sizes {
            inputs: [self.keys.bytes][..].into(),
            outputs: [words(2 * self.count).bytes][..].into(),
            scalars: 0,
        }
    }

    fn enqueue(&self, queue: &mut Queue, buffers: &Buffers) {
        let Self { count, limit, threads, .. } = *self;
        if count <= MAX_RANKED {
            let (from, to) = (
                self.keys.bind(buffers.inputs[0], 0, 1, false),
                words(2 * count).bind(buffers.outputs[0], 0, 1, true),
            );
            let kernel = Kernel::<Ranking, _>::new("kerf_sort_rank", threads, rank_keys::expand, threads);
            return queue.launch(
                kernel,
                count.div_ceil(threads / RANKERS),
                self.is_huge(),
                RankingLaunch { from, to, count, limit },
            );
        }
        let span = count.div_ceil(MAX_BLOCKS).max(MIN_SPAN).next_multiple_of(threads);
        let (blocks, passes) = (count.div_ceil(span), (limit.max(1).ilog2() + 1).div_ceil(threads.ilog2()));
        let (pairs, table) = (words(2 * count), words(blocks * threads));
        let (counts, spare) =
            (queue.workspace(table.bytes), (passes > 1).then(|| queue.workspace(pairs.bytes)));
        let (mut keys, mut from) = (&self.keys, buffers.inputs[0]);
        for number in 0..passes {
            // The passes take turns at two buffers, and the last has the output.
            let to = spare.as_ref().filter(|_| (passes - number) % 2 == 0).unwrap_or(buffers.outputs[0]);
            let pass = |writes_counts| PassLaunch {
                from: keys.bind(from, 0, 1, false),
                counts: table.bind(&counts, 0, 1, writes_counts),
                count,
                limit,
                span,
                shift: number * threads.ilog2(),
                is_first: number == 0,
            };
            let kernel = Kernel::<Pass, _>::new("kerf_sort_count", threads, count_digits::expand, threads);
            queue.launch(kernel, blocks, self.is_huge(), pass(true));
            let kernel = Kernel::<Moving, _>::new("kerf_sort_move", threads, move_keys::expand, threads);
            queue.launch(
                kernel,
                blocks,
                self.is_huge(),
                MovingLaunch { pass: pass(false), to: pairs.bind(to, 0, 1, true) },
            );
            (keys, from) = (&pairs, to);
        }
    }

    fn on_host(&self, buffers: &HostBuffers) -> Vec<Vec<u8>> {
        let dtype = self.keys.dtype;
        let key = |item: usize| {
            let (key, _) =
                Expected::decode(dtype, dtype, buffers.inputs[0], self.keys.index(&[item])).bounded();
            (
                if (0.0..self.limit as f64).contains(&key) { key as u32 } else { self.limit as u32 },
                item as u32,
            )
        };
        let mut pairs = Vec::from_iter((0..self.count).map(key));
        pairs.sort_unstable();
        let words = pairs.iter().map(|pair| pair.0).chain(pairs.iter().map(|pair| pair.1));
        vec![words.flat_map(u32::to_le_bytes).collect()]
    }

    fn verify(&self, buffers: &HostBuffers) -> Result<(), String> {
        let is_right = buffers.outputs[0].starts_with(&self.on_host(buffers)[0]);
        if is_right { Ok(()) } else { Err(format!("a sort of {} keys is out of order", self.count)) }
    }
}
