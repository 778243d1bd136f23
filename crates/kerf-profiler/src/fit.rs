//! `kerf-profiler fit`: the cost model's coefficients, from sweeps.
//!
//! It minimises the squares of `ln(estimate / measurement)`, with each shape counting the same. The unknowns are the
//! logarithms of the factors by which the coefficients change, so they stay positive.

use crate::{
    cards::Card,
    problem::Problem,
    results::{FORMAT, Results, geometric_mean},
};
use anyhow::{Context, Result, anyhow, ensure};
use clap::Args;
use kerf_gemm::{Coefficients, Device, Plan};
use levenberg_marquardt::{LeastSquaresProblem, LevenbergMarquardt};
use nalgebra::{DMatrix, DVector, Dyn, storage::Owned};
use rayon::prelude::*;
use std::{
    collections::HashMap,
    path::{Path, PathBuf},
};

/// What changing a coefficient by a factor of e costs, as a share of one shape's being wrong by that factor. It keeps
/// those that the sweeps say nothing about where they are.
const STIFFNESS: f64 = 0.1;
/// The step for derivatives.
const STEP: f64 = 1e-5;

#[derive(Args)]
pub struct Options {
    /// The JSON files of sweeps to fit to, as `--sweep --json FILE` writes them.
    #[arg(required = true, value_name = "FILE")]
    sweeps: Vec<PathBuf>,
    /// A sweep that is only used to judge the result. May be repeated.
    #[arg(long, value_name = "FILE")]
    test: Vec<PathBuf>,
    /// The card of a file that does not describe its own, such as h200.
    #[arg(long)]
    card: Option<Card>,
    /// Leave the coefficients whose names start with one of these, separated by commas.
    #[arg(long, value_name = "PREFIX", value_delimiter = ',')]
    keep: Vec<String>,
}

/// One shape's plans, and the microseconds that each took.
type Sweep = Vec<(Plan, f64)>;

pub fn run(options: &Options) -> Result<()> {
    let read_all = |paths: &[PathBuf]| {
        let files =
            paths.iter().map(|path| read(path, options.card).with_context(|| path.display().to_string()));
        Ok::<_, anyhow::Error>(files.collect::<Result<Vec<_>>>()?.concat())
    };
    let (fitting, test) = (read_all(&options.sweeps)?, read_all(&options.test)?);
    let mut fitted = fit(&fitting, &options.keep)?;
    for (name, sweeps) in [("fitted", &fitting), ("test", &test)] {
        if !sweeps.is_empty() {
            println!("{} {name} shapes", sweeps.len());
            println!("  before: {}", judge(sweeps, sweeps[0][0].0.coefficients()));
            println!("  after:  {}", judge(sweeps, &fitted));
        }
    }
    println!("Coefficients {{");
    for (name, value) in fitted.entries() {
        let decimals = (2 - value.log10().floor() as i32).max(1) as usize;
        println!("    {name}: {value:.decimals$},");
    }
    println!("}}");
    Ok(())
}

fn read(path: &Path, card: Option<Card>) -> Result<Vec<Sweep>> {
    let text = String::from_utf8(std::fs::read(path)?)
        .map_err(|_| anyhow::anyhow!("this is not UTF-8 text: save it again, with UTF-8 as its encoding"))?;
    let results: Results = serde_json::from_str(text.trim_start_matches('\u{feff}'))
        .context("this is not the profiler's JSON")?;
    ensure!(results.format == FORMAT, "its format is {}, and this profiler reads {FORMAT}", results.format);
    let card = results.nvidia.or(card).or_else(|| results.card.parse().ok());
    let mut device =
        card.with_context(|| format!("`{}` is no known NVIDIA card: give --card", results.card))?.device();
    // An older file says so only by the card's name.
    device.has_hbm3e |= Device::has_hbm3e(&results.card);

    let mut sweeps = Vec::new();
    for row in &results.rows {
        let measured: HashMap<_, _> = row.candidates.iter().map(|timed| (&timed.kernel, timed.us)).collect();
        ensure!(measured.values().all(|&us| us > 0.0), "{} has a time that is not positive", row.shape.name);
        let problem = Problem::new(&row.shape, results.dtype, results.f32, results.epilogue);
        let plans = problem.gemm().candidates(&device).with_context(|| row.shape.name.clone())?;
        // A plan that this version no longer has is left out.
        let timed = |plan: Plan| measured.get(&plan.to_string()).map(|&us| (plan, us));
        sweeps.push(plans.into_iter().filter_map(timed).collect::<Sweep>());
    }
    sweeps.retain(|sweep| !sweep.is_empty());
    ensure!(!sweeps.is_empty(), "it has no timed plans: make it with --sweep");
    Ok(sweeps)
}

fn fit(sweeps: &[Sweep], keep: &[String]) -> Result<Coefficients> {
    let mut start = *sweeps[0][0].0.coefficients();
    let is_one_card = sweeps.iter().all(|sweep| *sweep[0].0.coefficients() == start);
    ensure!(is_one_card, "these sweeps are from cards that have coefficients of their own: fit them apart");
    let names: Vec<_> = start.entries().into_iter().map(|(name, _)| name).collect();
    for prefix in keep {
        ensure!(
            names.iter().any(|name| name.starts_with(prefix)),
            "no coefficient's name starts with `{prefix}`"
        );
    }
    let is_kept = names.iter().map(|name| keep.iter().any(|prefix| name.starts_with(prefix))).collect();
    let unknowns = DVector::zeros(names.len());
    let (solved, report) =
        LevenbergMarquardt::new().with_tol(1e-6).minimize(Fit { sweeps, start, is_kept, unknowns });
    let failure = || anyhow!("the fit did not settle: {:?}", report.termination);
    report.termination.was_successful().then(|| changed_by(start, &solved.unknowns)).ok_or_else(failure)
}

fn changed_by(mut coefficients: Coefficients, logarithms: &DVector<f64>) -> Coefficients {
    coefficients
        .entries()
        .into_iter()
        .zip(logarithms)
        .for_each(|((_, value), change)| *value *= change.exp());
    coefficients
}

/// Scaled so that their squares add up to the shape's mean square.
fn errors(sweep: &Sweep, coefficients: &Coefficients) -> impl Iterator<Item = f64> {
    let weight = (sweep.len() as f64).sqrt().recip();
    sweep.iter().map(move |(plan, us)| weight * (plan.estimate_with(coefficients) / us).ln())
}

fn judge(sweeps: &[Sweep], coefficients: &Coefficients) -> String {
    let squares: f64 =
        sweeps.iter().flat_map(|sweep| errors(sweep, coefficients)).map(|error| error * error).sum();
    let regret = |sweep: &Sweep| {
        let estimates = sweep.iter().map(|(plan, us)| (plan.estimate_with(coefficients), *us));
        let (_, chosen) =
            estimates.min_by(|first, second| first.0.total_cmp(&second.0)).expect("it has a plan");
        chosen / sweep.iter().map(|(_, us)| *us).fold(f64::INFINITY, f64::min)
    };
    format!(
        "estimates are off by {:.1}%; the lowest one's plan takes {:.3} times the best's, and {:.3} at worst",
        100.0 * (squares / sweeps.len() as f64).sqrt(),
        geometric_mean(sweeps.iter().map(regret)).unwrap_or(1.0),
        sweeps.iter().map(regret).fold(1.0, f64::max)
    )
}

struct Fit<'a> {
    sweeps: &'a [Sweep],
    start: Coefficients,
    is_kept: Vec<bool>,
    unknowns: DVector<f64>,
}

impl Fit<'_> {
    fn residuals_at(&self, unknowns: &DVector<f64>) -> DVector<f64> {
        let coefficients = changed_by(self.start, unknowns);
        let errors = self.sweeps.iter().flat_map(|sweep| errors(sweep, &coefficients));
        errors.chain(unknowns.iter().map(|change| STIFFNESS * change)).collect::<Vec<_>>().into()
    }
}

impl LeastSquaresProblem<f64, Dyn, Dyn> for Fit<'_> {
    type ResidualStorage = Owned<f64, Dyn>;
    type JacobianStorage = Owned<f64, Dyn, Dyn>;
    type ParameterStorage = Owned<f64, Dyn>;

    fn set_params(&mut self, unknowns: &DVector<f64>) {
        self.unknowns.copy_from(unknowns);
    }

    fn params(&self) -> DVector<f64> {
        self.unknowns.clone()
    }

    fn residuals(&self) -> Option<DVector<f64>> {
        Some(self.residuals_at(&self.unknowns))
    }

    fn jacobian(&self) -> Option<DMatrix<f64>> {
        let here = self.residuals_at(&self.unknowns);
        let derivative = |index: usize| {
            let mut moved = self.unknowns.clone();
            if self.is_kept[index] {
                // Only its stiffness depends on it, so it stays at zero.
                let own = here.len() - moved.len() + index;
                return DVector::from_fn(here.len(), |row, _| if row == own { STIFFNESS } else { 0.0 });
            }
            moved[index] += STEP;
            (self.residuals_at(&moved) - &here) / STEP
        };
        let columns: Vec<_> = (0..self.unknowns.len()).into_par_iter().map(derivative).collect();
        Some(DMatrix::from_columns(&columns))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{problem::EpilogueName, shapes};
    use kerf_gemm::{DType, F32Policy};

    #[test]
    fn it_finds_the_coefficients_that_made_the_times() {
        let value = |mut coefficients: Coefficients, wanted: &str| {
            *coefficients.entries().into_iter().find(|(name, _)| *name == wanted).unwrap().1
        };
        let changes = [("memory_rate", 0.7), ("hopper_start_microseconds", 1.4), ("tensor_op_item", 1.3)];
        let mut truth = *Coefficients::of(&Device::nvidia(90, 132));
        for (name, value) in truth.entries() {
            *value *= changes.iter().find(|(changed, _)| *changed == name).map_or(1.0, |(_, factor)| *factor);
        }
        let shapes = shapes::parse(include_bytes!("../fit-shapes.csv")).unwrap();
        let sweep = |shape| -> Sweep {
            let problem = Problem::new(shape, DType::BF16, F32Policy::default(), EpilogueName::None);
            let plans = problem.gemm().candidates(&Device::nvidia(90, 132)).unwrap();
            plans.into_iter().step_by(4).map(|plan| (plan.clone(), plan.estimate_with(&truth))).collect()
        };
        let fitted = fit(&shapes.iter().step_by(4).map(sweep).collect::<Vec<_>>(), &["simt".into()]).unwrap();
        assert_eq!(value(fitted, "simt_step"), value(truth, "simt_step"));
        // Only the product of a rate and the clock can be seen.
        let bandwidth = |of| value(of, "memory_rate") * value(of, "clocks_per_microsecond");
        assert!((bandwidth(fitted) / bandwidth(truth) - 1.0).abs() < 0.05);
        let start = "hopper_start_microseconds";
        assert!((value(fitted, start) / value(truth, start) - 1.0).abs() < 0.05);
    }
}
