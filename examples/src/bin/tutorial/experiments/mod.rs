//! What each chapter measures. A kernel is timed only after its result has been compared with the host's.

mod bottleneck;
mod gemm;
mod layers;
mod line;

use crate::{
    bench::Bench,
    chapter::Chapter,
    kernels::{
        coalescing, epilogue, hopper, naive, occupancy, parts,
        persistent::{self, Variant},
        pipeline, tensor_cores,
        thread::{self, Solid},
        threadblock, vectors,
        warp::Interleaved,
    },
    problem::Problem,
};
use anyhow::Result;
use gemm::Experiment;
use kerf_gemm::{DType, MainLoop, Split};
use line::skip;

pub fn run(chapter: Chapter, bench: &Bench) -> Result<()> {
    let size = bench.size;
    let in_f32 = Experiment::new(chapter, bench, DType::F32, [size; 3]);
    let fastest = |sizes| Experiment::new(chapter, bench, bench.fastest_type(), sizes);
    let is_hopper = bench.kerf.sm == Some(90);
    match chapter {
        Chapter::Machine => layers::copy(bench),
        Chapter::Naive => naive::main().and_then(|()| in_f32.by_hand("by hand", naive::launch)),
        Chapter::Coalescing => in_f32.by_hand("by hand", coalescing::launch),
        Chapter::Threadblock => in_f32.by_hand("by hand", threadblock::launch),
        Chapter::Occupancy => [1, 48, 100, 200].into_iter().try_for_each(|kib| {
            let label = format!("{kib} KiB of ballast");
            if (kib + 2) << 10 > bench.kerf.shared_memory {
                return skip(chapter, &label, "a block cannot have that much here");
            }
            in_f32.by_hand(&label, |problem| occupancy::launch(problem, kib << 10))
        }),
        Chapter::Thread => in_f32.by_hand("by hand", thread::launch::<Solid>),
        Chapter::Warp => in_f32.by_hand("by hand", thread::launch::<Interleaved>),
        Chapter::Vectors => in_f32.by_hand("by hand", vectors::launch),
        Chapter::Pipeline => {
            in_f32.by_hand("by hand", pipeline::launch)?;
            in_f32.on_kerf("Kerf", |plan| plan.main_loop() == MainLoop::Simt)
        }
        Chapter::Parts => in_f32.by_hand("by hand", parts::launch),
        Chapter::Bottleneck => bottleneck::run(bench),
        Chapter::Mma | Chapter::Ldmatrix => {
            skip(chapter, "by hand", "its kernel is whole only in tensor-cores")
        }
        Chapter::TensorCores if !bench.kerf.has_tensor_core_kernels() => {
            skip(chapter, "by hand", "it needs an NVIDIA GPU from Ampere on")
        }
        Chapter::TensorCores => {
            fastest([size; 3]).by_hand("by hand", tensor_cores::launch)?;
            fastest([size; 3]).on_kerf("Kerf", |plan| plan.main_loop() == MainLoop::TensorOp)
        }
        Chapter::Hopper | Chapter::Persistent if !is_hopper => {
            skip(chapter, "by hand", "it needs an H100 or H200")
        }
        Chapter::Hopper => fastest([size; 3]).by_hand("by hand", |problem| hopper::launch(problem, 1)),
        Chapter::Persistent => {
            for (label, stores_by_tma, blocks) in
                [("persistent blocks", false, 1), ("stores by TMA", true, 1), ("clusters", true, 2)]
            {
                // With only two blocks, each must take several tiles even of a small problem.
                let launch = |problem: &Problem, multiprocessors| {
                    persistent::launch(problem, multiprocessors, Variant { stores_by_tma, blocks })
                };
                fastest([size; 3]).check(|problem| launch(problem, 2))?;
                fastest([size; 3]).by_hand(label, |problem| launch(problem, bench.kerf.multiprocessors))?;
            }
            fastest([size; 3]).on_kerf("Kerf", |plan| plan.main_loop() == MainLoop::Hopper)
        }
        Chapter::Scheduling => {
            for band in [1, 16] {
                let label = format!("bands of {band}");
                if is_hopper {
                    fastest([size / 2, 8 * size, size])
                        .by_hand(&label, |problem| hopper::launch(problem, band))?;
                } else {
                    skip(chapter, &label, "it needs an H100 or H200")?;
                }
            }
            fastest([256, 256, 32 * size]).beside_whole_tiles(Split::SplitK)?;
            fastest([size / 8 * 5, size / 8 * 5, 2 * size]).beside_whole_tiles(Split::StreamK)
        }
        Chapter::Epilogue => {
            let (layer, fused) = (fastest([2 * size, size, size / 4]), epilogue::squared_relu()?);
            layer.finished("two kernels", epilogue::launch_apart)?;
            layer.finished("one kernel", |problem| epilogue::launch(problem, &fused))
        }
        Chapter::Reductions => layers::reductions(bench),
        Chapter::Attention => layers::attention(bench),
        Chapter::Convolution => layers::convolution(bench),
        Chapter::Burn => layers::step(bench),
    }
}
