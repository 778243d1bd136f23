//! A transformer whose layers send each token to two of their experts. The host reads the choices, and lists each expert's tokens.

use super::{gpt::projection, spec::Transformer};
use burn::{
    nn::{
        LayerNorm, LayerNormConfig, Linear,
        attention::{MhaInput, MultiHeadAttention, MultiHeadAttentionConfig},
    },
    prelude::*,
    tensor::{
        IndexingUpdateOp,
        activation::{gelu, softmax},
    },
};

const CHOSEN: usize = 2;

#[derive(Module, Debug)]
struct Layer {
    attention_norm: LayerNorm,
    attention: MultiHeadAttention,
    norm: LayerNorm,
    router: Linear,
    experts: Vec<(Linear, Linear)>,
}

impl Layer {
    fn mix(&self, x: Tensor<2>) -> Tensor<2> {
        let (scores, chosen) = self.router.forward(x.clone()).topk_with_indices(CHOSEN, 1);
        let (weights, device) = (softmax(scores, 1).reshape([-1, 1]), x.device());
        let chosen = Vec::from_iter(chosen.into_data().iter::<i32>());
        self.experts.iter().enumerate().fold(x.zeros_like(), |sum, (expert, (up, down))| {
            let slots = Vec::from_iter(
                (0..chosen.len() as i32).filter(|&slot| chosen[slot as usize] == expert as i32),
            );
            if slots.is_empty() {
                return sum;
            }
            let slots = Tensor::<1, Int>::from_data(&slots[..], &device);
            let tokens = slots.clone() / CHOSEN as i64;
            let y = down.forward(gelu(up.forward(x.clone().select(0, tokens.clone()))));
            sum.select_assign(0, tokens, y * weights.clone().select(0, slots), IndexingUpdateOp::Add)
        })
    }
}

#[derive(Module, Debug)]
pub struct Moe {
    layers: Vec<Layer>,
}

impl Moe {
    pub fn new(sizes: Transformer, experts: usize, device: &Device) -> Self {
        let width = sizes.width;
        let layer = |_| Layer {
            attention_norm: LayerNormConfig::new(width).init(device),
            attention: MultiHeadAttentionConfig::new(width, sizes.heads()).with_dropout(0.0).init(device),
            norm: LayerNormConfig::new(width).init(device),
            router: projection(width, experts, device),
            experts: (0..experts)
                .map(|_| (projection(width, 4 * width, device), projection(4 * width, width, device)))
                .collect(),
        };
        Self { layers: (0..sizes.layers).map(layer).collect() }
    }

    pub fn forward(&self, x: Tensor<3>) -> Tensor<3> {
        self.layers.iter().fold(x, |x, layer| {
            let x =
                layer.attention.forward(MhaInput::self_attn(layer.attention_norm.forward(x.clone()))).context
                    + x;
            layer.mix(layer.norm.forward(x.clone()).flatten(0, 1)).reshape(x.dims()) + x
        })
    }
}
