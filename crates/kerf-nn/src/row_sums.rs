//! The gradient of an embedding: for each row of a table, the sum of the rows of values whose index names it.

use crate::{
    error::Error,
    kernel::row_sums::{MatrixLaunch, SHARERS, Sort, SortingLaunch, Sum, SummingLaunch},
    launch::holds,
    problem::Tensor,
};
use cubecl::{prelude::*, server::Handle};
use kerf_core::{
    DType, Device,
    global::BufferLaunch,
    host::{decode, encode},
    launch::{MAX_BLOCKS, Queue},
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
}

impl RowSums {
    /// Whether these sizes are within the limits.
    pub fn takes(count: usize, rows: usize, columns: usize) -> bool {
        (1..=MAX_INDICES).contains(&count) && (1..i32::MAX as usize).contains(&rows) && columns > 0
    }

    /// Queues it on `client`. Unless it `has_run` there, this waits to hear that it was queued.
    ///
    /// # Errors
    ///
    /// The sizes or buffers do not fit, or the device could not compile a kernel or find memory.
    pub fn launch(&self, client: &Client, buffers: [&Handle; 3], has_run: bool) -> Result<(), Error> {
        let shapes = [&[self.count][..], &[self.count, self.columns], &[self.rows, self.columns]];
        let fits = |((tensor, shape), handle): ((&Tensor, &[usize]), &Handle)| {
            tensor.strides.len() == shape.len()
                && tensor.has_room(shape, 0)
                && holds(client, handle, tensor.bytes)
        };
        if !Self::takes(self.count, self.rows, self.columns)
            || !self.tensors().into_iter().zip(shapes).zip(buffers).all(fits)
        {
            return Err(Error::Buffers);
        }
        let device = Device::of(client);
        let threads = device.block_threads(THREADS);
        if threads < SHARERS {
            return Err(Error::Limit { what: "threads in a block", value: SHARERS, limit: threads });
        }
        if has_run {
            self.enqueue(&mut Queue::Device(client), &device, buffers);
            return Ok(());
        }
        Queue::checked(client, &buffers[..2], &buffers[2..], |queue| self.enqueue(queue, &device, buffers))
            .map_err(Error::Launch)
    }

    /// Its kernels, for a compiler. Any client will do, and nothing runs.
    pub fn kernels(&self, client: &Client) -> Vec<Box<dyn CubeKernel>> {
        Queue::kernels(client, |queue| {
            let handles = self.tensors().map(|tensor| queue.workspace(tensor.bytes));
            self.enqueue(queue, &Device::of(client), handles.each_ref());
        })
    }

    /// The table's buffer, given those of the indices and the values. It adds in f32 and in the kernel's order.
    pub fn table_on_host(&self, indices: &[u8], values: &[u8]) -> Vec<u8> {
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
        table
    }

    /// Checks every element of a finished launch's table.
    ///
    /// # Errors
    ///
    /// One is wrong, with both values.
    pub fn check(&self, [indices, values, found]: [&[u8]; 3]) -> Result<(), String> {
        let expected = self.table_on_host(indices, values);
        for at in (0..self.rows).flat_map(|row| (0..self.columns).map(move |column| [row, column])) {
            let [expected, found] =
                [&expected[..], found].map(|table| decode(self.table.dtype, table, self.table.index(&at)));
            // A device may flush subnormal terms, and WGSL may round to f16 in either direction.
            let allowed = kerf_core::host::epsilon(self.table.dtype) * expected.abs()
                + f64::from(f32::MIN_POSITIVE) * self.count as f64;
            if found != expected
                && !((found - expected).abs() <= allowed || (found.is_nan() && expected.is_nan()))
            {
                return Err(format!("the sum of rows at {at:?} is {found}, but should be {expected}"));
            }
        }
        Ok(())
    }

    fn tensors(&self) -> [&Tensor; 3] {
        [&self.indices, &self.values, &self.table]
    }

    /// The indices that each launch of the sort places. Each is compared with all the others.
    pub(crate) fn sorting_launches(&self, device: &Device) -> impl Iterator<Item = Range<usize>> {
        let each = (MAX_COMPARISONS / self.count).max(1).saturating_mul(device.multiprocessors);
        (0..self.count).step_by(each).map(move |start| start..self.count.min(start.saturating_add(each)))
    }

    fn enqueue(&self, queue: &mut Queue, device: &Device, [indices, values, table]: [&Handle; 3]) {
        let threads = device.block_threads(THREADS);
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
        let is_huge =
            self.tensors().iter().any(|tensor| tensor.bytes / tensor.dtype.size() > i32::MAX as usize);
        let (count, rows, columns, groups) = (self.count, self.rows, self.columns, threads / SHARERS);

        for Range { start, end } in self.sorting_launches(device) {
            let sorting = SortingLaunch {
                indices: bind(&self.indices, indices, false),
                sorted: bind(&pairs, &workspace, true),
                count,
                rows,
                start,
                end,
            };
            queue.launch(Sort { threads }, (end - start).div_ceil(groups).min(MAX_BLOCKS), is_huge, sorting);
        }
        let summing = SummingLaunch {
            sorted: bind(&pairs, &workspace, false),
            values: bind(&self.values, values, false),
            table: bind(&self.table, table, true),
            count,
            rows,
            columns,
        };
        queue.launch(Sum { threads }, rows.div_ceil(groups).min(MAX_BLOCKS), is_huge, summing);
    }
}
