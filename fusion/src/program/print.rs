//! A program as text: a line for each step, with its buffers.

use super::{Program, Step, Work};
use std::fmt;

impl fmt::Display for Program {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let numbers = |buffers: &[usize]| {
            buffers.iter().map(|buffer| format!("b{buffer}")).collect::<Vec<_>>().join(" ")
        };
        for step in &self.steps {
            write!(f, "  {:<13}{}({}) ->", kind(step), step.name, numbers(&step.inputs))?;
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

impl Program {
    /// The same without the buffers' numbers, which depend on the order in which a program drops its tensors.
    pub fn outline(&self) -> String {
        let line = |step: &Step| {
            let outputs = step.outputs.iter().map(|output| {
                let (buffer, place) = (&self.buffers[output.buffer], output.over.map_or("", |_| " in place"));
                format!(" {}{:?}{place}", buffer.dtype, buffer.shape)
            });
            format!(
                "{:<13}{}({}) ->{}\n",
                kind(step),
                step.name,
                step.inputs.len(),
                String::from_iter(outputs)
            )
        };
        let (mut bytes, mut peak) = (0, 0);
        for step in &self.steps {
            bytes += step.outputs.iter().map(|output| self.buffers[output.buffer].bytes as i64).sum::<i64>();
            let reused = step.outputs.iter().filter(|output| output.over.is_some());
            peak =
                peak.max(bytes - reused.map(|output| self.buffers[output.buffer].bytes as i64).sum::<i64>());
            bytes -= step.freed.iter().map(|&buffer| self.buffers[buffer].bytes as i64).sum::<i64>();
        }
        let allocations: usize = self.steps.iter().map(|step| step.allocations.len()).sum();
        let steps = String::from_iter(self.steps.iter().map(line));
        format!("{steps}{allocations} allocations, and at most {} KiB more than its inputs", peak >> 10)
    }
}

fn kind(step: &Step) -> String {
    match &step.work {
        Work::Gemm(_) => "gemm".to_owned(),
        Work::Gemms(group) => format!("gemm x{}", group.0.products().len()),
        Work::Convert(_) => "convert".to_owned(),
        Work::Scales => "scales".to_owned(),
        Work::Convolution(_) => "convolution".to_owned(),
        Work::Rows(slots) if slots.len() > 1 => format!("pointwise x{}", slots.len()),
        Work::Rows(slots) => if slots[0].problem.is_pointwise() { "pointwise" } else { "rows" }.to_owned(),
        Work::RowSums(_) => "row sums".to_owned(),
        Work::Attention(_) => "attention".to_owned(),
        Work::Key => "random key".to_owned(),
        Work::Conform(_) => "conform".to_owned(),
        Work::Burn(_) => "burn".to_owned(),
    }
}
