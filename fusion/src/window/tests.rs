//! Where windows end in small streams of operations.

use super::{Place::*, *};
use crate::fixture::{Stream, last};
use burn_ir::TensorIr;

fn places(stream: &Stream) -> (Vec<Place>, Window) {
    let mut window = Window::default();
    let places = stream.operations.iter().map(|operation| window.push(operation, &meaning(operation)));
    (places.collect(), window)
}

fn first_end(stream: &Stream) -> Option<usize> {
    places(stream).0.iter().position(|&place| place == End)
}

#[test]
fn a_second_layer_starts_the_next_window_with_its_views() {
    let mut stream = Stream::default();
    let [x, w, bias, v] = stream.inputs();
    let p = stream.matmul(&x, &w);
    let s = stream.add(&last(p), &bias);
    let t = stream.transpose(&v);
    stream.matmul(&last(s), &last(t));
    let (places, window) = places(&stream);
    assert_eq!((places, window.len_when_cut()), (vec![Inside, Inside, Inside, End], 2));
}

#[test]
fn layers_of_one_row_share_a_window() {
    let mut stream = Stream::default();
    let ([w], mut x) = (stream.inputs(), stream.input([ONE, 4]));
    for _ in 0..2 * ONE_ROW_MATMULS {
        let [other] = stream.inputs();
        let p = stream.matmul(&last(x), &other);
        x = TensorIr { shape: [ONE, 4].into(), ..stream.add(&last(p), &w) };
    }
    assert_eq!(first_end(&stream), Some(2 * ONE_ROW_MATMULS));
}

#[test]
fn a_statistic_that_is_kept_holds_it_open_until_its_last_use() {
    let mut stream = Stream::default();
    let [x, u, v, w] = stream.inputs();
    let p = stream.matmul(&x, &u);
    let total = stream.sum_rows(&p);
    let y = stream.add(&last(p), &total);
    let z = stream.matmul(&last(y), &v);
    let gradient = stream.add(&last(z), &last(total));
    stream.matmul(&last(gradient), &w);
    assert_eq!(places(&stream).0, [Inside, Inside, Inside, Passable, Inside, End]);
}

#[test]
fn a_saved_tensor_that_is_never_dropped_does_not_hold_it_for_good() {
    let mut stream = Stream::default();
    let [x] = stream.inputs();
    let total = stream.sum_rows(&x);
    stream.add(&x, &total);
    (0..3 * QUIET).for_each(|_| _ = stream.tan(&x));
    assert_eq!(first_end(&stream), Some(1 + 2 * QUIET));
}

#[test]
fn an_optimizer_ends_backward_after_one_update_and_itself_after_a_group() {
    for has_backward in [true, false] {
        let mut stream = Stream::default();
        let [x, w] = stream.inputs();
        let gradient = if has_backward { stream.matmul(&x, &w) } else { stream.tan(&x) };
        stream.operations.truncate(usize::from(has_backward));
        for _ in 0..2 * UPDATES {
            let [parameter] = stream.inputs();
            let step = stream.scale(&gradient);
            stream.sub(&last(parameter), &last(step));
        }
        assert_eq!(first_end(&stream), Some(if has_backward { 3 } else { 2 * UPDATES }));
    }
}

#[test]
fn a_full_window_is_not_cut_between_two_matmuls_that_share_an_operand() {
    let mut stream = Stream::default();
    for pair in 0..MATMULS / 2 + 1 {
        let [gradient, w, x] = stream.inputs();
        stream.matmul(&gradient, &w);
        if pair > 0 {
            stream.matmul(&x, &gradient);
        }
    }
    let [a, b] = stream.inputs();
    stream.matmul(&a, &b);
    assert_eq!(first_end(&stream), Some(MATMULS + 1));
}

/// Two layers with no norm, whose activation the program keeps if it `trains`. Returns the first weight and its gradient.
fn perceptron(stream: &mut Stream, trains: bool) -> [TensorIr; 2] {
    let [x, first, second] = stream.inputs();
    let product = stream.matmul(&x, &first);
    let hidden = stream.scale(&last(product));
    let y = stream.matmul(&if trains { hidden.clone() } else { last(hidden.clone()) }, &second);
    let seed = stream.seed();
    let of_y = stream.add(&last(y), &last(seed));
    let transposed = stream.transpose(&second);
    let of_hidden = stream.matmul(&of_y, &last(transposed));
    let transposed = stream.transpose(&last(hidden));
    let of_second = stream.matmul(&last(transposed), &last(of_y));
    stream.tan(&of_second);
    let transposed = stream.transpose(&x);
    [first, stream.matmul(&last(transposed), &last(of_hidden))]
}

#[test]
fn a_step_with_no_norm_is_one_window_up_to_its_optimizer() {
    let mut stream = Stream::default();
    let [weight, gradient] = perceptron(&mut stream, true);
    let (step, [moment, next]) = (stream.operations.len(), stream.inputs());
    let decayed = stream.scale(&last(moment));
    let direction = stream.add(&last(decayed), &last(gradient));
    let change = stream.scale(&direction);
    stream.sub(&last(weight), &last(change));
    assert_eq!(first_end(&stream), None);
    stream.scale(&next);
    let (places, window) = places(&stream);
    assert_eq!((places.last(), window.len_when_cut()), (Some(&End), step));
}

#[test]
fn an_activation_that_is_not_kept_holds_no_window() {
    let mut stream = Stream::default();
    perceptron(&mut stream, false);
    assert_eq!(first_end(&stream), Some(2));
}

#[test]
fn a_difference_of_two_results_is_no_update() {
    let mut stream = Stream::default();
    let [x, w] = stream.inputs();
    let product = stream.matmul(&x, &w);
    let scaled = stream.scale(&x);
    stream.sub(&last(product), &last(scaled));
    stream.scale(&w);
    assert_eq!(first_end(&stream), None);
}

#[test]
fn a_loop_over_one_weight_is_cut_though_its_states_are_kept() {
    let mut stream = Stream::default();
    let [x, w] = stream.inputs();
    (0..2 * LOOP_MATMULS).fold(x, |state, _| {
        let product = stream.matmul(&state, &w);
        stream.scale(&last(product))
    });
    assert_eq!(first_end(&stream), Some(2 * LOOP_MATMULS));
}

#[test]
fn a_long_step_is_not_cut_inside_its_first_update() {
    let mut stream = Stream::default();
    let [x, moment, average] = stream.inputs();
    let total = stream.sum_rows(&x);
    stream.add(&x, &total);
    stream.seed();
    stream.add(&x, &last(total));
    (0..QUIET - 2).for_each(|_| _ = stream.tan(&x));
    let unused = stream.scale(&last(moment));
    stream.scale(&x);
    [unused, average].into_iter().for_each(|tensor| stream.drop(tensor));
    assert_eq!(first_end(&stream), None);
}

#[test]
fn an_update_that_reduces_rows_stays_whole() {
    let mut stream = Stream::default();
    let [weight, gradient] = perceptron(&mut stream, true);
    let state = stream.sum_rows(&gradient);
    let factor = stream.scale(&state);
    let direction = stream.add(&last(gradient), &last(factor));
    let change = stream.scale(&last(direction));
    stream.sub(&last(weight), &last(change));
    let [next] = stream.inputs();
    stream.scale(&next);
    assert_eq!(places(&stream).1.len_when_cut(), stream.operations.len() - 1);
}
