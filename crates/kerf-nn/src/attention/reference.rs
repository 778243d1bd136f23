//! Attention on the host, in f64, to check the kernels against. Like them, backward starts from forward's outputs.

use super::{
    kernel::{
        code::{KEY, QUERY, VALUE},
        statistics::{LARGEST, LOG_SUM},
    },
    problem::{Attention, Softmax},
};
use crate::random;
use kerf_core::{
    DType, F32Policy, TensorLayout,
    host::{decode, dot, encode, epsilon, offset, position, round, samples},
};
use std::f64::consts::{LN_2, LOG2_E};

/// A value, and how far from it a correct kernel's may be.
type Bounded = (f64, f64);
/// A batch, a head and a token.
type Row = [usize; 3];

const ROUNDING: f64 = f32::EPSILON as f64;
/// The relative error of NVIDIA's approximate `tanh`, which only 16-bit types get.
const APPROXIMATION: f64 = 1.0 / 1024.0;
/// The rows of each output that are samples.
const SAMPLES: usize = 4;

/// A problem with its data on the host.
pub struct Reference<'a> {
    attention: &'a Attention,
    layouts: Vec<TensorLayout>,
    inputs: &'a [&'a [u8]],
}

struct Score {
    /// In the kernels' units, and rounded as they hold it.
    value: f64,
    /// In natural units.
    error: f64,
    /// Its derivative by the product.
    slope: Bounded,
    has_bias: bool,
}

impl<'a> Reference<'a> {
    /// `inputs` are the bytes of the buffers.
    pub fn new(attention: &'a Attention, inputs: &'a [&'a [u8]]) -> Self {
        Self { attention, layouts: attention.inputs(), inputs }
    }

    /// The buffer of each output.
    pub fn outputs(&self) -> Vec<Vec<u8>> {
        let buffer = |(output, layout): (usize, &TensorLayout)| {
            let mut bytes = vec![0xff; layout.buffer_bytes()];
            for row in rows(layout) {
                for (column, (value, _)) in self.row(output, row).into_iter().enumerate() {
                    encode(layout.dtype(), &mut bytes, index(layout, row, column), value);
                }
            }
            bytes
        };
        self.attention.outputs().iter().enumerate().map(buffer).collect()
    }

    /// Checks every element of the outputs' buffers, or else sample rows.
    ///
    /// # Errors
    ///
    /// One is wrong, with both values.
    pub fn check(&self, outputs: &[&[u8]], checks_all: bool) -> Result<(), String> {
        for (output, (layout, found)) in self.attention.outputs().iter().zip(outputs).enumerate() {
            let some = samples(&layout.shape()[..3], SAMPLES).map(|at| [at[0], at[1], at[2]]);
            for row in if checks_all { rows(layout).collect() } else { some.collect::<Vec<_>>() } {
                for (column, (expected, error)) in self.row(output, row).into_iter().enumerate() {
                    let found = decode(layout.dtype(), found, index(layout, row, column));
                    // WGSL may round to f16 in either direction.
                    let rounding = epsilon(layout.dtype()) * expected.abs() + tiny(layout.dtype());
                    let is_near = (found - expected).abs() <= error + rounding || error == f64::INFINITY;
                    if !(is_near
                        || found == round(layout.dtype(), expected)
                        || (found.is_nan() && expected.is_nan()))
                    {
                        return Err(format!(
                            "attention's output {output} at {row:?}, {column} is {found}, but should be {expected} \
                             within {error:.1e}"
                        ));
                    }
                }
            }
        }
        Ok(())
    }

    /// One row of an output.
    pub fn row(&self, output: usize, row: Row) -> Vec<Bounded> {
        let ([batch, head, token], [_, heads, queries, keys]) = (row, self.attention.scores());
        let Some(gradients) = &self.attention.gradients else {
            let (weights, statistics) = self.softmax(row);
            let terms = weights.into_iter().enumerate().map(|(key, weight)| (weight, self.key_row(row, key)));
            return if output == 0 { self.combine(VALUE, terms) } else { statistics };
        };
        if let Some(of_bias) = self.attention.bias_gradient.as_ref().filter(|_| output > VALUE) {
            return (0..keys).map(|key| self.bias_gradient(of_bias.shape(), row, key)).collect();
        }
        if output == QUERY {
            return self
                .combine(KEY, (0..keys).map(|key| (self.backward(row, key)[0], self.key_row(row, key))));
        }
        let summed = heads / gradients[KEY].shape()[1];
        let all =
            (0..summed * queries).map(|query| [batch, head * summed + query / queries, query % queries]);
        let input = if output == KEY { QUERY } else { self.layouts.len() - 1 };
        self.combine(input, all.map(|query| (self.backward(query, token)[output - KEY], query)))
    }

    /// One element of a bias's gradient of `shape`.
    fn bias_gradient(&self, shape: &[usize], first: Row, key: usize) -> Bounded {
        let along = |axis: usize| (first[axis]..self.attention.scores()[axis]).step_by(shape[axis]);
        let rows = along(0)
            .flat_map(|batch| along(1).flat_map(move |head| along(2).map(move |query| [batch, head, query])));
        let terms = Vec::from_iter(rows.map(|row| self.backward(row, key)[2]));
        let rounding = (8.0 + terms.len() as f64) * ROUNDING;
        terms.iter().fold((0.0, 0.0), |sum, term| {
            (sum.0 + term.0, sum.1 + term.1 + rounding * term.0.abs() + tiny(DType::F32))
        })
    }

    /// The sum of multiples of rows of an input. Tensor cores get the multiples in its type, and truncate as they add.
    fn combine(&self, input: usize, terms: impl ExactSizeIterator<Item = (Bounded, Row)>) -> Vec<Bounded> {
        let layout = &self.layouts[input];
        let relative =
            epsilon(layout.dtype()) + self.truncation() + (8.0 + terms.len() as f64 / 8.0) * ROUNDING;
        let largest_factor =
            f64::from(self.attention.scale.0.abs().max(self.attention.factor.0.abs()).max(1.0));
        let mut sums = vec![(0.0, 0.0); layout.shape()[3]];
        for ((multiple, error), row) in terms.filter(|&(term, _)| term != (0.0, 0.0)) {
            let error = error + relative * multiple.abs() + tiny(layout.dtype()) * largest_factor;
            for (column, sum) in sums.iter_mut().enumerate() {
                let element = self.element(input, row, column);
                *sum = (sum.0 + multiple * element, sum.1 + error * element.abs());
            }
        }
        sums
    }

    /// A query's weights after dropout, and its statistics.
    fn softmax(&self, row: Row) -> (Vec<Bounded>, Vec<Bounded>) {
        let (attention, unit) = (self.attention, f64::from(self.attention.unit()));
        let scores: Vec<_> = (0..attention.scores()[3]).map(|key| self.score(row, key)).collect();
        let quiet = (attention.softmax == Softmax::Quiet).then_some(0.0);
        let values = || scores.iter().map(|score| score.value).chain(quiet);
        let largest = values().fold(f64::NEG_INFINITY, f64::max);
        if values().all(|value| value == f64::NEG_INFINITY) {
            let weight = if attention.softmax == Softmax::Plain { f64::NAN } else { 0.0 };
            let statistics = [largest, 0.0, f64::INFINITY, 0.0].map(|value| (value, 0.0));
            return (vec![(weight, 0.0); scores.len()], statistics.into());
        }
        let sum: f64 = values().map(|value| ((value - largest) * unit).exp()).sum();
        let counts = |score: &&Score| (score.value - largest) * unit + score.error > -40.0;
        let common = scores.iter().filter(counts).map(|score| score.error).fold(0.0, f64::max)
            + (32.0 + scores.len() as f64 / 8.0) * ROUNDING;
        let weight = |(key, score): (usize, &Score)| {
            let (weight, error) = exp((score.value - largest) * unit - sum.ln(), score.error + common);
            let kept = self.kept(row, key);
            (kept * weight, if kept == 0.0 { 0.0 } else { kept.abs() * error })
        };
        let statistics = vec![
            (largest * unit + sum.ln(), 2.0 * common + 4.0 * ROUNDING * (largest * unit).abs()),
            (largest, common / unit),
            (sum.log2(), 2.0 * common * LOG2_E),
            (0.0, 0.0),
        ];
        (scores.iter().enumerate().map(weight).collect(), statistics)
    }

    /// The gradient of one product, its weight after dropout, and the gradient of its bias.
    fn backward(&self, row: Row, key: usize) -> [Bounded; 3] {
        let [.., output] = self.attention.places();
        let (statistics, gradient, score) = (output + 1, output + 2, self.score(row, key));
        let shifted =
            (score.value - self.element(statistics, row, LARGEST)) * f64::from(self.attention.unit());
        let (weight, error) = exp(shifted - self.element(statistics, row, LOG_SUM) * LN_2, score.error);
        if (weight, error) == (0.0, 0.0) {
            return [(0.0, 0.0); 3];
        }
        let kept = self.kept(row, key);
        let of_weight = self.product((gradient, row), (VALUE, self.key_row(row, key)));
        let delta = self.product((gradient, row), (output, row));
        let (lead, lead_error) = (kept * of_weight.0 - delta.0, kept.abs() * of_weight.1 + delta.1);
        let through = |(slope, slope_error): Bounded| {
            let widest = (weight + error) * (lead.abs() + lead_error) * (slope.abs() + slope_error);
            let exact = weight * lead * slope;
            (exact, if error.is_finite() { widest - exact.abs() } else { error })
        };
        [through(score.slope), (kept * weight, kept.abs() * error), through((score.has_bias.into(), 0.0))]
    }

    fn score(&self, row: Row, key: usize) -> Score {
        let (attention, [.., queries, keys], [bias, ..]) =
            (self.attention, self.attention.scores(), self.attention.places());
        let (scale, unit) = (f64::from(attention.scale.0), f64::from(attention.unit()));
        let constant = |value| Score { value, error: 0.0, slope: (0.0, 0.0), has_bias: false };
        let is_future = key + queries > row[2] + keys;
        if attention.is_causal && is_future {
            return constant(f64::NEG_INFINITY);
        }
        let is_masked = (attention.masks_future && is_future)
            || (VALUE + 1..bias).any(|mask| self.element(mask, row, key) != 0.0);
        let mut score = constant((attention.fill.0 / attention.unit()).into());
        if !is_masked {
            let (product, error) = self.product((QUERY, row), (KEY, self.key_row(row, key)));
            score = Score {
                value: product * scale / unit,
                error: error * scale.abs(),
                slope: (scale, 0.0),
                ..score
            };
            if let Some(cap) = attention.cap.map(|cap| f64::from(cap.0)) {
                let tanh = (score.value / cap).tanh();
                let approximation =
                    if attention.output.dtype().is_half() { APPROXIMATION * tanh.abs() } else { 0.0 };
                let error = score.error / cap + approximation + 16.0 * ROUNDING;
                let slope = (scale * (1.0 - tanh * tanh), 2.0 * error * scale.abs());
                score = Score { value: cap * tanh, error: cap * error, slope, ..score };
            }
        }
        if attention.bias.is_some() && !(is_masked && attention.masks_hide_bias) {
            let sum = score.value + self.element(bias, row, key);
            // Where a large bias swallows the score, all kernels get the same bits.
            let ends = [sum - score.error, sum + score.error].map(|end| round(DType::F32, end));
            score = Score {
                value: sum,
                error: if sum.is_finite() { ends[1] - ends[0] } else { 0.0 },
                has_bias: true,
                ..score
            };
        }
        Score { value: round(DType::F32, score.value), ..score }
    }

    /// What dropout multiplies a weight by.
    fn kept(&self, [batch, head, query]: Row, key: usize) -> f64 {
        let ([_, heads, queries, keys], [_, words, _]) = (self.attention.scores(), self.attention.places());
        let is_kept = self.attention.threshold.is_none_or(|threshold| {
            let word = |word| (decode(DType::F32, self.inputs[words], word) as f32).to_bits();
            let index = ((batch * heads + head) * queries + query) * keys + key;
            random::on_host(std::array::from_fn(word), index as u64) < threshold
        });
        if is_kept { self.attention.factor.0.into() } else { 0.0 }
    }

    /// The dot product of two rows, each given with the number of its input.
    fn product(&self, first: (usize, Row), second: (usize, Row)) -> Bounded {
        let line = |(input, row): (usize, Row)| {
            (self.inputs[input], index(&self.layouts[input], row, 0), self.layouts[input].strides()[3])
        };
        let layout = &self.layouts[first.0];
        let (sum, magnitude) = dot(layout.dtype(), layout.shape()[3], line(first), line(second));
        (sum, (self.truncation() + (8.0 + layout.shape()[3] as f64 / 8.0) * ROUNDING) * magnitude)
    }

    /// What a product may lose of its operands.
    fn truncation(&self) -> f64 {
        let is_tf32 =
            self.attention.output.dtype() == DType::F32 && self.attention.f32_policy == F32Policy::Tf32;
        if is_tf32 { 2f64.powi(-10) } else { 0.0 }
    }

    fn element(&self, input: usize, row: Row, column: usize) -> f64 {
        let layout = &self.layouts[input];
        decode(layout.dtype(), self.inputs[input], index(layout, row, column))
    }

    fn key_row(&self, [batch, head, _]: Row, key: usize) -> Row {
        [batch, head / self.attention.group(), key]
    }
}

/// The exponential of a number that has this error.
fn exp(x: f64, error: f64) -> Bounded {
    if x == f64::NEG_INFINITY {
        return (0.0, 0.0);
    }
    (x.exp(), (x + error + 16.0 * ROUNDING * (1.0 + x.abs())).exp() - x.exp())
}

/// What a device may lose of a number of `dtype` near zero.
fn tiny(dtype: DType) -> f64 {
    if dtype == DType::F16 { 2f64.powi(-24) } else { f32::MIN_POSITIVE.into() }
}

fn rows(layout: &TensorLayout) -> impl Iterator<Item = Row> {
    let shape = &layout.shape()[..3];
    (0..shape.iter().product()).map(|row| position(shape, row)).map(|at| [at[0], at[1], at[2]])
}

/// An axis of length 1 is broadcast, and the batches repeat.
pub(super) fn index(layout: &TensorLayout, [batch, head, token]: Row, column: usize) -> usize {
    offset(layout, &[batch % layout.shape()[0], head, token, column])
}
