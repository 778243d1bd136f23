//! Giving back, once for each device, the memory that only a model's first step needs.
//!
//! Burn makes parameters in a pool that nothing else uses, and the first update moves them all out of it. That would
//! leave a whole model's worth reserved for good, besides any scores that the first step had to store.

use crate::{operation::Meaning, trace::Trace};
use cubecl::prelude::Client;

/// How far training has come on a device.
#[derive(Default)]
pub enum Training {
    #[default]
    Untrained,
    Updated,
    Cleaned,
}

/// What a window says of how far training has come.
pub struct Signs {
    multiplies: bool,
    updates: bool,
}

impl Signs {
    pub fn of(trace: &Trace) -> Self {
        let multiplies = |meaning: &Meaning| matches!(meaning, Meaning::Matmul(_) | Meaning::Convolution(_));
        Self { multiplies: trace.meanings.iter().any(multiplies), updates: trace.updates_weights() }
    }
}

impl Training {
    /// Follows a window that is about to run. The first product after an update belongs to the second step.
    pub fn before(&mut self, window: &Signs, client: &Client) {
        match self {
            Self::Untrained if window.updates => *self = Self::Updated,
            Self::Updated if window.multiplies => {
                *self = Self::Cleaned;
                // This is refused during a graph's capture.
                _ = client
                    .memory_cleanup()
                    .inspect_err(|error| log::debug!("memory stays reserved: {error}"));
            }
            _ => {}
        }
    }
}
