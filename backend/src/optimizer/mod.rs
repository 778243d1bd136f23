//! Optimizers with their state in f32, as one operation for each parameter.

#[cfg(any(feature = "cuda", feature = "wgpu"))]
mod operation;
mod settings;
mod state;
mod update;

pub use settings::{Optimizer, adam, adamw, sgd};

use burn::{
    optim::LearningRate,
    tensor::{Device, Tensor},
};
use burn_dispatch::Dispatch;
use state::{Held, State};
use update::wide;

impl burn::optim::Optimizer for Optimizer {
    type State<const D: usize> = State<D>;

    fn step<const D: usize>(
        &self,
        rate: LearningRate,
        parameter: Tensor<D>,
        gradient: Tensor<D>,
        state: Option<State<D>>,
    ) -> (Tensor<D>, Option<State<D>>) {
        let (dtype, device, count) = (parameter.dtype(), parameter.device(), self.rule.moments());
        let (has_master, is_first) = (wide(dtype) != dtype, state.is_none());
        let zeros = |_| Held::Tensor(Tensor::zeros(parameter.shape(), (&device, wide(dtype))));
        let State { time, moments, master, largest } = state.unwrap_or_else(|| State {
            time: 0,
            moments: (0..count).map(zeros).collect(),
            master: None,
            largest: None,
        });
        assert!(
            moments.len() == count,
            "this optimizer keeps {count} moments for a parameter, and the state that was loaded has {}: it is another's",
            moments.len()
        );
        let master = has_master.then(|| master.unwrap_or_else(|| Held::Tensor(parameter.clone())));
        let largest = self.amsgrad.then(|| largest.unwrap_or_else(|| moments[1].clone()));
        let state =
            moments.into_iter().chain(master).chain(largest).map(|held| held.on(&device, wide(dtype)));
        let inputs: Vec<_> =
            [parameter, Held::Tensor(gradient).on(&device, dtype)].into_iter().chain(state).collect();

        for input in &inputs[1..] {
            assert!(
                input.dims() == inputs[0].dims(),
                "the optimizer has a gradient or a state of {:?} for a parameter of {:?}: give a parameter whose shape has \
                 changed a new id",
                input.dims(),
                inputs[0].dims()
            );
        }

        let time = time + 1;
        let update = self.update(rate, time, is_first);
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
            ((0..count).map(|_| held()).collect(), has_master.then(&mut held), self.amsgrad.then(held));
        (parameter, Some(State { time, moments, master, largest }))
    }

    fn to_device<const D: usize>(state: State<D>, device: &Device) -> State<D> {
        let moved = |held: Held<D>| held.moved_to(device);
        let State { time, moments, master, largest } = state;
        State {
            time,
            moments: moments.into_iter().map(moved).collect(),
            master: master.map(moved),
            largest: largest.map(moved),
        }
    }
}
