//! What is timed of each model.

use super::{
    convnext::ConvNext,
    data::{ids, normal, padding_mask},
    gnn,
    gpt::{Gpt, encoder},
    llama::{Cache, Llama},
    mobile::MobileNet,
    moe::Moe,
    nano::Nano,
    ppo,
    resnet::{CLASSES, ResNet},
    seq2seq::{PAD, Seq2Seq},
    spec::{Images, Spec, Transformer},
    swin::Swin,
    t5::{self, T5},
    training::{Step, cross_entropy, training},
    unet::Unet,
    varlen,
    vit::Vit,
    whisper,
    yolo::Yolo,
};
use burn::{
    grad_clipping::GradientClippingConfig,
    nn::{
        Linear, LinearConfig, Lstm, LstmConfig,
        loss::{CrossEntropyLossConfig, MseLoss, Reduction},
        transformer::TransformerEncoderInput,
    },
    optim::{AdamConfig, AdamWConfig, SgdConfig, decay::WeightDecayConfig, momentum::MomentumConfig},
    prelude::*,
    tensor::{FloatDType, IndexingUpdateOp, activation::relu},
};
use clap::{Args, ValueEnum};

/// Decoding generates this many tokens after those in its cache, and then starts again.
const NEW_TOKENS: usize = 32;

/// Changes to a language model's training loop.
#[derive(Args, Clone, Copy)]
pub struct Additions {
    /// Train language models with Kerf's AdamW, and not Burn's.
    #[arg(long)]
    kerf_adamw: bool,
    /// Read their loss on each step.
    #[arg(long)]
    read_loss: Option<Moment>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Moment {
    BeforeBackward,
    AfterUpdate,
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
        Spec::Varlen { sizes, lengths } => {
            // The lengths are spread evenly over the upper half of the longest.
            let length = |number: usize| sizes.tokens - number * sizes.tokens / (2 * lengths);
            varlen::step(sizes, &Vec::from_iter((0..lengths).map(length)), autodiff)
        }
        Spec::Moe { sizes, experts } => {
            let x = normal([sizes.batch, sizes.tokens, sizes.width], autodiff);
            training(Moe::new(sizes, experts, autodiff), AdamWConfig::new().init(), 3e-4, move |model| {
                mean_square(model.forward(x.clone()))
            })
        }
        Spec::T5(sizes) => {
            let tokens = ids(sizes.batch * sizes.tokens, t5::VOCABULARY, 0, autodiff)
                .reshape([sizes.batch, sizes.tokens]);
            training(T5::new(sizes, autodiff), AdamWConfig::new().init(), 3e-4, move |model| {
                mean_square(model.forward(tokens.clone()))
            })
        }
        Spec::Swin(images) => classifier(Swin::new(images, autodiff), Swin::forward, images, autodiff),
        Spec::ConvNext(images) => {
            classifier(ConvNext::new(images, autodiff), ConvNext::forward, images, autodiff)
        }
        Spec::Gnn { nodes, edges, width } => gnn::step(nodes, edges, width, autodiff),
        Spec::Whisper(sizes, vocabulary) => whisper::step(sizes, vocabulary, device),
        Spec::Yolo(Images { batch, pixels, channels, .. }) => {
            let (model, images) = (Yolo::new(channels, device), normal([batch, 3, pixels, pixels], device));
            Box::new(move || model.forward(images.clone()).flatten(0, 2))
        }
        Spec::Ppo { environments, batch, width } => ppo::step(environments, batch, width, autodiff),
        Spec::Scatter { count, rows, width, distinct } => {
            let (indices, terms) = (ids(count, distinct, 0, device), normal([count, width], device));
            let table = normal([rows, width], device);
            Box::new(move || {
                let sums =
                    table.clone().select_assign(0, indices.clone(), terms.clone(), IndexingUpdateOp::Add);
                // The calls of one window would share their sort.
                sums.device().flush().expect("the device has failed");
                sums.flatten(0, 1)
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

fn language_model<M: Module + 'static>(
    model: M,
    forward: fn(&M, Tensor<2, Int>) -> Tensor<3>,
    additions: Additions,
    sizes: Transformer,
    vocabulary: usize,
    device: &Device,
) -> Step {
    let optimizer =
        if additions.kerf_adamw { burn_kerf::adamw(&AdamWConfig::new()) } else { AdamWConfig::new().init() };
    let [tokens, targets] = [0, 1].map(|salt| ids(sizes.batch * sizes.tokens, vocabulary, salt, device));
    let tokens = tokens.reshape([sizes.batch, sizes.tokens]);
    let read = move |loss: Tensor<1>, moment| {
        if additions.read_loss == Some(moment) {
            std::hint::black_box(loss.to_data());
        }
        loss
    };
    let mut train = training(model, optimizer, 3e-4, move |model| {
        read(
            cross_entropy(forward(model, tokens.clone()).flatten(0, 1), targets.clone()),
            Moment::BeforeBackward,
        )
    });
    Box::new(move || read(train(), Moment::AfterUpdate))
}

fn mean_square(x: Tensor<3>) -> Tensor<1> {
    x.cast(FloatDType::F32).square().mean()
}

fn classifier<M: Module + 'static>(
    model: M,
    forward: fn(&M, Tensor<4>) -> Tensor<2>,
    sizes: Images,
    device: &Device,
) -> Step {
    let (images, labels) =
        (normal([sizes.batch, 3, sizes.pixels, sizes.pixels], device), ids(sizes.batch, CLASSES, 1, device));
    training(model, AdamWConfig::new().with_weight_decay(0.05).init(), 3e-4, move |model| {
        cross_entropy(forward(model, images.clone()), labels.clone())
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
