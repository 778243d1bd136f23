//! A matmul and what it absorbed, as a GEMM with an epilogue.

use super::{
    epilogue,
    launch::{Stop, launch},
    strides,
    tensors::{Tensors, handle, layout, result, shape},
};
use crate::{
    matcher::{Fused, Stored, Term},
    operation::kerf_dtype,
    reason::Reason,
    settings::settings,
};
use burn_ir::TensorIr;
use cubecl::server::Handle;
use kerf_gemm::{Gemm, TensorLayout};

/// Launches `fused`, and registers its outputs.
pub fn launch_gemm(context: &mut Tensors, fused: &Fused, pads_rows: bool) -> Result<(), Stop> {
    let (epilogue, scalars) = epilogue::build(context, fused).map_err(Reason::from)?;
    let outputs = output_layouts(context, fused, pads_rows)?;
    let gemm = describe(context, |tensor| layout(context, tensor), fused, &outputs, epilogue)?;

    let (a, b) = (handle(context, &fused.matmul.lhs), handle(context, &fused.matmul.rhs));
    let memory: Vec<Handle> =
        outputs.iter().map(|output| a.client.empty(strides::allocation_bytes(output))).collect();
    let inputs: Vec<_> = fused.leaves().map(|leaf| &handle(context, leaf).handle).collect();
    let targets: Vec<_> = memory.iter().collect();
    launch(&gemm, a, [&a.handle, &b.handle], &inputs, &targets, &scalars)?;

    let mut results = Vec::new();
    for (output, memory) in fused.outputs.iter().zip(&memory) {
        for tensor in &output.tensors {
            let layout = stored_layout(context, output, tensor, pads_rows)?;
            results.push((context.tensors[&tensor.id].id, result(a, memory, tensor, &layout)));
        }
    }
    results.into_iter().for_each(|(id, result)| context.handles.register_handle(id, result));
    Ok(())
}

/// The layout of `tensor`, which is one of the shapes of `stored`.
pub fn stored_layout(
    context: &Tensors,
    stored: &Stored,
    tensor: &TensorIr,
    pads_rows: bool,
) -> Result<TensorLayout, Reason> {
    let dtype = kerf_dtype(tensor.dtype).ok_or(Reason::Quantized)?;
    Ok(strides::for_output(dtype, shape(context, tensor), stored.axis_order.as_deref(), pads_rows))
}

pub fn output_layouts(
    context: &Tensors,
    fused: &Fused,
    pads_rows: bool,
) -> Result<Vec<TensorLayout>, Reason> {
    fused.outputs.iter().map(|output| stored_layout(context, output, &output.tensors[0], pads_rows)).collect()
}

/// A reshape inside the epilogue regroups the product's rows. The GEMM takes the first grouping, of those
/// that occur, in which every tensor can be viewed.
pub fn describe(
    context: &Tensors,
    layout: impl Fn(&TensorIr) -> Result<TensorLayout, Reason>,
    fused: &Fused,
    outputs: &[TensorLayout],
    epilogue: kerf_gemm::Epilogue,
) -> Result<Gemm, Reason> {
    let (a, b) = (layout(&fused.matmul.lhs)?, layout(&fused.matmul.rhs)?);
    let product = shape(context, &fused.product);
    let mut leaves = Vec::new();
    for term in &fused.terms {
        if let Term::Leaf { tensor, domain } = term {
            leaves.push((layout(tensor)?, shape(context, domain)));
        }
    }

    let in_grouping = |target: &[usize]| {
        let inputs = leaves
            .iter()
            .map(|(leaf, domain)| strides::regroup(leaf, domain, target))
            .collect::<Option<Vec<_>>>()?;
        let outputs = outputs
            .iter()
            .map(|output| strides::regroup(output, output.shape(), target))
            .collect::<Option<Vec<_>>>()?;
        let (a, b) = if target == product {
            (a.clone(), b.clone())
        } else {
            regroup_operands(&a, &b, target).filter(|_| !fused.sums_batches())?
        };
        Some(Gemm::new(a, b, outputs).with_epilogue(epilogue.clone(), inputs))
    };
    let gemm = [product]
        .into_iter()
        .chain(leaves.iter().map(|&(_, domain)| domain))
        .find_map(in_grouping)
        .ok_or(Reason::Reshaped)?;
    let gemm = gemm.with_f32_policy(settings().f32_policy);
    Ok(if fused.sums_batches() { gemm.summing_batches() } else { gemm })
}

/// The operands whose product has the shape `target`, if the whole batch shares B.
fn regroup_operands(
    a: &TensorLayout,
    b: &TensorLayout,
    target: &[usize],
) -> Option<(TensorLayout, TensorLayout)> {
    let (batch, matrix) = b.shape().split_at(b.shape().len() - 2);
    let rows = target
        .split_last()
        .map(|(_, rows)| rows)
        .filter(|rows| !rows.is_empty() && batch.iter().all(|&extent| extent == 1))?;
    let a = strides::regroup(a, a.shape(), &[rows, &matrix[..1]].concat())?;
    Some((a, TensorLayout::new(b.dtype(), matrix).with_strides(&b.strides()[batch.len()..])))
}
