//! Checking the answers to the exercises.

use crate::{
    bench::Bench,
    chapter::Chapter,
    exercises,
    kernels::{epilogue, tensor_cores::place_of_sum},
    problem::{Matrix, Problem, whole_numbers},
    solutions,
};
use anyhow::{Result, ensure};
use cubecl::prelude::*;
use kerf_gemm::{DType, Epilogue};
use std::{fmt::Debug, ops::Range};

type Gemm = fn(&Client, CubeCount, CubeDim, BufferArg, BufferArg, BufferArg, usize, usize, usize);
/// From one buffer to another.
type Map = fn(&Client, CubeCount, CubeDim, BufferArg, BufferArg);
type Slices = Vec<(usize, Range<usize>)>;

/// The functions of `exercises.rs` or of `solutions.rs`.
pub struct Answers {
    least_seconds: fn([f64; 3], f64, f64, f64) -> f64,
    with_b_transposed: Gemm,
    sectors: fn(usize, usize) -> usize,
    block_sums: Map,
    resident_blocks: fn(usize, usize, usize) -> usize,
    outer_products: Map,
    turns: fn([usize; 32]) -> usize,
    row_sums: Map,
    stages: fn(usize, usize) -> usize,
    owner_of_sum: fn(usize, usize) -> (usize, usize),
    producer_wait: fn(usize, usize) -> (usize, Option<usize>),
    stream_k: fn(usize, usize, usize, usize) -> Slices,
    leaky_relu: fn() -> Result<Epilogue>,
    merge: fn([f64; 3], [f64; 3]) -> [f64; 3],
    input_pixel: fn(usize, usize, usize, [usize; 3]) -> Option<usize>,
    normalize: fn(burn::Tensor<2>) -> burn::Tensor<2>,
}

/// Gathers the functions of one file.
macro_rules! answers {
    ($name:ident, $kernels:ident, $file:ident) => {
        mod $kernels {
            use crate::$file as answers;
            include!("around.rs");
        }

        pub const $name: Answers = Answers {
            least_seconds: $file::least_seconds,
            with_b_transposed: $file::with_b_transposed::launch,
            sectors: $file::sectors,
            block_sums: $kernels::block_sums::launch,
            resident_blocks: $file::resident_blocks,
            outer_products: $kernels::outer_products::launch,
            turns: $file::turns,
            row_sums: $kernels::row_sums::launch,
            stages: $file::stages,
            owner_of_sum: $file::owner_of_sum,
            producer_wait: $file::producer_wait,
            stream_k: $file::stream_k,
            leaky_relu: $file::leaky_relu,
            merge: $file::merge,
            input_pixel: $file::input_pixel,
            normalize: $file::normalize,
        };
    };
}

answers!(EXERCISES, around_exercises, exercises);
answers!(SOLUTIONS, around_solutions, solutions);

/// `answer` must turn each case's arguments into its result.
fn cases<A: Copy + Debug, R: PartialEq + Debug>(answer: impl Fn(A) -> R, cases: &[(A, R)]) -> Result<()> {
    for (arguments, expected) in cases {
        let found = answer(*arguments);
        ensure!(found == *expected, "for {arguments:?} it gives {found:?}, and should give {expected:?}");
    }
    Ok(())
}

/// Runs `kernel` on values of one shape, for results of another. `expected` gets the values, a row and a column.
fn map(
    client: &Client,
    kernel: Map,
    [blocks, threads]: [u32; 2],
    shapes: [[usize; 2]; 2],
    expected: impl Fn(&[f32], usize, usize) -> f32,
) -> Result<()> {
    let distinct = |count, _| (0..count).map(|index| (1 + index * 7 % 23) as f32).collect();
    let input = Matrix::new(client, DType::F32, &shapes[0], distinct, 0);
    let output = Matrix::unwritten(client, DType::F32, &shapes[1]);
    kernel(
        client,
        CubeCount::Static(blocks, 1, 1),
        CubeDim::new_1d(threads),
        input.argument(),
        output.argument(),
    );
    output.check(client, 0.0, |row, column| expected(&input.values, row, column))
}

impl Answers {
    pub fn check(&self, chapter: Chapter, bench: &Bench) -> Result<()> {
        let client = &bench.client;
        let problem = || Problem::new(client, DType::F32, [45, 20, 12], whole_numbers);
        match chapter {
            Chapter::Machine => cases(
                |(sizes, bytes, flops, bandwidth)| (self.least_seconds)(sizes, bytes, flops, bandwidth),
                &[(([64., 32., 16.], 4., 64., 1024.), 1024.), (([1., 32., 16.], 2., 1024., 8.), 140.)],
            ),
            Chapter::Naive => {
                let Problem { sizes: [m, n, k], a, b, c, .. } = problem();
                let (blocks, threads) = (CubeCount::Static(2, 3, 1), CubeDim::new_2d(32, 8));
                (self.with_b_transposed)(
                    client,
                    blocks,
                    threads,
                    a.argument(),
                    b.argument(),
                    c.argument(),
                    m,
                    n,
                    k,
                );
                c.check(client, 0.0, |row, column| {
                    (0..k).map(|i| a.values[row * k + i] * b.values[column * k + i]).sum()
                })
            }
            Chapter::Coalescing => cases(
                |(first, stride)| (self.sectors)(first, stride),
                &[((0, 1), 4), ((5, 0), 1), ((1, 1), 5), ((0, 2), 8), ((7, 3), 13), ((0, 4096), 32)],
            ),
            Chapter::Threadblock => {
                map(client, self.block_sums, [3, 256], [[3, 256]; 2], |values, row, _| {
                    values[row * 256..][..256].iter().sum()
                })
            }
            Chapter::Occupancy => cases(
                |(threads, registers, kib)| (self.resident_blocks)(threads, registers, kib),
                &[
                    ((256, 24, 2), 8),
                    ((256, 128, 8), 2),
                    ((128, 32, 57), 3),
                    ((32, 32, 0), 32),
                    ((384, 168, 200), 1),
                ],
            ),
            Chapter::Thread => map(client, self.outer_products, [1, 1], [[1, 8], [3, 5]], |values, i, j| {
                2.0 * values[i] * values[3 + j]
            }),
            Chapter::Warp => {
                let strided = |stride: usize, lanes: usize| std::array::from_fn(|lane| lane % lanes * stride);
                let [same, adjacent, solid] = [strided(0, 32), strided(1, 32), strided(8, 16)];
                cases(
                    self.turns,
                    &[(adjacent, 1), (same, 1), (solid, 4), (strided(32, 32), 32), (strided(33, 32), 1)],
                )
            }
            Chapter::Vectors => map(client, self.row_sums, [1, 9], [[9, 44], [9, 1]], |values, row, _| {
                values[row * 44..][..44].iter().sum()
            }),
            Chapter::Pipeline => cases(
                |(latency, step)| (self.stages)(latency, step),
                &[((600, 1000), 2), ((600, 600), 2), ((601, 600), 3), ((1800, 256), 9)],
            ),
            Chapter::TensorCores => {
                let all = (0..128).map(|sum| (place_of_sum(sum / 4, sum % 4), (sum / 4, sum % 4)));
                cases(|(row, column)| (self.owner_of_sum)(row, column), &all.collect::<Vec<_>>())
            }
            Chapter::Hopper => cases(
                |(step, stages)| (self.producer_wait)(step, stages),
                &[
                    ((3, 4), (3, None)),
                    ((4, 4), (0, Some(0))),
                    ((9, 4), (1, Some(1))),
                    ((11, 3), (2, Some(0))),
                ],
            ),
            Chapter::Scheduling => [[4, 5, 8], [132, 150, 64], [7, 2, 10], [3, 3, 5]]
                .into_iter()
                .try_for_each(|[blocks, tiles, steps]| self.check_stream_k(blocks, tiles, steps)),
            Chapter::Epilogue => {
                let problem = problem();
                epilogue::launch(&problem, &(self.leaky_relu)()?)?;
                problem.c.check(client, 0.0, |row, column| {
                    let x = problem.product(row, column) + problem.bias.values[column];
                    if x > 0.0 { x } else { x / 4.0 }
                })
            }
            Chapter::Attention => self.check_merge(),
            Chapter::Convolution => cases(
                |(output, tap, length, rest)| (self.input_pixel)(output, tap, length, rest),
                &[
                    ((3, 0, 8, [1, 1, 1]), Some(2)),
                    ((0, 0, 8, [1, 1, 1]), None),
                    ((7, 2, 8, [1, 1, 1]), None),
                    ((2, 2, 20, [3, 2, 4]), Some(6)),
                    ((1, 1, 4, [2, 3, 5]), Some(0)),
                ],
            ),
            Chapter::Burn => self.check_normalize(bench),
        }
    }

    fn check_stream_k(&self, blocks: usize, tiles: usize, steps: usize) -> Result<()> {
        let (case, mut dealt) =
            (format!("with {blocks} blocks and {tiles} tiles of {steps} steps"), Vec::new());
        for block in 0..blocks {
            let (slices, before) = ((self.stream_k)(block, blocks, tiles, steps), dealt.len());
            dealt.extend(slices.into_iter().flat_map(|(tile, own)| own.map(move |step| (tile, step))));
            let (share, all) = (dealt.len() - before, tiles * steps);
            let is_even = share == all / blocks || share == all.div_ceil(blocks);
            ensure!(is_even, "{case}, block {block} takes {share} steps, which is no even share");
        }
        let all = (0..tiles * steps).map(|step| (step / steps, step % steps));
        ensure!(all.eq(dealt), "{case}, the blocks do not take each step once and in order");
        Ok(())
    }

    fn check_merge(&self) -> Result<()> {
        // Scores, of which some would overflow `exp`, and values.
        let keys = [(801.0, 2.0), (799.5, -1.0), (803.0, 0.5), (-4.0, 9.0), (802.0, 3.0)];
        let over = |keys: &[(f64, f64)]| {
            let largest = keys.iter().map(|key| key.0).fold(f64::MIN, f64::max);
            let weights = || keys.iter().map(|(score, value)| ((score - largest).exp(), value));
            [largest, weights().map(|key| key.0).sum(), weights().map(|key| key.0 * key.1).sum()]
        };
        for (first, second) in (1..keys.len()).map(|cut| (over(&keys[..cut]), over(&keys[cut..]))) {
            let (found, expected) = ((self.merge)(first, second), over(&keys));
            let agrees = found.iter().zip(expected).all(|(found, expected)| (found - expected).abs() < 1e-9);
            ensure!(agrees, "for {first:?} and {second:?} it gives {found:?}, and should give {expected:?}");
        }
        Ok(())
    }

    fn check_normalize(&self, bench: &Bench) -> Result<()> {
        let kernels = || burn_kerf::report().kernels.iter().map(|kernel| kernel.count).sum::<u64>();
        let x = burn::Tensor::from_data([[3.0, 4.0], [-8.0, 6.0]], &bench.burn);
        let before = kernels();
        let found = (self.normalize)(x).try_into_data()?;
        let (found, expected) = (found.as_slice::<f32>()?, [0.6, 0.8, -0.8, 0.6]);
        let agrees =
            found.len() == 4 && found.iter().zip(expected).all(|(found, own)| (found - own).abs() < 1e-5);
        ensure!(agrees, "the rows (3, 4) and (-8, 6) become {found:?}");
        let count = kernels() - before;
        ensure!(count == 1, "it takes {count} of Kerf's kernels");
        Ok(())
    }
}
