//! Programs that Burn 0.22.1's fused kernels get wrong, and the order of Burn's own operations in a window.

use crate::{
    faults::product,
    harness::{Run, Tolerance, compare, device, dtypes, exact, take_turn},
};
use burn::{
    prelude::*,
    tensor::{DType, Distribution, IndexingUpdateOp},
};

/// 1, 2, ..., 7, 1, 2, ...
fn counting<const D: usize>(run: &mut Run, shape: [usize; D]) -> Tensor<D> {
    let mut next = (1..=7u8).cycle();
    run.values(shape, |_| next.next().unwrap().into())
}

/// Burn 0.22.1's own fused kernel gets these wrong if it works in place.
#[test]
fn a_transposed_column_beside_a_matmul() {
    for (shape, axes) in [([2, 8, 1], [0, 2, 1]), ([4, 8, 1], [1, 0, 2])] {
        exact(|run| {
            let view = run.tensor(shape).permute(axes);
            let other = run.tensor(shape).permute(axes);
            let row = run.tensor([1, 1, view.dims()[2]]);
            run.start();
            product(run, [4, 8], [8, 4]);
            run.keep((view * row + other) * 2.0);
        });
    }
}

/// Burn's sum would have made a dense tensor, which is safe in the code without a matmul that follows.
#[test]
fn a_sum_of_one_element_does_not_pass_a_transposed_column_on() {
    exact(|run| {
        let (view, row) = (run.tensor([2, 8, 1]).transpose(), run.tensor([1, 1, 8]));
        run.start();
        product(run, [4, 8], [8, 4]);
        let sum = view.sum_dim(1);
        run.start();
        run.keep((sum + row) * 2.0);
    });
}

#[test]
fn a_gather_beside_a_wider_operation() {
    exact(|run| {
        let [a, b, w] = [[2, 4], [2, 4], [4, 4]].map(|shape| counting(run, shape));
        let indices = Tensor::from_data([[1], [2]], &run.device);
        run.start();
        let product = b.clone().matmul(w);
        let picked = a.gather(1, indices);
        let product = product.reshape([1, 2, 4]);
        let squares = b.clone() * b;
        assert_eq!(picked.try_into_vec_as::<f32>().unwrap(), [2.0, 7.0]);
        run.keep(product);
        run.keep(squares);
    });
}

/// Burn's tuner may pick the kernel that is right, so this takes several sizes and axes.
#[test]
fn a_reduction_of_an_input_that_has_no_whole_rows() {
    type View = fn(&mut Run, usize) -> Tensor<4>;
    let views: [View; 3] = [
        |run, batch| counting(run, [batch, 2, 8, 5]).transpose(),
        |run, batch| counting(run, [batch, 2, 5, 1]).expand([batch, 2, 5, 8]),
        |run, batch| counting(run, [batch, 2, 5, 9]).slice(s![.., .., .., ..8]),
    ];
    compare(DType::F32, Tolerance::Exact, |run| {
        let (x, a, b) = (views[0](run, 2), counting(run, [2, 2, 5, 6]), counting(run, [1, 1, 6, 8]));
        run.start();
        // Kerf has no remainder of floats, which Burn would take into its matmul.
        run.read((x + (a.matmul(b) * 0.125) % 4.0 * 2.0).sum_dim(0));
        // The reduction is outside the window, so what the window leaves must be in rows.
        let (x, a, b) =
            (views[0](run, 2), counting(run, [2, 2, 5, 6]).int(), counting(run, [1, 1, 6, 8]).int());
        run.start();
        let sum = x + a.matmul(b).float();
        run.start();
        run.read(sum.sum_dim(0));
        for view in views {
            for (batch, axis) in [(2, 0), (40, 0), (2, 2), (2, 3)] {
                let x = view(run, batch);
                let (a, b) = (counting(run, [batch, 2, 5, 6]).int(), counting(run, [1, 1, 6, 8]).int());
                run.start();
                run.read((x + a.matmul(b).float() * 0.125).sum_dim(axis));
            }
        }
    });
}

/// With K = 0, Burn's fused reduction always falls back on its unfused one.
#[test]
fn a_reduction_leaves_its_input_for_the_matmul_that_it_overtakes() {
    let _turn = take_turn();
    let (device, before) = (device(), burn_kerf::report());
    for k in [0, 4] {
        let (x, v) = (Tensor::<2>::zeros([3, k], &device), Tensor::<2>::full([k, 5], 2.0, &device));
        device.sync().unwrap();
        let h = x.exp();
        let y = h.clone().matmul(v) / (h.sum_dim(1) + 4.0);
        assert_eq!(y.try_into_vec_as::<f32>().unwrap(), [k as f32 / 4.0; 15]);
    }
    assert_eq!(burn_kerf::report().on_kerf - before.on_kerf, 2);
}

#[test]
fn random_numbers_are_drawn_in_the_programs_order() {
    let _turn = take_turn();
    let device = device();
    let draw = || Tensor::<2>::random([4, 4], Distribution::Default, &device);
    let read = |tensor: Tensor<2>| tensor.try_into_vec_as::<f32>().unwrap();
    let (ones, identity) = (Tensor::<2>::ones([4, 4], &device), Tensor::<2>::eye(4, &device));
    let product = || ones.clone().matmul(identity.clone());
    device.seed(1);
    let expected = [read(draw()), read(draw())];
    assert_ne!(expected[0], expected[1]);

    device.seed(1);
    let p = product();
    let results = [ones.clone() * draw(), p * draw()];
    assert_eq!(results.map(read), expected, "with the second after an earlier product");

    device.seed(1);
    let (p, first, second) = (product(), draw(), draw());
    let second = p * second;
    assert_eq!([ones.clone() * first, second].map(read), expected, "with the second used first");

    device.seed(1);
    let (p, first) = (product(), draw());
    let second = (0..600).fold(p * draw(), |x, _| x + 0.0);
    assert_eq!([first, second].map(read), expected, "with the first unused in a long segment");
}

/// Burn's own fusers panic on these.
#[test]
fn a_reduction_of_a_tensor_that_was_just_selected_from() {
    for dtype in dtypes() {
        compare(dtype, Tolerance::Exact, |run| {
            let (x, rows) = (counting(run, [4, 6]), Tensor::from_data([2, 0, 2], &run.device));
            let columns = Tensor::from_data([[1], [5], [0], [2]], &run.device);
            run.start();
            run.keep(x.clone().select(0, rows));
            run.keep(x.clone().sum_dim(1));
            run.keep(x.clone().gather(1, columns));
            run.keep(x.max_dim(0));
        });
    }
}

#[test]
fn the_largest_few_of_a_transposed_tensor() {
    for dtype in dtypes() {
        compare(dtype, Tolerance::Exact, |run| {
            let mut next = (0..).map(|index: u32| (index * 37 % 251) as f32);
            let x = run.values([4, 2, 5, 6], |_| next.next().unwrap()).transpose();
            for axis in 0..4 {
                let (largest, places) = x.clone().topk_with_indices(2, axis);
                run.keep(x.clone().topk(2, axis));
                run.keep((x.clone() * 2.0).int().topk(2, axis).float().cast(run.dtype));
                run.keep(largest);
                run.keep(places.float());
            }
        });
    }
}

#[test]
fn adding_true_to_true_gives_true() {
    let _turn = take_turn();
    let truths = |columns| Tensor::<2>::ones([2, columns], &device()).greater_elem(0.0);
    let scattered =
        truths(3).scatter(1, Tensor::from_data([[0], [2]], &device()), truths(1), IndexingUpdateOp::Add);
    let rows = Tensor::from_data([1, 1], &device());
    for result in [scattered, truths(3).select_assign(0, rows, truths(3), IndexingUpdateOp::Add)] {
        assert_eq!(result.float().try_into_vec_as::<f32>().unwrap(), [1.0; 6]);
    }
}
