//! The model, and its cache of keys and values.

use crate::Sizes;
use anyhow::{Context, Result};
use burn::{
    module::{Initializer, ParamGroup},
    nn::{
        Dropout, DropoutConfig, Embedding, EmbeddingConfig, LayerNorm, LayerNormConfig, Linear, LinearConfig,
        loss::CrossEntropyLossConfig,
    },
    prelude::*,
    tensor::{
        FloatDType,
        activation::gelu_approximate,
        module::{attention, linear},
        ops::AttentionModuleOptions,
    },
};
use burn_store::{FloatCastAdapter, ModuleSnapshot, SafetensorsStore};
use std::path::Path;

/// The checkpoint's names, and those of the fields here. Its matrices are `[inputs, outputs]`, as Burn's are.
const NAMES: [(&str, &str); 12] = [
    (r"^transformer\.", ""),
    (r"^wte\.", "words."),
    (r"^wpe\.", "positions."),
    (r"^h\.", "layers."),
    (r"^ln_f\.", "norm."),
    (r"\.ln_1\.", ".attention_norm."),
    (r"\.ln_2\.", ".mlp_norm."),
    (r"norm\.weight$", "norm.gamma"),
    (r"norm\.bias$", "norm.beta"),
    (r"\.attn\.c_attn\.", ".qkv."),
    (r"\.attn\.c_proj\.", ".output."),
    (r"\.mlp\.c_(fc|proj)\.", ".$1."),
];

/// The four matrices of each layer, which are what LoRA adapts and what is quantized.
pub fn projections() -> ParamGroup {
    ParamGroup::from_regex(r"^layers\.\d+\.(qkv|output|fc|proj)\.weight$").expect("the pattern is valid")
}

// ANCHOR: cache
/// The keys and values of the tokens so far.
pub struct Cache {
    /// Two for each layer: `[1, heads, capacity, head]`.
    layers: Vec<[Tensor<4>; 2]>,
    length: usize,
}

/// Writes `new` at `start`, and returns everything up to its end. Both happen in place.
fn append(all: &mut Tensor<4>, new: Tensor<4>, start: usize) -> Tensor<4> {
    let end = start + new.dims()[2];
    all.inplace(|all| all.slice_assign(s![.., .., start..end, ..], new));
    all.clone().slice(s![.., .., ..end, ..])
}
// ANCHOR_END: cache

impl Cache {
    /// With room for `capacity` tokens.
    pub fn new(sizes: Sizes, capacity: usize, device: &Device) -> Self {
        let empty = || Tensor::zeros([1, sizes.heads, capacity, sizes.width / sizes.heads], device);
        Self { layers: (0..sizes.layers).map(|_| [empty(), empty()]).collect(), length: 0 }
    }
}

#[derive(Module, Debug)]
struct Layer {
    attention_norm: LayerNorm,
    qkv: Linear,
    output: Linear,
    mlp_norm: LayerNorm,
    fc: Linear,
    proj: Linear,
    dropout: Dropout,
    heads: usize,
}

impl Layer {
    /// Queries, keys and values. The gradient of a slice has the size of the whole, so training slices the weight.
    fn project(&self, x: Tensor<3>, may_train: bool) -> [Tensor<3>; 3] {
        let width = x.dims()[2];
        let starts = [0, width, 2 * width];
        if may_train {
            let (weight, bias) = (self.qkv.weight.val(), self.qkv.bias.as_ref().map(|bias| bias.val()));
            starts.map(|start| {
                let bias = bias.clone().map(|bias| bias.narrow(0, start, width));
                linear(x.clone(), weight.clone().narrow(1, start, width), bias)
            })
        } else {
            let all = self.qkv.forward(x);
            starts.map(|start| all.clone().narrow(2, start, width))
        }
    }

    /// `cached` has this layer's keys and values, and the number of tokens in them.
    fn forward(&self, x: Tensor<3>, cached: Option<(&mut [Tensor<4>; 2], usize)>) -> Tensor<3> {
        let [batch, tokens, width] = x.dims();
        let [q, mut k, mut v] = self
            .project(self.attention_norm.forward(x.clone()), cached.is_none())
            .map(|part| part.reshape([batch, tokens, self.heads, width / self.heads]).swap_dims(1, 2));
        if let Some(([keys, values], start)) = cached {
            (k, v) = (append(keys, k, start), append(values, v, start));
        }
        let options = AttentionModuleOptions { is_causal: tokens > 1, ..Default::default() };
        let context = attention(q, k, v, None, None, options).swap_dims(1, 2).reshape([batch, tokens, width]);
        let x = x + self.dropout.forward(self.output.forward(context));
        let hidden = gelu_approximate(self.fc.forward(self.mlp_norm.forward(x.clone())));
        x + self.dropout.forward(self.proj.forward(hidden))
    }
}

/// GPT-2. Its table of words also turns the last layer's result into logits.
#[derive(Module, Debug)]
pub struct Gpt2 {
    words: Embedding,
    positions: Embedding,
    dropout: Dropout,
    layers: Vec<Layer>,
    norm: LayerNorm,
}

impl Gpt2 {
    /// With random weights. In training, `dropout` applies to the embeddings and to each residual branch.
    pub fn new(sizes: Sizes, dropout: f64, device: &Device) -> Self {
        let (width, hidden) = (sizes.width, sizes.hidden.unwrap_or(4 * sizes.width));
        let small = Initializer::Normal { mean: 0.0, std: 0.02 };
        let table = |rows| EmbeddingConfig::new(rows, width).with_initializer(small.clone()).init(device);
        let norm = || LayerNormConfig::new(width).with_epsilon(sizes.epsilon).init(device);
        let linear = |from, to| LinearConfig::new(from, to).init(device);
        let layer = |_| Layer {
            attention_norm: norm(),
            qkv: linear(width, 3 * width),
            output: linear(width, width),
            mlp_norm: norm(),
            fc: linear(width, hidden),
            proj: linear(hidden, width),
            dropout: DropoutConfig::new(dropout).init(),
            heads: sizes.heads,
        };
        Self {
            words: table(sizes.vocabulary),
            positions: table(sizes.positions),
            dropout: DropoutConfig::new(dropout).init(),
            layers: (0..sizes.layers).map(layer).collect(),
            norm: norm(),
        }
    }

    /// Takes the weights of a `model.safetensors`, in the device's float type.
    pub fn with_weights(mut self, path: &Path, device: &Device) -> Result<Self> {
        let cast = FloatCastAdapter::to(device.settings().float_dtype.into());
        let store = SafetensorsStore::from_file(path).with_from_adapter(cast);
        let mut store = NAMES.into_iter().fold(store, |store, (from, to)| store.with_key_remapping(from, to));
        self.load_from(&mut store).with_context(|| format!("cannot load {}", path.display()))?;
        Ok(self)
    }

    fn hidden(&self, tokens: Tensor<2, Int>, mut cache: Option<&mut Cache>) -> Tensor<3> {
        let start = cache.as_ref().map_or(0, |cache| cache.length);
        let positions = self.positions.weight.val().narrow(0, start, tokens.dims()[1]);
        let mut x = self.dropout.forward(self.words.forward(tokens) + positions.unsqueeze());
        for (index, layer) in self.layers.iter().enumerate() {
            x = layer.forward(x, cache.as_mut().map(|cache| (&mut cache.layers[index], start)));
        }
        x
    }

    fn logits(&self, hidden: Tensor<3>) -> Tensor<2> {
        let normed: Tensor<2> = self.norm.forward(hidden).flatten(0, 1);
        linear(normed, self.words.weight.val().transpose(), None).cast(FloatDType::F32)
    }

    /// A row of logits for each of `tokens`, which are `[batch, length]`.
    pub fn forward(&self, tokens: Tensor<2, Int>) -> Tensor<2> {
        self.logits(self.hidden(tokens, None))
    }

    /// The mean cross-entropy of `targets`, which are the tokens that follow `tokens`.
    pub fn loss(&self, tokens: Tensor<2, Int>, targets: Tensor<1, Int>) -> Tensor<1> {
        CrossEntropyLossConfig::new().init(&targets.device()).forward(self.forward(tokens), targets)
    }

    /// Adds `tokens` to the cache, and gives the logits of the next. Only the first call may have several.
    pub fn next(&self, tokens: &[u32], cache: &mut Cache) -> Tensor<1> {
        assert!(cache.length == 0 || tokens.len() == 1, "a prompt must come first");
        let ids: Vec<_> = tokens.iter().map(|&token| token as i32).collect();
        let ids = Tensor::<1, Int>::from_data(&ids[..], &self.norm.gamma.device()).unsqueeze();
        let hidden = self.hidden(ids, Some(cache));
        cache.length += tokens.len();
        self.logits(hidden.slice(s![.., -1])).flatten(0, 1)
    }
}
