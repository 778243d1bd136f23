//! A pretrained ResNet-18, loaded through burn-store, against the logits that timm gives.

use crate::harness::{device, take_turn};
use burn::{
    nn::{
        BatchNorm, BatchNormConfig, Linear, LinearConfig, PaddingConfig2d,
        conv::{Conv2d, Conv2dConfig},
        pool::MaxPool2dConfig,
    },
    prelude::*,
    tensor::activation::relu,
};
use burn_store::{ModuleSnapshot, PyTorchToBurnAdapter, SafetensorsStore};
use hf_hub::HFClientSync;

/// Made by `scripts/resnet_logits.py`, which has the same image.
const LOGITS: &str = include_str!("../resnet18-logits.json");
const SIDE: usize = 224;

fn padding(each: usize) -> PaddingConfig2d {
    PaddingConfig2d::Explicit(each, each, each, each)
}

fn conv(channels: [usize; 2], kernel: usize, stride: usize, device: &Device) -> Conv2d {
    let config =
        Conv2dConfig::new(channels, [kernel; 2]).with_stride([stride; 2]).with_padding(padding(kernel / 2));
    config.with_bias(false).init(device)
}

#[derive(Module, Debug)]
struct Downsample {
    conv: Conv2d,
    bn: BatchNorm,
}

#[derive(Module, Debug)]
struct Block {
    conv1: Conv2d,
    bn1: BatchNorm,
    conv2: Conv2d,
    bn2: BatchNorm,
    downsample: Option<Downsample>,
}

impl Block {
    fn new(from: usize, to: usize, device: &Device) -> Self {
        let norm = || BatchNormConfig::new(to).init(device);
        Self {
            conv1: conv([from, to], 3, to / from, device),
            bn1: norm(),
            conv2: conv([to, to], 3, 1, device),
            bn2: norm(),
            downsample: (from != to).then(|| Downsample { conv: conv([from, to], 1, 2, device), bn: norm() }),
        }
    }

    fn forward(&self, x: Tensor<4>) -> Tensor<4> {
        let y = relu(self.bn1.forward(self.conv1.forward(x.clone())));
        let y = self.bn2.forward(self.conv2.forward(y));
        relu(y + self.downsample.iter().fold(x, |x, down| down.bn.forward(down.conv.forward(x))))
    }
}

#[derive(Module, Debug)]
struct ResNet {
    conv1: Conv2d,
    bn1: BatchNorm,
    layers: Vec<Vec<Block>>,
    fc: Linear,
}

impl ResNet {
    fn pretrained(device: &Device) -> Self {
        let layer = |[from, to]: [usize; 2]| vec![Block::new(from, to, device), Block::new(to, to, device)];
        let mut model = Self {
            conv1: conv([3, 64], 7, 2, device),
            bn1: BatchNormConfig::new(64).init(device),
            layers: [[64, 64], [64, 128], [128, 256], [256, 512]].map(layer).into(),
            fc: LinearConfig::new(512, 1000).init(device),
        };
        let repository = HFClientSync::new().unwrap().model("timm", "resnet18.a1_in1k");
        let weights = repository.download_file().filename("model.safetensors").send().unwrap();
        let store = SafetensorsStore::from_file(weights)
            .with_from_adapter(PyTorchToBurnAdapter)
            .with_key_remapping(r"downsample\.0", "downsample.conv")
            .with_key_remapping(r"downsample\.1", "downsample.bn");
        let rename = |store: SafetensorsStore, layer| {
            store.with_key_remapping(format!("^layer{}", layer + 1), format!("layers.{layer}"))
        };
        model.load_from(&mut (0..4).fold(store, rename)).unwrap();
        model
    }

    fn forward(&self, images: Tensor<4>) -> Tensor<2> {
        let pool = MaxPool2dConfig::new([3; 2]).with_strides([2; 2]).with_padding(padding(1)).init();
        let x = pool.forward(relu(self.bn1.forward(self.conv1.forward(images))));
        let x = self.layers.iter().flatten().fold(x, |x, block| block.forward(x));
        self.fc.forward(x.mean_dim(3).mean_dim(2).flatten(1, 3))
    }
}

#[test]
fn resnet_18_gives_the_logits_of_timm() {
    let _turn = take_turn();
    let pixel = |index: usize| {
        let [channel, row, column] = [index / (SIDE * SIDE), index / SIDE % SIDE, index % SIDE];
        ((row * row + column * column * (channel + 1)) / 37 % 64) as f32 / 16.0 - 2.0
    };
    let image = TensorData::new((0..3 * SIDE * SIDE).map(pixel).collect(), [1, 3, SIDE, SIDE]);
    let (model, before) = (ResNet::pretrained(&device()), burn_kerf::report());
    let logits = model.forward(Tensor::from_data(image, &device())).try_into_vec_as::<f32>().unwrap();

    let after = burn_kerf::report();
    assert_eq!(
        (after.convolutions - before.convolutions, after.other_fallbacks),
        (20, before.other_fallbacks)
    );
    let expected: Vec<f32> = serde_json::from_str(LOGITS).unwrap();
    assert_eq!(logits.len(), expected.len());
    for (class, (found, expected)) in logits.into_iter().zip(expected).enumerate() {
        assert!((found - expected).abs() < 1e-3, "class {class} has {found}, not {expected}");
    }
}
