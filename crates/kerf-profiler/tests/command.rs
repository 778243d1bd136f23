//! The profiler, run as a user runs it.

use std::process::Command;

/// Whether it succeeded, and all that it printed.
fn profiler(arguments: &str) -> (bool, String) {
    let mut command = Command::new(env!("CARGO_BIN_EXE_kerf-profiler"));
    let output = command.args(arguments.split_whitespace()).output().unwrap();
    (output.status.success(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

fn succeeds(arguments: &str) -> String {
    let (succeeded, printed) = profiler(arguments);
    assert!(succeeded, "{printed}");
    printed
}

#[test]
fn the_correctness_suite_passes_on_wgpu() {
    let printed = succeeds("verify --device wgpu --random 200");
    assert!(printed.contains("ok       tiles/simt/f32-ieee/row-col"), "{printed}");
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn the_correctness_suite_passes_on_cuda() {
    let printed = succeeds("verify --device cuda");
    assert!(printed.contains("ok       tiles/tensor-op/bf16/row-col"), "{printed}");
}

#[test]
fn timing_writes_json() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("results.json");
    succeeds(&format!("--device wgpu --dtype f32 --shape 2x40x24x16 --rounds 1 --json {}", path.display()));

    let results: serde_json::Value = serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap();
    let row = &results["rows"][0];
    assert!(results["format"] == 1 && !results["card"].as_str().unwrap().is_empty(), "{results}");
    assert!(row["suite"] == "custom" && row["name"] == "2x40x24x16" && row["cublas_us"].is_null(), "{row}");
    assert!(row["kernel"].as_str().unwrap().starts_with("simt") && row["kerf_us"].as_f64().unwrap() > 0.0);
}

#[test]
fn explains_a_plan_for_a_card_that_is_not_here() {
    assert!(succeeds("explain --card h100 --shape 4096x4096x4096").contains("plan:      hopper 128x256x64"));
    assert!(succeeds("explain --card rtx4090 --shape 4096x4096x4096").contains("plan:      tensor-op"));
}

#[test]
fn bad_arguments_name_the_cause() {
    for (arguments, cause) in [
        ("--shape 4x4", "a shape is MxNxK"),
        ("--shapes absent.csv", "absent.csv"),
        ("--dtype f8", "must be one of: f16, bf16"),
        ("--device cuda:99 --shape 4x4x4", "there is no cuda:99 device here"),
        ("--suite huge", "no shape is in the suite `huge`"),
    ] {
        let (succeeded, printed) = profiler(arguments);
        assert!(!succeeded && printed.contains(cause), "{printed}");
    }
}
