//! Kerf's fuser: it collects a block's operations for as long as a matmul could still absorb more.
//!
//! Burn sorts a segment of its stream into blocks, feeds each block to every fuser, open or closed, and
//! lets the best ready one win a prefix. Kerf's is never ready in a segment without a matmul, so such code
//! fuses exactly as it does without Kerf.
//!
//! Otherwise it wins every block, and takes each one whole. Burn gathers what fusers leave of several blocks
//! into one, and if that makes a cycle it runs the entire segment unfused, matmuls too. Only the last
//! operations of a segment's only block are safe to leave.

use crate::{
    Settings, ledger,
    matcher::PATIENCE,
    operation::{Meaning, as_matmul, meaning},
    run::Optimization,
};
pub use burn_cubecl::fusion::RegistryError;
use burn_cubecl::fusion::{CubeFuser, CubeOptimization, OptimizationProvider};
use burn_fusion::{FuserProperties, FuserStatus, OperationFuser};
use burn_ir::{MatmulOpIr, OperationIr, TensorId};
use std::{
    collections::HashSet,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

/// A window ends at the next good place once it has this many matmuls.
const MATMULS: usize = 8;
/// It ends after an epilogue once it has this many operations, and anywhere at twice as many.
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
        CubeFuser::new(Fuser {
            device: device.clone(),
            window: Window::default(),
            has_matmul: Arc::default(),
        })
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
    /// The highest id among the tensors.
    newest: Option<u64>,
    state: State,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum State {
    #[default]
    Open,
    /// It is the only block, and every epilogue has ended.
    Done,
    /// It is the only block, and ends in a matmul that is left, with its views, to start the next window.
    Cut,
    /// It is too long. Staying closed makes merges fail, and enough of those end the segment.
    Full,
}

impl Window {
    fn push(&mut self, operation: &OperationIr) {
        let now = self.operations.len();
        self.operations.push(operation.clone());
        let is_alone =
            self.record_tensors(operation) && self.matmuls + usize::from(as_matmul(operation).is_some()) > 0;

        let before = self.waiting.len();
        self.waiting.retain(|(id, _)| operation.inputs().all(|input| input.id != *id));
        let continues = self.waiting.len() < before;
        self.waiting.retain(|(_, since)| now - since < PATIENCE);
        let mut cuts = false;
        let result = match meaning(operation) {
            Meaning::Matmul(matmul) => {
                cuts = self.starts_afresh(&matmul);
                self.matmuls += 1;
                Some(matmul.out)
            }
            Meaning::ElementWise(step) if continues => Some(step.out),
            Meaning::View(view) if continues => Some(view.out),
            Meaning::Sum { axes, out } if continues && axes.iter().all(|axis| axis + 2 < out.shape.len()) => {
                Some(out)
            }
            _ => None,
        };
        self.waiting.extend(result.filter(|_| settings().fusion).map(|result| (result.id, now)));

        let is_idle = self.waiting.is_empty();
        self.state = if self.state == State::Full || now >= if is_idle { OPERATIONS } else { 2 * OPERATIONS }
        {
            State::Full
        } else if is_alone && is_idle {
            State::Done
        } else if is_alone && cuts {
            State::Cut
        } else {
            State::Open
        };
    }

    /// Returns whether `operation` is the newest of the stream and this is the stream's only block.
    /// Relative ids count up from zero, so a gap is another block, and an old id is a merge.
    fn record_tensors(&mut self, operation: &OperationIr) -> bool {
        self.tensors.extend(operation.nodes().iter().map(|tensor| tensor.id));
        let newest = operation.nodes().iter().map(|tensor| tensor.id.value()).max();
        let is_newest = newest > self.newest;
        self.newest = self.newest.max(newest);
        is_newest && newest.is_some_and(|id| id as usize + 1 == self.tensors.len())
    }

    /// Whether the window is better ended just before `matmul`.
    fn starts_afresh(&mut self, matmul: &MatmulOpIr) -> bool {
        // The two gradients of a matmul share a factor, and the first one's epilogue follows the second.
        let factors = [matmul.lhs.id, matmul.rhs.id];
        let completes_pair =
            self.unpaired.is_some_and(|earlier| earlier.iter().any(|id| factors.contains(id)));
        self.unpaired = (!completes_pair).then_some(factors);
        self.matmuls > 0 && (self.waiting.is_empty() || (self.matmuls >= MATMULS && !completes_pair))
    }
}

#[derive(Clone)]
struct Fuser {
    device: cubecl::Device,
    window: Window,
    /// Whether the segment has a matmul. The fusers of its blocks are clones of one, and share this.
    has_matmul: Arc<AtomicBool>,
}

impl OperationFuser<CubeOptimization> for Fuser {
    fn fuse(&mut self, operation: &OperationIr) {
        self.window.push(operation);
        self.has_matmul.fetch_or(self.window.matmuls > 0, Relaxed);
    }

    fn finish(&mut self) -> CubeOptimization {
        CubeOptimization::new(Optimization::new(&self.device, &self.window.operations[..self.len()]))
    }

    fn reset(&mut self) {
        self.window = Window::default();
        self.has_matmul = Arc::default();
    }

    fn status(&self) -> FuserStatus {
        if self.has_matmul.load(Relaxed) && self.window.state == State::Open {
            FuserStatus::Open
        } else {
            FuserStatus::Closed
        }
    }

    fn properties(&self) -> FuserProperties {
        let ready = self.has_matmul.load(Relaxed) && !self.window.operations.is_empty();
        FuserProperties { ready, score: if ready { SCORE } else { 0 } }
    }

    fn len(&self) -> usize {
        let operations = &self.window.operations;
        if self.window.state != State::Cut {
            return operations.len();
        }
        let leads_up =
            |operation: &&OperationIr| matches!(meaning(operation), Meaning::View(_) | Meaning::Drop);
        operations.len() - 1 - operations.iter().rev().skip(1).take_while(leads_up).count()
    }

    fn clone_dyn(&self) -> Box<dyn OperationFuser<CubeOptimization>> {
        Box::new(self.clone())
    }
}
