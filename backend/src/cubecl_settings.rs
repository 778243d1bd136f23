//! Turning CubeCL's cache of kernels on, unless the application decides otherwise.
//!
//! CubeCL's settings can be set only once, and a device reads them as it starts. So `install` must leave them unset for
//! the application, and they are completed at the last moment, on the thread of the device that starts first.

use cubecl::config::{CubeClRuntimeConfig, RuntimeConfig};
use cubecl_environment::sync::Mutex;
use serde::{Deserialize, Serialize};
use std::sync::Arc;

/// Does nothing if the settings are set already, or if their file has `cache = false`.
pub fn turn_cache_on() {
    if Chosen::from_current_dir().compilation.cache.is_none() {
        let mut settings = CubeClRuntimeConfig::from_current_dir().override_from_env();
        settings.compilation.cache = true;
        CubeClRuntimeConfig::try_set(settings);
    }
}

/// CubeCL's settings file, read so that a missing key differs from a false one.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
struct Chosen {
    compilation: Compilation,
}

#[derive(Clone, Default, Serialize, Deserialize)]
struct Compilation {
    cache: Option<bool>,
}

impl RuntimeConfig for Chosen {
    fn storage() -> &'static Mutex<Option<Arc<Self>>> {
        static STORAGE: Mutex<Option<Arc<Chosen>>> = Mutex::new(None);
        &STORAGE
    }

    fn file_names() -> &'static [&'static str] {
        CubeClRuntimeConfig::file_names()
    }

    fn section_file_names() -> &'static [(&'static str, &'static str)] {
        CubeClRuntimeConfig::section_file_names()
    }
}
