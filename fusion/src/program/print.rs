//! A program as text: a line for each step, with its buffers.

use super::{Program, Work};
use std::fmt;

impl fmt::Display for Program {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let numbers = |buffers: &[usize]| {
            buffers.iter().map(|buffer| format!("b{buffer}")).collect::<Vec<_>>().join(" ")
        };
        for step in &self.steps {
            let kind = match &step.work {
                Work::Gemm(_) => "gemm".to_owned(),
                Work::Gemms(group) => format!("gemm x{}", group.0.products().len()),
                Work::Convert(_) => "convert".to_owned(),
                Work::Scales => "scales".to_owned(),
                Work::Convolution(_) => "convolution".to_owned(),
                Work::Rows(slots) if slots.len() > 1 => format!("pointwise x{}", slots.len()),
                Work::Rows(slots) => {
                    if slots[0].problem.is_pointwise() { "pointwise" } else { "rows" }.to_owned()
                }
                Work::RowSums(_) => "row sums".to_owned(),
                Work::Attention(_) => "attention".to_owned(),
                Work::Key => "random key".to_owned(),
                Work::Conform(_) => "conform".to_owned(),
                Work::Burn(_) => "burn".to_owned(),
            };
            write!(f, "  {kind:<13}{}({}) ->", step.name, numbers(&step.inputs))?;
            for output in &step.outputs {
                let buffer = &self.buffers[output.buffer];
                write!(f, " b{} {}{:?}", output.buffer, buffer.dtype, buffer.shape)?;
                output.over.iter().try_for_each(|&input| write!(f, " over b{}", step.inputs[input]))?;
            }
            if !step.freed.is_empty() {
                write!(f, ", frees {}", numbers(&step.freed))?;
            }
            writeln!(f)?;
        }
        write!(
            f,
            "  returns      {}",
            numbers(&self.results.iter().map(|result| result.value).collect::<Vec<_>>())
        )
    }
}
