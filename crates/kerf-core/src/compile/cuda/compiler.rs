//! Where this process gets its cubins: from the cache, or else from the toolkit.
//!
//! A cache remembers the toolkit that filled it. So a folder that has all of a program's kernels needs none.

use super::{
    cache::Cache,
    helper,
    nvrtc::{Toolkit, Version},
    source::{Interface, Source},
};
use crate::compile::{database::has_build_id, kernel::Instance, settings::Settings, statistics};
use cubecl::prelude::CubeKernel;
use cubecl_common::hash::{StableHash, StableHasher};
use cubecl_server::compiler::build_id_hash;
use parking_lot::{Mutex, RwLock};
use serde::{Deserialize, Serialize};
use std::{
    any::Any,
    hash::Hash,
    io::Write,
    panic,
    sync::{Arc, OnceLock, Weak, atomic::Ordering::Relaxed},
};

/// What tells one toolkit's cubins from another's.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Release {
    pub version: Version,
    pub build: StableHash,
}

impl Release {
    /// That of the toolkit which last filled the folder that `settings` name, for compute capability `sm`.
    pub fn in_cache(settings: &Settings, sm: u32) -> Option<Self> {
        Cache::of(settings).filter(|_| settings.folder.is_some())?.get_value(Self::key(sm))
    }

    fn key(sm: u32) -> StableHash {
        StableHasher::hash_one(&("toolkit", sm))
    }
}

pub struct Binary {
    pub interface: Interface,
    pub cubin: Vec<u8>,
}

pub struct Compiler {
    pub release: Release,
    /// The error says what to install.
    toolkit: Result<Toolkit, String>,
}

static COMPILER: OnceLock<Result<Compiler, String>> = OnceLock::new();

/// Whether the process is ending. It does not go on ending while a compile reads this, since NVRTC would free its own
/// state under that compile.
static HAS_ENDED: RwLock<bool> = RwLock::new(false);

impl Compiler {
    /// The error is the part of the toolkit that is missing.
    ///
    /// Every job waits for this, so a program cannot get its first result, and end, while this is under way.
    pub fn get(sm: u32) -> &'static Result<Self, String> {
        let compiler = COMPILER.get_or_init(|| Self::new(Toolkit::find(), Settings::get(), sm));
        guard_burns_kernels();
        compiler
    }

    fn new(toolkit: Result<Toolkit, String>, settings: &Settings, sm: u32) -> Result<Self, String> {
        extern "C" fn wait_for_compiles() {
            *HAS_ENDED.write() = true;
        }
        let cached = Release::in_cache(settings, sm);
        let toolkit = match (toolkit, cached.zip(settings.folder.as_ref())) {
            (Ok(toolkit), _) => toolkit,
            (Err(missing), None) => return Err(missing),
            (Err(missing), Some((release, folder))) => {
                let (folder, (major, minor)) = (folder.display(), release.version);
                let advice = format!(
                    "it is not in the cache at {folder}, and compiling it needs {missing}. Install the CUDA \
                     {major}.{minor} toolkit and set CUDA_PATH to its folder, or fill the cache by a run with the same work"
                );
                return Ok(Self { release, toolkit: Err(advice) });
            }
        };
        // Exit handlers run in reverse, and NVRTC adds its own during its first compile. So that must come first.
        let release = Release { version: toolkit.version, build: toolkit.build(sm) };
        // SAFETY: the function takes nothing, does not unwind, and is there as long as the process.
        unsafe { libc::atexit(wait_for_compiles) };
        if let Some(cache) =
            Cache::of(settings).filter(|_| settings.folder.is_some() && cached != Some(release))
        {
            cache.put_value(Release::key(sm), &release);
        }
        Ok(Self { release, toolkit: Ok(toolkit) })
    }

    /// `kernel` for compute capability `sm`.
    pub(super) fn binary(
        &self,
        kernel: &dyn CubeKernel,
        sm: u32,
        cache: Option<&Cache>,
    ) -> Result<Binary, String> {
        // Writing the source takes most of a warm start, so the cache also remembers what this executable wrote.
        let instance = (kernel as &dyn Any).downcast_ref::<Instance>().filter(|_| has_build_id());
        let shortcut =
            cache.zip(instance.map(|kernel| self.key((kernel.fingerprint(), build_id_hash()), sm)));
        if let Some((cache, shortcut)) = shortcut
            && let Some((interface, key)) = cache.get_value(shortcut)
            && let Some(cubin) = load(cache, key)
        {
            return Ok(Binary { interface, cubin });
        }
        let Source { text, interface } = Source::of(kernel, sm)?;
        let cubin = self.cubin(&text, sm, cache)?;
        if let Some((cache, shortcut)) = shortcut {
            cache.put_value(shortcut, &(&interface, self.key(text.as_str(), sm)));
        }
        Ok(Binary { interface, cubin })
    }

    /// It has no path, so a cache serves any machine with this build of the toolkit.
    fn key(&self, kernel: impl Hash, sm: u32) -> StableHash {
        StableHasher::hash_one(&(kernel, sm, self.release.build))
    }

    fn cubin(&self, source: &str, sm: u32, cache: Option<&Cache>) -> Result<Vec<u8>, String> {
        let key = self.key(source, sm);
        if let Some(cubin) = cache.and_then(|cache| load(cache, key)) {
            return Ok(cubin);
        }
        let toolkit = self.toolkit.as_ref().map_err(String::clone)?;
        let cubin = helper::compile(source, sm).unwrap_or_else(|| match *HAS_ENDED.read() {
            true => Err("the process is ending".to_owned()),
            false => toolkit.compile(source, &toolkit.options(sm)).map(|compiled| compiled.cubin),
        })?;
        statistics::COMPILED.fetch_add(1, Relaxed);
        if let Some(cache) = cache
            && let Err(error) = cache.put(key, &cubin)
        {
            let (folder, cause) = (cache.folder.display(), error.kind());
            statistics::note(format!("compiled kernels cannot be kept in {folder}: {cause}"));
        }
        Ok(cubin)
    }
}

fn load(cache: &Cache, key: StableHash) -> Option<Vec<u8>> {
    cache.get(key).inspect(|_| _ = statistics::LOADED.fetch_add(1, Relaxed))
}

/// Without a toolkit, makes a missing kernel of Burn's end the process.
///
/// CubeCL panics inside that launch, and goes on as if it had run. Only a panic hook hears of it. The application may replace
/// the hook, so this is cheap enough to call often.
pub(in crate::compile) fn guard_burns_kernels() {
    static HOOKED: Mutex<Weak<()>> = Mutex::new(Weak::new());
    let Some(Ok(Compiler { toolkit: Err(advice), .. })) = COMPILER.get() else { return };
    let mut hooked = HOOKED.lock();
    if hooked.strong_count() > 0 || std::thread::panicking() {
        return;
    }
    let (token, earlier) = (Arc::new(()), panic::take_hook());
    *hooked = Arc::downgrade(&token);
    panic::set_hook(Box::new(move |panic| {
        let (_token, message) = (&token, panic.payload_as_str().unwrap_or_default());
        if MISSING.iter().any(|words| message.contains(words)) {
            _ = writeln!(std::io::stderr(), "Error: one of Burn's kernels cannot run: {advice}");
            std::process::abort();
        }
        earlier(panic);
    }));
}

/// How CubeCL and cudarc say that they have found no toolkit.
pub(super) const MISSING: [&str; 2] =
    ["CUDA installation not found", "Unable to dynamically load the \"nvrtc\""];

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_filled_folder_stands_for_the_toolkit() {
        let folder = tempfile::tempdir().unwrap();
        let settings = Settings { disk_cache: true, folder: Some(folder.path().into()), progress: false };
        let source =
            |factor: u32| format!("extern \"C\" __global__ void scale(float* x) {{ *x *= {factor}; }}");
        let cubin =
            |compiler: &Compiler, factor| compiler.cubin(&source(factor), 80, Cache::of(&settings).as_ref());
        let find = |toolkit, sm| Compiler::new(toolkit, &settings, sm);
        let compiled = cubin(&find(Toolkit::find(), 80).unwrap(), 2).unwrap();

        let bare = find(Err("the NVRTC library".into()), 80).unwrap();
        assert_eq!(cubin(&bare, 2), Ok(compiled));
        let error = cubin(&bare, 3).unwrap_err();
        assert!(error.contains("needs the NVRTC library. Install the CUDA 1"), "{error}");
        assert_eq!(find(Err("the NVRTC library".into()), 90).err().as_deref(), Some("the NVRTC library"));
    }
}
