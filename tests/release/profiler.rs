//! The first release's command lines and JSON, which every later `kerf-profiler` must take.
//!
//! `sweep.json` is three rows of a sweep that this release made on an H200.

use serde_json::Value;
use std::{fs, path::Path, process::Command};

const SWEEP: &str = include_str!("sweep.json");

/// Runs a command line in `folder`. Returns its exit code and all that it printed.
fn run(folder: &Path, line: &str) -> (Option<i32>, String) {
    let mut command = Command::new(env!("CARGO_BIN_EXE_kerf-profiler"));
    let arguments = line.split(' ').map(|argument| argument.replace('+', " "));
    let output = command.current_dir(folder).args(arguments).output().unwrap();
    (output.status.code(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

#[test]
fn its_command_lines_still_work() {
    let folder = tempfile::tempdir().unwrap();
    let shapes = "suite,name,batch,m,n,k,a_layout,b_layout\ntrain,fc1_wgrad,1,768,3072,12288,col,row\n";
    fs::write(folder.path().join("my.csv"), shapes).unwrap();
    // A `+` stands for a space inside an argument. A job that needs a GPU, or takes long, names an absent device.
    let absent = "there is no cuda:99 device";
    for (line, expected) in [
        ("--version", "kerf-profiler"),
        (
            "--device wgpu --dtype f32 --f32 ieee --shape 2x9x8x7 --a-layout col --b-layout col --rounds 1",
            "2x9x8x7",
        ),
        ("--device cuda:99 --shapes my.csv --suite train --json out.json --sweep --within 1.5", absent),
        ("--device cuda:99 --main-loop tensor-op --epilogue", absent),
        ("explain --shape 16x4096x4096 --card a100 --runners-up 2", "tensor-op"),
        ("explain --shapes my.csv --card rtx3090 --dtype f16 --epilogue bias", "fc1_wgrad"),
        ("explain --suite small,skinny --card rtx4090 --dtype i8 --epilogue none", "square_256"),
        ("explain --shape 512x512x512 --card rtx5090 --dtype f32 --f32 tf32 --epilogue bias-relu", "tf32"),
        ("explain --shape 512x512x512 --card h100 --main-loop hopper --epilogue bias-gelu", "hopper"),
        (
            "explain --shape 512x512x512 --card h100 --plan hopper+64x64x64 --epilogue bias-gelu-erf",
            "of 1 cand",
        ),
        (
            "explain --shape 8x8x8 --device auto --dtype f32 --f32 accurate --main-loop simt --epilogue bias-silu",
            "simt",
        ),
        (
            "verify --device wgpu --filter random/simt/f32,absent --random 1 --seed 3 --jobs 1",
            "all 1 groups passed",
        ),
        ("burn matmul 8x8x8 --device wgpu --dtype f32 --by-kernel", "Kerf ran"),
        ("burn linear-gelu 8x8x8 --device cuda:99 --dtype f16", absent),
        (
            "burn train --batch 1 --tokens 8 --width 64 --layers 1 --lengths 2 --soak 2 --device cuda:99",
            absent,
        ),
    ] {
        let (code, printed) = run(folder.path(), line);
        assert!(code == Some((expected == absent).into()) && printed.contains(expected), "{line}: {printed}");
    }
    // Whether or not there is a toolkit, this gets past its arguments, whose refusal has the code 2.
    let (code, printed) = run(folder.path(), "compile --keep kernels --filter absent");
    assert_eq!(code, Some(1), "{printed}");
}

#[test]
fn its_sweep_can_be_fitted() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("sweep.json"), SWEEP).unwrap();
    let (code, printed) = run(folder.path(), "fit sweep.json");
    assert!(code == Some(0) && printed.contains("Coefficients {"), "{printed}");
}

/// `new` has every field of `old`, with the same type. Only the peer's may be null, where there is no peer.
fn assert_extends(new: &Value, old: &Value, name: &str) {
    match (new, old) {
        (Value::Object(new), Value::Object(old)) => {
            for (name, old) in old {
                assert_extends(new.get(name).unwrap_or_else(|| panic!("{name} is gone")), old, name);
            }
        }
        (Value::Array(new), Value::Array(old)) => assert_extends(&new[0], &old[0], name),
        (Value::Number(_), Value::Number(_)) | (Value::String(_), Value::String(_)) => {}
        (Value::Null, _) if name.starts_with("cublas") => {}
        _ => panic!("{name} was {old}, and is {new}"),
    }
}

#[test]
fn todays_json_has_every_field_of_its() {
    let folder = tempfile::tempdir().unwrap();
    let line = "--device wgpu --dtype f32 --shape 8x8x8 --rounds 1 --sweep --within 1 --json new.json";
    let (code, printed) = run(folder.path(), line);
    assert_eq!(code, Some(0), "{printed}");
    let new: Value = serde_json::from_slice(&fs::read(folder.path().join("new.json")).unwrap()).unwrap();
    assert_eq!(new["format"], 1);
    assert_extends(&new, &serde_json::from_str(SWEEP).unwrap(), "the file");
}
