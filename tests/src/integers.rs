//! Integers against Flex, bit for bit. Flex's library is built without overflow checks, so it wraps.

use crate::harness::{device, take_turn};
use burn::{
    prelude::*,
    tensor::DType::{self, I8, I16, I32, I64, U8, U16, U32, U64},
};

type Matrix = Tensor<2, Int>;
type Operation = (&'static str, fn(Matrix, Matrix) -> Matrix);

/// In every type that the device has, for every pair of these: both ends of the type, their neighbours, and small numbers.
fn check(operations: &[Operation]) {
    let _turn = take_turn();
    let before = burn_kerf::report().left_to_burn;
    for dtype in
        [I8, I16, I32, I64, U8, U16, U32, U64].into_iter().filter(|&dtype| device().supports_dtype(dtype))
    {
        let top = 1u64 << (8 * dtype.size() - 1);
        let bits = [
            0,
            1,
            2,
            3,
            7,
            33,
            100,
            top / 3,
            top - 2,
            top - 1,
            top,
            top + 1,
            u64::MAX - 6,
            u64::MAX - 1,
            u64::MAX,
        ];
        let results = |device: Device| {
            let bytes =
                bits.iter().flat_map(|bits| bits.to_le_bytes().into_iter().take(dtype.size())).collect();
            let line = Matrix::from_data(
                TensorData::from_bytes_vec(bytes, [1, bits.len()], dtype),
                (&device, dtype),
            );
            let [x, y] = [line.clone().transpose(), line].map(|line| line.expand([bits.len(); 2]));
            let results = Vec::from_iter(operations.iter().map(|(_, apply)| apply(x.clone(), y.clone())));
            Vec::from_iter(results.into_iter().map(Tensor::into_data))
        };
        for ((found, expected), (name, _)) in
            results(device()).into_iter().zip(results(Device::flex())).zip(operations)
        {
            assert!(
                found.as_bytes() == expected.as_bytes(),
                "{name} in {dtype:?} is\n{found}, not\n{expected}"
            );
        }
    }
    assert_eq!(burn_kerf::report().left_to_burn, before);
}

fn shown(like: Matrix, mask: Tensor<2, Bool>) -> Matrix {
    like.mask_fill(mask, 5)
}

/// Flex panics at a divisor of zero, and at the lowest i64 over -1.
fn divisor(x: &Matrix, y: Matrix) -> Matrix {
    let is_minus_one = (y.clone() + 1).equal_scalar(0).bool_and((x.clone() * 2).equal_scalar(0));
    y.clone().mask_fill(y.equal_scalar(0).bool_or(is_minus_one), 5)
}

fn through(x: Matrix, other: DType) -> Matrix {
    let own = x.dtype();
    x.cast(if device().supports_dtype(other) { other } else { I32 }).cast(own)
}

#[test]
fn arithmetic() {
    check(&[
        ("add", |x, y| x + y),
        ("sub", |x, y| x - y),
        ("mul", |x, y| x * y),
        ("div", |x, y| x.clone() / divisor(&x, y)),
        ("rem", |x, y| x.clone() % divisor(&x, y)),
        ("scalars", |x, _| ((x.clone() + 100) * 3 - 7) / 5 + x % 9),
        ("wrapped halves", |x, y| (x + y) / 2),
        ("abs", |x, _| x.abs()),
        ("powi", |x, y| x.clone().powi(y.bitwise_and_scalar(7)) + x.powi_scalar(5)),
    ]);
}

#[test]
fn bits_and_comparisons() {
    check(&[
        ("and, or, xor", |x, y| {
            x.clone().bitwise_and(y.clone()) * 3 + x.clone().bitwise_or(y.clone()) * 5 + x.bitwise_xor(y)
        }),
        ("not", |x, _| x.bitwise_not().bitwise_right_shift_scalar(1)),
        ("left", |x, y| x.bitwise_left_shift(y)),
        ("right", |x, y| x.bitwise_right_shift(y)),
        ("lower", |x, y| shown(x.clone(), x.lower(y))),
        ("greater_equal", |x, y| shown(x.clone(), x.greater_equal(y))),
        ("equal", |x, y| shown(x.clone(), x.equal(y))),
        ("greater_scalar", |x, y| shown(y, x.greater_scalar(2))),
        ("clamp", |x, _| x.clamp(2, 100)),
    ]);
}

#[test]
fn reductions_and_casts() {
    check(&[
        ("sum", |x, y| (x * y).sum_dim(1)),
        ("prod", |x, y| (x + y).bitwise_or_scalar(1).prod_dim(0)),
        ("max", |x, y| (x * y).max_dim(1)),
        ("min", |x, y| (x * y).min_dim(0)),
        ("argmax", |x, y| (x * y).argmax(1).cast(I32)),
        ("any", |x, y| shown(x.clone().narrow(1, 0, 1), (x * y).any_dim(1))),
        ("cumsum", |x, y| (x * y).cumsum(0)),
        ("select", |x, y| (x + y).flip([0]).slice(s![1.., ..;2])),
        ("through i8", |x, _| through(x, I8)),
        ("through u32", |x, _| through(x, U32)),
        ("through i64", |x, _| through(x, I64)),
    ]);
}

#[test]
fn floats_saturate_and_large_integers_round() {
    let _turn = take_turn();
    let results = |device: Device| {
        let floats = Tensor::<1>::from_data(
            [f32::NAN, f32::INFINITY, -3e9, -2.9, 2.9, 2_147_483_520.0, 2_147_483_648.0],
            &device,
        );
        let large = Tensor::<1, Int>::from_data([i32::MAX, i32::MIN, 16_777_217, 16_777_219], (&device, I32));
        (floats.int().cast(I32).into_data(), large.float().into_data())
    };
    assert_eq!(results(device()), results(Device::flex()));
}

#[test]
fn a_division_by_zero_gives_zero() {
    let _turn = take_turn();
    let x = Tensor::<1, Int>::from_data([7, -7, i32::MIN], (&device(), I32));
    let y = Tensor::<1, Int>::from_data([0, 0, -1], (&device(), I32));
    let found = Tensor::cat(vec![x.clone() / y.clone(), x % y], 0);
    assert_eq!(found.try_into_vec_as::<i32>().unwrap(), [0, 0, i32::MIN, 0, 0, 0]);
}
