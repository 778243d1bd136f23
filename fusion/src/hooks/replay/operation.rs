//! A replay, as one operation of Burn's stream. No fuser takes it, so Burn runs it at once and in order.

use super::Primitive;
use crate::{
    execute::{Ending, Recording},
    hooks::state::DeviceState,
    operation::REPLAY,
};
use burn_cubecl::fusion::{CubeFusionHandle, FusionCubeRuntime};
use burn_fusion::{
    ExecutionError,
    stream::{Operation, StreamId},
};
use burn_ir::{CustomOpIr, HandleContainer, OperationIr, TensorId, TensorIr, TensorStatus};
use std::{fmt, sync::Arc};

/// `arguments` must have the shapes, the types, the device and the stream of the traced ones.
pub fn replay(recording: &Arc<Recording>, arguments: Vec<Primitive>) -> Vec<Primitive> {
    let client = arguments[0].client.clone();
    let inputs = Vec::from_iter(arguments.into_iter().map(Primitive::into_ir));
    let fresh = |result: &TensorIr| TensorIr { id: client.create_empty_handle(), ..result.clone() };
    let outputs = Vec::from_iter(recording.results().iter().map(fresh));
    let replay = Replay {
        state: DeviceState::of(client.device()),
        recording: recording.clone(),
        inputs: inputs.iter().map(|input| (input.id, input.status)).collect(),
        outputs: outputs.iter().map(|output| output.id).collect(),
    };
    let described = CustomOpIr { id: REPLAY.to_owned(), inputs, outputs, scalars: Vec::new() };
    let results = client.register(StreamId::current(), OperationIr::Custom(described), replay);
    // Burn's thread would wait for more operations.
    client.flush_queue();
    results
}

struct Replay {
    state: Arc<DeviceState>,
    recording: Arc<Recording>,
    inputs: Vec<(TensorId, TensorStatus)>,
    outputs: Vec<TensorId>,
}

impl Operation<FusionCubeRuntime> for Replay {
    fn execute(&self, handles: &mut HandleContainer<CubeFusionHandle>) -> Result<(), ExecutionError> {
        let arguments = self.inputs.iter().map(|(id, status)| handles.get_handle(id, status)).collect();
        self.recording.run(arguments, &self.outputs, handles, |window, context, unfused| {
            self.state.run(window, Ending::WholeStep, context, unfused)
        });
        Ok(())
    }
}

impl fmt::Debug for Replay {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(REPLAY)
    }
}
