//! The two kernels that sum rows by their indices.
//!
//! The first sorts the indices, by counting those that come before each. The second finds each table row's run of them,
//! and adds it up in f32. So no two threads write one element, and each sum takes the values in their order.

use cubecl::prelude::*;
use kerf_core::global::Buffer;
use kerf_layout::{AlignedArray, RowMajor};

/// The threads that share one index, or one row of the table.
pub const SHARERS: usize = 32;
/// The columns that a thread has in flight.
const COLUMNS: usize = 8;

#[derive(CubeType, CubeLaunch)]
pub struct Matrix {
    pub buffer: Buffer,
    pub offset: usize,
    pub row_stride: usize,
    pub column_stride: usize,
}

#[derive(CubeType, CubeLaunch)]
pub struct Sorting {
    pub indices: Matrix,
    /// Each row has a row of the table, and then one of the values.
    pub sorted: Matrix,
    pub count: usize,
    pub rows: usize,
    /// This launch places the indices from `start` up to `end`.
    pub start: usize,
    pub end: usize,
}

#[derive(CubeType, CubeLaunch)]
pub struct Summing {
    pub sorted: Matrix,
    pub values: Matrix,
    pub table: Matrix,
    pub count: usize,
    pub rows: usize,
    pub columns: usize,
}

#[cube]
pub fn sort(sorting: &Sorting, #[comptime] threads: usize) {
    let mut counts = Shared::<[u32]>::new_slice(threads);
    let (thread, groups) = (UNIT_POS_X as usize, comptime![threads / SHARERS]);
    let start = sorting.start + CUBE_POS_X as usize * groups;
    for first in range_stepped(start, sorting.end, CUBE_COUNT_X as usize * groups) {
        let item = first + thread / SHARERS;
        let own = sorting.row(min(item, sorting.count - 1));
        let mut before = 0u32;
        for other in range_stepped(thread % SHARERS, sorting.count, SHARERS) {
            let row = sorting.row(other);
            before += u32::cast_from(row < own || (row == own && other < item));
        }
        counts[thread] = before;
        sync_cube();
        if thread % SHARERS == 0 && item < sorting.end {
            for sharer in 1..SHARERS {
                before += counts[thread + sharer];
            }
            sorting.sorted.write::<u32>(before as usize, 0usize, own);
            sorting.sorted.write::<u32>(before as usize, 1usize, item as u32);
        }
        sync_cube();
    }
}

#[cube]
pub fn sum(summing: &Summing, #[comptime] threads: usize) {
    let (thread, groups) = (UNIT_POS_X as usize, comptime![threads / SHARERS]);
    let first_row = CUBE_POS_X as usize * groups + thread / SHARERS;
    for row in range_stepped(first_row, summing.rows, CUBE_COUNT_X as usize * groups) {
        let (start, end) = (summing.run_start(row), summing.run_start(row + 1));
        for first in range_stepped(thread % SHARERS, summing.columns, comptime![SHARERS * COLUMNS]) {
            let mut sums = Array::<f32>::new(COLUMNS);
            #[unroll]
            for slot in 0..COLUMNS {
                sums[slot] = 0.0;
            }
            for place in start..end {
                let item = summing.sorted.read::<u32>(place, 1usize) as usize;
                #[unroll]
                for slot in 0..COLUMNS {
                    sums[slot] +=
                        summing.values.read::<f32>(item, min(first + slot * SHARERS, summing.columns - 1));
                }
            }
            #[unroll]
            for slot in 0..COLUMNS {
                if first + slot * SHARERS < summing.columns {
                    summing.table.write::<f32>(row, first + slot * SHARERS, sums[slot]);
                }
            }
        }
    }
}

#[cube]
impl Sorting {
    /// The row that an index names. One outside the table counts as the row after the last.
    fn row(&self, item: usize) -> u32 {
        let define!(T) = comptime![self.indices.buffer.dtype.element()];
        let index = self.indices.read::<T>(item, 0usize);
        let row = u32::cast_from(index);
        let is_inside = row < self.rows as u32 && T::cast_from(row) == index;
        select(is_inside, row, self.rows as u32)
    }
}

#[cube]
impl Summing {
    /// How many indices are below `row`.
    fn run_start(&self, row: usize) -> usize {
        let mut low = 0usize;
        let mut high = self.count;
        while low < high {
            let middle = (low + high) / 2;
            if (self.sorted.read::<u32>(middle, 0usize) as usize) < row {
                low = middle + 1;
            } else {
                high = middle;
            }
        }
        low
    }
}

#[cube]
impl Matrix {
    fn read<V: Scalar>(&self, row: usize, column: usize) -> V {
        let define!(T) = comptime![self.buffer.dtype.element()];
        let memory = self.buffer.tensor::<T, Const<1>, RowMajor>(0usize, RowMajor::new(0usize));
        V::cast_from(memory.vector(self.place(row, column)).extract(0usize))
    }

    fn write<V: Scalar>(&self, row: usize, column: usize, value: V) {
        let define!(T) = comptime![self.buffer.dtype.element()];
        let mut memory = self.buffer.tensor::<T, Const<1>, RowMajor>(0usize, RowMajor::new(0usize));
        memory.write::<Const<1>>(
            self.place(row, column),
            1usize,
            AlignedArray::<T, Const<1>>::cast_from(value),
        );
    }

    fn place(&self, row: usize, column: usize) -> usize {
        self.offset + row * self.row_stride + column * self.column_stride
    }
}
