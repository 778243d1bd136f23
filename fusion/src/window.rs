//! Kerf's fuser: it collects a block's operations for as long as a matmul could still absorb more.
//!
//! Burn feeds every operation of a block to every fuser, open or closed, and the best ready one wins a
//! prefix. Kerf's stays closed until it sees a matmul, so code without one fuses exactly as it does
//! without Kerf. From then on it is ready, and claims all up to the last matmul and its epilogue.
//! That is why no matmul in a block can slip past it.

use crate::{
    Settings, ledger,
    operation::{Meaning, meaning},
    run::Optimization,
};
pub use burn_cubecl::fusion::RegistryError;
use burn_cubecl::fusion::{CubeFuser, CubeOptimization, OptimizationProvider};
use burn_fusion::{FuserProperties, FuserStatus, OperationFuser};
use burn_ir::{MatmulOpIr, OperationIr, TensorId};
use std::{collections::HashSet, sync::OnceLock};

/// The operations for which a result waits for a consumer. An activation's derivative comes some twenty
/// after the input gradient that it multiplies.
const PATIENCE: usize = 48;
/// A window ends at the next good place once it has this many matmuls, and anywhere at this many operations.
const MATMULS: usize = 8;
const OPERATIONS: usize = 512;
/// Higher than any score of Burn's own fusers.
const SCORE: u64 = 1 << 40;

static SETTINGS: OnceLock<Settings> = OnceLock::new();

pub(crate) fn settings() -> &'static Settings {
    SETTINGS.wait()
}

/// Adds Kerf to Burn's fusers, for the rest of the process.
///
/// # Errors
///
/// Burn has already run an operation, or Kerf is already registered.
pub fn register(settings: Settings) -> Result<(), RegistryError> {
    burn_cubecl::fusion::register(Provider)?;
    SETTINGS.get_or_init(|| settings);
    ledger::watch();
    Ok(())
}

struct Provider;

impl OptimizationProvider for Provider {
    type Operation = Optimization;

    fn fuser(&self, device: &cubecl::Device) -> CubeFuser {
        CubeFuser::new(Fuser { device: device.clone(), window: Window::default() })
    }
}

#[derive(Clone, Default)]
struct Window {
    operations: Vec<OperationIr>,
    tensors: HashSet<TensorId>,
    matmuls: usize,
    /// Results of matmuls that no operation has ended the epilogue of, and when each was made.
    waiting: Vec<(TensorId, usize)>,
    /// The factors of the last matmul, unless it shared one with the matmul before it.
    unpaired: Option<[TensorId; 2]>,
    /// Whether the last operation is a matmul that is left to start the next window.
    cut: bool,
}

impl Window {
    fn push(&mut self, operation: &OperationIr) {
        let now = self.operations.len();
        self.operations.push(operation.clone());
        self.tensors.extend(operation.nodes().iter().map(|tensor| tensor.id));

        let before = self.waiting.len();
        self.waiting.retain(|(id, _)| operation.inputs().all(|input| input.id != *id));
        let continues = self.waiting.len() < before;
        self.waiting.retain(|(_, since)| now - since < PATIENCE);

        self.cut = false;
        match meaning(operation) {
            Meaning::Matmul(matmul) => self.push_matmul(&matmul, now),
            Meaning::ElementWise(step) if continues => self.waiting.push((step.out.id, now)),
            Meaning::View(view) if continues => self.waiting.push((view.out.id, now)),
            Meaning::Sum { axes, out, .. }
                if continues && axes.iter().all(|axis| axis + 2 < out.shape.len()) =>
            {
                self.waiting.push((out.id, now));
            }
            _ => {}
        }
    }

    fn push_matmul(&mut self, matmul: &MatmulOpIr, now: usize) {
        // The two gradients of a matmul share a factor, and the first one's epilogue follows the second.
        let factors = [matmul.lhs.id, matmul.rhs.id];
        let completes_pair =
            self.unpaired.is_some_and(|earlier| earlier.iter().any(|id| factors.contains(id)));
        self.unpaired = (!completes_pair).then_some(factors);

        let finished = self.waiting.is_empty() || (self.matmuls >= MATMULS && !completes_pair);
        self.cut = settings().fusion && self.matmuls > 0 && finished && self.is_the_only_block();
        self.matmuls += 1;
        self.waiting.push((matmul.out.id, now));
    }

    /// Closing ends Burn's search only if no other block is open. Otherwise a sync could come first and
    /// run the matmul that was left over unfused. Relative ids count up from zero, so a gap is another block.
    fn is_the_only_block(&self) -> bool {
        self.tensors.iter().all(|id| (id.value() as usize) < self.tensors.len())
    }
}

#[derive(Clone)]
struct Fuser {
    device: cubecl::Device,
    window: Window,
}

impl OperationFuser<CubeOptimization> for Fuser {
    fn fuse(&mut self, operation: &OperationIr) {
        self.window.push(operation);
    }

    fn finish(&mut self) -> CubeOptimization {
        CubeOptimization::new(Optimization::new(&self.device, &self.window.operations[..self.len()]))
    }

    fn reset(&mut self) {
        self.window = Window::default();
    }

    fn status(&self) -> FuserStatus {
        let window = &self.window;
        let open = settings().fusion
            && !window.waiting.is_empty()
            && !window.cut
            && window.operations.len() < OPERATIONS;
        if open { FuserStatus::Open } else { FuserStatus::Closed }
    }

    fn properties(&self) -> FuserProperties {
        let ready = self.window.matmuls > 0;
        FuserProperties { ready, score: if ready { SCORE } else { 0 } }
    }

    fn len(&self) -> usize {
        self.window.operations.len() - usize::from(self.window.cut)
    }

    fn clone_dyn(&self) -> Box<dyn OperationFuser<CubeOptimization>> {
        Box::new(self.clone())
    }
}
