//! Kerf's side of Burn's search for fusions.
//!
//! Burn shows each queued operation to every fuser. Once all are closed, or at a sync, the best ready one wins a
//! prefix of the queue. Kerf is ready from the first operation on, outscores the others, and closes where its
//! [window](crate::window) ends. It takes all that it has seen but the start of the next window, because at a sync
//! Burn runs whatever is left unfused.
//!
//! Where Burn keeps the matmuls of a device or a type, Kerf stays closed and not ready, so that such code fuses as it
//! does without Kerf.

use crate::{
    coverage::Coverage,
    operation::{Meaning, all_reduced, meaning},
    repeats::Allowance,
    run::Optimization,
    watcher,
    window::{Place, Window},
};
use burn_cubecl::fusion::CubeOptimization;
use burn_fusion::{FuserProperties, FuserStatus, OperationFuser};
use burn_ir::OperationIr;
use std::{
    hash::{DefaultHasher, Hash, Hasher},
    sync::Arc,
};

/// Higher than any score of Burn's own fusers.
const SCORE: u64 = 1 << 40;

#[derive(Clone)]
pub struct Fuser {
    coverage: Arc<Coverage>,
    state: State,
}

#[derive(Clone, Default)]
struct State {
    window: Window,
    is_wanted: bool,
    /// Whether the last operation starts the next window.
    is_cut: bool,
    /// Of the operations so far.
    hasher: DefaultHasher,
    allowance: Allowance,
}

impl Fuser {
    pub fn new(coverage: Coverage) -> Self {
        Self { state: State::new(&coverage), coverage: Arc::new(coverage) }
    }
}

impl State {
    fn new(coverage: &Coverage) -> Self {
        Self { window: Window::new(coverage.target.fuses_attention), ..Self::default() }
    }
}

impl OperationFuser<CubeOptimization> for Fuser {
    fn fuse(&mut self, operation: &OperationIr) {
        let (coverage, state, meaning) = (&self.coverage, &mut self.state, meaning(operation));
        let (is_matmul, mut is_burns) = (matches!(meaning, Meaning::Matmul(_)), false);
        if let Meaning::Matmul(matmul) = &meaning
            && let Some(reason) = coverage.leaves_to_burn(matmul)
        {
            watcher::leave_to_burn(matmul, reason);
            is_burns = true;
        }
        let is_first = state.window.operations.is_empty();
        let place = state.window.push(operation, &meaning);
        if state.is_wanted && coverage.is_kerfs() {
            operation.hash(&mut state.hasher);
            // Without fusion, a matmul at the start of its window finds its operands' strides known.
            state.is_cut = is_burns
                || place == Place::End
                || if coverage.fuses() {
                    place == Place::Owing && !state.allowance.passes(state.hasher.finish())
                } else {
                    is_matmul
                };
        }
        // An all-reduce's layout must not depend on where Kerf runs.
        state.is_wanted |= !is_burns
            && (is_matmul || all_reduced(operation).is_some() || (is_first && coverage.starts_at(operation)));
    }

    fn finish(&mut self) -> CubeOptimization {
        let operations = self.state.window.operations[..self.len()].to_vec();
        self.state.allowance.pay(operations.len());
        CubeOptimization::new(Optimization::new(self.coverage.clone(), operations))
    }

    fn reset(&mut self) {
        self.state = State::new(&self.coverage);
    }

    fn status(&self) -> FuserStatus {
        let is_open = self.state.is_wanted && !self.state.is_cut && self.coverage.is_kerfs();
        if is_open { FuserStatus::Open } else { FuserStatus::Closed }
    }

    fn properties(&self) -> FuserProperties {
        FuserProperties { ready: self.state.is_wanted, score: if self.state.is_wanted { SCORE } else { 0 } }
    }

    fn len(&self) -> usize {
        let window = &self.state.window;
        if self.state.is_cut { window.len_when_cut() } else { window.operations.len() }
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
    fn a_device_that_is_not_selected_is_left_alone_unless_a_matmul_must_fail() {
        let mut stream = Stream::default();
        let [x, w] = stream.inputs();
        stream.add(&x, &w);
        assert!(is_ready(|_| (), &stream));
        stream.matmul(&x, &w);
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
