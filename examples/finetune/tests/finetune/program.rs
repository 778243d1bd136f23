//! These train a tiny GPT-2 with random weights, whose tokens are bytes.

use burn::prelude::*;
use burn_store::{ModuleSnapshot, SafetensorsStore};
use kerf_examples::{
    choices::Precision,
    hub::Files,
    testing::{Printed, assert_all_on_kerf, assert_quiet_without_a_reader, run},
};
use kerf_finetune::{Gpt2, Sizes};
use serde_json::json;
use std::{fs, path::PathBuf, process::Command, sync::Mutex};
use tempfile::TempDir;
use tokenizers::{
    PaddingParams, PaddingStrategy, Tokenizer, TruncationParams, models::bpe::BPE,
    pre_tokenizers::byte_level::ByteLevel,
};

const LINE: &str = "A kerf is the slot of a saw.\n";
const TRAIN: &str = "train text --model tiny --context 16 --batch 4 --dropout 0 --learning-rate 0.004";

pub struct Folder(TempDir);

impl Folder {
    pub fn new() -> Self {
        burn_kerf::install().unwrap();
        let folder = Self(tempfile::tempdir().unwrap());
        fs::write(folder.path("text"), LINE.repeat(20)).unwrap();
        fs::create_dir(folder.path("tiny")).unwrap();
        folder.configure("gelu_new");

        let mut bytes: Vec<_> = ByteLevel::alphabet().into_iter().map(String::from).collect();
        bytes.sort();
        let words = bytes.into_iter().zip(0..).collect::<tokenizers::models::bpe::Vocab>();
        let mut tokenizer =
            Tokenizer::new(BPE::builder().vocab_and_merges(words, Vec::new()).build().unwrap());
        let bytes = ByteLevel::default().add_prefix_space(false);
        tokenizer.with_pre_tokenizer(Some(bytes)).with_decoder(Some(bytes));
        tokenizer.save(folder.path("tiny/tokenizer.json"), false).unwrap();

        let sizes = Sizes::read(&Files::Folder(folder.path("tiny"))).unwrap();
        let mut weights = SafetensorsStore::from_file(folder.path("tiny/model.safetensors"));
        // The tests share one generator.
        static TURN: Mutex<()> = Mutex::new(());
        let _turn = TURN.lock().unwrap();
        Device::flex().seed(0);
        Gpt2::new(sizes, 0.0, &Device::flex()).save_into(&mut weights).unwrap();
        folder
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn configure(&self, activation: &str) {
        let config = json!({
            "model_type": "gpt2", "activation_function": activation, "vocab_size": 257, "eos_token_id": 256,
            "n_positions": 32, "n_embd": 64, "n_head": 2, "n_layer": 1, "layer_norm_epsilon": 1e-5,
        });
        fs::write(self.path("tiny/config.json"), config.to_string()).unwrap();
    }

    pub fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_finetune"));
        command.current_dir(&self.0).args(arguments.split_whitespace());
        command
    }

    fn train(&self, arguments: &str) -> Printed {
        run(&mut self.command(&format!("{TRAIN} {arguments}")), true)
    }

    /// Every step's loss, from burn-train's logs.
    fn losses(&self, out: &str) -> Vec<f64> {
        let log = |epoch| fs::read_to_string(self.path(&format!("{out}/train/epoch-{epoch}/Loss.log"))).ok();
        let logs: String = (1..).map_while(log).collect();
        logs.lines().filter_map(|line| line.strip_suffix(",1")).map(|loss| loss.parse().unwrap()).collect()
    }

    fn refuses(&self, arguments: &str, cause: &str) {
        let errors = run(&mut self.command(&format!("{arguments} --device cpu")), false).errors;
        assert!(errors.contains(cause) && !errors.contains("panicked"), "{arguments}: {errors}");
    }
}

#[track_caller]
fn assert_close(ours: &[f64], theirs: &[f64], steps: usize) {
    assert!(ours.len() >= steps && theirs.len() >= steps, "{ours:?} against {theirs:?}");
    assert!((0..steps).all(|step| (ours[step] - theirs[step]).abs() < 1e-3), "{ours:?} against {theirs:?}");
}

fn learns_a_line_and_writes_it(device: &str) {
    let folder = Folder::new();
    assert_all_on_kerf(&folder.train(&format!("--out run --epochs 1 --steps 100 {device}")).errors);
    for weights in ["", "--quantize int8", "--quantize int4"] {
        let arguments = format!("generate --from run --temperature 0 --tokens 10 {device} {weights}");
        let printed = run(folder.command(&arguments).arg(&LINE[..6]), true);
        assert_eq!(printed.out.trim_end(), LINE[..16].trim_end(), "{weights}");
        assert_all_on_kerf(&printed.errors);
    }
}

#[test]
fn it_learns_a_line_and_writes_it_from_quantized_weights_too() {
    learns_a_line_and_writes_it("--device wgpu");
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn so_it_does_in_bf16_on_cuda() {
    learns_a_line_and_writes_it("--device cuda");
}

#[test]
fn a_resumed_run_goes_on_as_an_unbroken_one_on_the_cpu_does() {
    let folder = Folder::new();
    folder.train("--out unbroken --steps 3 --epochs 2 --device cpu");
    folder.train("--out resumed --steps 3 --epochs 1 --device wgpu");
    assert!(folder.train("--out resumed --steps 3 --epochs 2 --device wgpu").out.contains("from epoch 2"));
    assert_close(&folder.losses("resumed"), &folder.losses("unbroken"), 6);
    assert!(folder.train("--out resumed --steps 3 --epochs 2 --device cpu").out.contains("2 epochs already"));
}

#[test]
fn lora_learns_resumes_and_changes_the_text() {
    let (folder, lora) = (Folder::new(), "--lora 4 --steps 15 --device wgpu");
    assert_all_on_kerf(&folder.train(&format!("--out unbroken --epochs 2 {lora}")).errors);
    folder.train(&format!("--out resumed --epochs 1 {lora}"));
    folder.train(&format!("--out resumed --epochs 2 {lora}"));
    let losses = folder.losses("unbroken");
    assert_close(&folder.losses("resumed"), &losses, 30);
    assert!(losses[29] < losses[0] - 0.3, "{losses:?}");

    let text = |model: &str| {
        run(
            &mut folder.command(&format!("generate A {model} --temperature 0 --tokens 20 --device cpu")),
            true,
        )
        .out
    };
    let is_learned = |text: &str| text.chars().all(|character| LINE.contains(character));
    let (before, after) = (text("--model tiny"), text("--from resumed"));
    assert!(is_learned(&after) && after != before, "{before:?}, and then {after:?}");
}

#[test]
fn a_text_from_windows_is_the_same_text() {
    let folder = Folder::new();
    // Long enough to be tokenized in several pieces.
    let text = format!("{LINE}  Naïve 矩阵\n\n").repeat(1000);
    fs::write(folder.path("text"), &text).unwrap();
    folder.train("--out run --steps 1 --epochs 1 --device cpu");
    let tokens: Vec<u32> = Files::Folder(folder.path("run")).json("tokens.json").unwrap();
    let tokenizer = Files::Folder(folder.path("tiny")).tokenizer().unwrap();
    assert!(tokenizer.decode(&tokens, false).unwrap() == text);

    fs::write(folder.path("text"), format!("\u{feff}{}", text.replace('\n', "\r\n"))).unwrap();
    assert!(folder.train("--out run --steps 1 --epochs 2 --device cpu").out.contains("from epoch 2"));
}

#[test]
fn bad_input_is_refused_with_its_cause_and_nothing_is_lost() {
    let folder = Folder::new();
    folder.train("--out run --steps 1 --epochs 1 --device cpu");
    let again = format!("{TRAIN} --out run --steps 1 --epochs 2");
    for (arguments, cause) in [
        ("train missing --out new", "cannot read missing"),
        ("train text --model tiny --out new --context 33", "limit of 32 tokens"),
        ("train text --model tiny --out new --dropout 1", "--dropout"),
        ("train text --model tiny --out new --learning-rate nan", "--learning-rate"),
        ("train text --model tiny --out tiny", "holds other files"),
        (&format!("{TRAIN} --out run --steps 2"), "began with --steps 1"),
        (&format!("{again} --lora 2"), "began without --lora"),
        ("generate A --model tiny --tokens 32", "limit of 32"),
        ("generate A --from tiny", "has no run.json"),
    ] {
        folder.refuses(arguments, cause);
    }

    for (file, bytes, cause) in [
        ("text", &b"short"[..], "has 5 tokens"),
        ("text", b"\xff\xfeA\0", "text is not UTF-8 text: save it again"),
        ("text", b"caf\xe9", "text is not UTF-8 text: save it again"),
        ("text", LINE.repeat(21).as_bytes(), "another text"),
        ("run/checkpoint/optim-1.bpk", b"cut", "optim-1.bpk"),
        ("run/run.json", br#"{"format": 2}"#, "has format 2"),
    ] {
        let before = fs::read(folder.path(file)).unwrap();
        fs::write(folder.path(file), bytes).unwrap();
        folder.refuses(&again, cause);
        fs::write(folder.path(file), before).unwrap();
    }
    folder.configure("relu");
    folder.refuses(&again, "activation_function");
    folder.configure("gelu_new");

    assert!(!folder.path("new").exists());
    assert!(folder.train("--out run --steps 1 --epochs 2 --device cpu").out.contains("from epoch 2"));
    assert_quiet_without_a_reader(&mut folder.command("generate A --from run --tokens 2 --device cpu"));
}

#[test]
fn a_tokenizers_stored_limit_and_padding_change_no_token() {
    let folder = Folder::new();
    folder.train("--out plain --steps 1 --epochs 1 --device cpu");
    let mut tokenizer = Tokenizer::from_file(folder.path("tiny/tokenizer.json")).unwrap();
    let padding = PaddingParams { strategy: PaddingStrategy::Fixed(300), ..Default::default() };
    tokenizer.with_truncation(Some(TruncationParams { max_length: 100, ..Default::default() })).unwrap();
    tokenizer.with_padding(Some(padding)).save(folder.path("tiny/tokenizer.json"), false).unwrap();
    folder.train("--out limited --steps 1 --epochs 1 --device cpu");
    let [plain, limited] =
        ["plain", "limited"].map(|run| fs::read(folder.path(run).join("tokens.json")).unwrap());
    assert!(plain == limited);
}

#[test]
fn a_table_that_fits_no_buffer_is_named() {
    let folder = Folder::new();
    let config = fs::read_to_string(folder.path("tiny/config.json")).unwrap();
    fs::write(folder.path("tiny/config.json"), config.replace("257", "2000000000")).unwrap();
    let errors = run(&mut folder.command("generate hi --model tiny --tokens 2 --device wgpu"), false).errors;
    assert!(
        errors.contains("table of words takes 488282 MiB") && errors.contains("--device cpu"),
        "{errors}"
    );
}

#[test]
fn bf16_is_the_default_only_on_tensor_cores() {
    let fastest = |sm| Precision::fastest(Some(&kerf_gemm::Device::nvidia(sm, 40)));
    assert_eq!([75, 80].map(fastest), [Precision::F32, Precision::Bf16]);
}

#[test]
fn a_run_whose_settings_have_no_commit_goes_on() {
    let folder = Folder::new();
    folder.train("--out run --steps 1 --epochs 1 --device cpu");
    let first_format = json!({
        "format": 1, "model": fs::canonicalize(folder.path("tiny")).unwrap(), "lora": null, "dtype": "f32", "steps": 1,
        "batch": 4, "context": 16, "learning-rate": 0.004, "dropout": 0.0,
    });
    fs::write(folder.path("run/run.json"), first_format.to_string()).unwrap();
    assert!(folder.train("--out run --steps 1 --epochs 2 --device cpu").out.contains("from epoch 2"));
}
