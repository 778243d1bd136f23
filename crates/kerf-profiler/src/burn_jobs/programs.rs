//! The programs that a card would run for one step of a model. None of Kerf's kernels runs, so any device will do.

use super::models::{self, Additions, Spec};
use crate::cards::Card;
use anyhow::Result;
use burn::prelude::Device;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// The first steps make parameters and the optimizer's state, and so have programs of their own.
const FIRST_STEPS: usize = 2;

static PRINTS: AtomicBool = AtomicBool::new(false);

/// This must come before the device's first operation.
pub fn simulate(card: Card) {
    _ = kerf_fusion::STAND_IN.set(kerf_fusion::StandIn::Card(card.device(), |program| {
        if PRINTS.load(Relaxed) {
            println!("{program}\n");
        }
    }));
}

pub fn print(model: Spec, additions: Additions, device: &Device) -> Result<()> {
    let mut step = models::step(model, additions, device);
    for number in 0..=FIRST_STEPS {
        PRINTS.store(number == FIRST_STEPS, Relaxed);
        let _result = step();
        device.sync()?;
        PRINTS.store(false, Relaxed);
    }
    Ok(())
}
