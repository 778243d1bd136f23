//! The kinds of work that a program leaves to Burn.

use crate::reason::Reason;
use burn_std::{DType, quantization::QuantScheme};

/// What an external step does.
#[derive(Clone, Debug)]
pub enum BurnsWork {
    /// The operation at this position of the trace. A product or an `attention` call has the reason why it is not Kerf's.
    Operation(usize, Option<Reason>),
    /// To this type.
    Dequantize(DType),
    /// From this type, in rows.
    Quantize(DType, QuantScheme),
    /// Finds the words and the scales in a quantized tensor's memory.
    Unpack,
    /// Draws the next words of Burn's generator.
    Key,
}
