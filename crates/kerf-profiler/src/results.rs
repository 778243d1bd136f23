//! What a run measured. This is also the JSON file.

use crate::{cards::Card, problem::EpilogueName, shapes::Shape};
use kerf_gemm::{DType, F32Policy};
use serde::{Deserialize, Serialize};

/// Within a format, fields are only ever added. Anything else needs a new one, and a migration.
pub const FORMAT: u32 = 1;

#[derive(Serialize, Deserialize)]
pub struct Results {
    pub format: u32,
    pub kerf_version: String,
    pub card: String,
    /// The first files of this format lack it.
    pub nvidia: Option<Card>,
    pub dtype: DType,
    pub f32: F32Policy,
    pub epilogue: EpilogueName,
    pub rows: Vec<Row>,
}

#[derive(Serialize, Deserialize)]
pub struct Row {
    #[serde(flatten)]
    pub shape: Shape,
    pub kernel: String,
    pub kerf_us: f64,
    pub cublas_us: Option<f64>,
    pub kerf_spread: f64,
    pub cublas_spread: Option<f64>,
    pub kerf_error: f64,
    pub cublas_error: Option<f64>,
    pub workspace_bytes: usize,
    /// In a sweep, every plan that was timed. The first is the cost model's choice.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub candidates: Vec<Candidate>,
}

#[derive(Serialize, Deserialize)]
pub struct Candidate {
    pub kernel: String,
    pub us: f64,
    pub estimated_us: f64,
}

impl Row {
    /// Kerf's speed as a multiple of cuBLAS's.
    pub fn ratio(&self) -> Option<f64> {
        self.cublas_us.map(|cublas| cublas / self.kerf_us)
    }

    /// The sweep's best plan, and how many times as long the choice takes.
    pub fn regret(&self) -> Option<(&str, f64)> {
        let best = self.candidates.iter().min_by(|first, second| first.us.total_cmp(&second.us))?;
        Some((&best.kernel, self.candidates[0].us / best.us))
    }
}

pub fn geometric_mean(values: impl Iterator<Item = f64>) -> Option<f64> {
    let (sum, count) = values.fold((0.0, 0), |(sum, count), value| (sum + value.ln(), count + 1));
    (count > 0).then(|| (sum / f64::from(count)).exp())
}
