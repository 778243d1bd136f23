//! A replay, as one operation of Burn's stream. No fuser takes it, so Burn runs it at once and in order.

use super::Primitive;
use crate::{
    execute::{Ending, Pinned, Recording, Tensors, lie},
    hooks::state::DeviceState,
    operation::REPLAY,
};
use burn_cubecl::fusion::{CubeFusionHandle, FusionCubeRuntime};
use burn_fusion::{
    Client, ExecutionError,
    stream::{Operation, StreamId},
};
use burn_ir::{CustomOpIr, HandleContainer, OperationIr, TensorId, TensorIr, TensorStatus};
use std::{fmt, sync::Arc};

/// `arguments` must have the shapes, the types and the stream of the traced ones. The number with `pinned` is how many of
/// them are weights that it is to keep. Once it has those, they are left out, and the number is 0.
pub fn replay(
    device: &cubecl::Device,
    recording: &Arc<Recording>,
    pinned: Option<(Arc<Pinned>, usize)>,
    arguments: Vec<Primitive>,
) -> Vec<Primitive> {
    let client = Client::<FusionCubeRuntime>::load(device);
    let inputs = Vec::from_iter(arguments.into_iter().map(Primitive::into_ir));
    let fresh = |result: &TensorIr| TensorIr { id: client.create_empty_handle(), ..result.clone() };
    let outputs = Vec::from_iter(recording.results().iter().map(fresh));
    let replay = Replay {
        state: DeviceState::of(device),
        pinned,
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
    pinned: Option<(Arc<Pinned>, usize)>,
    inputs: Vec<(TensorId, TensorStatus)>,
    outputs: Vec<TensorId>,
}

impl Operation<FusionCubeRuntime> for Replay {
    fn execute(&self, handles: &mut HandleContainer<CubeFusionHandle>) -> Result<(), ExecutionError> {
        let arguments = self.inputs.iter().map(|(id, status)| handles.get_handle(id, status)).collect();
        self.recording.in_context(&self.outputs, handles, |context| self.run(arguments, context));
        Ok(())
    }
}

impl Replay {
    fn run(&self, mut arguments: Vec<CubeFusionHandle>, context: &mut Tensors) {
        let Self { state, recording, .. } = self;
        let as_a_window = |weights: &[CubeFusionHandle], arguments: Vec<_>, context: &mut Tensors| {
            recording.with_arguments(
                weights.iter().cloned().chain(arguments),
                context,
                |window, context, unfused| state.run(window, Ending::WholeStep, context, unfused),
            )
        };
        let Some((pinned, count)) = &self.pinned else {
            as_a_window(&[], arguments, context);
            return;
        };
        let given = Vec::from_iter(arguments.drain(..count));
        let weights = pinned.weights.get_or_init(|| given);
        let lies = Vec::from_iter(arguments.iter().map(|tensor| lie(tensor, &state.executor)));
        let has_graphs = state.history.lock().has_graphs();
        if !has_graphs && pinned.run(recording, (&mut arguments, &lies), &state.executor, context).is_some() {
            state.budget.lock().ran(recording.operations());
        } else if let Some(ran) = as_a_window(weights, arguments, context) {
            pinned.bind(recording, ran, lies, &state.executor);
        }
    }
}

impl fmt::Debug for Replay {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(REPLAY)
    }
}
