use kerf_examples::testing::{assert_quiet_without_a_reader, run};
use std::{fs, path::Path, process::Command};

fn tutorial() -> Command {
    Command::new(env!("CARGO_BIN_EXE_tutorial"))
}

const CHAPTERS: usize = 22;

/// The program times a kernel only after it has compared its result with the host's.
fn timed(device: &str, size: &str) -> String {
    run(tutorial().args(["--device", device, "--size", size]), true).out
}

#[test]
fn every_kernel_without_tensor_cores_is_right() {
    let out = timed("wgpu", "64");
    // Of the kernels that are written by hand, all but those for `mma.sync` and `wgmma`.
    assert_eq!(
        out.lines().filter(|line| line.contains("by hand") && line.contains("FLOP/s")).count(),
        10,
        "{out}"
    );
    assert!(out.contains("layer norm by hand") && out.contains("a stack frame of 32 bytes"), "{out}");
    assert!(
        out.contains("1 KiB of ballast") && out.contains("split-k") && out.contains("burn, a step"),
        "{out}"
    );
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn the_tensor_core_kernels_are_right() {
    let out = timed("cuda", "512");
    assert!(
        out.lines().any(|line| line.starts_with("tensor-cores, by hand") && line.contains("FLOP/s")),
        "{out}"
    );
}

#[test]
fn every_solution_passes_its_check() {
    let out = run(tutorial().args(["--solution", "--device", "wgpu"]), true).out;
    assert_eq!(out.matches(": right\n").count(), CHAPTERS, "{out}");
}

/// This fails in a checkout in which you have done an exercise.
#[test]
fn no_exercise_passes_as_it_is_handed_out() {
    let out = run(tutorial().args(["--exercise", "--device", "wgpu"]), false).out;
    assert_eq!(out.matches(": not yet, since ").count(), CHAPTERS, "{out}");
    // These give the right values, and miss their chapters' points.
    for reason in [
        "coalescing: not yet, since one load of the warp touches 32 sectors",
        "threadblock: not yet, since its threads make 4352 loads",
        "occupancy: not yet, since it has 16384 bytes of shared memory",
        "thread: not yet, since its code still has a loop",
        "vectors: not yet, since its threads make 396 loads",
        "warp: not yet, since one access to shared memory takes 32 turns",
        "pipeline: not yet, since it has 18 barriers",
        "bottleneck: not yet, since it has a stack frame",
        "scheduling: not yet, since of 100 steps, block 0 of 7 takes 100",
    ] {
        assert!(out.contains(reason), "{out}");
    }
}

#[test]
fn a_reader_that_leaves_ends_it_quietly() {
    assert_quiet_without_a_reader(tutorial().args(["naive", "--device", "wgpu", "--size", "64"]));
}

#[test]
fn the_books_pictures_are_what_the_code_draws() {
    let drawn = tempfile::tempdir().unwrap();
    run(tutorial().arg("--figures").arg(drawn.path()), true);
    let book = Path::new(env!("CARGO_MANIFEST_DIR")).join("../book/src/tutorial/figures");
    let pictures = |folder: &Path| {
        let files = fs::read_dir(folder).unwrap().map(Result::unwrap);
        files
            .map(|file| (file.file_name(), fs::read(file.path()).unwrap()))
            .collect::<std::collections::BTreeMap<_, _>>()
    };
    assert!(
        pictures(drawn.path()) == pictures(&book),
        "run: scripts/run tutorial --figures book/src/tutorial/figures"
    );
}
