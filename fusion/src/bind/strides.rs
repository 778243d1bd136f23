//! Choosing the strides of outputs, and viewing tensors in other shapes.

use kerf_gemm::{DType, TensorLayout};

/// TMA needs rows aligned to this many bytes.
const ROW_ALIGNMENT: usize = 16;
/// Rows shorter than this stay dense, since padding would more than double them.
const MIN_PADDED_ROW: usize = 8;

/// Row-major, or dense in `axis_order`.
pub fn for_output(
    dtype: DType,
    shape: &[usize],
    axis_order: Option<&[usize]>,
    pads_rows: bool,
) -> TensorLayout {
    let mut strides = vec![0; shape.len()];
    let mut stride = 1;
    for rank in (0..shape.len()).rev() {
        let axis = axis_order.map_or(rank, |order| order[rank]);
        strides[axis] = stride;
        stride *= shape[axis];
        if pads_rows
            && axis_order.is_none()
            && rank + 1 == shape.len()
            && stride * dtype.size() >= MIN_PADDED_ROW
        {
            stride = stride.next_multiple_of(ROW_ALIGNMENT / dtype.size());
        }
    }
    TensorLayout::new(dtype, shape).with_strides(&strides)
}

/// The size of the buffer for an output, with the padding of its last row.
pub fn allocation_bytes(output: &TensorLayout) -> usize {
    let spans = output.shape().iter().zip(output.strides()).map(|(extent, stride)| extent * stride);
    if output.shape().contains(&0) { 0 } else { spans.max().unwrap_or(1) * output.dtype().size() }
}

/// Whether Burn 0.22.1's fused kernels go wrong when they work in place on such a tensor, as on a transposed column.
/// The stride of an axis of length 1 narrows its vectors, while the kernel's stay wide.
pub fn breaks_in_place(shape: &[usize], strides: &[usize]) -> bool {
    let axes = || shape.iter().zip(strides);
    let run = axes().find(|&(&extent, &stride)| extent > 1 && stride == 1);
    let width = run.map_or(1, |(extent, _)| 1 << extent.trailing_zeros());
    let has_no_vectors = shape.last() == Some(&1) && strides.iter().rev().is_sorted();
    !has_no_vectors && axes().any(|(&extent, stride)| extent == 1 && !stride.is_multiple_of(width))
}

/// Whether the axes lie in memory in another order than their own. One that is broadcast has no place in it.
pub fn is_permuted(shape: &[usize], strides: &[usize]) -> bool {
    let axes = shape.iter().zip(strides).filter(|&(&extent, &stride)| extent > 1 && stride > 0);
    !shape.contains(&0) && !axes.map(|(_, stride)| stride).rev().is_sorted()
}

/// Whether Burn 0.22.1's fused reductions can go wrong on such an input, as on a transposed one. They may count
/// the elements in that input's vectors, which are narrower than the kernel's unless its rows are whole and in order.
pub fn breaks_reductions(shape: &[usize], strides: &[usize]) -> bool {
    let (Some(&columns), Some((_, outer))) = (shape.last(), strides.split_last()) else { return false };
    let width = 1 << columns.max(1).trailing_zeros();
    let is_broadcast = shape.iter().zip(strides).any(|(&extent, &stride)| extent > 1 && stride == 0);
    let in_order = !is_permuted(shape, strides) && !is_broadcast;
    let has_vectors = columns == 1 || strides.last() == Some(&1);
    !(in_order && has_vectors && outer.iter().all(|stride| stride.is_multiple_of(width)))
}

/// `tensor`, broadcast to `from` and then reshaped to `to`, if strides can express that. The two shapes
/// have the same last axis and the same number of elements.
pub fn regroup(tensor: &TensorLayout, from: &[usize], to: &[usize]) -> Option<TensorLayout> {
    if from == to {
        return Some(tensor.clone());
    }
    let view = TensorLayout::new(tensor.dtype(), to);
    if to.contains(&0) {
        return Some(view);
    }
    // Runs of rows that are evenly spaced, as a length and a stride, from the innermost out.
    let own = tensor
        .shape()
        .iter()
        .zip(tensor.strides())
        .rev()
        .map(|(&extent, &stride)| if extent == 1 { 0 } else { stride });
    let mut axes = from.iter().rev().copied().zip(own.chain(std::iter::repeat(0)));
    let (_, column_stride) = axes.next()?;
    let mut runs: Vec<(usize, usize)> = Vec::new();
    for (extent, stride) in axes.filter(|&(extent, _)| extent > 1) {
        match runs.last_mut() {
            Some((length, step)) if *length * *step == stride => *length *= extent,
            _ => runs.push((extent, stride)),
        }
    }

    let mut runs = runs.into_iter();
    let (mut left, mut step) = (1, 0);
    let mut strides = vec![column_stride; to.len()];
    for (axis, &extent) in to.iter().enumerate().rev().skip(1) {
        if left == 1 && extent > 1 {
            (left, step) = runs.next()?;
        }
        left.is_multiple_of(extent).then_some(())?;
        strides[axis] = step;
        (left, step) = (left / extent, step * extent);
    }
    Some(view.with_strides(&strides))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn regrouped(shape: &[usize], strides: &[usize], from: &[usize], to: &[usize]) -> Option<Vec<usize>> {
        regroup(&TensorLayout::new(DType::F32, shape).with_strides(strides), from, to)
            .map(|view| view.strides().to_vec())
    }

    #[test]
    fn rows_regroup_only_where_they_are_evenly_spaced() {
        assert_eq!(regrouped(&[2, 3, 5], &[24, 8, 1], &[2, 3, 5], &[6, 5]), Some(vec![8, 1]));
        assert_eq!(regrouped(&[6, 5], &[1, 6], &[6, 5], &[2, 3, 5]), Some(vec![3, 1, 6]));
        assert_eq!(regrouped(&[1, 1, 5], &[5, 5, 1], &[2, 3, 5], &[6, 5]), Some(vec![0, 1]));
        assert_eq!(regrouped(&[1, 3, 5], &[15, 5, 1], &[2, 3, 5], &[6, 5]), None);
        assert_eq!(regrouped(&[2, 3, 5], &[5, 10, 1], &[2, 3, 5], &[3, 2, 5]), None);
    }

    #[test]
    fn only_a_short_stride_on_an_axis_of_length_one_breaks_in_place() {
        assert!(breaks_in_place(&[4, 1, 6], &[6, 1, 1]));
        assert!(breaks_in_place(&[6, 4, 1], &[1, 6, 1]));
        assert!(!breaks_in_place(&[4, 6, 1], &[6, 1, 1]));
        assert!(!breaks_in_place(&[4, 1, 6], &[6, 6, 1]));
        assert!(!breaks_in_place(&[1, 12], &[16, 1]));
    }

    #[test]
    fn only_whole_rows_in_order_are_safe_in_a_fused_reduction() {
        assert!(!breaks_reductions(&[2, 5, 8], &[40, 8, 1]));
        assert!(!breaks_reductions(&[2, 5, 6], &[40, 8, 1]));
        assert!(!breaks_reductions(&[2, 5, 1], &[5, 1, 1]));
        assert!(breaks_reductions(&[2, 5, 8], &[40, 1, 5]));
        assert!(breaks_reductions(&[2, 5, 8], &[8, 16, 1]));
        assert!(breaks_reductions(&[2, 5, 8], &[45, 9, 1]));
        assert!(breaks_reductions(&[2, 5, 8], &[5, 1, 0]));
        assert!(breaks_reductions(&[4, 1, 6], &[6, 1, 1]));
    }

    #[test]
    fn outputs_pad_long_rows_and_follow_an_axis_order() {
        let padded = for_output(DType::BF16, &[2, 3, 197], None, true);
        assert_eq!((padded.strides(), allocation_bytes(&padded)), (&[600, 200, 1][..], 2400));
        assert_eq!(for_output(DType::BF16, &[9, 3], None, true).strides(), [3, 1]);
        assert_eq!(
            for_output(DType::F32, &[2, 3, 5, 7], Some(&[0, 2, 1, 3]), true).strides(),
            [105, 7, 21, 1]
        );
    }
}
