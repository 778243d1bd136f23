//! Running part of a test in a process of its own. Kerf is installed once in a process, and stock Burn needs another.

use std::process::Command;

const INSIDE: &str = "KERF_TEST_INSIDE";
/// The new process prints this, since one that matched no test would pass too.
const ENTERED: &str = "entered the body";

/// If this process was started by [`restart`], runs `body` and ends.
pub fn inside(body: impl FnOnce()) {
    if std::env::var_os(INSIDE).is_some() {
        println!("{ENTERED}");
        body();
        std::process::exit(0);
    }
}

/// Runs this test again in a new process, up to its call of [`inside`]. Returns whether that passed and all that
/// it printed.
pub fn restart(environment: &[(&str, &str)]) -> (bool, String) {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args(["--exact", "--nocapture", "--include-ignored", std::thread::current().name().unwrap()]);
    let output = command.env(INSIDE, "1").envs(environment.iter().copied()).output().unwrap();
    let printed = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(printed.contains(ENTERED), "the new process never reached the body: {printed}");
    (output.status.success(), format!("{printed}\nIt ended with {}", output.status))
}

/// Runs another test, whole, in a new process.
pub fn test_passes(test: &str, environment: &[(&str, &str)]) {
    let mut command = Command::new(std::env::current_exe().unwrap());
    let output = command.args(["--exact", test]).envs(environment.iter().copied()).output().unwrap();
    let printed = String::from_utf8_lossy(&output.stdout);
    assert!(printed.contains("test result: ok. 1 passed"), "{printed}");
}

/// Runs `body` in a new process. A test may have only one body.
pub fn attempt(environment: &[(&str, &str)], body: impl FnOnce()) -> (bool, String) {
    inside(body);
    restart(environment)
}

pub fn passes(environment: &[(&str, &str)], body: impl FnOnce()) -> String {
    let (passed, printed) = attempt(environment, body);
    assert!(passed, "{printed}");
    printed
}

/// The numbers that `compute` gives in a process with the variable `switch` off. A test may call this only once.
pub fn computed_without(switch: &str, compute: impl FnOnce() -> Vec<Vec<f32>>) -> Vec<Vec<f32>> {
    // JSON has no NaN, so the numbers go as bits.
    let printed = passes(&[(switch, "off")], || {
        let bits: Vec<Vec<_>> =
            compute().into_iter().map(|numbers| numbers.into_iter().map(f32::to_bits).collect()).collect();
        println!("\nnumbers {}", serde_json::to_string(&bits).unwrap());
    });
    let line = printed.lines().find_map(|line| line.strip_prefix("numbers ")).unwrap();
    let bits: Vec<Vec<u32>> = serde_json::from_str(line).unwrap();
    bits.into_iter().map(|bits| bits.into_iter().map(f32::from_bits).collect()).collect()
}
