//! The passes from a claim to its program, in order.

use super::{
    Program, memory, order,
    steps::{self, Refusal},
};
use crate::{
    claim::{Claim, Sizes},
    coverage::Target,
    graph::{self, Exceptions},
    partition::partition,
};

impl Program {
    /// `exceptions` grow until every kernel has a plan.
    pub fn compile(
        claim: &Claim,
        sizes: &Sizes,
        scalars: &[f32],
        target: &Target,
        mut exceptions: Exceptions,
    ) -> Self {
        loop {
            let graph = graph::simplify(graph::build(claim, sizes, scalars, target, &exceptions));
            let partition = partition(&graph, &target.device, &exceptions.without_epilogue);
            match steps::program(claim, &graph, &partition, target) {
                Ok(mut program) => {
                    order::order(&mut program, claim, target);
                    memory::plan(&mut program, claim.inputs.len(), claim.updates_weights(), target);
                    return program;
                }
                Err(Refusal::Gemm { position, has_epilogue: true, error }) => {
                    log::debug!("running a product without its epilogue, because {error}");
                    assert!(exceptions.without_epilogue.insert(position), "an epilogue came back");
                }
                Err(Refusal::Gemm { position, error, .. }) => {
                    _ = exceptions.for_burn.insert(position, error.into())
                }
                Err(Refusal::Rows(error)) => {
                    log::warn!(
                        "leaving all but the matmuls of a window to Burn, because of a kernel of which {error}"
                    );
                    assert!(
                        !std::mem::replace(&mut exceptions.gemms_only, true),
                        "a GEMM needs no other kernel"
                    );
                }
            }
        }
    }
}
