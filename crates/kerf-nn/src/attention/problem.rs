//! What attention computes.

use super::kernel::{code::Engine, statistics};
use crate::random::{KEY_WORDS, RANGE};
use kerf_core::{DType, F32Policy, TensorLayout};
use std::hash::{Hash, Hasher};

/// The largest size of a head, of queries and keys or of values.
pub const MAX_HEAD_SIZE: usize = 256;

/// `output = softmax(scale * query x keyᵀ) x value`, or its gradients.
///
/// Each tensor is `[batch, heads, tokens, size]` at any strides, in one of bf16, f16 and f32. Keys and values may have
/// fewer heads than queries: each then serves a group of neighbouring heads. In a mask or a bias the last two axes are
/// queries and keys, and an axis of length 1 is broadcast. Its batches may be any divisor of the scores', and then repeat.
///
/// Tensor cores take 16-bit operands whose rows are contiguous and start at multiples of 16 bytes. Others run on
/// multiply-adds.
///
/// | | Inputs | Outputs |
/// |---|---|---|
/// | forward | query, key, value, and those of the masks, the bias and the dropout key that it has | output, [statistics](Self::statistics) |
/// | [backward](Self::backward) | forward's inputs and outputs, and the output's gradient | the gradients of query, key and value, and [that of the bias](Self::with_bias_gradient) |
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Attention {
    pub(super) operands: [TensorLayout; 3],
    pub(super) output: TensorLayout,
    pub(super) scale: Number,
    pub(super) cap: Option<Number>,
    pub(super) is_causal: bool,
    pub(super) masks: Vec<TensorLayout>,
    /// Whether each query's future is masked too.
    pub(super) masks_future: bool,
    pub(super) fill: Number,
    pub(super) bias: Option<TensorLayout>,
    pub(super) masks_hide_bias: bool,
    pub(super) softmax: Softmax,
    /// A weight is kept if its random number is below this.
    pub(super) threshold: Option<u32>,
    /// What the weights are multiplied by.
    pub(super) factor: Number,
    /// The gradients of the operands, and then that of the output.
    pub(super) gradients: Option<[TensorLayout; 4]>,
    pub(super) bias_gradient: Option<TensorLayout>,
    pub(super) f32_policy: F32Policy,
    pub(super) engine: Option<Engine>,
}

/// How scores become weights.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Softmax {
    /// A query whose scores are all minus infinity gets zeros.
    #[default]
    Safe,
    /// It gets NaN.
    Plain,
    /// The sum that divides the weights has 1 added to it, so a query can attend to nothing.
    Quiet,
}

/// An f32 that is compared by its bits.
#[derive(Clone, Copy, Debug)]
pub(super) struct Number(pub f32);

impl PartialEq for Number {
    fn eq(&self, other: &Self) -> bool {
        self.0.to_bits() == other.0.to_bits()
    }
}

impl Eq for Number {}

impl Hash for Number {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.0.to_bits().hash(hasher);
    }
}

impl Attention {
    /// The f32 of each query's [statistics](Self::statistics).
    pub const STATISTICS: usize = statistics::WIDTH;
    /// A multiple of the rows of every tile.
    pub const SUMMED_QUERIES: usize = 128;

    /// Forward, with a scale of one over the root of the queries' size.
    pub fn new(query: TensorLayout, key: TensorLayout, value: TensorLayout, output: TensorLayout) -> Self {
        let size = query.shape().last().copied().unwrap_or(1);
        Self {
            operands: [query, key, value],
            output,
            scale: Number((size as f64).sqrt().recip() as f32),
            cap: None,
            is_causal: false,
            masks: Vec::new(),
            masks_future: false,
            fill: Number(f32::NEG_INFINITY),
            bias: None,
            masks_hide_bias: false,
            softmax: Softmax::default(),
            threshold: None,
            factor: Number(1.0),
            gradients: None,
            bias_gradient: None,
            f32_policy: F32Policy::default(),
            engine: None,
        }
    }

    /// Sets the scale.
    pub fn with_scale(self, scale: f32) -> Self {
        Self { scale: Number(scale), ..self }
    }

    /// Makes each scaled score `cap * tanh(score / cap)`, before any mask or bias.
    pub fn with_soft_cap(self, cap: f32) -> Self {
        Self { cap: Some(Number(cap)), ..self }
    }

    /// Gives minus infinity to each query's future. The last query sees all keys.
    pub fn causal(self) -> Self {
        Self { is_causal: true, ..self }
    }

    /// Replaces a score by `fill` wherever one of `masks` is not zero. They may have any types.
    ///
    /// With a fill of -9,000 or less, tiles that are masked whole are skipped wherever that changes no weight. So a NaN
    /// among their values may not reach the output.
    pub fn with_masks(self, masks: impl IntoIterator<Item = TensorLayout>, fill: f32) -> Self {
        Self { masks: masks.into_iter().collect(), fill: Number(fill), ..self }
    }

    /// Adds a mask that needs no tensor: each query's future, as [`Self::causal`] has it. That gets the masks' fill.
    pub fn with_future_masked(self) -> Self {
        Self { masks_future: true, ..self }
    }

    pub(super) fn has_masks(&self) -> bool {
        self.masks_future || !self.masks.is_empty()
    }

    /// The masks, and then the bias.
    pub(super) fn restrictions(&self) -> impl Iterator<Item = &TensorLayout> {
        self.masks.iter().chain(&self.bias)
    }

    /// Adds `bias` to the scores, after the masks. Where it is -5e8 or less, tiles are skipped as for a mask.
    pub fn with_bias(self, bias: TensorLayout) -> Self {
        Self { bias: Some(bias), masks_hide_bias: false, ..self }
    }

    /// Adds `bias` to the scores, before the masks.
    pub fn with_bias_under_masks(self, bias: TensorLayout) -> Self {
        Self { masks_hide_bias: true, ..self.with_bias(bias) }
    }

    /// Sets how scores become weights.
    pub fn with_softmax(self, softmax: Softmax) -> Self {
        Self { softmax, ..self }
    }

    /// Drops this share of the weights, to the nearest 65,536th, and scales the others up to match.
    ///
    /// The key is four f32, drawn uniformly between 0 and 1. Backward must get the same.
    pub fn with_dropout(self, rate: f32) -> Self {
        let threshold = ((1.0 - f64::from(rate)) * f64::from(RANGE)).round();
        let is_valid = (0.0..1.0).contains(&rate);
        self.with_kept(
            is_valid.then_some(threshold as u32),
            if is_valid { 1.0 / (1.0 - rate) } else { f32::NAN },
        )
    }

    /// Keeps the weights whose [random numbers](crate::random) are below `threshold`, and multiplies them by `factor`.
    #[doc(hidden)]
    pub fn with_kept(self, threshold: Option<u32>, factor: f32) -> Self {
        Self { threshold, factor: Number(factor), ..self }
    }

    /// Sets how f32 is multiplied. On tensor cores, an infinite operand may give NaN under any policy.
    pub fn with_f32_policy(self, f32_policy: F32Policy) -> Self {
        Self { f32_policy, ..self }
    }

    /// Runs on `engine` or not at all. Otherwise the fastest one that can is taken.
    pub fn on(self, engine: Engine) -> Self {
        Self { engine: Some(engine), ..self }
    }

    /// The gradients of query, key and value, given that of the output.
    ///
    /// The gradients of key and value may both have the queries' heads. They are then not summed over each group.
    pub fn backward(self, of_output: TensorLayout, [of_query, of_key, of_value]: [TensorLayout; 3]) -> Self {
        Self { gradients: Some([of_query, of_key, of_value, of_output]), ..self }
    }

    /// Makes backward give the gradient of the bias too, in f32.
    ///
    /// It has all keys, and up to the scores' batches, heads and queries. Each of its elements is the sum over the scores whose
    /// places equal its own modulo those lengths. It has all queries, or a multiple of [`Self::SUMMED_QUERIES`]. Backward takes
    /// a launch for each such part of the scores, so a larger one is faster.
    pub fn with_bias_gradient(self, of_bias: TensorLayout) -> Self {
        Self { bias_gradient: Some(of_bias), ..self }
    }

    /// Four f32 for each query. The first is the log-sum-exp of its scores, and backward needs the others.
    pub fn statistics(&self) -> TensorLayout {
        let rows = self.output.shape().iter().take(3).copied();
        TensorLayout::new(DType::F32, &rows.chain([statistics::WIDTH]).collect::<Vec<_>>())
    }

    /// Whether it computes gradients.
    pub fn is_backward(&self) -> bool {
        self.gradients.is_some()
    }

    /// What a launch reads, in order.
    pub(super) fn inputs(&self) -> Vec<TensorLayout> {
        let key = self.threshold.map(|_| TensorLayout::new(DType::F32, &[1, 1, 1, KEY_WORDS]));
        let forward = self.operands.iter().chain(&self.masks).chain(&self.bias).cloned().chain(key);
        let given =
            self.gradients.iter().flat_map(|all| [self.output.clone(), self.statistics(), all[3].clone()]);
        forward.chain(given).collect()
    }

    pub(super) fn outputs(&self) -> Vec<TensorLayout> {
        self.gradients.as_ref().map_or_else(
            || vec![self.output.clone(), self.statistics()],
            |all| all[..3].iter().chain(&self.bias_gradient).cloned().collect(),
        )
    }

    /// Where the bias, the dropout key and forward's output would stand among the inputs.
    pub(super) fn places(&self) -> [usize; 3] {
        let bias = self.operands.len() + self.masks.len();
        let key = bias + usize::from(self.bias.is_some());
        [bias, key, key + usize::from(self.threshold.is_some())]
    }

    /// The batch, the heads, the queries and the keys.
    pub(super) fn scores(&self) -> [usize; 4] {
        let [query, key] = [0, 1].map(|operand| self.operands[operand].shape());
        [query[0], query[1], query[2], key[2]]
    }

    /// The heads of queries for each of keys.
    pub(super) fn group(&self) -> usize {
        self.operands[0].shape()[1] / self.operands[1].shape()[1]
    }

    /// Whether scores can stay unscaled until their exponential, which spares a multiplication.
    pub(super) fn is_raw(&self) -> bool {
        let (scale, fill) = (self.scale.0, self.fill.0);
        self.bias.is_none()
            && self.cap.is_none()
            && (1e-20..1e20).contains(&scale)
            && (fill / scale).is_finite() == fill.is_finite()
    }

    /// What a score of 1 in the kernels is worth.
    pub(super) fn unit(&self) -> f32 {
        if self.is_raw() { self.scale.0 } else { 1.0 }
    }
}
