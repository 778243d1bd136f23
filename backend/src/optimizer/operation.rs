//! One update as a single operation of Burn's stream, which `kerf-fusion` knows by its name.

use super::update::{Update, wide};
use burn::tensor::DType;
use burn_cubecl::{Cube, CubeBackend};
use burn_dispatch::{BackendTensor, DispatchKindConversion, DispatchTensor, DispatchTensorKind};
use burn_fusion::{
    ExecutionError, FusionBackend, FusionRuntime,
    custom::{CustomOpIr, HandleContainer, Operation, OperationIr, ScalarIr, StreamId, TensorIr},
};

type Runtime = <CubeBackend as FusionBackend>::FusionRuntime;

/// The results of [`Update::compute`], or else the inputs, if Kerf would not compile it.
pub fn record(
    update: &Update,
    inputs: Vec<DispatchTensor>,
) -> Result<Vec<DispatchTensor>, Vec<DispatchTensor>> {
    let client = match &inputs[0].kind {
        DispatchTensorKind::Cube(BackendTensor::Float(parameter))
            if wide(parameter.dtype) == DType::F32 && kerf_fusion::compiles(parameter.client.device()) =>
        {
            parameter.client.clone()
        }
        _ => return Err(inputs),
    };
    let describe = |tensor| {
        <DispatchTensor as DispatchKindConversion<Cube>>::try_into_backend(tensor)
            .expect("all are on one device")
            .float()
            .into_ir()
    };
    let inputs: Vec<_> = inputs.into_iter().map(describe).collect();
    let like =
        |input: &TensorIr| TensorIr::uninit(client.create_empty_handle(), input.shape.clone(), input.dtype);
    let outputs: Vec<_> = inputs[..1].iter().chain(&inputs[2..]).map(like).collect();
    let (id, scalars) = (update.method.to_string(), update.scalars.map(ScalarIr::Float).into());
    let described = CustomOpIr { id, inputs: inputs.clone(), outputs: outputs.clone(), scalars };
    let unfused = Unfused { update: update.clone(), inputs, outputs };
    let results = client.register(StreamId::current(), OperationIr::Custom(described), unfused);
    Ok(results
        .into_iter()
        .map(|result| {
            <DispatchTensor as DispatchKindConversion<Cube>>::from_backend(BackendTensor::Float(result))
        })
        .collect())
}

/// What Burn runs if the operation falls outside Kerf's windows.
#[derive(Debug)]
struct Unfused {
    update: Update,
    inputs: Vec<TensorIr>,
    outputs: Vec<TensorIr>,
}

impl Operation<Runtime> for Unfused {
    fn execute(
        &self,
        handles: &mut HandleContainer<<Runtime as FusionRuntime>::FusionHandle>,
    ) -> Result<(), ExecutionError> {
        let inputs = self.inputs.iter().map(|input| handles.get_float_tensor::<CubeBackend>(input)).collect();
        for (output, result) in self.outputs.iter().zip(self.update.compute::<CubeBackend>(inputs)) {
            handles.register_float_tensor::<CubeBackend>(&output.id, result);
        }
        Ok(())
    }
}
