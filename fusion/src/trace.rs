//! A window's operations, and what differs from one call of them to the next.

use crate::operation::{Function, Meaning, is_integer, meaning, quantized::Packed, updated};
use burn_fusion::stream::{Context, ScalarId};
use burn_ir::{OperationIr, ScalarIr, TensorId, TensorIr, TensorStatus};
use burn_std::{DType, Slice, bf16, f16};
use kerf_core::{Dims, expr::Binary};
use std::collections::HashSet;

/// The largest whole exponent that becomes multiplications.
const MAX_MULTIPLIED_POWER: f32 = 4.0;

pub struct Trace {
    pub operations: Vec<OperationIr>,
    pub meanings: Vec<Meaning>,
    /// The tensors that exist before it runs.
    pub inputs: Vec<TensorIr>,
    /// The tensors that nothing can read after it.
    pub consumed: HashSet<TensorId>,
    /// The operations that have scalars, each with the place of its first.
    with_scalars: Vec<(usize, usize)>,
    /// The numbers of the slices' ranges, in ascending order.
    ranges: Vec<usize>,
    /// How many relative lengths there are.
    extents: usize,
}

/// All of one call that decides its program.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Sizes {
    /// `None` for an input that strides cannot describe.
    pub inputs: Vec<Option<Input>>,
    extents: Vec<usize>,
    ranges: Vec<Slice>,
    /// The form of each operation that has scalars.
    forms: Vec<Form>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Input {
    pub strides: Dims,
    pub bytes: usize,
    /// If it is quantized. It then has no strides of its given.
    pub packed: Option<Box<Packed>>,
}

/// What the values of an operation's scalars decide of its code.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Form {
    Plain,
    Power(u8),
    /// The exponent is -1/2, as in the derivative of a square root.
    InverseRoot,
    /// A bound is NaN, and so is the result.
    Nan,
    /// An approximate division multiplies by the reciprocal, which such a divisor lacks.
    Subnormal,
}

impl Trace {
    pub fn new(operations: Vec<OperationIr>) -> Self {
        let meanings: Vec<_> = operations.iter().map(meaning).collect();
        let (mut known, mut inputs, mut consumed) = (HashSet::new(), Vec::new(), HashSet::new());
        let (mut with_scalars, mut scalars, mut ranges) = (Vec::new(), 0, Vec::new());
        for (position, (operation, meaning)) in operations.iter().zip(&meanings).enumerate() {
            inputs.extend(operation.inputs().filter(|input| known.insert(input.id)).cloned());
            let last_used = operation.inputs().filter(|input| input.status == TensorStatus::ReadWrite);
            consumed.extend(last_used.map(|input| input.id));
            known.extend(operation.outputs().map(|output| output.id));
            let places = match (meaning, meaning.scalars()) {
                (Meaning::AdamW(update), _) => update.scalars.len(),
                (_, Some((given, _, dtype))) => given.len() * places_of(dtype),
                _ => 0,
            };
            with_scalars.extend((places > 0).then_some((position, scalars)));
            scalars += places;
            ranges.extend(meaning.ranges());
            inputs.extend(operation.outputs().filter(|_| matches!(meaning, Meaning::Upload)).cloned());
        }
        ranges.sort_unstable();
        let tensors = operations.iter().flat_map(OperationIr::nodes);
        let extents = tensors.flat_map(|tensor| tensor.shape.iter()).max().map_or(0, |last| last + 1);
        Self { operations, meanings, inputs, consumed, with_scalars, ranges, extents }
    }

    /// Whether it has an optimizer's update.
    pub fn updates_weights(&self) -> bool {
        let is_update = |at: usize| {
            updated(self.operations[..at].last(), &self.operations[at], &self.meanings[at]).is_some()
        };
        (0..self.operations.len()).any(is_update)
    }

    /// One call's sizes, and its scalars.
    pub fn sizes<H>(&self, call: &Context<H>, inputs: Vec<Option<Input>>) -> (Sizes, Vec<f32>) {
        let mut scalars = Vec::with_capacity(2 * self.with_scalars.len());
        let form = |&(position, _): &(usize, usize)| match (
            &self.meanings[position],
            self.meanings[position].scalars(),
        ) {
            (Meaning::AdamW(update), _) => {
                scalars.extend(update.scalars.iter().map(|&given| scalar(call, given).elem::<f32>()));
                Form::Plain
            }
            (_, Some((given, _, dtype))) if is_integer(dtype) => {
                scalars.extend(given.iter().flat_map(|&given| words(scalar(call, given))));
                Form::Plain
            }
            (_, Some((given, function, dtype))) => {
                let (form, values) = floats(|place| scalar(call, given[place]).elem(), function, dtype);
                scalars.extend(&values[..given.len()]);
                form
            }
            _ => unreachable!("no other has scalars"),
        };
        let forms = self.with_scalars.iter().map(form).collect();
        let extents = (0..self.extents).map(|relative| call.shapes_relative2global[&relative]).collect();
        let ranges = self.ranges.iter().map(|&number| call.ranges[number]).collect();
        (Sizes { inputs, extents, ranges, forms }, scalars)
    }

    /// The form of the operation at `position`, and the place of its first scalar.
    pub fn form(&self, sizes: &Sizes, position: usize) -> (Form, usize) {
        let index = self.with_scalars.binary_search_by_key(&position, |&(known, _)| known);
        index.map_or((Form::Plain, 0), |index| (sizes.forms[index], self.with_scalars[index].1))
    }

    pub fn range(&self, sizes: &Sizes, number: usize) -> Slice {
        sizes.ranges[self.ranges.binary_search(&number).expect("every slice's ranges are listed")]
    }
}

impl Sizes {
    pub fn shape(&self, tensor: &TensorIr) -> Dims {
        tensor.shape.iter().map(|&relative| self.extents[relative]).collect()
    }
}

/// The places that a scalar of this type takes among a call's. An integer has its two words as the bits of two.
pub fn places_of(dtype: DType) -> usize {
    1 + usize::from(is_integer(dtype))
}

fn scalar<H>(call: &Context<H>, placeholder: ScalarIr) -> ScalarIr {
    call.scalars[&ScalarId { value: placeholder.elem() }]
}

fn words(scalar: ScalarIr) -> [f32; 2] {
    let bits = match scalar {
        ScalarIr::Float(value) => value as i128 as u64,
        ScalarIr::Int(value) => value.cast_unsigned(),
        ScalarIr::UInt(value) => value,
        ScalarIr::Bool(value) => value.into(),
    };
    [bits as u32, (bits >> 32) as u32].map(f32::from_bits)
}

/// Arithmetic uses scalars in f32. Comparisons, clamps and exponents round them to the tensor's type, as Burn does.
fn floats(given: impl Fn(usize) -> f32, function: Function, dtype: DType) -> (Form, [f32; 2]) {
    let round = |value: f32| match dtype {
        DType::F16 => f16::from_f32(value).into(),
        DType::BF16 => bf16::from_f32(value).into(),
        _ => value,
    };
    let exact = given(0);
    let rounded: f32 = round(exact);
    match function {
        Function::Arithmetic(Binary::Pow) => {
            let is_small = rounded.fract() == 0.0 && (1.0..=MAX_MULTIPLIED_POWER).contains(&rounded);
            let other = if rounded == -0.5 { Form::InverseRoot } else { Form::Plain };
            (if is_small { Form::Power(rounded as u8) } else { other }, [rounded; 2])
        }
        Function::Arithmetic(_) => {
            let value = if rounded.is_normal() { exact } else { rounded };
            (if value.is_subnormal() { Form::Subnormal } else { Form::Plain }, [value; 2])
        }
        Function::Clamp => {
            let high = round(given(1));
            if rounded.is_nan() || high.is_nan() {
                (Form::Nan, [f32::NAN; 2])
            } else {
                (Form::Plain, [rounded, high])
            }
        }
        _ => (Form::Plain, [rounded; 2]),
    }
}
