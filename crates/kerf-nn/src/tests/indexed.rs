//! What depends on an index: positions, random numbers, and sums of rows.

use super::{UNWRITTEN, buffer, check, client, dense, floats};
use crate::{
    Problem, RowSums, Target, Tensor,
    random::{KEY_WORDS, RANGE, on_host},
};
use kerf_core::launch::{Buffers, Planned};
use kerf_core::{DType, TensorLayout};
use rand::{RngExt, SeedableRng, rngs::StdRng};

/// The reference is exact here, so `check` compares the device's numbers with the host's.
#[test]
fn positions_and_random_numbers_follow_any_strides() {
    let key = buffer(&dense(&[KEY_WORDS]), &[KEY_WORDS], |word| 0.9 / (word + 1) as f64);
    for (strides, offset) in [([10, 1], 0), ([11, 1], 3), ([1, 6], 0), ([0, 1], 0)] {
        let counter = TensorLayout::new(DType::F32, &[6, 10]).with_strides(&strides).with_offset(offset);
        let mut problem = Problem::new(&[6, 10], 1);
        for node in [problem.position(&counter), problem.random(&counter)] {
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

#[test]
fn rows_are_summed_by_their_indices() {
    let (client, mut random) = (client(), StdRng::seed_from_u64(0));
    for (count, rows, columns) in [(1, 1, 1), (300, 7, 300), (70, 1000, 5)] {
        let tensor = |dtype, shape: &[usize], strides: &[usize]| {
            let layout = TensorLayout::new(dtype, shape).with_strides(strides).with_offset(3);
            Tensor::new(&layout, layout.buffer_bytes() + 16)
        };
        let sums = RowSums {
            count,
            rows,
            columns,
            indices: tensor(DType::I32, &[count], &[2]),
            values: tensor(DType::F32, &[count, columns], &[1, count]),
            table: tensor(DType::F32, &[rows, columns], &[columns + 2, 1]),
            device: kerf_core::Device::of(&client),
        };
        let indices = buffer(&sums.indices, &[count], |_| random.random_range(-1..=rows as i32).into());
        let values = buffer(&sums.values, &[count, columns], |_| random.random_range(-1.0..1.0));
        let blank = vec![UNWRITTEN; sums.table.bytes];
        let handles = [&indices, &values, &blank].map(|bytes| client.create_from_slice(bytes));
        let [inputs @ .., table] = handles.each_ref();
        sums.load(&client, &Buffers { inputs: &inputs, outputs: &[table], scalars: &[] }).unwrap();
        let verify = |table: &[u8]| {
            sums.verify(&Buffers { inputs: &[&indices, &values], outputs: &[table], scalars: &[] })
        };

        let found = client.read_one(handles[2].clone()).unwrap();
        verify(&found).unwrap();
        let written = found.chunks(4).filter(|element| *element != [UNWRITTEN; 4]).count();
        assert_eq!(written, rows * columns);
        assert!(verify(&blank).is_err());
    }
}

#[test]
fn no_launch_of_the_sort_keeps_a_small_card_busy_for_long() {
    let (count, device) = (1 << 19, kerf_core::Device::nvidia(75, 8));
    let sums = RowSums {
        count,
        rows: 9,
        columns: 1,
        indices: dense(&[count]),
        values: dense(&[count, 1]),
        table: dense(&[9, 1]),
        device,
    };
    let launches: Vec<_> = sums.sorting_launches().collect();
    assert!(launches.iter().cloned().flatten().eq(0..count));
    assert!(launches.iter().all(|items| items.len() * count <= 1 << 29));
}
