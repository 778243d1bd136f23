//! What is timed of each model.

use super::{
    gpt::{Gpt, encoder},
    llama::{Cache, Llama},
    mobile::MobileNet,
    nano::Nano,
    resnet::{CLASSES, ResNet},
    seq2seq::{PAD, Seq2Seq},
    spec::{Spec, Transformer},
    unet::Unet,
    vit::Vit,
};
use burn::{
    grad_clipping::GradientClippingConfig,
    nn::{
        Linear, LinearConfig, Lstm, LstmConfig,
        loss::{CrossEntropyLossConfig, MseLoss, Reduction},
        transformer::TransformerEncoderInput,
    },
    optim::{
        AdamConfig, AdamWConfig, GradientsParams, ModuleOptimizer, SgdConfig, decay::WeightDecayConfig,
        momentum::MomentumConfig,
    },
    prelude::*,
    tensor::{Distribution, FloatDType, activation::relu},
};
use clap::Args;

/// Decoding generates this many tokens after those in its cache, and then starts again.
const NEW_TOKENS: usize = 32;

/// One step. It returns its loss if it trains, and otherwise its result, which Burn would skip if nothing held it.
pub type Step = Box<dyn FnMut() -> Tensor<1>>;

/// What a language model's training takes of Kerf besides `install`.
#[derive(Args, Clone, Copy)]
pub struct Additions {
    /// Train language models with Kerf's AdamW, and not Burn's.
    #[arg(long)]
    kerf_adamw: bool,
    /// Make their parameters before the first step.
    #[arg(long)]
    materialize: bool,
}

pub fn step(spec: Spec, additions: Additions, device: &Device) -> Step {
    device.seed(1);
    let autodiff = &device.clone().autodiff();
    match spec {
        Spec::Gpt(sizes, vocabulary) => language_model(
            Gpt::new(sizes, vocabulary, autodiff),
            Gpt::forward,
            additions,
            sizes,
            vocabulary,
            autodiff,
        ),
        Spec::Llama(sizes, vocabulary) => {
            let model = Llama::new(sizes, sizes.tokens, vocabulary, autodiff);
            language_model(
                model,
                |model, tokens| model.forward(tokens, 0, &mut []),
                additions,
                sizes,
                vocabulary,
                autodiff,
            )
        }
        Spec::Decode(sizes, vocabulary) => decode(sizes, vocabulary, device),
        Spec::Bert(sizes) => {
            let (model, mask) = (encoder(sizes).init(device), padding_mask(sizes, device));
            let x = normal([sizes.batch, sizes.tokens, sizes.width], device);
            Box::new(move || {
                model.forward(TransformerEncoderInput::new(x.clone()).mask_pad(mask.clone())).flatten(0, 2)
            })
        }
        Spec::ResNet { batch, pixels, blocks, channels } => {
            let (images, labels) =
                (normal([batch, 3, pixels, pixels], autodiff), ids(batch, CLASSES, 1, autodiff));
            training(ResNet::new(blocks, channels, autodiff), sgd().init(), 1e-2, move |model| {
                cross_entropy(model.forward(images.clone()), labels.clone())
            })
        }
        Spec::Mobile { batch, pixels, stages } => {
            let (images, labels) =
                (normal([batch, 3, pixels, pixels], autodiff), ids(batch, CLASSES, 1, autodiff));
            let optimizer = sgd().with_weight_decay(Some(WeightDecayConfig::new(4e-5))).init();
            training(MobileNet::new(stages, autodiff), optimizer, 1e-2, move |model| {
                cross_entropy(model.forward(images.clone()), labels.clone())
            })
        }
        Spec::Nano(sizes, vocabulary) => nano(sizes, vocabulary, autodiff),
        Spec::Seq2Seq { sizes, target_tokens, vocabulary } => {
            seq2seq(sizes, target_tokens, vocabulary, autodiff)
        }
        Spec::Vit { sizes, pixels } => vit(sizes, pixels, autodiff),
        Spec::Unet { batch, pixels, channels } => unet([batch, 3, pixels, pixels], channels, autodiff),
        Spec::Mlp { batch, width, layers } => {
            let [x, y] = [(); 2].map(|()| normal([batch, width], autodiff));
            let model: Vec<_> = (0..layers).map(|_| LinearConfig::new(width, width).init(autodiff)).collect();
            training(model, AdamConfig::new().init(), 1e-3, move |model: &Vec<Linear>| {
                let hidden = model[..layers - 1].iter().fold(x.clone(), |x, layer| relu(layer.forward(x)));
                MseLoss::new().forward(model[layers - 1].forward(hidden), y.clone(), Reduction::Mean)
            })
        }
        Spec::Lstm { batch, tokens, width } => {
            let [x, y] = [(); 2].map(|()| normal([batch, tokens, width], autodiff));
            let model = LstmConfig::new(width, width, true).init(autodiff);
            training(model, AdamConfig::new().init(), 1e-3, move |model: &Lstm| {
                MseLoss::new().forward(model.forward(x.clone(), None).0, y.clone(), Reduction::Mean)
            })
        }
    }
}

/// Steps on one batch.
fn training<M: Module + 'static>(
    model: M,
    mut optimizer: ModuleOptimizer,
    rate: f64,
    loss: impl Fn(&M) -> Tensor<1> + 'static,
) -> Step {
    let mut model = Some(model);
    Box::new(move || {
        let current = model.take().expect("each step puts the model back");
        let loss = loss(&current);
        let gradients = GradientsParams::from_grads(loss.backward(), &current);
        model = Some(optimizer.step(rate, current, gradients));
        loss.inner()
    })
}

fn language_model<M: Module + 'static>(
    model: M,
    forward: fn(&M, Tensor<2, Int>) -> Tensor<3>,
    additions: Additions,
    sizes: Transformer,
    vocabulary: usize,
    device: &Device,
) -> Step {
    if additions.materialize {
        burn_kerf::materialize(&model);
    }
    let optimizer =
        if additions.kerf_adamw { burn_kerf::adamw(&AdamWConfig::new()) } else { AdamWConfig::new().init() };
    let [tokens, targets] = [0, 1].map(|salt| ids(sizes.batch * sizes.tokens, vocabulary, salt, device));
    let tokens = tokens.reshape([sizes.batch, sizes.tokens]);
    training(model, optimizer, 3e-4, move |model| {
        cross_entropy(forward(model, tokens.clone()).flatten(0, 1), targets.clone())
    })
}

fn sgd() -> SgdConfig {
    SgdConfig::new().with_momentum(Some(MomentumConfig::new().with_dampening(0.0)))
}

fn nano(sizes: Transformer, vocabulary: usize, device: &Device) -> Step {
    let shape = [sizes.batch, sizes.tokens];
    let [tokens, targets] =
        [0, 1].map(|salt| ids(sizes.batch * sizes.tokens, vocabulary, salt, device).reshape(shape));
    let optimizer = AdamWConfig::new()
        .with_beta_2(0.95)
        .with_weight_decay(0.1)
        .with_grad_clipping(Some(GradientClippingConfig::Norm(1.0)));
    training(Nano::new(sizes, vocabulary, device), optimizer.init(), 3e-4, move |model| {
        model.loss(tokens.clone(), targets.clone())
    })
}

fn seq2seq(sizes: Transformer, target_tokens: usize, vocabulary: usize, device: &Device) -> Step {
    let [source, target] = [(sizes.tokens, 0), (target_tokens + 1, 1)].map(|(tokens, salt)| {
        let words =
            ids(sizes.batch * tokens, vocabulary - 1, salt, device).reshape([sizes.batch, tokens]) + 1;
        words.mask_fill(padding_mask(Transformer { tokens, ..sizes }, device), PAD as i64)
    });
    let model =
        Seq2Seq::new(Transformer { tokens: sizes.tokens.max(target_tokens), ..sizes }, vocabulary, device);
    training(model, AdamConfig::new().with_beta_2(0.98).init(), 3e-4, move |model| {
        model.loss(source.clone(), target.clone())
    })
}

fn vit(sizes: Transformer, pixels: usize, device: &Device) -> Step {
    let (images, labels) =
        (normal([sizes.batch, 3, pixels, pixels], device), ids(sizes.batch, CLASSES, 1, device));
    // The logits stay in the device's type, because Burn makes the smoothed targets in it.
    let criterion = CrossEntropyLossConfig::new().with_smoothing(Some(0.1)).init(device);
    training(Vit::new(sizes, device), AdamWConfig::new().with_weight_decay(0.05).init(), 3e-4, move |model| {
        criterion.forward(model.forward(images.clone()), labels.clone())
    })
}

fn unet(images: [usize; 4], channels: usize, device: &Device) -> Step {
    let (noise, time) = (normal(images, device), normal([images[0], channels], device));
    let noisy = normal(images, device) * 0.6 + noise.clone() * 0.8;
    training(Unet::new(channels, device), AdamWConfig::new().init(), 2e-4, move |model| {
        MseLoss::new().forward(model.forward(noisy.clone(), time.clone()), noise.clone(), Reduction::Mean)
    })
}

fn decode(sizes: Transformer, vocabulary: usize, device: &Device) -> Step {
    let capacity = sizes.tokens + NEW_TOKENS;
    let model = Llama::new(sizes, capacity, vocabulary, device);
    let mut caches: Vec<_> = (0..sizes.layers).map(|_| Cache::random(sizes, capacity, device)).collect();
    let mut tokens = ids(sizes.batch, vocabulary, 1, device).reshape([sizes.batch, 1]);
    let mut positions = (sizes.tokens..capacity).cycle();
    Box::new(move || {
        let logits = model.forward(tokens.clone(), positions.next().expect("it cycles"), &mut caches);
        tokens = logits.clone().argmax(2).reshape([sizes.batch, 1]);
        // The host reads every token, as it must to print it or to stop.
        std::hint::black_box(tokens.to_data());
        logits.flatten(0, 2)
    })
}

fn normal<const D: usize>(shape: [usize; D], device: &Device) -> Tensor<D> {
    Tensor::random(shape, Distribution::Normal(0.0, 1.0), device)
}

/// `count` scattered numbers below `limit`, the same as the twins'.
fn ids(count: usize, limit: usize, salt: usize, device: &Device) -> Tensor<1, Int> {
    let values: Vec<_> =
        (salt..salt + count).map(|index| (((index * 2_654_435_761) >> 7) % limit) as i32).collect();
    Tensor::from_data(&values[..], device)
}

/// In f32, as language models do it.
fn cross_entropy(logits: Tensor<2>, targets: Tensor<1, Int>) -> Tensor<1> {
    CrossEntropyLossConfig::new().init(&logits.device()).forward(logits.cast(FloatDType::F32), targets)
}

/// From no padding in the first row to nearly half in the last.
fn padding_mask(Transformer { batch, tokens, .. }: Transformer, device: &Device) -> Tensor<2, Bool> {
    let is_padding = |index: usize| index % tokens >= tokens - index / tokens * tokens / (2 * batch);
    Tensor::from_data(TensorData::new((0..batch * tokens).map(is_padding).collect(), [batch, tokens]), device)
}
