//! Giving this process a database of CubeCL's that it may write, and that no other process has open.
//!
//! Kerf hands its kernels to CubeCL through the database, so it writes there at every start. The engine can panic when
//! several processes do that, and a panic inside one of Burn's launches loses the launch with no error.

use cubecl::{
    config::{CubeClRuntimeConfig, RuntimeConfig},
    environment,
};
use kerf_core::compile::statistics::note;
use std::{
    fs::{self, File, TryLockError},
    io::{self, ErrorKind},
    path::{Path, PathBuf},
    sync::{Once, OnceLock},
    thread,
    time::Duration,
};

/// What follows the database's name in the files that hold its entries. The engine rebuilds its index from those.
const PARTS: [&str; 2] = ["", "-wal"];
/// The owner writes in bursts, as it loads kernels.
const ATTEMPTS: usize = 200;
const PAUSE: Duration = Duration::from_millis(10);

/// This must come before the first device starts. Only the first call counts. `folder` is the one that the application named.
pub fn choose(folder: Option<&Path>) {
    static DONE: Once = Once::new();
    DONE.call_once(|| {
        // Loading the settings selects the database.
        CubeClRuntimeConfig::get();
        if let Some(folder) = folder {
            environment::set_root(folder.join("cubecl"));
        }
        let shared = environment::path();
        let own = claim(&shared).or_else(|_| temporary()).and_then(|own| copy(&shared, &own).map(|()| own));
        match own {
            Ok(own) if own == shared => {}
            Ok(own) => environment::load(own),
            Err(error) => {
                note(format!("Burn's kernels in {} cannot be used: {error}", shared.display()));
                // Nothing can be created below a file, so CubeCL keeps its entries in memory.
                environment::load(shared.join("unused"));
            }
        }
    });
}

/// Locks the first database that is free: `shared`, or a numbered one beside it. A process that is killed then leaves
/// nothing but what the next one uses again.
fn claim(shared: &Path) -> io::Result<PathBuf> {
    static HELD: OnceLock<File> = OnceLock::new();
    shared.parent().map(fs::create_dir_all).transpose()?;
    let numbered = (1..).map(|number| with_suffix(shared, &format!(".{number}")));
    for database in std::iter::once(shared.to_owned()).chain(numbered) {
        let lock = File::create(with_suffix(&database, "-lock"))?;
        match lock.try_lock() {
            Err(TryLockError::WouldBlock) => continue,
            outcome => outcome?,
        }
        for part in PARTS {
            if_present(File::options().write(true).open(with_suffix(&database, part)))?;
        }
        HELD.get_or_init(|| lock);
        return Ok(database);
    }
    unreachable!("the numbers have no end")
}

/// A place for the database where the cache's folder cannot be written.
fn temporary() -> io::Result<PathBuf> {
    static FOLDER: OnceLock<PathBuf> = OnceLock::new();
    extern "C" fn remove() {
        FOLDER.get().into_iter().for_each(|folder| _ = fs::remove_dir_all(folder));
    }
    let folder = tempfile::tempdir()?;
    // SAFETY: the function takes nothing, does not unwind, and is there as long as the process.
    unsafe { libc::atexit(remove) };
    Ok(FOLDER.get_or_init(|| folder.keep()).join("copy.db"))
}

fn copy(shared: &Path, own: &Path) -> io::Result<()> {
    if own != shared {
        if_present(fs::remove_file(with_suffix(own, "-tshm")))?;
        for (part, bytes) in PARTS.into_iter().zip(snapshot(shared)?) {
            fs::write(with_suffix(own, part), bytes)?;
        }
    }
    Ok(())
}

/// The parts as they were at one moment, which two equal reads prove. The engine opens those as it does after a crash.
fn snapshot(database: &Path) -> io::Result<Vec<Vec<u8>>> {
    let read_part = |part| if_present(fs::read(with_suffix(database, part))).map(Option::unwrap_or_default);
    let read = || PARTS.into_iter().map(read_part).collect::<io::Result<Vec<_>>>();
    for _ in 0..ATTEMPTS {
        let parts = read()?;
        if parts == read()? {
            return Ok(parts);
        }
        thread::sleep(PAUSE);
    }
    Err(io::Error::other("another process keeps writing to it"))
}

fn with_suffix(database: &Path, suffix: &str) -> PathBuf {
    let mut name = database.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}

fn if_present<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    match outcome {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        outcome => outcome.map(Some),
    }
}
