//! Checking and timing a GEMM.

use super::line::{print, skip};
use crate::{
    bench::Bench,
    chapter::Chapter,
    kernels::{epilogue::on_the_host, scheduling},
    problem::{Problem, fractions, whole_numbers},
};
use anyhow::Result;
use kerf_gemm::{DType, Plan, Split};

/// More than one of any tile along each axis and a whole number of none, with more steps than any kernel has stages.
const RAGGED: [usize; 3] = [263, 280, 328];
/// A plan is checked on its own problem, at about this many elements.
const SAMPLES: usize = 1000;

pub struct Experiment<'a> {
    chapter: Chapter,
    bench: &'a Bench,
    dtype: DType,
    sizes: [usize; 3],
}

impl<'a> Experiment<'a> {
    pub fn new(chapter: Chapter, bench: &'a Bench, dtype: DType, sizes: [usize; 3]) -> Self {
        Self { chapter, bench, dtype, sizes }
    }

    pub fn check(&self, launch: impl Fn(&Problem)) -> Result<()> {
        let exact = Problem::new(&self.bench.client, self.dtype, RAGGED, whole_numbers);
        launch(&exact);
        exact.c.check(&exact.client, 0.0, |row, column| exact.product(row, column))
    }

    pub fn by_hand(&self, label: &str, launch: impl Fn(&Problem)) -> Result<()> {
        self.check(&launch)?;
        let timed = self.timed();
        self.time(label, || {
            launch(&timed);
            Ok(())
        })
    }

    /// The same for a product with the bias and the activation of the chapter on epilogues.
    pub fn finished(&self, label: &str, launch: impl Fn(&Problem) -> Result<()>) -> Result<()> {
        let exact = Problem::new(&self.bench.client, self.dtype, RAGGED, whole_numbers);
        launch(&exact)?;
        let expected = |row, column| on_the_host(exact.product(row, column), exact.bias.values[column]);
        exact.c.check(&exact.client, 0.0, expected)?;
        let timed = self.timed();
        self.time(label, || launch(&timed))
    }

    pub fn on_kerf(&self, label: &str, wanted: impl Fn(&Plan) -> bool) -> Result<()> {
        let timed = self.timed();
        self.time_plan(label, &timed, &scheduling::plan(&timed, wanted)?)
    }

    /// The best plan that splits its tiles in that way, after the same tiles whole.
    pub fn beside_whole_tiles(&self, split: Split) -> Result<()> {
        let timed = self.timed();
        let best = match scheduling::plan(&timed, |plan| plan.split() == split) {
            Ok(plan) => plan,
            Err(reason) => return skip(self.chapter, &split.to_string(), reason),
        };
        let kernel = |plan: &Plan| (plan.main_loop(), plan.tile());
        let whole =
            scheduling::plan(&timed, |plan| plan.split() == Split::None && kernel(plan) == kernel(&best))?;
        [whole, best].iter().try_for_each(|plan| self.time_plan(&plan.to_string(), &timed, plan))
    }

    fn time_plan(&self, label: &str, timed: &Problem, plan: &Plan) -> Result<()> {
        let exact = Problem::new(&self.bench.client, self.dtype, self.sizes, whole_numbers);
        scheduling::launch(&exact, plan)?;
        let every = (exact.c.values.len() / SAMPLES) | 1;
        exact.c.check_every(every, &exact.client, 0.0, |row, column| exact.product(row, column))?;
        self.time(label, || scheduling::launch_again(timed, plan))
    }

    fn timed(&self) -> Problem {
        Problem::new(&self.bench.client, self.dtype, self.sizes, fractions)
    }

    fn time(&self, label: &str, launch: impl Fn() -> Result<()>) -> Result<()> {
        let ([m, n, k], seconds) = (self.sizes, self.bench.time(launch)?);
        print(
            self.chapter,
            label,
            seconds,
            (2 * m * n * k, "FLOP"),
            format!("{m} x {n} x {k} in {}", self.dtype),
        );
        Ok(())
    }
}
