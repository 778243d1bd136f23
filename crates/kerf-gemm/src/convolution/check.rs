//! Whether the tensors of a [`Convolution`] fit together.

use super::{
    operands::WIDE_PITCH,
    problem::{Convolution, Direction, Geometry},
};
use crate::{
    error::{Error, Operand},
    limits,
    problem::check::{check_results, check_tensors, wrong_shape},
};
use kerf_core::{DType, Device};

pub(super) fn check(convolution: &Convolution, device: &Device) -> Result<(), Error> {
    let Convolution { parts, geometry: Geometry { direction, stride, dilation, padding, groups } } =
        convolution;
    check_tensors(parts, device)?;
    if !parts.a.dtype().is_half() && parts.a.dtype() != DType::F32 {
        let expected = "a convolution takes f16, bf16 or f32";
        return Err(Error::DType { operand: Operand::A, dtype: parts.a.dtype(), expected });
    }
    let invalid = |reason: &str| Err(Error::Convolution { reason: reason.to_owned() });
    if *direction == Direction::WeightGradient && !parts.epilogue.is_identity() {
        return invalid("a weight's gradient takes no epilogue");
    }
    let tensors @ [input, weight, output] = convolution.roles();
    let names = match direction {
        Direction::Forward => [Operand::A, Operand::B, Operand::Output(0)],
        Direction::InputGradient => [Operand::Output(0), Operand::B, Operand::A],
        Direction::WeightGradient => [Operand::A, Operand::Output(0), Operand::B],
    };
    let wrong = |role: usize, expected: String| Err(wrong_shape(names[role], tensors[role], expected));
    let rank = parts.a.shape().len();
    if !(3..=5).contains(&rank) {
        return Err(wrong_shape(Operand::A, &parts.a, "an image has one to three spatial axes".into()));
    }
    if let Some(role) = tensors.iter().position(|tensor| tensor.shape().len() != rank) {
        return wrong(role, format!("A has {rank} axes"));
    }
    for (what, given) in
        [("strides", stride.len()), ("dilations", dilation.len()), ("paddings", padding.len())]
    {
        Error::check_count(what, given, rank - 2)?;
    }
    if *groups == 0 || stride.contains(&0) || dilation.contains(&0) {
        return invalid("its groups, strides and dilations must be at least 1");
    }

    let [input, weight, output] = [input, weight, output].map(|tensor| tensor.shape());
    if weight[2..].contains(&0) || !weight[0].is_multiple_of(*groups) {
        return wrong(1, format!("it needs a kernel, and output channels that make {groups} equal groups"));
    }
    if weight[1].checked_mul(*groups) != Some(input[1]) {
        return wrong(0, format!("the weight takes {} channels in each of {groups} groups", weight[1]));
    }
    if output[..2] != [input[0], weight[0]] {
        return wrong(
            2,
            format!("there are {} images, and the weight makes {} channels", input[0], weight[0]),
        );
    }
    for axis in 0..rank - 2 {
        let (stride, dilation, (before, after)) = (stride[axis], dilation[axis], padding[axis]);
        let [length, taps, places] = [input, weight, output].map(|shape| shape[axis + 2]);
        let padded = length.saturating_add(before).saturating_add(after);
        let span = (taps - 1).saturating_mul(dilation).saturating_add(1);
        Error::check_limit(
            "a padded axis, a stride or a dilation",
            padded.max(stride).max(dilation),
            limits::IMAGE,
        )?;
        let Some(room) = padded.checked_sub(span) else {
            return wrong(
                1,
                format!("it spans {span} along spatial axis {axis}, where the padded input has {padded}"),
            );
        };
        // A transposed convolution's output padding is an input that the kernel never reaches.
        let slack = if *direction == Direction::Forward { stride } else { stride.max(dilation) };
        let unreached = places.checked_sub(1).and_then(|last| room.checked_sub(last.saturating_mul(stride)));
        if unreached.is_none_or(|unreached| unreached >= slack) {
            return wrong(
                2,
                format!("the kernel has {} places along spatial axis {axis}", room / stride + 1),
            );
        }
    }
    let count = |first: usize, space: &[usize]| {
        space.iter().fold(first, |count, &extent| count.saturating_mul(extent))
    };
    for image in [input, output] {
        Error::check_limit("the number of pixels in a batch", count(image[0], &image[2..]), limits::EXTENT)?;
    }
    let channels = if convolution.is_depthwise() { *groups } else { weight[1].max(weight[0] / groups) };
    let channels = channels.saturating_add(WIDE_PITCH - 1) / WIDE_PITCH * WIDE_PITCH;
    Error::check_limit("the kernel's taps times its channels", count(channels, &weight[2..]), limits::IMAGE)?;
    check_results(parts, parts.outputs[0].shape())
}
