//! `kerf-profiler explain`.

use crate::{DeviceName, cards, problem::ProblemOptions};
use anyhow::Result;
use clap::{Args, ValueEnum};
use kerf_gemm::Device;

/// One card of each architecture, for `compile`.
#[derive(Clone, Copy, ValueEnum)]
pub enum Card {
    A100,
    Rtx3090,
    Rtx4090,
    H100,
    Rtx5090,
}

impl Card {
    /// Its compute capability and its multiprocessors.
    pub fn specification(self) -> (u32, usize) {
        match self {
            Self::A100 => (80, 108),
            Self::Rtx3090 => (86, 82),
            Self::Rtx4090 => (89, 128),
            Self::H100 => (90, 132),
            Self::Rtx5090 => (120, 170),
        }
    }

    pub fn device(self) -> Device {
        let (sm, multiprocessors) = self.specification();
        Device::nvidia(sm, multiprocessors)
    }
}

#[derive(Args)]
pub struct Options {
    #[command(flatten)]
    problem: ProblemOptions,
    /// auto, cuda, cuda:INDEX or wgpu.
    #[arg(long, default_value = "auto")]
    device: DeviceName,
    /// Plan for this card, such as h200 or rtx4090, and not for a device that is here.
    #[arg(long, conflicts_with = "device")]
    card: Option<cards::Card>,
    /// How many of the plans that lost to list.
    #[arg(long, default_value_t = 5)]
    runners_up: usize,
}

pub fn run(options: &Options) -> Result<()> {
    let shapes = options.problem.shapes()?;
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
