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
use burn_backend::{TensorMetadata, ops::FloatTensorOps};
use burn_dispatch::Dispatch;
use state::{Held, Layout, Parts, State};
use update::{stack, wide};

impl burn::optim::Optimizer for Optimizer {
    type State<const D: usize> = State<D>;

    fn step<const D: usize>(
        &self,
        rate: LearningRate,
        parameter: Tensor<D>,
        gradient: Tensor<D>,
        state: Option<State<D>>,
    ) -> (Tensor<D>, Option<State<D>>) {
        let dtype = parameter.dtype();
        let layout = Layout {
            moments: self.rule.moments(),
            has_master: wide(dtype) != dtype,
            has_largest: self.amsgrad,
        };
        let check = |shape: &[usize]| {
            assert!(
                shape == parameter.dims(),
                "the optimizer has a gradient or a state of {shape:?} for a parameter of {:?}: give a parameter whose shape \
                 has changed a new id",
                parameter.dims()
            );
        };
        check(&gradient.dims());
        let (is_first, time) = (state.is_none(), state.as_ref().map_or(0, |state| state.time) + 1);
        let stack = match state {
            Some(State { held: Held::Stacked(known, stack), .. })
                if known == layout && stack.as_ref().is_none_or(|stack| stack.dtype() == wide(dtype)) =>
            {
                stack.inspect(|stack| check(&stack.shape()[1..]))
            }
            other => {
                let parts =
                    other.map(State::into_parts).unwrap_or_else(|| Parts::zeros(layout.moments, &parameter));
                let parts = parts.on(layout, &parameter);
                parts.iter().for_each(|part| check(&part.dims()));
                stack::<Dispatch>(parts.into_iter().map(Tensor::into_dispatch).collect())
            }
        };

        let gradient = if gradient.dtype() == dtype { gradient } else { gradient.cast(dtype) };
        let inputs =
            Vec::from_iter([parameter, gradient].map(Tensor::into_dispatch).into_iter().chain(stack));
        let update = self.update(rate, time, is_first);
        #[cfg(any(feature = "cuda", feature = "wgpu"))]
        let recorded = operation::record(&update, inputs);
        #[cfg(not(any(feature = "cuda", feature = "wgpu")))]
        let recorded: Result<Vec<_>, _> = Err(inputs);
        let mut outputs = recorded.unwrap_or_else(|inputs| update.compute::<Dispatch>(inputs)).into_iter();
        let parameter = Tensor::from_dispatch(outputs.next().expect("the parameter comes first"));
        (parameter, Some(State { time, held: Held::Stacked(layout, outputs.next()) }))
    }

    fn to_device<const D: usize>(mut state: State<D>, device: &Device) -> State<D> {
        if let Held::Stacked(_, Some(stack)) = &mut state.held
            && stack.device() != *device.as_dispatch()
        {
            *stack = Dispatch::float_to_device(stack.clone(), device.as_dispatch());
        }
        state
    }
}
