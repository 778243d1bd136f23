//! Each distribution, by how often its numbers fall into bins.

use crate::harness::{all_dtypes, device, take_turn};
use burn::{
    prelude::*,
    tensor::{DType, Distribution},
};

const COUNT: usize = 1 << 16;

/// Each of `shares` is a number, and the share that must lie below it, within five standard deviations and the type's steps.
fn check(values: &[f32], shares: &[(f32, f64)], step: f64) {
    for &(limit, share) in shares {
        let found = values.iter().filter(|&&value| value < limit).count() as f64 / COUNT as f64;
        let allowed =
            if share % 1.0 == 0.0 { 0.0 } else { 5.0 * (share * (1.0 - share) / COUNT as f64).sqrt() + step };
        assert!((found - share).abs() <= allowed, "{found} are below {limit}, not {share}");
    }
}

#[test]
fn floats() {
    let _turn = take_turn();
    let before = burn_kerf::report().left_to_burn;
    device().seed(1);
    for dtype in all_dtypes() {
        let draw = |distribution| {
            Tensor::<1>::random([COUNT], distribution, (&device(), dtype)).try_into_vec_as::<f32>().unwrap()
        };
        let step = if dtype == DType::F32 { 0.0 } else { 1.0 / 256.0 };
        check(&draw(Distribution::Default), &[(0.0, 0.0), (0.125, 0.125), (0.75, 0.75), (1.0, 1.0)], step);
        check(
            &draw(Distribution::Uniform(-2.0, 6.0)),
            &[(-2.0, 0.0), (0.0, 0.25), (5.0, 0.875), (6.0, 1.0)],
            step,
        );
        let normal =
            [(-20.0, 0.0), (-5.0, 0.00135), (-1.0, 0.15866), (1.0, 0.5), (5.0, 0.97725), (20.0, 1.0)];
        check(&draw(Distribution::Normal(1.0, 2.0)), &normal, step / 4.0);
        for probability in [0.0, 0.001, 0.999, 1.0] {
            check(&draw(Distribution::Bernoulli(probability)), &[(0.5, 1.0 - probability)], 0.0);
        }
    }
    assert_eq!(burn_kerf::report().left_to_burn, before);
}

#[test]
fn integers_and_categories() {
    let _turn = take_turn();
    device().seed(2);
    let draw = |low, high| {
        Tensor::<1, Int>::random([COUNT], Distribution::Uniform(low, high), &device())
            .try_into_vec_as::<f32>()
            .unwrap()
    };
    check(&draw(-2.0, 3.0), &[(-2.0, 0.0), (-1.0, 0.2), (2.0, 0.8), (3.0, 1.0)], 0.0);
    check(&draw(0.0, 3e8), &[(0.0, 0.0), (1e8, 1.0 / 3.0), (3.0001e8, 1.0)], 0.0);
    let chosen = Tensor::<1>::from_data([1.0, 0.0, 3.0], &device()).categorical(COUNT);
    check(&chosen.try_into_vec_as().unwrap(), &[(1.0, 0.25), (2.0, 0.25), (3.0, 1.0)], 0.0);
}

#[test]
fn a_reader_gets_the_same_numbers_whether_or_not_they_are_stored() {
    let _turn = take_turn();
    for dtype in all_dtypes().into_iter().skip(1) {
        for distribution in [Distribution::Default, Distribution::Normal(0.5, 0.125)] {
            let [fused, stored] = [false, true].map(|is_stored| {
                device().seed(2);
                let x = Tensor::<1>::random([64], distribution, (&device(), dtype));
                if is_stored {
                    _ = x.to_data();
                }
                (x - 0.5).try_into_vec_as::<f32>().unwrap()
            });
            assert_eq!(fused, stored, "{distribution:?} in {dtype:?}");
        }
    }
}
