//! Seeded random programs around matmuls: views, shared and dropped tensors, broadcasts, and reads midway.

use crate::harness::{Run, Tolerance, compare};
use burn::{
    prelude::*,
    tensor::{DType, activation::*},
};
use rand::{RngExt, SeedableRng, rngs::StdRng};

const SIZES: [usize; 4] = [1, 4, 6, 8];
const STEPS: usize = 14;

struct Program<'a> {
    run: &'a mut Run,
    live: Vec<Tensor<3>>,
    leaves: Vec<Tensor<3>>,
}

impl Program<'_> {
    fn below(&mut self, count: usize) -> usize {
        self.run.random.random_range(0..count)
    }

    fn size(&mut self) -> usize {
        SIZES[self.below(SIZES.len())]
    }

    fn leaf(&mut self, shape: [usize; 3]) -> Tensor<3> {
        let leaf = self.run.values(shape, |random| random.random_range(-1.0..1.0));
        if !self.run.device.is_autodiff() {
            return leaf;
        }
        self.leaves.push(leaf.require_grad());
        self.leaves[self.leaves.len() - 1].clone()
    }

    /// Mostly the newest tensor, which then ends its life here.
    fn operand(&mut self) -> Tensor<3> {
        let index = if self.below(4) == 0 { self.below(self.live.len()) } else { self.live.len() - 1 };
        if self.below(3) == 0 { self.live[index].clone() } else { self.live.remove(index) }
    }

    /// A live tensor that `fits`, or else a new one of `shape`.
    fn partner(&mut self, shape: [usize; 3], fits: impl Fn([usize; 3]) -> bool) -> Tensor<3> {
        match self.live.iter().position(|tensor| fits(tensor.dims())) {
            Some(index) if self.below(2) == 0 => self.live.remove(index),
            Some(index) => self.live[index].clone(),
            None => self.leaf(shape),
        }
    }

    fn matmul(&mut self, x: Tensor<3>) -> Tensor<3> {
        let [batch, _, k] = x.dims();
        let shape = [[1, batch][self.below(2)], k, self.size()];
        x.matmul(self.partner(shape, |[own, rows, _]| rows == k && (own == 1 || batch == 1 || own == batch)))
    }

    fn unary(&mut self, x: Tensor<3>) -> Tensor<3> {
        let constant: f32 = self.run.random.random_range(-1.0..1.0);
        match self.below(8) {
            0 => relu(x),
            1 => silu(x),
            2 => tanh(x),
            3 => x * constant,
            4 => x + constant,
            5 => (x.square() + 1.0).sqrt(),
            6 => x.mask_fill(self.run.mask([1, 1, 1]), constant),
            // Kerf has no such operation. Mesa's loses digits below zero.
            _ => x.abs().asinh(),
        }
    }

    fn binary(&mut self, x: Tensor<3>) -> Tensor<3> {
        let own = x.dims();
        let shape = own.map(|extent| match self.below(4) {
            0 => 1,
            1 if extent == 1 => 4,
            _ => extent,
        });
        let broadcasts = |other: [usize; 3]| own.iter().zip(other).all(|(&a, b)| a == b || a == 1 || b == 1);
        let other = self.partner(shape, broadcasts);
        match self.below(4) {
            0 => x + other,
            1 => other - x,
            2 => x * tanh(other),
            _ => other / (x.square() + 1.0),
        }
    }

    fn view(&mut self, x: Tensor<3>) -> Tensor<3> {
        let [batch, rows, columns] = x.dims();
        match self.below(7) {
            // Stock Burn 0.22.1 can get these wrong far from any matmul. `faults` tests them near one.
            0 | 3 if columns == 1 => x,
            0 => x.transpose(),
            1 => x.reshape([1, batch * rows, columns]),
            2 => x.reshape([rows, batch, columns]),
            3 => x.swap_dims(0, 1).reshape([1, rows, batch * columns]),
            4 => x.slice(s![.., rows / 2.., ..]),
            5 => x.sum_dim(0),
            _ => x.expand([batch.max(2), rows, columns]),
        }
    }

    fn step(&mut self, step: usize) {
        let x = self.operand();
        let result = match self.below(10) {
            _ if step == 0 => self.matmul(x),
            0..2 => self.matmul(x),
            2..5 => self.unary(x),
            5..8 => self.binary(x),
            _ => self.view(x),
        };
        if self.below(10) == 0 {
            self.run.read(result.clone());
        }
        if self.below(8) == 0 && !self.live.is_empty() {
            self.live.remove(0);
        }
        self.live.push(result);
    }
}

fn check(seed: u64, autodiff: bool) -> u64 {
    println!("seed {seed}");
    let outcome = compare(DType::F32, Tolerance::Rounding, |run| {
        run.random = StdRng::seed_from_u64(seed);
        if autodiff {
            run.autodiff();
        }
        let mut program = Program { run, live: Vec::new(), leaves: Vec::new() };
        // The second round finds its plans cached, with other values and constants.
        for round in 0..2 {
            program.run.random = StdRng::seed_from_u64(seed);
            let shape = [1 + program.below(2), program.size(), program.size()];
            program.live = vec![program.leaf(shape) * (1.0 + round as f32)];
            (0..STEPS).for_each(|step| program.step(step));

            let last = program.live.pop().unwrap();
            if autodiff {
                // Its derivative is bounded and, unlike that of tanh, loses no digits at large values.
                let gradients = (last.clone().square() + 1.0).sqrt().backward();
                let leaves = program.leaves.drain(..);
                leaves
                    .filter_map(|leaf| leaf.grad(&gradients))
                    .for_each(|gradient| program.run.keep(gradient));
            }
            program.live.drain(..).chain([last]).for_each(|result| program.run.keep(result));
        }
    });
    assert!(outcome.matmuls > 0);
    outcome.fused_ops
}

/// `KERF_TEST_GRAPHS` asks for more programs.
fn seeds() -> std::ops::Range<u64> {
    0..std::env::var("KERF_TEST_GRAPHS").map_or(20, |count| count.parse().unwrap())
}

#[test]
fn forward() {
    assert!(seeds().map(|seed| check(seed, false)).sum::<u64>() > seeds().end);
}

#[test]
fn gradients() {
    assert!(seeds().map(|seed| check(1 << 32 | seed, true)).sum::<u64>() > seeds().end);
}
