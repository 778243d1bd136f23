//! The matrices that a step multiplies, on the host and on the device.

use anyhow::{Result, ensure};
use cubecl::{prelude::*, server::Handle};
use half::bf16;
use kerf_gemm::{DType, TensorLayout};

/// Row-major, in f32 or bf16.
pub struct Matrix {
    pub layout: TensorLayout,
    pub handle: Handle,
    /// What it held at the start.
    pub values: Vec<f32>,
}

impl Matrix {
    fn new(client: &Client, dtype: DType, shape: &[usize], value: impl FnMut() -> f32) -> Self {
        let values: Vec<_> = std::iter::repeat_with(value).take(shape.iter().product()).collect();
        let handle = if dtype == DType::BF16 {
            let rounded: Vec<_> = values.iter().copied().map(bf16::from_f32).collect();
            client.create_from_slice(bf16::as_bytes(&rounded))
        } else {
            client.create_from_slice(f32::as_bytes(&values))
        };
        Self { layout: TensorLayout::new(dtype, shape), handle, values }
    }
}

pub struct Problem {
    pub client: Client,
    /// M, N and K.
    pub sizes: [usize; 3],
    pub a: Matrix,
    pub b: Matrix,
    pub bias: Matrix,
    pub c: Matrix,
}

impl Problem {
    /// C starts as NaN, so that an element that is never written shows.
    pub fn new(client: &Client, dtype: DType, sizes: [usize; 3], mut value: impl FnMut() -> f32) -> Self {
        let [m, n, k] = sizes;
        let [a, b, bias] =
            [&[m, k][..], &[k, n], &[n]].map(|shape| Matrix::new(client, dtype, shape, &mut value));
        Self {
            client: client.clone(),
            sizes,
            a,
            b,
            bias,
            c: Matrix::new(client, dtype, &[m, n], || f32::NAN),
        }
    }

    pub fn read_c(&self) -> Result<Vec<f32>> {
        let bytes = self.client.read_one(self.c.handle.clone())?;
        Ok(if self.c.layout.dtype() == DType::BF16 {
            bf16::from_bytes(&bytes).iter().copied().map(bf16::to_f32).collect()
        } else {
            f32::from_bytes(&bytes).to_vec()
        })
    }

    /// Compares for equality, so the operands must be small integers: those sum exactly in any order.
    pub fn check(&self, found: &[f32], epilogue: impl Fn(f32, f32) -> f32) -> Result<()> {
        let [m, n, k] = self.sizes;
        for (row, column) in (0..m * n).map(|index| (index / n, index % n)) {
            let product = (0..k).map(|at| self.a.values[row * k + at] * self.b.values[at * n + column]).sum();
            let mut expected = epilogue(product, self.bias.values[column]);
            if self.c.layout.dtype() == DType::BF16 {
                expected = bf16::from_f32(expected).to_f32();
            }
            let found = found[row * n + column];
            ensure!(found == expected, "element ({row}, {column}) is {found}, and should be {expected}");
        }
        Ok(())
    }
}
