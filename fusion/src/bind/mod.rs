//! From one GEMM of a claim to a launch. Only this module sees real sizes, strides, scalars and handles.

mod epilogue;
mod row_sum;
mod strides;

pub use row_sum::sum_rows;

use crate::{
    Checks,
    matcher::{Fused, Stored, Term},
    settings::{Reason, kerf_dtype},
    window::settings,
};
use burn_cubecl::fusion::CubeFusionHandle;
use burn_fusion::stream::Context;
use burn_ir::{TensorId, TensorIr};
use cubecl::{prelude::Client, server::Handle};
use kerf_gemm::{Buffers, Gemm, TensorLayout};
use std::{cell::RefCell, collections::HashSet};

type Tensors = Context<CubeFusionHandle>;

/// This call's shape of a tensor of the claim.
pub fn shape<'a>(context: &'a Tensors, tensor: &TensorIr) -> &'a [usize] {
    &context.tensors[&tensor.id].shape
}

fn handle<'a>(context: &'a Tensors, tensor: &TensorIr) -> &'a CubeFusionHandle {
    context
        .handles
        .get_handle_ref(&context.tensors[&tensor.id].id)
        .expect("a step runs after those that make its inputs")
}

fn layout(context: &Tensors, tensor: &TensorIr) -> Result<TensorLayout, Reason> {
    let handle = handle(context, tensor);
    if handle.tiles.is_some() {
        return Err(Reason::Tiled);
    }
    let dtype = kerf_dtype(handle.dtype).ok_or(Reason::Quantized)?;
    Ok(TensorLayout::new(dtype, shape(context, tensor)).with_strides(&handle.strides))
}

/// The memory of `tensor`, if it exists yet and Burn's fused kernels must not work in place on it.
pub fn fragile_memory(context: &Tensors, tensor: TensorId) -> Option<Handle> {
    let tensor = context.tensors.get(&tensor)?;
    let handle = context.handles.get_handle_ref(&tensor.id)?;
    strides::breaks_in_place(&tensor.shape, &handle.strides).then(|| handle.handle.clone())
}

/// Registers `tensor`'s memory as `other` too.
pub fn alias(context: &mut Tensors, tensor: &TensorIr, other: &TensorIr) {
    let shared = handle(context, tensor).clone();
    context.handles.register_handle(context.tensors[&other.id].id, shared);
}

/// Launches `fused`, and registers its outputs.
pub fn launch(context: &mut Tensors, fused: &Fused, pads_rows: bool) -> Result<(), Reason> {
    let (epilogue, scalars) = epilogue::build(context, fused)?;
    let stored = |stored: &Stored, tensor: &TensorIr| {
        let dtype = kerf_dtype(tensor.dtype).ok_or(Reason::Quantized)?;
        Ok::<_, Reason>(strides::for_output(
            dtype,
            shape(context, tensor),
            stored.axis_order.as_deref(),
            pads_rows,
        ))
    };
    let outputs = fused
        .outputs
        .iter()
        .map(|output| stored(output, &output.tensors[0]))
        .collect::<Result<Vec<_>, _>>()?;
    let gemm = describe(context, fused, &outputs, epilogue)?;

    let (a, b) = (handle(context, &fused.matmul.lhs), handle(context, &fused.matmul.rhs));
    let memory: Vec<Handle> =
        outputs.iter().map(|output| a.client.empty(strides::allocation_bytes(output))).collect();
    let inputs: Vec<_> = fused.leaves().map(|leaf| &handle(context, leaf).handle).collect();
    let targets: Vec<_> = memory.iter().collect();
    let buffers = Buffers::new(&a.handle, &b.handle, &targets).with_inputs(&inputs).with_scalars(&scalars);
    run(&gemm, &a.client, &buffers)?;

    let mut results = Vec::new();
    for (output, memory) in fused.outputs.iter().zip(&memory) {
        for tensor in &output.tensors {
            results
                .push((context.tensors[&tensor.id].id, result(a, memory, tensor, &stored(output, tensor)?)));
        }
    }
    results.into_iter().for_each(|(id, result)| context.handles.register_handle(id, result));
    Ok(())
}

fn run(gemm: &Gemm, client: &Client, buffers: &Buffers) -> Result<(), Reason> {
    gemm.launch(client, buffers)?;
    if settings().checks == Checks::Verify && !client.is_capturing() && is_new(gemm) {
        // Burn turns the panic into an error on every tensor that depends on this result.
        kerf_gemm::reference::verify(gemm, client, buffers)
            .unwrap_or_else(|error| panic!("Kerf failed its check against f64: {error}"));
    }
    Ok(())
}

/// The handle of `tensor`, which lies in `memory` on the device of `operand`.
fn result(
    operand: &CubeFusionHandle,
    memory: &Handle,
    tensor: &TensorIr,
    layout: &TensorLayout,
) -> CubeFusionHandle {
    CubeFusionHandle {
        client: operand.client.clone(),
        device: operand.device.clone(),
        handle: memory.clone(),
        dtype: tensor.dtype,
        strides: layout.strides().into(),
        tiles: None,
        qparams: None,
    }
}

/// A reshape inside the epilogue regroups the product's rows. The GEMM takes the first grouping, of those
/// that occur, in which every tensor can be viewed.
fn describe(
    context: &Tensors,
    fused: &Fused,
    outputs: &[TensorLayout],
    epilogue: kerf_gemm::Epilogue,
) -> Result<Gemm, Reason> {
    let (a, b) = (layout(context, &fused.matmul.lhs)?, layout(context, &fused.matmul.rhs)?);
    let product = shape(context, &fused.product);
    let mut leaves = Vec::new();
    for term in &fused.terms {
        if let Term::Leaf { tensor, domain } = term {
            leaves.push((layout(context, tensor)?, shape(context, domain)));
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
            regroup_factors(&a, &b, target).filter(|_| !fused.sums_batches())?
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

/// The factors whose product has the shape `target`, if the whole batch shares B.
fn regroup_factors(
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

/// The problems that a thread remembers having checked. Past this many it starts afresh.
const REMEMBERED: usize = 4096;

fn is_new(gemm: &Gemm) -> bool {
    thread_local! {
        static CHECKED: RefCell<HashSet<Gemm>> = RefCell::default();
    }
    CHECKED.with_borrow_mut(|checked| {
        if checked.len() >= REMEMBERED {
            checked.clear();
        }
        checked.insert(gemm.clone())
    })
}
