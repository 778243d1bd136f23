//! The caller's side of a trace.
//!
//! A trace starts with an operation that gives each argument a new tensor. Those have no memory until the window runs, so any
//! read of what may change runs the window before the function has returned. That shows the read.

use super::Primitive;
use crate::{
    execute::{Recording, Unreplayable},
    hooks::state::{DeviceState, Session},
    operation::TRACE,
    settings::SETTINGS,
};
use burn_cubecl::fusion::{CubeFusionHandle, FusionCubeRuntime};
use burn_fusion::{
    Client, ExecutionError,
    stream::{Operation, StreamId},
};
use burn_ir::{CustomOpIr, HandleContainer, OperationIr, TensorId, TensorIr};
use std::sync::Arc;

/// Whether Kerf is registered, with replays on.
pub fn replays() -> bool {
    SETTINGS.get().is_some_and(|settings| settings.replays)
}

/// Whether a trace on `device` could be replayed now. A graph's capture forbids the reads of an audit.
pub fn can_trace(device: &cubecl::Device) -> bool {
    let device = &DeviceState::of(device).device;
    device.target.fuses && !device.client.is_capturing()
}

/// A trace on the current stream.
pub struct Tracing {
    state: Arc<DeviceState>,
    client: Client<FusionCubeRuntime>,
}

impl Tracing {
    /// Whether `device` has the budget for a trace of new operations. Burn keeps those for good.
    pub fn is_affordable(device: &cubecl::Device) -> bool {
        DeviceState::of(device).budget.lock().can_pay()
    }

    /// Returns the tensors that the function must see in the place of `arguments`. Those are on one device, and not empty.
    pub fn start(arguments: Vec<Primitive>) -> (Self, Vec<Primitive>) {
        let client = arguments[0].client.clone();
        let inputs = Vec::from_iter(arguments.into_iter().map(Primitive::into_ir));
        client.sync(|| ());
        let like = |input: &TensorIr| {
            TensorIr::uninit(client.create_empty_handle(), input.shape.clone(), input.dtype)
        };
        let start = CustomOpIr::new(TRACE, &inputs, &Vec::from_iter(inputs.iter().map(like)));
        let renamed = client.register(StreamId::current(), OperationIr::Custom(start.clone()), Rename(start));
        (Self { state: DeviceState::of(client.device()), client }, renamed)
    }

    /// Runs what the function has recorded. Of the tensors that it made, only `results` may be alive. Those must differ.
    pub fn finish(self, results: Vec<TensorId>) -> Result<Recording, Unreplayable> {
        let stream = StreamId::current();
        self.state.sessions.lock().insert(stream, Session::Returned(results));
        self.client.sync(|| ());
        let session = self.state.sessions.lock().remove(&stream);
        match session {
            Some(Session::Ran(outcome)) => Ok(outcome?.with_own_ids(|| self.client.create_empty_handle())),
            _ => Err(Unreplayable::Cut),
        }
    }
}

#[derive(Debug)]
struct Rename(CustomOpIr);

impl Operation<FusionCubeRuntime> for Rename {
    fn execute(&self, handles: &mut HandleContainer<CubeFusionHandle>) -> Result<(), ExecutionError> {
        for (input, output) in self.0.inputs.iter().zip(&self.0.outputs) {
            let handle = handles.get_handle(&input.id, &input.status);
            handles.register_handle(output.id, handle);
        }
        Ok(())
    }
}
