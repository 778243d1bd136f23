//! Training and serving with replays, against the plain loop.

use super::{expected, numbers, replays};
use crate::{
    harness::{all_dtypes, device, dtypes, has_cuda, take_turn},
    process,
};
use burn::{
    grad_clipping::GradientClippingConfig,
    module::{ModuleMapper, Param},
    nn::{
        BatchNorm, BatchNormConfig, Dropout, DropoutConfig, Linear, LinearConfig, Lstm, LstmConfig,
        conv::{Conv2d, Conv2dConfig},
        gru::{Gru, GruConfig},
        transformer::{TransformerEncoderConfig, TransformerEncoderInput},
    },
    optim::{AdamWConfig, GradientsAccumulator, GradientsParams},
    prelude::*,
    tensor::{DType, Distribution, activation::relu},
};
use burn_kerf::Jit;

/// The steps of a run. `KERF_TEST_STEPS` asks for more.
fn steps() -> usize {
    std::env::var("KERF_TEST_STEPS").map_or(7, |steps| steps.parse().unwrap())
}

type Learned = (Tensor<1>, GradientsParams);

fn backward(model: &impl Module, loss: Tensor<1>) -> Learned {
    let gradients = GradientsParams::from_grads(loss.backward(), model);
    (loss.inner(), gradients)
}

struct Cast(DType);

impl ModuleMapper for Cast {
    fn map_float<const D: usize>(&mut self, parameter: Param<Tensor<D>>) -> Param<Tensor<D>> {
        parameter
            .map(|tensor| tensor.clone().cast(self.0).detach().set_require_grad(tensor.is_require_grad()))
    }
}

/// Trains with new batches, a schedule, clipping and accumulation. Returns each loss, and then the model.
fn train<M: Module, const D: usize>(
    (device, dtype): (&Device, DType),
    new: &impl Fn(&Device) -> M,
    shape: [usize; D],
    learn: impl Fn(&Jit<M>, Tensor<D>) -> Learned,
) -> (Vec<f32>, M) {
    device.seed(3);
    let config = AdamWConfig::new().with_grad_clipping(Some(GradientClippingConfig::Norm(1.0)));
    let (mut model, mut optimizer) = (Jit::new(new(device).map(&mut Cast(dtype))), burn_kerf::adamw(&config));
    let mut losses = Vec::new();
    for step in 0..steps() {
        let mut accumulator = GradientsAccumulator::new();
        for _ in 0..2 {
            let batch = Tensor::random(shape, Distribution::Normal(0.0, 1.0), (device, dtype));
            // Where a window ends decides which results are rounded, so both loops end theirs at the same places.
            device.flush().unwrap();
            let (loss, gradients) = learn(&model, batch);
            device.flush().unwrap();
            accumulator.accumulate(&model, gradients);
            losses.push(loss);
        }
        model = optimizer.step(0.01 / (1 + step) as f64, model, accumulator.grads());
    }
    (losses.into_iter().flat_map(numbers).collect(), model.into_inner())
}

/// Returns the models of the plain loop and of the replayed one.
#[track_caller]
fn assert_same_losses<M: Module, const D: usize>(
    setting: (&Device, DType),
    new: impl Fn(&Device) -> M,
    shape: [usize; D],
    learn: fn(&M, Tensor<D>) -> Learned,
) -> [M; 2] {
    let (plain, plain_model) = train(setting, &new, shape, |model, batch| learn(model, batch));
    let ((found, model), count) =
        replays(setting.0, || train(setting, &new, shape, |model, batch| model.call(batch, learn)));
    assert_eq!(found, plain, "in {:?}", setting.1);
    assert!(plain.iter().all(|loss| loss.is_finite()) && plain[0] != plain[1]);
    // Running statistics get autodiff in the first call, which so has a key of its own.
    assert!(count >= expected(2 * steps() - 1), "{count} replays\n{}", burn_kerf::report());
    [plain_model, model]
}

#[test]
fn a_transformer_with_dropout_has_the_plain_loops_bits() {
    let _turn = take_turn();
    let config = TransformerEncoderConfig::new(16, 32, 2, 2).with_dropout(0.25).with_norm_first(true);
    let checkpointing = (device().autodiff().gradient_checkpointing(), DType::F32);
    for (device, dtype) in
        dtypes().into_iter().map(|dtype| (device().autodiff(), dtype)).chain([checkpointing])
    {
        assert_same_losses(
            (&device, dtype),
            |device| config.init(device),
            [2, 12, 16],
            |model, x| backward(model, model.forward(TransformerEncoderInput::new(x)).square().mean()),
        );
    }
}

/// Here nothing tells the plain loop where to end its windows.
#[test]
fn a_model_with_no_norm_has_the_plain_loops_bits_with_either_optimizer() {
    let _turn = take_turn();
    let (device, dtype) = (device().autodiff(), all_dtypes()[1]);
    let learn: fn(&[Linear; 3], Tensor<2>) -> Learned = |layers, x| {
        let y = layers.iter().fold(x, |x, layer| layer.forward(x).tanh());
        backward(layers, y.clone().square().mean() - y.mean() * 0.1)
    };
    let config = AdamWConfig::new().with_epsilon(1e-3);
    for optimizer in [config.init(), burn_kerf::adamw(&config)] {
        let [plain, found] = [false, true].map(|replays| {
            device.seed(3);
            let layers = [(); 3].map(|()| LinearConfig::new(24, 24).init(&device));
            let (mut model, mut optimizer) =
                (Jit::new(layers.map(|layer| layer.map(&mut Cast(dtype)))), optimizer.clone());
            for _ in 0..steps() {
                let batch = Tensor::random([16, 24], Distribution::Normal(0.0, 1.0), (&device, dtype));
                device.flush().unwrap();
                let (_loss, gradients) =
                    if replays { model.call(batch, learn) } else { learn(&model, batch) };
                model = optimizer.step(0.01, model, gradients);
            }
            model.into_inner().map(|layer| numbers(layer.weight.val()))
        });
        assert!(plain.iter().flatten().all(|weight| weight.is_finite()));
        assert_eq!(found, plain);
    }
}

/// A run has enough calls that its batches of launches become graphs.
#[test]
fn neither_replays_nor_direct_launches_change_a_bit() {
    process::inside(|| {
        let config = TransformerEncoderConfig::new(64, 128, 2, 2).with_dropout(0.25);
        let (device, dtype) = (device().autodiff(), *dtypes().last().unwrap());
        let (losses, _) = train((&device, dtype), &|device| config.init(device), [2, 24, 64], |model, x| {
            model.call(x, |model, x| {
                backward(model, model.forward(TransformerEncoderInput::new(x)).square().mean())
            })
        });
        let report = burn_kerf::report();
        assert!(report.notes.iter().all(|note| !note.contains("go through CubeCL")), "{report}");
        println!("\nreplays {} losses {losses:?}", report.replays);
    });
    let run = |environment: &[_]| {
        let printed = process::passes(environment, || ());
        let line = printed.lines().find_map(|line| line.strip_prefix("replays ")).unwrap();
        line.split_once(' ')
            .map(|(replays, losses)| (replays.parse::<u64>().unwrap(), losses.to_owned()))
            .unwrap()
    };
    let (replays, losses) = run(&[]);
    assert_eq!(replays, expected(2 * steps()));
    assert_eq!(run(&[("KERF_JIT", "off")]), (0, losses.clone()));
    if has_cuda() {
        assert_eq!(run(&[("KERF_DIRECT_LAUNCHES", "off")]), (replays, losses));
    }
}

#[test]
fn a_short_lstm_has_the_plain_loops_bits() {
    let _turn = take_turn();
    let new = |device: &Device| LstmConfig::new(8, 8, true).init(device);
    assert_same_losses((&device().autodiff(), DType::F32), new, [2, 3, 8], |model, x| {
        backward(model, (model.forward(x.clone(), None).0 - x).square().mean())
    });
}

#[derive(Module, Debug)]
struct Block {
    convolution: Conv2d,
    norm: BatchNorm,
    dropout: Dropout,
}

impl Block {
    fn forward(&self, x: Tensor<4>) -> Tensor<4> {
        self.dropout.forward(relu(self.norm.forward(self.convolution.forward(x))))
    }
}

#[test]
fn batch_norms_statistics_advance() {
    let _turn = take_turn();
    let new = |device: &Device| Block {
        convolution: Conv2dConfig::new([3, 8], [3, 3]).init(device),
        norm: BatchNormConfig::new(8).init(device),
        dropout: DropoutConfig::new(0.5).init(),
    };
    let models = assert_same_losses((&device().autodiff(), DType::F32), new, [4, 3, 6, 6], |model, x| {
        backward(model, (model.forward(x) - 1.0).square().mean())
    });
    let [plain, found] = models
        .map(|model| model.valid().norm)
        .map(|norm| [norm.running_mean, norm.running_var].map(|state| numbers(state.value())));
    assert_eq!(found, plain);
    assert!(plain[1].iter().all(|&variance| variance != 1.0));
}

#[test]
fn tied_weights_get_one_gradient_and_a_copy_gets_its_own() {
    let _turn = take_turn();
    let new = |device: &Device| {
        let layer = LinearConfig::new(8, 8).with_bias(false).init(device);
        [layer.clone(), Linear { weight: Param::from_tensor(layer.weight.val().detach()), bias: None }, layer]
    };
    let device = device().autodiff();
    let (model, x) = (Jit::new(new(&device)), Tensor::<2>::random([4, 8], Distribution::Default, &device));
    let learn =
        |model: &[Linear; 3], x| backward(model, model.iter().fold(x, |x, layer| layer.forward(x)).sum());
    let read = |(_, mut gradients): Learned| {
        [0, 1].map(|layer| numbers(gradients.remove::<2>(model[layer].weight.id).unwrap()))
    };
    let plain = read(learn(&model, x.clone()));
    let ((), count) =
        replays(&device, || (0..3).for_each(|_| assert_eq!(read(model.call(x.clone(), learn)), plain)));
    assert_eq!(count, 1);
}

fn linear() -> Jit<Linear> {
    let model = LinearConfig::new(8, 8).init(&device());
    burn_kerf::materialize(&model);
    Jit::new(model)
}

#[test]
fn a_seed_gives_the_plain_loops_weights() {
    let _turn = take_turn();
    let function = |layers: &[Linear; 2], x: Tensor<2>| {
        layers[0].forward(layers[1].forward(x.random_like(Distribution::Default)))
    };
    let [plain, found] = [false, true].map(|replays| {
        device().seed(5);
        let model = Jit::new([(); 2].map(|()| LinearConfig::new(8, 8).init(&device())));
        [(); 4].map(|()| {
            numbers(if replays { model.call(batch(3), function) } else { function(&model, batch(3)) })
        })
    });
    assert_eq!(found, plain);
}

#[test]
fn a_second_function_makes_its_own_parameters_as_the_plain_loop_does() {
    let _turn = take_turn();
    type Function = fn(&[Linear; 3], Tensor<2>) -> Tensor<2>;
    let functions: [Function; 2] =
        [|layers, x| layers[0].forward(x), |layers, x| layers[1].forward(layers[2].forward(x))];
    let [plain, found] = [false, true].map(|replays| {
        device().seed(5);
        let model = Jit::new([(); 3].map(|()| LinearConfig::new(8, 8).init(&device())));
        functions.map(|function| {
            numbers(if replays { model.call(batch(3), function) } else { function(&model, batch(3)) })
        })
    });
    assert_eq!(found, plain);
}

fn batch(rows: usize) -> Tensor<2> {
    Tensor::random([rows, 8], Distribution::Default, &device())
}

/// Calls `function` at each of these sizes, and reads all results only at the end.
#[track_caller]
fn assert_serves(model: &Jit<Linear>, sizes: &[usize], function: fn(&Linear, Tensor<2>) -> [Tensor<2>; 2]) {
    let inputs = Vec::from_iter(sizes.iter().map(|&rows| batch(rows)));
    let results = Vec::from_iter(inputs.iter().map(|x| model.call(x.clone(), function)));
    for (x, found) in inputs.into_iter().zip(results) {
        assert_eq!(found.map(numbers), function(model, x).map(numbers));
    }
}

fn serve(model: &Linear, x: Tensor<2>) -> [Tensor<2>; 2] {
    [relu(model.forward(x.clone())), x]
}

#[test]
fn results_are_the_callers_own_at_alternating_sizes() {
    let _turn = take_turn();
    assert_eq!(replays(&device(), || assert_serves(&linear(), &[3, 5].repeat(7), serve)).1, 2 * expected(7));
}

#[test]
fn new_sizes_compile_no_program() {
    let _turn = take_turn();
    let model = linear();
    (2..6).for_each(|rows| _ = numbers(model.call(batch(8 * rows), Linear::forward)));
    let inputs = Vec::from_iter((6..16).map(|rows| batch(8 * rows)));
    device().sync().unwrap();
    let before = burn_kerf::report().programs_compiled;
    inputs.into_iter().for_each(|x| _ = numbers(model.call(x, Linear::forward)));
    let report = burn_kerf::report();
    assert_eq!(report.programs_compiled, before);
    assert!(report.retraced.iter().any(|change| change.what == "tensor 0 of its arguments"), "{report}");
}

#[test]
fn burns_own_operations_uploads_and_repeated_results_are_replayed() {
    let _turn = take_turn();
    let functions: [fn(&Linear, Tensor<2>) -> [Tensor<2>; 2]; 4] = [
        |model, x| [model.forward(x.clone().tan()).tan(), x.tan()],
        |model, x| {
            [(); 2].map({
                let y = model.forward(x);
                move |()| y.clone()
            })
        },
        |model, x| [model.weight.val(), x],
        |_, x| {
            let uploaded = || Tensor::<2>::from_floats([[0.5; 8]; 3], &x.device());
            [
                uploaded().slice_assign(s![..1], uploaded().slice(s![..1]) + x.clone().slice(s![..1])),
                uploaded(),
            ]
        },
    ];
    for function in functions {
        assert_eq!(replays(&device(), || assert_serves(&linear(), &[3; 7], function)).1, expected(7));
    }
}

#[test]
fn a_loaded_record_and_a_changed_flag_take_effect() {
    let _turn = take_turn();
    let (model, other) = (linear(), linear().into_inner());
    assert_serves(&model, &[3; 5], serve);
    let model = model.load_record(other.clone().into_record());
    assert_eq!(numbers(model.weight.val()), numbers(other.weight.val()));
    assert_serves(&model, &[3; 3], serve);

    let (model, ones) =
        (Jit::new(DropoutConfig::new(0.5).init()), Tensor::<1>::ones([64], &device().autodiff()));
    let masks = Vec::from_iter((0..6).map(|_| numbers(model.call(ones.clone(), Dropout::forward))));
    assert!(masks.windows(2).all(|pair| pair[0] != pair[1]));
    assert_eq!(numbers(model.valid().call(ones, Dropout::forward)), [1.0; 64]);
}

#[test]
fn threads_share_a_model() {
    let _turn = take_turn();
    let model = linear();
    let work = || {
        std::thread::scope(|scope| {
            (0..3).for_each(|_| _ = scope.spawn(|| assert_serves(&model, &[3; 7], serve)))
        })
    };
    assert_eq!(replays(&device(), work).1, 3 * expected(7));
}

#[test]
fn a_call_inside_a_trace_is_a_part_of_it() {
    let _turn = take_turn();
    let (outer, x) = (Jit::new([linear(), linear()]), batch(3));
    let plain = numbers(outer[1].forward(outer[0].forward(x.clone())));
    let call = || {
        outer.call(x.clone(), |layers, x| layers.iter().fold(x, |x, layer| layer.call(x, Linear::forward)))
    };
    assert_eq!(replays(&device(), || (0..3).for_each(|_| assert_eq!(numbers(call()), plain))).1, 1);
}

#[test]
fn on_another_backend_it_calls_the_function() {
    let _turn = take_turn();
    let (model, x) =
        (Jit::new(LinearConfig::new(8, 8).init(&Device::flex())), Tensor::<2>::ones([3, 8], &Device::flex()));
    let plain = numbers(model.forward(x.clone()));
    let work = || (0..4).for_each(|_| assert_eq!(numbers(model.call(x.clone(), Linear::forward)), plain));
    assert_eq!(replays(&device(), work).1, 0);
}

/// Two layers, so that the inputs' products have gradients too. Returns the loss and every gradient.
fn recurrent(device: &Device, steps: usize, is_traced: bool) -> Vec<f32> {
    let flex = Device::flex().autodiff();
    flex.seed(4);
    let model = (LstmConfig::new(16, 16, true).init(&flex), GruConfig::new(16, 24, true).init(&flex));
    let x =
        Tensor::<3>::random([4, steps, 16], Distribution::Normal(0.0, 1.0), &flex).to_device(device).detach();
    burn_kerf::materialize(&model);
    let model = Jit::new(model.fork(device));
    let step = |model: &(Lstm, Gru), x| {
        backward(model, model.1.forward(model.0.forward(x, None).0, None).square().sum())
    };
    let (loss, mut gradients) = if is_traced { model.call(x, step) } else { step(&model, x) };
    let gates = [&model.0.input_gate, &model.0.cell_gate, &model.1.reset_gate, &model.1.new_gate];
    let layers = gates.into_iter().flat_map(|gate| [&gate.input_transform, &gate.hidden_transform]);
    let read = |layer: &Linear| {
        let bias = gradients.remove::<1>(layer.bias.as_ref().unwrap().id).unwrap();
        [numbers(gradients.remove::<2>(layer.weight.id).unwrap()), numbers(bias)].concat()
    };
    layers.flat_map(read).chain(numbers(loss)).collect()
}

/// Compares those with Flex's, and returns the number of GEMMs.
fn check_recurrent(steps: usize, is_traced: bool) -> u64 {
    let gemms = || burn_kerf::report().patterns.iter().map(|pattern| pattern.count).sum::<u64>();
    let (before, found) = (gemms(), recurrent(&device().autodiff(), steps, is_traced));
    let (count, expected) = (gemms() - before, recurrent(&Device::flex().autodiff(), steps, is_traced));
    let largest = expected[..expected.len() - 1].iter().fold(0f32, |largest, x| largest.max(x.abs()));
    assert!(
        found
            .iter()
            .zip(&expected)
            .all(|(found, expected)| (found - expected).abs() <= 1e-4 * largest.max(*expected))
    );
    count
}

#[test]
fn a_plain_loop_of_several_windows_shares_gemms_and_has_the_same_gradients() {
    let (_turn, steps) = (take_turn(), 27);
    // Unshared, each of the seven gates has two products in a step, and each product has a gradient or two.
    let count = check_recurrent(steps, false);
    assert!(count < 7 * 2 * 2 * steps as u64, "{count}");
}

#[test]
fn only_the_states_products_stay_in_a_loop() {
    let _turn = take_turn();
    let [short, long] = [9, 12].map(|steps| check_recurrent(steps, true));
    // Forward has one for each of the seven gates. Backward has one for the LSTM, and two for the GRU.
    assert!(long - short <= 3 * (7 + 3), "{short} and {long}");
}
