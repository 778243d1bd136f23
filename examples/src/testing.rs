//! Running an example as a user does, for the tests.

use std::process::Command;

/// A program's standard output and standard error.
#[derive(Debug)]
pub struct Printed {
    pub out: String,
    pub errors: String,
}

/// Runs `command`, which must succeed or fail as `succeeds` says.
pub fn run(command: &mut Command, succeeds: bool) -> Printed {
    let output = command.output().unwrap();
    let [out, errors] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    assert_eq!(output.status.success(), succeeds, "{out}\n{errors}");
    Printed { out, errors }
}

/// Runs `command` as `command | true` does. It must end with no panic and no error.
pub fn assert_quiet_without_a_reader(command: &mut Command) {
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let errors = run(command.stdout(writer), false).errors;
    assert!(!errors.contains("panicked") && !errors.contains("Error"), "{errors}");
}

/// `text` holds Kerf's report, by which there were matmuls and all ran on Kerf.
pub fn assert_all_on_kerf(text: &str) {
    let report = text.lines().find_map(|line| line.strip_prefix("Kerf ran "));
    let words: Vec<_> = report.unwrap_or_else(|| panic!("no report in {text}")).split(' ').collect();
    assert!(words[0] == words[2] && words[0] != "0", "{text}");
}
