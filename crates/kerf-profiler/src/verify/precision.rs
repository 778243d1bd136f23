//! What integers cannot show: rounding, and the promises of each f32 policy.

use super::{
    case::{Case, Data},
    family::Family,
    group::Group,
    views::{COLUMNS, ROWS},
};
use anyhow::{Result, ensure};
use cubecl::prelude::*;
use kerf_gemm::{Buffers, DType, F32Policy};

pub fn groups(families: &[Family]) -> Vec<Group> {
    let floats = families.iter().filter(|family| family.dtype.is_float());
    floats
        .map(|&family| Group::new(format!("precision/{family}"), move |client| check(client, family)))
        .collect()
}

fn check(client: &Client, family: Family) -> Result<usize> {
    let case = |m, n, k, data| Case { data, ..Case::new(family, &[m, k], &[k, n], [ROWS, COLUMNS, ROWS]) };
    let mut launches = 0;
    for k in [8, 512, 16_384] {
        launches += case(48, 40, k, Data::Normal).run_each_schedule(client)?;
    }
    launches += case(48, 40, 72, Data::Exactly(non_finite)).run_each_schedule(client)?;
    match (family.dtype, family.f32_policy) {
        (DType::F32, F32Policy::Tf32) => launches += tf32_rounds(client, &case(8, 8, 8, Data::Integers))?,
        (DType::F32, _) => {
            let left = Data::Exactly(|operand, row, column| [all_bits, identity][operand](row, column));
            let right = Data::Exactly(|operand, row, column| [identity, all_bits][operand](row, column));
            launches += case(48, 40, 72, left).run_each_schedule(client)?
                + case(48, 40, 72, right).run_each_schedule(client)?;
        }
        _ => {}
    }
    Ok(launches)
}

/// Some rows of A and columns of B hold an infinity or a NaN, which meets zeros, both signs and its like.
fn non_finite(operand: usize, row: usize, column: usize) -> f64 {
    let (line, k) = if operand == 0 { (row, column) } else { (column, row) };
    match (line % 8, k) {
        (1, 5) | (3, 5) => f64::INFINITY,
        (2, 5) | (3, 70) => f64::NEG_INFINITY,
        (4, 9) => f64::NAN,
        _ => ((line * 7 + k * 3 + operand) % 5) as f64 - 2.0,
    }
}

/// Values that use all 24 bits, of many sizes and both signs.
fn all_bits(row: usize, column: usize) -> f64 {
    f32::from_bits(0x3800_0001 | ((row * 72 + column) as u32).wrapping_mul(0x9e37_79b9) & 0x87ff_ffff).into()
}

fn identity(row: usize, column: usize) -> f64 {
    (row == column).into()
}

/// 1.000732421875 lies three quarters of the way from one TF32 value to the next.
fn tf32_rounds(client: &Client, case: &Case) -> Result<usize> {
    let upload = |value: fn(usize) -> f32| {
        client.create_from_slice(f32::as_bytes(&(0..64).map(value).collect::<Vec<_>>()))
    };
    let (between, identity) = (upload(|_| 1.0 + 3.0 / 4096.0), upload(|index| f32::from(index % 9 == 0)));
    let plan = &case.plans(client)?[0];
    for (a, b) in [(&between, &identity), (&identity, &between)] {
        let output = client.empty(64 * 4);
        plan.launch(client, &Buffers::new(a, b, &[&output]))?;
        let values = f32::from_bytes(&client.read_one(output)?).to_vec();
        ensure!(
            values.iter().all(|&value| value == 1.0 + 1.0 / 1024.0),
            "{plan} gives {}, so it truncates",
            values[0]
        );
    }
    Ok(2)
}
