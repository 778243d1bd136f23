//! A read in mid-step leaves the saved tensors lazy. They take no memory, and are right however the program reads them.

use crate::{
    harness::{Run, Tolerance, all_dtypes, client, compare, device, dtypes, execute, take_turn},
    process,
};
use burn::{
    nn::{
        DropoutConfig, LayerNormConfig,
        transformer::{TransformerEncoderConfig, TransformerEncoderInput},
    },
    optim::GradientsParams,
    prelude::*,
    tensor::{
        DType, Transaction,
        activation::{log_softmax, silu, softmax},
    },
};
use cubecl::MemoryScope;

fn bytes_in_use() -> u64 {
    device().sync().unwrap();
    client().memory_report(MemoryScope::Device).usage().bytes_in_use
}

/// Attention's weights, a tensor that is computed from a norm, and the loss that was read.
fn read_in_mid_step(run: &mut Run, x: Tensor<3>) -> ([Tensor<3>; 2], Tensor<1>) {
    let centred = x.clone() - x.clone().mean_dim(2);
    let normed = centred.clone() / (centred.square().mean_dim(2) + 0.1).sqrt();
    let weights = softmax(x.clone().matmul(x.clone().transpose()) / 4.0, 2);
    let loss = (weights.clone().matmul(x) * normed.clone()).mean();
    run.read(loss.clone());
    ([weights, normed], loss)
}

type Reading = fn(Tensor<3>, &Tensor<1>) -> TensorData;

const READINGS: [Reading; 7] = [
    |x, _| x.into_data(),
    |x, _| x.clone().to_data(),
    |x, loss| Transaction::default().register(loss.clone()).register(x).execute().remove(1),
    |x, loss| Transaction::default().register(x).register(loss.clone()).execute().remove(0),
    |x, _| x.inner().to_device(&Device::flex()).into_data(),
    |x, _| std::thread::scope(|scope| scope.spawn(|| x.clone().into_data()).join().unwrap()),
    |x, _| {
        std::thread::spawn(move || {
            (x.clone().tan().atan() + x.transpose().transpose()).div_scalar(2.0).into_data()
        })
        .join()
        .unwrap()
    },
];

#[test]
fn a_saved_tensor_is_right_however_it_is_read() {
    for (dtype, (number, read)) in dtypes()
        .into_iter()
        .flat_map(|dtype| READINGS.into_iter().enumerate().map(move |reading| (dtype, reading)))
    {
        println!("reading {number} in {dtype:?}");
        compare(dtype, Tolerance::Rounding, |run| {
            run.autodiff();
            let x = run.tensor([2, 6, 8]).require_grad();
            let (saved, loss) = read_in_mid_step(run, x.clone());
            for tensor in saved {
                let halved = if number == 6 { tensor / 4.0 } else { tensor };
                run.keep(Tensor::<3>::from_data(read(halved, &loss), &Device::flex()));
            }
            run.keep(x.grad(&(loss * 64.0).backward()).unwrap());
        });
    }
}

#[test]
fn so_it_is_after_its_inputs_were_overwritten() {
    compare(DType::F32, Tolerance::Rounding, |run| {
        let (x, piece) = (run.tensor([2, 6, 8]), run.tensor([2, 1, 8]));
        run.start();
        let ([weights, normed], _) = read_in_mid_step(run, x.clone());
        run.read(x.slice_assign(s![.., 2..3], piece));
        run.keep(weights);
        run.keep(normed);
    });
}

#[test]
fn a_step_has_the_same_gradients_and_the_same_dropout_wherever_it_is_read() {
    let _turn = take_turn();
    let gradients = |reads: u32| {
        let program = |run: &mut Run| {
            run.autodiff();
            let (x, linear) = (run.tensor([2, 6, 8]).require_grad(), run.linear(8, 8));
            let (norm, dropout) =
                (LayerNormConfig::new(8).init(&run.device), DropoutConfig::new(0.25).init());
            burn_kerf::materialize(&norm);
            run.device.seed(3);
            let read = |place: u32, x: Tensor<3>| {
                (reads >> place & 1 == 1).then(|| x.to_data());
                x
            };
            let y = read(0, dropout.forward(silu(linear.forward(norm.forward(x.clone())))));
            let weights = read(1, dropout.forward(softmax(y.clone().matmul(y.clone().transpose()), 2)));
            let z = read(2, log_softmax(read(3, weights.matmul(y)) + x.clone(), 2));
            run.keep(x.grad(&z.square().mean().backward()).unwrap());
        };
        execute(device(), DType::F32, program).0.remove(0).1
    };
    let whole = gradients(0);
    let allowed = Tolerance::Rounding.allowed(DType::F32, &whole);
    for reads in 1..16 {
        assert!(
            gradients(reads).iter().zip(&whole).all(|(x, &y)| (x - y).abs() <= allowed(y)),
            "reads {reads:04b}"
        );
    }
}

#[test]
fn no_scores_are_stored_by_a_first_step_or_a_read_and_the_anchors_go_with_the_step() {
    process::passes(&[], || {
        let _turn = take_turn();
        let (device, tokens) = (device().autodiff(), 512);
        let model = TransformerEncoderConfig::new(8, 16, 2, 2).init(&device);
        let (x, scores) =
            (Tensor::ones([1, tokens, 8], &device), (2 * tokens * tokens * size_of::<f32>()) as u64);
        let before = bytes_in_use();
        let mut after = Vec::new();
        for _ in 0..3 {
            let loss = model.forward(TransformerEncoderInput::new(x.clone())).square().mean();
            assert!(loss.clone().into_scalar::<f32>().is_finite() && bytes_in_use() - before < scores);
            drop((GradientsParams::from_grads(loss.backward(), &model), loss));
            after.push(bytes_in_use());
        }
        let report = burn_kerf::report();
        assert!(
            report.stored_attention.is_empty() && after.iter().all(|after| after - before < scores / 32),
            "{after:?} {report}"
        );
    });
}

#[test]
fn nor_in_16_bits_with_dropout() {
    process::passes(&[], || {
        let (_turn, device) = (take_turn(), device().autodiff());
        for dtype in all_dtypes() {
            let x = Tensor::<3>::ones([2, 40, 8], (&device, dtype)).require_grad();
            let weights = softmax(x.clone().matmul(x.clone().transpose()) / 4.0, 2);
            let loss = DropoutConfig::new(0.2).init().forward(weights).matmul(x.clone()).mean();
            loss.clone().into_data();
            x.grad(&loss.backward()).unwrap().into_data();
        }
        assert_eq!(burn_kerf::report().stored_attention, []);
    });
}

/// Backward writes their gradient over the logits, unless the program has another view of those.
#[test]
fn logits_of_a_split_step_keep_their_values_while_the_program_holds_them() {
    for dtype in dtypes() {
        for is_held in [false, true] {
            compare(dtype, Tolerance::Rounding, |run| {
                run.autodiff();
                let (x, weights) = (run.tensor([4, 64, 8]), run.tensor([1, 8, 1031]).require_grad());
                run.start();
                let logits = x.matmul(weights.clone()) / 16.0;
                let held = is_held.then(|| logits.clone().inner().reshape([-1, 1031]));
                let loss = log_softmax(logits.flatten::<2>(0, 1).cast(DType::F32), 1).slice(s![.., 3]).mean();
                run.read(loss.clone());
                run.keep(weights.grad(&loss.backward()).unwrap());
                held.into_iter().for_each(|logits| run.keep(logits));
            });
        }
    }
}
