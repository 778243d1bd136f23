//! Fine-tuning BERT as a classifier, on padded batches whose length changes. The host reads the loss on each step.

use super::{
    data::{ids, padding_mask, read},
    gpt::{encoder, table},
    spec::Transformer,
    training::{Step, backward, cross_entropy, training},
};
use burn::{
    nn::{
        Dropout, DropoutConfig, Embedding, LayerNorm, LayerNormConfig, Linear, LinearConfig,
        transformer::{TransformerEncoder, TransformerEncoderInput},
    },
    optim::ModuleOptimizer,
    prelude::*,
};

const VOCABULARY: usize = 30_522;

#[derive(Module, Debug)]
struct Classifier {
    words: Embedding,
    positions: Embedding,
    segments: Embedding,
    norm: LayerNorm,
    dropout: Dropout,
    encoder: TransformerEncoder,
    pooler: Linear,
    head: Linear,
}

impl Classifier {
    fn new(sizes: Transformer, device: &Device) -> Self {
        let width = sizes.width;
        Self {
            words: table(VOCABULARY, width, device),
            positions: table(sizes.tokens, width, device),
            segments: table(2, width, device),
            norm: LayerNormConfig::new(width).init(device),
            dropout: DropoutConfig::new(0.1).init(),
            encoder: encoder(sizes).init(device),
            pooler: LinearConfig::new(width, width).init(device),
            head: LinearConfig::new(width, 2).init(device),
        }
    }

    fn forward(&self, words: Tensor<2, Int>) -> Tensor<2> {
        let [batch, tokens] = words.dims();
        let positions =
            Tensor::arange(0..tokens as i64, &words.device()).unsqueeze::<2>().repeat_dim(0, batch);
        let (is_padding, segments) = (words.clone().equal_scalar(0), words.zeros_like());
        let x =
            self.words.forward(words) + self.positions.forward(positions) + self.segments.forward(segments);
        let x = self.dropout.forward(self.norm.forward(x));
        let x = self.encoder.forward(TransformerEncoderInput::new(x).mask_pad(is_padding));
        self.head.forward(
            self.dropout.forward(self.pooler.forward(x.slice(s![.., 0..1]).squeeze_dim::<2>(1)).tanh()),
        )
    }
}

/// The batches take `lengths` in turn.
pub fn step(sizes: Transformer, lengths: &[usize], optimizer: ModuleOptimizer, device: &Device) -> Step {
    let batch = |(number, &tokens): (usize, &usize)| {
        let words =
            ids(sizes.batch * tokens, VOCABULARY - 1, number, device).reshape([sizes.batch, tokens]) + 1;
        words.mask_fill(padding_mask(Transformer { tokens, ..sizes }, device), 0)
    };
    let (mut batches, labels) = (
        Vec::from_iter(lengths.iter().enumerate().map(batch)).into_iter().cycle(),
        ids(sizes.batch, 2, 1, device),
    );
    let next = move |_: &_| (batches.next().expect("it cycles"), labels.clone());
    let mut train =
        training(Classifier::new(sizes, device), optimizer, 2e-5, next, |model, (words, labels)| {
            backward(model, cross_entropy(model.forward(words), labels))
        });
    Box::new(move || {
        let loss = train();
        read(&loss);
        loss
    })
}
