//! The printed results. Columns get their widths at the start, so that each row can be printed as it finishes.

use crate::{
    results::{Results, Row, geometric_mean},
    shapes::{self, Shape, same_name},
};
use kerf_gemm::{DType, Plan};

const NAMES: [&str; 3] = ["suite", "name", "kernel"];
/// The columns of numbers, with their widths. Only a sweep has the last.
const NUMBERS: [(&str, usize); 7] = [
    ("Kerf us", 9),
    ("spread", 6),
    ("TFLOP/s", 7),
    ("cuBLAS us", 9),
    ("ratio", 6),
    ("error ratio", 11),
    ("over best", 9),
];

pub struct Table {
    name_widths: [usize; 3],
    is_sweep: bool,
}

impl Table {
    pub fn new<'a>(shapes: &[Shape], chosen: impl Iterator<Item = &'a Plan>, is_sweep: bool) -> Self {
        let mut name_widths = NAMES.map(str::len);
        for (shape, plan) in shapes.iter().zip(chosen) {
            for (width, name) in name_widths.iter_mut().zip([&shape.suite, &shape.name, &plan.to_string()]) {
                *width = name.chars().count().max(*width);
            }
        }
        Self { name_widths, is_sweep }
    }

    pub fn heading(&self, results: &Results) -> String {
        let Results { card, dtype, f32, .. } = results;
        let policy = if *dtype == DType::F32 { format!(" ({f32})") } else { String::new() };
        let titles = self.join(NAMES, NUMBERS.map(|(title, _)| title.to_owned()), "best");
        format!("{card} in {dtype}{policy}; every result is verified\n{titles}")
    }

    pub fn line(&self, row: &Row) -> String {
        let Shape { suite, name, batch, m, n, k, .. } = &row.shape;
        let number = |value: Option<f64>, digits| {
            value
                .filter(|value| value.is_finite())
                .map_or("-".to_owned(), |value| format!("{value:.digits$}"))
        };
        let (best, regret) = row.regret().unzip();
        let numbers = [
            format!("{:.1}", row.kerf_us),
            format!("{:.1}%", 100.0 * row.kerf_spread),
            format!("{:.1}", 2e-6 * (batch * m * n) as f64 * *k as f64 / row.kerf_us),
            number(row.cublas_us, 1),
            number(row.ratio(), 3),
            number(row.cublas_error.map(|theirs| row.kerf_error / theirs), 2),
            number(regret, 3),
        ];
        self.join([suite, name, &row.kernel], numbers, best.unwrap_or("-"))
    }

    fn join(&self, names: [&str; 3], numbers: [String; 7], best: &str) -> String {
        let names = names.iter().zip(self.name_widths).map(|(name, width)| format!("{name:<width$}"));
        let numbers = numbers.iter().zip(NUMBERS).map(|(number, (_, width))| format!("{number:>width$}"));
        let mut cells: Vec<_> = names.chain(numbers).collect();
        if self.is_sweep {
            cells.push(best.to_owned());
        } else {
            cells.pop();
        }
        cells.join(" ")
    }
}

/// The lines under the table: each suite's ratio, and a sweep's regret.
pub fn summary(rows: &[Row]) -> Vec<String> {
    let mut lines = Vec::new();
    for suite in shapes::suites(rows.iter().map(|row| &row.shape)) {
        let ratios = rows.iter().filter(|row| same_name(&row.shape.suite, suite)).filter_map(Row::ratio);
        if let Some(mean) = geometric_mean(ratios.clone()) {
            let worst = ratios.fold(f64::INFINITY, f64::min);
            lines.push(format!("{suite}: {mean:.3}x cuBLAS as a geometric mean, and {worst:.3}x at worst"));
        }
    }
    if let Some(regret) = geometric_mean(rows.iter().filter_map(|row| Some(row.regret()?.1))) {
        lines.push(format!(
            "The cost model's choice takes {regret:.3} times as long as the sweep's best, as a geometric mean"
        ));
    }
    lines
}
