//! A convolution on the host, as a direct loop in f64.

use super::problem::{Convolution, Direction};
use crate::reference::{Product, decode, offset, position};

impl Convolution {
    /// The element at `at` of the outputs, before the epilogue.
    #[doc(hidden)]
    pub fn product(&self, [a, b]: [&[u8]; 2], at: &[usize]) -> Product {
        let [input, weight, output] = self.roles().map(|tensor| tensor.shape());
        let (inputs, outputs) = (weight[1], weight[0] / self.geometry.groups);
        // The sum runs over these: channels or images, and then taps or pixels.
        let (count, space) = match self.geometry.direction {
            Direction::Forward => (inputs, &weight[2..]),
            Direction::InputGradient => (outputs, &weight[2..]),
            Direction::WeightGradient => (input[0], &output[2..]),
        };
        let mut product = Product::default();
        for place in (0..space.iter().product()).map(|index| position(space, index)) {
            let met = (0..space.len()).map(|axis| self.met(axis, at[axis + 2], place[axis]));
            let Some(met) = met.collect::<Option<Vec<_>>>() else { continue };
            let [mut of_a, mut of_b] = [&met[..], &place[..]].map(|space| [&[0, 0], space].concat());
            for term in 0..count {
                [of_a[0], of_a[1], of_b[0], of_b[1]] = match self.geometry.direction {
                    Direction::Forward => [at[0], at[1] / outputs * inputs + term, at[1], term],
                    Direction::InputGradient => {
                        let channel = at[1] / inputs * outputs + term;
                        [at[0], channel, channel, at[1] % inputs]
                    }
                    Direction::WeightGradient => [term, at[0] / outputs * inputs + at[1], term, at[0]],
                };
                let [x, y] = [(&self.parts.a, a, &of_a), (&self.parts.b, b, &of_b)]
                    .map(|(layout, bytes, at)| decode(layout.dtype(), bytes, offset(layout, at)));
                product.sum += x * y;
                product.magnitude += (x * y).abs();
                product.terms += 1;
            }
        }
        product
    }

    /// Along `axis`, the place in A that meets place `of_b` in B for place `of_result`, unless that is outside A.
    fn met(&self, axis: usize, of_result: usize, of_b: usize) -> Option<usize> {
        let (stride, dilation, before) =
            (self.geometry.stride[axis], self.geometry.dilation[axis], self.geometry.padding[axis].0);
        let place = match self.geometry.direction {
            Direction::Forward => (of_result * stride + of_b * dilation).checked_sub(before),
            Direction::WeightGradient => (of_b * stride + of_result * dilation).checked_sub(before),
            Direction::InputGradient => {
                let reach = (of_result + before).checked_sub(of_b * dilation)?;
                reach.is_multiple_of(stride).then_some(reach / stride)
            }
        };
        place.filter(|&place| place < self.parts.a.shape()[axis + 2])
    }
}
