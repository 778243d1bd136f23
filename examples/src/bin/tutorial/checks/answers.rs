//! The functions of `exercises` or of `solutions`, as values.

use crate::{
    chapter::Chapter,
    inspect,
    kernels::attention::{self, Mask},
    problem::Matrix,
};
use anyhow::Result;
use cubecl::prelude::*;
use kerf_layout::{MatrixCoord, ThreadMap};

/// It takes values, results, a log and a size.
pub type Launch = fn(&Client, CubeCount, CubeDim, BufferArg, BufferArg, BufferArg, usize);
type Product = fn(&Client, &[f32], &[f32], [usize; 3]) -> Result<Vec<f32>>;
type Signed = fn(&Client, &[f32], MatrixCoord, ThreadMap) -> Result<Vec<f32>>;
type Finished =
    fn(&Client, CubeCount, CubeDim, BufferArg, BufferArg, BufferArg, BufferArg, usize, usize, usize);

pub struct Answers {
    /// The kernel around a chapter's answer, to launch and to read.
    pub launch: fn(Chapter) -> Launch,
    pub kernel: fn(Chapter, &Client) -> Box<dyn CubeKernel>,
    pub least_seconds: fn([f64; 3], f64, f64, f64) -> f64,
    pub multiply: Product,
    pub signed: Signed,
    pub leaky_relu: Finished,
    pub causal: fn(&Client, &[Matrix; 3], &Matrix),
    pub causal_keys: fn(usize, usize) -> usize,
    pub normalize: fn(burn::Tensor<2>) -> burn::Tensor<2>,
}

macro_rules! answers {
    ($name:ident, $folder:ident) => {
        mod $folder {
            use crate::$folder as answers;
            include!("around.rs");
        }

        pub const $name: Answers = Answers {
            launch: |chapter| match chapter {
                Chapter::Coalescing => $folder::coalescing::launch,
                Chapter::Threadblock => $folder::threadblock::launch,
                Chapter::Occupancy => $folder::occupancy::launch,
                Chapter::Thread => $folder::thread::launch,
                Chapter::Warp => $folder::warp::launch,
                Chapter::Vectors => $folder::vectors::launch,
                Chapter::Pipeline => $folder::pipeline::launch,
                Chapter::Bottleneck => $folder::bottleneck::launch,
                Chapter::Mma => $folder::mma::launch,
                Chapter::Ldmatrix => $folder::ldmatrix::launch,
                Chapter::TensorCores => $folder::tensor_cores::launch,
                Chapter::Hopper => $folder::hopper::launch,
                Chapter::Persistent => $folder::persistent::launch,
                Chapter::Scheduling => $folder::scheduling::launch,
                Chapter::Reductions => $folder::reductions::launch,
                Chapter::Convolution => $folder::convolution::launch,
                _ => unreachable!("the answer of {chapter} is launched in another way"),
            },
            kernel: |chapter, client| match chapter {
                Chapter::Occupancy => inspect::kernel(client, $folder::occupancy::create_dummy_kernel),
                Chapter::Thread => inspect::kernel(client, $folder::thread::create_dummy_kernel),
                Chapter::Bottleneck => inspect::kernel(client, $folder::bottleneck::create_dummy_kernel),
                _ => unreachable!("no check reads the code of {chapter}"),
            },
            least_seconds: crate::$folder::machine::least_seconds,
            multiply: crate::$folder::naive::multiply,
            signed: crate::$folder::parts::signed,
            leaky_relu: $folder::epilogue::launch,
            causal: attention::launch::<crate::$folder::attention::Causal>,
            causal_keys: <crate::$folder::attention::Causal as Mask>::keys,
            normalize: crate::$folder::burn::normalize,
        };
    };
}

answers!(EXERCISES, exercises);
answers!(SOLUTIONS, solutions);
