//! The profiler opens the JSON that it wrote in each format. `sweep_1.json` is three rows of a sweep on an H200.

use serde_json::Value;
use std::{fs, path::Path, process::Command};

const SWEEP: &str = include_str!("../../../tests/stored/sweep_1.json");

/// Runs a command line in `folder`. Returns its exit code and all that it printed.
fn run(folder: &Path, line: &str) -> (Option<i32>, String) {
    let mut command = Command::new(env!("CARGO_BIN_EXE_kerf-profiler"));
    let output = command.current_dir(folder).args(line.split(' ')).output().unwrap();
    (output.status.code(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

#[test]
fn a_stored_sweep_can_be_fitted() {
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
fn todays_json_has_every_field_of_the_first_format() {
    let folder = tempfile::tempdir().unwrap();
    let line = "--device wgpu --dtype f32 --shape 8x8x8 --rounds 1 --sweep --within 1 --json new.json";
    let (code, printed) = run(folder.path(), line);
    assert_eq!(code, Some(0), "{printed}");
    let new: Value = serde_json::from_slice(&fs::read(folder.path().join("new.json")).unwrap()).unwrap();
    assert_eq!(new["format"], 1);
    assert_extends(&new, &serde_json::from_str(SWEEP).unwrap(), "the file");
}
