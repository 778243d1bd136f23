//! The caller's buffers, and whether a GEMM may use them.

use crate::{
    error::{Error, Operand},
    gemm::Gemm,
};
use cubecl::{prelude::Client, server::Handle};
use cubecl_server::memory_management::ManagedMemoryId;
use std::ops::Range;

/// The bytes of an allocation that a tensor reaches.
pub(crate) struct Span {
    pub operand: Operand,
    memory: ManagedMemoryId,
    bytes: Range<usize>,
}

pub(crate) type Spans = smallvec::SmallVec<[Span; 8]>;

impl Span {
    /// Whether this is an output that overlaps `other`.
    pub fn overwrites(&self, other: &Self) -> bool {
        matches!(self.operand, Operand::Output(_))
            && self.memory == other.memory
            && (other.bytes.start < self.bytes.end && self.bytes.start < other.bytes.end)
    }
}

/// The memory and the scalars for one launch of a [`Gemm`].
#[derive(Clone, Copy, Debug)]
pub struct Buffers<'a> {
    a: &'a Handle,
    b: &'a Handle,
    pub(crate) outputs: &'a [&'a Handle],
    pub(crate) inputs: &'a [&'a Handle],
    pub(crate) scalars: &'a [f32],
}

impl<'a> Buffers<'a> {
    /// The operands and the outputs. No output may overlap any other tensor.
    pub fn new(a: &'a Handle, b: &'a Handle, outputs: &'a [&'a Handle]) -> Self {
        Self { a, b, outputs, inputs: &[], scalars: &[] }
    }

    /// Adds the tensors that the epilogue reads, and then any scales of the operands.
    pub fn with_inputs(self, inputs: &'a [&'a Handle]) -> Self {
        Self { inputs, ..self }
    }

    /// Adds the values of the epilogue's scalars.
    pub fn with_scalars(self, scalars: &'a [f32]) -> Self {
        Self { scalars, ..self }
    }

    pub(crate) fn handle(&self, operand: Operand) -> &'a Handle {
        match operand {
            Operand::A => self.a,
            Operand::B => self.b,
            Operand::Input(index) => self.inputs[index],
            Operand::Output(index) => self.outputs[index],
            Operand::ScalesOfA => self.inputs[self.inputs.len() - 2],
            Operand::Scales => self.inputs[self.inputs.len() - 1],
        }
    }

    /// With the checks of the plan, this is what keeps every kernel inside its buffers.
    pub(crate) fn check(&self, gemm: &Gemm, client: &Client) -> Result<Spans, Error> {
        Error::check_count("input buffers", self.inputs.len(), gemm.input_buffers())?;
        Error::check_count("output buffers", self.outputs.len(), gemm.outputs.len())?;
        Error::check_count("scalars", self.scalars.len(), gemm.epilogue.scalars())?;

        let mut spans = Spans::new();
        for (operand, layout) in gemm.tensors().filter(|(_, layout)| layout.buffer_bytes() > 0) {
            let handle = self.handle(operand);
            let start = handle.offset_start.unwrap_or(0) as usize;
            let available =
                (handle.size().saturating_sub(handle.offset_end.unwrap_or(0)) as usize).saturating_sub(start);
            let needed = layout.buffer_bytes();
            if handle.service != client.service_id() {
                return Err(Error::ForeignBuffer { operand });
            }
            if needed > available {
                return Err(Error::BufferTooSmall { operand, needed, available });
            }
            let alignment = kerf_core::global::alignment(client);
            if !start.is_multiple_of(alignment) {
                return Err(Error::Misaligned { operand, alignment });
            }
            let bytes = start + layout.offset() * layout.dtype().size()..start + needed;
            let span = Span { operand, memory: handle.memory.descriptor().id, bytes };
            // Outputs come last, so every pair that includes one is seen here.
            if let Some(other) = spans.iter().find(|other| span.overwrites(other)) {
                return Err(Error::Overlap { output: operand, other: other.operand });
            }
            spans.push(span);
        }
        Ok(spans)
    }
}
