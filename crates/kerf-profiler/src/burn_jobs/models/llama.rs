//! Llama: RMS norm, rotary positions, grouped queries and SwiGLU, with a cache for decoding.

use super::{
    gpt::{projection, table},
    spec::Transformer,
};
use burn::{
    nn::{
        Embedding, Linear, RmsNorm, RmsNormConfig, RotaryEncoding, RotaryEncodingConfig, SwiGlu, SwiGluConfig,
    },
    prelude::*,
    tensor::{Distribution, module::attention, ops::AttentionModuleOptions},
};

/// One for every four heads of queries, or for as many as divide them.
fn key_heads(sizes: Transformer) -> usize {
    let heads = sizes.heads();
    heads / (1..=4).rfind(|group| heads.is_multiple_of(*group)).expect("1 divides them")
}

/// One layer's keys and values, each `[batch, key heads, capacity, head]`.
pub struct Cache([Tensor<4>; 2]);

impl Cache {
    pub fn random(sizes: Transformer, capacity: usize, device: &Device) -> Self {
        let shape = [sizes.batch, key_heads(sizes), capacity, sizes.width / sizes.heads()];
        Self([(); 2].map(|()| Tensor::random(shape, Distribution::Normal(0.0, 1.0), device)))
    }

    /// Writes `new` at `start`, and returns everything up to its end.
    fn append(&mut self, index: usize, new: Tensor<4>, start: usize) -> Tensor<4> {
        let end = start + new.dims()[2];
        self.0[index].inplace(|all| all.slice_assign(s![.., .., start..end, ..], new));
        self.0[index].clone().slice(s![.., .., ..end, ..])
    }
}

#[derive(Module, Debug)]
struct Layer {
    attention_norm: RmsNorm,
    query: Linear,
    key: Linear,
    value: Linear,
    output: Linear,
    mlp_norm: RmsNorm,
    swiglu: SwiGlu,
    down: Linear,
    heads: usize,
    key_heads: usize,
}

impl Layer {
    fn new(sizes: Transformer, device: &Device) -> Self {
        let (width, heads, key_heads) = (sizes.width, sizes.heads(), key_heads(sizes));
        let (key_width, hidden) = (width / heads * key_heads, (8 * width / 3).next_multiple_of(64));
        Self {
            attention_norm: RmsNormConfig::new(width).init(device),
            query: projection(width, width, device),
            key: projection(width, key_width, device),
            value: projection(width, key_width, device),
            output: projection(width, width, device),
            mlp_norm: RmsNormConfig::new(width).init(device),
            swiglu: SwiGluConfig::new(width, hidden).init(device),
            down: projection(hidden, width, device),
            heads,
            key_heads,
        }
    }

    fn forward(
        &self,
        x: Tensor<3>,
        rotary: &RotaryEncoding,
        start: usize,
        cache: Option<&mut Cache>,
    ) -> Tensor<3> {
        let [batch, tokens, width] = x.dims();
        let head = width / self.heads;
        let split = |x: Tensor<3>, heads: usize| x.reshape([batch, tokens, heads, head]).swap_dims(1, 2);
        let normed = self.attention_norm.forward(x.clone());
        let q = rotary.apply(split(self.query.forward(normed.clone()), self.heads), start);
        let k = rotary.apply(split(self.key.forward(normed.clone()), self.key_heads), start);
        let v = split(self.value.forward(normed), self.key_heads);
        let (k, v) = match cache {
            Some(cache) => (cache.append(0, k, start), cache.append(1, v, start)),
            None => (k, v),
        };
        // Burn's attention wants as many heads of keys as of queries.
        let repeat = |x: Tensor<4>| {
            let length = x.dims()[2];
            let grouped = [batch, self.key_heads, self.heads / self.key_heads, length, head];
            x.unsqueeze_dim::<5>(2).expand(grouped).reshape([batch, self.heads, length, head])
        };
        let options = AttentionModuleOptions { is_causal: tokens > 1, ..Default::default() };
        let context = attention(q, repeat(k), repeat(v), None, None, options);
        let x = x + self.output.forward(context.swap_dims(1, 2).reshape([batch, tokens, width]));
        x.clone() + self.down.forward(self.swiglu.forward(self.mlp_norm.forward(x)))
    }
}

#[derive(Module, Debug)]
pub struct Llama {
    tokens: Embedding,
    layers: Vec<Layer>,
    rotary: RotaryEncoding,
    norm: RmsNorm,
    head: Linear,
}

impl Llama {
    /// For up to `capacity` positions.
    pub fn new(sizes: Transformer, capacity: usize, vocabulary: usize, device: &Device) -> Self {
        Self {
            tokens: table(vocabulary, sizes.width, device),
            layers: (0..sizes.layers).map(|_| Layer::new(sizes, device)).collect(),
            rotary: RotaryEncodingConfig::new(capacity, sizes.width / sizes.heads()).init(device),
            norm: RmsNormConfig::new(sizes.width).init(device),
            head: projection(sizes.width, vocabulary, device),
        }
    }

    /// `tokens` stand at `start`. In training there are no `caches`.
    pub fn forward(&self, tokens: Tensor<2, Int>, start: usize, caches: &mut [Cache]) -> Tensor<3> {
        let mut x = self.tokens.forward(tokens);
        for (index, layer) in self.layers.iter().enumerate() {
            x = layer.forward(x, &self.rotary, start, caches.get_mut(index));
        }
        self.head.forward(self.norm.forward(x))
    }
}
