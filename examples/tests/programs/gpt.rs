use kerf_examples::testing::{Printed, assert_all_on_kerf, assert_quiet_without_a_reader, run};
use std::{
    io::{BufRead, BufReader},
    process::{Child, Command, Stdio},
};

const SMALL: &str = "--heads 1 --context 16 --sample 5";

fn gpt(arguments: &str, succeeds: bool) -> Printed {
    run(Command::new(env!("CARGO_BIN_EXE_gpt")).args(arguments.split_whitespace()), succeeds)
}

/// The losses that it printed, and everything that it printed.
fn train(arguments: &str) -> (Vec<f64>, String) {
    let text = gpt(arguments, true).out;
    let losses = text
        .lines()
        .filter(|line| line.starts_with("step"))
        .map(|line| line.rsplit(' ').next().unwrap().parse().unwrap());
    (losses.collect(), text)
}

fn assert_learned(losses: &[f64]) {
    assert!(losses[losses.len() - 1] < losses[0] - 0.8, "{losses:?}");
}

fn assert_same_start(ours: &[f64], theirs: &[f64]) {
    assert!((0..5).all(|step| (ours[step] - theirs[step]).abs() < 2e-4), "{ours:?} against {theirs:?}");
}

#[test]
fn learns_in_f32_and_starts_as_stock_burn_does() {
    let (ours, text) = train(&format!("{SMALL} --device wgpu --batch 8 --steps 40"));
    assert_learned(&ours);
    assert_all_on_kerf(&text);
    assert_same_start(&ours, &train(&format!("{SMALL} --device wgpu --batch 8 --steps 5 --backend burn")).0);
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn learns_in_bf16_on_cuda() {
    let (losses, text) = train("--device cuda --steps 100 --sample 5");
    assert_learned(&losses);
    assert_all_on_kerf(&text);
}

/// `wgpu` and `wgpu:0` may be one adapter, but each has its own memory and queue.
#[test]
fn two_devices_learn_under_each_strategy_that_needs_no_nccl() {
    let [gathered, sharded] = ["main", "sharded"].map(|strategy| {
        let (losses, text) =
            train(&format!("{SMALL} --device wgpu,wgpu:0 --parallel {strategy} --batch 4 --steps 40"));
        assert_learned(&losses);
        assert_all_on_kerf(&text);
        losses
    });
    assert_same_start(&gathered, &sharded);
    let stock = train(&format!("{SMALL} --device wgpu,cpu --backend burn --batch 4 --steps 40")).0;
    assert_same_start(&gathered, &stock);
}

/// Ends the server even when the test fails.
struct Server(Child);

impl Drop for Server {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}

#[test]
#[cfg(unix)]
fn learns_through_a_server_that_runs_every_matmul_on_kerf() {
    let mut command = Command::new(env!("CARGO_BIN_EXE_serve"));
    command
        .args(["--device", "wgpu", "--listen", "127.0.0.1:0"])
        .env("RUST_LOG", "off")
        .stdout(Stdio::piped());
    let mut server = Server(command.spawn().unwrap());
    let mut printed = BufReader::new(server.0.stdout.take().unwrap()).lines().map(Result::unwrap);
    let greeting = printed.next().unwrap();
    let url = greeting.rsplit(' ').next().unwrap();

    assert_learned(&train(&format!("{SMALL} --device {url} --backend burn --batch 8 --steps 40")).0);

    run(Command::new("sh").args(["-c", &format!("kill {}", server.0.id())]), true);
    assert_all_on_kerf(&printed.collect::<Vec<_>>().join("\n"));
}

#[test]
fn a_reader_that_leaves_ends_it_and_the_server_quietly() {
    assert_quiet_without_a_reader(Command::new(env!("CARGO_BIN_EXE_gpt")).args(["--device", "cpu"]));
    let mut serve = Command::new(env!("CARGO_BIN_EXE_serve"));
    assert_quiet_without_a_reader(serve.args(["--device", "wgpu", "--listen", "127.0.0.1:0"]));
}

#[test]
fn a_text_is_the_same_however_it_was_saved() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let [plain, windows, mac] = [("", "\n"), ("\u{feff}", "\r\n"), ("", "\r")].map(|(mark, end)| {
        std::fs::write(&file, mark.to_owned() + &format!("one line{end}and another{end}").repeat(3)).unwrap();
        train(&format!("{SMALL} --device cpu --steps 2 --text {}", file.path().display())).1
    });
    assert!(plain.contains("on 63 characters") && plain == windows && plain == mac, "{plain}{windows}{mac}");
}

#[test]
fn explains_a_text_or_devices_that_it_cannot_use() {
    let file = tempfile::NamedTempFile::new().unwrap();
    for (contents, expected) in [(&b"short"[..], "has 5 characters"), (b"caf\xe9", "is not UTF-8 text")] {
        std::fs::write(&file, contents).unwrap();
        let printed = gpt(&format!("--device wgpu --text {}", file.path().display()), false);
        assert!(printed.errors.contains(expected), "{printed:?}");
    }
    for (arguments, expected) in [
        ("--device wgpu,cuda:99", "there is no cuda:99 device"),
        ("--device wgpu,wgpu", "named twice"),
        ("--device wgpu --parallel ddp", "CUDA devices only"),
        ("--device tpu", "`tpu` is not a device"),
    ] {
        let printed = gpt(arguments, false);
        assert!(printed.errors.contains(expected), "{printed:?}");
    }
}
