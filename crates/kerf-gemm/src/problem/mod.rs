//! A checked [`Gemm`] in normal form: as few batch axes as possible, and rows that are contiguous in
//! the first output.

pub(crate) mod check;
mod halo;
mod pack;
mod patches;
mod quantized;

pub(crate) use halo::{Halo, HaloAxis};
pub(crate) use pack::Pack;
pub(crate) use patches::{Axis, Patches};
pub(crate) use quantized::{Format, Quantized};

use crate::{
    error::{Error, Operand},
    gemm::Gemm,
    limits,
};
use kerf_core::{
    DType, Device, Dims, Major, Side,
    arch::{Math, limbs::LIMBS},
    global::{Matrices, MatrixBatch, Slabs, WIDEST_ACCESS},
};
use kerf_layout::MatrixCoord;

/// A or B, as `[m or n, k]` matrices, and the way to them.
#[derive(Clone, Debug)]
pub(crate) struct StoredOperand {
    /// Which of the caller's buffers it comes from.
    pub source: Operand,
    /// The copies that lead from that buffer to `matrices`, in order.
    pub packs: Vec<Pack>,
    pub matrices: Matrices,
}

impl StoredOperand {
    pub fn pack(&mut self, pack: Pack) {
        self.matrices = pack.to.clone();
        self.packs.push(pack);
    }

    /// Has its last copy make limbs. That must have [whole stages](Pack::has_whole_stages).
    pub fn split_into_limbs(&mut self) {
        let pack = self.packs.last_mut().expect("it has a copy");
        for matrices in [&mut pack.to, &mut self.matrices] {
            matrices.dtype = DType::BF16;
            matrices.strides = MatrixCoord::new(matrices.strides.row() * LIMBS, 1);
            matrices.batch.iter_mut().for_each(|stride| *stride *= LIMBS);
        }
        (pack.in_limbs, pack.bytes) = (true, pack.bytes / DType::F32.size() * LIMBS * DType::BF16.size());
    }

    pub fn transposed(self) -> Self {
        let packs = self.packs.into_iter().map(Pack::transposed).collect();
        Self { source: self.source, packs, matrices: self.matrices.transposed() }
    }
}

/// A product in which each column meets only its own channel of A's patches. This says what K counts; the rows count the other.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Depthwise {
    Taps,
    Pixels,
}

#[derive(Clone, Debug)]
pub(crate) struct Problem {
    pub gemm: Gemm,
    pub batch: Dims,
    pub m: usize,
    pub n: usize,
    pub k: usize,
    pub operands: [StoredOperand; 2],
    pub inputs: Vec<Matrices>,
    pub outputs: Vec<Matrices>,
    /// In a convolution, one operand is gathered from the matrices that `operands` has for it.
    pub patches: Option<Patches>,
    pub depthwise: Option<Depthwise>,
    /// If a depthwise product has this, it has no patches, and A is the image.
    pub halo: Option<Halo>,
    /// If the rows of the epilogue's tensors are not evenly spaced, the four axes that they run over. The tensors then
    /// have the first three as their batch, and the product's batch continues their columns.
    pub unfolded: Option<[usize; 4]>,
    /// If the one output lies in a workspace, the copy from there to the caller's buffer.
    pub unpack: Option<Pack>,
    /// Whether it is the transpose of its normal form, so that the columns of its output are contiguous.
    pub is_swapped: bool,
    /// If B's matrices are words of quantized values.
    pub quantized: Option<Quantized>,
}

impl Problem {
    pub fn new(gemm: &Gemm, device: &Device) -> Result<Self, Error> {
        let product = check::product_shape(gemm, device)?;
        let [batch @ .., m, n] = &product[..] else { unreachable!("a product has two axes or more") };
        let view = |layout| Matrices::new(layout, batch.len());
        let operand = |source, matrices| StoredOperand { source, packs: Vec::new(), matrices };
        let mut problem = Self {
            gemm: gemm.clone(),
            batch: batch.into(),
            m: *m,
            n: *n,
            k: gemm.a.shape()[gemm.a.shape().len() - 1],
            operands: [operand(Operand::A, view(&gemm.a)), operand(Operand::B, view(&gemm.b).transposed())],
            inputs: gemm.inputs.iter().map(view).collect(),
            outputs: gemm.outputs.iter().map(view).collect(),
            patches: None,
            depthwise: None,
            halo: None,
            unfolded: None,
            unpack: None,
            is_swapped: false,
            quantized: gemm.quantization.as_ref().map(Quantized::new),
        };
        problem.fold_summed_axes_into_k()?;
        if !problem.is_empty() {
            problem.fold_batch_into_m();
            if problem.outputs[0].is_column_major(problem.extent())
                && problem.quantized.is_none()
                && gemm.block_scales.is_none()
            {
                problem.transpose();
                problem.fold_batch_into_m();
            }
            problem.merge_batch_axes();
        }
        Ok(problem)
    }

    /// The same product with its operands in each other's places, if it has one output of 16 bits in whole, aligned rows.
    pub fn swapped(&self) -> Option<Self> {
        let [output] = &self.outputs[..] else { return None };
        let width = WIDEST_ACCESS / output.dtype.size();
        let is_plain = self.patches.is_none() && self.unfolded.is_none() && self.unpack.is_none();
        (is_plain
            && self.gemm.block_scales.is_none()
            && output.dtype.is_half()
            && output.has_vectors(Major::Row, self.extent(), width))
        .then(|| {
            let mut swapped = Self { is_swapped: true, ..self.clone() };
            swapped.transpose();
            swapped
        })
    }

    /// The same product, where a copy of B has its quantized values as floats.
    pub fn dequantized(&self) -> Option<Self> {
        let (quantized, mut problem) = (self.quantized.clone()?, Self { quantized: None, ..self.clone() });
        let words = &self.operands[Side::B].matrices;
        let pack = Pack::dequantizing(words, quantized, self.operand_extents()[Side::B], self.dtype());
        problem.operands[Side::B].pack(pack);
        Some(problem)
    }

    pub fn quantized_of(&self, side: Side) -> Option<&Quantized> {
        self.quantized.as_ref().filter(|_| side == Side::B)
    }

    pub fn dtype(&self) -> DType {
        self.gemm.a.dtype()
    }

    /// The math of FP8 operands, in the places that they have now.
    pub fn fp8(&self) -> Option<Math> {
        self.dtype()
            .is_fp8()
            .then(|| Math::Fp8(self.operands.each_ref().map(|operand| operand.matrices.dtype)))
    }

    pub fn extent(&self) -> MatrixCoord {
        MatrixCoord::new(self.m, self.n)
    }

    /// Makes an operand the patches of its matrices, unless they are just those.
    pub fn gather(&mut self, patches: Patches) {
        self.patches = Some(patches).filter(|patches| !patches.axes.iter().all(Axis::is_plain));
    }

    pub fn patches_of(&self, side: Side) -> Option<&Patches> {
        self.patches.as_ref().filter(|patches| patches.side == side)
    }

    /// An operand, as it lies where the main loop reads it.
    pub fn operand(&self, side: Side) -> MatrixBatch<'_> {
        let whole = self.patches_of(side).map_or(self.operand_extents()[side], Patches::image_extent);
        let image =
            self.halo.filter(|_| side == Side::A).map(|halo| MatrixCoord::new(halo.source_pixels(), self.n));
        let whole = image.unwrap_or(whole);
        let whole = self.quantized_of(side).map_or(whole, |quantized| whole / quantized.format.word());
        let extent = Pack::target_extent(whole, self.is_in_limbs(side));
        MatrixBatch { matrices: &self.operands[side].matrices, extent, slabs: Slabs(&self.batch) }
    }

    /// One of the epilogue's tensors.
    pub fn like_product<'a>(&'a self, matrices: &'a Matrices) -> MatrixBatch<'a> {
        let (batch, rows) =
            self.unfolded.as_ref().map_or((&self.batch[..], self.m), |axes| (&axes[..3], axes[3]));
        MatrixBatch { matrices, extent: MatrixCoord::new(rows, self.n), slabs: Slabs(batch) }
    }

    fn operand_extents(&self) -> [MatrixCoord; 2] {
        [self.m, self.n].map(|rows| MatrixCoord::new(rows, self.k))
    }

    /// The direction in which each operand is read.
    pub fn majors(&self) -> [Major; 2] {
        let extents = self.operand_extents();
        Side::BOTH.map(|side| match self.operands[side].packs.last() {
            // An access to patches runs along the channels.
            _ if self.patches_of(side).is_some() => [Major::K, Major::MN][side],
            Some(pack) => pack.major,
            None => match self.quantized_of(side) {
                Some(quantized) => quantized.format.major,
                None => self.operands[side].matrices.major(extents[side]),
            },
        })
    }

    /// The length of K in the buffer that the main loop reads.
    pub fn stored_k(&self, side: Side) -> usize {
        Pack::target_extent(MatrixCoord::new(1, self.k), self.is_in_limbs(side)).column()
    }

    pub fn packs(&self) -> impl Iterator<Item = &Pack> {
        self.operands.iter().flat_map(|operand| &operand.packs).chain(&self.unpack)
    }

    pub fn is_in_limbs(&self, side: Side) -> bool {
        self.operands[side].packs.iter().any(|pack| pack.in_limbs)
    }

    /// Whether the epilogue uses the device's approximate functions.
    pub fn approximates(&self, device: &Device) -> bool {
        device.sm.is_some()
            && self.gemm.epilogue.tolerates_approximation(self.outputs.iter().map(|output| output.dtype))
    }

    /// Whether there is no element to write.
    pub fn is_empty(&self) -> bool {
        self.m == 0 || self.n == 0 || self.batch.contains(&0)
    }

    /// A sum of products is one product whose K runs through all their K's.
    fn fold_summed_axes_into_k(&mut self) -> Result<(), Error> {
        let kept = self.gemm.outputs[0].shape();
        let summed: Dims = (0..self.batch.len()).filter(|&axis| kept[axis] != self.batch[axis]).collect();
        if summed.is_empty() {
            return Ok(());
        }
        let k = summed.iter().fold(self.k, |k, &axis| k.saturating_mul(self.batch[axis]));
        Error::check_limit("K times the summed batch", k, limits::EXTENT)?;
        let extents = self.operand_extents();
        for (operand, extent) in self.operands.iter_mut().zip(extents) {
            let mut axes: Vec<_> =
                summed.iter().map(|&axis| (self.batch[axis], operand.matrices.batch[axis])).collect();
            axes.push((self.k, operand.matrices.strides.column()));
            match single_stride(&axes) {
                Some(stride) => {
                    operand.matrices.strides = MatrixCoord::new(operand.matrices.strides.row(), stride)
                }
                None => operand.pack(Pack::joining(&operand.matrices, extent, &self.batch, &summed)),
            }
        }
        self.k = k;
        summed.iter().rev().for_each(|&axis| self.remove_batch_axis(axis));
        Ok(())
    }

    /// A batch that shares B is one taller product, if the rows of all its matrices are evenly spaced.
    fn fold_batch_into_m(&mut self) {
        for axis in (0..self.batch.len()).rev() {
            let (extent, m) = (self.batch[axis], self.m);
            let stride = |matrices: &Matrices| {
                single_stride(&[(extent, matrices.batch[axis]), (m, matrices.strides.row())])
            };
            let shares_b = self.operands[Side::B].matrices.batch[axis] == 0;
            if shares_b
                && extent * m <= limits::EXTENT
                && self.with_m_rows().all(|matrices| stride(matrices).is_some())
            {
                for matrices in self.with_m_rows() {
                    matrices.strides =
                        MatrixCoord::new(stride(matrices).expect("just checked"), matrices.strides.column());
                }
                self.m *= extent;
                self.remove_batch_axis(axis);
            }
        }
    }

    /// `D = A x B` is `D' = B' x A'`.
    fn transpose(&mut self) {
        std::mem::swap(&mut self.m, &mut self.n);
        self.operands.swap(0, 1);
        self.inputs
            .iter_mut()
            .chain(&mut self.outputs)
            .for_each(|matrices| *matrices = matrices.clone().transposed());
    }

    fn merge_batch_axes(&mut self) {
        for outer in (0..self.batch.len().saturating_sub(1)).rev() {
            let inner = self.batch[outer + 1];
            if self.all_matrices().all(|matrices| matrices.batch[outer] == inner * matrices.batch[outer + 1])
            {
                self.batch[outer + 1] *= self.batch[outer];
                self.remove_batch_axis(outer);
            }
        }
    }

    fn remove_batch_axis(&mut self, axis: usize) {
        self.batch.remove(axis);
        self.all_matrices().for_each(|matrices| _ = matrices.batch.remove(axis));
    }

    fn with_m_rows(&mut self) -> impl Iterator<Item = &mut Matrices> {
        [&mut self.operands[Side::A].matrices].into_iter().chain(&mut self.inputs).chain(&mut self.outputs)
    }

    fn all_matrices(&mut self) -> impl Iterator<Item = &mut Matrices> {
        self.operands
            .iter_mut()
            .map(|operand| &mut operand.matrices)
            .chain(&mut self.inputs)
            .chain(&mut self.outputs)
    }
}

/// The stride of one axis that would replace `axes`, which are extents and strides from the outermost in.
pub(crate) fn single_stride(axes: &[(usize, usize)]) -> Option<usize> {
    let mut moving = axes.iter().rev().filter(|(extent, _)| *extent > 1);
    let Some(&(extent, stride)) = moving.next() else { return Some(0) };
    moving
        .try_fold(extent * stride, |expected, &(extent, step)| (step == expected).then(|| step * extent))
        .map(|_| stride)
}
