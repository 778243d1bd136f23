//! CubeCL's database of compiled kernels and tuning results.

use super::statistics;
use cubecl::{
    config::{CubeClRuntimeConfig, RuntimeConfig},
    environment::{self, CacheOption, Namespace, Store, StoreOptions},
};
use cubecl_common::hash::StableHasher;
use std::{
    hash::{BuildHasher, RandomState},
    panic::catch_unwind,
    sync::{LazyLock, Once},
};

/// Kerf's own entries in it.
pub(super) fn store() -> Store<String, u128> {
    environment::store(StoreOptions::new().storage(Namespace::new("kerf")).cache(CacheOption::Lazy))
}

/// Leaves a damaged database for another.
///
/// CubeCL panics on one. If that happens inside a launch, the launch is lost with no error, and its outputs read as zeros.
pub fn check() {
    static CHECKED: Once = Once::new();
    CHECKED.call_once(|| {
        // Loading the settings selects the database.
        CubeClRuntimeConfig::get();
        if !works() {
            leave();
        }
    });
}

fn works() -> bool {
    let exercise = || {
        let (mut store, key) = (store(), "probe".to_owned());
        // A refusal is no fault: a database may be read-only.
        _ = store.insert(key.clone(), 0);
        store.purge_key(&key);
    };
    catch_unwind(exercise).is_ok()
}

#[cfg(not(target_family = "wasm"))]
fn leave() {
    let damaged = environment::path();
    statistics::note(format!("CubeCL's cache is damaged, and is not used: delete {}*", damaged.display()));
    // Nothing can be created below a file, so CubeCL keeps its entries in memory.
    environment::load(damaged.join("unused"));
}

#[cfg(target_family = "wasm")]
fn leave() {
    statistics::note("CubeCL's cache is damaged: clear this site's data".to_owned());
}

/// Whether CubeCL can tell this executable's kernels from another build's.
pub(super) fn has_build_id() -> bool {
    cubecl_server::compiler::build_id_hash() != StableHasher::hash_one(&None::<&[u8]>)
}

/// What to add to a kernel's id, which says nothing of its body.
///
/// CubeCL keeps kernels under their id and the executable's build id. Where the linker writes none, an id that is new
/// in each process keeps an upgraded Kerf from getting an old kernel. On CUDA it keeps processes' handoffs apart.
pub(super) fn salt(client: &cubecl::prelude::Client) -> u64 {
    static SALT: LazyLock<u64> = LazyLock::new(|| RandomState::new().hash_one(()));
    static HAS_BUILD_ID: LazyLock<bool> = LazyLock::new(has_build_id);
    if client.name() == "cuda" || !*HAS_BUILD_ID { *SALT } else { 0 }
}
