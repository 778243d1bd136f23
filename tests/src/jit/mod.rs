//! `Jit`: that a replay gives the plain loop's bits, and that nothing stale is replayed.

mod generation;
mod learner;
mod loops;
mod rules;

use burn::prelude::*;

fn numbers<const D: usize>(tensor: Tensor<D>) -> Vec<f32> {
    tensor.try_into_vec_as().unwrap()
}

/// The result of `work`, and how many calls it replayed.
fn replays<T>(device: &Device, work: impl FnOnce() -> T) -> (T, u64) {
    device.sync().unwrap();
    let (before, result) = (burn_kerf::report().replays, work());
    device.sync().unwrap();
    (result, burn_kerf::report().replays - before)
}

/// How many of this many calls with one key are replayed: all but numbers 1, 2, 4 and so on.
fn expected(calls: usize) -> u64 {
    (1..=calls).filter(|call| !call.is_power_of_two()).count() as u64
}
