//! The gradient of an embedding: for each row of a table, the sum of the rows of values whose index names it.

use crate::{
    kernel::row_sums::{MatrixLaunch, SHARERS, Sorting, SortingLaunch, Summing, SummingLaunch, sort, sum},
    problem::Tensor,
};
use cubecl::server::Handle;
use kerf_core::{
    DType, Device,
    global::BufferLaunch,
    host::{decode, encode, epsilon},
    launch::{Buffers, HostBuffers, Kernel, MAX_BLOCKS, Planned, Queue, Sizes},
};
use std::ops::Range;

const THREADS: usize = 256;
/// Sorting takes time quadratic in this.
const MAX_INDICES: usize = 1 << 19;
/// The comparisons that one launch gives each multiprocessor. Windows resets a GPU whose launch takes 2 s.
const MAX_COMPARISONS: usize = 1 << 26;

/// `table[r, c]` is the sum of `values[i, c]` over all `i` with `indices[i] == r`. Any other index adds nothing.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub struct RowSums {
    pub count: usize,
    pub rows: usize,
    pub columns: usize,
    /// `[count]`, `[count, columns]` and `[rows, columns]`.
    pub indices: Tensor,
    pub values: Tensor,
    pub table: Tensor,
    pub device: Device,
}

impl RowSums {
    /// Whether these sizes are within the limits.
    pub fn takes(count: usize, rows: usize, columns: usize) -> bool {
        (1..=MAX_INDICES).contains(&count) && (1..i32::MAX as usize).contains(&rows) && columns > 0
    }

    /// The indices that each launch of the sort places. Each is compared with all the others.
    pub(crate) fn sorting_launches(&self) -> impl Iterator<Item = Range<usize>> {
        let each = (MAX_COMPARISONS / self.count).max(1).saturating_mul(self.device.multiprocessors);
        (0..self.count).step_by(each).map(move |start| start..self.count.min(start.saturating_add(each)))
    }
}

impl Planned for RowSums {
    fn sizes(&self) -> Sizes {
        let inputs = [self.indices.bytes, self.values.bytes][..].into();
        Sizes { inputs, outputs: [self.table.bytes][..].into(), scalars: 0 }
    }

    /// It adds in f32 and in the kernel's order.
    fn on_host(&self, buffers: &HostBuffers) -> Vec<Vec<u8>> {
        let (indices, values) = (buffers.inputs[0], buffers.inputs[1]);
        let mut sums = vec![0f32; self.rows * self.columns];
        for item in 0..self.count {
            let row = decode(self.indices.dtype, indices, self.indices.index(&[item]));
            for column in (0..self.columns).filter(|_| (0.0..self.rows as f64).contains(&row)) {
                let value = decode(self.values.dtype, values, self.values.index(&[item, column]));
                sums[row as usize * self.columns + column] += value as f32;
            }
        }
        let mut table = vec![0xff; self.table.bytes];
        for (element, &sum) in sums.iter().enumerate() {
            let at = self.table.index(&[element / self.columns, element % self.columns]);
            encode(self.table.dtype, &mut table, at, sum.into());
        }
        vec![table]
    }

    fn verify(&self, buffers: &HostBuffers) -> Result<(), String> {
        let (expected, found) = (&self.on_host(buffers)[0], buffers.outputs[0]);
        for at in (0..self.rows).flat_map(|row| (0..self.columns).map(move |column| [row, column])) {
            let [expected, found] =
                [&expected[..], found].map(|table| decode(self.table.dtype, table, self.table.index(&at)));
            // A device may flush subnormal terms, and WGSL may round to f16 in either direction.
            let allowed =
                epsilon(self.table.dtype) * expected.abs() + f64::from(f32::MIN_POSITIVE) * self.count as f64;
            if found != expected
                && !((found - expected).abs() <= allowed || (found.is_nan() && expected.is_nan()))
            {
                return Err(format!("the sum of rows at {at:?} is {found}, but should be {expected}"));
            }
        }
        Ok(())
    }

    fn enqueue(&self, queue: &mut Queue, Buffers { inputs, outputs, .. }: &Buffers) {
        let (indices, values, table, threads) =
            (inputs[0], inputs[1], outputs[0], self.device.block_threads(THREADS));
        let bind = |tensor: &Tensor, handle: &Handle, writable| MatrixLaunch {
            buffer: BufferLaunch { handle: handle.clone(), dtype: tensor.dtype, width: 1, writable },
            offset: tensor.offset,
            row_stride: tensor.strides[0],
            column_stride: tensor.strides.get(1).copied().unwrap_or(0),
        };
        let bytes = 2 * self.count * size_of::<u32>();
        let (workspace, pairs) = (
            queue.workspace(bytes),
            Tensor { dtype: DType::U32, offset: 0, strides: [2, 1][..].into(), bytes },
        );
        let is_huge = [&self.indices, &self.values, &self.table]
            .iter()
            .any(|tensor| tensor.bytes / tensor.dtype.size() > i32::MAX as usize);
        let (count, rows, columns, groups) = (self.count, self.rows, self.columns, threads / SHARERS);

        for Range { start, end } in self.sorting_launches() {
            let (indices, sorted) = (bind(&self.indices, indices, false), bind(&pairs, &workspace, true));
            let sorting = SortingLaunch { indices, sorted, count, rows, start, end };
            let kernel = Kernel::<Sorting, _>::new("kerf_sort_indices", threads, sort::expand, threads);
            queue.launch(kernel, (end - start).div_ceil(groups).min(MAX_BLOCKS), is_huge, sorting);
        }
        let (values, table) = (bind(&self.values, values, false), bind(&self.table, table, true));
        let summing =
            SummingLaunch { sorted: bind(&pairs, &workspace, false), values, table, count, rows, columns };
        let kernel = Kernel::<Summing, _>::new("kerf_row_sums", threads, sum::expand, threads);
        queue.launch(kernel, rows.div_ceil(groups).min(MAX_BLOCKS), is_huge, summing);
    }
}
