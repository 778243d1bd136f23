//! Counting the products that Burn runs outside Kerf's windows.

use crate::{
    counters,
    operation::{Product, is_deformable},
    reason::Reason,
};
use burn_fusion::observer::BlockOperations;
use burn_std::DType;
use kerf_compiler::program::KernelKind;
use std::collections::HashMap;

#[derive(Default)]
pub struct Unclaimed {
    /// Those of the block that is running, until Kerf turns out to be what runs it.
    pub products: Vec<(Product, Reason)>,
    /// Why the fuser left matmuls of these types to Burn.
    pub left: HashMap<[DType; 2], Reason>,
}

impl Unclaimed {
    pub fn block_starts(&mut self, block: &BlockOperations) {
        for product in block.iter().filter(|operation| !is_deformable(operation)).filter_map(Product::of) {
            let reason =
                match (product.kind, self.left.get(&product.operands.each_ref().map(|side| side.dtype))) {
                    (KernelKind::Attention, _) => Reason::Attention,
                    (KernelKind::Convolution, _) => Reason::Convolution,
                    (_, Some(reason)) => reason.clone(),
                    _ if block.iter().len() == 1 => Reason::NotOffered,
                    // Kerf outscores Burn's fusers wherever it takes a matmul. If it does not run such a block of several
                    // operations, Burn has skipped the block for a failed input.
                    _ => continue,
                };
            self.products.push((product, reason));
        }
    }

    /// Counts what Burn has run. Returns the last matmul among that.
    pub fn block_ran(&mut self) -> Option<Product> {
        self.products.iter().for_each(|(product, reason)| counters::fell_back(product, reason));
        self.products.drain(..).map(|(product, _)| product).rfind(|product| product.kind == KernelKind::Gemm)
    }
}
