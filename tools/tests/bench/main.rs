//! `rma bench` and `rma tune`: what they print, check, write and refuse. Nothing here is timed.

mod osu;
mod plot;
mod survey;
mod tune;

use std::process::{Command, Output};

/// Makes each rank a node of its own, on libfabric's TCP provider.
const TCP: &[(&str, &str)] = &[
    ("RMA_RANKS_PER_NODE", "1"),
    ("RMA_FABRIC", "ofi"),
    ("FI_PROVIDER", "tcp"),
    ("FI_TCP_IFACE", "lo"),
];

/// A folder to run `rma` in.
struct Desk(tempfile::TempDir);

impl Desk {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    /// Runs the words of `line`, in which `RMA` stands for the executable.
    fn run(&self, line: &str, variables: &[(&str, &str)]) -> Output {
        let rma = env!("CARGO_BIN_EXE_rma");
        let words = line.split(' ').map(|word| if word == "RMA" { rma } else { word });
        let mut command = Command::new("timeout");
        command.args(["250", rma]).args(words).envs(variables.iter().copied());
        command.current_dir(&self.0).output().unwrap()
    }

    /// The standard output of a command that must succeed.
    #[track_caller]
    fn output(&self, line: &str, variables: &[(&str, &str)]) -> String {
        let output = self.run(line, variables);
        assert!(output.status.success(), "{line}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    /// Checks that a command fails before it prints a figure, and gives `reason` once.
    #[track_caller]
    fn refuses(&self, line: &str, reason: &str) {
        let output = self.run(line, &[]);
        let said = String::from_utf8_lossy(&output.stderr);
        std::assert_matches!(output.status.code(), Some(1 | 2), "{line}: {said}");
        assert_eq!((said.matches(reason).count(), output.stdout.len()), (1, 0), "{line}: {said}");
    }

    fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        std::fs::write(self.0.path().join(name), contents).unwrap();
    }

    fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.0.path().join(name)).unwrap()
    }
}
