//! Matrices on the host and on the device.

use anyhow::{Result, ensure};
use cubecl::{prelude::*, server::Handle};
use half::bf16;
use kerf_gemm::{DType, TensorLayout};
use rand::{RngExt, SeedableRng, rngs::StdRng};

/// Random values repeat after this many, which saves time and is no multiple of any size.
const PERIOD: usize = 1_000_003;

/// Small whole numbers, which sum exactly in any order.
pub fn whole_numbers(count: usize, seed: u64) -> Vec<f32> {
    drawn(count, seed, |random| random.random_range(-2i8..=2).into())
}

/// Values between -1 and 1. Those draw more power than whole numbers do, as a model's would.
pub fn fractions(count: usize, seed: u64) -> Vec<f32> {
    drawn(count, seed, |random| random.random_range(-1.0..1.0))
}

fn drawn(count: usize, seed: u64, draw: fn(&mut StdRng) -> f32) -> Vec<f32> {
    let mut random = StdRng::seed_from_u64(seed);
    let first: Vec<_> = (0..count.min(PERIOD)).map(|_| draw(&mut random)).collect();
    first.into_iter().cycle().take(count).collect()
}

pub type Values = fn(usize, u64) -> Vec<f32>;

/// Row-major, in f32 or bf16.
pub struct Matrix {
    pub layout: TensorLayout,
    pub handle: Handle,
    /// What it held at the start.
    pub values: Vec<f32>,
}

impl Matrix {
    pub fn new(client: &Client, dtype: DType, shape: &[usize], values: Values, seed: u64) -> Self {
        let values = values(shape.iter().product(), seed);
        let handle = if dtype == DType::BF16 {
            let rounded: Vec<_> = values.iter().copied().map(bf16::from_f32).collect();
            client.create_from_slice(bf16::as_bytes(&rounded))
        } else {
            client.create_from_slice(f32::as_bytes(&values))
        };
        Self { layout: TensorLayout::new(dtype, shape), handle, values }
    }

    /// All NaN, so that an element that is never written shows.
    pub fn unwritten(client: &Client, dtype: DType, shape: &[usize]) -> Self {
        Self::new(client, dtype, shape, |count, _| vec![f32::NAN; count], 0)
    }

    /// What a kernel takes for a slice.
    pub fn argument(&self) -> BufferArg {
        // SAFETY: the buffer was made from this many elements.
        unsafe { BufferArg::from_raw_parts(self.handle.clone(), self.values.len()) }
    }

    /// Compares each element with `expected`, which gets its row and column.
    pub fn check(
        &self,
        client: &Client,
        tolerance: f32,
        expected: impl Fn(usize, usize) -> f32,
    ) -> Result<()> {
        self.check_every(1, client, tolerance, expected)
    }

    /// The same for one element in `every`.
    pub fn check_every(
        &self,
        every: usize,
        client: &Client,
        tolerance: f32,
        expected: impl Fn(usize, usize) -> f32,
    ) -> Result<()> {
        let (bytes, is_bf16) = (client.read_one(self.handle.clone())?, self.layout.dtype() == DType::BF16);
        let columns = self.layout.shape().last().expect("a matrix has an axis");
        for index in (0..self.values.len()).step_by(every) {
            let (row, column) = (index / columns, index % columns);
            let (found, expected) = if is_bf16 {
                (bf16::from_bytes(&bytes)[index].to_f32(), bf16::from_f32(expected(row, column)).to_f32())
            } else {
                (f32::from_bytes(&bytes)[index], expected(row, column))
            };
            let agrees = (found - expected).abs() <= tolerance;
            ensure!(agrees, "element ({row}, {column}) is {found}, and should be {expected}");
        }
        Ok(())
    }
}

// ANCHOR: problem
pub struct Problem {
    pub client: Client,
    /// M, N and K.
    pub sizes: [usize; 3],
    pub a: Matrix,
    pub b: Matrix,
    pub c: Matrix,
    /// One value for each column of C, for the chapter on epilogues.
    pub bias: Matrix,
}
// ANCHOR_END: problem

impl Problem {
    pub fn new(client: &Client, dtype: DType, sizes: [usize; 3], values: Values) -> Self {
        let [m, n, k] = sizes;
        let [a, b, bias] = [(&[m, k][..], 0), (&[k, n], 1), (&[n], 2)]
            .map(|(shape, seed)| Matrix::new(client, dtype, shape, values, seed));
        Self { client: client.clone(), sizes, a, b, c: Matrix::unwritten(client, dtype, &[m, n]), bias }
    }

    /// An element of A x B, on the host.
    pub fn product(&self, row: usize, column: usize) -> f32 {
        let [_, n, k] = self.sizes;
        (0..k).map(|at| self.a.values[row * k + at] * self.b.values[at * n + column]).sum()
    }
}
