//! `kerf-profiler explain`.

use crate::{DeviceName, cards::Card, problem::ProblemOptions};
use anyhow::Result;
use clap::Args;
use kerf_gemm::Device;

#[derive(Args)]
pub struct Options {
    #[command(flatten)]
    problem: ProblemOptions,
    /// auto, cuda, cuda:INDEX or wgpu.
    #[arg(long, default_value = "auto")]
    device: DeviceName,
    /// Plan for this card, such as h200 or rtx4090, and not for a device that is here.
    #[arg(long, conflicts_with = "device")]
    card: Option<Card>,
    /// How many of the plans that lost to list.
    #[arg(long, default_value_t = 5)]
    runners_up: usize,
}

pub fn run(options: &Options) -> Result<()> {
    let shapes = options.problem.shapes.list()?;
    let device = match options.card {
        Some(card) => card.device(),
        None => Device::of(&options.device.client()?),
    };
    let dtype = options.problem.dtype(&device)?;
    for shape in shapes {
        let plans = options.problem.plans(&options.problem.problem(&shape, dtype), &device)?;
        println!(
            "{}\n{}At {:.2} us it is the best of {} candidates, counting any handicap. Next come:",
            shape.name,
            plans[0].explain(),
            plans[0].estimated_microseconds(),
            plans.len()
        );
        for plan in plans.iter().skip(1).take(options.runners_up) {
            println!("{:>12.2} us  {plan}", plan.estimated_microseconds());
        }
        println!();
    }
    Ok(())
}
