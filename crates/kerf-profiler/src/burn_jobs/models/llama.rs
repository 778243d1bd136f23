//! Llama: RMS norm, rotary positions, grouped queries and SwiGLU, with a cache for decoding.

use super::{
    data::{ids, read},
    gpt::{projection, table},
    spec::Transformer,
    training::Step,
};
use burn::{
    nn::{
        Embedding, Linear, RmsNorm, RmsNormConfig, RotaryEncoding, RotaryEncodingConfig, SwiGlu, SwiGluConfig,
    },
    prelude::*,
    tensor::{Distribution, module::attention, ops::AttentionModuleOptions},
};
use burn_kerf::{Jit, KvCache};

/// Decoding generates this many tokens after those in its cache, and then starts again.
const NEW_TOKENS: usize = 32;

/// One for every four heads of queries, or for as many as divide them.
fn key_heads(sizes: Transformer) -> usize {
    let heads = sizes.heads();
    heads / (1..=4).rfind(|group| heads.is_multiple_of(*group)).expect("1 divides them")
}

/// One layer's keys and values, each `[batch, key heads, capacity, head]`.
pub struct Cache([Tensor<4>; 2]);

/// The tokens before the present ones.
pub enum Past<'a> {
    None,
    /// How many there are, and each layer's cache.
    Slices(usize, &'a mut [Cache]),
    Fixed(&'a mut KvCache),
}

impl Cache {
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

    fn forward(&self, x: Tensor<3>, rotary: &RotaryEncoding, past: &mut Past, number: usize) -> Tensor<3> {
        let [batch, tokens, width] = x.dims();
        let head = width / self.heads;
        let split = |x: Tensor<3>, heads: usize| x.reshape([batch, tokens, heads, head]).swap_dims(1, 2);
        let normed = self.attention_norm.forward(x.clone());
        let rotate = |x| match &*past {
            Past::None => rotary.apply(x, 0),
            Past::Slices(start, _) => rotary.apply(x, *start),
            Past::Fixed(cache) => cache.rotate(rotary, x),
        };
        let q = rotate(split(self.query.forward(normed.clone()), self.heads));
        let k = rotate(split(self.key.forward(normed.clone()), self.key_heads));
        let v = split(self.value.forward(normed), self.key_heads);
        // Burn's attention wants as many heads of keys as of queries.
        let repeat = |x: Tensor<4>| {
            let length = x.dims()[2];
            let grouped = [batch, self.key_heads, self.heads / self.key_heads, length, head];
            x.unsqueeze_dim::<5>(2).expand(grouped).reshape([batch, self.heads, length, head])
        };
        let options = AttentionModuleOptions { is_causal: tokens > 1, ..Default::default() };
        let attend = |q, k, v| attention(q, repeat(k), repeat(v), None, None, options);
        let context = match past {
            Past::None => attend(q, k, v),
            Past::Slices(start, caches) => {
                attend(q, caches[number].append(0, k, *start), caches[number].append(1, v, *start))
            }
            Past::Fixed(cache) => cache.attend(number, q, k, v),
        };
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

    pub fn forward(&self, tokens: Tensor<2, Int>, past: &mut Past) -> Tensor<3> {
        let mut x = self.tokens.forward(tokens);
        for (index, layer) in self.layers.iter().enumerate() {
            x = layer.forward(x, &self.rotary, past, index);
        }
        self.head.forward(self.norm.forward(x))
    }
}

/// Each step makes a token. With `is_fixed`, the cache is a `KvCache`, and otherwise it is sliced to each length.
pub fn decode(sizes: Transformer, vocabulary: usize, is_fixed: bool, device: &Device) -> Step {
    let capacity = sizes.tokens + NEW_TOKENS;
    let model = Jit::new(Llama::new(sizes, capacity, vocabulary, device));
    let shape = [sizes.batch, key_heads(sizes), capacity, sizes.width / sizes.heads()];
    let random = || Tensor::random(shape, Distribution::Normal(0.0, 1.0), device);
    let mut slices =
        Vec::from_iter((0..sizes.layers).filter(|_| !is_fixed).map(|_| Cache([random(), random()])));
    let mut fixed = is_fixed.then(|| KvCache::new(sizes.layers, shape, device));
    let mut tokens = ids(sizes.batch, vocabulary, 1, device).reshape([sizes.batch, 1]);
    let mut positions = (sizes.tokens..capacity).cycle();
    Box::new(move || {
        let (position, last) = (positions.next().expect("it cycles"), tokens.clone());
        let logits;
        ((logits, tokens), fixed) = match fixed.take() {
            None => (next(&model, last, &mut Past::Slices(position, &mut slices)), None),
            Some(mut cache) => {
                cache.seek(position..position + 1);
                model.call((last, cache), |model, (last, mut cache)| {
                    (next(model, last, &mut Past::Fixed(&mut cache)), Some(cache))
                })
            }
        };
        // The host reads every token, as it must to print it or to stop.
        read(&tokens);
        logits
    })
}

/// The logits that follow `last`, and the likeliest tokens.
fn next(model: &Llama, last: Tensor<2, Int>, past: &mut Past) -> (Tensor<1>, Tensor<2, Int>) {
    let logits = model.forward(last, past);
    (logits.clone().flatten(0, 2), logits.argmax(2).squeeze_dim(2))
}
