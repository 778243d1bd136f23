//! The answers that a kernel of `around.rs` calls.

use super::{accesses, answers::Answers};
use crate::{
    chapter::Chapter,
    inspect,
    kernels::tensor_cores::place_of_sum,
    problem::Matrix,
    watched::{Event, Log},
};
use anyhow::{Context, Result, ensure};
use cubecl::prelude::*;
use kerf_gemm::DType;

/// Whole numbers from 1 to 211, which `exp` overflows on, and of which no neighbours are equal.
fn value(index: usize) -> f32 {
    (1 + index * 37 % 211) as f32
}

fn sum(indices: impl Iterator<Item = usize>) -> f32 {
    indices.map(value).sum()
}

/// A finished launch.
struct Ran<'a> {
    client: &'a Client,
    results: Matrix,
    events: Vec<Vec<Event>>,
}

impl Ran<'_> {
    /// `expected` gets a row and a column of the results.
    fn gives(self, expected: impl Fn(usize, usize) -> f32) -> Result<Vec<Vec<Event>>> {
        self.results.check(self.client, 1e-6, expected).map(|()| self.events)
    }

    fn adds_up_to(self, expected: f32) -> Result<Vec<Vec<Event>>> {
        let found: f32 = f32::from_bytes(&self.client.read_one(self.results.handle)?).iter().sum();
        ensure!(found == expected, "its results add up to {found}, and should to {expected}");
        Ok(self.events)
    }
}

pub fn check(answers: &Answers, chapter: Chapter, client: &Client) -> Result<()> {
    let run = |[blocks, threads]: [usize; 2], results: [usize; 2], size: usize| {
        let values = Matrix::new(client, DType::F32, &[4096], |count, _| (0..count).map(value).collect(), 0);
        let (results, log) =
            (Matrix::unwritten(client, DType::F32, &results), Log::new(client, blocks * threads));
        let (blocks, threads) = (CubeCount::Static(blocks as u32, 1, 1), CubeDim::new_1d(threads as u32));
        (answers.launch)(chapter)(
            client,
            blocks,
            threads,
            values.argument(),
            results.argument(),
            log.argument(),
            size,
        );
        anyhow::Ok(Ran { client, results, events: log.events(client)? })
    };
    let kernel = || (answers.kernel)(chapter, client);
    match chapter {
        Chapter::Coalescing => accesses::coalesces(&run([1, 32], [1, 32], 384)?.adds_up_to(sum(0..384))?),
        Chapter::Threadblock => {
            let events = run([1, 256], [1, 256], 0)?;
            accesses::has_no_race(&events.events)?;
            accesses::at_most_loads(&events.gives(|_, thread| sum(thread..thread + 17))?, 272)
        }
        Chapter::Occupancy => {
            accesses::at_most_loads(&run([1, 256], [1, 256], 0)?.gives(|_, _| sum(0..4096))?, 4096)?;
            let bytes = inspect::source(&*kernel())?.interface.shared_bytes;
            ensure!(bytes <= 1024, "it has {bytes} bytes of shared memory");
            Ok(())
        }
        Chapter::Thread => {
            run([1, 1], [3, 5], 0)?.gives(|i, j| 2.0 * value(i) * value(3 + j))?;
            let text = inspect::source(&*kernel())?.text;
            let body = text[text.find("__global__").unwrap_or(0)..].replace(' ', "");
            ensure!(
                !body.contains("for(") && !body.contains("while("),
                "its code still has a loop, so its indices are no constants"
            );
            Ok(())
        }
        Chapter::Warp => {
            let ran = run([1, 32], [1, 32], 0)?;
            accesses::has_no_race(&ran.events)?;
            let events = ran.gives(|_, row| sum(32 * row..32 * row + 32))?;
            accesses::coalesces(&events).and_then(|()| accesses::has_no_bank_conflict(&events))
        }
        Chapter::Vectors => accesses::at_most_loads(
            &run([1, 9], [9, 1], 44)?.gives(|row, _| sum(44 * row..44 * row + 44))?,
            9 * 11,
        ),
        Chapter::Pipeline | Chapter::TensorCores => {
            let (ran, stages) = (run([1, 32], [1, 32], 9)?, if chapter == Chapter::Pipeline { 2 } else { 4 });
            accesses::has_no_race(&ran.events)?;
            let product = |lane: usize, step: usize| value(32 * step + lane) * value(32 * step + 31 - lane);
            accesses::is_pipelined(
                &ran.gives(|_, lane| (0..9).map(|step| product(lane, step)).sum())?,
                9,
                stages,
            )
        }
        Chapter::Bottleneck => {
            run([1, 8], [8, 8], 30)?.gives(|row, place| {
                let mut values = Vec::from_iter((30 * row..30 * row + 30).map(value));
                values.sort_by(|one, other| other.total_cmp(one));
                values[place]
            })?;
            let [_, stack] = inspect::resources(&*kernel())?;
            ensure!(stack == 0, "it has a stack frame of {stack} bytes");
            Ok(())
        }
        Chapter::Mma => {
            let is_kept = |(row, column)| column <= row;
            let masked =
                |lane, index| if is_kept(place_of_sum(lane, index)) { value(4 * lane + index) } else { 0.0 };
            run([1, 32], [32, 4], 0)?.gives(masked).map(drop)
        }
        Chapter::Ldmatrix => {
            let word = |lane: usize, index: usize| 32 * (lane / 4 + index % 2 * 8) + index / 2 * 4 + lane % 4;
            run([1, 32], [32, 16], 0)?.gives(|lane, index| value(word(lane, index))).map(drop)
        }
        Chapter::Hopper => [3, 4]
            .into_iter()
            .try_for_each(|stages| follows_the_ring(&run([1, 1], [1, 1], stages)?.events[0], stages, 0..13)),
        Chapter::Persistent => {
            run([3, 1], [1, 1], 4)?.events.iter().enumerate().try_for_each(|(block, events)| {
                let steps = (block..7).step_by(3).flat_map(|tile| 4 * tile..4 * (tile + 1));
                follows_the_ring(events, 3, steps)
                    .with_context(|| format!("in block {block} of 3, with 7 tiles of 4 steps"))
            })
        }
        Chapter::Scheduling => {
            let blocks =
                run([7, 1], [1, 7], 100)?.adds_up_to((0..100).map(|index| value(index).powi(2)).sum())?;
            for (block, slice) in blocks.iter().map(|events| accesses::loads(events)).enumerate() {
                ensure!(
                    (14..=15).contains(&slice.len()),
                    "of 100 steps, block {block} of 7 takes {}",
                    slice.len()
                );
                ensure!(
                    slice.windows(2).all(|pair| pair[1] == pair[0] + 1),
                    "the steps of block {block} are no slice"
                );
            }
            Ok(())
        }
        Chapter::Reductions => {
            let total: f32 = (0..1000).map(|index| (value(index) - 211.0).exp()).sum();
            let events =
                run([1, 256], [1, 1000], 1000)?.gives(|_, index| (value(index) - 211.0).exp() / total)?;
            accesses::at_most_loads(&events, 1000)
        }
        _ => [[1, 1, 1], [2, 1, 0], [2, 3, 4]].into_iter().try_for_each(|[stride, dilation, padding]| {
            let along = |output: usize, tap: usize| {
                (output * stride + tap * dilation).checked_sub(padding).filter(|&pixel| pixel < 7)
            };
            let read = |pixel: usize, tap: usize| {
                Some(value(7 * along(pixel / 4, tap / 3)? + along(pixel % 4, tap % 3)?))
            };
            run([1, 16], [16, 9], 100 * stride + 10 * dilation + padding)?
                .gives(|pixel, tap| read(pixel, tap).unwrap_or(0.0))
                .map(drop)
        }),
    }
}

fn follows_the_ring(events: &[Event], stages: usize, steps: impl Iterator<Item = usize>) -> Result<()> {
    let mut events = events.iter();
    for (count, step) in steps.enumerate() {
        let slot = count % stages;
        let wait = (count / stages).checked_sub(1).map(|lap| Event::WaitUntilEmpty { slot, parity: lap % 2 });
        for expected in wait.into_iter().chain([Event::ExpectBytes { slot }, Event::Copy { step, slot }]) {
            let found = events.next();
            ensure!(
                found == Some(&expected),
                "with {stages} stages, step {step} has {found:?} where it needs {expected:?}"
            );
        }
    }
    ensure!(events.next().is_none(), "it goes on after the last step");
    Ok(())
}
