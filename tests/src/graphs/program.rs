//! One random program. Its steps follow from the seed alone, so every device runs the same one.
//!
//! Every step is continuous in the values that were computed before it. A last bit that tips a comparison or an
//! `argmax` then changes the result by no more than a last bit.

use crate::harness::Run;
use burn::{
    prelude::*,
    tensor::{
        DType, Distribution,
        IndexingUpdateOp::Add,
        activation::*,
        module,
        ops::{
            AvgPoolOptions, ConvOptions, ConvTransposeOptions, InterpolateMode, InterpolateOptions,
            MaxPoolOptions, PadMode,
        },
    },
};
use rand::{RngExt, SeedableRng, rngs::StdRng, seq::SliceRandom};
use std::{any::Any, cell::RefCell, collections::VecDeque};

/// A program's second round takes the next of these, so its plans are cached but its vectors and padding differ.
const SIZES: [[usize; 4]; 3] = [[1, 4, 6, 8], [1, 8, 5, 12], [1, 7, 16, 3]];
const STEPS: usize = 14;

type Value = Tensor<3>;

/// Flex has another generator than the GPUs, so it is given their numbers.
pub enum Draws {
    /// The device draws, and the shapes and distributions are noted.
    Made(Vec<([usize; 3], Distribution)>),
    Given(VecDeque<TensorData>),
}

/// An upload between two operations keeps Burn from fusing them, so most programs make theirs ahead, in a
/// rehearsal on Flex.
enum Uploads {
    AsNeeded,
    Rehearsing(VecDeque<Box<dyn Any>>),
    Ready(VecDeque<Box<dyn Any>>),
}

pub fn run(run: &mut Run, seed: u64, autodiff: bool, draws: &RefCell<Draws>) {
    if autodiff {
        run.autodiff();
    }
    run.device.seed(seed);
    let mut kind = StdRng::seed_from_u64(seed);
    let (steps, first_sizes, rehearses) =
        (kind.random(), kind.random_range(0..SIZES.len()), kind.random_bool(0.75));
    for round in 0..2 {
        let values = kind.random();
        let mut pass = |uploads| {
            let mut program = Program {
                run,
                choices: StdRng::seed_from_u64(steps),
                values: StdRng::seed_from_u64(values),
                sizes: SIZES[(first_sizes + round) % SIZES.len()],
                uploads,
                draws,
                live: Vec::new(),
                leaves: Vec::new(),
            };
            program.run();
            program.uploads
        };
        match rehearses.then(|| pass(Uploads::Rehearsing(VecDeque::new()))) {
            Some(Uploads::Rehearsing(made)) => pass(Uploads::Ready(made)),
            _ => pass(Uploads::AsNeeded),
        };
    }
}

struct Program<'a> {
    run: &'a mut Run,
    /// The same in both rounds.
    choices: StdRng,
    /// Elements, indices and scalars, which are not.
    values: StdRng,
    sizes: [usize; 4],
    uploads: Uploads,
    draws: &'a RefCell<Draws>,
    live: Vec<Value>,
    leaves: Vec<Value>,
}

impl Program<'_> {
    fn run(&mut self) {
        self.run.start();
        let shape = [1 + self.below(2), self.size(), self.size()];
        self.live = vec![self.leaf(shape)];
        (0..STEPS).for_each(|step| self.step(step));
        if self.is_rehearsal() {
            return;
        }
        if self.run.device.is_autodiff() {
            // Its derivative is bounded and, unlike that of tanh, loses no digits at large values.
            let gradients = (self.live[self.live.len() - 1].clone().square() + 1.0).sqrt().backward();
            self.leaves
                .iter()
                .filter_map(|leaf| leaf.grad(&gradients))
                .for_each(|gradient| self.run.keep(gradient));
        }
        self.live.drain(..).for_each(|result| self.run.keep(result));
    }

    fn step(&mut self, step: usize) {
        let x = self.operand();
        let result = match self.below(27) {
            _ if step == 0 => self.matmul(x),
            0..4 => self.matmul(x),
            4..7 => self.unary(x),
            7..11 => self.binary(x),
            11..13 => self.masked(x),
            13..16 => self.view(x),
            16..18 => self.indexed(x),
            18..20 => self.reduced(x),
            20 => self.convolved(x),
            21 => self.counted(x),
            24..27 => self.moved(x),
            22 if self.below(8) == 0 => self.chained(x),
            _ => self.kept_and_read(x),
        };
        if self.below(10) == 0 && !self.is_rehearsal() {
            self.run.read(result.clone());
        }
        if self.below(8) == 0 && !self.live.is_empty() {
            self.live.remove(0);
        }
        self.live.push(result);
    }

    fn matmul(&mut self, x: Value) -> Value {
        let [batch, _, k] = x.dims();
        let shape = [[1, batch][self.below(2)], k, self.size()];
        x.matmul(self.partner(shape, |[own, rows, _]| rows == k && (own == 1 || batch == 1 || own == batch)))
    }

    /// Flex's weight gradient is wrong with both groups and a stride, so these have one or the other.
    fn convolved(&mut self, x: Value) -> Value {
        let ([_, channels, _], taps) = (x.dims(), 1 + self.below(3));
        let (outputs, stride, padding) = (self.size(), 1 + self.below(2), [taps / 2]);
        match self.below(3) {
            0 => {
                let weight = self.leaf([outputs, channels, taps]);
                module::conv1d(x, weight, None, ConvOptions::new([stride], padding, [1], 1))
            }
            1 => {
                let (weight, bias) =
                    (self.leaf([channels, 1, taps]), self.leaf([1, 1, channels]).flatten(0, 2));
                module::conv1d(x, weight, Some(bias), ConvOptions::new([1], padding, [1], channels))
            }
            _ => {
                let weight = self.leaf([channels, outputs, taps]);
                module::conv_transpose1d(
                    x,
                    weight,
                    None,
                    ConvTransposeOptions::new([stride], [0], [0], [1], 1),
                )
            }
        }
    }

    /// `x` plus a count that comes of Bool and integer work alone.
    fn counted(&mut self, x: Value) -> Value {
        let (own, axis) = (x.dims(), self.below(3));
        let mut line = own;
        line[axis] = 1;
        let (first, second, numbers) = (self.mask(own), self.mask(own), self.integers(own, 7));
        let count = match self.below(9) {
            0 => first.bool_xor(second).any_dim(axis).int(),
            1 => first.bool_or(numbers.lower_elem(5)).all_dim(axis).int(),
            2 => first.bool_not().scatter(axis, self.integers(line, own[axis]), self.mask(line), Add).int(),
            3 => first.bool_not().gather(axis, self.integers(line, own[axis])).int(),
            4 => (numbers.clone() % 3).mask_where(first.equal(second), -numbers).max_dim(axis),
            5 => Tensor::cat(vec![first.bool_not(), second], axis)
                .flip([axis])
                .narrow(axis, 1, own[axis])
                .int(),
            6 => (numbers + (i32::MAX - 3)).bitwise_right_shift_scalar(29).abs(),
            7 => ((numbers - i32::MAX) * 65_537).sum_dim(axis) % 5,
            _ => (numbers.cumsum(axis) / 2).clamp(1, 6),
        };
        let dtype = x.dtype();
        x + count.float().cast(dtype) * 0.125
    }

    /// Thousands of operations, in which errors die away.
    fn chained(&mut self, x: Value) -> Value {
        let (scalar, axis) = (self.scalar() / 2.0, self.below(3));
        let link = |y: Value, number: usize| {
            tanh(if number.is_multiple_of(64) { y.mean_dim(axis).expand(x.dims()) } else { y } * scalar)
        };
        (0..1024).fold(x.clone(), |y, number| link(y, number) + 0.25) + x.clone()
    }

    /// A kept tensor less its rounded self is exactly zero. The factor would show any bit that the first reader had more.
    fn kept_and_read(&mut self, x: Value) -> Value {
        let (kept, dtype) = (tanh(x) * self.scalar(), self.run.dtype);
        if !self.is_rehearsal() {
            self.run.keep(kept.clone());
        }
        let (value, own) = (kept.clone().detach(), kept.dtype());
        let wide = if dtype == DType::F64 { own } else { DType::F32 };
        kept + (value.clone() - value.cast(wide).cast(own)) * 256.0
    }

    fn unary(&mut self, x: Value) -> Value {
        let (scalar, dtype) = (self.scalar(), x.dtype());
        match self.below(13) {
            0 => relu(x),
            1 => silu(x),
            2 => tanh(x),
            3 => x * scalar,
            4 => x + scalar,
            5 => (x.square() + 1.0).sqrt(),
            6 => x.clamp(scalar - 1.0, self.scalar() + 1.0),
            7 => (x.cast(DType::F32) * scalar).cast(dtype),
            8 => softmax(x, self.below(3)),
            9 => log_softmax(x, self.below(3)),
            10 => {
                let axis = self.below(3);
                x.clone() / (x.square().mean_dim(axis) + 0.5).sqrt()
            }
            11 => x.clone() * x.ones_like() + x.zeros_like(),
            // Kerf has no such operation. Mesa's loses digits below zero, and in f16 near zero too.
            _ => x.abs().cast(DType::F32).asinh().cast(dtype),
        }
    }

    fn binary(&mut self, x: Value) -> Value {
        let (own, wider) = (x.dims(), self.sizes[1]);
        let shape = own.map(|extent| match self.below(4) {
            0 => 1,
            1 if extent == 1 => wider,
            _ => extent,
        });
        let broadcasts = |other: [usize; 3]| own.iter().zip(other).all(|(&a, b)| a == b || a == 1 || b == 1);
        let other = match self.below(6) {
            0 => self.draw(shape),
            1 => self.of_integers(shape).cast(x.dtype()),
            _ => self.partner(shape, broadcasts),
        };
        match self.below(4) {
            0 => x + other,
            1 => other - x,
            2 => x * tanh(other),
            _ => other / (x.square() + 1.0),
        }
    }

    fn of_integers(&mut self, [batch, rows, columns]: [usize; 3]) -> Value {
        let integers = if self.below(2) == 0 {
            let k = self.size();
            self.integers([batch, rows, k], 3).matmul(self.integers([1, k, columns], 3))
        } else {
            self.integers([batch, rows, columns], 8) * 2 - self.mask([batch, 1, columns]).int()
        };
        integers.float() * 0.125
    }

    fn masked(&mut self, x: Value) -> Value {
        let (own, scalar) = (x.dims(), self.scalar());
        let narrow = own.map(|extent| [1, extent][self.below(2)]);
        match self.below(5) {
            0 => x.mask_fill(self.mask(narrow), scalar),
            1 => x.clone().mask_fill(x.greater_elem(scalar).bool_and(self.mask(own)), scalar),
            2 => x.clone().mask_fill(x.lower_elem(scalar).bool_or(self.mask(own)).bool_not(), scalar),
            3 => (x.clone() - scalar) * x.clone().greater_equal_elem(scalar).float().cast(x.dtype()),
            _ => {
                let other = self.partner(own, |other| other == own);
                x.clone().mask_where(x.lower(other.clone()), other)
            }
        }
    }

    fn view(&mut self, x: Value) -> Value {
        let ([batch, rows, columns], axis) = (x.dims(), self.below(3));
        let extent = x.dims()[axis];
        match self.below(13) {
            0 => x.transpose(),
            1 => x.reshape([1, batch * rows, columns]),
            2 => x.reshape([rows, batch, columns]),
            3 => x.swap_dims(0, 1).reshape([1, rows, batch * columns]),
            4 => x.narrow(axis, extent / 2, extent - extent / 2),
            5 => x.narrow(axis, 0, extent.div_ceil(2)),
            6 => x.flip([axis]),
            7 => {
                let mut axes = [0, 1, 2];
                axes.shuffle(&mut self.choices);
                x.permute(axes)
            }
            8 => x.reshape([columns, batch, rows]),
            9 => x.reshape([batch, columns, rows]).transpose(),
            10 => x.slice_dim(axis, burn::tensor::Slice::new(extent as isize / 3, None, 2)),
            11 if extent <= 16 => x.repeat_dim(axis, 2),
            _ => x.expand(
                [batch, rows, columns].map(|extent| if extent == 1 { 1 + self.below(2) } else { extent }),
            ),
        }
    }

    fn indexed(&mut self, x: Value) -> Value {
        let (own, axis, count) = (x.dims(), self.below(3), self.size());
        let mut shape = own;
        shape[axis] = count;
        if self.below(4) == 0 {
            return Tensor::cat(vec![x, self.partner(own, |other| other == own)], axis);
        }
        match self.below(6) {
            0 => x.gather(axis, self.integers(shape, own[axis])),
            1 => x.select(axis, self.integers([count], own[axis])),
            2 => x.scatter(
                axis,
                self.integers(shape, own[axis]),
                self.partner(shape, |other| other == shape),
                Add,
            ),
            3 => {
                let indices = self.integers([count], own[axis]);
                x.select_assign(axis, indices, self.partner(shape, |other| other == shape), Add)
            }
            4 => {
                shape[axis] = count.min(own[axis]);
                x.slice_assign(shape.map(|extent| 0..extent), self.partner(shape, |other| other == shape))
            }
            _ => {
                let joins =
                    |other: [usize; 3]| (0..3).all(|index| index == axis || other[index] == own[index]);
                Tensor::cat(vec![x, self.partner(shape, joins)], axis)
            }
        }
    }

    /// Pads, pools and their kin. A maximum's gradient jumps at a tie, so those see numbers that have none.
    fn moved(&mut self, x: Value) -> Value {
        let (own, axis, size) = (x.dims(), self.below(3), 2 + self.below(3));
        let apart =
            Tensor::<1, Int>::arange(0..own[2] as i64, &x.device()).float().cast(x.dtype()).unsqueeze() * 4.0;
        match self.below(8) {
            0 => x.roll_dim(size, axis),
            1 => x.pad(
                (self.below(3), 1, 0, self.below(2)),
                [PadMode::Edge, PadMode::Constant(0.5)][self.below(2)],
            ),
            2 => tanh(x).cumsum(axis) / 4.0,
            3 if own[axis] >= size => x.unfold::<4, _>(axis, size, 2).mean_dim(3).squeeze_dim(3),
            4 => module::avg_pool1d(x, AvgPoolOptions::new([size]).with_stride([2]).with_padding([size / 2])),
            5 => {
                let options = MaxPoolOptions::new([size]).with_stride([2]).with_padding([size / 2]);
                tanh(module::max_pool1d(tanh(x) + apart, options) / 8.0)
            }
            6 => {
                let options =
                    InterpolateOptions::new(InterpolateMode::Bilinear).with_output_size([self.size(), 5]);
                module::interpolate(x.unsqueeze(), options).squeeze_dim(0)
            }
            _ => module::adaptive_avg_pool1d(x, size),
        }
    }

    fn reduced(&mut self, x: Value) -> Value {
        let axis = self.below(3);
        match self.below(11) {
            0 | 1 => x.sum_dim(axis),
            2 => x.sum_dims(&[0, 1]),
            3 => x.mean_dim(axis),
            4 => x.clone() - x.mean_dim(axis),
            5 => x.max_dim(axis),
            6 => x.clone() - x.mean().unsqueeze(),
            7 => x.min_dim_with_indices(axis).0,
            8 => x.clone() * x.max_abs_dim(axis).add_scalar(1.0).recip(),
            9 => x.sum_dims(&[0, 2]),
            _ => x.clone().gather(axis, x.argmax(axis)),
        }
    }

    fn below(&mut self, count: usize) -> usize {
        self.choices.random_range(0..count)
    }

    fn size(&mut self) -> usize {
        let index = self.below(self.sizes.len());
        self.sizes[index]
    }

    fn scalar(&mut self) -> f32 {
        self.values.random_range(-1.0..1.0)
    }

    /// Mostly the newest tensor, which then ends its life here.
    fn operand(&mut self) -> Value {
        let index = if self.below(4) == 0 { self.below(self.live.len()) } else { self.live.len() - 1 };
        if self.below(3) == 0 { self.live[index].clone() } else { self.live.remove(index) }
    }

    /// A live tensor that `fits`, or else a new one of `shape`.
    fn partner(&mut self, shape: [usize; 3], fits: impl Fn([usize; 3]) -> bool) -> Value {
        match self.live.iter().position(|tensor| fits(tensor.dims())) {
            Some(index) if self.below(2) == 0 => self.live.remove(index),
            Some(index) => self.live[index].clone(),
            None => self.leaf(shape),
        }
    }

    /// Dense, transposed, or with padded rows.
    fn leaf(&mut self, [batch, rows, columns]: [usize; 3]) -> Value {
        let layout = self.below(4);
        let stored = match layout {
            0 => [batch, columns, rows],
            1 => [batch, rows, columns.next_multiple_of(16)],
            _ => [batch, rows, columns],
        };
        let data = self.data(stored, |values| values.random_range(-1.0..1.0f32));
        let leaf = self.upload(|device, dtype| {
            let stored = Value::from_data(data.clone(), (device, dtype));
            if layout == 0 { stored.transpose() } else { stored.narrow(2, 0, columns) }
        });
        if self.is_rehearsal() || !self.run.device.is_autodiff() {
            return leaf;
        }
        self.leaves.push(leaf.detach().require_grad());
        self.leaves[self.leaves.len() - 1].clone()
    }

    fn integers<const D: usize>(&mut self, shape: [usize; D], below: usize) -> Tensor<D, Int> {
        let data = self.data(shape, |values| values.random_range(0..below as i32));
        self.upload(|device, _| Tensor::from_data(data.clone(), device))
    }

    fn mask(&mut self, shape: [usize; 3]) -> Tensor<3, Bool> {
        let data = self.data(shape, |values| values.random::<bool>());
        self.upload(|device, _| Tensor::from_data(data.clone(), device))
    }

    fn data<E: burn::tensor::Element, const D: usize>(
        &mut self,
        shape: [usize; D],
        element: impl Fn(&mut StdRng) -> E,
    ) -> TensorData {
        TensorData::new((0..shape.iter().product()).map(|_| element(&mut self.values)).collect(), shape)
    }

    fn upload<T: Any>(&mut self, make: impl Fn(&Device, DType) -> T) -> T {
        match &mut self.uploads {
            Uploads::AsNeeded => make(&self.run.device, self.run.dtype),
            Uploads::Ready(made) => *made.pop_front().unwrap().downcast().unwrap(),
            Uploads::Rehearsing(made) => {
                made.push_back(Box::new(make(&self.run.device, self.run.dtype)));
                make(&Device::flex(), DType::F32)
            }
        }
    }

    fn draw(&mut self, shape: [usize; 3]) -> Value {
        // The parameters differ from round to round.
        let (kind, scalar) = (self.below(4), f64::from(self.scalar()));
        let distribution = match kind {
            0 => Distribution::Default,
            1 => Distribution::Uniform(scalar, scalar + 1.0),
            2 => Distribution::Normal(0.0, scalar.abs() / 2.0),
            _ => Distribution::Bernoulli(scalar.abs()),
        };
        let options = (&self.run.device, self.run.dtype);
        match &mut *self.draws.borrow_mut() {
            _ if self.is_rehearsal() => Value::zeros(shape, &Device::flex()),
            Draws::Made(shapes) => {
                shapes.push((shape, distribution));
                Value::random(shape, distribution, options)
            }
            Draws::Given(numbers) => Value::from_data(numbers.pop_front().unwrap(), options),
        }
    }

    fn is_rehearsal(&self) -> bool {
        matches!(self.uploads, Uploads::Rehearsing(_))
    }
}
