//! A parameter's state, and how it is saved. The names under `momentum` are those of Burn's optimizers.

use super::update::{unstack, wide};
use burn::{
    optim::{RecordState, StateSink, StateSource, join_path},
    tensor::{Device, Tensor, TensorData},
};
use burn_dispatch::{Dispatch, DispatchTensor};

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
    pub held: Held<D>,
}

#[derive(Clone)]
#[expect(clippy::large_enum_variant, reason = "the large one is the usual one")]
pub enum Held<const D: usize> {
    /// All its parts in one tensor, if it has any.
    Stacked(Layout, Option<DispatchTensor>),
    /// What is loaded stays on the host until its parameter's device is known.
    Loaded(Box<Parts<D>>),
}

/// The parts that a state has, in their order.
#[derive(Clone, Copy, PartialEq)]
pub struct Layout {
    pub moments: usize,
    pub has_master: bool,
    /// The largest second moment, under AMSGrad.
    pub has_largest: bool,
}

#[derive(Clone)]
pub struct Parts<const D: usize> {
    moments: Vec<Part<D>>,
    master: Option<Part<D>>,
    largest: Option<Part<D>>,
}

#[derive(Clone)]
enum Part<const D: usize> {
    Tensor(Box<Tensor<D>>),
    Loaded(TensorData),
}

impl<const D: usize> State<D> {
    pub fn into_parts(self) -> Parts<D> {
        match self.held {
            Held::Loaded(parts) => *parts,
            Held::Stacked(layout, stack) => {
                let parts = stack.into_iter().flat_map(unstack::<Dispatch>);
                let mut parts = parts.map(|part| Part::Tensor(Tensor::from_dispatch(part).into()));
                let moments = parts.by_ref().take(layout.moments).collect();
                Parts {
                    moments,
                    master: layout.has_master.then(|| parts.next()).flatten(),
                    largest: parts.next(),
                }
            }
        }
    }
}

impl<const D: usize> Parts<D> {
    pub fn zeros(moments: usize, parameter: &Tensor<D>) -> Self {
        let zeros = |_| Tensor::zeros(parameter.shape(), (&parameter.device(), wide(parameter.dtype())));
        Self {
            moments: (0..moments).map(zeros).map(Box::new).map(Part::Tensor).collect(),
            master: None,
            largest: None,
        }
    }

    /// The parts of `layout` for `parameter`. Those that are missing get their first values.
    pub fn on(self, layout: Layout, parameter: &Tensor<D>) -> Vec<Tensor<D>> {
        let (Self { moments, master, largest }, dtype) = (self, wide(parameter.dtype()));
        assert!(
            moments.len() == layout.moments,
            "this optimizer keeps {} moments for a parameter, and the state that was loaded has {}: it is another's",
            layout.moments,
            moments.len()
        );
        let master =
            layout.has_master.then(|| master.unwrap_or_else(|| Part::Tensor(parameter.clone().into())));
        let largest = layout.has_largest.then(|| largest.unwrap_or_else(|| moments[1].clone()));
        let tensor = |part| match part {
            Part::Tensor(tensor) => tensor.cast(dtype),
            Part::Loaded(data) => Tensor::from_data(data, (&parameter.device(), dtype)),
        };
        moments.into_iter().chain(master).chain(largest).map(tensor).collect()
    }
}

impl<const D: usize> Part<D> {
    fn into_data(self) -> TensorData {
        match self {
            Self::Tensor(tensor) => tensor.into_data(),
            Self::Loaded(data) => data,
        }
    }
}

/// Burn's derived form would load each tensor in the device's default type, and so round it to 16 bits.
impl<const D: usize> RecordState for State<D> {
    fn state_flatten(&self, prefix: &str, out: &mut StateSink) {
        let momentum = join_path(prefix, "momentum");
        out.push_scalar(prefix, FORMAT_KEY, FORMAT.into());
        out.push_scalar(&momentum, "time", self.time.into());
        let Parts { moments, master, largest } = self.clone().into_parts();
        let named = MOMENTS[moments.len()]
            .iter()
            .copied()
            .zip(moments)
            .chain(largest.map(|largest| (LARGEST, largest)));
        named.for_each(|(name, part)| out.push_tensor(&momentum, name, part.into_data()));
        master.into_iter().for_each(|master| out.push_tensor(prefix, MASTER, master.into_data()));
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
        let mut tensor = |prefix: &str, name: &str| source.take_tensor(prefix, name).map(Part::Loaded);
        let moments = MOMENTS.into_iter().flatten().filter_map(|name| tensor(&momentum, name)).collect();
        let parts = Parts { moments, largest: tensor(&momentum, LARGEST), master: tensor(prefix, MASTER) };
        Some(Self { time, held: Held::Loaded(parts.into()) })
    }
}
