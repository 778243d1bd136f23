//! Every element-wise operation and reduction at NaN, infinities, zeros and underflow. Burn's backends differ there, so the
//! reference is Burn's own unfused kernel on the same device.

use crate::{
    harness::{agree, all_dtypes, device, take_turn},
    process::computed_without,
};
use burn::{
    prelude::*,
    tensor::{DType, FloatDType},
};

/// The smallest are subnormal or zero in f16, and the largest overflows it when squared.
const VALUES: [f32; 16] = [
    NAN, INFINITY, -INFINITY, 0.0, -0.0, 1.0, -1.0, 0.5, 2.0, -3.0, 1e-7, -1e-7, 1e-30, -1e-30, 100.0,
    -60_000.0,
];
const NAN: f32 = f32::NAN;
const INFINITY: f32 = f32::INFINITY;

type Matrix = Tensor<2>;
/// Of two tensors and two scalars.
type Operation = (&'static str, fn(Matrix, Matrix, [f32; 2]) -> Matrix);

/// Applies each of `operations` to every pair of [`VALUES`], with each of `scalars`: in an epilogue, and by itself.
fn check(operations: &[Operation], scalars: &[[f32; 2]]) {
    let (_turn, device, mut wrong) = (take_turn(), device(), Vec::new());
    let read = |tensor: Matrix| tensor.try_into_vec_as::<f32>().unwrap();
    let inputs = |dtype| {
        [VALUES.map(|x| [x; 16]), [VALUES; 16], [[0.0; 16]; 16]]
            .map(|values| Matrix::from_data(values, (&device, dtype)))
    };
    let cases =
        || all_dtypes().into_iter().flat_map(|dtype| scalars.iter().map(move |&scalars| (dtype, scalars)));
    let references = computed_without("KERF_FUSION", || {
        let of_case = |(dtype, scalars)| {
            let [x, y, _] = inputs(dtype);
            let widened = |tensor: &Matrix| tensor.clone().cast(FloatDType::F32);
            let pairs = [(x.clone(), y.clone()), (widened(&x), widened(&y))];
            operations
                .iter()
                .flat_map(move |(_, apply)| pairs.clone().map(|(x, y)| read(apply(x, y, scalars))))
        };
        cases().flat_map(of_case).collect()
    });

    let (before, mut references) = (burn_kerf::report(), references.chunks(2));
    for (dtype, scalars) in cases() {
        let [x, y, zeros] = inputs(dtype);
        let (xs, ys) = (read(x.clone()), read(y.clone()));
        for (name, apply) in operations {
            let [expected, in_f32] = references.next().unwrap() else { unreachable!("they come in pairs") };
            let same_x = x.clone() - zeros.clone().matmul(zeros.clone());
            for found in [same_x, x.clone()].map(|x| read(apply(x, y.clone(), scalars))) {
                let differs = |&index: &usize| {
                    let agrees = |reference: f32| agree(found[index], reference, allowed(dtype, reference));
                    // Kerf computes in f32, so between finite values it may be the more accurate.
                    let is_finite = found[index].is_finite() && expected[index].is_finite();
                    // WGSL leaves a power of NaN undefined, and Mesa makes it 0.
                    let keeps_nan = *name == "powf_scalar" && xs[index].is_nan() && found[index].is_nan();
                    !(agrees(expected[index]) || is_finite && agrees(in_f32[index]) || keeps_nan)
                };
                wrong.extend((0..found.len()).find(differs).map(|index| {
                    let (x, y, found, expected) = (xs[index], ys[index], found[index], expected[index]);
                    format!("{name} of {x:e}, {y:e}, {scalars:?} in {dtype:?} is {found:e}, not {expected:e}")
                }));
            }
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
    let after = burn_kerf::report();
    assert_eq!(after.left_to_burn, before.left_to_burn);
    assert!(after.fused_ops - before.fused_ops >= (cases().count() * operations.len()) as u64, "{after}");
}

/// A few roundings, or else the step between subnormals. A device may flush those of f32, and so of bf16.
fn allowed(dtype: DType, expected: f32) -> f32 {
    let (relative, smallest) = match dtype {
        DType::F16 => (4e-3, 6e-8),
        DType::BF16 => (2e-2, f32::MIN_POSITIVE),
        _ => (1e-5, f32::MIN_POSITIVE),
    };
    (relative * expected.abs()).max(smallest)
}

fn each_value() -> Vec<[f32; 2]> {
    VALUES.iter().chain(&[1e30, 3.0, 4.0, 2.0001]).map(|&value| [value; 2]).collect()
}

/// Shows a mask in the type of `like`.
fn shown(like: Matrix, mask: Tensor<2, Bool>) -> Matrix {
    like.mask_fill(mask, 7.0)
}

#[test]
fn functions() {
    check(
        &[
            ("exp", |x, _, _| x.exp()),
            ("log", |x, _, _| x.log()),
            ("log1p", |x, _, _| x.log1p()),
            ("erf", |x, _, _| x.erf()),
            ("sqrt", |x, _, _| x.sqrt()),
            ("tanh", |x, _, _| x.tanh()),
            ("sin", |x, _, _| x.sin()),
            ("cos", |x, _, _| x.cos()),
            ("recip", |x, _, _| x.recip()),
            ("is_nan", |x, y, _| shown(y, x.is_nan())),
            ("is_inf", |x, y, _| shown(y, x.is_inf())),
            ("floor", |x, _, _| x.floor()),
            ("ceil", |x, _, _| x.ceil()),
            ("trunc", |x, _, _| x.trunc()),
            ("round", |x, _, _| x.round()),
            ("abs", |x, _, _| x.abs()),
            ("neg", |x, _, _| x.neg()),
            ("cast", |x, _, _| x.clone().cast(FloatDType::F16).cast(FloatDType::F32).cast(x.dtype())),
        ],
        &[[0.0; 2]],
    );
}

#[test]
fn arithmetic() {
    check(
        &[
            ("add", |x, y, _| x + y),
            ("sub", |x, y, _| x - y),
            ("mul", |x, y, _| x * y),
            ("div", |x, y, _| x / y),
            ("powf", |x, y, _| x.powf(y)),
        ],
        &[[0.0; 2]],
    );
}

#[test]
fn arithmetic_with_scalars() {
    check(
        &[
            ("add_scalar", |x, _, [scalar, _]| x + scalar),
            ("sub_scalar", |x, _, [scalar, _]| x - scalar),
            ("mul_scalar", |x, _, [scalar, _]| x * scalar),
            ("div_scalar", |x, _, [scalar, _]| x / scalar),
            ("full", |x, _, [scalar, _]| x.full_like(scalar) - x),
        ],
        &each_value(),
    );
}

#[test]
fn powers() {
    // Burn itself panics on an infinite one, before it records anything.
    let exponents = [NAN, 1e-30, 0.5, -0.5, 2.0001, 3.0, 4.0, 5.0, -3.0];
    check(&[("powf_scalar", |x, _, [power, _]| x.powf_scalar(power))], &exponents.map(|power| [power; 2]));
}

#[test]
fn comparisons() {
    check(
        &[
            ("lower", |x, y, _| shown(y.clone(), x.lower(y))),
            ("lower_equal", |x, y, _| shown(y.clone(), x.lower_equal(y))),
            ("greater", |x, y, _| shown(y.clone(), x.greater(y))),
            ("greater_equal", |x, y, _| shown(y.clone(), x.greater_equal(y))),
            ("equal", |x, y, _| shown(y.clone(), x.equal(y))),
            ("not_equal", |x, y, _| shown(y.clone(), x.not_equal(y))),
        ],
        &[[0.0; 2]],
    );
}

const COMPARISONS_WITH_SCALARS: [Operation; 6] = [
    ("lower_elem", |x, y, [scalar, _]| shown(y, x.lower_elem(scalar))),
    ("lower_equal_elem", |x, y, [scalar, _]| shown(y, x.lower_equal_elem(scalar))),
    ("greater_elem", |x, y, [scalar, _]| shown(y, x.greater_elem(scalar))),
    ("greater_equal_elem", |x, y, [scalar, _]| shown(y, x.greater_equal_elem(scalar))),
    ("equal_elem", |x, y, [scalar, _]| shown(y, x.equal_elem(scalar))),
    ("not_equal_elem", |x, y, [scalar, _]| shown(y, x.not_equal_elem(scalar))),
];

#[test]
fn comparisons_with_scalars() {
    check(&COMPARISONS_WITH_SCALARS, &each_value());
}

#[test]
fn masks() {
    check(
        &[
            ("mask_fill", |x, y, [scalar, _]| x.mask_fill(y.lower_elem(1.0), scalar)),
            ("mask_where", |x, y, _| x.clone().mask_where(x.lower_elem(1.0), y)),
            ("not", |x, y, _| shown(y, x.lower_elem(1.0).bool_not())),
            ("and", |x, y, _| shown(y.clone(), x.lower_elem(1.0).bool_and(y.lower_elem(1.0)))),
            ("or", |x, y, _| shown(y.clone(), x.lower_elem(1.0).bool_or(y.lower_elem(1.0)))),
            ("xor", |x, y, _| shown(y.clone(), x.lower_elem(1.0).bool_xor(y.lower_elem(1.0)))),
        ],
        &each_value(),
    );
}

#[test]
fn clamp_with_any_bounds_in_any_order() {
    let bounds = [NAN, INFINITY, -INFINITY, 0.0, 1e-30, 2.0, 3.0];
    let pairs: Vec<_> = bounds.iter().flat_map(|&low| bounds.map(|high| [low, high])).collect();
    check(&[("clamp", |x, _, [low, high]| x.clamp(low, high))], &pairs);
}

/// Each line has two of the values.
#[test]
fn reductions() {
    fn pairs(x: Matrix, y: Matrix) -> Tensor<3> {
        Tensor::stack(vec![x.clone(), y, x], 2)
    }
    fn flat(result: Tensor<3>) -> Matrix {
        result.reshape([16, 16])
    }
    check(
        &[
            ("max_dim", |x, y, _| flat(pairs(x, y).max_dim(2))),
            ("min_dim", |x, y, _| flat(pairs(x, y).min_dim(2))),
            ("max_abs_dim", |x, y, _| flat(pairs(x, y).max_abs_dim(2))),
        ],
        &[[0.0; 2]],
    );
}

/// The product is not zero in the accumulator, but is in the tensor.
#[test]
fn a_product_that_underflows_compares_as_zero() {
    let _turn = take_turn();
    let (device, before) = (device(), burn_kerf::report());
    for dtype in all_dtypes() {
        let small = match dtype {
            DType::F16 => 1e-4,
            DType::BF16 => 1e-21,
            _ => 1e-30,
        };
        for sign in [1.0, -1.0] {
            let [a, b, y] =
                [small, sign * small, 1.0].map(|value| Matrix::from_data([[value]], (&device, dtype)));
            let product = a.matmul(b);
            let results =
                COMPARISONS_WITH_SCALARS.map(|(_, apply)| apply(product.clone(), y.clone(), [0.0; 2]));
            let results = results.map(|result| result.into_scalar::<f32>());
            assert_eq!(results, [1.0, 7.0, 1.0, 7.0, 7.0, 1.0], "{sign} in {dtype:?}");
        }
    }
    assert_eq!(burn_kerf::report().fused_ops - before.fused_ops, 2 * 13 * all_dtypes().len() as u64);
}
