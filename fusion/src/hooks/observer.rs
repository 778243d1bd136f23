//! Seeing what Burn records, and which blocks it runs.

use super::state::DeviceState;
use crate::{
    counters,
    operation::{Product, is_deformable},
    reason::Reason,
    settings::settings,
};
use burn_fusion::observer::{BlockOperations, FusionObservation, FusionObserver};
use burn_ir::OperationIr;
use kerf_compiler::program::Topic;
use parking_lot::Mutex;
use std::sync::Arc;

pub fn start() {
    // The observation lasts as long as Kerf's registration: to the end of the process.
    std::mem::forget(FusionObservation::new(Arc::new(Observer::default())));
}

#[derive(Default)]
struct Observer {
    /// In strict mode, a matmul that was not offered. An observer may not fail the block that it ran in.
    violation: Mutex<Option<Product>>,
}

impl FusionObserver for Observer {
    fn registered(&self, operation: &OperationIr) {
        DeviceState::with_recording(|state| {
            if let Some(backlog) = &state.device.backlog {
                backlog.start_if_idle();
            }
            state.streams.recorded();
        });
        if let Some(product) = Product::of(operation) {
            counters::count(Topic::Recorded(product.kind));
            if is_deformable(operation) {
                counters::fell_back(&product, &Reason::Deformable);
            }
        }
        if let Some(matmul) = settings().is_strict.then(|| self.violation.lock().take()).flatten() {
            panic!("{matmul} did not run on Kerf, because {} (strict mode)", Reason::NotOffered);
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
            state.executor.lazies.prune();
            let matmul = state.unclaimed.lock().block_ran();
            if matmul.is_some() && settings().is_strict {
                *self.violation.lock() = matmul;
            }
        });
    }
}
