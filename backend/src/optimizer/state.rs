//! A parameter's state, and how it is saved. The names under `momentum` are those of Burn's optimizers.

use burn::{
    optim::{RecordState, StateSink, StateSource, join_path},
    tensor::{DType, Device, Tensor, TensorData},
};

/// The version of what is saved. Burn's own optimizers save none.
const FORMAT: usize = 1;
const FORMAT_KEY: &str = "kerf_format";
/// By their number.
const MOMENTS: [&[&str]; 3] = [&[], &["velocity"], &["moment_1", "moment_2"]];
const LARGEST: &str = "max_moment_2";
const MASTER: &str = "master";

#[derive(Clone)]
pub struct State<const D: usize> {
    /// The updates so far.
    pub time: usize,
    pub moments: Vec<Held<D>>,
    pub master: Option<Held<D>>,
    /// The largest second moment, under AMSGrad.
    pub largest: Option<Held<D>>,
}

/// What is loaded stays on the host until its parameter's device is known.
#[derive(Clone)]
#[expect(clippy::large_enum_variant, reason = "all but the first step have the large one")]
pub enum Held<const D: usize> {
    Tensor(Tensor<D>),
    Loaded(TensorData),
}

impl<const D: usize> Held<D> {
    pub fn on(self, device: &Device, dtype: DType) -> Tensor<D> {
        match self {
            Self::Tensor(tensor) if tensor.dtype() == dtype => tensor,
            Self::Tensor(tensor) => tensor.cast(dtype),
            Self::Loaded(data) => Tensor::from_data(data, (device, dtype)),
        }
    }

    pub fn moved_to(self, device: &Device) -> Self {
        if let Self::Tensor(tensor) = self { Self::Tensor(tensor.to_device(device)) } else { self }
    }

    fn to_data(&self) -> TensorData {
        match self {
            Self::Tensor(tensor) => tensor.to_data(),
            Self::Loaded(data) => data.clone(),
        }
    }
}

/// Burn's derived form would load each tensor in the device's default type, and so round it to 16 bits.
impl<const D: usize> RecordState for State<D> {
    fn state_flatten(&self, prefix: &str, out: &mut StateSink) {
        let momentum = join_path(prefix, "momentum");
        out.push_scalar(prefix, FORMAT_KEY, FORMAT.into());
        out.push_scalar(&momentum, "time", self.time.into());
        MOMENTS[self.moments.len()]
            .iter()
            .zip(&self.moments)
            .for_each(|(name, moment)| out.push_tensor(&momentum, name, moment.to_data()));
        self.largest.iter().for_each(|largest| out.push_tensor(&momentum, LARGEST, largest.to_data()));
        self.master.iter().for_each(|master| out.push_tensor(prefix, MASTER, master.to_data()));
    }

    fn state_unflatten(prefix: &str, source: &mut StateSource, _: &Device) -> Option<Self> {
        let momentum = join_path(prefix, "momentum");
        let mut number = |prefix: &str, name| {
            source.take_scalar(prefix, name).and_then(|scalar| usize::try_from(scalar).ok())
        };
        // With `None`, Burn would silently start this parameter afresh.
        let format = number(prefix, FORMAT_KEY).unwrap_or(FORMAT);
        assert!(
            format <= FORMAT,
            "this optimizer state has format {format}, and this Kerf reads up to {FORMAT}: upgrade burn-kerf"
        );
        let time = number(&momentum, "time").unwrap_or(0);
        let mut tensor = |prefix: &str, name: &str| source.take_tensor(prefix, name).map(Held::Loaded);
        let moments = MOMENTS.into_iter().flatten().filter_map(|name| tensor(&momentum, name)).collect();
        Some(Self { time, moments, largest: tensor(&momentum, LARGEST), master: tensor(prefix, MASTER) })
    }
}
