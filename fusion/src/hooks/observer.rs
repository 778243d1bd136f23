//! Seeing what Burn records, and which blocks it runs.

use super::state::DeviceState;
use crate::{
    counters,
    operation::{as_attention, as_convolution, as_matmul, is_deformable},
    reason::Reason,
    settings::{Checks, settings},
};
use burn_fusion::observer::{BlockOperations, FusionObservation, FusionObserver};
use burn_ir::OperationIr;
use parking_lot::Mutex;
use std::sync::Arc;

pub fn start() {
    // The observation lasts as long as Kerf's registration: to the end of the process.
    std::mem::forget(FusionObservation::new(Arc::new(Observer::default())));
}

#[derive(Default)]
struct Observer {
    /// In strict mode, a matmul that was not offered. An observer may not fail the block that it ran in.
    violation: Mutex<Option<String>>,
}

impl FusionObserver for Observer {
    fn registered(&self, operation: &OperationIr) {
        DeviceState::with_recording(|state| {
            if let Some(backlog) = &state.device.backlog {
                backlog.start_if_idle();
            }
            state.streams.recorded();
        });
        if as_matmul(operation).is_some() {
            counters::recorded_matmul();
        } else if as_attention(operation).is_some() {
            counters::recorded_attention();
        } else if as_convolution(operation).is_some() {
            counters::recorded_convolution();
        } else if is_deformable(operation) {
            let mut inputs = operation.inputs();
            counters::recorded_convolution();
            counters::convolution_fell_back(
                &Reason::Deformable,
                [(); 2].map(|()| inputs.next().expect("it has an image and offsets")),
            );
        }
        if settings().checks == Checks::Strict {
            let violation = self.violation.lock().take();
            if let Some(problem) = violation {
                panic!(
                    "the matmul {problem} did not run on Kerf, because {} (strict mode)",
                    Reason::NotOffered
                );
            }
        }
    }

    fn block_starts(&self, block: BlockOperations<'_>) {
        DeviceState::with_recording(|state| {
            state.streams.ran(block.iter().len());
            state.unclaimed.lock().block_starts(&block);
        });
    }

    fn block_ran(&self) {
        DeviceState::with_recording(|state| {
            let matmul = state.unclaimed.lock().block_ran();
            if matmul.is_some() && settings().checks == Checks::Strict {
                *self.violation.lock() = matmul;
            }
        });
    }
}
