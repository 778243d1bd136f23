//! From a convolution to products.
//!
//! | Direction | M | N | K | Patches |
//! |---|---|---|---|---|
//! | forward | output pixels | output channels | taps and input channels | A, of the input |
//! | input gradient | input pixels | input channels | taps and output channels | A, of the output's gradient |
//! | weight gradient | output channels | taps and input channels | output pixels | B, of the input |
//!
//! Under a stride of 2, even and odd inputs are met by different taps. So the input's gradient has a product for each such
//! *phase*, and no multiplication is spent on the taps that miss.

use super::{
    operands::{Grouped, Run},
    problem::{Convolution, Direction},
};
use crate::{
    error::Operand,
    problem::{Axis, Depthwise, Patches, Problem, StoredOperand, single_stride},
};
use kerf_core::{Device, Dims, Side, global::Matrices};
use kerf_layout::MatrixCoord;

/// One product's part in a spatial axis.
#[derive(Clone, Copy)]
pub(super) struct Part {
    axis: Axis,
    /// The first of the result's pixels that it makes, and the distance between them. Then the same for the weight's taps.
    pixels: (usize, usize),
    taps: (usize, usize),
}

impl Convolution {
    /// The products, with the channels of each tap padded to a multiple of `padding`. None is empty.
    pub(super) fn lower(&self, device: &Device, padding: usize) -> Vec<Problem> {
        if self.parts.outputs[0].shape().contains(&0) {
            return Vec::new();
        }
        let mut phases = vec![Vec::new()];
        for axis in 0..self.geometry.stride.len() {
            let longer = |phase: Vec<Part>| {
                self.parts_of(axis).into_iter().map(move |part| [&phase[..], &[part]].concat())
            };
            phases = phases.into_iter().flat_map(longer).collect();
        }
        // Phases share a launch only if they have one kernel. So if one gathers its taps, all do.
        let gathers = |parts: &Vec<Part>| has_taps(parts) && !parts.iter().all(|part| part.axis.is_plain());
        let are_alike = phases.iter().filter(|parts| has_taps(parts)).count() > 1
            && phases.iter().any(gathers)
            && !self.is_depthwise();
        let product = |parts: &Vec<Part>| match self.geometry.direction {
            Direction::WeightGradient => self.summing_pixels(parts, device, padding),
            _ => self.summing_taps(parts, device, padding, are_alike),
        };
        phases.iter().map(product).collect()
    }

    /// The matrices of each product. A depthwise convolution has its groups side by side in one.
    fn batch(&self) -> usize {
        if self.is_depthwise() { 1 } else { self.geometry.groups }
    }

    fn parts_of(&self, axis: usize) -> Vec<Part> {
        let [input, taps, output] = self.roles().map(|tensor| tensor.shape()[axis + 2]);
        let (stride, dilation, before) = (
            self.geometry.stride[axis],
            self.geometry.dilation[axis],
            self.geometry.padding[axis].0 as isize,
        );
        if self.geometry.direction != Direction::InputGradient {
            let axis =
                Axis { extent: input, pixels: output, taps, stride, start: -before, step: dilation as isize };
            return vec![Part { axis, pixels: (0, 1), taps: (0, 1) }];
        }
        // Input `i` meets tap `t` at output `(i + before - t * dilation) / stride`, if that is whole.
        let period = (1..taps).find(|period| (period * dilation).is_multiple_of(stride)).unwrap_or(taps);
        let phase = |phase: usize| {
            let reach = |tap: usize| phase as isize + before - (tap * dilation) as isize;
            let first = (0..period).find(|&tap| reach(tap) % stride as isize == 0);
            let axis = Axis {
                extent: output,
                pixels: (input - phase).div_ceil(stride),
                taps: first.map_or(0, |first| (taps - first).div_ceil(period)),
                stride: 1,
                start: first.map_or(0, |first| reach(first) / stride as isize),
                step: -((period * dilation / stride) as isize),
            };
            Part { axis, pixels: (phase, stride), taps: (first.unwrap_or(0), period) }
        };
        (0..stride.min(input)).map(phase).collect()
    }

    /// A product with K = 0 into the result's pixels of `parts`, or into all of them. Its channels make a `batch` of matrices.
    pub(super) fn results_of(&self, parts: &[Part], batch: usize) -> Problem {
        let gemm = &self.parts;
        let in_phase = |layout| {
            let mut pixels = Grouped::image(layout, gemm.outputs[0].shape(), batch);
            for (run, part) in pixels.rows[1..].iter_mut().zip(parts) {
                pixels.offset += part.pixels.0 * run.1;
                *run = (part.axis.pixels, part.pixels.1 * run.1);
            }
            pixels
        };
        let tensors: Vec<_> = gemm.outputs.iter().chain(&gemm.inputs).map(in_phase).collect();
        let (extent, mut unfolded) = (tensors[0].extent(), None);
        let mut outputs =
            tensors.iter().map(Grouped::even).collect::<Option<Vec<_>>>().unwrap_or_else(|| {
                let unfold = |tensor: &Grouped| {
                    let mut rows = vec![(1, 0); 4 - tensor.rows.len()];
                    rows.extend(&tensor.rows);
                    unfolded = Some([0, 1, 2, 3].map(|axis| rows[axis].0));
                    tensor.matrices(&rows[..3], rows[3].1)
                };
                tensors.iter().map(unfold).collect()
            });
        let inputs = outputs.split_off(gemm.outputs.len());
        Problem { unfolded, ..self.without_terms(batch, extent.row(), extent.column(), inputs, outputs) }
    }

    /// Forward, or one phase of the input's gradient. If it `must_gather`, it takes no short cut for a single tap.
    fn summing_taps(&self, parts: &[Part], device: &Device, padding: usize, must_gather: bool) -> Problem {
        let (gemm, mut problem) = (&self.parts, self.results_of(parts, self.batch()));
        if !gemm.a.shape().contains(&0) && has_taps(parts) {
            let (image, patches) = self.patches(Side::A, parts, device, padding, must_gather);
            let (weight, taps) = self.weight(parts);
            let direct = taps_in_place(&weight, &taps, patches.pitch).filter(|_| !must_gather);
            let weight = direct.map_or_else(
                || {
                    let (pack, matrices) = weight.taps_in_rows(&taps, patches.pitch);
                    StoredOperand { source: Operand::B, packs: vec![pack], matrices }
                },
                |matrices| StoredOperand { source: Operand::B, packs: Vec::new(), matrices },
            );
            if self.is_depthwise() {
                let weight =
                    StoredOperand { matrices: channels_by_taps(weight.matrices, patches.pitch), ..weight };
                (problem.k, problem.operands) = (patches.taps(), [image, weight]);
                (problem.patches, problem.depthwise) = (Some(patches), Some(Depthwise::Taps));
            } else {
                (problem.k, problem.operands) = (patches.length(), [image, weight]);
                if must_gather { problem.patches = Some(patches) } else { problem.gather(patches) }
            }
        }
        problem
    }

    /// The weight's gradient. Where its taps and channels are no evenly spaced columns, it goes through a workspace.
    fn summing_pixels(&self, parts: &[Part], device: &Device, padding: usize) -> Problem {
        let gemm = &self.parts;
        let ((image, patches), (weight, taps)) =
            (self.patches(Side::B, parts, device, padding, false), self.weight(parts));
        let (unpack, output) = match taps_in_place(&weight, &taps, patches.pitch) {
            Some(matrices) => (None, matrices),
            None => {
                let (pack, matrices) = weight.taps_in_rows(&taps, patches.pitch);
                (Some(pack.reversed()), matrices)
            }
        };
        let (m, n, output) = if self.is_depthwise() {
            (patches.taps(), patches.channels, channels_by_taps(output, patches.pitch).transposed())
        } else {
            (weight.rows[0].0, patches.length(), output)
        };
        let mut problem = self.without_terms(self.batch(), m, n, Vec::new(), vec![output]);
        problem.unpack = unpack;
        if !gemm.a.shape().contains(&0) {
            let gradient = Grouped::image(&gemm.b, gemm.b.shape(), self.batch()).operand(Operand::B, false);
            problem.k = patches.pixels();
            if self.is_depthwise() {
                problem.operands = [image, gradient.transposed()];
                (problem.patches, problem.depthwise) =
                    (Some(Patches { side: Side::A, ..patches }), Some(Depthwise::Pixels));
            } else {
                problem.operands = [gradient.transposed(), image.transposed()];
                problem.gather(patches);
            }
        }
        problem
    }

    /// A product with K = 0.
    pub(super) fn without_terms(
        &self,
        batch: usize,
        m: usize,
        n: usize,
        inputs: Vec<Matrices>,
        outputs: Vec<Matrices>,
    ) -> Problem {
        let batch = Dims::from_elem(batch, 1);
        let matrices = Matrices {
            dtype: self.parts.a.dtype(),
            offset: 0,
            batch: [0][..].into(),
            strides: [0; 2].into(),
        };
        let operands = [Operand::A, Operand::B].map(|source| StoredOperand {
            source,
            packs: Vec::new(),
            matrices: matrices.clone(),
        });
        let (patches, depthwise, halo, unfolded, unpack, is_swapped, quantized) = Default::default();
        Problem {
            gemm: self.parts.clone(),
            batch,
            m,
            n,
            k: 0,
            operands,
            inputs,
            outputs,
            patches,
            depthwise,
            halo,
            unfolded,
            unpack,
            is_swapped,
            quantized,
        }
    }

    /// The first tensor, as pixels by channels, and its patches.
    fn patches(
        &self,
        side: Side,
        parts: &[Part],
        device: &Device,
        padding: usize,
        must_gather: bool,
    ) -> (StoredOperand, Patches) {
        let image = Grouped::image(&self.parts.a, self.parts.a.shape(), self.batch());
        // A line is an image one pixel high, so that both are one kernel.
        let axes = std::iter::repeat_n(Axis::UNIT, 2usize.saturating_sub(parts.len()));
        let axes: Vec<_> = axes.chain(parts.iter().map(|part| part.axis)).collect();
        let (images, channels) = (image.rows[0].0, image.channels.0);
        let needs_lines = device.sm.is_some() && (must_gather || !axes.iter().all(Axis::is_plain));
        let patches = Patches { side, images, axes, channels, pitch: channels.next_multiple_of(padding) };
        (image.operand(Operand::A, needs_lines), patches)
    }

    /// The weight or its gradient, with the channels of the patches along its rows, and the taps of `parts`.
    fn weight(&self, parts: &[Part]) -> (Grouped<'_>, Vec<Run>) {
        let layout = self.roles()[1];
        let runs: Vec<_> =
            layout.axes().map(|(extent, stride)| (extent, if extent == 1 { 0 } else { stride })).collect();
        let outputs = (runs[0].0 / self.batch(), runs[0].1);
        let (rows, channels) = if self.geometry.direction == Direction::InputGradient || self.is_depthwise() {
            (runs[1], outputs)
        } else {
            (outputs, runs[1])
        };
        let spatial = || parts.iter().zip(&runs[2..]);
        let offset = layout.offset() + spatial().map(|(part, run)| part.taps.0 * run.1).sum::<usize>();
        let taps = spatial().map(|(part, run)| (part.axis.taps, part.taps.1 * run.1)).collect();
        (
            Grouped {
                layout,
                offset,
                groups: (self.batch(), outputs.0 * outputs.1),
                channels,
                rows: vec![rows],
            },
            taps,
        )
    }
}

fn has_taps(parts: &[Part]) -> bool {
    parts.iter().all(|part| part.axis.taps > 0)
}

/// A depthwise weight, whose one row has each tap's channels `pitch` apart, with a row for each channel.
fn channels_by_taps(weight: Matrices, pitch: usize) -> Matrices {
    let step = weight.strides.column();
    Matrices { strides: MatrixCoord::new(step, step * pitch), ..weight }
}

/// `weight` as it lies, if its taps and channels are one evenly spaced axis in which taps lie `pitch` apart.
fn taps_in_place(weight: &Grouped, taps: &[Run], pitch: usize) -> Option<Matrices> {
    let has_gaps = pitch > weight.channels.0 && taps.iter().any(|run| run.0 > 1);
    single_stride(&[taps, &[weight.channels]].concat()).filter(|_| !has_gaps).and(weight.even())
}
