//! Gathers, scatters, pieces and scans, against Flex.

use crate::harness::{Run, Tolerance, all_on_kerf, device, execute_on_kerf, take_turn};
use burn::{
    nn::attention::generate_autoregressive_mask,
    prelude::*,
    tensor::{DType, IndexingUpdateOp::*, activation::softmax, ops::PadMode},
};

fn exact(program: impl Fn(&mut Run)) -> Vec<&'static str> {
    all_on_kerf(Tolerance::Exact, program).remove(0).launches
}

#[test]
fn gathers_and_their_gradients() {
    exact(|run| {
        run.autodiff();
        let x = run.tensor([3, 7, 8]);
        for axis in 0..3 {
            let (mut shape, line) = (x.dims(), run.indices([9], x.dims()[axis]));
            run.keep_with_gradient(&x, |x| x.select(axis, line));
            shape[axis] = [1, 3, 6][axis];
            let indices = run.indices(shape, x.dims()[axis]);
            run.keep_with_gradient(&x, |x| (x * 2.0).gather(axis, indices));
        }
        let places = run.indices([2, 5, 2], 3);
        run.keep_with_gradient(&x, |x| x.gather_nd::<3, 3>(places));
    });
}

#[test]
fn a_stepped_piece_is_assigned_to_an_input_of_odd_length() {
    exact(|run| {
        let (x, piece) = (run.tensor([2, 5, 8]), run.tensor([2, 3, 8]));
        run.start();
        run.keep(x.slice_assign(s![.., ..;2], piece));
    });
}

#[test]
fn scatters_of_each_kind() {
    exact(|run| {
        let (table, rows, terms) = (run.tensor([5, 6]), run.indices([90], 5), run.tensor([90, 6]));
        run.keep(table.clone().select_assign(0, rows.clone(), terms.clone(), Add));
        run.keep(table.clone().scatter(
            0,
            rows.clone().unsqueeze_dim::<2>(1).expand([90, 6]),
            terms.clone(),
            Add,
        ));
        let (each, few) = (run.indices([90, 6], 5), run.indices([3, 6], 5));
        run.keep(table.clone().scatter(0, each, terms.clone(), Add));
        run.keep(table.clone().scatter(0, few.clone(), terms.clone().narrow(0, 0, 3), Assign));
        for update in [Assign, Add, Min, Max] {
            run.keep(table.clone().scatter_nd(rows.clone().unsqueeze_dim::<2>(1), terms.clone(), update));
        }
        let (counts, marks) = (run.indices([5, 6], 9), run.mask([90, 6]));
        run.keep(counts.select_assign(0, rows.clone(), marks.clone().int(), Add).float());
        run.keep(
            table
                .greater_scalar(0.5)
                .select_assign(0, rows.narrow(0, 0, 4), marks.narrow(0, 0, 4), Add)
                .float(),
        );
        run.keep(few.one_hot::<3>(5).float());
    });
}

#[test]
fn an_index_out_of_range_reads_zero_and_writes_nothing() {
    let _turn = take_turn();
    let (results, _) = execute_on_kerf(DType::F32, |run| {
        let table = Tensor::<2>::from_data([[1.0, 2.0], [3.0, 4.0]], &run.device);
        let rows = Tensor::<1, Int>::from_data([1, -1, 2, i32::MAX, i32::MIN], &run.device);
        run.keep(table.clone().select(0, rows.clone()));
        run.keep(table.clone().select_assign(0, rows.clone(), Tensor::ones([5, 2], &run.device), Add));
        run.keep((table.clone() + 1.0).gather(1, rows.clone().narrow(0, 0, 2).unsqueeze_dim(1)));
        for row in 0..5 {
            let (own, row) =
                (Tensor::<2>::from_data([[1.0], [3.0]], &run.device), rows.clone().narrow(0, row, 1));
            run.start();
            run.keep(own.select_assign(0, row, Tensor::zeros([1, 1], &run.device), Assign));
        }
        run.keep(table.scatter(
            1,
            rows.unsqueeze::<2>().repeat_dim(0, 2) * 1,
            Tensor::ones([2, 5], &run.device),
            Add,
        ));
    });
    let mut found = Vec::from_iter(results.into_iter().map(|(_, values)| values));
    assert_eq!(Vec::from_iter(found.drain(3..8)), [[1., 0.], [1., 3.], [1., 3.], [1., 3.], [1., 3.]]);
    assert_eq!(
        found,
        [&[3., 4., 0., 0., 0., 0., 0., 0., 0., 0.][..], &[1., 2., 4., 5.], &[3., 0.], &[1., 3., 3., 5.]]
    );
}

#[test]
fn scatters_with_the_same_indices_share_a_sort() {
    let launches = exact(|run| {
        let (rows, first, second, weights) =
            (run.indices([40], 5), run.tensor([40, 8]), run.tensor([40, 8]), run.tensor([8, 8]));
        run.start();
        for terms in [first, second] {
            run.keep(terms.zeros_like().select_assign(
                0,
                rows.clone(),
                terms.matmul(weights.clone().sign()),
                Add,
            ));
        }
    });
    assert_eq!(launches.iter().filter(|kernel| kernel.starts_with("kerf_sort")).count(), 1, "{launches:?}");
}

#[test]
fn pieces_and_their_gradients() {
    exact(|run| {
        run.autodiff();
        let (x, piece) = (run.tensor([4, 6, 16]), run.tensor([2, 3, 16]));
        run.keep_with_gradient(&x, |x| x.flip([0, 2]));
        run.keep_with_gradient(&x, |x| x.slice(s![1..;2, ..;-1, 2..13;-3]));
        run.keep_with_gradient(&x, |x| x.roll(&[1, -5], &[1, 2]) * 2.0);
        run.keep_with_gradient(&x, |x| x.unfold::<4, _>(2, 4, 3));
        run.keep_with_gradient(&x, |x| {
            Tensor::cat(vec![x.clone().narrow(2, 0, 3), x.clone() * 2.0, x.narrow(2, 9, 1)], 2)
        });
        run.keep_with_gradient(&x, |x| {
            Tensor::cat((1..7).map(|length| -x.clone().narrow(2, length, length)).collect(), 2)
        });
        run.keep_with_gradient(&x, |x| x.slice_assign(s![1..3, ..;-2, ..], piece.clone()));
        run.keep_with_gradient(&piece, |piece| (x.clone() * 2.0).slice_assign(s![..2, 3..], piece));
        for mode in [PadMode::Constant(0.5), PadMode::Reflect, PadMode::Edge] {
            run.keep_with_gradient(&x, |x| x.pad((2, 1, 0, 3), mode));
        }
    });
}

#[test]
fn products_write_their_parts_of_a_cat() {
    let launches = exact(|run| {
        let (x, weights) = (run.tensor([9, 4]), [8, 11, 24].map(|columns| run.tensor([4, columns])));
        run.start();
        let total = x.clone().sum_dim(1);
        // A statistic that is still held keeps the window open.
        let products = weights.map(|weights| x.clone().matmul(weights) + total.clone());
        run.keep(Tensor::cat(products.into(), 1));
    });
    assert!(!launches.contains(&"kerf_pointwise"), "{launches:?}");
}

#[test]
fn a_cache_is_written_in_place_unless_it_is_held() {
    let launches = exact(|run| {
        let (mut cache, rows) = (run.tensor([2, 40, 8]), [(); 3].map(|()| run.tensor([2, 1, 8])));
        let held = cache.clone();
        cache = cache.slice_assign(s![.., 3..4], rows[0].clone());
        run.start();
        run.keep(held);
        for (place, row) in rows.into_iter().enumerate() {
            cache = cache.slice_assign(s![.., 4 + place..5 + place], row * 2.0);
        }
        run.keep(cache);
    });
    assert_eq!(launches, ["kerf_pointwise"; 3]);
}

#[test]
fn running_totals_and_roundings() {
    exact(|run| {
        let (x, long) = (run.tensor([3, 9, 5]), run.tensor([300]));
        for axis in 0..3 {
            [
                x.clone().cumsum(axis),
                x.clone().cummax(axis),
                x.clone().cummin(axis),
                x.clone().sign().cumprod(axis),
            ]
            .into_iter()
            .for_each(|totals| run.keep(totals));
        }
        run.keep(long.cumsum(0));
        let x = x * 4.0;
        [x.clone().floor(), x.clone().ceil(), x.clone().trunc(), x.clone().round(), x.int().float()]
            .into_iter()
            .for_each(|whole| run.keep(whole));
    });
}

/// Flex orders equal elements in its own way, so the places are compared only by what they find.
#[test]
fn the_largest_few_or_many() {
    exact(|run| {
        let x = run.tensor([3, 40, 5]);
        for (count, axis) in [(1, 0), (2, 2), (7, 1), (25, 1)] {
            let (values, places) = x.clone().topk_with_indices(count, axis);
            run.keep(values);
            run.keep(x.clone().gather(axis, places.clone()));
            run.keep(
                x.zeros_like()
                    .scatter(axis, places.clone(), places.float().ones_like().cast(x.dtype()), Add)
                    .max(),
            );
        }
        let numbers = run.indices([50], 99) - 50;
        run.keep(numbers.topk(20, 0).float());
    });
}

#[test]
fn a_causal_mask_takes_no_launch() {
    for fill in [f32::NEG_INFINITY, -1e4] {
        let outcomes = all_on_kerf(Tolerance::Rounding, |run| {
            let [query, key, value] = [(); 3].map(|()| run.tensor([2, 2, 70, 16]));
            run.start();
            let mask = generate_autoregressive_mask(2, 70, &run.device).unsqueeze_dim::<4>(1);
            run.keep(softmax(query.matmul(key.transpose()).mask_fill(mask, fill), 3).matmul(value));
        });
        assert!(
            outcomes[0].launches.iter().all(|kernel| kernel.starts_with("kerf_attention")),
            "{outcomes:?}"
        );
    }
}

#[test]
fn a_part_that_has_failed_spoils_the_whole_cat() {
    let (_turn, device) = (take_turn(), device());
    let [small, huge] = [8, 1 << 19].map(|length| Tensor::<2>::ones([length, 1], &device) * 2.0);
    let failed = huge.clone().matmul(huge.transpose()).narrow(0, 0, 8).narrow(1, 0, 1);
    device.sync().ok();
    let pieces = [failed].into_iter().chain((2..7).map(|factor| small.clone() * factor));
    assert!(Tensor::cat(pieces.collect(), 0).try_into_data().is_err());
}

/// Only the last use of an input is written in place, so each table is uploaded and given up.
#[test]
fn a_write_to_one_place_that_a_tensor_names_leaves_the_rest() {
    exact(|run| {
        for (axis, shape) in [(0, [5, 3, 8]), (1, [2, 7, 9]), (2, [2, 3, 16]), (1, [1, 4, 1])] {
            let (mut piece, table) = (shape, run.tensor(shape));
            piece[axis] = 1;
            let [first, second] = [(); 2].map(|()| run.indices([1], shape[axis]));
            let (kept, terms) = (run.tensor(shape), run.tensor(piece));
            run.start();
            let spread = |index: &Tensor<1, Int>| index.clone().reshape([1; 3]).expand(piece);
            let once = table.select_assign(axis, first.clone(), terms.clone() * 2.0, Assign);
            let before = once.clone() + 1.0;
            let total = terms.clone().sum_dim(2).expand(piece);
            run.keep(once.scatter(axis, spread(&second), total, Assign));
            run.keep(kept.clone().scatter(axis, spread(&first), terms, Assign));
            [before, kept].into_iter().for_each(|tensor| run.keep(tensor));
        }
    });
}
