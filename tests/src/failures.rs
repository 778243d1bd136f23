//! A failure spoils only what depends on it. Above all, a batch that does not fit leaves the model whole.

use crate::{
    harness::{client, device, has_cuda, refused_square, take_turn},
    process::passes,
};
use burn::{
    nn::{LayerNorm, LayerNormConfig, Linear, LinearConfig},
    optim::{AdamWConfig, GradientsParams},
    prelude::*,
    store::ModuleRecord,
    tensor::{DType, activation::relu},
};
use cubecl::server::Handle;
use kerf_gemm::{Activation, Buffers, Epilogue, Error, Gemm, MainLoop, TensorLayout};

/// This many columns fit, but not with [`too_many_rows`].
const WIDTH: usize = 1 << 15;

fn too_many_rows() -> usize {
    if has_cuda() { 1 << 22 } else { 1 << 15 }
}

#[track_caller]
fn assert_no_memory<const D: usize>(tensor: Tensor<D>) {
    let error = tensor.try_into_data().expect_err("it fitted").to_string();
    assert!(error.contains("allocat"), "{error}");
}

#[derive(Module, Debug)]
struct Model {
    narrow: Linear,
    wide: Linear,
    norm: LayerNorm,
    last: Linear,
}

impl Model {
    /// Burn makes its weights on first use.
    fn new(device: &Device) -> Self {
        Self {
            narrow: LinearConfig::new(8, 8).init(device),
            wide: LinearConfig::new(8, WIDTH).init(device),
            norm: LayerNormConfig::new(WIDTH).init(device),
            last: LinearConfig::new(WIDTH, 8).init(device),
        }
    }

    fn loss(&self, rows: usize, device: &Device) -> Tensor<1> {
        let x = relu(self.narrow.forward(Tensor::<2>::ones([rows, 8], device)));
        self.last.forward(self.norm.forward(self.wide.forward(x))).square().mean()
    }

    /// The weights, after saving and loading a checkpoint.
    fn saved(&self, device: &Device) -> Vec<f32> {
        let bytes = self.clone().into_record().into_bytes().unwrap();
        let Self { narrow, wide, norm, last } =
            Self::new(device).load_record(ModuleRecord::from_bytes(bytes).unwrap());
        let linears = [narrow, wide, last]
            .map(|linear| [linear.weight.val().flatten(0, 1), linear.bias.unwrap().val()]);
        let weights = linears.into_iter().flatten().chain([norm.gamma.val()]);
        weights.flat_map(|weight| weight.try_into_vec_as::<f32>().unwrap()).collect()
    }
}

/// Trains with and without batches that do not fit: one before the weights exist, and two with an update queued.
/// The second of those finds its plans cached.
fn train_around_batches_that_do_not_fit(dtype: DType) {
    burn_kerf::install().unwrap();
    let mut device = device();
    device.configure(burn::tensor::DeviceConfig::default().float_dtype(dtype)).unwrap();
    let device = device.autodiff();

    let train = |batches: &[usize]| {
        device.seed(0);
        let (mut model, mut optimizer) = (Model::new(&device), AdamWConfig::new().init());
        for &rows in batches {
            let loss = model.loss(rows, &device);
            let gradients = GradientsParams::from_grads(loss.backward(), &model);
            if rows == too_many_rows() {
                assert_no_memory(loss);
                assert!(model.saved(&device).iter().all(|weight| weight.is_finite()));
                optimizer.into_bytes().unwrap();
            } else {
                model = optimizer.step(0.05, model, gradients);
            }
        }
        model.saved(&device)
    };
    let (disturbed, expected) =
        (train(&[too_many_rows(), 4, too_many_rows(), 4, too_many_rows(), 4]), train(&[4; 3]));
    // Windows end in other places, and AdamW turns a last bit of a gradient near zero into a whole step.
    let distance = |weights: &[f32]| weights.iter().zip(&expected).map(|(a, b)| (a - b).abs()).sum::<f32>();
    let (error, one_step) = (distance(&disturbed), distance(&train(&[4; 2])));
    assert!(error < 0.1 * one_step, "the weights are {error} off, and one step moves them by {one_step}");
    assert_eq!(burn_kerf::report().fallbacks, []);
}

/// On an NVIDIA GPU this is the SIMT loop.
#[test]
fn training_goes_on_after_a_batch_that_does_not_fit() {
    passes(&[("KERF_F32", "ieee")], || train_around_batches_that_do_not_fit(DType::F32));
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn training_goes_on_after_a_batch_that_does_not_fit_on_tensor_cores() {
    passes(&[], || train_around_batches_that_do_not_fit(DType::BF16));
}

#[test]
fn a_product_that_does_not_fit_is_an_error_that_spares_its_window() {
    let _turn = take_turn();
    let (device, before) = (device(), burn_kerf::report());
    let options = (&device, if has_cuda() { DType::BF16 } else { DType::F32 });
    // The second time, the plan is cached.
    for _ in 0..2 {
        let weight = Tensor::<2>::full([8, WIDTH], 0.5, options);
        let (x, bias) =
            (Tensor::<2>::ones([too_many_rows(), 8], options), Tensor::<2>::ones([1, WIDTH], options));
        let product = x.clone().matmul(weight.clone());
        let bias = bias * 2.0;
        let too_large = product + bias.clone();
        assert_no_memory(too_large.clone().slice(s![..2, ..2]));
        assert_no_memory(too_large.matmul(weight.clone().transpose()));

        let retried = x.slice(s![..2]).matmul(weight) + bias;
        assert_eq!(retried.try_into_vec_as::<f32>().unwrap(), [6.0; 2 * WIDTH]);
    }
    assert_eq!(burn_kerf::report().fallbacks, before.fallbacks);
}

/// The operand's overlapping rows take little memory, but summing its batch needs a packed copy of `2 x length x length`.
#[test]
fn a_workspace_that_does_not_fit_is_an_error_too() {
    let _turn = take_turn();
    let (device, before, length) =
        (device(), burn_kerf::report(), if has_cuda() { 1 << 18 } else { 1 << 15 });
    let (line, b) =
        (Tensor::<2>::ones([2, 2 * length - 1], &device), Tensor::<3>::ones([2, length, 4], &device));
    device.sync().unwrap();
    assert_no_memory(line.clone().unfold::<3, _>(1, length, 1).matmul(b.clone()).sum_dim(0));
    assert!(line.try_into_data().is_ok() && b.try_into_data().is_ok());
    assert_eq!(burn_kerf::report().fallbacks, before.fallbacks);
}

/// Burn's remainder panics past rank 16.
#[test]
fn a_panic_in_one_of_burns_operations_spares_its_window() {
    passes(&[("KERF_MATMUL", "strict")], || {
        burn_kerf::install().unwrap();
        let x = Tensor::<2>::from_data([[1.0, 2.0], [3.0, 4.0]], &device());
        let good = x.clone().matmul(x.clone());
        let bad = (x.clone().transpose().unsqueeze::<17>() % x.clone().unsqueeze()).reshape([2, 2]);
        let sum = good.clone() + bad.clone();
        assert_eq!(good.try_into_vec_as::<f32>().unwrap(), [7.0, 10.0, 15.0, 22.0]);
        assert!(sum.try_into_data().is_err());

        // Burn skips this window, which is no matmul slipping past Kerf.
        assert!((bad.matmul(x.clone()) + 1.0).try_into_data().is_err());
        assert_eq!((x + 1.0).try_into_vec_as::<f32>().unwrap(), [2.0, 3.0, 4.0, 5.0]);
    });
}

#[test]
fn a_matmul_that_strict_mode_fails_spares_its_window() {
    passes(&[("KERF_MATMUL", "strict")], || {
        burn_kerf::install().unwrap();
        let x = Tensor::<2>::ones([64, 64], &device());
        let good = x.clone().matmul(x.clone());
        let sum = good.clone() + refused_square(x);
        assert_eq!(good.try_into_vec_as::<f32>().unwrap(), [64.0; 64 * 64]);
        assert!(sum.try_into_data().unwrap_err().to_string().contains("strict mode"));
    });
}

/// Through `kerf-gemm`: an output that was never allocated, and then each input in turn.
fn fail_launches_of(main_loop: MainLoop, dtype: kerf_gemm::DType) {
    let (_turn, client) = (take_turn(), client());
    let layout = |shape: &[usize]| TensorLayout::new(dtype, shape);
    let zeros = |elements: usize| client.create_from_slice(&vec![0; elements * dtype.size()]);
    let too_large = || client.empty(too_many_rows() * WIDTH * dtype.size());
    let fails = |rows: usize, [a, b, bias]: &[Handle; 3], output: Handle| {
        let gemm = Gemm::new(layout(&[rows, 16]), layout(&[16, WIDTH]), [layout(&[rows, WIDTH])])
            .with_epilogue(Epilogue::bias(Activation::Relu), [layout(&[WIDTH])]);
        let plans = gemm.candidates(&kerf_gemm::Device::of(&client)).unwrap();
        let plan = plans.iter().find(|plan| plan.main_loop() == main_loop).expect("no plan has this loop");
        let result = plan.launch(&client, &Buffers::new(a, b, &[&output]).with_inputs(&[bias]));
        assert!(matches!(result, Err(Error::Launch { out_of_memory: true, .. })), "{plan}: {result:?}");
        assert!(client.read_one(output).is_err(), "{plan}: the unwritten output can be read");
    };
    let inputs = |rows: usize| [zeros(rows * 16), zeros(16 * WIDTH), zeros(WIDTH)];
    let readable = |inputs: [Handle; 3]| inputs.map(|input| client.read_one(input).is_ok());

    let whole = inputs(too_many_rows());
    fails(too_many_rows(), &whole, too_large());
    assert_eq!(readable(whole), [true; 3], "{main_loop}");
    for failed in 0..3 {
        let mut inputs = inputs(128);
        inputs[failed] = too_large();
        fails(128, &inputs, zeros(128 * WIDTH));
        assert_eq!(readable(inputs), [0, 1, 2].map(|input| input != failed), "{main_loop}");
    }
}

#[test]
fn a_failed_launch_leaves_its_inputs_readable() {
    fail_launches_of(MainLoop::Simt, kerf_gemm::DType::F32);
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn a_failed_launch_leaves_its_inputs_readable_on_tensor_cores() {
    fail_launches_of(MainLoop::TensorOp, kerf_gemm::DType::BF16);
    if client().properties().identity.fingerprint.starts_with("ptx_sm90") {
        fail_launches_of(MainLoop::Hopper, kerf_gemm::DType::BF16);
    }
}
