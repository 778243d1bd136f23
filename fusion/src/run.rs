//! A claim as one of Burn's optimizations, with a program for each of its recent sizes.

use crate::{
    bind::{self, Captured, Run, Tensors, Unfused},
    claim::{Claim, Sizes},
    cleanup::Signs,
    coverage::Coverage,
    graph::Exceptions,
    ledger,
    program::Program,
    recovery::Updates,
    repeats,
    settings::simulation,
    streams, watcher,
};
use burn_cubecl::fusion::FusedOperation;
use burn_ir::OperationIr;
use lru::LruCache;
use std::{
    cell::{OnceCell, RefCell},
    collections::VecDeque,
    sync::Arc,
};

/// A claim keeps programs for about this many operations in all, and for this many sizes at least.
const KEPT_OPERATIONS: usize = 1 << 15;
const MIN_PROGRAMS: usize = 16;
/// The isolated operations of a device whose programs are kept.
const KEPT_ISOLATED: usize = 16;

pub struct Optimization {
    coverage: Arc<Coverage>,
    claim: Claim,
    signs: Signs,
    updates: Updates,
    /// Found when a capture first needs them.
    successors: OnceCell<Vec<bind::Successor>>,
    programs: LruCache<Sizes, Arc<Program>>,
}

impl Optimization {
    pub fn new(coverage: Arc<Coverage>, operations: Vec<OperationIr>) -> Self {
        let claim = Claim::new(operations);
        let (signs, updates, successors) = (Signs::of(&claim), Updates::default(), OnceCell::new());
        Self { coverage, claim, signs, updates, successors, programs: LruCache::unbounded() }
    }

    fn compile(&self, sizes: &Sizes, scalars: &[f32]) -> Program {
        let (coverage, claim) = (&self.coverage, &self.claim);
        let refused = |(position, meaning)| Some((position, coverage.refusal_in_window(meaning)?));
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
        let (coverage, claim, updates) = (&self.coverage, &self.claim, &mut self.updates);
        let captured = Captured::among_inputs(coverage, claim, context);
        // A replay runs no host code, so a captured step cannot be undone.
        let guard = (!coverage.client.is_capturing())
            .then(|| streams::current(|stream| stream.step.before(coverage, claim, updates, context)))
            .flatten();
        let (slots, sizes, scalars) = bind::call(&self.claim, context);
        let known = self.programs.get(&sizes).filter(|program| program.suits(&scalars)).cloned();
        let program = match known {
            Some(program) => program,
            None => {
                let program = Arc::new(self.compile(&sizes, &scalars));
                if self.programs.len() >= MIN_PROGRAMS.max(KEPT_OPERATIONS / claim.operations.len()) {
                    self.programs.pop_lru();
                }
                self.programs.put(sizes, program.clone());
                program
            }
        };
        ledger::ran(&program.tally);
        if let Some(simulation) = simulation() {
            (simulation.show)(&program.outline());
        }
        let run = Run { coverage, claim, program: &program, slots, scalars, jobs: Vec::new(), captured };
        let captured = run.run(context, unfused);
        if let Some(guard) = guard {
            guard.after(coverage, context);
        }
        if let Some(captured) = captured {
            captured.write_back(self.successors.get_or_init(|| bind::successors(claim)), context);
        }
    }

    fn to_state(&self) -> Vec<OperationIr> {
        self.claim.operations.clone()
    }

    fn from_state(device: &cubecl::Device, operations: Vec<OperationIr>) -> Self {
        Self::new(Coverage::of(device), operations)
    }
}

/// One operation whose [parameters keep changing](crate::variants). Burn keeps this for good, so it holds no program.
pub struct Isolated {
    coverage: Arc<Coverage>,
    operation: OperationIr,
}

impl Isolated {
    pub fn new(coverage: Arc<Coverage>, operation: OperationIr) -> Self {
        Self { coverage, operation }
    }
}

impl FusedOperation for Isolated {
    const NAME: &'static str = Optimization::NAME;
    type State = Vec<OperationIr>;

    fn num_ops_fused(&self) -> usize {
        1
    }

    fn run(&mut self, context: &mut Tensors, unfused: Unfused) {
        thread_local! {
            /// The newest is last. Each device records on a thread of its own.
            static RECENT: RefCell<VecDeque<Optimization>> = RefCell::default();
        }
        RECENT.with_borrow_mut(|recent| {
            let is_it = |known: &Optimization| {
                known.claim.operations[0] == self.operation && known.coverage.device == self.coverage.device
            };
            let known = recent.iter().position(is_it).and_then(|place| recent.remove(place));
            let mut optimization =
                known.unwrap_or_else(|| Optimization::new(self.coverage.clone(), self.to_state()));
            optimization.run(context, unfused);
            recent.push_back(optimization);
            if recent.len() > KEPT_ISOLATED {
                recent.pop_front();
            }
        });
    }

    fn to_state(&self) -> Vec<OperationIr> {
        vec![self.operation.clone()]
    }

    fn from_state(device: &cubecl::Device, mut operations: Vec<OperationIr>) -> Self {
        Self::new(Coverage::of(device), operations.remove(0))
    }
}
