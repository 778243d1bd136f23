//! A sum over rows as a GEMM: a row of ones times the tensor.

use super::{Tensors, handle, layout, result, run, shape, strides};
use crate::{operation::Sum, settings::Reason};
use burn_std::device::ServiceId;
use cubecl::{prelude::Client, server::Handle};
use kerf_gemm::{Buffers, DType, F32Policy, Gemm, TensorLayout, reference};
use std::{cell::RefCell, collections::HashMap};

/// The ones stay on the device for good, so there may not be too many.
const MAX_ROWS: usize = 1 << 22;

/// Launches `sum`, and registers its output.
pub fn sum_rows(context: &mut Tensors, sum: &Sum, pads_rows: bool) -> Result<(), Reason> {
    let (input, rows) = (handle(context, &sum.input), layout(context, &sum.input)?);
    let (dtype, rank) = (rows.dtype(), rows.shape().len());
    let ones_layout =
        TensorLayout::new(dtype, &[&rows.shape()[..rank - 2], &[1, rows.shape()[rank - 2]]].concat());
    let count = Some(ones_layout.shape().iter().product()).filter(|&count| count <= MAX_ROWS);
    let ones = ones(&input.client, dtype, count.ok_or(Reason::TooManyRows)?);
    let output = strides::for_output(dtype, shape(context, &sum.out), None, pads_rows);
    let memory = input.client.empty(strides::allocation_bytes(&output));

    // Whatever the policy for matmuls is, a sum keeps all of its operands' bits.
    let gemm =
        Gemm::new(ones_layout, rows, [output.clone()]).summing_batches().with_f32_policy(F32Policy::Ieee);
    run(&gemm, &input.client, &Buffers::new(&ones, &input.handle, &[&memory]))?;

    let result = result(input, &memory, &sum.out, &output);
    context.handles.register_handle(context.tensors[&sum.out.id].id, result);
    Ok(())
}

/// At least `count` ones. They are never freed, since a captured graph may read them.
fn ones(client: &Client, dtype: DType, count: usize) -> Handle {
    thread_local! {
        static ONES: RefCell<HashMap<(ServiceId, DType, usize), Handle>> = RefCell::default();
    }
    let count = count.next_power_of_two().max(1 << 16);
    let create = || {
        let mut one = vec![0; dtype.size()];
        reference::encode(dtype, &mut one, 0, 1.0);
        client.create_from_slice(&one.repeat(count))
    };
    ONES.with_borrow_mut(|ones| {
        ones.entry((client.service_id(), dtype, count)).or_insert_with(create).clone()
    })
}
