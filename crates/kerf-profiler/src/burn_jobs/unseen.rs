//! `varlen` at lengths that it has never had, beside their mean length repeated.

use super::models::{Spec, varlen};
use anyhow::{Result, bail, ensure};
use burn::{optim::AdamWConfig, prelude::Device};
use std::time::Instant;

/// The lengths that are timed.
const UNSEEN: usize = 200;
/// A prime, which takes the lengths in a scattered order.
const STRIDE: usize = 7919;
/// The steps at the mean length that are not timed.
const SETTLING: usize = 3;

/// The model first takes a step at each of its `lengths`, which are spread among the others.
pub fn run(model: Spec, device: &Device) -> Result<()> {
    let Spec::Varlen { sizes, lengths: known } = model else { bail!("only varlen has lengths that change") };
    let count = known + UNSEEN;
    ensure!(sizes.tokens > count, "{count} lengths need more than {} tokens", sizes.tokens);
    let mut lengths = Vec::from_iter((0..count).map(|number| sizes.tokens - number * STRIDE % count));
    let mean = lengths[known..].iter().sum::<usize>() / UNSEEN;
    lengths.extend([mean; SETTLING + UNSEEN]);
    let mut step = varlen::step(sizes, &lengths, AdamWConfig::new().init(), &device.clone().autodiff());
    for (steps, name) in [(known, "first"), (UNSEEN, "unseen"), (SETTLING, ""), (UNSEEN, "mean")] {
        device.sync()?;
        let (before, started) = (burn_kerf::report(), Instant::now());
        (0..steps).for_each(|_| _ = step());
        device.sync()?;
        let (each, after) = (started.elapsed().as_secs_f64() * 1e6 / steps as f64, burn_kerf::report());
        let kernels = |report: &burn_kerf::Report| report.kernels_compiled + report.kernels_loaded;
        let (programs, kernels) =
            (after.programs_compiled - before.programs_compiled, kernels(&after) - kernels(&before));
        if !name.is_empty() {
            println!(
                "{name}: {each:.1} us each in {steps} steps, with {programs} new programs and {kernels} new kernels"
            );
        }
    }
    Ok(())
}
