//! Starting up: the caches, and the application's own settings for CubeCL and Burn.

use crate::{
    harness::{device, has_cuda},
    process::{inside, passes, restart},
};
use burn::{prelude::*, tensor::DType};
use cubecl::{
    config::{CubeClRuntimeConfig, RuntimeConfig},
    environment::{self, Namespace, Store, StoreOptions},
};
use rand::{RngExt, SeedableRng, rngs::StdRng};
use std::{fs, path::Path};

/// The variable that tells the new process what to do.
const CASE: &str = "KERF_TEST_CASE";

fn multiply() {
    let x = Tensor::<2>::from_data([[1.0, 2.0], [3.0, 4.0]], &device());
    assert_eq!((x.clone().matmul(x) + 1.0).try_into_vec_as::<f32>().unwrap(), [8.0, 11.0, 16.0, 23.0]);
}

/// Outside any Cargo project, so that both caches are under `XDG_CACHE_HOME`.
fn enter_cache_home() {
    std::env::set_current_dir(std::env::var("XDG_CACHE_HOME").unwrap()).unwrap();
}

fn run_in(home: &Path) -> String {
    let (passed, printed) = restart(&[("XDG_CACHE_HOME", home.to_str().unwrap())]);
    assert!(passed, "{printed}");
    printed
}

#[test]
fn cubecls_cache_is_turned_on_unless_the_application_chose() {
    for case in ["nothing", "before", "after", "cubecl.toml", "burn.toml", "other keys"] {
        let home = tempfile::tempdir().unwrap();
        passes(&[(CASE, case), ("XDG_CACHE_HOME", home.path().to_str().unwrap())], || {
            enter_cache_home();
            let case = std::env::var(CASE).unwrap();
            let set = || {
                let mut settings = CubeClRuntimeConfig::default();
                settings.streaming.max_streams = 7;
                CubeClRuntimeConfig::set(settings);
            };
            let file = |name, text: &str| fs::write(name, text).unwrap();
            match case.as_str() {
                "before" => set(),
                "cubecl.toml" => file("cubecl.toml", "compilation.cache = false\nstreaming.max_streams = 7"),
                "burn.toml" => {
                    file("burn.toml", "[cubecl]\ncompilation.cache = false\nstreaming.max_streams = 7")
                }
                "other keys" => file("cubecl.toml", "streaming.max_streams = 7"),
                _ => {}
            }
            burn_kerf::install().unwrap();
            if case == "after" {
                set();
                burn::BurnConfig::set(Default::default());
            }
            multiply();
            let settings = CubeClRuntimeConfig::get();
            assert_eq!(
                settings.compilation.cache,
                ["nothing", "other keys"].contains(&case.as_str()),
                "{case}"
            );
            assert_eq!(settings.streaming.max_streams == 7, case != "nothing", "{case}");
        });
    }
}

fn files_under(folder: &Path) -> Vec<std::path::PathBuf> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    paths.flat_map(|path| if path.is_dir() { files_under(&path) } else { vec![path] }).collect()
}

fn scramble(path: &Path) {
    let mut random = StdRng::seed_from_u64(0);
    let length = fs::metadata(path).unwrap().len().max(4096);
    fs::write(path, (0..length).map(|_| random.random()).collect::<Vec<u8>>()).unwrap();
}

#[test]
fn damage_to_any_file_of_cubecls_cache_costs_only_time() {
    inside(|| {
        enter_cache_home();
        burn_kerf::install().unwrap();
        multiply();
    });
    let truncate =
        |path: &Path| fs::write(path, fs::read(path).unwrap().get(..100).unwrap_or_default()).unwrap();
    for name in ["default.db", "default.db-wal", "default.db-tshm"] {
        for damage in [scramble, truncate] {
            let home = tempfile::tempdir().unwrap();
            run_in(home.path());
            damage(&home.path().join("cubecl").join(name));
            run_in(home.path());
        }
    }
}

#[test]
fn a_process_that_finds_cubecls_database_in_use_works_on_a_copy() {
    inside(|| {
        enter_cache_home();
        burn_kerf::install().unwrap();
        multiply();
        let mut store: Store<String, u32> =
            environment::store(StoreOptions::new().storage(Namespace::new("test")));
        let depth: u32 = std::env::var(CASE).map_or(0, |depth| depth.parse().unwrap());
        println!(
            "{depth} has {:?}, and finds {:?}",
            environment::path().file_name().unwrap(),
            store.get(&"0".to_owned())
        );
        store.insert(depth.to_string(), 7).unwrap();
        // This process is alive while those run.
        for _ in (0..2).filter(|_| depth < 2) {
            let (passed, printed) = restart(&[(CASE, &(depth + 1).to_string())]);
            assert!(passed, "{printed}");
            println!("{printed}");
        }
    });
    let home = tempfile::tempdir().unwrap();
    let printed = run_in(home.path());
    for (line, count) in [
        (r#"0 has "default.db", and finds None"#, 1),
        (r#"1 has "default.db.1", and finds Some(7)"#, 2),
        (r#"2 has "default.db.2", and finds Some(7)"#, 4),
    ] {
        assert_eq!(printed.matches(line).count(), count, "{printed}");
    }
}

/// Makes `folder` read-only for all, and returns each of its files with its bytes.
#[cfg(unix)]
fn seal(folder: &Path) -> Vec<(std::path::PathBuf, Vec<u8>)> {
    assert!(std::process::Command::new("chmod").args(["-R", "a=rX"]).arg(folder).status().unwrap().success());
    let mut files =
        Vec::from_iter(files_under(folder).into_iter().map(|path| (fs::read(&path).unwrap(), path)));
    files.sort();
    files.into_iter().map(|(bytes, path)| (path, bytes)).collect()
}

#[test]
#[cfg(unix)]
fn a_named_folder_takes_every_cache_and_serves_another_user_who_cannot_write() {
    inside(|| {
        enter_cache_home();
        if std::env::var_os(CASE).is_some() {
            // SAFETY: this takes only a number. Root may write anything, and for any other user the call fails.
            unsafe { libc::setuid(65534) };
        }
        burn_kerf::install().unwrap();
        multiply();
        kerf_core::compile::finish();
        println!("{}", burn_kerf::report());
    });
    let [home, folder] = [(); 2].map(|()| tempfile::tempdir().unwrap());
    let named = [
        ("XDG_CACHE_HOME", home.path().to_str().unwrap()),
        ("KERF_CACHE_FOLDER", folder.path().to_str().unwrap()),
    ];
    let (passed, printed) = restart(&named);
    assert!(passed && folder.path().join("cubecl/default.db").exists(), "{printed}");
    assert!(["cubecl", "kerf"].iter().all(|name| !home.path().join(name).exists()));

    let filled = seal(folder.path());
    let (passed, printed) = restart(&[named[0], named[1], (CASE, "another user")]);
    assert!(passed && !printed.contains("Note") && filled == seal(folder.path()), "{printed}");
    assert!(!has_cuda() || printed.contains("compiled 0 kernels"), "{printed}");
    // A folder that stays read-only could not be deleted.
    std::process::Command::new("chmod").args(["-R", "u+w"]).arg(folder.path()).status().unwrap();
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn kernels_are_compiled_once_and_a_bad_cache_costs_only_time() {
    inside(|| {
        enter_cache_home();
        burn_kerf::install().unwrap();
        let x = Tensor::<2>::from_data([[1.0; 256]; 256], (&device(), DType::BF16));
        assert_eq!(x.clone().matmul(x).try_into_vec_as::<f32>().unwrap(), [256.0; 256 * 256]);
        if std::env::var_os(CASE).is_none() {
            kerf_core::compile::finish();
        }
        println!("{}", burn_kerf::report());
    });
    let home = tempfile::tempdir().unwrap();
    let kernels = home.path().join("kerf/kernels");
    let expect = |counts: &str, note: Option<&str>| {
        let printed = run_in(home.path());
        assert!(
            printed.contains(counts) && printed.contains(note.unwrap_or("Note")) == note.is_some(),
            "{printed}"
        );
    };
    expect("and loaded 0,", None);
    // A rebuilt program finds nothing in CubeCL's cache.
    fs::remove_dir_all(home.path().join("cubecl")).unwrap();
    expect("compiled 0 kernels", None);
    files_under(&kernels).iter().for_each(|path| scramble(path));
    expect("and loaded 0,", None);

    fs::remove_dir_all(&kernels).unwrap();
    fs::write(&kernels, "a file is in the way").unwrap();
    expect("and loaded 0,", Some("Note: compiled kernels cannot be kept"));
    let (passed, printed) =
        restart(&[("XDG_CACHE_HOME", home.path().to_str().unwrap()), (CASE, "no waiting")]);
    assert!(passed, "a process must end well while it still compiles: {printed}");
}
