//! Seeing what Burn records, and the matmuls that it runs outside Kerf's windows.

use crate::{
    backlog, ledger,
    operation::{Convolve, as_attention, as_convolution, as_matmul, is_deformable},
    reason::Reason,
    settings::{Checks, settings},
    streams,
};
use burn_fusion::observer::{BlockOperations, FusionObservation, FusionObserver};
use burn_ir::{AttentionOpIr, MatmulOpIr, OperationIr};
use burn_std::DType;
use std::{
    cell::RefCell,
    collections::HashMap,
    sync::{Arc, Mutex, PoisonError},
};

thread_local! {
    /// The running block's matmuls, until Kerf turns out to be what runs it.
    static UNCLAIMED: RefCell<Vec<MatmulOpIr>> = const { RefCell::new(Vec::new()) };
    /// The same for its `attention` calls, and its convolutions.
    static CALLS: RefCell<Vec<AttentionOpIr>> = const { RefCell::new(Vec::new()) };
    static CONVOLUTIONS: RefCell<Vec<Convolve>> = const { RefCell::new(Vec::new()) };
    /// Why the fuser left matmuls of these types to Burn. An observer is not told the device, but each device has
    /// a thread of its own.
    static LEFT: RefCell<HashMap<[DType; 2], Reason>> = RefCell::default();
}

pub fn start() {
    // The observation lasts as long as Kerf's registration: to the end of the process.
    std::mem::forget(FusionObservation::new(Arc::new(Watcher::default())));
}

pub fn block_is_claimed() {
    UNCLAIMED.with_borrow_mut(Vec::clear);
    CALLS.with_borrow_mut(Vec::clear);
    CONVOLUTIONS.with_borrow_mut(Vec::clear);
}

pub fn leave_to_burn(matmul: &MatmulOpIr, reason: Reason) {
    LEFT.with_borrow_mut(|left| left.insert(types(matmul), reason));
}

fn types(matmul: &MatmulOpIr) -> [DType; 2] {
    [matmul.lhs.dtype, matmul.rhs.dtype]
}

#[derive(Default)]
struct Watcher {
    /// In strict mode, a matmul that was not offered. An observer may not fail the block that it ran in.
    violation: Mutex<Option<String>>,
}

impl FusionObserver for Watcher {
    fn registered(&self, operation: &OperationIr) {
        backlog::start_if_idle();
        streams::recorded();
        if as_matmul(operation).is_some() {
            ledger::recorded_matmul();
        } else if as_attention(operation).is_some() {
            ledger::recorded_attention();
        } else if as_convolution(operation).is_some() {
            ledger::recorded_convolution();
        } else if is_deformable(operation) {
            let mut inputs = operation.inputs();
            ledger::recorded_convolution();
            ledger::convolution_fell_back(
                &Reason::Deformable,
                [(); 2].map(|()| inputs.next().expect("it has an image and offsets")),
            );
        }
        if settings().checks == Checks::Strict {
            let violation = self.violation.lock().unwrap_or_else(PoisonError::into_inner).take();
            if let Some(problem) = violation {
                panic!(
                    "the matmul {problem} did not run on Kerf, because {} (strict mode)",
                    Reason::NotOffered
                );
            }
        }
    }

    fn block_starts(&self, block: BlockOperations<'_>) {
        streams::ran(block.iter().len());
        // Kerf outscores Burn's fusers wherever it takes a matmul. If it does not run such a block of several
        // operations, Burn has skipped the block for a failed input.
        let may_run_on_burn = |matmul: &&MatmulOpIr| {
            block.iter().len() == 1 || LEFT.with_borrow(|left| left.contains_key(&types(matmul)))
        };
        let matmuls = block.iter().filter_map(as_matmul).filter(may_run_on_burn);
        UNCLAIMED.with_borrow_mut(|unclaimed| unclaimed.extend(matmuls.cloned()));
        CALLS.with_borrow_mut(|calls| calls.extend(block.iter().filter_map(as_attention).cloned()));
        CONVOLUTIONS.with_borrow_mut(|all| all.extend(block.iter().filter_map(as_convolution)));
    }

    fn block_ran(&self) {
        for call in CALLS.take() {
            ledger::attention_fell_back(&Reason::Attention, [&call.query, &call.key]);
        }
        for convolve in CONVOLUTIONS.take() {
            ledger::convolution_fell_back(&Reason::Convolution, convolve.operands.each_ref());
        }
        for matmul in UNCLAIMED.take() {
            let (operands, reason) =
                ([&matmul.lhs, &matmul.rhs], LEFT.with_borrow(|left| left.get(&types(&matmul)).cloned()));
            ledger::fell_back(&reason.unwrap_or(Reason::NotOffered), operands);
            if settings().checks == Checks::Strict {
                *self.violation.lock().unwrap_or_else(PoisonError::into_inner) =
                    Some(ledger::describe(operands));
            }
        }
    }
}
