//! Runs one program on Kerf and on Burn's Flex backend, and records what Kerf did.

use burn::{
    module::Param,
    nn::Linear,
    prelude::*,
    tensor::{DType, DeviceKind},
};
use cubecl::{
    logging::{LaunchObservation, LaunchObserver},
    prelude::Client,
};
use rand::{RngExt, SeedableRng, rngs::StdRng};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

pub fn has_cuda() -> bool {
    cubecl::Device::cuda(0).is_ok()
}

pub fn wgpu() -> Device {
    Device::wgpu(DeviceKind::DefaultDevice)
}

pub fn device() -> Device {
    if has_cuda() { Device::cuda(0) } else { wgpu() }
}

/// CubeCL's client of [`device`].
pub fn client() -> Client {
    cubecl::Device::cuda(0).or_else(|_| cubecl::Device::wgpu(Default::default())).unwrap().client()
}

/// f32, and those of bf16 and f16 that the device has. Asking may start the device, so Kerf is installed first.
pub fn all_dtypes() -> Vec<DType> {
    install();
    [DType::F32, DType::BF16, DType::F16]
        .into_iter()
        .filter(|&dtype| device().supports_dtype(dtype))
        .collect()
}

/// f32, and one type of 16 bits.
pub fn dtypes() -> Vec<DType> {
    all_dtypes().into_iter().take(2).collect()
}

/// With `force`, every device pads rows and sums them as an NVIDIA GPU does.
fn install() {
    if std::env::var_os("KERF_TEST_INTERPRET").is_some() {
        _ = kerf_fusion::STAND_IN.set(kerf_fusion::StandIn::Host);
    }
    burn_kerf::Config::default().with_force(true).install().unwrap();
}

pub struct Turn {
    _lock: MutexGuard<'static, ()>,
}

/// Kerf runs what an ended thread left in its queue during a later test, which would count those launches as its own.
impl Drop for Turn {
    fn drop(&mut self) {
        // A test that should panic leaves a queue too, and a second panic must not abort the others.
        _ = std::panic::catch_unwind(|| device().sync().is_ok());
    }
}

/// Installs Kerf. The report and the launches are process-wide, so tests take turns.
pub fn take_turn() -> Turn {
    static TURN: Mutex<()> = Mutex::new(());
    let turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
    install();
    Turn { _lock: turn }
}

#[derive(Default)]
struct Launches(Mutex<Vec<&'static str>>);

impl LaunchObserver for Launches {
    fn launched(&self, kernel: &'static str) {
        // These only load a kernel and read its arguments, and run nothing.
        if !["kerf_load", "kerf_prepare"].contains(&kernel) {
            self.0.lock().unwrap().push(kernel);
        }
    }
}

/// A shape, and the values in row-major order.
pub type Values = (Vec<usize>, Vec<f32>);

/// One run of a program. It gives the same inputs on every device.
pub struct Run {
    pub device: Device,
    pub random: StdRng,
    pub dtype: DType,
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

    pub fn indices<const D: usize>(&mut self, shape: [usize; D], below: usize) -> Tensor<D, Int> {
        let values: Vec<_> =
            (0..shape.iter().product()).map(|_| self.random.random_range(0..below as i32)).collect();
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

    /// Makes `function` of `x` a result, and its gradient for a gradient of eighths. Autodiff must be on.
    pub fn keep_with_gradient<const D: usize, const E: usize>(
        &mut self,
        x: &Tensor<D>,
        function: impl FnOnce(Tensor<D>) -> Tensor<E>,
    ) {
        let x = x.clone().detach().require_grad();
        let y = function(x.clone());
        let gradients = (y.clone() * self.tensor(y.dims())).backward();
        self.keep(y);
        self.keep(x.grad(&gradients).unwrap());
    }

    /// The same as [`Self::keep`], but reads it at once.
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
    pub left_to_burn: u64,
}

#[derive(Clone, Copy)]
pub enum Tolerance {
    /// Equal to the reference, once that is rounded to the type.
    Exact,
    /// Within a few roundings.
    Rounding,
    /// The same for a difference of sums that can cancel whole, as attention's gradient does in a row with one key. The
    /// sums are then as large as the largest element, and so any element may err as that one does.
    Cancelling,
}

impl Tolerance {
    /// The error that is allowed in an element of the reference `expected`.
    pub fn allowed(self, dtype: DType, expected: &[f32]) -> impl Fn(f32) -> f32 + use<> {
        let sizes = || expected.iter().filter(|value| value.is_finite()).map(|value| value.abs());
        let largest = sizes().fold(1e-2, f32::max);
        let mean = (sizes().sum::<f32>() / sizes().count() as f32).max(1e-2);
        move |element| match (self, dtype) {
            (Self::Exact, _) => 0.0,
            (_, DType::F32) => 1e-4 * largest,
            // An element is rounded itself, and so were the terms of its sum, which are of the usual size.
            _ => {
                let rounding = if dtype == DType::F16 { 1.0 / 2048.0 } else { 1.0 / 256.0 };
                let terms = if matches!(self, Self::Cancelling) { f32::INFINITY } else { 6.0 * mean };
                rounding * (2.0 * element.abs() + terms).min(5.0 * largest)
            }
        }
    }
}

/// The results of `program`, and its launches.
pub fn execute(device: Device, dtype: DType, program: impl Fn(&mut Run)) -> (Vec<Values>, Vec<&'static str>) {
    let launches = Arc::new(Launches::default());
    let observation = LaunchObservation::new(launches.clone());
    let mut run = Run { device, random: StdRng::seed_from_u64(0), dtype, kept: Vec::new(), launches };
    program(&mut run);
    run.device.sync().unwrap();
    drop(observation);
    let launches = run.launches.0.lock().unwrap().clone();
    (run.kept.into_iter().map(|read| read()).collect(), launches)
}

/// Fails unless every matmul of `program` runs on Kerf. It must be the caller's turn.
pub fn execute_on_kerf(dtype: DType, program: impl Fn(&mut Run)) -> (Vec<Values>, Outcome) {
    let before = burn_kerf::report();
    let (results, launches) = execute(device(), dtype, program);
    let after = burn_kerf::report();
    let matmuls = after.matmuls - before.matmuls;
    assert_eq!(after.on_kerf - before.on_kerf, matmuls, "{after}");
    let [earlier, left] = [&before, &after]
        .map(|report| report.left_to_burn.iter().map(|operation| operation.count).sum::<u64>());
    (
        results,
        Outcome {
            launches,
            matmuls,
            fused_ops: after.fused_ops - before.fused_ops,
            left_to_burn: left - earlier,
        },
    )
}

/// Fails unless every matmul of `program` runs on Kerf and every result agrees with Flex's in f32.
pub fn compare(dtype: DType, tolerance: Tolerance, program: impl Fn(&mut Run)) -> Outcome {
    let _turn = take_turn();
    let (found, outcome) = execute_on_kerf(dtype, &program);
    let (expected, _) = execute(Device::flex(), DType::F32, &program);
    assert!(!expected.is_empty() && expected.len() == found.len());
    for (result, (found, expected)) in found.iter().zip(&expected).enumerate() {
        assert_eq!(found.0, expected.0, "the shape of result {result}");
        let allowed = tolerance.allowed(dtype, &expected.1);
        let rounded = TensorData::from(&expected.1[..]).convert_dtype(dtype);
        for (index, (&found, expected)) in found.1.iter().zip(rounded.iter::<f32>()).enumerate() {
            assert!(
                agree(found, expected, allowed(expected)),
                "element {index} of result {result} is {found} in {dtype:?}, not {expected}"
            );
        }
    }
    outcome
}

/// Compares a program in each of [`dtypes`], and fails if Burn runs any of its operations.
pub fn all_on_kerf(tolerance: Tolerance, program: impl Fn(&mut Run)) -> Vec<Outcome> {
    let outcomes = Vec::from_iter(dtypes().into_iter().map(|dtype| compare(dtype, tolerance, &program)));
    outcomes.iter().for_each(|outcome| assert_eq!(outcome.left_to_burn, 0, "{}", burn_kerf::report()));
    outcomes
}

/// Compares a program with a matmul exactly, in each of [`dtypes`].
pub fn exact(program: impl Fn(&mut Run)) {
    for dtype in dtypes() {
        assert!(compare(dtype, Tolerance::Exact, &program).matmuls > 0);
    }
}

pub fn agree(found: f32, expected: f32, allowed: f32) -> bool {
    let error = (found - expected).abs();
    found == expected || (error.is_finite() && error <= allowed) || (found.is_nan() && expected.is_nan())
}

/// `x * x` as a matmul of more axes than Kerf takes, which it leaves to Burn.
pub fn refused_square(x: Tensor<2>) -> Tensor<2> {
    let deep = x.clone().unsqueeze::<{ kerf_gemm::limits::RANK + 1 }>();
    deep.clone().matmul(deep).reshape(x.dims())
}
