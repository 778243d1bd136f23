//! A claim as one of Burn's optimizations, with a program for each of its recent sizes.

use crate::{
    bind::{self, Run, Tensors, Unfused},
    claim::{Claim, Sizes},
    cleanup::Signs,
    coverage::Coverage,
    graph::Exceptions,
    ledger,
    operation::Meaning,
    program::Program,
    repeats,
    settings::settings,
    watcher,
};
use burn_cubecl::fusion::FusedOperation;
use burn_ir::OperationIr;
use lru::LruCache;
use std::sync::Arc;

/// A claim keeps programs for about this many operations in all, and for this many sizes at least.
const KEPT_OPERATIONS: usize = 1 << 15;
const MIN_PROGRAMS: usize = 16;

pub struct Optimization {
    coverage: Arc<Coverage>,
    claim: Claim,
    signs: Signs,
    programs: LruCache<Sizes, Arc<Program>>,
}

impl Optimization {
    pub fn new(coverage: Arc<Coverage>, operations: Vec<OperationIr>) -> Self {
        let claim = Claim::new(operations);
        Self { coverage, signs: Signs::of(&claim), claim, programs: LruCache::unbounded() }
    }

    fn compile(&self, sizes: &Sizes, scalars: &[f32]) -> Program {
        let (coverage, claim) = (&self.coverage, &self.claim);
        let refused = |(position, meaning): (usize, &Meaning)| match meaning {
            Meaning::Matmul(matmul) => Some((position, coverage.refusal(matmul)?)),
            Meaning::Convolution(convolve) => Some((position, coverage.refusal_of(convolve.out.dtype)?)),
            _ => None,
        };
        let for_burn = claim.meanings.iter().enumerate().filter_map(refused).collect();
        let exceptions = Exceptions { for_burn, gemms_only: !coverage.fuses(), ..Exceptions::default() };
        let program = Program::compile(claim, sizes, scalars, &coverage.target, exceptions);
        if coverage.settings.prints_programs {
            eprintln!("Kerf compiled a window of {} operations:\n{program}", claim.operations.len());
        }
        // Other sizes mostly need the same kernels.
        if self.programs.is_empty() {
            bind::compile_ahead(&program, coverage);
        }
        program
    }
}

impl FusedOperation for Optimization {
    const NAME: &'static str = "kerf";
    type State = Vec<OperationIr>;

    fn num_ops_fused(&self) -> usize {
        self.claim.operations.len()
    }

    fn run(&mut self, context: &mut Tensors, unfused: Unfused) {
        watcher::block_is_claimed();
        repeats::ran(self.claim.operations.len());
        self.signs.before_running(&self.coverage.client);
        let (slots, sizes, scalars) = bind::call(&self.claim, context);
        let known = self.programs.get(&sizes).filter(|program| program.suits(&scalars));
        let program = known.cloned().unwrap_or_else(|| {
            let program = Arc::new(self.compile(&sizes, &scalars));
            if self.programs.len() >= MIN_PROGRAMS.max(KEPT_OPERATIONS / self.claim.operations.len()) {
                self.programs.pop_lru();
            }
            self.programs.put(sizes, program.clone());
            program
        });
        ledger::ran(&program.tally);
        Run {
            coverage: &self.coverage,
            claim: &self.claim,
            program: &program,
            slots,
            scalars,
            jobs: Vec::new(),
        }
        .run(context, unfused);
    }

    fn to_state(&self) -> Vec<OperationIr> {
        self.claim.operations.clone()
    }

    fn from_state(device: &cubecl::Device, operations: Vec<OperationIr>) -> Self {
        Self::new(Arc::new(Coverage::new(device, settings())), operations)
    }
}
