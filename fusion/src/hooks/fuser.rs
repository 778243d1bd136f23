//! Kerf's side of Burn's search for fusions.
//!
//! Burn shows each queued operation to every fuser. Once all are closed, or at a sync, the best ready one wins a
//! prefix of the queue. Kerf is ready from the first operation on, outscores the others, and closes where its
//! [window](crate::window) ends. It takes all that it has seen but the start of the next window, because at a sync
//! Burn runs whatever is left unfused.
//!
//! Where Burn keeps the matmuls of a device or a type, Kerf stays closed and not ready, so that such code fuses as it
//! does without Kerf.

use super::{optimization::Optimization, state::DeviceState};
use crate::{
    device::Device,
    operation::{Meaning, REPLAY, TRACE, all_reduced, has_grouped_heads, is_named, meaning},
    window::{Place, Window, variants::Prefix},
};
use burn_cubecl::fusion::CubeOptimization;
use burn_fusion::{FuserProperties, FuserStatus, OperationFuser};
use burn_ir::OperationIr;
use std::sync::Arc;

/// Higher than any score of Burn's own fusers.
const SCORE: u64 = 1 << 40;

#[derive(Clone)]
pub struct Fuser {
    shared: Arc<DeviceState>,
    state: State,
}

#[derive(Clone, Default)]
struct State {
    window: Window,
    is_wanted: bool,
    end: Option<End>,
    prefix: Prefix,
    /// Whether the window has passed a new cut point, and so is paid from the budget.
    is_granted: bool,
    /// Whether it is a function's trace, which only a sync ends.
    is_traced: bool,
}

/// Where a window has ended.
#[derive(Clone, Copy)]
enum End {
    /// After this many operations.
    After(usize),
    /// After its only operation, whose parameters keep changing.
    Isolated,
}

impl Fuser {
    pub fn new(shared: Arc<DeviceState>) -> Self {
        Self { state: State::new(&shared.device), shared }
    }
}

impl State {
    fn new(device: &Device) -> Self {
        Self { window: Window::new(device.target.fuses_attention), ..Self::default() }
    }
}

impl OperationFuser<CubeOptimization> for Fuser {
    fn fuse(&mut self, operation: &OperationIr) {
        let (device, state, meaning) = (&self.shared.device, &mut self.state, meaning(operation));
        let (is_matmul, mut is_burns) = (matches!(meaning, Meaning::Matmul(_)), false);
        if let Meaning::Matmul(matmul) = &meaning
            && let Some(reason) = device.leaves_to_burn(matmul)
        {
            self.shared.unclaimed.lock().left.insert([matmul.lhs.dtype, matmul.rhs.dtype], reason);
            is_burns = true;
        }
        if state.end.is_some() {
            return;
        }
        let (before, was_wanted) = (state.window.operations.len(), state.is_wanted);
        if is_named(operation, REPLAY) || (before > 0 && is_named(operation, TRACE)) {
            state.end = Some(End::After(before));
            return;
        }
        if state.is_traced {
            state.window.operations.push(operation.clone());
            return;
        }
        // An all-reduce's layout must not depend on where Kerf runs, and Burn gets grouped heads wrong.
        let needs_kerf = all_reduced(operation).is_some()
            || matches!(&meaning, Meaning::Attention(call) if has_grouped_heads(call));
        state.is_wanted |=
            !is_burns && (is_matmul || needs_kerf || (before == 0 && device.starts_at(operation, &meaning)));
        let place = state.window.push(operation, &meaning);
        if !state.is_wanted || !device.is_kerfs() {
            return;
        }
        if is_named(operation, TRACE) {
            (state.is_traced, state.is_granted) = (true, true);
            return;
        }
        let is_admitted = state.prefix.push(operation).is_none_or(|values| {
            self.shared.variants.lock().admits(
                state.prefix.place(),
                values,
                self.shared.budget.lock().operations_run,
            )
        });
        // Without fusion, a matmul at the start of its window finds its operands' strides known.
        let mut is_cut = || {
            is_burns
                || place == Place::End
                || if device.target.fuses {
                    place == Place::Passable
                        && !self.shared.budget.lock().passes(state.prefix.place(), &mut state.is_granted)
                } else {
                    is_matmul
                }
        };
        state.end = if was_wanted && is_cut() {
            Some(End::After(state.window.len_when_cut()))
        } else if !is_admitted {
            Some(if before == 0 { End::Isolated } else { End::After(before) })
        } else {
            state.window.is_abandoned().then_some(End::After(before + 1))
        };
    }

    fn finish(&mut self) -> CubeOptimization {
        let operations = self.state.window.operations[..self.len()].to_vec();
        if self.state.is_granted {
            self.shared.budget.lock().pay(operations.len());
        }
        let is_isolated = matches!(self.state.end, Some(End::Isolated));
        CubeOptimization::new(Optimization::new(self.shared.clone(), operations, is_isolated))
    }

    fn reset(&mut self) {
        self.state = State::new(&self.shared.device);
    }

    fn status(&self) -> FuserStatus {
        let is_open = self.state.is_wanted && self.state.end.is_none() && self.shared.device.is_kerfs();
        if is_open { FuserStatus::Open } else { FuserStatus::Closed }
    }

    fn properties(&self) -> FuserProperties {
        FuserProperties { ready: self.state.is_wanted, score: if self.state.is_wanted { SCORE } else { 0 } }
    }

    fn len(&self) -> usize {
        match self.state.end {
            Some(End::After(length)) => length,
            Some(End::Isolated) => 1,
            None => self.state.window.operations.len(),
        }
    }

    fn clone_dyn(&self) -> Box<dyn OperationFuser<CubeOptimization>> {
        Box::new(self.clone())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        fixture::{Stream, test_device, with_units},
        settings::Settings,
    };
    use burn_std::DType;

    fn is_ready(change: impl FnOnce(&mut Settings), stream: &Stream) -> bool {
        shown(test_device(change), stream).properties().ready
    }

    fn shown(device: Device, stream: &Stream) -> Fuser {
        shown_on(DeviceState::new(device), stream)
    }

    fn shown_on(state: Arc<DeviceState>, stream: &Stream) -> Fuser {
        let mut fuser = Fuser::new(state);
        stream.operations.iter().for_each(|operation| fuser.fuse(operation));
        fuser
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
            settings.is_strict = true;
        };
        assert!(is_ready(strict, &stream));
    }

    #[test]
    fn adamw_starts_a_window_in_a_type_that_burn_keeps() {
        let turing = || with_units(75, false, DType::F16);
        let [mut sum, mut update] = [(); 2].map(|()| Stream { dtype: DType::F16, ..Stream::default() });
        let [x] = sum.inputs();
        sum.add(&x, &x);
        update.adamw();
        assert_eq!([sum, update].map(|stream| shown(turing(), &stream).properties().ready), [false, true]);
    }

    #[test]
    fn a_window_ends_once_all_that_it_makes_is_dropped() {
        let mut stream = Stream::default();
        let [x] = stream.inputs();
        let floor = stream.tan(&x);
        assert_eq!(shown(test_device(|_| ()), &stream).status(), FuserStatus::Open);
        stream.drop(floor);
        let fuser = shown(test_device(|_| ()), &stream);
        assert_eq!((fuser.status(), fuser.len()), (FuserStatus::Closed, 2));
    }

    #[test]
    fn a_scale_that_keeps_changing_ends_the_window_before_it_and_the_first_ones_stay_inside() {
        let state = DeviceState::new(test_device(|_| ()));
        let length = |scale: usize| {
            let mut stream = Stream::default();
            let [x] = stream.inputs();
            stream.tan(&x);
            stream.attention(scale as f64);
            shown_on(state.clone(), &stream).len()
        };
        assert_eq!(Vec::from_iter((0..10).chain([3]).map(length)), [2, 2, 2, 2, 2, 2, 2, 2, 1, 1, 2]);
    }

    #[test]
    fn an_all_reduce_is_taken_even_where_no_matmul_is() {
        let mut stream = Stream::default();
        let [gradient] = stream.inputs();
        stream.all_reduce(&gradient);
        assert!(is_ready(deselect, &stream));
    }
}
