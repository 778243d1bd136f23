//! The programs that an H100 gets for whole models. A lost fusion, group or reuse of memory shows as a changed line.
//!
//! After a change for the better, run this with `KERF_SAVE_PROGRAMS=1`, and give the reason in the commit.

use std::{fs, path::Path, process::Command};

fn programs(arguments: &str) -> String {
    let (arguments, dtype, policy) =
        arguments.strip_prefix("mixed ").map_or((arguments, "f16", ""), |rest| (rest, "f32", "bf16"));
    let output = Command::new(env!("CARGO_BIN_EXE_kerf-profiler"))
        .args(format!("burn --device wgpu --dtype {dtype} programs --card h100 {arguments}").split(' '))
        .env("KERF_F32", policy)
        .output()
        .unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let found = String::from_utf8(output.stdout).unwrap();
    // Burn draws each random key, and makes the empty tensor that `inplace` leaves for a moment.
    let is_burns =
        |line: &&str| line.starts_with("external") && !line.contains("random key") && !line.contains("[0, 0");
    assert_eq!(found.lines().find(is_burns), None, "Burn runs an operation of {arguments}");
    found
}

/// What these launch depends on values that they read, and no kernel has written those here.
#[test]
fn models_that_read_in_mid_step_leave_nothing_to_burn() {
    assert!(
        programs("moe:2x32x64x1x2").contains("reduction")
            && programs("whisper:1x32x64x1x99").contains("attention")
    );
}

#[test]
fn gelu_leaves_its_epilogue_only_where_it_is_exact_and_the_matmul_is_large_and_short() {
    for (arguments, is_fused) in [
        ("mixed vit:32x224x256x1", false),
        ("vit:32x224x256x1", true),
        ("mixed vit:8x224x256x1", true),
        ("mixed vit:4x224x2048x1", true),
    ] {
        assert_eq!(programs(arguments).contains("Linear + GELU"), is_fused, "{arguments}");
    }
}

/// This one's backward has several windows, and the last reads lazy scores and starts the optimizer.
#[test]
fn a_deep_model_in_mixed_precision_stores_no_scores_in_its_first_step() {
    let output = Command::new(env!("CARGO_BIN_EXE_kerf-profiler"))
        .args("burn --device wgpu --dtype f32 programs --card h100 vit:16x224x320x12".split(' '))
        .envs([("KERF_F32", "bf16"), ("KERF_PRINT_PROGRAMS", "1")])
        .output()
        .unwrap();
    let printed = String::from_utf8(output.stderr).unwrap();
    assert!(output.status.success() && printed.contains("attention backward"), "{printed}");
    assert_eq!(printed.lines().find(|line| line.contains("197, 197]")), None);
}

fn check(name: &str, arguments: &str) {
    let found = programs(arguments);
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/programs/{name}.txt"));
    if std::env::var_os("KERF_SAVE_PROGRAMS").is_some() {
        fs::write(&path, &found).unwrap();
    }
    let saved = fs::read_to_string(&path).unwrap();
    for (number, (found, saved)) in found.lines().zip(saved.lines()).enumerate() {
        assert_eq!(found, saved, "line {} of {}", number + 1, path.display());
    }
    assert_eq!(found.lines().count(), saved.lines().count(), "the lines of {}", path.display());
}

macro_rules! programs {
    ($($name:ident: $arguments:literal),* $(,)?) => {$(
        #[test]
        fn $name() {
            check(stringify!($name), $arguments);
        }
    )*};
}

programs! {
    gpt: "gpt:4x512x256x2x4099",
    llama: "llama:4x512x512x2x4096 --kerf-adamw",
    decode: "decode:1x512x512x2x4096",
    bert: "bert:8x256x256x2",
    nano: "nano:4x512x256x2x4096",
    vit: "vit:8x224x256x2",
    seq2seq: "seq2seq:8x128x96x256x1x4096",
    resnet: "resnet:8x64x1x32",
    resnet50: "resnet50:32x128x64x1",
    unet: "unet:4x32x64",
    mobile: "mobile:8x64x2",
    mlp: "mlp:1024x1024x3",
    lstm: "lstm:64x4x256",
    varlen: "varlen:8x128x256x1x1",
    t5: "t5:4x128x256x2",
    swin: "swin:2x224x32x2",
    convnext: "convnext:4x64x32x1",
    gnn: "gnn:2000x9000x64",
    yolo: "yolo:2x128x16",
    ppo: "ppo:64x2048x64",
    mixed_vit: "mixed vit:8x224x256x1",
    mixed_resnet: "mixed resnet:8x64x1x32",
}
