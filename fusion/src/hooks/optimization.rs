//! A window as one of Burn's optimizations. Burn keeps each of these for good.

use super::state::DeviceState;
use crate::execute::{CompiledWindow, Tensors, Unfused};
use burn_cubecl::fusion::FusedOperation;
use burn_ir::OperationIr;
use std::sync::Arc;

/// The isolated operations of a device whose programs are kept.
const KEPT_ISOLATED: usize = 16;

pub struct Optimization {
    state: Arc<DeviceState>,
    window: Window,
}

enum Window {
    Compiled(Box<CompiledWindow>),
    /// One operation whose [parameters keep changing](crate::window::variants). It holds no program, so that it stays small.
    Isolated(Vec<OperationIr>),
}

impl Optimization {
    pub fn new(state: Arc<DeviceState>, operations: Vec<OperationIr>, is_isolated: bool) -> Self {
        let window = if is_isolated {
            Window::Isolated
        } else {
            |all| Window::Compiled(CompiledWindow::new(all).into())
        };
        Self { state, window: window(operations) }
    }

    fn operations(&self) -> &[OperationIr] {
        match &self.window {
            Window::Compiled(window) => window.operations(),
            Window::Isolated(operations) => operations,
        }
    }
}

impl FusedOperation for Optimization {
    const NAME: &'static str = "kerf";
    type State = Vec<OperationIr>;

    fn num_ops_fused(&self) -> usize {
        self.operations().len()
    }

    fn run(&mut self, context: &mut Tensors, unfused: Unfused) {
        let (state, mut recent) = (&self.state, self.state.isolated.lock());
        let window = match &mut self.window {
            Window::Compiled(window) => window,
            Window::Isolated(operations) => {
                let place = recent.iter().position(|known| known.operations() == *operations);
                let window = place.and_then(|place| recent.remove(place));
                recent.truncate(KEPT_ISOLATED - 1);
                recent.push_front(window.unwrap_or_else(|| CompiledWindow::passing(operations.clone())));
                &mut recent[0]
            }
        };
        state.unclaimed.lock().products.clear();
        state.budget.lock().ran(window.operations().len());
        let history = &mut state.history.lock();
        state.streams.with_history(|stream| window.run(&state.executor, history, stream, context, unfused));
    }

    fn to_state(&self) -> Vec<OperationIr> {
        self.operations().to_vec()
    }

    fn from_state(device: &cubecl::Device, operations: Vec<OperationIr>) -> Self {
        Self::new(DeviceState::of(device), operations, false)
    }
}
