//! `rma-trials` at an effort that CI affords. It needs `rma` too, so test with `--workspace`.

use std::ffi::OsStr;
use std::path::Path;
use std::process::Command;

const TRIALS: &str = env!("CARGO_BIN_EXE_rma-trials");

/// A command that is ended if it hangs, just before nextest would give up on the test.
fn limited(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new("timeout");
    command.args(["--verbose", "--kill-after=10", "280"]).arg(program);
    command
}

/// Returns all that the command has printed.
#[track_caller]
fn succeeds(command: &mut Command) -> String {
    let output = command.output().unwrap();
    let said = String::from_utf8_lossy_owned([output.stdout, output.stderr].concat());
    assert!(output.status.success(), "{said}");
    said
}

#[track_caller]
fn trial(args: &str) -> String {
    succeeds(limited(TRIALS).args(args.split(' ')))
}

/// The command that starts a trial on real ranks.
fn job(ranks: usize, per_node: usize, args: &str) -> Command {
    let mut command = limited(Path::new(TRIALS).with_file_name("rma"));
    command.env("RMA_RANKS_PER_NODE", per_node.to_string());
    command.args(["run", "-n", &ranks.to_string(), TRIALS]).args(args.split(' '));
    command
}

#[test]
fn the_cases_pass_on_every_profile() {
    let report = trial("sim -q --effort quick --skip /shared --skip=-mapped");
    assert_eq!(report.matches(" 0 failed").count(), rma_fabric::sim::Profile::ALL.len());
}

#[test]
fn generated_programs_pass_on_every_profile() {
    assert!(trial("sim --programs 2816").starts_with("2816 programs"));
}

#[test]
fn a_rank_is_killed_in_every_activity() {
    assert!(trial("kills --midway --count 27").starts_with("27 kills"));
}

#[test]
fn processes_are_killed_at_random_moments() {
    assert!(trial("kills --count 18").starts_with("18 kills"));
}

/// Rank 1 stands still for twice the timeout. Each rank that waits for it says so, once.
fn stop_a_rank(per_node: usize, activity: &str, warning: &str) {
    let mut command = job(2, per_node, &format!("workload {activity} --rounds 3 --victim 1"));
    command.arg("--harm=kill -STOP $PPID; sleep 4; kill -CONT $PPID");
    let said = succeeds(command.envs([("RMA_PEER_TIMEOUT", "2s"), ("RMA_STALL_WARNING", "2s")]));
    let warnings: Vec<_> = said.lines().filter(|it| it.contains("rank 0 has waited")).collect();
    std::assert_matches!(warnings[..], [only] if only.contains(warning), "{said}");
}

#[test]
fn a_stopped_neighbour_is_reported_but_not_lost() {
    let warning = "a fence from rank 1 in window 1 of a team of 2, in a fence epoch";
    stop_a_rank(2, "fence --flavor allocate", warning);
}

#[test]
fn a_stopped_rank_on_another_node_is_reported_but_not_lost() {
    stop_a_rank(1, "post-start", "a complete from rank 1 in window 1");
}

#[test]
fn a_rank_that_is_stopped_before_any_contact_is_reported() {
    let mut command = job(1, 2, "workload fence --rounds 1 --round 0");
    // The sleep lets rank 1 stop first.
    command.args(["--harm=sleep 2", ":", "-n", "1", TRIALS, "workload", "fence", "--rounds=1"]);
    command.args(["--round=0", "--victim=1", "--harm=kill -STOP $PPID; sleep 5; kill -CONT $PPID"]);
    let said = succeeds(command.env("RMA_STALL_WARNING", "1s"));
    assert_eq!(said.matches("for a first answer from rank 1").count(), 1, "{said}");
}

/// The trial itself holds the counts to limits that grow logarithmically, or not at all.
#[test]
fn a_simulated_rank_grows_little_with_its_job() {
    let heap = |ranks: usize| -> usize {
        let report = trial(&format!("scale --simulate {ranks}"));
        let figure = report.lines().find_map(|line| line.strip_prefix("heap, KiB"));
        figure.unwrap().trim().parse().unwrap()
    };
    let (small, large) = (heap(16), heap(128));
    assert!(large < small * 3 / 2, "{small} KiB with 16 ranks, {large} KiB with 128");
}

#[test]
fn real_ranks_send_logarithmically_many_messages() {
    assert!(succeeds(&mut job(16, 4, "scale")).contains("messages: fence"));
}
