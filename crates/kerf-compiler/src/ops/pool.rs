//! Pools over the last axes of a tensor, and their gradients. A gradient gathers from the windows that cover each element,
//! so it needs no scatter.

use super::{
    Fold, fold,
    index::{load, or_outside},
    place_if_extreme,
    taps::{Place, last_axes, over_taps},
};
use crate::ir::{
    Builder, Scalar, Shape, Size, View,
    strides::{Map, elements},
};
use kerf_core::{DType, Dims, expr::Binary};
use kerf_nn::Reduction;
use std::ops::Range;

/// The windows along one axis. That of output `o` is from `(o * step + start) / divisor` up to `(o * step + end) / divisor`.
/// Their lengths repeat after `divisor` outputs, so they serve any input that the same numbers describe.
#[derive(Clone, Debug)]
pub struct Windows {
    input: Size,
    output: Size,
    step: i64,
    start: i64,
    end: i64,
    divisor: i64,
    dilation: i64,
    /// The padding on either side that an average counts.
    margin: usize,
    /// Whether the one window is the whole input. The numbers are then those of the recorded call alone.
    is_whole: bool,
}

impl Windows {
    pub fn sliding(
        [input, output]: [Size; 2],
        [size, stride, padding, dilation]: [usize; 4],
        counts_padding: bool,
    ) -> Self {
        let is_whole = output == 1 && (padding, dilation) == (0, 1) && input == size;
        let margin = if counts_padding { padding } else { 0 };
        let [size, step, padding, dilation] = [size, stride, padding, dilation].map(|number| number as i64);
        let end = (size - 1) * dilation + 1 - padding;
        Self { input, output, step, start: -padding, end, divisor: 1, dilation, margin, is_whole }
    }

    /// Windows that share the input out as evenly as they can, along each axis.
    pub fn adaptive(lengths: &[[Size; 2]]) -> Vec<Self> {
        // A mean over all pixels needs no windows, and so serves every size.
        let is_global = lengths.iter().all(|&[_, output]| output == 1);
        let along = |&[input, output]: &[Size; 2]| {
            let windows = Self::nearest([if is_global { input.hint().into() } else { input }, output], false);
            Self { input, end: windows.step + windows.divisor - 1, is_whole: is_global, ..windows }
        };
        lengths.iter().map(along).collect()
    }

    /// Windows of one element: that at each output's start, or at its centre.
    pub fn nearest([input, output]: [Size; 2], is_centred: bool) -> Self {
        let [step, divisor] = ratio([input, output]).map(|part| part * (1 + i64::from(is_centred)));
        let start = if is_centred { step / 2 } else { 0 };
        Self {
            input,
            output,
            step,
            start,
            end: start + divisor,
            divisor,
            dilation: 1,
            margin: 0,
            is_whole: false,
        }
    }

    /// Whether every place that comes of them fits an i32.
    pub fn fit(all: &[Self]) -> bool {
        let largest = |one: &Self| {
            let forward = one.output * one.step as usize + one.end.max(0) as usize;
            forward.max((one.input + 1) * one.divisor as usize + one.start.unsigned_abs() as usize)
        };
        let pixels = all.iter().map(|one| one.input).product::<Size>() * (all.len() + 1);
        all.iter().map(largest).chain([pixels]).all(|place| place <= i32::MAX as usize)
    }

    /// The first windows, which have every length and every overlap that any have.
    fn each(&self) -> impl Iterator<Item = Range<i64>> + Clone {
        let enough = (self.divisor + (self.end - self.start) / self.step + 1) as usize;
        let count = if self.output >= enough { enough } else { self.output.fixed() };
        (0..count as i64).map(|at| {
            (at * self.step + self.start) / self.divisor..(at * self.step + self.end) / self.divisor
        })
    }

    fn taps(&self) -> usize {
        self.each().map(|window| (window.end - window.start - 1) / self.dilation + 1).max().unwrap_or(1)
            as usize
    }

    /// The most windows that cover one element.
    fn depth(&self) -> usize {
        let windows = Vec::from_iter(self.each());
        let covering = |(last, window): (usize, &Range<i64>)| {
            last + 1 - windows.partition_point(|other| other.end <= window.start)
        };
        windows.iter().enumerate().map(covering).max().unwrap_or(1)
    }

    /// The length of every window, if they have one.
    fn length(&self) -> Option<i64> {
        let mut lengths = self.each().map(|window| window.end - window.start);
        lengths.next().filter(|&first| lengths.all(|other| other == first))
    }

    fn edge(&self, builder: &mut Builder, output: &View, offset: i64) -> View {
        let scaled = builder.with_number(Binary::Mul, output, self.step);
        let moved = builder.with_number(Binary::Add, &scaled, offset);
        builder.with_number(Binary::Div, &moved, self.divisor)
    }

    /// The input that a tap reads. It is out of range past the end of a shorter window.
    fn input(&self, builder: &mut Builder, Place { position, tap }: &Place) -> View {
        let (start, ahead) =
            (self.edge(builder, position, self.start), builder.with_number(Binary::Mul, tap, self.dilation));
        let input = if builder.is_zero(tap) { start } else { builder.binary(Binary::Add, &start, &ahead) };
        if self.length().is_some() {
            return input;
        }
        let end = self.edge(builder, position, self.end);
        let is_inside = builder.binary(Binary::Less, &input, &end);
        or_outside(builder, &is_inside, &input)
    }

    /// The window that covers an input, counted back from the last that does. It is out of range if there is none.
    fn output(&self, builder: &mut Builder, Place { position, tap }: &Place) -> View {
        let scaled = builder.with_number(Binary::Mul, position, self.divisor);
        // One more step keeps the dividend from being negative.
        let moved = builder.with_number(Binary::Add, &scaled, self.divisor - 1 - self.start + self.step);
        let after_last = builder.with_number(Binary::Div, &moved, self.step);
        let after_last = builder.with_size(Binary::Min, &after_last, self.output);
        let back = builder.with_number(Binary::Add, tap, 1);
        let output = builder.binary(Binary::Sub, &after_last, &back);
        let end = self.edge(builder, &output, self.end);
        let covers = builder.binary(Binary::Less, position, &end);
        or_outside(builder, &covers, &output)
    }

    /// What an average over the window of `output` divides by, unless that is 1.
    fn count(&self, builder: &mut Builder, output: &View) -> Option<View> {
        let (first, last) = (-(self.margin as i64), self.input + self.margin);
        let is_inside = || {
            let last_end = (self.output - 1) * self.step as usize + self.end.max(0) as usize;
            self.start >= first && last_end / self.divisor as usize <= last
        };
        if let Some(count) = self.length().filter(|_| is_inside()) {
            return (count > 1).then(|| builder.scalar(Scalar::Known(count as f32), &output.shape));
        }
        let [start, end] = [self.start, self.end].map(|offset| self.edge(builder, output, offset));
        let (start, end) =
            (builder.with_number(Binary::Max, &start, first), builder.with_size(Binary::Min, &end, last));
        let count = builder.binary(Binary::Sub, &end, &start);
        let count = builder.with_number(Binary::Max, &count, 1);
        Some(builder.convert(&count, DType::F32))
    }
}

/// Two lengths in lowest terms. Every call must have that ratio.
pub(super) fn ratio([first, second]: [Size; 2]) -> [i64; 2] {
    let common = num_integer::gcd(first.hint(), second.hint());
    let [numerator, denominator] = [first, second].map(|length| length.hint() / common);
    (first * denominator).must_equal(second * numerator);
    [numerator as i64, denominator as i64]
}

/// The elements of `x` at the places that `index` gives along each axis, and those places.
fn read(
    builder: &mut Builder,
    x: &View,
    (windows, places): (&[Windows], &[Place]),
    index: fn(&Windows, &mut Builder, &Place) -> View,
    fill: f32,
) -> (View, Vec<View>) {
    let indices =
        Vec::from_iter(windows.iter().zip(places).map(|(windows, place)| index(windows, builder, place)));
    (load(builder, x, &last_axes(x, windows.len()), &indices, fill), indices)
}

/// `x` over the count of the windows of `outputs`.
fn divided(builder: &mut Builder, x: View, windows: &[Windows], outputs: &[View]) -> View {
    let counts = Vec::from_iter(
        windows.iter().zip(outputs).filter_map(|(windows, output)| windows.count(builder, output)),
    );
    let count = counts.into_iter().reduce(|product, count| builder.binary(Binary::Mul, &product, &count));
    count.map_or(x.clone(), |count| builder.binary(Binary::Div, &x, &count))
}

fn is_global(windows: &[Windows]) -> bool {
    windows.iter().all(|one| one.is_whole)
}

/// Does `work` in f32, where a sum cannot overflow. Its result has the present type.
fn in_f32(builder: &mut Builder, work: impl FnOnce(&mut Builder) -> View) -> View {
    let result = builder.with_dtype(DType::F32, work);
    builder.storable(&result, builder.dtype)
}

pub fn average(builder: &mut Builder, x: &View, windows: &[Windows], shape: &[Size]) -> View {
    if is_global(windows) {
        return fold(builder, Fold::Mean, x, builder.dtype, shape);
    }
    in_f32(builder, |builder| {
        let taps = Dims::from_iter(windows.iter().map(Windows::taps));
        let sum = over_taps(builder, Reduction::Sum, &taps, shape, |builder, places| {
            read(builder, x, (windows, places), Windows::input, 0.0).0
        });
        let outputs =
            Vec::from_iter(last_axes(x, windows.len()).iter().map(|&axis| builder.position(shape, axis)));
        divided(builder, sum, windows, &outputs)
    })
}

/// The input has `shape`.
pub fn average_backward(builder: &mut Builder, gradient: &View, windows: &[Windows], shape: &[Size]) -> View {
    if is_global(windows) {
        let count = builder.scalar(Scalar::Count(elements(shape) / elements(&gradient.shape)), shape);
        return builder.binary(Binary::Div, &gradient.expand(shape), &count);
    }
    in_f32(builder, |builder| {
        over_taps(
            builder,
            Reduction::Sum,
            &Dims::from_iter(windows.iter().map(Windows::depth)),
            shape,
            |builder, places| {
                let (term, outputs) = read(builder, gradient, (windows, places), Windows::output, 0.0);
                divided(builder, term, windows, &outputs)
            },
        )
    })
}

pub fn max(builder: &mut Builder, x: &View, windows: &[Windows], shape: &[Size]) -> View {
    over_taps(
        builder,
        Reduction::Max,
        &Dims::from_iter(windows.iter().map(Windows::taps)),
        shape,
        |builder, places| read(builder, x, (windows, places), Windows::input, f32::NEG_INFINITY).0,
    )
}

/// The first pixel of each window that is its `max`, in row-major order over the pooled axes.
pub fn max_indices(builder: &mut Builder, x: &View, windows: &[Windows], max: &View) -> View {
    let pixels = elements(&x.shape[x.shape.len() - windows.len()..]);
    over_taps(
        builder,
        Reduction::Min,
        &Dims::from_iter(windows.iter().map(Windows::taps)),
        &max.shape,
        |builder, places| {
            let (term, inputs) = read(builder, x, (windows, places), Windows::input, f32::NEG_INFINITY);
            let none = builder.size_like(&inputs[0], pixels);
            // Padding ties with a window of minus infinities. That after the end comes too late to win.
            let pixel = pixel(builder, windows, &inputs, |builder, input, distance| {
                let is_padding = builder.with_number(Binary::Less, input, 0);
                builder.select(&is_padding, &none, &distance)
            });
            place_if_extreme(builder, &term, max, &pixel, &none)
        },
    )
}

/// The input has `shape`, and `indices` are those of [`max_indices`].
pub fn max_backward(
    builder: &mut Builder,
    gradient: &View,
    indices: &View,
    windows: &[Windows],
    shape: &[Size],
) -> View {
    in_f32(builder, |builder| {
        over_taps(
            builder,
            Reduction::Sum,
            &Dims::from_iter(windows.iter().map(Windows::depth)),
            shape,
            |builder, places| {
                let [term, winner] =
                    [gradient, indices].map(|x| read(builder, x, (windows, places), Windows::output, 0.0).0);
                let positions = Vec::from_iter(places.iter().map(|place| place.position.clone()));
                let own = pixel(builder, windows, &positions, |_, _, distance| distance);
                let winner = builder.convert(&winner, DType::I32);
                let (has_won, zero) =
                    (builder.binary(Binary::Equal, &winner, &own), builder.constant(0.0, &own.shape));
                builder.select(&has_won, &term, &zero)
            },
        )
    })
}

/// The number of the pixel at `inputs`. `adjust` gets each axis's place, and the distance that it adds.
fn pixel(
    builder: &mut Builder,
    windows: &[Windows],
    inputs: &[View],
    adjust: impl Fn(&mut Builder, &View, View) -> View,
) -> View {
    let strides = Map::dense(&Shape::from_iter(windows.iter().map(|windows| windows.input))).strides;
    let distance = |(input, &stride): (&View, &Size)| {
        let distance = builder.with_size(Binary::Mul, input, stride);
        adjust(builder, input, distance)
    };
    let distances = Vec::from_iter(inputs.iter().zip(&strides).map(distance));
    distances
        .into_iter()
        .reduce(|sum, distance| builder.binary(Binary::Add, &sum, &distance))
        .expect("a pool has an axis")
}
