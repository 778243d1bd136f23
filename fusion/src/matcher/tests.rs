use super::{
    claim::{Step, StepKind, claim},
    grow::{Fused, Limits},
};
use crate::stream::{Stream, last};

fn with_room_for(tensors: usize, stream: &Stream) -> Vec<Step> {
    claim(&stream.operations, |_| true, |_| Some(Limits { tensors, sums_rows: false }))
}

fn steps(stream: &Stream) -> Vec<Step> {
    with_room_for(16, stream)
}

fn order(steps: &[Step]) -> Vec<Vec<usize>> {
    steps.iter().map(|step| step.operations.clone()).collect()
}

fn gemm(step: &Step) -> &Fused {
    let StepKind::Gemm(fused) = &step.kind else { panic!("{step:?} is no GEMM") };
    fused
}

#[test]
fn only_values_that_can_still_be_read_are_stored() {
    for product_lives_on in [false, true] {
        let mut stream = Stream::default();
        let [x, w, bias] = stream.inputs();
        let product = stream.matmul(&x, &w);
        let sum = stream.add(&if product_lives_on { product.clone() } else { last(product.clone()) }, &bias);
        let steps = steps(&stream);
        let stored: Vec<_> = gemm(&steps[0]).outputs.iter().map(|stored| stored.tensors[0].id).collect();
        assert_eq!(order(&steps), [[0, 1]]);
        assert_eq!(stored, if product_lives_on { vec![product.id, sum.id] } else { vec![sum.id] });
    }
}

#[test]
fn an_input_of_the_epilogue_moves_ahead_and_spares_what_the_matmul_reads() {
    let mut stream = Stream::default();
    let [x, w] = stream.inputs();
    let product = stream.matmul(&x, &w);
    let whole = stream.floor(&last(x.clone()));
    stream.add(&last(product), &whole);
    let steps = steps(&stream);
    assert_eq!(order(&steps), [vec![1], vec![0, 2]]);
    assert_eq!((&steps[0].spared[..], &steps[0].released[..]), (&[x.id][..], &[][..]));
    assert!(steps[1].released.contains(&x.id));
}

#[test]
fn an_input_that_depends_on_the_product_ends_the_epilogue() {
    let mut stream = Stream::default();
    let [x, w] = stream.inputs();
    let product = stream.matmul(&x, &w);
    let whole = stream.floor(&product);
    stream.add(&last(product), &whole);
    assert_eq!(order(&steps(&stream)), [vec![0], vec![1, 2]]);
}

#[test]
fn an_epilogue_binds_no_more_tensors_than_the_device_allows() {
    let mut stream = Stream::default();
    let [x, w, first, second, third] = stream.inputs();
    let product = stream.matmul(&x, &w);
    [first, second, third].iter().fold(product, |sum, term| stream.add(&last(sum), term));
    assert_eq!(order(&with_room_for(3, &stream)), [vec![0, 1, 2], vec![3]]);
}

#[test]
fn a_gemm_with_two_outputs_waits_only_for_an_independent_one() {
    for depends in [false, true] {
        let mut stream = Stream::default();
        let [x, w] = stream.inputs();
        let product = stream.matmul(&x, &w);
        stream.add(&product, &x);
        stream.matmul(if depends { &product } else { &x }, &w);
        let expected = if depends { [vec![0, 1], vec![2]] } else { [vec![2], vec![0, 1]] };
        assert_eq!(order(&steps(&stream)), expected);
    }
}

#[test]
fn a_draw_that_moves_ahead_takes_earlier_draws_along() {
    let mut stream = Stream::default();
    let [x, w] = stream.inputs();
    let product = stream.matmul(&x, &w);
    let [_, second, _] = [(); 3].map(|()| stream.random());
    stream.add(&last(product), &second);
    assert_eq!(order(&steps(&stream)), [vec![1, 2], vec![0, 4], vec![3]]);

    // As after a merge of blocks.
    stream.operations.swap(1, 3);
    assert_eq!(order(&steps(&stream)), [vec![3, 2], vec![0, 4], vec![1]]);
}

#[test]
fn a_matmul_that_is_left_to_burn_stays_with_the_operations_after_it() {
    let mut stream = Stream::default();
    let [x, w, quantized] = stream.inputs();
    let product = stream.matmul(&x, &w);
    let left = stream.matmul(&product, &quantized);
    stream.add(&last(left), &x);
    let limits = |_| Some(Limits { tensors: 16, sums_rows: false });
    let steps = claim(&stream.operations, |matmul| matmul.rhs.id != quantized.id, limits);
    assert_eq!(order(&steps), [vec![0], vec![1, 2]]);
    assert!(matches!(steps[1].kind, StepKind::BuiltIn));
}
