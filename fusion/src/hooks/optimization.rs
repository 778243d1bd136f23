//! A window as one of Burn's optimizations. Burn keeps each of these for good.

use super::state::{DeviceState, Session};
use crate::{
    execute::{CompiledWindow, Ending, Recording, Tensors, Traced, Unfused},
    operation::{TRACE, is_named},
};
use burn_cubecl::fusion::FusedOperation;
use burn_fusion::stream::StreamId;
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
    Traced(Arc<Traced>),
}

impl Optimization {
    pub fn new(state: Arc<DeviceState>, mut operations: Vec<OperationIr>, is_isolated: bool) -> Self {
        sort_drops(&mut operations);
        let window = if is_isolated {
            Window::Isolated(operations)
        } else if operations.first().is_some_and(|first| is_named(first, TRACE)) {
            Window::Traced(Traced::new(operations).into())
        } else {
            Window::Compiled(CompiledWindow::new(operations).into())
        };
        Self { state, window }
    }

    /// The start of a trace, and the other operations.
    fn operations(&self) -> (Option<&OperationIr>, &[OperationIr]) {
        match &self.window {
            Window::Compiled(window) => (None, &window.trace().operations),
            Window::Isolated(operations) => (None, operations),
            Window::Traced(traced) => (Some(&traced.start), &traced.trace.operations),
        }
    }
}

/// Autodiff drops unread gradients in the order of a hash map, and each order would get a program of its own.
fn sort_drops(operations: &mut [OperationIr]) {
    let dropped = |operation: &OperationIr| match operation {
        OperationIr::Drop(tensor) => Some(tensor.id),
        _ => None,
    };
    operations.split_mut(|operation| dropped(operation).is_none()).for_each(|run| run.sort_by_key(dropped));
}

fn run_isolated(state: &DeviceState, operations: &[OperationIr], context: &mut Tensors, unfused: Unfused) {
    let mut recent = state.isolated.lock();
    let place = recent.iter().position(|known| known.trace().operations == operations);
    let window = place.and_then(|place| recent.remove(place));
    recent.truncate(KEPT_ISOLATED - 1);
    recent.push_front(window.unwrap_or_else(|| CompiledWindow::passing(operations.to_vec())));
    state.run(&mut recent[0], Ending::Anywhere, context, unfused);
}

/// The window is recorded if it has all that its function did.
fn run_traced(state: &DeviceState, traced: &Arc<Traced>, context: &mut Tensors, unfused: Unfused) {
    unfused(0).run(context);
    let (unfused, mut ending) = (&|position| unfused(position + 1), Ending::Anywhere);
    if let Some(session) = state.sessions.lock().get_mut(&StreamId::current())
        && let Session::Returned(results) = session
        && state.streams.is_empty()
    {
        *session = Session::Ran(Recording::new(traced, results, context, unfused).map(Box::new));
        ending = Ending::WholeStep;
    }
    state.run(&mut traced.window.lock(), ending, context, unfused);
}

impl FusedOperation for Optimization {
    const NAME: &'static str = "kerf";
    type State = Vec<OperationIr>;

    fn num_ops_fused(&self) -> usize {
        let (start, others) = self.operations();
        usize::from(start.is_some()) + others.len()
    }

    fn run(&mut self, context: &mut Tensors, unfused: Unfused) {
        match &mut self.window {
            Window::Compiled(window) => _ = self.state.run(window, Ending::Anywhere, context, unfused),
            Window::Isolated(operations) => run_isolated(&self.state, operations, context, unfused),
            Window::Traced(traced) => run_traced(&self.state, traced, context, unfused),
        }
    }

    fn to_state(&self) -> Vec<OperationIr> {
        let (start, others) = self.operations();
        start.into_iter().chain(others).cloned().collect()
    }

    fn from_state(device: &cubecl::Device, operations: Vec<OperationIr>) -> Self {
        Self::new(DeviceState::of(device), operations, false)
    }
}
