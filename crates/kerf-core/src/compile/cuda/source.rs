//! From a kernel to CUDA C++, as CubeCL's own server would write it.

use crate::{arch::DEPENDENT_LAUNCH_SM, compile::kernel::Instance};
use cubecl::{Compiler, ir::attributes::BufferIOAttr, prelude::CubeKernel};
use cubecl_cpp::{
    shared::{CompilationOptions, CppCompiler, CppSupportedFeatures},
    target::Cuda,
};
use serde::{Deserialize, Serialize};
use std::{any::Any, collections::HashMap};

/// A dependent launch starts while the kernel before it runs, so it first waits for that one's end. Only a kernel that has
/// [this instruction](crate::arch::ptx::wait_for_earlier_kernels) does anything before then.
const WAIT: &str = "griddepcontrol.wait;";
/// The compiler may move a read-only load above any `asm`, but not above a branch. No grid of Kerf's is that deep.
const AFTER_WAIT: &str = r#"if (gridDim.z == 65535) return;
asm volatile("griddepcontrol.launch_dependents;");
"#;

/// What a launch must know of a kernel.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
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
        let mut text = renumbered(&compiled.to_string());
        if let Some(Instance { resident_blocks: blocks @ 2.., .. }) = (kernel as &dyn Any).downcast_ref() {
            // CubeCL has no way to say this.
            let bounds = format!("__launch_bounds__({}", kernel.id().cube_dim.num_elems());
            text = text.replacen(&bounds, &format!("{bounds}, {blocks}"), 1);
        }
        if sm >= DEPENDENT_LAUNCH_SM {
            let end = |text: &str, start: &str, end: &str| {
                let start = text.find(start)?;
                Some(start + text[start..].find(end)? + end.len())
            };
            if !text.contains(WAIT) {
                let body = end(&text, "__global__", ") {\n").ok_or("the source has no kernel")?;
                text.insert_str(body, &format!("asm volatile(\"{WAIT}\" ::: \"memory\");\n"));
            }
            text.insert_str(end(&text, WAIT, ");").ok_or("the kernel's wait has no end")?, AFTER_WAIT);
        }
        Ok(Self { text, interface: Interface { entry, shared_bytes, io } })
    }
}

/// Numbers the variables, such as `v12` and `v12_store`, as they appear. CubeCL numbers shared arrays in the order of a hash
/// table, and a source that differs between processes would miss the cache.
fn renumbered(text: &str) -> String {
    let (mut numbers, mut parts) = (HashMap::new(), text.split('v'));
    let mut result = String::from(parts.next().unwrap_or_default());
    for part in parts {
        let (digits, rest) = part.split_at(part.find(|c: char| !c.is_ascii_digit()).unwrap_or(part.len()));
        // PTX has suffixes such as `.v4`.
        let starts_a_name = !result.ends_with(|c: char| c.is_alphanumeric() || "_.".contains(c));
        result.push('v');
        if starts_a_name && !digits.is_empty() {
            let next = numbers.len();
            result.push_str(numbers.entry(digits).or_insert_with(|| next.to_string()));
        } else {
            result.push_str(digits);
        }
        result.push_str(rest);
    }
    result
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn variables_are_numbered_as_they_appear_and_nothing_else_changes() {
        assert_eq!(
            renumbered(r#"v9.i_0 = v4_store[v9] + env4; asm("ld.v4" : "r"(v4)); void v;"#),
            r#"v0.i_0 = v1_store[v0] + env4; asm("ld.v4" : "r"(v1)); void v;"#
        );
    }
}
