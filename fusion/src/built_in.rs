//! Running operations inside a claim as Burn itself would: through its own fusers, greedily.

use crate::{
    bind,
    operation::{Meaning, ONE, meaning},
};
use burn_cubecl::fusion::{CubeFusionHandle, CubeOptimization, FallbackOperation};
use burn_cubecl_fusion::optim::{
    elemwise::ElementWiseFuser,
    nhwc_relayout::NHWCRelayoutFuser,
    reduce::{ReduceFuser, ReduceSettings},
    reduce_broadcasted::ReduceBroadcastedFuser,
};
use burn_fusion::{FuserStatus, OperationFuser, stream::Context};
use burn_ir::{OperationIr, TensorId, TensorStatus};

/// Builds the unfused form of the operation at a position of the claim.
pub type Unfused<'a> = &'a dyn Fn(usize) -> Box<dyn FallbackOperation>;

pub struct BuiltIn {
    runs: Vec<Run>,
    spared: Vec<TensorId>,
}

/// One operation by itself, or several as one of Burn's fused kernels.
enum Run {
    Alone(usize),
    Fused {
        positions: Vec<usize>,
        kernel: CubeOptimization,
        /// Tensors that it consumes, and whose strides may make it wrong to do so in place.
        suspects: Vec<TensorId>,
    },
}

impl BuiltIn {
    /// The operations at `positions`, one by one. They leave the tensors in `spared` as they are.
    pub fn unfused(positions: &[usize], spared: &[TensorId]) -> Self {
        Self { runs: positions.iter().copied().map(Run::Alone).collect(), spared: spared.to_vec() }
    }

    /// The same, fused wherever Burn can.
    pub fn fused(
        device: &cubecl::Device,
        claim: &[OperationIr],
        positions: &[usize],
        spared: &[TensorId],
    ) -> Self {
        let mut operations: Vec<_> = positions.iter().map(|&position| claim[position].clone()).collect();
        operations.iter_mut().for_each(|operation| _ = operation.mark_read_only(spared));

        let mut runs = Vec::new();
        let mut start = 0;
        while start < positions.len() {
            let optimization = best_fusion(device, &operations[start..]);
            let end = start + optimization.as_ref().map_or(1, CubeOptimization::num_ops_fused);
            let suspects = operations[start..end]
                .iter()
                .flat_map(OperationIr::inputs)
                .filter(|tensor| tensor.status == TensorStatus::ReadWrite && tensor.shape.contains(&ONE));
            runs.push(optimization.map_or(Run::Alone(positions[start]), |kernel| Run::Fused {
                positions: positions[start..end].to_vec(),
                kernel,
                suspects: suspects.map(|tensor| tensor.id).collect(),
            }));
            start = end;
        }
        Self { runs, spared: spared.to_vec() }
    }

    pub fn run(&mut self, context: &mut Context<CubeFusionHandle>, unfused: Unfused) {
        for run in &mut self.runs {
            // A second handle keeps an operation from reusing the buffer, and brings the tensor back after it.
            let ids = self.spared.iter().map(|id| context.tensors[id].id);
            let held: Vec<_> =
                ids.filter_map(|id| Some((id, context.handles.get_handle_ref(&id)?.clone()))).collect();
            match run {
                Run::Alone(position) => unfused(*position).run(context),
                Run::Fused { positions, kernel, suspects } => {
                    let _held: Vec<_> =
                        suspects.iter().filter_map(|&id| bind::fragile_memory(context, id)).collect();
                    kernel.run(context, &|index| unfused(positions[index]));
                }
            }
            held.into_iter().for_each(|(id, handle)| context.handles.register_handle(id, handle));
        }
    }
}

/// The best of Burn's fused kernels for a prefix of `operations`. Its matmul fuser is left out: every
/// matmul in a claim has its own step.
fn best_fusion(device: &cubecl::Device, operations: &[OperationIr]) -> Option<CubeOptimization> {
    let mut fusers: [Box<dyn OperationFuser<CubeOptimization>>; 4] = [
        Box::new(ElementWiseFuser::new(device.clone())),
        Box::new(ReduceFuser::new(device.clone(), ReduceSettings::Always)),
        Box::new(ReduceBroadcastedFuser::new(device.clone())),
        Box::new(NHWCRelayoutFuser::new(device.clone())),
    ];
    for operation in operations {
        fusers.iter_mut().for_each(|fuser| fuser.fuse(operation));
        if fusers.iter().all(|fuser| fuser.status() == FuserStatus::Closed) {
            break;
        }
    }
    // Burn would run a lone operation unfused, but its fused kernel is much the faster at broadcasting.
    let broadcasts = matches!(meaning(&operations[0]), Meaning::ElementWise(step) if step.tensors.iter().any(|tensor| tensor.shape != step.out.shape));
    // Reversed, so that a tie goes to the earlier fuser, as it does in Burn.
    let scored = fusers.iter_mut().rev().map(|fuser| (fuser.properties(), fuser));
    let (_, best) = scored
        .filter(|(properties, _)| properties.ready && (properties.score > 0 || broadcasts))
        .max_by_key(|(properties, _)| properties.score)?;
    Some(best.finish()).filter(|optimization| (1..=operations.len()).contains(&optimization.num_ops_fused()))
}
