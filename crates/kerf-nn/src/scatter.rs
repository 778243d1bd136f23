//! Combining lines of terms with the rows of a table that their indices name.

use crate::{
    error::Error,
    kernel::scatter::{CHUNK_BITS, Code, Runs, RunsLaunch, scatter},
    plan::access_width,
    problem::Reduction,
    reference::{Elementwise, reduce},
    sort::words,
    tensor::Tensor,
};
use cubecl::server::Handle;
use kerf_core::{
    DType, Device,
    expr::Expected,
    host::decode,
    launch::{Buffers, HostBuffers, Kernel, MAX_BLOCKS, Planned, Queue, Sizes},
    warp::LANES,
};

const THREADS: usize = 256;
/// A row walks this many chunks of the highest level in less time than another launch takes.
const FEW_CHUNKS: usize = 64;
/// Groups grow past a warp until each multiprocessor has this many threads.
const BUSY_THREADS: usize = 2048;

/// Its inputs are the output of a [`Sort`](crate::Sort) of the indices, the terms, and the initial table if there is one.
/// An index outside the table changes nothing.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub struct Scatter {
    /// The table's matrices, the rows of each, and the length of a row. The terms have `count` rows in each matrix.
    pub shape: [usize; 3],
    pub count: usize,
    /// With `None`, the last term takes the row's place.
    pub reduction: Option<Reduction>,
    pub arithmetic: DType,
    pub terms: Tensor,
    /// Without it, the table starts as zeros.
    pub initial: Option<Tensor>,
    pub table: Tensor,
    pub device: Device,
}

impl Scatter {
    /// # Errors
    ///
    /// A tensor does not fit its buffer, or the device cannot index it.
    pub fn checked(self) -> Result<Self, Error> {
        let tables_fit = self.initial.iter().chain([&self.table]).all(|table| table.fits(&self.shape));
        match () {
            () if !tables_fit || !self.terms.fits(&self.with_rows(self.count)) => Err(Error::Strides),
            () if self.is_huge() && !self.device.has_wide_indices => Err(Error::NarrowIndices),
            () => Ok(self),
        }
    }

    fn with_rows(&self, rows: usize) -> [usize; 3] {
        [self.shape[0], rows, self.shape[2]]
    }

    /// A group may have twice the threads that a line needs, and the sorted list has two words for each term.
    fn is_huge(&self) -> bool {
        let most = self.with_rows(self.count.max(self.shape[1])).into_iter().fold(2, usize::saturating_mul);
        most > i32::MAX as usize || self.initial.iter().chain([&self.terms, &self.table]).any(Tensor::is_huge)
    }

    /// The chunks of each level.
    pub(crate) fn levels(&self) -> Vec<usize> {
        let above =
            |&parts: &usize| (parts > FEW_CHUNKS && self.reduction.is_some()).then_some(parts >> CHUNK_BITS);
        std::iter::successors(above(&self.count), above).collect()
    }

    fn expected<'a>(&'a self, inputs: &'a [&[u8]]) -> Elementwise<'a, impl Fn(&[usize]) -> Expected> {
        let word = |place: usize| decode(DType::U32, inputs[0], place) as usize;
        let keys = Vec::from_iter((0..self.count).map(word));
        let element = |tensor: &Tensor, input: usize, at: &[usize]| {
            Expected::decode(tensor.dtype, self.arithmetic, inputs[input], tensor.index(at))
        };
        Elementwise(&self.table, &self.shape, move |at: &[usize]| {
            let zero = Expected::of(self.arithmetic, (0.0, 0.0));
            let initial = self.initial.as_ref().map_or(zero, |initial| element(initial, 2, at));
            let run = keys.partition_point(|&key| key < at[1])..keys.partition_point(|&key| key <= at[1]);
            let mut terms =
                run.map(|place| element(&self.terms, 1, &[at[0], word(self.count + place), at[2]]));
            match self.reduction {
                Some(reduction) => reduce(reduction, [initial].into_iter().chain(terms)),
                None => terms.next_back().unwrap_or(initial),
            }
        })
    }
}

impl Planned for Scatter {
    fn sizes(&self) -> Sizes {
        let sorted = words(2 * self.count);
        let inputs =
            [&sorted, &self.terms].into_iter().chain(&self.initial).map(|input| input.bytes).collect();
        Sizes { inputs, outputs: [self.table.bytes][..].into(), scalars: 0 }
    }

    fn enqueue(&self, queue: &mut Queue, Buffers { inputs, outputs, .. }: &Buffers) {
        let Self { shape: [matrices, rows, line], count, reduction, arithmetic, .. } = *self;
        let (threads, width) =
            (self.device.block_threads(THREADS), access_width(&self.device, self.terms.dtype, line));
        let bind = |tensor: &Tensor, rows: usize, handle: &Handle, writable| {
            tensor.bind(handle, 2, tensor.vector_width(&self.with_rows(rows), width, 0), writable)
        };
        let levels = self.levels();
        let chunks = levels.iter().sum::<usize>();
        let totals = Tensor::workspace(arithmetic, &self.with_rows(chunks.max(1)));
        let workspace = (chunks > 0).then(|| queue.workspace(totals.bytes));
        for (below, &lines) in levels.iter().chain([&rows]).enumerate() {
            let (is_last, all_lines) = (below == levels.len(), matrices * lines);
            let busy = (self.device.multiprocessors * BUSY_THREADS).div_ceil(all_lines);
            let group = line.div_ceil(width).min(busy.max(LANES)).next_power_of_two();
            let initial = self.initial.iter().filter(|_| is_last);
            let runs = RunsLaunch {
                sorted: words(2 * count).bind(inputs[0], 0, 1, false),
                terms: bind(&self.terms, count, inputs[1], false),
                totals: workspace
                    .iter()
                    .map(|workspace| bind(&totals, chunks, workspace, !is_last))
                    .collect(),
                initial: initial.map(|initial| bind(initial, rows, inputs[2], false)).collect(),
                table: is_last.then(|| bind(&self.table, rows, outputs[0], true)).into_iter().collect(),
                level: levels.len().min(below + 1),
                count,
                lines,
                all_lines,
                line,
                group_bits: group.ilog2() as usize,
            };
            let (name, code) = (
                if is_last { "kerf_scatter" } else { "kerf_scatter_chunks" },
                Code { threads, width, arithmetic, reduction },
            );
            let blocks = (all_lines * group).div_ceil(threads).min(MAX_BLOCKS);
            queue.launch(
                Kernel::<Runs, _>::new(name, threads, scatter::expand, code),
                blocks,
                self.is_huge(),
                runs,
            );
        }
    }

    fn on_host(&self, buffers: &HostBuffers) -> Vec<Vec<u8>> {
        self.expected(buffers.inputs).outputs(buffers.outputs[0])
    }

    fn verify(&self, buffers: &HostBuffers) -> Result<(), String> {
        self.expected(buffers.inputs).check("scatter", buffers.outputs[0])
    }
}
