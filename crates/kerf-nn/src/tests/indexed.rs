//! What depends on an index: positions, random numbers, loads, scatters and scans.

use super::{UNWRITTEN, buffer, check, client, dense, floats};
use crate::{
    Problem, Reduction, Scan, Scatter, Sort, Target, Tensor,
    random::{KEY_WORDS, RANGE, on_host},
};
use kerf_core::{
    DType, Device, TensorLayout,
    expr::Node,
    host::{decode, position},
    launch::{Buffers, Planned},
};
use rand::{RngExt, SeedableRng, rngs::StdRng};

/// The reference is exact here, so `check` compares the device's numbers with the host's.
#[test]
fn positions_and_random_numbers_follow_any_strides() {
    let key = buffer(&dense(&[KEY_WORDS]), &[KEY_WORDS], |word| 0.9 / (word + 1) as f64);
    for (strides, offset) in [([10, 1], 0), ([11, 1], 3), ([1, 6], 0), ([0, 1], 0)] {
        let counter = TensorLayout::new(DType::I32, &[6, 10]).with_strides(&strides).with_offset(offset);
        let mut problem = Problem::new(&[6, 10], 1);
        let position = problem.position(&counter);
        for node in [problem.push(Node::Convert(DType::F32, position)), problem.random(&counter)] {
            problem.store(node, Target::Elements, dense(&[6, 10]));
        }
        let positions = floats(&check(&problem, std::slice::from_ref(&key), &[])[0]);
        assert_eq!(positions[23], (offset + 2 * strides[0] + 3 * strides[1]) as f64);
    }
}

#[test]
fn random_numbers_are_uniform_and_independent() {
    const COUNT: u64 = 1 << 18;
    let mut random = StdRng::seed_from_u64(0);
    let [key, other] = [(); 2].map(|()| [(); KEY_WORDS].map(|()| random.random::<f32>().to_bits()));
    let bin = |key, index| (on_host(key, index) * 16 / RANGE) as usize;
    // Within a pair, between pairs, between rows, across 2^33, and between two keys, equal but for one bit or not.
    let near = [key[0], key[1], key[2], key[3] ^ 1];
    for (second, apart) in [(key, 1), (key, 2), (key, 1024), (key, 1 << 33), (other, 0), (near, 0)] {
        let mut counts = [0f64; 256];
        let indices = (0..COUNT)
            .map(|index| if apart == 0 || apart > COUNT { index } else { index / apart * apart + index });
        indices.for_each(|index| counts[16 * bin(key, index) + bin(second, index + apart)] += 1.0);
        let expected = COUNT as f64 / 256.0;
        let chi_square: f64 = counts.iter().map(|count| (count - expected).powi(2) / expected).sum();
        // Four standard deviations, at 255 degrees of freedom.
        assert!((165.0..345.0).contains(&chi_square), "{chi_square} at a distance of {apart}");
    }
}

/// Runs `plan` twice, checks that the bits repeat, and compares every element with the reference.
fn check_plan(plan: &dyn Planned, inputs: &[&[u8]], output: &Tensor, shape: &[usize]) {
    let [found, again] = [(); 2].map(|()| run(plan, inputs));
    assert!(found == again);
    let expected = plan.on_host(&Buffers { inputs, outputs: &[&found], scalars: &[] }).remove(0);
    for at in (0..shape.iter().product()).map(|element| position(shape, element)) {
        let [found, expected] =
            [&found, &expected].map(|bytes| decode(output.dtype, bytes, output.index(&at)));
        assert_eq!(found, expected, "at {at:?} of {shape:?}");
    }
    let verify = |output: &[u8]| plan.verify(&Buffers { inputs, outputs: &[output], scalars: &[] });
    assert!(verify(&found).is_ok() && verify(&vec![UNWRITTEN; found.len()]).is_err());
}

fn run(plan: &dyn Planned, inputs: &[&[u8]]) -> Vec<u8> {
    let client = client();
    let handles = Vec::from_iter(inputs.iter().map(|bytes| client.create_from_slice(bytes)));
    let output = client.create_from_slice(&vec![UNWRITTEN; plan.sizes().outputs[0]]);
    plan.load(&client, &Buffers { inputs: &Vec::from_iter(&handles), outputs: &[&output], scalars: &[] })
        .unwrap();
    client.read_one(output).unwrap().to_vec()
}

fn typed(dtype: DType, shape: &[usize]) -> Tensor {
    let layout = TensorLayout::new(dtype, shape);
    Tensor::new(&layout, layout.buffer_bytes())
}

/// The terms are small whole numbers, so every order of a sum is exact.
#[test]
fn a_scatter_takes_runs_of_any_length() {
    let (device, mut random) = (Device::of(&client()), StdRng::seed_from_u64(0));
    let sum = Some(Reduction::Sum);
    for (count, shape, dtype, reduction) in [
        (1, [1, 1, 1], DType::F32, sum),
        (300, [2, 7, 300], DType::F32, None),
        (70, [1, 1000, 5], DType::I32, Some(Reduction::Min)),
        (3000, [3, 70_000, 1], DType::I32, sum),
        (5000, [1, 70_000, 2], DType::I32, sum),
        (140_000, [1, 3, 8], DType::F32, sum),
    ] {
        let (keys, limit) = (typed(DType::I32, &[count]), shape[1]);
        let index = |_| {
            if random.random() { limit as f64 - 1.0 } else { random.random_range(-1..=limit as i32).into() }
        };
        let (indices, sort) =
            (buffer(&keys, &[count], index), Sort::new(keys, count, limit, &device).unwrap());
        check_plan(&sort, &[&indices], &typed(DType::U32, &[2 * count]), &[2 * count]);

        let (of_terms, table) = ([shape[0], count, shape[2]], typed(dtype, &shape));
        let (terms, initial) = (typed(dtype, &of_terms), (reduction != sum).then(|| table.clone()));
        let mut inputs =
            vec![run(&sort, &[&indices]), buffer(&terms, &of_terms, |_| random.random_range(-9..9).into())];
        inputs.extend(initial.iter().map(|initial| buffer(initial, &shape, |element| (element % 5) as f64)));
        let scatter = Scatter { shape, count, reduction, arithmetic: dtype, terms, initial, table, device };
        assert!(count < 100_000 || scatter.levels().len() == 3);
        let inputs = Vec::from_iter(inputs.iter().map(Vec::as_slice));
        check_plan(&scatter.clone().checked().unwrap(), &inputs, &scatter.table, &shape);
    }
}

#[test]
fn a_scan_carries_totals_across_its_chunks() {
    let (device, mut random) = (Device::of(&client()), StdRng::seed_from_u64(0));
    for (shape, dtype, reduction) in [
        ([3, 9, 6], DType::F32, Reduction::Max),
        ([2, 300, 8], DType::I32, Reduction::Sum),
        ([1, 4200, 1], DType::F32, Reduction::Sum),
    ] {
        let (input, output) = (typed(dtype, &shape), typed(dtype, &shape));
        let terms = buffer(&input, &shape, |_| random.random_range(-9..9).into());
        let scan = Scan { shape, reduction, arithmetic: dtype, input, output, device };
        check_plan(&scan.clone().checked().unwrap(), &[&terms], &scan.output, &shape);
    }
}

/// The indices are the same along a line, or not, or wait for a reduction. Some are out of range.
#[test]
fn a_load_reads_vectors_or_elements_and_stays_inside() {
    let (shape, rows) = ([5, 12], 7);
    let source = dense(&[rows, 12]);
    let table = buffer(&source, &[rows, 12], |element| element as f64);
    for (columns, is_reduced) in [(1, false), (12, false), (12, true)] {
        let (mut problem, indices) = (Problem::new(&shape, 1), typed(DType::I32, &[5, columns]));
        let number = |element: usize| [3, -1, 6, 7, i32::MIN, 0, i32::MAX][element % 7].into();
        let inputs =
            [
                buffer(&indices, &[5, columns], |element| {
                    if is_reduced { (element / 9) as f64 } else { number(element) }
                }),
                table.clone(),
            ];
        let index = problem.read_as(indices, DType::I32);
        let index = if is_reduced { problem.reduce(Reduction::Max, index) } else { index };
        let input = problem.source(source.with_zeros(0..1, 1).with_indexed([[rows, 12]]));
        let loaded = problem.load(input, &[index], -2.0, DType::F32);
        problem.store(loaded, Target::Elements, dense(&shape));
        let found = floats(&check(&problem, &inputs, &[])[0]);
        assert_eq!(
            found[..2],
            [[36.0, 37.0], [36.0, -2.0], [12.0, 13.0]][columns / 12 + usize::from(is_reduced)]
        );
    }
}
