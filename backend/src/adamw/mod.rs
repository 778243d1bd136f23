//! AdamW with its state in f32, as one operation for each parameter.

#[cfg(any(feature = "cuda", feature = "wgpu"))]
mod operation;
mod state;
mod update;

use burn::{
    grad_clipping::GradientClippingConfig,
    optim::{AdamWConfig, LearningRate, ModuleOptimizer, Optimizer},
    tensor::{DType, Device, Tensor},
};
use burn_dispatch::Dispatch;
use serde::Deserialize;
use state::{Held, State};
use update::Update;

/// Takes the place of `config.init()`, for models of any type and on any device.
///
/// In bf16, Burn's own AdamW loses small steps and all of its weight decay to rounding. This one keeps both moments in
/// f32, and master weights in f32 for 16-bit parameters. That takes 12 bytes for each weight, where Burn's takes 4. It
/// is also less work for the host: one operation for each parameter, where Burn's records 16.
///
/// Its state is saved and loaded as any optimizer's, and it also loads what Burn's AdamW has saved.
///
/// ```
/// use burn::optim::AdamWConfig;
///
/// let optimizer = burn_kerf::adamw(&AdamWConfig::new().with_weight_decay(0.1));
/// ```
pub fn adamw(config: &AdamWConfig) -> ModuleOptimizer {
    // The fields are private. JSON has no infinity, so the clipping comes from Burn's own optimizer.
    let fields = serde_json::to_value(config.clone().with_grad_clipping(None::<GradientClippingConfig>));
    let settings: AdamW =
        fields.and_then(serde_json::from_value).expect("AdamW's settings must be finite numbers");
    let optimizer = ModuleOptimizer::from(settings);
    match config.init().grad_clipping() {
        Some(clipping) => optimizer.with_grad_clipping(clipping.clone()),
        None => optimizer,
    }
}

#[derive(Clone, Deserialize)]
struct AdamW {
    beta_1: f32,
    beta_2: f32,
    epsilon: f32,
    weight_decay: f32,
    cautious_weight_decay: bool,
    amsgrad: bool,
}

impl Optimizer for AdamW {
    type State<const D: usize> = State<D>;

    fn step<const D: usize>(
        &self,
        rate: LearningRate,
        parameter: Tensor<D>,
        gradient: Tensor<D>,
        state: Option<State<D>>,
    ) -> (Tensor<D>, Option<State<D>>) {
        let dtype = parameter.dtype();
        let has_master = matches!(dtype, DType::F16 | DType::BF16);
        let wide = if has_master { DType::F32 } else { dtype };
        let device = parameter.device();
        let zeros = || Held::Tensor(Tensor::zeros(parameter.shape(), (&device, wide)));
        let State { time, moments, master, largest } = state.unwrap_or_else(|| State {
            time: 0,
            moments: [zeros(), zeros()],
            master: None,
            largest: None,
        });
        let master = has_master.then(|| master.unwrap_or_else(|| Held::Tensor(parameter.clone())));
        let largest = self.amsgrad.then(|| largest.unwrap_or_else(|| moments[1].clone()));
        let state = moments.into_iter().chain(master).chain(largest).map(|held| held.on(&device, wide));
        let inputs: Vec<_> =
            [parameter, Held::Tensor(gradient).on(&device, dtype)].into_iter().chain(state).collect();

        for input in &inputs[1..] {
            assert!(
                input.shape() == inputs[0].shape(),
                "AdamW has a gradient or a state of {:?} for a parameter of {:?}: give a parameter whose shape has changed a \
                 new id",
                input.dims(),
                inputs[0].dims()
            );
        }

        let time = time + 1;
        let average = |beta: f32| {
            let beta = f64::from(beta);
            [beta, 1.0 - beta, (1.0 - beta.powf(time as f64)).recip()]
        };
        let update = Update {
            averages: [self.beta_1, self.beta_2].map(average),
            epsilon: self.epsilon.into(),
            rate,
            decay: rate * f64::from(self.weight_decay),
            is_cautious: self.cautious_weight_decay,
        };
        #[cfg(any(feature = "cuda", feature = "wgpu"))]
        let recorded = operation::record(&update, inputs);
        #[cfg(not(any(feature = "cuda", feature = "wgpu")))]
        let recorded: Result<Vec<_>, _> = Err(inputs);
        let outputs = recorded.unwrap_or_else(|inputs: Vec<Tensor<D>>| {
            let outputs = update.compute::<Dispatch>(inputs.into_iter().map(Tensor::into_dispatch).collect());
            outputs.into_iter().map(Tensor::from_dispatch).collect()
        });

        let mut outputs = outputs.into_iter();
        let mut next = || outputs.next().expect("each input but the gradient has an output");
        let parameter = next();
        let mut held = || Held::Tensor(next());
        let (moments, master, largest) =
            ([held(), held()], has_master.then(&mut held), self.amsgrad.then(held));
        (parameter, Some(State { time, moments, master, largest }))
    }

    fn to_device<const D: usize>(state: State<D>, device: &Device) -> State<D> {
        let moved = |held: Held<D>| held.moved_to(device);
        let State { time, moments, master, largest } = state;
        State { time, moments: moments.map(moved), master: master.map(moved), largest: largest.map(moved) }
    }
}
