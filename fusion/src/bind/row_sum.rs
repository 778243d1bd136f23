//! A sum over rows as a GEMM: a row of ones times the tensor.

use super::{
    launch::{Stop, launch},
    strides,
    tensors::{Tensors, handle, layout, result, shape},
};
use crate::{operation::Sum, reason::Reason};
use burn_std::device::ServiceId;
use cubecl::{
    ir::ElemType,
    prelude::{Client, InputScalar},
    server::Handle,
};
use kerf_gemm::{DType, F32Policy, Gemm, TensorLayout};
use std::{cell::RefCell, collections::HashMap};

/// The ones stay on the device for good, so there may not be too many.
const MAX_ROWS: usize = 1 << 22;

/// Launches `sum`, and registers its output.
pub fn sum_rows(context: &mut Tensors, sum: &Sum, pads_rows: bool) -> Result<(), Stop> {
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
    launch(&gemm, input, [&ones, &input.handle], &[], &[&memory], &[])?;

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
    let key = (client.service_id(), dtype, count);
    ONES.with_borrow(|ones| ones.get(&key).cloned()).unwrap_or_else(|| {
        let one = InputScalar::new(1, ElemType::from(dtype));
        let made = client.create_from_slice(&one.as_bytes().repeat(count));
        // Ones that found no memory would fail every later sum.
        if client.check([&made]).is_ok() {
            ONES.with_borrow_mut(|ones| ones.insert(key, made.clone()));
        }
        made
    })
}
