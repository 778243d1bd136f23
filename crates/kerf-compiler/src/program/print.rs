//! A program as text, with a line for each step.

use super::steps::{BufferId, Output, Program, Step};
use crate::{ir::Sizes, target::Target};
use kerf_core::Dims;
use std::{collections::HashSet, fmt};

fn list(buffers: impl IntoIterator<Item = BufferId>) -> String {
    Vec::from_iter(buffers.into_iter().map(|buffer| buffer.to_string())).join(" ")
}

fn head(step: &Step) -> String {
    let count = if step.members > 1 { format!(" x{}", step.members) } else { String::new() };
    format!("{:<13}{}", step.kind.to_owned() + &count, step.name)
}

impl fmt::Display for Program {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        for step in &self.steps {
            write!(f, "  {}({}) ->", head(step), list(step.inputs.clone()))?;
            for output in &step.outputs {
                let buffer = &self.buffers[output.buffer];
                write!(f, " {} {}{:?}", output.buffer, buffer.dtype, buffer.shape)?;
                if let Some(input) = output.over {
                    write!(f, " over {}", step.inputs[input])?;
                }
            }
            if !step.freed.is_empty() {
                write!(f, ", frees {}", list(step.freed.clone()))?;
            }
            writeln!(f)?;
        }
        write!(f, "  returns      {}", list(self.results.iter().map(|result| result.buffer)))
    }
}

impl Program {
    /// The steps without the buffers' numbers, which depend on the order in which a caller drops its tensors, and then the
    /// memory that they need.
    pub fn outline(&self, sizes: &Sizes, target: &Target) -> String {
        let size = |buffer: BufferId| sizes.of(self.buffers[buffer].bytes) as i64;
        let (mut text, mut bytes, mut peak) = (String::new(), 0, 0);
        let allocations: usize = self.allocations(sizes, target).iter().map(Vec::len).sum();
        let mut written = HashSet::new();
        for step in &self.steps {
            text += &format!("{}({}) ->", head(step), step.inputs.len());
            let mut reused = 0;
            for &Output { buffer, over, is_part, .. } in &step.outputs {
                let place = if is_part { " in part" } else { over.map_or("", |_| " in place") };
                text += &format!(
                    " {}{:?}{place}",
                    self.buffers[buffer].dtype,
                    sizes.all::<Dims>(&self.buffers[buffer].shape)
                );
                bytes += if written.insert(buffer) { size(buffer) } else { 0 };
                reused += over.map_or(0, |_| size(buffer));
            }
            text.push('\n');
            peak = peak.max(bytes - reused);
            bytes -= step.freed.iter().copied().map(size).sum::<i64>();
        }
        format!("{text}{allocations} allocations, and at most {} KiB more than its inputs", peak >> 10)
    }
}
