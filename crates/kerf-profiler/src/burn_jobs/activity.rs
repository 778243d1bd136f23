//! How long each kernel ran on the GPU, from CUPTI's records. Nothing waits between kernels, so small ones are not inflated.

use anyhow::{Context, Result, ensure};
use libloading::Library;
use std::{
    ffi::{CStr, c_char, c_void},
    sync::{LazyLock, Mutex},
    time::Duration,
};

/// `CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL`.
const KERNEL: u32 = 10;
const BUFFER_WORDS: usize = 1 << 20;

pub struct Launch {
    pub name: String,
    pub blocks: u32,
    pub time: Duration,
}

/// The start of `CUpti_ActivityKernel4`, which every later version keeps.
#[repr(C)]
struct Record {
    kind: u32,
    _settings: [u32; 3],
    start: u64,
    end: u64,
    _stream: [u32; 5],
    grid: [u32; 3],
    _block: [u32; 10],
    name: *const c_char,
}

/// Each with its start.
static LAUNCHES: Mutex<Vec<(u64, Launch)>> = Mutex::new(Vec::new());

static CUPTI: LazyLock<Option<Library>> = LazyLock::new(|| {
    let root = std::env::var("CUDA_PATH").unwrap_or("/usr/local/cuda".to_owned());
    let folders = [String::new(), format!("{root}/lib64/"), format!("{root}/extras/CUPTI/lib64/")];
    // SAFETY: loading CUPTI runs nothing that needs more of its caller.
    folders.iter().find_map(|folder| unsafe { Library::new(format!("{folder}libcupti.so")) }.ok())
});

/// # Safety
///
/// `F` must be the type of CUPTI's function of this name.
unsafe fn function<F: Copy>(name: &str) -> Result<F> {
    let library = CUPTI.as_ref().context("libcupti.so is not in the CUDA toolkit")?;
    // SAFETY: the caller names the type, and the library is never unloaded.
    Ok(*unsafe { library.get::<F>(name.as_bytes()) }?)
}

extern "C" fn lend(buffer: &mut *mut u64, bytes: &mut usize, records: &mut usize) {
    (*buffer, *bytes, *records) =
        (Box::into_raw(Box::<[u64]>::from(vec![0; BUFFER_WORDS])).cast(), 8 * BUFFER_WORDS, 0);
}

extern "C" fn take_back(_context: *mut c_void, _stream: u32, buffer: *mut u64, _bytes: usize, valid: usize) {
    // SAFETY: this is the function's type. The buffer is the box that `lend` made, and CUPTI points only at whole records in it.
    unsafe {
        let mut owned = Box::from_raw(std::ptr::slice_from_raw_parts_mut(buffer, BUFFER_WORDS));
        let Ok(next) = function::<extern "C" fn(*mut u64, usize, &mut *const Record) -> u32>(
            "cuptiActivityGetNextRecord",
        ) else {
            return;
        };
        let (mut record, mut launches) =
            (std::ptr::null(), LAUNCHES.lock().expect("no holder of the lock panics"));
        while next(owned.as_mut_ptr(), valid, &mut record) == 0 {
            if (*record).kind == KERNEL {
                let Record { start, end, grid, name, .. } = *record;
                let (name, time) =
                    (CStr::from_ptr(name).to_string_lossy().into_owned(), Duration::from_nanos(end - start));
                launches.push((start, Launch { name, blocks: grid.iter().product(), time }));
            }
        }
    }
}

/// The kernels that `work` launches, in order. It must wait for them.
pub fn launches(work: impl FnOnce() -> Result<()>) -> Result<Vec<Launch>> {
    type Lend = extern "C" fn(&mut *mut u64, &mut usize, &mut usize);
    type TakeBack = extern "C" fn(*mut c_void, u32, *mut u64, usize, usize);
    let call = |name: &str, argument: u32| {
        // SAFETY: each of the three functions that this calls takes one word, and returns a status.
        let status = unsafe { function::<extern "C" fn(u32) -> u32>(name) }?(argument);
        ensure!(status == 0, "{name} gave error {status}");
        Ok(())
    };
    // SAFETY: this is the function's type.
    unsafe { function::<extern "C" fn(Lend, TakeBack) -> u32>("cuptiActivityRegisterCallbacks") }?(
        lend, take_back,
    );
    call("cuptiActivityEnable", KERNEL)?;
    work()?;
    call("cuptiActivityFlushAll", 1)?;
    call("cuptiActivityDisable", KERNEL)?;
    let mut launches = std::mem::take(&mut *LAUNCHES.lock().expect("no holder of the lock panics"));
    launches.sort_by_key(|(start, _)| *start);
    // A dependent launch starts early and waits, so its time counts from the end of the one before it.
    let mut last_end = 0;
    let own_time = |(start, launch): (u64, Launch)| {
        let end = start + launch.time.as_nanos() as u64;
        let time = Duration::from_nanos(end.saturating_sub(start.max(last_end)));
        last_end = last_end.max(end);
        Launch { time, ..launch }
    };
    Ok(launches.into_iter().map(own_time).collect())
}
