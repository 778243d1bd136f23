//! The line that an experiment prints.

use crate::chapter::Chapter;
use anyhow::Result;
use kerf_examples::say;
use std::fmt::Display;

pub fn skip(chapter: Chapter, label: &str, reason: impl Display) -> Result<()> {
    say!("{chapter}, {label}: skipped, since {reason}");
    Ok(())
}

/// Prints the rate of `amount`, which counts `unit`s, and what was done.
pub fn print(chapter: Chapter, label: &str, seconds: f64, (amount, unit): (usize, &str), job: impl Display) {
    let giga = amount as f64 / seconds / 1e9;
    let rate =
        if giga < 1e3 { format!("{giga:.2} G{unit}/s") } else { format!("{:.2} T{unit}/s", giga / 1e3) };
    say!("{chapter}, {label}: {rate}, {:.1} us for {job}", seconds * 1e6);
}
