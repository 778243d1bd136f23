//! The kinds of fault that users of other GEMMs have reported, through Burn. `kerf-profiler verify` runs
//! the same kinds through `kerf-gemm`.

use crate::harness::{Run, Tolerance, compare, device, dtypes, exact, take_turn};
use burn::{
    prelude::*,
    tensor::{
        DType,
        activation::{relu, tanh},
    },
};

pub fn product<const D: usize>(run: &mut Run, a: [usize; D], b: [usize; D]) {
    let (a, b) = (run.tensor(a), run.tensor(b));
    run.keep(a.matmul(b));
}

#[test]
fn a_choice_is_not_reused_where_it_is_invalid() {
    exact(|run| {
        run.autodiff();
        for k in [128, 126, 128, 127] {
            let (a, b) = (run.tensor([4096, k]).require_grad(), run.tensor([k, 128]).require_grad());
            let product = a.clone().matmul(b.clone());
            let gradients = product.backward();
            for result in [product, a.grad(&gradients).unwrap(), b.grad(&gradients).unwrap()] {
                run.read(result);
            }
        }
    });
}

#[test]
fn nothing_is_read_past_the_end_of_k() {
    exact(|run| {
        let mut cut_from_nan = |[rows, columns]: [usize; 2]| {
            let (buffer, inside) =
                (run.values([rows + 8, columns + 32], |_| f32::NAN), s![..rows, ..columns]);
            buffer.slice_assign(inside, run.tensor([rows, columns])).slice(inside)
        };
        let first = cut_from_nan([128, 96]).matmul(cut_from_nan([96, 128]));
        let second = cut_from_nan([1024, 8]).matmul(cut_from_nan([64, 8]).transpose());
        run.keep(first);
        run.keep(second);
    });
}

#[test]
fn one_row_or_one_column() {
    exact(|run| {
        let (row, weight) = (run.tensor([1, 64]), run.tensor([1500, 64]));
        run.keep(row.matmul(weight.transpose()) * 0.125);
        product(run, [300, 64], [64, 1]);
        product(run, [70, 1], [1, 70]);
    });
    compare(DType::F32, Tolerance::Rounding, |run| {
        let layers = [run.linear(36, 64), run.linear(64, 9), run.linear(9, 1)];
        let x = run.tensor([5, 36]);
        run.keep(layers.iter().fold(x, |x, layer| tanh(layer.forward(x))));
    });
}

#[test]
fn strides_that_fit_both_layouts() {
    exact(|run| {
        let (a, b) = (run.tensor([128, 1]), run.tensor([512, 128]));
        run.keep(a.transpose().matmul(b.transpose()));
    });
}

#[test]
fn aligned_pitch_with_an_odd_extent() {
    exact(|run| {
        let (a, b) = (run.tensor([64, 264]).slice(s![.., ..257]), run.tensor([64, 48]));
        run.keep(a.transpose().matmul(b));
    });
}

#[test]
fn views_that_start_inside_a_buffer() {
    exact(|run| {
        for start in [1, 8, 64] {
            let (a, b) = (run.tensor([100, 80]).slice(s![start.., 8..]), run.tensor([start + 72, 40]));
            run.keep(a.matmul(b.slice(s![start.., ..])));
        }
    });
}

#[test]
fn each_side_broadcasts_another_axis() {
    exact(|run| {
        product(run, [3, 1, 2, 4], [1, 5, 4, 6]);
        product(run, [2, 1, 3, 1, 9, 16], [1, 3, 1, 2, 16, 8]);
    });
}

/// Burn is no reference here: with K = 0 its kernels return stale memory.
#[test]
fn empty_products() {
    let _turn = take_turn();
    let (device, before) = (device(), burn_kerf::report());
    let empty = Tensor::<4>::ones([1, 8, 1, 64], &device).matmul(Tensor::ones([1, 8, 64, 0], &device));
    assert_eq!((empty.dims(), empty.try_into_vec_as::<f32>().unwrap()), ([1, 8, 1, 0], vec![]));

    Tensor::<3>::full([10, 1, 432], 7.0, &device).into_data();
    let no_terms = || Tensor::<3>::ones([10, 1, 0], &device).matmul(Tensor::ones([10, 0, 432], &device));
    assert_eq!(no_terms().try_into_vec_as::<f32>().unwrap(), [0.0; 4320]);
    assert_eq!((no_terms() + 2.0).try_into_vec_as::<f32>().unwrap(), [2.0; 4320]);
    let after = burn_kerf::report();
    assert_eq!(after.on_kerf - before.on_kerf, after.matmuls - before.matmuls, "{after}");
}

#[test]
fn batches_beyond_the_grid_limits() {
    exact(|run| {
        product(run, [500, 500, 4, 5], [500, 500, 5, 6]);
        for batch in [65_535, 65_536, 65_537] {
            product(run, [batch, 2, 3], [batch, 3, 2]);
        }
    });
}

#[test]
#[ignore = "needs an NVIDIA GPU with 16 GiB"]
fn more_than_two_to_the_32_outputs() {
    let _turn = take_turn();
    let (device, before) = (Device::cuda(0), burn_kerf::report());
    let integers = |shape| {
        Tensor::<3>::random(shape, burn::tensor::Distribution::Uniform(-3.0, 3.0), (&device, DType::BF16))
            .round()
    };
    let (a, b) = (integers([262_200, 128, 32]), integers([1, 32, 128]));
    let whole = a.clone().matmul(b.clone());
    for slice in [0, 131_071, 131_072, 262_143, 262_144, 262_199] {
        let alone = a.clone().narrow(0, slice, 1).matmul(b.clone());
        assert_eq!(whole.clone().narrow(0, slice, 1).into_data(), alone.into_data(), "slice {slice}");
    }
    assert_eq!(burn_kerf::report().on_kerf - before.on_kerf, 7);
}

#[test]
fn bias_lands_on_its_own_axis() {
    exact(|run| {
        for size in [2, 128] {
            for bias in [[size, 1], [1, size]] {
                let (a, b, bias) = (run.tensor([size, size]), run.tensor([size, size]), run.tensor(bias));
                run.start();
                run.keep(a.matmul(b) + bias);
            }
        }
    });
}

#[test]
fn an_epilogue_is_applied_once_under_a_k_split() {
    for dtype in dtypes() {
        let outcome = compare(dtype, Tolerance::Exact, |run| {
            let (x, linear) = (run.tensor([128, 16_384]), run.linear(16_384, 128));
            run.start();
            let biased = linear.forward(x);
            run.keep(relu(biased.clone()));
            run.keep(biased);
        });
        assert!(outcome.launches.contains(&"kerf_reduce"), "{outcome:?}");
    }
}

#[test]
fn few_tiles_with_a_full_input_finish() {
    exact(|run| {
        let (a, b, c) = (run.tensor([128, 64]), run.tensor([64, 128]), run.tensor([128, 128]));
        run.start();
        run.keep(a.matmul(b) + c);
    });
}

#[test]
fn an_input_that_is_dropped_is_not_overwritten() {
    exact(|run| {
        let (x, weight) = (run.tensor([200, 200]), run.tensor([200, 200]));
        run.start();
        run.keep(x.clone() + x.matmul(weight.clone()));
        run.keep(weight.clone().matmul(weight.clone()) - weight.transpose());
    });
}

#[test]
fn f32_keeps_all_its_bits() {
    compare(DType::F32, Tolerance::Exact, |run| {
        let identity = Tensor::eye(1024, &run.device);
        let x = run.values([1024, 1024], |_| 1.0 + 3.0 / 4096.0 + f32::EPSILON);
        run.keep(x.matmul(identity));
    });
}

#[test]
fn integers_are_exact() {
    let _turn = take_turn();
    let before = burn_kerf::report();
    let product = |device: &Device| {
        let numbers = |count: i64| Tensor::<1, Int>::arange(0..count, device) * 7 - 3000;
        numbers(33 * 40).reshape([33, 40]).matmul(numbers(40 * 21).reshape([40, 21])).try_into_vec_as::<i64>()
    };
    assert_eq!(product(&device()).unwrap(), product(&Device::flex()).unwrap());
    assert_eq!(burn_kerf::report().on_kerf - before.on_kerf, 1);
}
