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
    window: CompiledWindow,
}

impl Optimization {
    pub fn new(state: Arc<DeviceState>, operations: Vec<OperationIr>) -> Self {
        Self { state, window: CompiledWindow::new(operations) }
    }
}

fn run(state: &DeviceState, window: &mut CompiledWindow, context: &mut Tensors, unfused: Unfused) {
    state.unclaimed.lock().clear();
    state.budget.lock().ran(window.trace.operations.len());
    state.streams.with_history(|stream| {
        window.run(&state.device, &mut state.history.lock(), stream, context, unfused)
    });
}

impl FusedOperation for Optimization {
    const NAME: &'static str = "kerf";
    type State = Vec<OperationIr>;

    fn num_ops_fused(&self) -> usize {
        self.window.trace.operations.len()
    }

    fn run(&mut self, context: &mut Tensors, unfused: Unfused) {
        run(&self.state, &mut self.window, context, unfused);
    }

    fn to_state(&self) -> Vec<OperationIr> {
        self.window.trace.operations.clone()
    }

    fn from_state(device: &cubecl::Device, operations: Vec<OperationIr>) -> Self {
        Self::new(DeviceState::of(device), operations)
    }
}

/// One operation whose [parameters keep changing](crate::window::variants). It holds no program, so that it stays small.
pub struct Isolated {
    pub state: Arc<DeviceState>,
    pub operation: OperationIr,
}

impl FusedOperation for Isolated {
    const NAME: &'static str = Optimization::NAME;
    type State = Vec<OperationIr>;

    fn num_ops_fused(&self) -> usize {
        1
    }

    fn run(&mut self, context: &mut Tensors, unfused: Unfused) {
        let mut recent = self.state.isolated.lock();
        let place = recent.iter().position(|known| known.trace.operations[0] == self.operation);
        let mut window = place
            .and_then(|place| recent.remove(place))
            .unwrap_or_else(|| CompiledWindow::new(self.to_state()));
        run(&self.state, &mut window, context, unfused);
        recent.push_back(window);
        if recent.len() > KEPT_ISOLATED {
            recent.pop_front();
        }
    }

    fn to_state(&self) -> Vec<OperationIr> {
        vec![self.operation.clone()]
    }

    fn from_state(device: &cubecl::Device, mut operations: Vec<OperationIr>) -> Self {
        Self { state: DeviceState::of(device), operation: operations.remove(0) }
    }
}
