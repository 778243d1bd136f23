//! From a kernel to CUDA C++, as CubeCL's own server would write it.

use crate::compile::kernel::Instance;
use cubecl::{Compiler, ir::attributes::BufferIOAttr, prelude::CubeKernel};
use cubecl_cpp::{
    shared::{CompilationOptions, CppCompiler, CppSupportedFeatures},
    target::Cuda,
};
use std::any::Any;

/// From this compute capability on, each kernel starts with [`WAIT`].
pub(crate) const DEPENDENT_LAUNCH_SM: u32 = 90;

/// A dependent launch starts while the kernel before it runs, so it first waits for that one's end. The compiler may move
/// a read-only load above any `asm`, but not above a branch. No grid of Kerf's is that deep.
const WAIT: &str = r#"asm volatile("griddepcontrol.wait;" ::: "memory");
if (gridDim.z == 65535) return;
asm volatile("griddepcontrol.launch_dependents;");
"#;

/// What a launch must know of a kernel.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Interface {
    pub entry: String,
    pub shared_bytes: usize,
    /// What it does with each buffer.
    pub io: Option<Vec<BufferIOAttr>>,
}

pub struct Source {
    pub text: String,
    pub interface: Interface,
}

impl Source {
    /// `kernel` for compute capability `sm`.
    pub fn of(kernel: &dyn CubeKernel, sm: u32) -> Result<Self, String> {
        let definition = cubecl::define_kernel(kernel).map_err(|error| error.to_string())?;
        let entry = definition.settings.kernel_name.clone();
        let compiled = CppCompiler::<Cuda>::default().compile(definition, &options(sm));
        let compiled = compiled.map_err(|error| error.to_string())?;
        let (shared_bytes, io) = (compiled.shared_memory_size, CppCompiler::<Cuda>::buffer_io(&compiled));
        let mut text = compiled.to_string();
        if let Some(Instance { resident_blocks: blocks @ 2.., .. }) = (kernel as &dyn Any).downcast_ref() {
            // CubeCL has no way to say this.
            let bounds = format!("__launch_bounds__({}", kernel.id().cube_dim.num_elems());
            text = text.replacen(&bounds, &format!("{bounds}, {blocks}"), 1);
        }
        if sm >= DEPENDENT_LAUNCH_SM {
            let body = text.find("__global__").and_then(|head| Some(head + text[head..].find(") {\n")?));
            text.insert_str(body.ok_or("the source has no kernel")? + ") {\n".len(), WAIT);
        }
        Ok(Self { text, interface: Interface { entry, shared_bytes, io } })
    }
}

/// The options of CubeCL's server, which passes a launch's scalars as `grid_constants` says.
fn options(sm: u32) -> CompilationOptions {
    let supports_features = CppSupportedFeatures {
        fast_math: true,
        dp4a: sm >= 61,
        grid_constants: sm >= 70,
        fast_tanh: sm >= 75 && cudarc::driver::sys::CUDA_VERSION >= 12_080,
        clusters: sm >= 90,
        elect_sync: sm >= 90,
    };
    CompilationOptions { warp_size: 32, supports_features, ..Default::default() }
}
