//! One file for each chapter, and how each is launched.

mod epilogue;
mod main_loops;
mod model;
mod naive;
pub mod operands;
mod pipeline;
pub mod thread;
pub mod threadblock;
pub mod warp;

use crate::problem::{Matrix, Problem};
use anyhow::Result;
use burn::tensor::{Device, Tensor, TensorData};
use clap::ValueEnum;
use cubecl::prelude::*;
use kerf_gemm::MainLoop;
use kerf_layout::MatrixCoord;
use operands::{OperandsLaunch, THREADS};
use thread::{Solid, ThreadTile};
use threadblock::{OneSum, staged};
use warp::Interleaved;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Step {
    Naive,
    Threadblock,
    Thread,
    Warp,
    Pipeline,
    TensorCores,
    Hopper,
    Epilogue,
    Burn,
}

/// Queues a step on one problem. A step that does not write to the problem's C returns its result.
pub type Launch<'a> = Box<dyn Fn() -> Result<Option<Tensor<2>>> + 'a>;

type Kernel = unsafe fn(&Client, CubeCount, CubeDim, OperandsLaunch, MatrixCoord);

impl Step {
    pub fn can_use_tensor_cores(self) -> bool {
        matches!(self, Self::TensorCores | Self::Hopper | Self::Epilogue | Self::Burn)
    }

    /// An element of the result, from that of the product and of the bias.
    pub fn expected(self, product: f32, bias: f32) -> f32 {
        if matches!(self, Self::Epilogue | Self::Burn) {
            epilogue::on_the_host(product, bias)
        } else {
            product
        }
    }

    /// The way to launch it, or why this device cannot.
    pub fn prepare<'a>(self, problem: &'a Problem, device: &Device) -> Result<Launch<'a>> {
        Ok(match self {
            Self::Naive => tiles(problem, threadblock::TILE, naive::naive::launch_unchecked),
            Self::Threadblock => tiles(problem, threadblock::TILE, staged::launch_unchecked::<OneSum>),
            Self::Thread => tiles(problem, thread::TILE, staged::launch_unchecked::<ThreadTile<Solid>>),
            Self::Warp => tiles(problem, thread::TILE, staged::launch_unchecked::<ThreadTile<Interleaved>>),
            Self::Pipeline => {
                tiles(problem, thread::TILE, pipeline::pipelined::launch_unchecked::<ThreadTile<Interleaved>>)
            }
            Self::TensorCores | Self::Hopper => {
                let main_loop = if self == Self::Hopper { MainLoop::Hopper } else { MainLoop::TensorOp };
                let plan = main_loops::plan(problem, main_loop)?;
                Box::new(move || main_loops::launch(problem, &plan).map(|()| None))
            }
            Self::Epilogue => {
                let gemm = epilogue::gemm(problem)?;
                Box::new(move || epilogue::launch(problem, &gemm).map(|()| None))
            }
            Self::Burn => {
                let data = |matrix: &Matrix| TensorData::new(matrix.values.clone(), matrix.layout.shape());
                let [x, weight] =
                    [&problem.a, &problem.b].map(|matrix| Tensor::from_data(data(matrix), device));
                let bias = Tensor::from_data(data(&problem.bias), device);
                Box::new(move || Ok(Some(model::layer(x.clone(), weight.clone(), bias.clone()))))
            }
        })
    }
}

/// Launches one block for each square of C whose side is the length of `tile`.
fn tiles(problem: &Problem, tile: MatrixCoord, kernel: Kernel) -> Launch<'_> {
    let ([m, n, k], side) = (problem.sizes, tile.row());
    Box::new(move || {
        let blocks = CubeCount::Static(n.div_ceil(side) as u32, m.div_ceil(side) as u32, 1);
        // SAFETY: each buffer holds its matrix, and the kernels check every access against M, N and K.
        unsafe {
            let [a, b, c] = [&problem.a, &problem.b, &problem.c]
                .map(|matrix| BufferArg::from_raw_parts(matrix.handle.clone(), matrix.values.len()));
            let operands = OperandsLaunch { a, b, c, extent: MatrixCoord::new(m, n), k };
            kernel(&problem.client, blocks, CubeDim::new_1d(THREADS as u32), operands, tile);
        }
        Ok(None)
    })
}
