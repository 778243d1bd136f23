//! Counting the products that Burn runs outside Kerf's windows.

use crate::{
    counters,
    operation::{Convolve, as_attention, as_convolution, as_matmul},
    reason::Reason,
};
use burn_fusion::observer::BlockOperations;
use burn_ir::{AttentionOpIr, MatmulOpIr};
use burn_std::DType;
use std::collections::HashMap;

/// The products of the block that is running, until Kerf turns out to be what runs it.
#[derive(Default)]
pub struct Unclaimed {
    matmuls: Vec<MatmulOpIr>,
    calls: Vec<AttentionOpIr>,
    convolutions: Vec<Convolve>,
    /// Why the fuser left matmuls of these types to Burn.
    left: HashMap<[DType; 2], Reason>,
}

fn types(matmul: &MatmulOpIr) -> [DType; 2] {
    [matmul.lhs.dtype, matmul.rhs.dtype]
}

impl Unclaimed {
    pub fn leave_to_burn(&mut self, matmul: &MatmulOpIr, reason: Reason) {
        self.left.insert(types(matmul), reason);
    }

    pub fn block_starts(&mut self, block: &BlockOperations) {
        // Kerf outscores Burn's fusers wherever it takes a matmul. If it does not run such a block of several
        // operations, Burn has skipped the block for a failed input.
        let may_run_on_burn =
            |matmul: &&MatmulOpIr| block.iter().len() == 1 || self.left.contains_key(&types(matmul));
        self.matmuls.extend(block.iter().filter_map(as_matmul).filter(may_run_on_burn).cloned());
        self.calls.extend(block.iter().filter_map(as_attention).cloned());
        self.convolutions.extend(block.iter().filter_map(as_convolution));
    }

    /// Says that Kerf runs the block.
    pub fn clear(&mut self) {
        self.matmuls.clear();
        self.calls.clear();
        self.convolutions.clear();
    }

    /// Counts what Burn has run. Returns the last matmul among that, in words.
    pub fn block_ran(&mut self) -> Option<String> {
        for call in &self.calls {
            counters::attention_fell_back(&Reason::Attention, [&call.query, &call.key]);
        }
        for convolve in &self.convolutions {
            counters::convolution_fell_back(&Reason::Convolution, convolve.operands.each_ref());
        }
        for matmul in &self.matmuls {
            counters::fell_back(
                self.left.get(&types(matmul)).unwrap_or(&Reason::NotOffered),
                [&matmul.lhs, &matmul.rhs],
            );
        }
        let last = self.matmuls.last().map(|matmul| counters::describe([&matmul.lhs, &matmul.rhs]));
        self.clear();
        last
    }
}
