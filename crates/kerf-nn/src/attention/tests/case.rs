//! One problem with its data, run forward and backward inside guard bands.

use crate::{
    attention::{
        Attention, Engine,
        reference::{Reference, index},
    },
    random::KEY_WORDS,
    tests::{UNWRITTEN, client},
};
use kerf_core::{
    DType, Device, TensorLayout,
    host::{decode, encode, position},
};
use rand::{RngExt, SeedableRng, rngs::StdRng};

/// The bytes after each tensor.
const GUARD: usize = 64;

pub type At = [usize; 4];

/// bf16 where the device has it, and otherwise f16.
pub fn half() -> DType {
    if Device::of(&client()).supports(DType::BF16) { DType::BF16 } else { DType::F16 }
}

/// As a projection leaves it: heads inside tokens. Its rows are padded to 16 bytes, and a guard band lies before it.
pub fn projected(dtype: DType, shape @ [_, heads, tokens, size]: At) -> TensorLayout {
    let pitch = size.next_multiple_of(8);
    TensorLayout::new(dtype, &shape)
        .with_strides(&[tokens * heads * pitch, pitch, heads * pitch, 1])
        .with_offset(16)
}

fn positions(layout: &TensorLayout) -> impl Iterator<Item = (At, usize)> {
    (0..layout.shape().iter().product())
        .map(|element| position(layout.shape(), element))
        .map(|at| ([at[0], at[1], at[2], at[3]], index(layout, [at[0], at[1], at[2]], at[3])))
}

/// A buffer with NaN wherever `layout` has no element.
pub fn buffer(layout: &TensorLayout, mut value: impl FnMut(At) -> f64) -> Vec<u8> {
    let mut bytes = vec![0xff; layout.buffer_bytes().next_multiple_of(4) + GUARD];
    positions(layout).for_each(|(at, index)| encode(layout.dtype(), &mut bytes, index, value(at)));
    bytes
}

#[derive(Clone)]
pub struct Case {
    pub attention: Attention,
    /// Forward's, in order.
    pub inputs: Vec<Vec<u8>>,
    pub gradient: Vec<u8>,
    /// Of the output, and of the operands.
    pub gradients: (TensorLayout, [TensorLayout; 3]),
    pub bias_gradient: Option<TensorLayout>,
}

/// What one engine gave: the output, the statistics, and the three gradients.
pub struct Results(Vec<(TensorLayout, Vec<u8>)>);

impl Results {
    pub fn at(&self, result: usize, [batch, head, token, column]: At) -> f64 {
        let (layout, bytes) = &self.0[result];
        decode(layout.dtype(), bytes, index(layout, [batch, head, token], column))
    }
}

impl Case {
    /// For scores of this shape, one head of keys for each `group`, and heads of these sizes.
    pub fn new(
        dtype: DType,
        [batch, heads, queries, keys]: At,
        group: usize,
        [key, value]: [usize; 2],
    ) -> Self {
        let shapes = [
            (heads, queries, key),
            (heads / group, keys, key),
            (heads / group, keys, value),
            (heads, queries, value),
        ];
        Self::of(shapes.map(|(heads, tokens, size)| projected(dtype, [batch, heads, tokens, size])))
    }

    /// With random operands and a random gradient.
    pub fn of(layouts: [TensorLayout; 4]) -> Self {
        let mut random = StdRng::seed_from_u64(0);
        let [query, key, value, gradient] =
            layouts.each_ref().map(|layout| buffer(layout, |_| random.random_range(-2.0..2.0)));
        let [of_query, of_key, of_value, output] = layouts;
        Self {
            attention: Attention::new(of_query.clone(), of_key.clone(), of_value.clone(), output.clone()),
            inputs: vec![query, key, value],
            gradient,
            bias_gradient: None,
            gradients: (output, [of_query, of_key, of_value]),
        }
    }

    pub fn with(self, change: impl FnOnce(Attention) -> Attention) -> Self {
        Self { attention: change(self.attention), ..self }
    }

    pub fn with_operand(mut self, operand: usize, value: impl FnMut(At) -> f64) -> Self {
        self.inputs[operand] = buffer(&self.attention.operands[operand], value);
        self
    }

    /// Masks come before a bias, and that before dropout.
    pub fn with_mask(mut self, shape: At, fill: f32, mut is_masked: impl FnMut(At) -> bool) -> Self {
        let dtype = if Device::of(&client()).supports(DType::U8) { DType::U8 } else { DType::U32 };
        let layout = TensorLayout::new(dtype, &shape).with_offset(3);
        self.inputs.push(buffer(&layout, |at| is_masked(at).into()));
        let masks = [&self.attention.masks[..], &[layout]].concat();
        self.with(|attention| attention.with_masks(masks, fill))
    }

    pub fn with_bias(mut self, shape: At, is_under_masks: bool, value: impl FnMut(At) -> f64) -> Self {
        let layout = TensorLayout::new(DType::F32, &shape).with_offset(1);
        self.inputs.push(buffer(&layout, value));
        self.with(
            |own| if is_under_masks { own.with_bias_under_masks(layout) } else { own.with_bias(layout) },
        )
    }

    pub fn with_dropout(mut self, rate: f32, seed: u64) -> Self {
        let mut random = StdRng::seed_from_u64(seed);
        self.inputs.push(buffer(&TensorLayout::new(DType::F32, &[1, 1, 1, KEY_WORDS]), |_| random.random()));
        self.with(|attention| attention.with_dropout(rate))
    }

    pub fn backward(&self) -> Attention {
        let backward = self.attention.clone().backward(self.gradients.0.clone(), self.gradients.1.clone());
        self.bias_gradient.clone().into_iter().fold(backward, Attention::with_bias_gradient)
    }

    /// Checks forward on the device's fastest engine, which takes the host a small part of [`Self::check`]'s time.
    pub fn check_forward(&self) {
        check(&self.attention, &self.inputs);
    }

    /// Checks forward and backward on each engine that takes them.
    pub fn check(&self) -> Vec<Results> {
        let device = Device::of(&client());
        let run = |engine| {
            let [forward, backward] = [self.attention.clone(), self.backward()].map(|own| own.on(engine));
            let outputs = check(&forward, &self.inputs);
            let gradients = check(
                &backward,
                &[&self.inputs[..], &outputs, std::slice::from_ref(&self.gradient)].concat(),
            );
            let layouts = forward.outputs().into_iter().chain(backward.outputs());
            Results(layouts.zip(outputs.into_iter().chain(gradients)).collect())
        };
        let faster = [Engine::Tf32, Engine::TensorOp, Engine::Hopper].into_iter();
        let faster = faster.filter(|&engine| self.backward().on(engine).plan(&device).is_ok());
        [Engine::Simt].into_iter().chain(faster).map(run).collect()
    }
}

/// Checks every element of every output, that nothing else was written, and that the bits repeat.
fn check(attention: &Attention, inputs: &[Vec<u8>]) -> Vec<Vec<u8>> {
    let (client, layouts) = (client(), attention.outputs());
    let plan = attention.plan(&Device::of(&client)).unwrap();
    let launch = || {
        let blank =
            layouts.iter().map(|layout| vec![UNWRITTEN; layout.buffer_bytes().next_multiple_of(4) + GUARD]);
        let handles: Vec<_> =
            inputs.iter().cloned().chain(blank).map(|bytes| client.create_from_slice(&bytes)).collect();
        let handles: Vec<_> = handles.iter().collect();
        let (inputs, outputs) = handles.split_at(inputs.len());
        plan.launch(&client, inputs, outputs).unwrap();
        outputs.iter().map(|&output| client.read_one(output.clone()).unwrap().to_vec()).collect::<Vec<_>>()
    };
    let outputs = launch();
    let [read, found] = [inputs, &outputs].map(|all| all.iter().map(Vec::as_slice).collect::<Vec<_>>());
    if let Err(error) = Reference::new(attention, &read).check(&found, true) {
        panic!("{error}, in {attention:?}");
    }
    for (layout, mut rest) in layouts.iter().zip(outputs.clone()) {
        let size = layout.dtype().size();
        positions(layout).for_each(|(_, index)| rest[index * size..][..size].fill(UNWRITTEN));
        assert!(rest.iter().all(|&byte| byte == UNWRITTEN), "{layout:?} is overrun in {attention:?}");
    }
    assert!(outputs == launch(), "the bits differ in {attention:?}");
    outputs
}
