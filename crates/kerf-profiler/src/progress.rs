//! The bar that long commands show on a terminal.

use indicatif::{ProgressBar, ProgressStyle};

pub fn progress_bar(steps: usize) -> ProgressBar {
    let style =
        ProgressStyle::with_template("{bar:30} {pos}/{len} {elapsed} {msg}").expect("the template is valid");
    ProgressBar::new(steps as u64).with_style(style)
}
