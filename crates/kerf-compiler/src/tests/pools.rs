//! A pool's gradient is the transpose of the pool, for every small kind of window.

use super::{interpret::interpret, writer::Writer};
use crate::{
    ir::{Builder, Size, View, strides::constant},
    ops::pool::{self, Windows},
};
use kerf_core::{DType, host::position};

type Function = fn(&mut Builder, &View, &[Windows], &[Size]) -> View;

fn lengths_up_to<const N: usize>(limits: [usize; N]) -> impl Iterator<Item = [usize; N]> {
    (0..limits.iter().product())
        .map(move |place| std::array::from_fn(|axis| position(&limits, place)[axis] + 1))
}

/// What `function` makes of each row of an identity matrix.
fn matrix(function: Function, windows: &Windows, [from, to]: [usize; 2]) -> Vec<f64> {
    let mut writer = Writer::new(DType::F32);
    let identity = writer.input(&[from, from]);
    let result =
        function(&mut writer.builder, &identity, std::slice::from_ref(windows), &constant(&[from, to]));
    writer.output(&result);
    let identity = (0..from * from).map(|place| (f64::from(place % (from + 1) == 0), 0.0)).collect();
    interpret(&writer.finish(), &[identity]).remove(0).into_iter().map(|(value, _)| value).collect()
}

fn assert_transposed(windows: &Windows, [input, output]: [usize; 2]) {
    let forward = matrix(pool::average, windows, [input, output]);
    let backward = matrix(pool::average_backward, windows, [output, input]);
    let transposed = (0..input * output).map(|place| backward[place % output * input + place / output]);
    assert_eq!(forward, Vec::from_iter(transposed), "{windows:?}");
}

#[test]
fn sliding_windows() {
    for [input, size, stride] in lengths_up_to([8, 6, 4]) {
        for padding in (0..=size / 2).filter(|padding| input + 2 * padding >= size) {
            let room = input + 2 * padding - size;
            for (last, counts_padding) in [(room / stride, false), (room.div_ceil(stride), true)] {
                let lengths = [input, last + 1];
                let windows =
                    Windows::sliding(lengths.map(Size::new), [size, stride, padding, 1], counts_padding);
                assert_transposed(&windows, lengths);
            }
        }
    }
}

#[test]
fn adaptive_and_nearest_windows() {
    for lengths in lengths_up_to([11, 11]) {
        let sizes = lengths.map(Size::new);
        for windows in [
            Windows::adaptive(&[sizes]).remove(0),
            Windows::nearest(sizes, false),
            Windows::nearest(sizes, true),
        ] {
            assert_transposed(&windows, lengths);
        }
    }
}
