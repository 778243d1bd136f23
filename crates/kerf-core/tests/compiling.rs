//! A kernel that does not compile, and one that takes long to.

#![cfg(all(feature = "cuda", feature = "wgpu"))]

use cubecl::prelude::*;
use kerf_core::{
    DType,
    compile::Failure,
    global::{Buffer, BufferExpand, BufferLaunch},
    launch::{Kernel, Queue},
};
use std::{
    sync::{
        Mutex,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

static TRIES: AtomicUsize = AtomicUsize::new(0);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Awkward {
    Broken,
    Slow,
}

fn body(_: &Scope, _: &BufferExpand, kernel: Awkward) {
    if kernel == Awkward::Broken {
        TRIES.fetch_add(1, Relaxed);
        panic!("this kernel is broken");
    }
    std::thread::sleep(Duration::from_millis(2500));
}

fn launch(kernel: Awkward) -> Result<(), Failure> {
    let client = cubecl::Device::wgpu(Default::default()).unwrap().client();
    let output = client.empty(64);
    let outcome = Queue::checked(&client, &[], &[&output], |queue| {
        let buffer = BufferLaunch { handle: output.clone(), dtype: DType::F32, width: 1, writable: true };
        queue.launch(Kernel::<Buffer, _>::new("awkward", 1, body, kernel), 1, false, buffer);
    });
    assert_eq!(client.read_one(output).is_ok(), outcome.is_ok());
    outcome
}

#[test]
fn a_broken_kernel_is_compiled_once_and_fails_every_launch() {
    for _ in 0..3 {
        let outcome = launch(Awkward::Broken);
        assert!(
            matches!(&outcome, Err(Failure::Compile(reason)) if reason.contains("is broken")),
            "{outcome:?}"
        );
    }
    assert_eq!(TRIES.load(Relaxed), 1);
}

struct Log(Mutex<String>);

impl log::Log for Log {
    fn enabled(&self, _: &log::Metadata) -> bool {
        true
    }

    fn log(&self, record: &log::Record) {
        self.0.lock().unwrap().push_str(&record.args().to_string());
    }

    fn flush(&self) {}
}

#[test]
fn a_long_wait_is_logged_unless_a_terminal_shows_it() {
    static LOG: Log = Log(Mutex::new(String::new()));
    log::set_logger(&LOG).unwrap();
    log::set_max_level(log::LevelFilter::Info);
    launch(Awkward::Slow).unwrap();
    let is_hidden = indicatif::ProgressBar::new_spinner().is_hidden();
    assert_eq!(LOG.0.lock().unwrap().contains("Kerf is compiling kernels"), is_hidden);
}
