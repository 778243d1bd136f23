use kerf_examples::testing::{assert_all_on_kerf, assert_quiet_without_a_reader, run};
use std::{fs, path::Path, process::Command};

fn tutorial() -> Command {
    Command::new(env!("CARGO_BIN_EXE_tutorial"))
}

/// The program times a step only after it has compared every element with the host's.
fn assert_timed(arguments: &[&str], steps: usize) -> String {
    let out = run(tutorial().args(arguments).args(["--size", "64"]), true).out;
    assert_eq!(out.matches("FLOP/s").count(), steps, "{out}");
    out
}

#[test]
fn every_step_without_tensor_cores_is_exact() {
    let out = assert_timed(&["--device", "wgpu"], 7);
    assert_all_on_kerf(&out);
    assert!(out.contains("100.0%  gemm: Linear + ReLU"), "{out}");
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn the_tensor_core_step_is_exact() {
    assert_timed(&["--device", "cuda", "tensor-cores", "epilogue", "burn"], 3);
}

#[test]
fn a_reader_that_leaves_ends_it_quietly() {
    assert_quiet_without_a_reader(tutorial().args(["naive", "--device", "wgpu", "--size", "16"]));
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
