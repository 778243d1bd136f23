//! Generating tokens with tensors of fixed shapes, so that a [`Jit`](crate::Jit) replays one trace at every position.

use burn::{
    nn::RotaryEncoding,
    prelude::*,
    tensor::{
        Distribution, FloatDType, IndexingUpdateOp, TensorCreationOptions, module::attention,
        ops::AttentionModuleOptions,
    },
};
use kerf_derive::Traced;
use std::ops::Range;

/// The keys and values of a decoder's layers, with a fixed capacity. Its positions are a tensor.
///
/// Call [`seek`](Self::seek) outside the traced function. Then pass the cache to that function, and take it back as a result.
#[derive(Clone, Debug, Traced)]
pub struct KvCache {
    /// Each is `[batch, key heads, capacity, head]`.
    layers: Vec<[Tensor<4>; 2]>,
    positions: Tensor<1, Int>,
    /// Every position, in order.
    places: Tensor<1, Int>,
}

impl KvCache {
    /// A cache at position 0. The `shape` is `[batch, key heads, capacity, head]`. `options` is a device, or one with a type.
    pub fn new(layers: usize, shape: [usize; 4], options: impl Into<TensorCreationOptions>) -> Self {
        let options = options.into();
        let layer = |_| [(); 2].map(|()| Tensor::zeros(shape, options.clone()));
        Self {
            layers: (0..layers).map(layer).collect(),
            positions: Tensor::zeros([1], &options.device),
            places: Tensor::arange(0..shape[2] as i64, &options.device),
        }
    }

    /// Says which positions the next tokens have. They see all earlier positions, and replace what was at their own.
    ///
    /// # Panics
    ///
    /// The range is empty, or goes past the capacity.
    pub fn seek(&mut self, positions: Range<usize>) {
        let [capacity] = self.places.dims();
        assert!(
            !positions.is_empty() && positions.end <= capacity,
            "a cache of {capacity} has no positions {positions:?}"
        );
        let positions = Vec::from_iter(positions.map(|position| position as i64));
        self.positions = Tensor::from_data(&positions[..], &self.positions.device());
    }

    /// The positions of the next tokens, as a table of learned positions takes them.
    pub fn positions(&self) -> Tensor<1, Int> {
        self.positions.clone()
    }

    /// What `encoding.apply` gives at the cache's positions. `x` is `[batch, heads, tokens, head]`.
    pub fn rotate(&self, encoding: &RotaryEncoding, x: Tensor<4>) -> Tensor<4> {
        let [batch, heads, tokens, head] = x.dims();
        let angles = encoding.freq_complex.clone().select(0, self.positions());
        let angles = angles.reshape([1, tokens, head / 2, 2, 2]);
        let [cosine, sine] = [0, 1].map(|part| angles.clone().narrow(4, part, 1).squeeze_dim::<4>(4));
        let pairs = x.reshape([batch * heads, tokens, head / 2, 2]);
        let signs = Tensor::<1>::from_data([-1.0, 1.0], (&pairs.device(), pairs.dtype()));
        let turned = pairs.clone().flip([3]) * signs.unsqueeze();
        (pairs * cosine + turned * sine).reshape([batch, heads, tokens, head])
    }

    /// Writes the next tokens' `keys` and `values` into a layer, and returns their causal attention. All are
    /// `[batch, heads, tokens, head]`, and several heads of `queries` may share one of keys.
    ///
    /// # Panics
    ///
    /// There are not as many tokens as positions.
    pub fn attend(
        &mut self,
        layer: usize,
        queries: Tensor<4>,
        keys: Tensor<4>,
        values: Tensor<4>,
    ) -> Tensor<4> {
        let ([batch, heads, tokens, _], [count]) = (queries.dims(), self.positions.dims());
        assert!(tokens == count, "the cache has {count} positions for {tokens} tokens: call `seek` first");
        let (positions, [capacity]) = (self.positions().reshape([1, 1, tokens, 1]), self.places.dims());
        let mut news = [keys, values].into_iter();
        let [keys, values] = self.layers[layer].each_mut().map(|all| {
            let new = news.next().expect("there are two");
            let [_, key_heads, _, head] = new.dims();
            all.inplace(|all| {
                all.scatter(2, positions.clone().expand(new.shape()), new, IndexingUpdateOp::Assign)
            });
            let grouped = all.clone().unsqueeze_dim::<5>(2).expand([
                batch,
                key_heads,
                heads / key_heads,
                capacity,
                head,
            ]);
            grouped.reshape([batch, heads, capacity, head])
        });
        let places = self.places.clone().reshape([1, 1, 1, capacity]);
        let is_later = places.greater(positions).expand([batch, heads, tokens, capacity]);
        attention(queries, keys, values, Some(is_later), None, AttentionModuleOptions::default())
    }
}

/// Draws one token for each row of `logits`, on the device, and returns them as `[batch, 1]`.
///
/// A `temperature` of 0 takes the likeliest. With `top_k`, only that many of the likeliest can be drawn, and any that tie with
/// the last of those.
///
/// # Panics
///
/// The temperature is negative or NaN, or `top_k` is 0.
pub fn sample(logits: Tensor<2>, temperature: f64, top_k: Option<usize>) -> Tensor<2, Int> {
    assert!(temperature >= 0.0, "a temperature must be 0 or more, and not {temperature}");
    assert!(top_k != Some(0), "top_k must be 1 or more");
    if temperature == 0.0 {
        return logits.argmax(1);
    }
    let mut logits = logits.cast(FloatDType::F32);
    if let Some(count) = top_k.filter(|&count| count < logits.dims()[1]) {
        let least = logits.clone().topk(count, 1).narrow(1, count - 1, 1);
        logits = logits.clone().mask_fill(logits.lower(least), f32::NEG_INFINITY);
    }
    // With Gumbel's noise added, the largest has the softmax's distribution.
    let uniform =
        logits.random_like(Distribution::Default).clamp(f32::MIN_POSITIVE, 1.0 - f32::EPSILON / 2.0);
    (logits / temperature - uniform.log().neg().log()).argmax(1)
}
