//! Burn's own modules and its `attention`.

use super::{INTERPRETED, Mode, Outcome};
use crate::{
    harness::{Run, Tolerance, agree, device, dtypes, execute, has_cuda, take_turn},
    model::Trainer,
    process,
};
use burn::{
    module::{ModuleMapper, Param},
    nn::{
        attention::{
            CrossAttentionConfig, MhaInput, MultiHeadAttention, MultiHeadAttentionConfig,
            generate_autoregressive_mask,
        },
        transformer::{TransformerDecoderConfig, TransformerDecoderInput},
    },
    optim::AdamWConfig,
    prelude::*,
    tensor::{DType, module, ops::AttentionModuleOptions},
};

const WIDTH: usize = 32;
const TOKENS: [usize; 3] = [2, 9, WIDTH];
const CONTEXT: [usize; 3] = [2, 14, WIDTH];

/// `module` with the same parameters on every device.
fn filled<M: Module>(run: &mut Run, module: M) -> M {
    struct Filler<'a>(&'a mut Run);
    impl ModuleMapper for Filler<'_> {
        fn map_float<const D: usize>(&mut self, parameter: Param<Tensor<D>>) -> Param<Tensor<D>> {
            Param::from_tensor(
                self.0.values(parameter.dims(), |random| rand::RngExt::random_range(random, -0.3..0.3)),
            )
        }
    }
    let module = module.map(&mut Filler(run));
    run.start();
    module
}

/// The first three tokens of the first sequence.
fn left_padding(length: usize, device: &Device) -> Tensor<2, Bool> {
    Tensor::from_data(TensorData::new((0..2 * length).map(|token| token < 3).collect(), [2, length]), device)
}

fn multi_head(run: &mut Run, x: Tensor<3>, is_quiet: bool) -> burn::nn::attention::MhaOutput {
    let config = MultiHeadAttentionConfig::new(WIDTH, 2).with_dropout(0.0).with_quiet_softmax(is_quiet);
    let attention = filled(run, config.init(&run.device.clone()));
    let input = MhaInput::self_attn(x).mask_pad(left_padding(TOKENS[1], &run.device));
    attention.forward(input.mask_attn(generate_autoregressive_mask(2, TOKENS[1], &run.device)))
}

fn check_modules(mode: Mode) {
    for is_quiet in [false, true] {
        let program = mode.program([TOKENS], |run, [x]| multi_head(run, x, is_quiet).context);
        assert_eq!(Outcome::of_program(DType::F32, program), mode.fused(1), "{mode:?}");
    }
    let cross = mode.program([TOKENS, CONTEXT], |run, [x, context]| {
        let config = CrossAttentionConfig::new(WIDTH, WIDTH, 4, 2, 8).with_dropout(0.0);
        let attention = filled(run, config.init(&run.device.clone()));
        attention.forward(x, context, Some(left_padding(CONTEXT[1], &run.device)))
    });
    assert_eq!(Outcome::of_program(DType::F32, cross), mode.fused(1), "{mode:?}");
}

#[test]
fn multi_head_and_cross_attention_are_fused() {
    process::passes(&INTERPRETED, || Mode::ALL.into_iter().for_each(check_modules));
}

#[test]
fn their_kernels_pass_verify_mode() {
    process::passes(&[("KERF_MATMUL", "verify")], || check_modules(Mode::Training));
}

#[test]
fn a_decoder_is_fused() {
    process::passes(&INTERPRETED, || {
        for mode in Mode::ALL {
            let program = mode.program([TOKENS, CONTEXT], |run, [x, memory]| {
                let config = TransformerDecoderConfig::new(WIDTH, 24, 2, 2).with_dropout(0.0);
                let decoder = filled(run, config.init(&run.device.clone()));
                let mask = generate_autoregressive_mask(2, TOKENS[1], &run.device);
                decoder.forward(TransformerDecoderInput::new(x, memory).target_mask_attn(mask))
            });
            assert_eq!(Outcome::of_program(DType::F32, program), mode.fused(4), "{mode:?}");
        }
    });
}

#[test]
fn burns_attention_is_fused_with_every_option() {
    process::passes(&INTERPRETED, || {
        let cases = dtypes().into_iter().flat_map(|dtype| Mode::ALL.map(|mode| (dtype, mode)));
        for ((dtype, mode), options) in cases.flat_map(|case| (0..32).map(move |options| (case, options))) {
            let [has_mask, has_bias, is_causal, has_scale, has_cap] =
                [0, 1, 2, 3, 4].map(|bit| options >> bit & 1 == 1);
            let program =
                mode.program([[2, 3, 7, 16], [2, 3, 10, 16], [2, 3, 10, 12]], |run, [query, key, value]| {
                    // One query has no key at all.
                    let mask = run.mask([2, 3, 7, 10]).slice_fill(s![0, 0, 4, ..], true);
                    let bias = run.tensor([1, 3, 7, 10]).expand([2, 3, 7, 10]);
                    let options = AttentionModuleOptions {
                        scale: has_scale.then_some(0.4),
                        softcap: has_cap.then_some(2.0),
                        is_causal,
                    };
                    module::attention(
                        query,
                        key,
                        value,
                        has_mask.then_some(mask),
                        has_bias.then_some(bias),
                        options,
                    )
                });
            assert_eq!(
                Outcome::of_program(dtype, program),
                mode.fused(1),
                "{mode:?} in {dtype:?} with {options:05b}"
            );
        }
        let report = burn_kerf::report();
        assert!(report.attention_calls > 0 && report.other_fallbacks.is_empty(), "{report}");
    });
}

#[test]
fn weights_that_are_kept_are_right_and_cost_only_speed() {
    process::passes(&INTERPRETED, || {
        for mode in [Mode::Inference, Mode::Training, Mode::Reading] {
            let program = mode.program([TOKENS], |run, [x]| {
                let output = multi_head(run, x, false);
                run.keep(output.weights);
                output.context
            });
            let fate = Outcome::of_program(DType::F32, program);
            assert_eq!((fate.forward, fate.backward), (1, mode.fused(1).backward), "{mode:?}");
        }
        assert!(burn_kerf::report().to_string().contains("times, because the program reads the weights"));
    });
}

#[test]
fn an_encoder_with_dropout_trains_fused_from_its_first_step_on() {
    let _turn = take_turn();
    let mut trainer = Trainer::new(&device().autodiff(), 2, AdamWConfig::new().init());
    let mut losses = Vec::new();
    let fate = Outcome::of(|| losses.extend((0..20).map(|_| trainer.step().into_scalar::<f32>())));
    assert_eq!(fate, Mode::Training.fused(40));
    assert!(losses[19] < losses[0] / 2.0, "{losses:?}");
}

#[test]
fn a_first_step_needs_no_memory_for_scores() {
    process::passes(&[], || {
        let _turn = take_turn();
        let (device, tokens) = (device().autodiff(), if has_cuda() { 1 << 18 } else { 1 << 15 });
        let attention = MultiHeadAttentionConfig::new(4, 1).with_dropout(0.0).init(&device);
        // No query has a key, so the fused kernel has nothing to do.
        let (x, mask) =
            (Tensor::ones([1, tokens, 4], &device), Tensor::<2>::ones([1, tokens], &device).bool());
        let attention = MultiHeadAttention { min_float: f64::NEG_INFINITY, ..attention };
        let output = attention.forward(MhaInput::self_attn(x).mask_pad(mask)).context;
        let gradient = attention.query.weight.grad(&output.backward()).unwrap();
        assert!(gradient.try_into_data().is_ok());
    });
}

/// The keys and values lie in larger tensors, so reading too many heads finds numbers.
fn check_grouped_heads(device: fn() -> Device, dtype: DType) {
    let _turn = take_turn();
    let [found, expected] = [(device(), dtype), (Device::flex(), DType::F32)].map(|(device, dtype)| {
        let program = |run: &mut Run| {
            let query = run.tensor([2, 4, 5, 8]);
            let [key, value] = [(); 2].map(|()| run.tensor([2, 4, 6, 8]).narrow(1, 0, 2));
            let options = AttentionModuleOptions { scale: Some(0.5), ..Default::default() };
            run.keep(module::attention(query, key, value, None, None, options));
        };
        execute(device, dtype, program).0.remove(0).1
    });
    let allowed = Tolerance::Rounding.allowed(dtype, &expected);
    assert!(
        found.iter().zip(&expected).all(|(&ours, &theirs)| agree(ours, theirs, allowed(theirs))),
        "{found:?}"
    );
}

#[test]
fn groups_of_queries_share_a_head_of_keys_in_burns_attention() {
    dtypes().into_iter().for_each(|dtype| check_grouped_heads(device, dtype));
    let (_turn, ones) = (take_turn(), |heads| Tensor::<4>::ones([1, heads, 5, 8], &device()));
    let error = module::attention(ones(4), ones(3), ones(3), None, None, Default::default()).try_into_data();
    assert!(error.unwrap_err().to_string().contains("the queries are [1, 4, 5, 8], the keys [1, 3, 5, 8]"));
}

/// On wgpu, where Burn tunes its matmuls in seconds.
#[test]
fn so_they_do_where_burn_runs_it() {
    process::passes(&[("KERF_ATTENTION", "off")], || check_grouped_heads(crate::harness::wgpu, DType::F32));
}
