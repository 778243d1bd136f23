//! A patch embedding: a convolution whose patches tile the image. They are then only the image in another order, so one
//! copy makes them a matrix, and each direction is a plain product.

use super::{
    operands::{Grouped, Run},
    problem::{Convolution, Direction},
};
use crate::{
    error::Operand,
    problem::{Pack, Problem, StoredOperand, single_stride},
};
use kerf_core::{
    Dims, Major,
    global::{Matrices, WIDEST_ACCESS},
};
use kerf_layout::MatrixCoord;
use std::cmp::Reverse;

impl Convolution {
    /// The one product, if this is a patch embedding.
    pub(super) fn as_embedding(&self) -> Option<Problem> {
        let (gemm, [input, weight, output]) = (&self.parts, self.roles());
        let (kernel, places) = (&weight.shape()[2..], &output.shape()[2..]);
        let tiles = self.geometry.stride[..] == *kernel
            && self.geometry.dilation.iter().all(|&dilation| dilation == 1)
            && self.geometry.padding.iter().all(|&padding| padding == (0, 0));
        let is_empty = self.roles().iter().any(|tensor| tensor.shape().contains(&0));
        if !tiles || is_empty || self.geometry.groups > 1 || kernel.iter().all(|&taps| taps == 1) {
            return None;
        }

        // A patch takes the order of the weight's memory, so that the weight is used as it lies.
        let mut order: Dims = (1..weight.shape().len()).filter(|&axis| weight.shape()[axis] > 1).collect();
        order.sort_by_key(|&axis| Reverse(weight.strides()[axis]));
        let within = |strides: &[usize]| -> Vec<Run> {
            order.iter().map(|&axis| (weight.shape()[axis], strides[axis])).collect()
        };
        let weights = Matrices {
            dtype: weight.dtype(),
            offset: weight.offset(),
            batch: [0][..].into(),
            strides: MatrixCoord::new(
                if weight.shape()[0] == 1 { 0 } else { weight.strides()[0] },
                single_stride(&within(weight.strides()))?,
            ),
        };
        let in_place = |matrices| StoredOperand { source: Operand::B, packs: Vec::new(), matrices };

        let mut image = Grouped::image(input, input.shape(), 1);
        for (axis, run) in image.rows[1..].iter_mut().enumerate() {
            *run = (places[axis], run.1 * kernel[axis]);
        }
        let (pack, matrices) = rows_of_patches(&image, &within(input.strides()));
        let patches =
            StoredOperand { source: Operand::A, packs: vec![pack.clone()], matrices: matrices.clone() };
        let (pixels, channels) = (image.extent().row(), weight.shape()[0]);
        let length = weight.shape()[1..].iter().product();
        let gradient = |source| Grouped::image(output, output.shape(), 1).operand(source, false);

        Some(match self.geometry.direction {
            Direction::Forward => {
                Problem { k: length, operands: [patches, in_place(weights)], ..self.results_of(&[], 1) }
            }
            Direction::WeightGradient => Problem {
                k: pixels,
                operands: [gradient(Operand::B).transposed(), patches.transposed()],
                ..self.without_terms(1, channels, length, Vec::new(), vec![weights])
            },
            Direction::InputGradient => {
                let is_covered = input.shape().iter().product::<usize>() == pixels * length;
                if !is_covered || !gemm.epilogue.is_identity() || input.dtype() != weight.dtype() {
                    return None;
                }
                Problem {
                    k: channels,
                    operands: [gradient(Operand::A), in_place(weights.transposed())],
                    unpack: Some(pack.reversed()),
                    ..self.without_terms(1, pixels, length, Vec::new(), vec![matrices])
                }
            }
        })
    }
}

/// The copy that gives each of the rows of `image` the elements `within` a patch, and the matrix that it makes.
fn rows_of_patches(image: &Grouped, within: &[Run]) -> (Pack, Matrices) {
    let dtype = image.layout.dtype();
    let count = |runs: &[Run]| runs.iter().map(|run| run.0).product::<usize>();
    let pitch = count(within).next_multiple_of(WIDEST_ACCESS / dtype.size());
    let dense =
        |runs: &[Run], unit| (0..runs.len()).map(|axis| unit * count(&runs[axis + 1..])).collect::<Dims>();
    let (from, to) = ([&image.rows, within].concat(), [dense(&image.rows, pitch), dense(within, 1)].concat());

    let [outer @ .., lines, line] = &from[..] else { unreachable!("there are images, pixels and taps") };
    let strides = MatrixCoord::new(to[outer.len()], 1);
    let pack = Pack {
        from: Grouped { channels: *line, ..image.clone() }.matrices(outer, lines.1),
        to: Matrices { dtype, offset: 0, batch: to[..outer.len()].into(), strides },
        extent: MatrixCoord::new(lines.0, line.0),
        batch: outer.iter().map(|run| run.0).collect(),
        major: Major::Row,
        in_limbs: false,
        quantized: None,
        // A line is a whole number of these, so nothing is added.
        padding: 1 << line.0.trailing_zeros(),
        bytes: count(&image.rows).saturating_mul(pitch * dtype.size()),
    };
    (pack, Matrices { dtype, offset: 0, batch: [0][..].into(), strides: MatrixCoord::new(pitch, 1) })
}
