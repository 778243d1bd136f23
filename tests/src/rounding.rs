//! A rewrite gives what the program says, in its types.

use crate::harness::{all_dtypes, device, take_turn};
use burn::{
    prelude::*,
    tensor::{
        DType, Distribution, module,
        ops::{AvgPoolOptions, InterpolateMode, InterpolateOptions},
    },
};
use rand::{RngExt, SeedableRng, rngs::StdRng};

/// Calls `check` with each 16-bit type of the device, and the first whole number to which that type cannot add 1.
fn in_16_bits(check: impl Fn(DType, f32)) {
    let _turn = take_turn();
    for dtype in all_dtypes().into_iter().skip(1) {
        check(dtype, if dtype == DType::F16 { 4096.0 } else { 512.0 });
    }
}

fn full<const D: usize>(shape: [usize; D], value: f32, dtype: DType) -> Tensor<D> {
    Tensor::from_data(TensorData::new(vec![value; shape.iter().product()], shape), (&device(), dtype))
}

fn numbers<const D: usize>(tensor: Tensor<D>) -> Vec<f32> {
    tensor.try_into_vec_as().unwrap()
}

#[test]
fn a_value_that_is_kept_is_read_as_it_was_rounded() {
    type Keep = fn(Tensor<2>) -> Tensor<2>;
    let keeps: [Keep; 3] = [|sum| sum, Tensor::transpose, |sum| sum.slice(s![..1, 1..])];
    in_16_bits(|dtype, large| {
        let sums: [&dyn Fn() -> Tensor<2>; 5] = [
            &|| full([3, 3], large, dtype) + 1.0,
            &|| full([3, 3], large, dtype).matmul(Tensor::<2>::eye(3, &device()).cast(dtype)) + 1.0,
            &|| (full([3, 3, 1], large / 2.0, dtype) + full([1, 1, 2], 0.5, dtype)).sum_dim(2).squeeze_dim(2),
            &|| (full([4, 3, 3], large / 4.0, dtype) + 0.25).sum_dim(0).squeeze_dim(0),
            &|| Tensor::ones([3, 3], (&device(), dtype)) * (large + 1.0),
        ];
        for (number, (sum, keep)) in sums.iter().flat_map(|sum| keeps.map(|keep| (sum, keep))).enumerate() {
            let indices = Tensor::from_data([[0], [2], [1]], &device());
            let sum = sum();
            let (kept, rest) = (keep(sum.clone()), sum.clone() - large);
            let (total, picked) = ((sum.clone() - large).sum_dim(1), sum.gather(1, indices) - large);
            let found = [rest, total, picked].map(numbers).concat();
            assert!(found.iter().all(|&rest| rest == 0.0), "case {number} in {dtype:?}: {found:?}");
            assert_eq!(numbers(kept)[0], large);
        }
    });
}

#[test]
fn kahans_sum_loses_no_term() {
    in_16_bits(|dtype, large| {
        let (mut sum, mut lost, term) =
            (full([2], 1.0, dtype), full([2], 0.0, dtype), full([2], 1.0 / large, dtype));
        for _ in 0..256 {
            let corrected = term.clone() - lost;
            let next = sum.clone() + corrected.clone();
            lost = (next.clone() - sum) - corrected;
            sum = next;
            device().sync().unwrap();
        }
        assert_eq!(numbers(sum), [1.0 + 256.0 / large; 2]);
    });
}

#[test]
fn attention_reads_scores_that_are_kept_as_they_were_rounded() {
    in_16_bits(|dtype, large| {
        let matrix = |values: [[f32; 2]; 2]| Tensor::<3>::from_data([values], (&device(), dtype));
        let scores = matrix([[large, 1.0]; 2]).matmul(matrix([[1.0, 1.0], [0.0, 1.0]]));
        let output =
            burn::tensor::activation::softmax(scores.clone(), 2).matmul(matrix([[0.0; 2], [2.0; 2]]));
        assert_eq!([output, scores].map(numbers), [[1.0; 4], [large; 4]]);
    });
}

#[test]
fn a_scalar_times_ones_has_the_tensors_type() {
    in_16_bits(|dtype, _| {
        let x = full([3], 0.1, dtype);
        assert_eq!(numbers((x.ones_like() * 0.1).equal(x.clone()).float()), [1.0; 3]);
        assert_eq!(numbers((x.ones_like() * 0.1).cast(DType::F32)), numbers(x));
    });
}

#[test]
fn a_mean_is_finite_beside_a_sum_that_overflows() {
    let _turn = take_turn();
    let x = full([512, 512], 1.0, DType::F16);
    let (sum, mean) = (x.clone().sum(), x.clone().mean());
    let centred = x.clone() - x.mean().unsqueeze();
    assert_eq!([numbers(sum), numbers(mean), numbers(centred.max_abs())], [[f32::INFINITY], [1.0], [0.0]]);
}

#[test]
fn no_operation_is_simplified_as_if_numbers_were_finite() {
    type Form = fn(Tensor<1>) -> Tensor<1>;
    const NAN: f32 = f32::NAN;
    let forms: [(Form, [f32; 4]); 7] = [
        (|x| x.clone() - x, [NAN, NAN, 0.0, 0.0]),
        (|x| x.zeros_like() * x, [NAN, NAN, 0.0, 0.0]),
        (|x| x.clone() * (x.ones_like() - x.ones_like()), [NAN, NAN, 0.0, 0.0]),
        (|x| x.clone() / x, [NAN, NAN, NAN, 1.0]),
        (|x| x.zeros_like() / x, [0.0, NAN, NAN, 0.0]),
        (|x| x.clone().equal(x).float(), [1.0, 0.0, 1.0, 1.0]),
        (|x| x.clone().greater_equal(x).float(), [1.0, 0.0, 1.0, 1.0]),
    ];
    let _turn = take_turn();
    for dtype in all_dtypes() {
        for (number, (form, expected)) in forms.iter().enumerate() {
            let found = numbers(form(Tensor::from_data([f32::INFINITY, NAN, 0.0, -2.0], (&device(), dtype))));
            let agree =
                found.iter().zip(expected).all(|(ours, theirs)| crate::harness::agree(*ours, *theirs, 0.0));
            assert!(agree, "form {number} in {dtype:?} gives {found:?}");
        }
    }
}

#[test]
fn a_quotient_or_a_root_that_is_exact_in_16_bits_stays_exact() {
    in_16_bits(|dtype, _| {
        let mut random = StdRng::seed_from_u64(0);
        let values: Vec<f32> = (0..512 * 16).map(|_| random.random_range(0.01..100.0)).collect();
        let x = Tensor::<2>::from_data(TensorData::new(values, [512, 16]), (&device(), dtype));
        let largest =
            Tensor::from_data(x.clone().max_dim(1).expand([512, 16]).into_data(), (&device(), dtype));
        let in_an_epilogue = x.clone().matmul(Tensor::<2>::eye(16, &device()).cast(dtype));
        let quotients = [
            &|| x.clone() / x.clone().max_dim(1),
            &|| x.clone() / largest.clone(),
            &|| in_an_epilogue.clone() / largest.clone(),
            &|| x.clone() / x.clone().square().sqrt().max_dim(1),
            &|| x.clone().clamp_max(41.0).slice_fill(s![.., ..1], 41.0) / 41.0,
        ] as [&dyn Fn() -> Tensor<2>; 5];
        for (number, quotient) in quotients.iter().enumerate() {
            let least = numbers((1.0f32 - quotient()).sqrt().min_dim(1));
            assert!(least.iter().all(|&least| least == 0.0), "form {number} in {dtype:?}: {least:?}");
        }
    });
}

/// Each finite number, its neighbours' midpoints, and what lies just beside those.
#[test]
fn a_cast_rounds_to_the_nearest_with_ties_to_even() {
    in_16_bits(|dtype, _| {
        let midpoint = if dtype == DType::F16 { 1u32 << 12 } else { 1 << 15 };
        let near = (0..=u32::MAX / midpoint)
            .flat_map(|step| [0, 1, u32::MAX].map(|off| (step * midpoint).wrapping_add(off)));
        // A device may flush the subnormals of f32.
        let values: Vec<_> = near.map(f32::from_bits).filter(|value| !value.is_subnormal()).collect();
        let expected = TensorData::from(&values[..]).convert_dtype(dtype);
        let x = Tensor::<1>::from_data(&values[..], (&device(), DType::F32));
        for found in [x.clone().cast(dtype).cast(DType::F32), x.cast(dtype)].map(numbers) {
            let wrong = found
                .iter()
                .zip(expected.iter::<f32>())
                .position(|(&ours, theirs)| !crate::harness::agree(ours, theirs, 0.0));
            assert_eq!(wrong.map(|index| (values[index], found[index])), None, "in {dtype:?}");
        }
    });
}

/// These are computed in f32 whatever their type, and nothing else rounds them before the maximum is looked for.
#[test]
fn a_maximum_is_found_among_values_that_were_computed_in_f32() {
    fn resized(x: Tensor<4>, mode: InterpolateMode) -> Tensor<4> {
        module::interpolate(x, InterpolateOptions::new(mode).with_output_size([5, 7]))
    }
    type Layer = fn(Tensor<4>) -> Tensor<4>;
    let layers: [Layer; 6] = [
        |x| resized(x, InterpolateMode::Bilinear),
        |x| resized(x, InterpolateMode::Bicubic) * 1.0,
        |x| module::avg_pool2d(x, AvgPoolOptions::new([3, 3])),
        |x| module::adaptive_avg_pool2d(x, [4, 5]),
        |x| x.mean_dim(3),
        |x| x.random_like(Distribution::Normal(0.0, 1.0)),
    ];
    in_16_bits(|dtype, _| {
        let mut random = StdRng::seed_from_u64(0);
        let data =
            TensorData::new((0..6 * 81).map(|_| random.random_range(-1.0..1.0f32)).collect(), [1, 6, 9, 9]);
        let x = Tensor::<4>::from_data(data, (&device(), dtype));
        for (number, layer) in layers.into_iter().enumerate() {
            let result = || {
                device().seed(0);
                layer(x.clone())
            };
            let stored = Tensor::<4>::from_data(result().into_data(), (&device(), dtype));
            let (largest, places) = stored.clone().max_dim_with_indices(1);
            let (largest, places) = (numbers(largest), places.into_data());
            let case = format!("case {number} in {dtype:?}");

            let found = result().max_dim_with_indices(1);
            assert_eq!((numbers(found.0), found.1.into_data()), (largest.clone(), places.clone()), "{case}");
            let found = result().argmax(1);
            assert_eq!(found.into_data(), places, "{case}");
            let own = result();
            let kept = own.clone().max_dim(1);
            let rest = (own - kept.clone()).max_dim(1);
            assert_eq!((numbers(rest), numbers(kept)), (vec![0.0; largest.len()], largest), "{case}");
        }
    });
}
