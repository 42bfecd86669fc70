//! `rma selftest` with real processes, on shared memory, on libfabric's TCP and on both.

use std::process::{Command, Output};

fn selftest(variables: &[(&str, &str)], args: &str) -> Output {
    let mut command = Command::new(env!("CARGO_BIN_EXE_rma"));
    command.envs(variables.iter().copied()).arg("selftest").args(args.split(' '));
    command.output().unwrap()
}

/// Runs on `nodes` nodes of `per_node` ranks.
#[track_caller]
fn passes(nodes: usize, per_node: usize, args: &str) {
    let (ranks, transport) = (nodes * per_node, if nodes == 1 { "shm" } else { "ofi" });
    let variables = [("RMA_RANKS_PER_NODE", &*per_node.to_string()), ("RMA_FABRIC", "ofi")];
    let output = selftest(&variables, &format!("-q -n {ranks} --transport {transport} {args}"));
    let [report, errors] = [&output.stdout, &output.stderr].map(|it| String::from_utf8_lossy(it));
    assert!(output.status.success(), "{report}{errors}");
    assert!(report.contains(&format!("ranks: {ranks}, nodes: {nodes},")), "{report}");
    assert!(report.contains(" passed") && !report.contains("\n0 passed"), "{report}");
}

#[track_caller]
fn fails(variables: &[(&str, &str)], args: &str, cause: &str) {
    let output = selftest(variables, args);
    let errors = String::from_utf8_lossy(&output.stderr);
    assert!(!output.status.success() && errors.contains(cause), "{errors}");
}

macro_rules! layouts {
    ($($name:ident: $nodes:literal x $per_node:literal, $args:literal;)+) => {
        $(#[test]
        fn $name() {
            passes($nodes, $per_node, $args);
        })+
    };
}

layouts! {
    one_rank_without_a_launcher: 1 x 1, "--effort normal";
    two_ranks_on_a_node: 1 x 2, "--effort full --skip _gib";
    four_ranks_on_a_node: 1 x 4, "--effort normal";
    seven_ranks_on_a_node: 1 x 7, "--effort quick";
    two_ranks_over_tcp: 2 x 1, "--effort normal";
    four_ranks_over_tcp: 4 x 1, "--effort quick";
    seven_ranks_over_tcp: 7 x 1, "--effort quick";
    two_nodes_of_two: 2 x 2, "--effort normal";
    two_nodes_of_four: 2 x 4, "--effort quick epochs/ teams/";
    gibibytes_on_a_node: 1 x 3, "--effort full beyond_2_gib/create-heap 2_5_gib/shared";
    gibibytes_over_tcp: 2 x 1, "--effort full beyond_2_gib/create-heap";
    programs_on_a_node: 1 x 3, "--programs 1000";
    programs_over_tcp: 2 x 1, "--programs 256 --seed 1024";
    programs_on_two_nodes_of_two: 2 x 2, "--programs 256 --seed 2048";
    a_short_soak: 2 x 2, "--soak 2";
}

#[test]
fn a_missing_transport_fails_the_run() {
    fails(&[("RMA_FABRIC", "ofi")], "-n 2 --transport verbs", "verbs was asked for");
    fails(&[("FI_PROVIDER", "no-such-provider")], "-n 2 --transport ofi", "no-such-provider");
    fails(&[("RMA_FABRIC", "verbs"), ("RMA_DEVICE", "no-such-device")], "-n 2", "verbs");
    fails(&[("RMA_FABRIC", "verbs")], "-n 1", "the job has one node");
}

#[test]
fn a_tuned_job_may_run_cases_on_another_provider() {
    let run = |tuned_for| {
        let variables =
            [("RMA_RANKS_PER_NODE", "1"), ("RMA_FABRIC", "ofi"), ("RMA_TUNED_FOR", tuned_for)];
        // This case asks for the fabric's atomics, which among the TCP providers only rxm has.
        let output = selftest(&variables, "-n 2 --effort quick races_remote_words/allocate");
        let report = String::from_utf8(output.stdout).unwrap();
        assert!(output.status.success(), "{report}{}", String::from_utf8_lossy(&output.stderr));
        report
    };
    let report = run("any");
    let (_, transport) = report.split_once("transport: ").unwrap();
    run(transport.split_whitespace().next().unwrap());
}

#[test]
fn a_filter_that_selects_nothing_fails_the_run() {
    fails(&[], "-n 2 no_such_case", "no case's name contains `no_such_case`");
}
