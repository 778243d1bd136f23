//! Compiling one kernel, and checking what comes out.

use anyhow::{Result, anyhow, ensure};
use cubecl::{ir::attributes::BufferIOAttr, prelude::CubeKernel};
use kerf_core::compile::cuda::{nvrtc::Toolkit, source::Source};
use std::{path::Path, time::Instant};

pub struct Unit {
    pub name: String,
    pub sm: u32,
    /// The tensors that it only reads.
    pub inputs: usize,
    pub kernel: Box<dyn CubeKernel>,
}

/// Returns a line on the kernel's registers and compile time.
pub fn compile(unit: &Unit, toolkit: &Toolkit, folder: Option<&Path>) -> Result<String> {
    let keep = |extension, bytes: &[u8]| {
        folder
            .map_or(Ok(()), |folder| std::fs::write(folder.join(&unit.name).with_extension(extension), bytes))
    };
    let started = Instant::now();
    let source = Source::of(&*unit.kernel, unit.sm).map_err(|error| anyhow!(error))?;
    let generated = started.elapsed();
    keep("cu", source.text.as_bytes())?;
    let read_only = source.interface.io.iter().flatten().filter(|io| **io == BufferIOAttr::ReadOnly).count();
    ensure!(
        read_only >= unit.inputs,
        "CubeCL takes it to write an input, which a failed launch would then spoil"
    );

    let options = [toolkit.options(unit.sm), vec!["--ptxas-options=-v".to_owned()]].concat();
    let compiled = toolkit.compile(&source.text, &options).map_err(|error| anyhow!(error))?;
    keep("ptx", compiled.ptx.as_bytes())?;
    keep("cubin", &compiled.cubin)?;
    let copies_over_loads =
        ["cp.async.bulk.shared", "ld.shared"].iter().all(|name| compiled.ptx.contains(name));
    ensure!(
        !copies_over_loads || compiled.ptx.contains("fence.proxy.async"),
        "a bulk copy overwrites shared memory that threads have read, with no proxy fence between"
    );
    let log = compiled.log.lines().filter(|line| line.starts_with("ptxas")).collect::<Vec<_>>().join("\n");
    // Before Ampere, ptxas spills a few registers. An accumulator tile in local memory would take more.
    let largest_frame = if unit.sm < 80 { 64 } else { 0 };
    let has_frame = |bytes| log.contains(&format!(" {bytes} bytes stack frame"));
    ensure!((0..=largest_frame).any(has_frame), "registers spill:\n{log}");
    // This is how ptxas reports both serialised wgmmas and an ignored setmaxnreg.
    ensure!(!log.contains("Performance Loss") && !log.contains("warning"), "{log}");
    let registers = log.split("Used ").nth(1).and_then(|rest| rest.split(',').next()).unwrap_or_default();
    Ok(format!(
        "{registers}, {:.1} s in CubeCL and {:.1} s in all",
        generated.as_secs_f64(),
        started.elapsed().as_secs_f64()
    ))
}
