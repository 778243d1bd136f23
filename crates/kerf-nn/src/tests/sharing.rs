//! Problems that share a launch, and outputs that share a buffer with an input.

use super::{buffer, client, dense, floats};
use crate::{Problem, Slots, Target};
use kerf_core::{
    Device,
    expr::{Binary, Node},
    launch::{Buffers, Planned},
};

/// `x = x * scalar + y`, in place.
fn update(length: usize) -> Problem {
    let mut problem = Problem::new(&[length], 0);
    let (y, x, scalar) = (problem.read(dense(&[length])), problem.read(dense(&[length])), problem.scalar());
    let scaled = problem.push(Node::Binary(Binary::Mul, x, scalar));
    let sum = problem.push(Node::Binary(Binary::Add, scaled, y));
    problem.store(sum, Target::Elements, dense(&[length]));
    problem.overwrite(1, 0);
    problem
}

#[test]
fn problems_of_other_lengths_and_scalars_share_a_launch_in_place() {
    let client = client();
    let lengths = [4, 10_000, 2048];
    let plans = lengths.map(|length| update(length).plan(&Device::of(&client)).unwrap());
    assert!(plans.iter().all(|plan| plan.identity() == plans[0].identity()));
    let counting =
        |length| client.create_from_slice(&buffer(&dense(&[length]), &[length], |index| index as f64));
    let handles = lengths.map(|length| [counting(length), counting(length)]);
    let (handles, scalars) = (handles.each_ref().map(|pair| pair.each_ref()), [2.0, 3.0, 4.0]);
    let buffers =
        Buffers { inputs: handles.as_flattened(), outputs: &handles.map(|[_, x]| x), scalars: &scalars };
    Slots(plans.map(Into::into).into()).load(&client, &buffers).unwrap();

    for ((length, [_, x]), scalar) in lengths.into_iter().zip(handles).zip(scalars) {
        let expected: Vec<_> = (0..length).map(|index| index as f64 * f64::from(scalar + 1.0)).collect();
        assert_eq!(floats(&client.read_one(x.clone()).unwrap()), expected);
    }
}
