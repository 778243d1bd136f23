//! One update in Burn's own operations, for wherever Kerf does not compile it.

use burn::tensor::{DType, Shape};
use burn_backend::{Backend, BoolDType, Scalar, TensorMetadata, tensor::FloatTensor};
use kerf_compiler::ops::update::{Arithmetic, Method, SCALARS};
use kerf_core::expr::Binary;

#[derive(Clone, Debug)]
pub struct Update {
    pub method: Method,
    /// As [`Arithmetic::scalar`] lists them.
    pub scalars: [f64; SCALARS],
}

/// The type of the state of a parameter of this type.
pub fn wide(dtype: DType) -> DType {
    if matches!(dtype, DType::F16 | DType::BF16) { DType::F32 } else { dtype }
}

impl Update {
    /// `inputs` are the parameter, its gradient, and any state as a [stack]. The results are the same, without the gradient.
    pub fn compute<B: Backend>(&self, mut inputs: Vec<FloatTensor<B>>) -> Vec<FloatTensor<B>> {
        let state = inputs.split_off(2);
        inputs.extend(state.into_iter().flat_map(unstack::<B>));
        let (narrow, device) = (inputs[0].dtype(), inputs[0].device());
        let mask = burn_backend::get_device_settings::<B>(&device).bool_dtype;
        let mut tensors =
            Tensors::<B> { scalars: self.scalars, narrow, mask, shape: inputs[0].shape(), device };
        let inputs =
            Vec::from_iter(inputs.into_iter().map(|input| B::float_cast(input, wide(narrow).into())));
        let mut outputs = self.method.apply(&mut tensors, &inputs, wide(narrow) != narrow);
        let state = stack::<B>(outputs.split_off(1));
        outputs.into_iter().map(|weight| B::float_cast(weight, narrow.into())).chain(state).collect()
    }
}

/// `parts` along a new first axis, if there are any. The host's work grows with the number of tensors.
pub fn stack<B: Backend>(parts: Vec<FloatTensor<B>>) -> Option<FloatTensor<B>> {
    let shape = Shape::from([&[1], &parts.first()?.shape()[..]].concat());
    Some(B::float_cat(parts.into_iter().map(|part| B::float_reshape(part, shape.clone())).collect(), 0))
}

pub fn unstack<B: Backend>(stack: FloatTensor<B>) -> impl Iterator<Item = FloatTensor<B>> {
    let shape = stack.shape();
    (0..shape[0]).map(move |part| {
        B::float_reshape(
            B::float_slice(stack.clone(), &[(part..part + 1).into()]),
            shape[1..].to_vec().into(),
        )
    })
}

struct Tensors<B: Backend> {
    scalars: [f64; SCALARS],
    narrow: DType,
    mask: BoolDType,
    shape: Shape,
    device: B::Device,
}

impl<B: Backend> Tensors<B> {
    fn full(&self, value: f64) -> FloatTensor<B> {
        self.spread(B::float_full([1].into(), Scalar::Float(value), &self.device, wide(self.narrow).into()))
    }

    fn spread(&self, element: FloatTensor<B>) -> FloatTensor<B> {
        B::float_expand(B::float_reshape(element, vec![1; self.shape.num_dims()].into()), self.shape.clone())
    }
}

impl<B: Backend> Arithmetic for Tensors<B> {
    type Value = FloatTensor<B>;

    fn scalar(&mut self, place: usize) -> Self::Value {
        self.full(self.scalars[place])
    }

    fn zero(&mut self) -> Self::Value {
        self.full(0.0)
    }

    fn binary(&mut self, function: Binary, left: &Self::Value, right: &Self::Value) -> Self::Value {
        let (left, right) = (left.clone(), right.clone());
        let compare = match function {
            Binary::Add => return B::float_add(left, right),
            Binary::Sub => return B::float_sub(left, right),
            Binary::Mul => return B::float_mul(left, right),
            Binary::Div => return B::float_div(left, right),
            Binary::Less => B::float_lower,
            Binary::LessOrEqual => B::float_lower_equal,
            Binary::Equal => B::float_equal,
            _ => unreachable!("no update has {function:?}"),
        };
        B::bool_into_float(compare(left, right, self.mask), wide(self.narrow).into())
    }

    fn select(&mut self, test: &Self::Value, chosen: &Self::Value, otherwise: &Self::Value) -> Self::Value {
        let is_chosen = B::float_greater_elem(test.clone(), Scalar::Float(0.0), self.mask);
        B::float_mask_where(otherwise.clone(), is_chosen, chosen.clone())
    }

    fn sqrt(&mut self, x: &Self::Value) -> Self::Value {
        B::float_sqrt(x.clone())
    }

    fn sum(&mut self, x: &Self::Value) -> Self::Value {
        self.spread(B::float_sum(x.clone()))
    }

    fn round(&mut self, x: &Self::Value) -> Self::Value {
        B::float_cast(B::float_cast(x.clone(), self.narrow.into()), wide(self.narrow).into())
    }
}
