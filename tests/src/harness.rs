//! Runs one program on Kerf and on Burn's Flex backend, and records what Kerf did.

use burn::{
    module::Param,
    nn::Linear,
    prelude::*,
    tensor::{DType, DeviceKind},
};
use cubecl::logging::{LaunchObservation, LaunchObserver};
use rand::{RngExt, SeedableRng, rngs::StdRng};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

pub fn has_cuda() -> bool {
    cubecl::Device::cuda(0).is_ok()
}

pub fn device() -> Device {
    if has_cuda() { Device::cuda(0) } else { Device::wgpu(DeviceKind::DefaultDevice) }
}

/// The float types to test in.
pub fn dtypes() -> Vec<DType> {
    if has_cuda() { vec![DType::F32, DType::BF16] } else { vec![DType::F32] }
}

/// Installs Kerf. The report and the launches are process-wide, so tests take turns.
pub fn take_turn() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    let turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
    burn_kerf::Config::default().with_force(true).install().unwrap();
    turn
}

#[derive(Default)]
struct Launches(Mutex<Vec<&'static str>>);

impl LaunchObserver for Launches {
    fn launched(&self, kernel: &'static str) {
        self.0.lock().unwrap().push(kernel);
    }
}

/// A shape, and the values in row-major order.
type Values = (Vec<usize>, Vec<f32>);

/// One run of a program. It gives the same inputs on every device.
pub struct Run {
    pub device: Device,
    pub random: StdRng,
    dtype: DType,
    kept: Vec<Box<dyn FnOnce() -> Values>>,
    launches: Arc<Launches>,
}

impl Run {
    pub fn values<const D: usize>(
        &mut self,
        shape: [usize; D],
        mut value: impl FnMut(&mut StdRng) -> f32,
    ) -> Tensor<D> {
        let values: Vec<_> = (0..shape.iter().product()).map(|_| value(&mut self.random)).collect();
        Tensor::from_data(TensorData::new(values, shape), (&self.device, self.dtype))
    }

    /// Eighths between -1 and 1, whose products add up exactly in any order.
    pub fn tensor<const D: usize>(&mut self, shape: [usize; D]) -> Tensor<D> {
        self.values(shape, |random| random.random_range(-8..=8) as f32 / 8.0)
    }

    pub fn mask<const D: usize>(&mut self, shape: [usize; D]) -> Tensor<D, Bool> {
        let values: Vec<bool> = (0..shape.iter().product()).map(|_| self.random.random()).collect();
        Tensor::from_data(TensorData::new(values, shape), &self.device)
    }

    pub fn linear(&mut self, inputs: usize, outputs: usize) -> Linear {
        let (weight, bias) = (self.tensor([inputs, outputs]), self.tensor([outputs]));
        Linear { weight: Param::from_tensor(weight), bias: Some(Param::from_tensor(bias)) }
    }

    /// Makes tensors from now on track gradients.
    pub fn autodiff(&mut self) {
        self.device = self.device.clone().autodiff();
    }

    /// Finishes what is queued, and counts launches from here.
    pub fn start(&mut self) {
        self.device.sync().unwrap();
        self.launches.0.lock().unwrap().clear();
    }

    /// Makes `tensor` a result.
    pub fn keep<const D: usize>(&mut self, tensor: Tensor<D>) {
        self.kept.push(Box::new(move || read(tensor)));
    }

    /// The same, but reads it at once.
    pub fn read<const D: usize>(&mut self, tensor: Tensor<D>) {
        let values = read(tensor);
        self.kept.push(Box::new(|| values));
    }
}

fn read<const D: usize>(tensor: Tensor<D>) -> Values {
    (tensor.dims().to_vec(), tensor.try_into_vec_as().unwrap())
}

/// What Kerf did in a run whose results were right.
#[derive(Debug)]
pub struct Outcome {
    pub launches: Vec<&'static str>,
    pub matmuls: u64,
    pub fused_ops: u64,
}

#[derive(Clone, Copy)]
pub enum Tolerance {
    /// Equal to the reference, once that is rounded to the type.
    Exact,
    /// Within a few roundings of the largest value.
    Rounding,
}

/// Fails unless every matmul of `program` runs on Kerf and every result agrees with Flex's in f32.
pub fn compare(dtype: DType, tolerance: Tolerance, program: impl Fn(&mut Run)) -> Outcome {
    let _turn = take_turn();
    let execute = |device: Device, dtype| {
        let launches = Arc::new(Launches::default());
        let observation = LaunchObservation::new(launches.clone());
        let mut run = Run { device, random: StdRng::seed_from_u64(0), dtype, kept: Vec::new(), launches };
        program(&mut run);
        run.device.sync().unwrap();
        drop(observation);
        let launches = run.launches.0.lock().unwrap().clone();
        (run.kept.into_iter().map(|read| read()).collect::<Vec<_>>(), launches)
    };

    let before = burn_kerf::report();
    let (found, launches) = execute(device(), dtype);
    let after = burn_kerf::report();
    let matmuls = after.matmuls - before.matmuls;
    assert_eq!(after.on_kerf - before.on_kerf, matmuls, "{after}");

    let (expected, _) = execute(Device::flex(), DType::F32);
    assert!(!expected.is_empty() && expected.len() == found.len());
    for (result, (found, expected)) in found.iter().zip(&expected).enumerate() {
        assert_eq!(found.0, expected.0, "the shape of result {result}");
        if let Some(index) = first_difference(&found.1, &expected.1, dtype, tolerance) {
            let (found, expected) = (found.1[index], expected.1[index]);
            panic!("element {index} of result {result} is {found} in {dtype:?}, not {expected}");
        }
    }
    Outcome { launches, matmuls, fused_ops: after.fused_ops - before.fused_ops }
}

fn first_difference(found: &[f32], expected: &[f32], dtype: DType, tolerance: Tolerance) -> Option<usize> {
    let finite = expected.iter().filter(|value| value.is_finite());
    let largest = finite.fold(1e-2, |largest, value| value.abs().max(largest));
    let allowed = match (tolerance, dtype) {
        (Tolerance::Exact, _) => 0.0,
        (Tolerance::Rounding, DType::F32) => 1e-4 * largest,
        (Tolerance::Rounding, _) => 2e-2 * largest,
    };
    let rounded = TensorData::from(expected).convert_dtype(dtype);
    found.iter().zip(rounded.iter::<f32>()).position(|(&found, expected)| {
        !(found == expected || (found - expected).abs() <= allowed || (found.is_nan() && expected.is_nan()))
    })
}
