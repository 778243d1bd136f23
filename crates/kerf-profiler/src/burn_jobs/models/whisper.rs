//! Whisper: an encoder of sound, and then greedy tokens from a decoder whose cache grows by `cat`.

use super::{
    data::{ids, normal, read},
    gpt::{SMALL, table},
    spec::Transformer,
    training::Step,
};
use burn::{
    module::Param,
    nn::{
        Embedding, LayerNorm, LayerNormConfig, Linear, LinearConfig, PaddingConfig1d,
        conv::{Conv1d, Conv1dConfig},
    },
    prelude::*,
    tensor::activation::{gelu, softmax},
};
use burn_kerf::{Jit, Traced};

const MELS: usize = 80;
const NEW_TOKENS: usize = 24;

/// Keys and values, each `[batch, heads, tokens, head]`.
type Memory = [Tensor<4>; 2];

#[derive(Module, Debug)]
struct Attention {
    norm: LayerNorm,
    query: Linear,
    /// Of keys and of values.
    memory: [Linear; 2],
    output: Linear,
    heads: usize,
}

impl Attention {
    fn new(sizes: Transformer, device: &Device) -> Self {
        let linear = || LinearConfig::new(sizes.width, sizes.width).init(device);
        let norm = LayerNormConfig::new(sizes.width).init(device);
        Self { norm, query: linear(), memory: [linear(), linear()], output: linear(), heads: sizes.heads() }
    }

    fn split(&self, x: Tensor<3>) -> Tensor<4> {
        let [batch, tokens, width] = x.dims();
        x.reshape([batch, tokens, self.heads, width / self.heads]).swap_dims(1, 2)
    }

    fn remember(&self, x: &Tensor<3>) -> Memory {
        self.memory.each_ref().map(|linear| self.split(linear.forward(x.clone())))
    }

    /// `memory` gets the normed input.
    fn forward(&self, x: Tensor<3>, memory: impl FnOnce(&Tensor<3>) -> Memory) -> Tensor<3> {
        let normed = self.norm.forward(x.clone());
        let [keys, values] = memory(&normed);
        let scale = (keys.dims()[3] as f64).sqrt();
        let weights = softmax(self.split(self.query.forward(normed)).matmul(keys.transpose()) / scale, 3);
        self.output.forward(weights.matmul(values).swap_dims(1, 2).reshape(x.dims())) + x
    }
}

#[derive(Module, Debug)]
struct Layer {
    own: Attention,
    /// Only the decoder's layers attend to the sound.
    cross: Option<Attention>,
    norm: LayerNorm,
    up: Linear,
    down: Linear,
}

impl Layer {
    fn mlp(&self, x: Tensor<3>) -> Tensor<3> {
        self.down.forward(gelu(self.up.forward(self.norm.forward(x.clone())))) + x
    }
}

#[derive(Module, Debug)]
struct Whisper {
    convolutions: [Conv1d; 2],
    frames: Param<Tensor<3>>,
    encoder: Vec<Layer>,
    encoder_norm: LayerNorm,
    tokens: Embedding,
    positions: Param<Tensor<3>>,
    decoder: Vec<Layer>,
    decoder_norm: LayerNorm,
}

impl Whisper {
    fn new(sizes: Transformer, vocabulary: usize, device: &Device) -> Self {
        let (width, norm) = (sizes.width, || LayerNormConfig::new(sizes.width).init(device));
        let layer = |has_cross: bool| Layer {
            own: Attention::new(sizes, device),
            cross: has_cross.then(|| Attention::new(sizes, device)),
            norm: norm(),
            up: LinearConfig::new(width, 4 * width).init(device),
            down: LinearConfig::new(4 * width, width).init(device),
        };
        let convolution = |(from, stride)| {
            Conv1dConfig::new(from, width, 3)
                .with_stride(stride)
                .with_padding(PaddingConfig1d::Explicit(1, 1))
                .init(device)
        };
        Self {
            convolutions: [(MELS, 1), (width, 2)].map(convolution),
            frames: SMALL.init([1, sizes.tokens.div_ceil(2), width], device),
            encoder: (0..sizes.layers).map(|_| layer(false)).collect(),
            encoder_norm: norm(),
            tokens: table(vocabulary, width, device),
            positions: SMALL.init([1, NEW_TOKENS, width], device),
            decoder: (0..sizes.layers).map(|_| layer(true)).collect(),
            decoder_norm: norm(),
        }
    }

    fn encode(&self, sound: Tensor<3>) -> Tensor<3> {
        let x = self.convolutions.iter().fold(sound, |x, conv| gelu(conv.forward(x))).transpose()
            + self.frames.val();
        let x = self
            .encoder
            .iter()
            .fold(x, |x, layer| layer.mlp(layer.own.forward(x, |x| layer.own.remember(x))));
        self.encoder_norm.forward(x)
    }

    /// What each layer of the decoder attends to.
    fn listen(&self, sound: Tensor<3>) -> Vec<Memory> {
        let heard = self.encode(sound);
        self.decoder.iter().flat_map(|layer| &layer.cross).map(|cross| cross.remember(&heard)).collect()
    }

    /// Returns the logits too.
    fn decode(&self, (mut text, sounds): (Text, Vec<Memory>)) -> (Text, Tensor<3>) {
        let mut x = self.tokens.forward(text.token) + self.positions.val().narrow(1, text.position, 1);
        for ((layer, cache), sound) in self.decoder.iter().zip(&mut text.caches).zip(sounds) {
            let cross = layer.cross.as_ref().expect("the decoder's layers have it");
            x = layer.own.forward(x, |x| {
                let all = appended(cache.take(), layer.own.remember(x));
                cache.insert(all).clone()
            });
            x = layer.mlp(cross.forward(x, |_| sound));
        }
        let logits = self.decoder_norm.forward(x).matmul(self.tokens.weight.val().transpose().unsqueeze());
        (Text { token: logits.clone().argmax(2).squeeze_dim(2), position: text.position + 1, ..text }, logits)
    }
}

/// The last token, and what the decoder remembers of those before it. Each position has its own trace.
#[derive(Traced)]
struct Text {
    token: Tensor<2, Int>,
    position: usize,
    caches: Vec<Option<Memory>>,
}

/// Returns the last logits.
fn transcribe(model: &Jit<Whisper>, sound: Tensor<3>, token: Tensor<2, Int>) -> Tensor<3> {
    let sounds = model.call(sound, Whisper::listen);
    let first = Text { token, position: 0, caches: vec![None; sounds.len()] };
    let next = |(text, _), _| {
        let (text, logits) = model.call((text, sounds.clone()), Whisper::decode);
        // The host reads every token, as it must to stop at the last.
        read(&text.token);
        (text, Some(logits))
    };
    (0..NEW_TOKENS).fold((first, None), next).1.expect("there is a token")
}

fn appended(cache: Option<Memory>, [key, value]: Memory) -> Memory {
    match cache {
        Some([keys, values]) => [Tensor::cat(vec![keys, key], 2), Tensor::cat(vec![values, value], 2)],
        None => [key, value],
    }
}

pub fn step(sizes: Transformer, vocabulary: usize, device: &Device) -> Step {
    let (model, sound) = (
        Jit::new(Whisper::new(sizes, vocabulary, device)),
        normal([sizes.batch, MELS, sizes.tokens], device),
    );
    let first = ids(sizes.batch, vocabulary, 1, device).unsqueeze_dim::<2>(1);
    Box::new(move || transcribe(&model, sound.clone(), first.clone()).flatten(0, 2))
}
