//! `kerf-profiler compile`: what NVIDIA's compilers make of each kernel family, with no GPU.

use crate::{DeviceName, explain::Card, progress_bar, verify::epilogues};
use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::{Args, ValueEnum};
use cubecl::{Compiler, prelude::CubeKernel};
use cubecl_cpp::{
    shared::{CompilationOptions, CppCompiler},
    target::Cuda,
};
use cudarc::nvrtc::{CompileError, CompileOptions, compile_ptx_with_opts};
use kerf_gemm::{DType, Epilogue, F32Policy, Gemm, MainLoop, TensorLayout};
use rayon::prelude::*;
use std::{
    collections::HashSet,
    path::{Path, PathBuf},
    process::Command,
    time::Instant,
};

#[derive(Args)]
pub struct Options {
    /// Keep each kernel's source, PTX and cubin in this folder.
    #[arg(long, value_name = "FOLDER")]
    keep: Option<PathBuf>,
    /// Only the kernels whose name contains this.
    #[arg(long, default_value = "")]
    filter: String,
}

struct Unit {
    name: String,
    architecture: String,
    kernel: Box<dyn CubeKernel>,
}

/// Problems that between them need every kind of kernel, each with the main loops to compile it for.
fn problems(card: Card) -> Vec<(String, Gemm, Vec<MainLoop>)> {
    let size = 1024;
    let plain = |dtype, k: usize, transposed: bool| {
        let factor = |shape: [usize; 2]| TensorLayout::new(dtype, &shape);
        let (a, b) = if transposed {
            (factor([k, size]).transposed(), factor([k, size]))
        } else {
            (factor([size, k]), factor([size, k]).transposed())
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
    if matches!(card, Card::A100 | Card::H100) {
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
    if matches!(card, Card::H100) {
        for (name, case) in epilogues::typical(DType::BF16, &[size, size]) {
            let factor = TensorLayout::new(DType::BF16, &[size, size]);
            let epilogue: Epilogue = case.epilogue;
            problems.push((
                name.to_owned(),
                Gemm::new(factor.clone(), factor, case.outputs).with_epilogue(epilogue, case.inputs),
                vec![MainLoop::Hopper],
            ));
        }
    }
    problems
}

fn units() -> Result<Vec<Unit>> {
    // Building a kernel takes a client, but any will do.
    let client = DeviceName::auto().client()?;
    let mut units = Vec::new();
    for &card in Card::value_variants() {
        let (sm, _) = card.specification();
        let architecture = format!("sm_{sm}{}", if sm >= 90 { "a" } else { "" });
        let mut seen = HashSet::new();
        for (problem, gemm, main_loops) in problems(card) {
            for plan in
                gemm.candidates(&card.device())?.iter().filter(|plan| main_loops.contains(&plan.main_loop()))
            {
                for kernel in plan.kernels(&client).into_iter().filter(|kernel| seen.insert(kernel.id())) {
                    let [rows, columns, _] = plan.tile();
                    let tiled = ["kerf_simt", "kerf_tensor_op"].contains(&kernel.name());
                    let tile = if tiled { format!("-{rows}x{columns}") } else { String::new() };
                    units.push(Unit {
                        name: format!("{architecture}-{}-{problem}{tile}-{}", kernel.name(), units.len()),
                        architecture: architecture.clone(),
                        kernel,
                    });
                }
            }
        }
    }
    Ok(units)
}

/// Returns a line on the kernel's registers and compile time.
fn compile(unit: &Unit, toolkit: &Path, folder: &Path) -> Result<String> {
    let started = Instant::now();
    let mut options = CompilationOptions { warp_size: 32, ..Default::default() };
    options.supports_features.grid_constants = true;
    options.supports_features.clusters = true;
    options.supports_features.fast_math = true;
    let source =
        CppCompiler::<Cuda>::default().compile(cubecl::define_kernel(&*unit.kernel)?, &options)?.to_string();
    let path = |extension| folder.join(&unit.name).with_extension(extension);
    std::fs::write(path("cu"), &source)?;
    let generated = started.elapsed();

    let include_paths =
        ["include", "include/cccl"].map(|include| toolkit.join(include).display().to_string()).to_vec();
    let options = CompileOptions {
        include_paths,
        options: vec![format!("--gpu-architecture={}", unit.architecture)],
        ..Default::default()
    };
    let ptx = compile_ptx_with_opts(source, options).map_err(|error| match error {
        CompileError::CompileError { log, .. } => anyhow!("{}", log.to_string_lossy()),
        other => other.into(),
    })?;
    std::fs::write(path("ptx"), ptx.to_src())?;

    let ptxas = toolkit.join("bin/ptxas");
    let mut command = Command::new(&ptxas);
    command.args(["-v", "-arch", &unit.architecture, "-o"]).args([path("cubin"), path("ptx")]);
    let output = command.output().with_context(|| format!("cannot run {}", ptxas.display()))?;
    let log = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "{log}");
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
    // SAFETY: this only tries to open the library, whose initialisers have no preconditions.
    let has_nvrtc = unsafe { cudarc::nvrtc::sys::is_culib_present() };
    let toolkit = cubecl::cuda::install::cuda_path().filter(|_| has_nvrtc);
    let toolkit = toolkit
        .context("this needs the CUDA toolkit: set CUDA_PATH, and put its libraries on the library path")?;
    let scratch = tempfile::tempdir()?;
    let folder = options.keep.as_deref().unwrap_or(scratch.path());
    std::fs::create_dir_all(folder)?;

    let mut units = units()?;
    units.retain(|unit| unit.name.contains(&options.filter));
    ensure!(!units.is_empty(), "no kernel's name contains `{}`", options.filter);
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
