//! What a run measured, as a table and as JSON.

use super::workload::Errors;
use crate::{
    problem::{EpilogueName, ProblemOptions},
    shapes::Shape,
};
use comfy_table::{CellAlignment, Table, presets};
use cubecl::prelude::Client;
use kerf_gemm::{DType, F32Policy, Plan};
use serde::Serialize;
use std::fmt;

/// The JSON file. Fields are only ever added; anything else needs a new `format` and a migration.
#[derive(Serialize)]
pub struct Results {
    format: u32,
    kerf_version: &'static str,
    card: String,
    dtype: DType,
    f32: F32Policy,
    epilogue: EpilogueName,
    pub rows: Vec<Row>,
}

#[derive(Serialize)]
pub struct Row {
    #[serde(flatten)]
    shape: Shape,
    kernel: String,
    kerf_us: f64,
    cublas_us: Option<f64>,
    kerf_spread: f64,
    cublas_spread: Option<f64>,
    kerf_error: f64,
    cublas_error: Option<f64>,
    workspace_bytes: usize,
    /// In a sweep, every plan that was timed. The first is the cost model's choice.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    candidates: Vec<Candidate>,
}

#[derive(Serialize)]
pub struct Candidate {
    pub kernel: String,
    pub us: f64,
    pub estimated_us: f64,
}

#[derive(Clone, Copy)]
pub struct Timing {
    pub median: f64,
    /// The range between the quartiles, as a share of the median.
    pub spread: f64,
}

impl Timing {
    pub fn of(mut times: Vec<f64>) -> Self {
        times.sort_by(f64::total_cmp);
        let quartile = |quarters: usize| times[times.len() * quarters / 4];
        Self { median: quartile(2), spread: (quartile(3) - quartile(1)) / quartile(2) }
    }
}

impl Row {
    pub fn new(
        shape: &Shape,
        plan: &Plan,
        kerf: Timing,
        cublas: Option<Timing>,
        errors: Errors,
        candidates: Vec<Candidate>,
    ) -> Self {
        Self {
            shape: shape.clone(),
            kernel: plan.to_string(),
            kerf_us: kerf.median,
            cublas_us: cublas.map(|timing| timing.median),
            kerf_spread: kerf.spread,
            cublas_spread: cublas.map(|timing| timing.spread),
            kerf_error: errors.kerf,
            cublas_error: errors.peer,
            workspace_bytes: plan.workspace_bytes(),
            candidates,
        }
    }

    /// Kerf's speed as a multiple of cuBLAS's.
    fn ratio(&self) -> Option<f64> {
        self.cublas_us.map(|cublas| cublas / self.kerf_us)
    }

    /// The sweep's best plan, and how many times as long the choice takes.
    fn regret(&self) -> Option<(&str, f64)> {
        let best = self.candidates.iter().min_by(|first, second| first.us.total_cmp(&second.us))?;
        Some((&best.kernel, self.candidates[0].us / best.us))
    }
}

impl Results {
    pub fn new(client: &Client, options: &ProblemOptions) -> Self {
        let card = client.properties().identity.name.clone();
        Self {
            format: 1,
            kerf_version: env!("CARGO_PKG_VERSION"),
            card,
            dtype: options.dtype,
            f32: options.f32,
            epilogue: options.epilogue,
            rows: Vec::new(),
        }
    }
}

fn geometric_mean(values: impl Iterator<Item = f64>) -> Option<f64> {
    let (sum, count) = values.fold((0.0, 0), |(sum, count), value| (sum + value.ln(), count + 1));
    (count > 0).then(|| (sum / f64::from(count)).exp())
}

impl fmt::Display for Results {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let swept = self.rows.iter().any(|row| row.regret().is_some());
        let mut table = Table::new();
        let titles =
            ["suite", "name", "kernel", "Kerf us", "spread", "TFLOP/s", "cuBLAS us", "ratio", "error ratio"];
        table
            .load_preset(presets::NOTHING)
            .set_header(titles.into_iter().chain(["over best", "best"].into_iter().filter(|_| swept)));
        let number = |value: Option<f64>, digits| {
            value
                .filter(|value| value.is_finite())
                .map_or("-".to_owned(), |value| format!("{value:.digits$}"))
        };
        for row in &self.rows {
            let Shape { suite, name, batch, m, n, k, .. } = &row.shape;
            let mut cells = vec![
                suite.clone(),
                name.clone(),
                row.kernel.clone(),
                format!("{:.1}", row.kerf_us),
                format!("{:.1}%", 100.0 * row.kerf_spread),
                format!("{:.1}", 2e-6 * (batch * m * n) as f64 * *k as f64 / row.kerf_us),
                number(row.cublas_us, 1),
                number(row.ratio(), 3),
                number(row.cublas_error.map(|theirs| row.kerf_error / theirs), 2),
            ];
            cells.extend(
                row.regret().into_iter().flat_map(|(best, regret)| [format!("{regret:.3}"), best.to_owned()]),
            );
            table.add_row(cells);
        }
        table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 1)));
        table
            .column_iter_mut()
            .take(10)
            .skip(3)
            .for_each(|column| column.set_cell_alignment(CellAlignment::Right));
        let policy = if self.dtype == DType::F32 { format!(" ({})", self.f32) } else { String::new() };
        write!(
            f,
            "{} in {}{policy}; every result was verified\n{}",
            self.card,
            self.dtype,
            table.trim_fmt()
        )?;

        let mut suites: Vec<&str> = Vec::new();
        for suite in self.rows.iter().map(|row| row.shape.suite.as_str()) {
            if !suites.contains(&suite) {
                suites.push(suite);
            }
        }
        for suite in suites {
            let ratios = self.rows.iter().filter(|row| row.shape.suite == suite).filter_map(Row::ratio);
            if let Some(mean) = geometric_mean(ratios.clone()) {
                write!(
                    f,
                    "\n{suite}: {mean:.3}x cuBLAS as a geometric mean, and {:.3}x at worst",
                    ratios.fold(f64::INFINITY, f64::min)
                )?;
            }
        }
        if let Some(regret) = geometric_mean(self.rows.iter().filter_map(|row| Some(row.regret()?.1))) {
            write!(
                f,
                "\nThe cost model's choice takes {regret:.3} times as long as the sweep's best, as a geometric mean"
            )?;
        }
        Ok(())
    }
}
