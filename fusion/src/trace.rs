//! A window's operations, and what a call of them has.

use crate::operation::{Function, Indexing, Meaning, Note, is_integer, meaning, quantized::Packed, updated};
use burn_fusion::stream::{Context, ScalarId};
use burn_ir::{OperationIr, ScalarIr, TensorId, TensorIr, TensorStatus};
use burn_std::{DType, bf16, f16};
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
    /// The operations that have scalars, each with their places.
    with_scalars: Vec<(usize, std::ops::Range<usize>)>,
    /// In the order of their operations.
    ranges: Vec<Range>,
    /// How many relative lengths there are.
    pub extents: usize,
}

/// One axis of a slice.
struct Range {
    position: usize,
    number: usize,
    /// The relative lengths of the tensor and of the piece.
    lengths: [usize; 2],
}

/// All of one call that decides its plans.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Call {
    pub key: Key,
    /// By their relative numbers.
    pub extents: Vec<usize>,
    /// The strides and then the bytes of each input that has strides.
    pub strides: Vec<usize>,
    /// Where the piece of each range starts.
    pub starts: Vec<usize>,
}

/// What a program must have in common with a call, besides a class of sizes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Key {
    pub inputs: Vec<Input>,
    /// The step of each range.
    pub steps: Vec<isize>,
    /// The form of each operation that has scalars.
    pub forms: Vec<Form>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Input {
    Strided,
    Quantized(Box<Packed>),
    /// Strides cannot describe it.
    Other,
}

impl Call {
    pub fn add_strided(&mut self, strides: Dims, bytes: usize) {
        self.key.inputs.push(Input::Strided);
        self.strides.extend(strides.into_iter().chain([bytes]));
    }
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
            if let Meaning::Note(Note::Keep, kept) = meaning {
                kept.iter().for_each(|tensor| _ = consumed.remove(&tensor.id));
            }
            known.extend(operation.outputs().map(|output| output.id));
            let places = match (meaning, meaning.scalars()) {
                (Meaning::Update(update), _) => update.scalars.len(),
                (_, Some((given, _, dtype))) => given.len() * places_of(dtype),
                _ => 0,
            };
            with_scalars.extend((places > 0).then_some((position, scalars..scalars + places)));
            scalars += places;
            ranges.extend(ranges_of(position, meaning));
            inputs.extend(operation.outputs().filter(|_| matches!(meaning, Meaning::Upload)).cloned());
        }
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

    /// One call, with no inputs yet, and its scalars.
    pub fn call<H>(&self, call: &Context<H>) -> (Call, Vec<f32>) {
        let mut scalars = Vec::with_capacity(2 * self.with_scalars.len());
        let form =
            |&(position, _): &(usize, _)| match (&self.meanings[position], self.meanings[position].scalars())
            {
                (Meaning::Update(update), _) => {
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
        let extents =
            Vec::from_iter((0..self.extents).map(|relative| call.shapes_relative2global[&relative]));
        let span = |&Range { number, lengths, .. }: &Range| {
            let (slice, [whole, piece]) = (call.ranges[number], lengths.map(|relative| extents[relative]));
            let range = slice.to_range(whole);
            let reach = piece.saturating_sub(1) * slice.step.unsigned_abs();
            (if slice.step > 0 { range.start } else { range.end.saturating_sub(1 + reach) }, slice.step)
        };
        let (starts, steps) = self.ranges.iter().map(span).unzip();
        (
            Call { key: Key { inputs: Vec::new(), steps, forms }, extents, strides: Vec::new(), starts },
            scalars,
        )
    }

    /// For the operation at `position`, if it has scalars: the place of its form, and those of its scalars.
    pub fn scalars_at(&self, position: usize) -> Option<(usize, std::ops::Range<usize>)> {
        let index = self.with_scalars.binary_search_by_key(&position, |(known, _)| *known).ok()?;
        Some((index, self.with_scalars[index].1.clone()))
    }

    /// The places of the ranges of the operation at `position`.
    pub fn ranges_at(&self, position: usize) -> std::ops::Range<usize> {
        let before = |position| self.ranges.partition_point(|range| range.position < position);
        before(position)..before(position + 1)
    }
}

fn ranges_of(position: usize, meaning: &Meaning) -> Vec<Range> {
    let [whole, piece] = match meaning {
        Meaning::View(view) => [&view.input, &view.out],
        Meaning::Indexing(indexing) if let Indexing::SliceAssign(assign, _) = &**indexing => {
            [&assign.out, &assign.value]
        }
        _ => return Vec::new(),
    };
    let range = |(axis, &number): (usize, &usize)| Range {
        position,
        number,
        lengths: [whole.shape[axis], piece.shape[axis]],
    };
    meaning.ranges().iter().enumerate().map(range).collect()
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
