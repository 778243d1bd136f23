//! Giving back, once for each device, the memory that only a model's first step needs.
//!
//! Burn makes parameters in a pool that nothing else uses, and the first update moves them all out of it. That would
//! leave a whole model's worth reserved for good, besides any scores that the first step had to store.

use crate::{claim::Claim, operation::Meaning};
use cubecl::prelude::Client;
use std::cell::Cell;

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Untrained,
    Updated,
    Done,
}

thread_local! {
    /// Each device records on a thread of its own.
    static STAGE: Cell<Stage> = const { Cell::new(Stage::Untrained) };
}

/// What a window says of how far training has come.
pub struct Signs {
    multiplies: bool,
    updates: bool,
}

impl Signs {
    pub fn of(claim: &Claim) -> Self {
        let multiplies = |meaning: &Meaning| matches!(meaning, Meaning::Matmul(_) | Meaning::Convolution(_));
        Self { multiplies: claim.meanings.iter().any(multiplies), updates: claim.updates_weights() }
    }

    /// The first product after an update belongs to the second step.
    pub fn before_running(&self, client: &Client) {
        match STAGE.get() {
            Stage::Untrained if self.updates => STAGE.set(Stage::Updated),
            Stage::Updated if self.multiplies => {
                STAGE.set(Stage::Done);
                // This is refused during a graph's capture.
                _ = client
                    .memory_cleanup()
                    .inspect_err(|error| log::debug!("memory stays reserved: {error}"));
            }
            _ => {}
        }
    }
}
