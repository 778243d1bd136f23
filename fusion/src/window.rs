//! Kerf's fuser: it collects a block's operations for as long as a matmul could still absorb more.
//!
//! Burn sorts a segment of its stream into blocks, feeds each block to every fuser, open or closed, and
//! lets the best ready one win a prefix. Kerf's is never ready in a segment without a matmul, so such code
//! fuses exactly as it does without Kerf.
//!
//! Otherwise it wins every block, and takes each one whole. Burn gathers what fusers leave of several blocks
//! into one, and if that makes a cycle it runs the entire segment unfused, matmuls too. Only the last
//! operations of a segment's only block are safe to leave.
//!
//! One unrelated operation, such as a drop, makes a second block that never merges. Burn's search takes time
//! quadratic in a segment's length, so such a segment is ended too, even if that splits an epilogue off.

use crate::{
    Settings, ledger,
    matcher::PATIENCE,
    operation::{Meaning, as_matmul, meaning},
    run::Optimization,
};
pub use burn_cubecl::fusion::RegistryError;
use burn_cubecl::fusion::{CubeFuser, CubeOptimization, OptimizationProvider};
use burn_fusion::{FuserProperties, FuserStatus, OperationFuser};
use burn_ir::{MatmulOpIr, OperationIr, TensorId, TensorStatus};
use std::{
    collections::HashSet,
    sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError},
};

/// A segment's only block ends at the next good place once it has this many matmuls.
const MATMULS: usize = 8;
/// Any segment does once it has this many operations, and ends anywhere at twice as many.
const OPERATIONS: usize = 256;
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
// ANCHOR: register
pub fn register(settings: Settings) -> Result<(), RegistryError> {
    burn_cubecl::fusion::register(Provider)?;
    SETTINGS.get_or_init(|| settings);
    ledger::watch();
    Ok(())
}
// ANCHOR_END: register

struct Provider;

impl OptimizationProvider for Provider {
    type Operation = Optimization;

    fn fuser(&self, device: &cubecl::Device) -> CubeFuser {
        CubeFuser::new(Fuser { device: device.clone(), window: Window::default(), segment: Arc::default() })
    }
}

#[derive(Clone, Default)]
struct Window {
    operations: Vec<OperationIr>,
    matmuls: usize,
    /// Results of matmuls that no operation has ended the epilogue of, and when each was made.
    waiting: Vec<(TensorId, usize)>,
    /// The factors of the last matmul, unless it shared one with the matmul before it.
    unpaired: Option<[TensorId; 2]>,
    /// The factor that the last two matmuls shared.
    shared: Option<TensorId>,
    /// Always open, unless it is the segment's only block.
    state: State,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum State {
    #[default]
    Open,
    /// Every epilogue has ended.
    Done,
    /// It ends in a matmul that is left, with its views, to start the next window.
    Cut,
}

impl Window {
    /// Adds `operation`, and says how the window could end if it were the segment's only block.
    fn push(&mut self, operation: &OperationIr) -> State {
        let now = self.operations.len();
        self.operations.push(operation.clone());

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
            Meaning::Sum(sum) if continues && sum.is_over_batch() => Some(sum.out),
            _ => None,
        };
        self.waiting.extend(result.filter(|_| settings().fusion).map(|result| (result.id, now)));

        if self.waiting.is_empty() {
            State::Done
        } else if cuts {
            State::Cut
        } else {
            State::Open
        }
    }

    /// Whether `operation` is the last to read the output gradient that a pair of matmuls shared.
    fn retires_pair(&self, operation: &OperationIr) -> bool {
        operation
            .inputs()
            .any(|input| Some(input.id) == self.shared && input.status == TensorStatus::ReadWrite)
    }

    /// Whether the window is better ended just before `matmul`.
    fn starts_afresh(&mut self, matmul: &MatmulOpIr) -> bool {
        // The two gradients of a matmul share a factor, and the first one's epilogue follows the second.
        let factors = [matmul.lhs.id, matmul.rhs.id];
        self.shared = self.unpaired.into_iter().flatten().find(|id| factors.contains(id));
        let completes_pair = self.shared.is_some();
        self.unpaired = (!completes_pair).then_some(factors);
        self.matmuls > 0 && (self.waiting.is_empty() || (self.matmuls >= MATMULS && !completes_pair))
    }
}

#[derive(Clone)]
struct Fuser {
    device: cubecl::Device,
    window: Window,
    segment: Arc<Mutex<Segment>>,
}

/// What the fusers of a segment's blocks know together. They are all clones of one.
#[derive(Default)]
struct Segment {
    has_matmul: bool,
    /// It is too long. Every fuser stays closed, so merges fail, and enough of those end the segment.
    is_full: bool,
    /// Each operation, by what it makes or else by what it reads. Merging blocks shows it again.
    operations: HashSet<(bool, Option<TensorId>)>,
}

impl Fuser {
    fn segment(&self) -> MutexGuard<'_, Segment> {
        self.segment.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl OperationFuser<CubeOptimization> for Fuser {
    fn fuse(&mut self, operation: &OperationIr) {
        let ending = self.window.push(operation);
        let mut segment = self.segment();
        let made = operation.outputs().next();
        let key = (made.is_some(), made.or(operation.inputs().next()).map(|tensor| tensor.id));
        // A window that closed during a merge would make the merge fail, so only a new operation counts.
        let is_new = segment.operations.insert(key);
        segment.has_matmul |= as_matmul(operation).is_some();
        let counts = is_new && segment.has_matmul;

        let length = segment.operations.len();
        let is_good_place =
            self.window.matmuls > 0 && (ending == State::Done || self.window.retires_pair(operation));
        segment.is_full |= counts && length > if is_good_place { OPERATIONS } else { 2 * OPERATIONS };
        drop(segment);
        self.window.state =
            if counts && length == self.window.operations.len() { ending } else { State::Open };
    }

    fn finish(&mut self) -> CubeOptimization {
        CubeOptimization::new(Optimization::new(&self.device, &self.window.operations[..self.len()]))
    }

    fn reset(&mut self) {
        self.window = Window::default();
        self.segment = Arc::default();
    }

    fn status(&self) -> FuserStatus {
        let segment = self.segment();
        if segment.has_matmul && !segment.is_full && self.window.state == State::Open {
            FuserStatus::Open
        } else {
            FuserStatus::Closed
        }
    }

    fn properties(&self) -> FuserProperties {
        let ready = self.segment().has_matmul && !self.window.operations.is_empty();
        FuserProperties { ready, score: if ready { SCORE } else { 0 } }
    }

    fn len(&self) -> usize {
        let operations = &self.window.operations;
        if self.window.state != State::Cut {
            return operations.len();
        }
        let is_ours = |id| operations.iter().flat_map(OperationIr::outputs).any(|tensor| tensor.id == id);
        let leads_up = |operation: &&OperationIr| match meaning(operation) {
            Meaning::View(view) => !is_ours(view.input.id),
            other => matches!(other, Meaning::Drop),
        };
        operations.len() - 1 - operations.iter().rev().skip(1).take_while(leads_up).count()
    }

    fn clone_dyn(&self) -> Box<dyn OperationFuser<CubeOptimization>> {
        Box::new(self.clone())
    }
}
