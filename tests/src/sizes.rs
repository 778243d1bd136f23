//! One program serves a class of sizes. These run interpreted, so that no kernel is compiled for each.

use crate::{
    harness::{Run, Tolerance, compare, device, has_cuda, take_turn},
    process,
};
use burn::{
    prelude::*,
    tensor::{
        DType, IndexingUpdateOp,
        activation::{silu, softmax},
        module::{adaptive_avg_pool2d, attention, avg_pool2d, conv1d, interpolate, max_pool2d},
        ops::{AvgPoolOptions, ConvOptions, InterpolateMode, InterpolateOptions, MaxPoolOptions},
    },
};
use rand::{RngExt, SeedableRng, rngs::StdRng};

const INTERPRETED: [(&str, &str); 1] = [("KERF_TEST_INTERPRET", "1")];

fn programs() -> u64 {
    burn_kerf::report().programs_compiled
}

/// CUDA's allocator pads rows, so a later length may start one more class of layouts.
fn padded_classes() -> u64 {
    has_cuda().into()
}

/// Compares `program` with Flex for each of `sizes`. Returns the programs that all but the first `known` compiled.
fn later_programs(
    known: usize,
    sizes: impl IntoIterator<Item = usize>,
    program: impl Fn(&mut Run, usize),
) -> u64 {
    let mut before = 0;
    for (number, size) in sizes.into_iter().enumerate() {
        println!("size {size}");
        before = if number <= known { programs() } else { before };
        compare(DType::F32, Tolerance::Rounding, |run| program(run, size));
    }
    programs() - before
}

#[test]
fn a_layer_trains_at_new_lengths_with_no_new_program() {
    process::passes(&INTERPRETED, || {
        // 16 is the width too, and so gives Burn a new window.
        let lengths = [9, 11, 24, 13, 20].into_iter().chain(10..30);
        let compiled = later_programs(5, lengths, |run, tokens| {
            run.autodiff();
            let (x, linear, mask) =
                (run.tensor([3, tokens, 16]), run.linear(16, 16), run.mask([3, 1, 1, tokens]));
            run.keep_with_gradient(&x, |x| {
                let heads = silu(linear.forward(x.clone())).reshape([3, tokens, 2, 8]).swap_dims(1, 2);
                let weights =
                    softmax(heads.clone().matmul(heads.clone().transpose()).mask_fill(mask, -1e4) / 8.0, 3);
                let y = weights.matmul(heads).swap_dims(1, 2).reshape([3, tokens, 16]) + x;
                y.clone() - y.mean_dim(1)
            });
        });
        assert!(compiled <= padded_classes(), "{}", burn_kerf::report());
    });
}

#[test]
fn gradients_that_are_dropped_unread_need_no_new_program() {
    process::passes(&INTERPRETED, || {
        let compiled = later_programs(2, [7; 16], |run, rows| {
            run.autodiff();
            let (x, first, second) = (run.tensor([rows, 4]), run.linear(4, 5), run.linear(5, 6));
            run.keep_with_gradient(&x, |x| second.forward(silu(first.forward(x))));
        });
        assert_eq!(compiled, 0, "{}", burn_kerf::report());
    });
}

#[test]
fn slices_at_new_offsets_need_no_new_program() {
    process::passes(&INTERPRETED, || {
        let compiled = later_programs(5, 0..24, |run, step| {
            run.autodiff();
            let (data, schedule) = (run.tensor([240, 6]), run.tensor([30]));
            run.keep_with_gradient(&data, |data| {
                data.narrow(0, step * 8, 8) * schedule.slice(step..step + 1).unsqueeze()
            });
        });
        assert_eq!(compiled, 0, "{}", burn_kerf::report());
    });
}

#[test]
fn images_of_new_sizes_pool_and_convolve_rightly() {
    process::passes(&INTERPRETED, || {
        let compiled = later_programs(12, 6..26, |run, side| {
            run.autodiff();
            let (x, weights) = (run.tensor([2, 3, 7, side]), run.tensor([4, 21, 3]));
            run.keep_with_gradient(&x, |x| {
                max_pool2d(x, MaxPoolOptions::new([3, 3]).with_stride([2, 2]).with_padding([1, 1]))
            });
            run.keep_with_gradient(&x, |x| {
                avg_pool2d(x, AvgPoolOptions::new([2, 3]).with_stride([2, 2]).with_ceil_mode(true))
            });
            run.keep_with_gradient(&x, |x| adaptive_avg_pool2d(x, [1, 1]));
            run.keep_with_gradient(&x, |x| {
                conv1d(x.flatten(1, 2), weights, None, ConvOptions::new([2], [1], [1], 1))
            });
        });
        assert!(compiled <= padded_classes(), "{}", burn_kerf::report());
        later_programs(0, 3..12, |run, side| {
            let x = run.tensor([1, 2, 5, side]);
            run.keep(adaptive_avg_pool2d(x.clone(), [2, 3]));
            run.keep(interpolate(
                x,
                InterpolateOptions::new(InterpolateMode::Bilinear).with_output_size([10, 12]),
            ));
        });
    });
}

#[test]
fn experts_take_any_rows() {
    process::passes(&INTERPRETED, || {
        let compiled = later_programs(20, 0..50, |run, step| {
            run.autodiff();
            let (mut random, x) = (StdRng::seed_from_u64(step as u64), run.tensor([40, 8]));
            let experts =
                [(); 4].map(|()| (run.indices([random.random_range(9..39)], 40), run.tensor([8, 8])));
            run.start();
            run.keep_with_gradient(&x, |x| {
                experts.into_iter().fold(x.zeros_like(), |sum, (rows, weights)| {
                    let y = silu(x.clone().select(0, rows.clone()).matmul(weights));
                    sum.select_assign(0, rows, y, IndexingUpdateOp::Add)
                })
            });
        });
        assert_eq!(compiled, 0, "{}", burn_kerf::report());
    });
}

/// Some two of the experts have the same rows in every step, and never the same two.
#[test]
fn lengths_that_are_equal_by_chance_need_few_programs() {
    process::passes(&INTERPRETED, || {
        let compiled = later_programs(4, 0..12, |run, step| {
            let rows = (0..12).map(|expert| 20 + if expert == step { (expert + 5) % 12 } else { expert });
            let (w, all) = (run.tensor([8, 8]), Vec::from_iter(rows.map(|rows| run.tensor([rows, 8]))));
            run.autodiff();
            run.start();
            run.keep_with_gradient(&w.autodiff(), |w| {
                let parts = all.into_iter().map(|x| softmax(x.autodiff().matmul(w.clone()), 1).sum_dim(0));
                parts.reduce(Tensor::add).unwrap()
            });
        });
        assert_eq!(compiled, 0, "{}", burn_kerf::report());
    });
}

/// The positions pass every other length of the window.
#[test]
fn a_growing_cache_compiles_nothing_after_its_64th_token() {
    process::passes(&INTERPRETED, || {
        for by_cat in [true, false] {
            let compiled = std::cell::Cell::new(None);
            compare(DType::F32, Tolerance::Rounding, |run| {
                let (tokens, linear) = (run.tensor([1, 2000, 128]), run.linear(128, 16));
                let (mut cache, mut before) = (run.tensor([1, 2, if by_cat { 1 } else { 2001 }, 8]), 0);
                for position in 1..=2000 {
                    before = if position == 65 { programs() } else { before };
                    let new = linear
                        .forward(tokens.clone().narrow(1, position - 1, 1))
                        .reshape([1, 1, 2, 8])
                        .swap_dims(1, 2);
                    cache = match by_cat {
                        true => Tensor::cat(vec![cache, new.clone()], 2),
                        false => cache.slice_assign(s![.., .., position..position + 1], new.clone()),
                    };
                    let seen = cache.clone().narrow(2, 0, position + 1);
                    run.read(attention(
                        new.clone(),
                        seen.clone(),
                        seen.clone(),
                        None,
                        None,
                        Default::default(),
                    ));
                    run.read(softmax(new.matmul(seen.clone().transpose()) / 4.0, 3).matmul(seen));
                }
                compiled.set(compiled.get().or(Some(programs() - before)));
            });
            assert_eq!(compiled.get(), Some(0), "{}", burn_kerf::report());
        }
    });
}

#[test]
fn the_report_names_what_keeps_changing() {
    process::passes(&INTERPRETED, || {
        let _turn = take_turn();
        let x = Tensor::<3>::ones([2, 5, 8], &device());
        for step in 1..5 {
            softmax(x.clone().matmul(x.clone().transpose()) / step as f64, 2).matmul(x.clone()).into_data();
        }
        let report = burn_kerf::report();
        assert_eq!(
            (report.recompiled[0].what.as_str(), report.recompiled[0].count),
            ("a scalar", 2),
            "{report}"
        );
        assert!(
            report.to_string().contains("again, because a scalar changed (first: one inside attention"),
            "{report}"
        );
    });
}
