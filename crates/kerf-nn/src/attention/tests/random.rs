//! Seeded random problems: any sizes, strides and options.

use super::case::{At, Case, projected};
use crate::{
    attention::{Attention, Softmax},
    tests::client,
};
use kerf_core::{DType, Device, TensorLayout, host::seeds};
use rand::{
    RngExt, SeedableRng,
    rngs::StdRng,
    seq::{IndexedRandom, SliceRandom},
};

fn pick<T: Copy>(random: &mut StdRng, choices: &[T]) -> T {
    *choices.choose(random).unwrap()
}

/// Dense, with its axes in any order.
fn shuffled(random: &mut StdRng, dtype: DType, shape: At) -> TensorLayout {
    let (mut order, mut strides, mut stride) = ([0, 1, 2, 3], [0; 4], 1);
    order.shuffle(random);
    for axis in order {
        (strides[axis], stride) = (stride, stride * shape[axis]);
    }
    TensorLayout::new(dtype, &shape).with_strides(&strides).with_offset(random.random_range(0..4))
}

fn case(random: &mut StdRng, dtypes: &[DType]) -> Case {
    let (dtype, is_aligned) = (pick(random, dtypes), random.random_bool(0.8));
    let [batch, key_heads, group] = [4, 2, 3].map(|most| random.random_range(1..=most));
    let [queries, keys, key_size, value_size] = [[1, 60, 150], [60, 200, 600], [16, 64, 140], [16, 64, 140]]
        .map(|most| {
            let most = pick(random, &most);
            random.random_range(1..=most)
        });
    let heads = key_heads * group;
    let mut layout =
        |shape| if is_aligned { projected(dtype, shape) } else { shuffled(random, dtype, shape) };
    let mut case = Case::of([
        layout([batch, heads, queries, key_size]),
        layout([batch, key_heads, keys, key_size]),
        layout([batch, key_heads, keys, value_size]),
        layout([batch, heads, queries, value_size]),
    ]);
    let own_heads = pick(random, &[heads, key_heads]);
    for (operand, size) in [(1, key_size), (2, value_size)] {
        case.gradients.1[operand] = shuffled(random, dtype, [batch, own_heads, keys, size]);
    }

    let softmax = pick(random, &[Softmax::Safe, Softmax::Quiet]);
    case.attention = case.attention.with_softmax(softmax).with_scale(pick(random, &[0.3, 1.0, 0.05, -0.2]));
    if random.random_bool(0.3) {
        case.attention = case.attention.causal();
    }
    if random.random_bool(0.2) {
        case.attention = case.attention.with_soft_cap(3.0);
    }
    let broadcast = |random: &mut StdRng| {
        let period = if batch == 4 { pick(random, &[2, 4]) } else { batch };
        [period, heads, queries, keys].map(|extent| pick(random, &[1, extent, extent]))
    };
    // Patches of 128 close whole tiles.
    let patches = |random: &mut StdRng| {
        let (closed, noise) = (random.random::<u64>(), pick(random, &[0.0, 0.2]));
        let mut random = StdRng::seed_from_u64(closed);
        move |[batch, head, query, key]: At| {
            closed >> (batch * 10 + head * 3 + query / 128 * 7 + key / 128) & 1 == 1
                || random.random_bool(noise)
        }
    };
    let fill = pick(random, &[-1e4, f32::NEG_INFINITY, -2.0]);
    for _ in 0..random.random_range(0..3) {
        case = case.with_mask(broadcast(random), fill, patches(random));
    }
    if random.random_bool(0.3) {
        let (low, mut is_low) = (pick(random, &[-1.0, -1e9, f64::NEG_INFINITY]), patches(random));
        let value = move |at: At| if is_low(at) { low } else { (at[2] as f64 - at[3] as f64) / 64.0 };
        case = case.with_bias(broadcast(random), random.random(), value);
        let rows = pick(random, &[queries, queries.min(Attention::SUMMED_QUERIES)]);
        let shape = [random.random_range(1..=batch), random.random_range(1..=heads), rows, keys];
        case.bias_gradient = random.random::<bool>().then(|| shuffled(random, DType::F32, shape));
    }
    if random.random_bool(0.3) {
        case.with_dropout(0.2, random.random())
    } else {
        let factor = pick(random, &[1.0, 0.5, -1.5]);
        case.with(|attention| attention.with_kept(None, factor))
    }
}

#[test]
fn problems_agree_with_the_reference() {
    let device = Device::of(&client());
    let dtypes: Vec<_> =
        [DType::F32, DType::F16, DType::BF16].into_iter().filter(|&own| device.supports(own)).collect();
    for seed in seeds("KERF_TEST_ATTENTION", 0..8) {
        println!("seed {seed}");
        case(&mut StdRng::seed_from_u64(seed), &dtypes).check();
    }
}
