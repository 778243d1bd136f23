//! `kerf-profiler compile`: what NVIDIA's compilers make of each kernel family, with no GPU.

use crate::{DeviceName, progress_bar, verify::epilogues};
use anyhow::{Result, anyhow, bail, ensure};
use clap::Args;
use cubecl::{ir::attributes::BufferIOAttr, prelude::CubeKernel};
use kerf_gemm::{
    DType, Device, F32Policy, Gemm, MainLoop, TensorLayout,
    compile::cuda::{nvrtc::Toolkit, source::Source},
};
use rayon::prelude::*;
use std::{
    collections::HashSet,
    path::{Path, PathBuf},
    time::Instant,
};

/// The compute capability and the multiprocessors of one card of each architecture.
const CARDS: [(u32, usize); 5] = [(80, 108), (86, 82), (89, 128), (90, 132), (120, 170)];

#[derive(Args)]
pub struct Options {
    /// Keep each kernel's source, PTX and cubin in this folder.
    #[arg(long, value_name = "FOLDER")]
    keep: Option<PathBuf>,
    /// Only the kernels whose name contains one of these, separated by commas.
    #[arg(long, value_delimiter = ',')]
    filter: Vec<String>,
}

struct Unit {
    name: String,
    sm: u32,
    /// The tensors that it only reads.
    inputs: usize,
    kernel: Box<dyn CubeKernel>,
}

/// Problems that between them need every kind of kernel, each with the main loops to compile it for, and the number
/// of its epilogue's inputs.
fn problems(sm: u32) -> Vec<(String, Gemm, Vec<MainLoop>, usize)> {
    let size = 1024;
    let plain = |dtype, k: usize, transposed: bool| {
        let operand = |shape: [usize; 2]| TensorLayout::new(dtype, &shape);
        let (a, b) = if transposed {
            (operand([k, size]).transposed(), operand([k, size]))
        } else {
            (operand([size, k]), operand([size, k]).transposed())
        };
        Gemm::new(
            a,
            b,
            [TensorLayout::new(if dtype == DType::I8 { DType::I32 } else { dtype }, &[size, size])],
        )
    };
    let tensor_cores = || vec![MainLoop::TensorOp, MainLoop::Hopper];
    let mut problems = vec![("bf16-mn".to_owned(), plain(DType::BF16, size, true), tensor_cores())];
    // The other cards run the same code as these two, so one problem shows that it builds for them.
    if matches!(sm, 80 | 90) {
        problems.extend([
            ("f16-k".to_owned(), plain(DType::F16, size, false), tensor_cores()),
            ("bf16-narrow".to_owned(), plain(DType::BF16, size + 2, false), tensor_cores()),
            (
                "tf32".to_owned(),
                plain(DType::F32, size, true).with_f32_policy(F32Policy::Tf32),
                tensor_cores(),
            ),
            ("planes".to_owned(), plain(DType::F32, size, false), tensor_cores()),
            ("i8".to_owned(), plain(DType::I8, size, false), tensor_cores()),
            ("f32".to_owned(), plain(DType::F32, size, false), vec![MainLoop::Simt]),
            ("f64".to_owned(), plain(DType::F64, size, true), vec![MainLoop::Simt]),
        ]);
    }
    let mut problems: Vec<_> =
        problems.into_iter().map(|(name, gemm, main_loops)| (name, gemm, main_loops, 0)).collect();
    if sm == 90 {
        for (name, case) in epilogues::typical(DType::BF16, &[size, size]) {
            let operand = TensorLayout::new(DType::BF16, &[size, size]);
            let inputs = case.inputs.len();
            problems.push((
                name.to_owned(),
                Gemm::new(operand.clone(), operand, case.outputs).with_epilogue(case.epilogue, case.inputs),
                vec![MainLoop::Hopper],
                inputs,
            ));
        }
    }
    problems
}

fn units(toolkit: &Toolkit) -> Result<Vec<Unit>> {
    // Building a kernel takes a client, but any will do.
    let client = DeviceName::auto().client()?;
    let mut units = Vec::new();
    let architectures = toolkit.architectures();
    for (sm, multiprocessors) in CARDS.into_iter().filter(|(sm, _)| architectures.contains(sm)) {
        let device = Device::nvidia(sm, multiprocessors);
        let architecture = format!("sm_{sm}{}", if sm >= 90 { "a" } else { "" });
        let mut seen = HashSet::new();
        for (problem, gemm, main_loops, inputs) in problems(sm) {
            for plan in gemm.candidates(&device)?.iter().filter(|plan| main_loops.contains(&plan.main_loop()))
            {
                for kernel in plan.kernels(&client).into_iter().filter(|kernel| seen.insert(kernel.id())) {
                    let [rows, columns, _] = plan.tile();
                    let tiled = ["kerf_simt", "kerf_tensor_op"].contains(&kernel.name());
                    let tile = if tiled { format!("-{rows}x{columns}") } else { String::new() };
                    units.push(Unit {
                        name: format!("{architecture}-{}-{problem}{tile}-{}", kernel.name(), units.len()),
                        sm,
                        inputs: match kernel.name() {
                            "kerf_pack" => 1,
                            "kerf_reduce" => 1 + inputs,
                            _ => 2 + inputs,
                        },
                        kernel,
                    });
                }
            }
        }
    }
    Ok(units)
}

/// Returns a line on the kernel's registers and compile time.
fn compile(unit: &Unit, toolkit: &Toolkit, folder: Option<&Path>) -> Result<String> {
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
    let log = compiled.log.lines().filter(|line| line.starts_with("ptxas")).collect::<Vec<_>>().join("\n");
    ensure!(log.contains(" 0 bytes stack frame, 0 bytes spill stores"), "registers spill:\n{log}");
    // This is how ptxas reports both serialised wgmmas and an ignored setmaxnreg.
    ensure!(!log.contains("Performance Loss") && !log.contains("warning"), "{log}");
    let registers = log.split("Used ").nth(1).and_then(|rest| rest.split(',').next()).unwrap_or_default();
    Ok(format!(
        "{registers}, {:.1} s in CubeCL and {:.1} s in all",
        generated.as_secs_f64(),
        started.elapsed().as_secs_f64()
    ))
}

pub fn run(options: &Options) -> Result<()> {
    let toolkit = Toolkit::find().map_err(|missing| {
        anyhow!("cannot find {missing}: set CUDA_PATH to the CUDA toolkit, and put its libraries on the library path")
    })?;
    let folder = options.keep.as_deref();
    folder.map(std::fs::create_dir_all).transpose()?;

    let mut units = units(&toolkit)?;
    units.retain(|unit| {
        options.filter.is_empty() || options.filter.iter().any(|part| unit.name.contains(part))
    });
    ensure!(!units.is_empty(), "no kernel's name contains `{}`", options.filter.join("` or `"));
    println!("compiling {} kernels with NVRTC {}.{}", units.len(), toolkit.version.0, toolkit.version.1);
    let progress = progress_bar(units.len());
    let failed = |unit: &&Unit| {
        let result = compile(unit, &toolkit, folder);
        progress.suspend(|| match &result {
            Ok(summary) => println!("ok      {}: {summary}", unit.name),
            Err(error) => println!("FAILED  {}: {error:#}", unit.name),
        });
        progress.inc(1);
        result.is_err()
    };
    let failures = units.par_iter().filter(failed).count();
    progress.finish_and_clear();
    if failures > 0 {
        bail!("{failures} of {} kernels failed", units.len());
    }
    Ok(())
}
