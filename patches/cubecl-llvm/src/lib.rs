//! A stand-in for `cubecl-llvm`, whose build script downloads LLVM.
//!
//! `cubecl-cuda` depends on that crate even when `cubecl/cuda-cpp` sends every kernel to NVRTC, as it
//! does under Kerf. These are the names that it imports, and no more.

use cubecl_core::{ir::nvidia::SmArch, prelude::KernelDefinition};
use cubecl_runtime::{compiler::CompilationError, kernel::BufferIOAttr};

pub mod nvptx {
    pub mod ptx_version {
        pub type PtxVersion = crate::Unversioned;
    }
}

pub mod shared {
    pub mod lowered_features {
        pub use crate::LlvmTarget as GpuTarget;

        pub fn restrict_features<Properties>(_device: &mut Properties, _target: GpuTarget) {}
    }
}

#[derive(Debug, Clone, Copy)]
pub struct Unversioned;

impl Unversioned {
    pub fn for_driver(_driver: i32) -> Option<Self> {
        None
    }
}

impl std::fmt::Display for Unversioned {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str("none")
    }
}

#[derive(Debug, Clone)]
pub enum LlvmTarget {
    Nvptx,
}

#[derive(Default)]
pub struct PlironOptions {
    pub grid_constants: bool,
    pub ptx_version: Option<Unversioned>,
    pub sm_arch: Option<SmArch>,
    pub arch: Option<Unversioned>,
}

pub enum PlironArtifact {
    NvptxCode(NvptxModule),
}

#[derive(Debug)]
pub struct NvptxModule {
    pub io: Vec<BufferIOAttr>,
    pub ir: String,
    pub ptx: Vec<std::ffi::c_char>,
    pub shared_memory_size: usize,
}

#[derive(Debug, Clone)]
pub struct PlironCompiler {
    pub target: LlvmTarget,
}

impl PlironCompiler {
    pub fn lang_tag(&self) -> &'static str {
        "llvm"
    }

    pub fn compile(
        &mut self,
        _kernel: KernelDefinition,
        _options: &PlironOptions,
    ) -> Result<PlironArtifact, CompilationError> {
        let reason = "this workspace has no LLVM: enable `cubecl/cuda-cpp`".to_owned();
        Err(CompilationError::Generic { reason, backtrace: Default::default() })
    }
}
