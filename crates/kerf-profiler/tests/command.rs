//! The profiler, run as a user runs it.

use kerf_profiler::DeviceName;
use std::{
    io::{BufRead, BufReader},
    process::{Command, Stdio},
};

fn command(arguments: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_kerf-profiler"));
    command.args(arguments.split_whitespace());
    command
}

/// Whether it succeeded, and all that it printed.
fn profiler(arguments: &str) -> (bool, String) {
    let output = command(arguments).output().unwrap();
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
fn attention_is_timed_both_ways() {
    let printed =
        succeeds("attention --device wgpu --dtype f32 --sizes 16 --lengths 40 --tokens 80 --width 48");
    let rows: Vec<_> = printed.lines().filter(|line| line.starts_with("2,3,40,16,")).collect();
    let is_timed =
        |row: &&str| row.split(',').skip(5).filter(|time| time.parse::<f64>().unwrap() > 0.0).count() == 2;
    assert!(rows.len() == 2 && rows.iter().all(is_timed), "{printed}");
}

#[test]
fn a_convolution_is_timed_in_three_directions() {
    let printed = succeeds("convolution --device wgpu --dtype f32 --layer 2,8,4,1,6x5,3,2,1,1");
    let rows = printed.lines().filter_map(|line| line.strip_prefix("2,8,4,1,6x5,3x3,2x2,1x1,1x1,"));
    let times: Vec<f64> = rows.map(|row| row.split(',').nth(1).unwrap().parse().unwrap()).collect();
    assert!(times.len() == 3 && times.iter().all(|&time| time > 0.0), "{printed}");
}

#[test]
fn quantized_weights_a_group_and_a_list_through_burn_are_timed() {
    let options = "--device wgpu --dtype f32 --shape 2x64x96 --shape 20x32x64";
    let printed = succeeds(&format!("quantized {options} --block 16 --packing K --rounds 1"));
    assert!(printed.contains("2x64x96,int4,") && printed.contains("20x32x64,int8,"), "{printed}");
    let printed = succeeds(&format!("grouped {options} --rounds 1"));
    assert!(printed.contains("2 products in turn"), "{printed}");
    let printed = succeeds(&format!("burn matmuls {options}"));
    assert!(printed.contains("suite,name,us\ncustom,2x64x96,"), "{printed}");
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
fn an_interrupted_run_has_printed_and_saved_its_finished_rows() {
    let folder = tempfile::tempdir().unwrap();
    let shapes = format!("--shape 8x8x8 {}", "--shape 9x9x9 ".repeat(500));
    let mut command = command(&format!("--device wgpu {shapes} --json results.json"));
    let mut child = command.current_dir(&folder).stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(child.stdout.take().unwrap()).lines().map(Result::unwrap);
    let first = lines.find(|line| line.starts_with("custom"));
    child.kill().unwrap();
    child.wait().unwrap();

    assert!(first.unwrap().contains("8x8x8"));
    let saved = std::fs::read(folder.path().join("results.json")).unwrap();
    let saved: serde_json::Value = serde_json::from_slice(&saved).unwrap();
    let (printed, saved) = (1 + lines.count(), saved["rows"].as_array().unwrap().len());
    assert!(printed <= saved && saved < 501, "{printed} rows printed, and {saved} saved");
}

#[test]
fn the_default_type_is_one_that_the_device_has() {
    let has_bf16 =
        kerf_gemm::Device::of(&DeviceName::Wgpu.client().unwrap()).supports(kerf_gemm::DType::BF16);
    for job in ["--rounds 1 --shape", "explain --shape", "burn matmul"] {
        let printed = succeeds(&format!("{job} 8x8x8 --device wgpu"));
        assert!(printed.contains(if has_bf16 { " in bf16" } else { " in f32" }), "{printed}");
        let (succeeded, printed) = profiler(&format!("{job} 8x8x8 --device wgpu --dtype bf16"));
        assert!(if has_bf16 { succeeded } else { printed.contains("try --dtype f32") }, "{printed}");
    }
}

#[test]
fn names_are_read_in_any_letter_case() {
    let typed = succeeds("explain --card H200 --suite TRAIN,Small --dtype BF16 --main-loop Hopper");
    assert_eq!(typed, succeeds("explain --card h200 --suite train,small --dtype bf16 --main-loop hopper"));
    assert_eq!(typed.matches("plan:").count(), 20);
}

#[test]
#[cfg(unix)]
fn a_reader_that_leaves_ends_it_quietly() {
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let output = command("explain --card h200").stdout(writer).output().unwrap();
    assert_eq!(String::from_utf8(output.stderr).unwrap(), "");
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
        ("--suite huge", "no shape is in the suite `huge`: use one of large, train"),
        ("--shape 4,4,4", "a shape is MxNxK"),
        ("explain --card h900", "h200"),
        // The device is absent, so these were found before it was opened.
        ("--device cuda:99 --json src", "src is a folder: name a file, such as --json src/results.json"),
        ("--device cuda:99 --json absent/", "absent/ is a folder"),
        ("--device cuda:99 --json absent/results.json", "there is no folder absent"),
    ] {
        let (succeeded, printed) = profiler(arguments);
        assert!(!succeeded && printed.contains(cause), "{printed}");
    }
}

#[test]
fn a_whole_model_trains_and_is_timed() {
    let printed = succeeds("burn model mlp:8x16x2 --device wgpu --dtype f32");
    let losses = printed.lines().find_map(|line| line.strip_prefix("loss: ")).unwrap();
    let losses: Vec<f32> = losses.split(' ').filter_map(|word| word.parse().ok()).collect();
    assert!(losses[1] < losses[0] && printed.contains(" launches a step"), "{printed}");
}
