//! The training example, run as a user runs it.

use std::process::{Command, Output};

fn gpt(arguments: &str) -> Output {
    Command::new(env!("CARGO_BIN_EXE_gpt")).args(arguments.split_whitespace()).output().unwrap()
}

/// The losses that it printed, and everything that it printed.
fn train(arguments: &str) -> (Vec<f64>, String) {
    let output = gpt(arguments);
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let text = String::from_utf8(output.stdout).unwrap();
    let losses = text
        .lines()
        .filter(|line| line.starts_with("step"))
        .map(|line| line.rsplit(' ').next().unwrap().parse().unwrap());
    (losses.collect(), text)
}

fn assert_learned_on_kerf(losses: &[f64], text: &str) {
    assert!(losses[losses.len() - 1] < losses[0] - 0.8, "{text}");
    let counts: Vec<_> =
        text.lines().find_map(|line| line.strip_prefix("Kerf ran ")).unwrap().split(' ').collect();
    assert!(counts[0] == counts[2] && counts[0] != "0", "{text}");
}

#[test]
fn learns_in_f32_and_starts_as_stock_burn_does() {
    let small = "--device wgpu --heads 1 --context 16 --batch 8 --sample 5";
    let (ours, text) = train(&format!("{small} --steps 40"));
    assert_learned_on_kerf(&ours, &text);

    let (stock, _) = train(&format!("{small} --steps 5 --backend burn"));
    assert_eq!(stock.len(), 5);
    assert!(
        ours.iter().zip(&stock).all(|(ours, stock)| (ours - stock).abs() < 2e-4),
        "{ours:?} against {stock:?}"
    );
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn learns_in_bf16_on_cuda() {
    let (losses, text) = train("--device cuda --steps 100 --sample 5");
    assert_learned_on_kerf(&losses, &text);
}

#[test]
fn explains_a_text_that_it_cannot_use() {
    let file = tempfile::NamedTempFile::new().unwrap();
    for (contents, expected) in [(&b"short"[..], "has 5 characters"), (b"caf\xe9", "valid UTF-8")] {
        std::fs::write(&file, contents).unwrap();
        let output = gpt(&format!("--device wgpu --text {}", file.path().display()));
        assert!(
            !output.status.success() && String::from_utf8_lossy(&output.stderr).contains(expected),
            "{output:?}"
        );
    }
}
