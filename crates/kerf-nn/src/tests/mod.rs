//! The kernel against the reference, on CUDA where there is an NVIDIA GPU and on wgpu elsewhere.

mod columns;
mod indexed;
mod random;
mod sharing;

use crate::{Error, Plan, Problem, Reduction, Slots, Target, Tensor, reference::Reference};
use cubecl::prelude::Client;
use kerf_core::{
    DType, Device, TensorLayout,
    compile::Failure,
    expr::{Binary, Node, Unary},
    global::WIDEST_ACCESS,
    host::{decode, encode, position},
    launch::{Buffers, Planned},
};

/// Every byte of an output's buffer starts as this.
pub const UNWRITTEN: u8 = 0x5a;

pub fn client() -> Client {
    cubecl::Device::cuda(0).or_else(|_| cubecl::Device::wgpu(Default::default())).unwrap().client()
}

fn dense(shape: &[usize]) -> Tensor {
    let layout = TensorLayout::new(DType::F32, shape);
    Tensor::new(&layout, layout.buffer_bytes())
}

/// A buffer for `tensor`, with NaN wherever `shape` has no element.
fn buffer(tensor: &Tensor, shape: &[usize], mut value: impl FnMut(usize) -> f64) -> Vec<u8> {
    let mut bytes = vec![0xff; tensor.bytes];
    for element in 0..shape.iter().product() {
        encode(tensor.dtype, &mut bytes, tensor.index(&position(shape, element)), value(element));
    }
    bytes
}

fn alone(plan: Plan) -> Slots {
    Slots(vec![plan.into()])
}

fn launch(plan: &Slots, problem: &Problem, inputs: &[Vec<u8>], scalars: &[f32]) -> Vec<Vec<u8>> {
    let client = client();
    let blank =
        problem.outputs.iter().map(|(_, tensor)| client.create_from_slice(&vec![UNWRITTEN; tensor.bytes]));
    let handles: Vec<_> = inputs.iter().map(|bytes| client.create_from_slice(bytes)).chain(blank).collect();
    let handles: Vec<_> = handles.iter().collect();
    let (inputs, outputs) = handles.split_at(inputs.len());
    plan.load(&client, &Buffers { inputs, outputs, scalars }).unwrap();
    outputs.iter().map(|&output| client.read_one(output.clone()).unwrap().to_vec()).collect()
}

/// Checks every element of every output, that nothing else was written, and that the bits repeat. Returns the outputs.
fn check(problem: &Problem, inputs: &[Vec<u8>], scalars: &[f32]) -> Vec<Vec<u8>> {
    let plan = alone(problem.plan(&Device::of(&client())).unwrap());
    let outputs = launch(&plan, problem, inputs, scalars);
    assert!(outputs == launch(&plan, problem, inputs, scalars), "the bits differ in {problem:?}");

    let inputs: Vec<_> = inputs.iter().map(Vec::as_slice).collect();
    let mut reference = Reference::new(problem, &inputs, scalars);
    for (output, (found, (_, tensor))) in outputs.iter().zip(&problem.outputs).enumerate() {
        let ([rows, columns], size) = (reference.extent(output), tensor.dtype.size());
        let mut rest = found.clone();
        for at in (0..rows).flat_map(|row| (0..columns).map(move |column| [row, column])) {
            if let Err(error) = reference.check(output, at, found) {
                panic!("{error}, in {problem:?} as {:?}", plan.0[0].mapping);
            }
            let Some(start) = reference.index(output, at).map(|index| index * size) else { continue };
            let padded = (start + size).next_multiple_of(WIDEST_ACCESS).min(rest.len());
            rest[start..padded].fill(UNWRITTEN);
        }
        assert!(rest.iter().all(|&byte| byte == UNWRITTEN), "output {output} is overrun in {problem:?}");
    }
    outputs
}

fn floats(bytes: &[u8]) -> Vec<f64> {
    (0..bytes.len() / 4).map(|index| decode(DType::F32, bytes, index)).collect()
}

/// The lengths take a row that a few threads hold, one that a block holds, and one that is read in each pass.
#[test]
fn a_variance_survives_a_large_mean() {
    for columns in [6, 1000, 20_000] {
        let shape = [3, columns];
        let mut problem = Problem::new(&shape, 1);
        let (x, count) = (problem.read(dense(&shape)), problem.scalar());
        let mean = |problem: &mut Problem, node| {
            let sum = problem.reduce(Reduction::Sum, node);
            problem.push(Node::Binary(Binary::Div, sum, count))
        };
        let centre = mean(&mut problem, x);
        let centred = problem.push(Node::Binary(Binary::Sub, x, centre));
        let square = problem.push(Node::Binary(Binary::Mul, centred, centred));
        let variance = mean(&mut problem, square);
        problem.store(variance, Target::Rows, dense(&[3, 1]));

        let input = buffer(&dense(&shape), &shape, |element| 10_000.0 + (element % 2) as f64);
        let variances = floats(&check(&problem, &[input], &[columns as f32])[0]);
        assert!(variances.iter().all(|variance| (variance - 0.25).abs() < 1e-4), "{variances:?}");
    }
}

fn softmax(shape: [usize; 2], tensor: &Tensor) -> Problem {
    let mut problem = Problem::new(&shape, 1);
    let x = problem.read(tensor.clone());
    let largest = problem.reduce(Reduction::Max, x);
    let shifted = problem.push(Node::Binary(Binary::Sub, x, largest));
    let weight = problem.push(Node::Unary(Unary::Exp, shifted));
    let sum = problem.reduce(Reduction::Sum, weight);
    let share = problem.push(Node::Binary(Binary::Div, weight, sum));
    problem.store(share, Target::Elements, tensor.clone());
    problem
}

#[test]
fn softmax_at_the_width_of_a_vocabulary() {
    let shape = [2, 50_257];
    let input = buffer(&dense(&shape), &shape, |element| (element % 23) as f64 - 1000.0);
    let total: f64 = floats(&check(&softmax(shape, &dense(&shape)), &[input], &[])[0]).iter().sum();
    assert!((total - 2.0).abs() < 1e-4, "{total}");
}

/// The rows are held, staged in shared memory on NVIDIA's cards, and read in each pass.
#[test]
fn rows_that_are_reduced_can_replace_their_input() {
    let client = client();
    for shape in [[37, 6], [5, 1001], [1, 3000], [300, 20_001], [3, 140_000]] {
        let tensor = Tensor::workspace(DType::F16, &shape);
        let (mut problem, input) =
            (softmax(shape, &tensor), buffer(&tensor, &shape, |element| (element % 23) as f64));
        let expected = launch(
            &alone(problem.plan(&Device::of(&client)).unwrap()),
            &problem,
            std::slice::from_ref(&input),
            &[],
        );

        problem.overwrite(0, 0);
        let (plan, both) =
            (alone(problem.plan(&Device::of(&client)).unwrap()), client.create_from_slice(&input));
        plan.load(&client, &Buffers { inputs: &[&both], outputs: &[&both], scalars: &[] }).unwrap();
        let found = client.read_one(both).unwrap();
        for index in (0..shape[0] * shape[1]).map(|element| tensor.index(&position(&shape, element))) {
            assert_eq!(
                decode(DType::F16, &found, index),
                decode(DType::F16, &expected[0], index),
                "in {shape:?}"
            );
        }
    }
}

#[test]
fn every_reduction_keeps_a_nan_or_an_infinity_wherever_it_stands() {
    let shape = [70, 70];
    let mut problem = Problem::new(&shape, 1);
    let x = problem.read(dense(&shape));
    for reduction in [Reduction::Sum, Reduction::Max, Reduction::Min] {
        let along = problem.reduce(reduction, x);
        problem.store(along, Target::Rows, dense(&[70, 1]));
        problem.store(x, Target::Columns(reduction), dense(&[1, 70]));
    }
    // Smaller devices bind too few tensors for all of them at once.
    problem.outputs.truncate(crate::max_tensors(&Device::of(&client())) - 1);
    problem.graph.outputs.truncate(problem.outputs.len());
    for (special, rest) in [(f64::NAN, 1.0), (f64::INFINITY, -1.0), (f64::NEG_INFINITY, f64::NEG_INFINITY)] {
        let input = buffer(&dense(&shape), &shape, |element| if element % 71 == 0 { special } else { rest });
        let sums = floats(&check(&problem, &[input], &[])[0]);
        assert!(sums.iter().all(|sum| !sum.is_finite()));
    }
}

#[test]
fn a_problem_that_would_leave_its_buffers_is_refused() {
    let (client, device) = (client(), Device::of(&client()));
    let copy = |shape: &[usize], from: Tensor, target, to: Tensor| {
        let mut problem = Problem::new(shape, 1);
        let x = problem.read(from);
        problem.store(x, target, to);
        problem.plan(&device)
    };
    let matrix = || dense(&[4, 4]);
    assert!(matches!(copy(&[4, 0], matrix(), Target::Elements, matrix()), Err(Error::Empty)));
    assert!(matches!(copy(&[5, 4], matrix(), Target::Elements, dense(&[5, 4])), Err(Error::Strides)));
    assert!(matches!(copy(&[4, 4], dense(&[16]), Target::Elements, matrix()), Err(Error::Strides)));
    assert!(matches!(copy(&[4, 4], matrix(), Target::Elements, dense(&[4, 1])), Err(Error::Strides)));
    assert!(matches!(copy(&[4, 4], matrix(), Target::Rows, matrix()), Err(Error::Strides)));

    let plan = alone(copy(&[4, 4], matrix(), Target::Elements, matrix()).unwrap());
    let (whole, short) = (client.empty(64), client.empty(60));
    for (inputs, scalars) in [(&[&short][..], &[][..]), (&[], &[]), (&[&whole], &[1.0])] {
        let outcome = plan.run(&client, &Buffers { inputs, outputs: &[&client.empty(64)], scalars });
        assert!(matches!(outcome, Err(Failure::Buffers)));
    }
}
