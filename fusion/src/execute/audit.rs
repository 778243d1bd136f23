//! Comparing two traces of one function on like arguments.

use super::{
    recording::Recording,
    tensor::{allocation, cube_tensor},
};
use crate::operation::is_quantized;
use burn_backend::ops::FloatTensorOps;
use burn_cubecl::{CubeBackend, fusion::CubeFusionHandle};
use burn_ir::{IrVisitorMut, OperationIr, ScalarIr, TensorId, TensorIr, TensorStatus};
use burn_std::reader::try_read_sync;
use std::{collections::HashMap, mem::discriminant};

impl Recording {
    /// What the function did in another way, in words. This may wait for the device.
    pub fn difference(&self, other: &Self) -> Option<&'static str> {
        let [ours, theirs] = [self, other].map(Outline::of);
        let pairs = || self.constants.iter().zip(&other.constants).zip(&ours.constants);
        if (&ours.operations, &ours.results, &ours.constants)
            != (&theirs.operations, &theirs.results, &theirs.constants)
        {
            Some("its operations")
        } else if ours.scalars != theirs.scalars {
            Some("a scalar")
        } else if ours.ranges != theirs.ranges {
            Some("the range of a slice")
        } else if !pairs().all(|(((_, ours), (_, theirs)), tensor)| have_same_values(ours, theirs, tensor)) {
            Some("a tensor that is neither an argument nor a parameter")
        } else {
            None
        }
    }
}

/// A trace without its drops, whose order means nothing. Its tensors have their true shapes, and are numbered as they appear.
struct Outline {
    operations: Vec<OperationIr>,
    results: Vec<TensorIr>,
    constants: Vec<TensorIr>,
    scalars: HashMap<u64, (std::mem::Discriminant<ScalarIr>, u64)>,
    ranges: Vec<burn_std::Slice>,
}

struct Renamer<F> {
    numbers: HashMap<TensorId, u64>,
    global: F,
}

impl<F: Fn(TensorId) -> TensorIr> Renamer<F> {
    fn renamed(&mut self, id: TensorId) -> TensorIr {
        let next = self.numbers.len() as u64;
        let number = TensorId::new(*self.numbers.entry(id).or_insert(next));
        TensorIr { id: number, status: TensorStatus::ReadOnly, ..(self.global)(id) }
    }
}

impl<F: Fn(TensorId) -> TensorIr> IrVisitorMut for Renamer<F> {
    fn visit_tensor_mut(&mut self, tensor: &mut TensorIr) {
        *tensor = self.renamed(tensor.id);
    }
}

impl Outline {
    fn of(recording: &Recording) -> Self {
        let context = recording.context.lock();
        let mut renamer = Renamer { numbers: HashMap::new(), global: |id| context.tensors[&id].clone() };
        recording.traced.arguments().for_each(|id| _ = renamer.renamed(id));
        let mut operations = recording.traced.trace.operations.clone();
        operations.retain(|operation| !matches!(operation, OperationIr::Drop(_)));
        operations.iter_mut().for_each(|operation| operation.visit_mut(&mut renamer));
        let bits = |scalar: &ScalarIr| match *scalar {
            ScalarIr::Float(value) => value.to_bits(),
            ScalarIr::Int(value) => value.cast_unsigned(),
            ScalarIr::UInt(value) => value,
            ScalarIr::Bool(value) => value.into(),
        };
        Self {
            operations,
            results: recording.result_ids.iter().map(|&id| renamer.renamed(id)).collect(),
            constants: recording.constants.iter().map(|&(id, _)| renamer.renamed(id)).collect(),
            scalars: context
                .scalars
                .iter()
                .map(|(id, scalar)| (id.value, (discriminant(scalar), bits(scalar))))
                .collect(),
            ranges: context.ranges.clone(),
        }
    }
}

/// A recording holds its constants, so nothing has written to their memory.
fn have_same_values(ours: &CubeFusionHandle, theirs: &CubeFusionHandle, tensor: &TensorIr) -> bool {
    let place =
        |one: &CubeFusionHandle| (allocation(&one.handle), one.handle.offset_start, one.strides.clone());
    let read = |one: &CubeFusionHandle| {
        let data = try_read_sync(CubeBackend::float_into_data(cube_tensor(one, &tensor.shape)))?.ok()?;
        Some(data.as_bytes().to_vec())
    };
    place(ours) == place(theirs)
        || (!is_quantized(tensor.dtype) && read(ours).is_some_and(|bytes| Some(bytes) == read(theirs)))
}
