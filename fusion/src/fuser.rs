//! Kerf's side of Burn's search for fusions.
//!
//! A *segment* is the operations that Burn has queued and not yet run. Burn sorts them into *blocks* of operations
//! that share tensors, and gives each block a clone of every fuser. When an operation joins two blocks, it merges
//! them by showing one's operations to the other's fusers, and gives up if that leaves them all closed. Once the
//! fusers of all blocks are closed, or at a sync, the best ready one of each block wins a prefix of it.
//!
//! ```text
//! operation    blocks        Kerf's fusers
//! r = exp(y)   [r]           closed and not ready: code without a matmul fuses as it does without Kerf
//! p = x @ w    [r] [p]       both open and ready, since the segment now has a matmul
//! s = p + r    [r p s]       open: the merge shows p again, which is no new operation
//! m = max(s)   [r p s m]     closed: the only block's window is done, and Kerf wins all four
//! ```
//!
//! Kerf takes each block whole. Burn gathers what fusers leave of several blocks into one, and if that makes a
//! cycle it runs the entire segment unfused, matmuls too. Only the last operations of a segment's only block are
//! safe to leave.
//!
//! One unrelated operation, such as a drop, makes a second block that never merges. Burn's search takes time
//! quadratic in a segment's length, so such a segment is ended too, even if that splits an epilogue off.

use crate::{
    coverage::Coverage,
    operation::{Meaning, all_reduced, is_draw, meaning},
    run::Optimization,
    watcher,
    window::{State, Window},
};
use burn_cubecl::fusion::CubeOptimization;
use burn_fusion::{FuserProperties, FuserStatus, OperationFuser};
use burn_ir::{OperationIr, TensorId};
use std::{
    collections::HashSet,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

/// A segment ends at the next good place once it has this many operations, and anywhere at twice as many.
const OPERATIONS: usize = 256;
/// Higher than any score of Burn's own fusers.
const SCORE: u64 = 1 << 40;

#[derive(Clone)]
pub struct Fuser {
    coverage: Arc<Coverage>,
    window: Window,
    /// Always open, unless this is the segment's only block.
    state: State,
    /// A merge has just brought a draw. It must succeed, because only within a window are draws kept in order.
    merges_draw: bool,
    segment: Arc<Mutex<Segment>>,
}

/// What the fusers of a segment's blocks know together. They are all clones of one.
#[derive(Default)]
struct Segment {
    /// It has a matmul that Kerf takes, or an all-reduce, whose layout must not depend on where Kerf runs.
    is_wanted: bool,
    /// It is too long. Every fuser stays closed, so merges fail, and enough of those end the segment.
    is_full: bool,
    /// Each operation, by what it makes or else by what it reads. Merging blocks shows it again.
    operations: HashSet<(bool, Option<TensorId>)>,
}

impl Fuser {
    pub fn new(coverage: Coverage) -> Self {
        Self {
            coverage: Arc::new(coverage),
            window: Window::default(),
            state: State::Open,
            merges_draw: false,
            segment: Arc::default(),
        }
    }

    fn segment(&self) -> MutexGuard<'_, Segment> {
        self.segment.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl OperationFuser<CubeOptimization> for Fuser {
    fn fuse(&mut self, operation: &OperationIr) {
        let mut meaning = meaning(operation);
        if let Meaning::Matmul(matmul) = &meaning
            && let Some(reason) = self.coverage.leaves_to_burn(matmul)
        {
            watcher::leave_to_burn(matmul, reason);
            meaning = Meaning::Other { movable: false };
        }
        let is_wanted = matches!(meaning, Meaning::Matmul(_)) || all_reduced(operation).is_some();
        let ending = self.window.push(operation, meaning);

        let mut segment = self.segment();
        let made = operation.outputs().next();
        let key = (made.is_some(), made.or(operation.inputs().next()).map(|tensor| tensor.id));
        // A window that closed during a merge would make the merge fail, so only a new operation counts.
        let is_new = segment.operations.insert(key);
        segment.is_wanted |= is_wanted;
        let counts = is_new && segment.is_wanted;

        let length = segment.operations.len();
        let is_good_place =
            self.window.matmuls > 0 && (ending == State::Done || self.window.retires_pair(operation));
        segment.is_full |= counts && length > if is_good_place { OPERATIONS } else { 2 * OPERATIONS };
        drop(segment);
        self.state = if counts && length == self.window.operations.len() { ending } else { State::Open };
        self.merges_draw = !is_new && (self.merges_draw || is_draw(operation));
    }

    fn finish(&mut self) -> CubeOptimization {
        CubeOptimization::new(Optimization::new(&self.coverage, &self.window.operations[..self.len()]))
    }

    fn reset(&mut self) {
        (self.window, self.state, self.merges_draw) = Default::default();
        self.segment = Arc::default();
    }

    fn status(&self) -> FuserStatus {
        let segment = self.segment();
        if segment.is_wanted && (!segment.is_full || self.merges_draw) && self.state == State::Open {
            FuserStatus::Open
        } else {
            FuserStatus::Closed
        }
    }

    fn properties(&self) -> FuserProperties {
        let ready = self.segment().is_wanted && !self.window.operations.is_empty();
        FuserProperties { ready, score: if ready { SCORE } else { 0 } }
    }

    fn len(&self) -> usize {
        if self.state == State::Cut { self.window.len_when_cut() } else { self.window.operations.len() }
    }

    fn clone_dyn(&self) -> Box<dyn OperationFuser<CubeOptimization>> {
        Box::new(self.clone())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        settings::{Checks, Settings},
        stream::{Stream, coverage},
    };

    fn is_ready(change: impl FnOnce(&mut Settings), stream: &Stream) -> bool {
        let mut fuser = Fuser::new(coverage(change));
        stream.operations.iter().for_each(|operation| fuser.fuse(operation));
        fuser.properties().ready
    }

    fn deselect(settings: &mut Settings) {
        settings.selects = Box::new(|_| false);
    }

    #[test]
    fn a_segment_is_left_alone_unless_kerf_takes_or_must_fail_a_matmul() {
        let mut stream = Stream::default();
        let [x, w] = stream.inputs();
        stream.add(&x, &w);
        assert!(!is_ready(|_| (), &stream));
        stream.matmul(&x, &w);
        assert!(is_ready(|_| (), &stream));
        assert!(!is_ready(deselect, &stream));
        let strict = |settings: &mut Settings| {
            deselect(settings);
            settings.checks = Checks::Strict;
        };
        assert!(is_ready(strict, &stream));
    }

    #[test]
    fn an_all_reduce_is_taken_even_where_no_matmul_is() {
        let mut stream = Stream::default();
        let [gradient] = stream.inputs();
        stream.all_reduce(&gradient);
        assert!(is_ready(deselect, &stream));
    }
}
