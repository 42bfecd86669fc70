//! `rma info`.

use std::process::Command;

use rma_core::Settings;

/// The exit status and the report, with runs of spaces as one, after the shell words of `setup`.
fn info(setup: &str, args: &str) -> (i32, String) {
    let script = format!("{setup} \"$0\" info {args}");
    let output = Command::new("bash").args(["-c", &script, env!("CARGO_BIN_EXE_rma")]).output();
    let output = output.unwrap();
    let words: Vec<_> = str::from_utf8(&output.stdout).unwrap().split_whitespace().collect();
    (output.status.code().unwrap(), words.join(" "))
}

#[test]
fn the_report_shows_the_machine_the_settings_and_their_effect() {
    let tuning = "RMA_TUNING=<(echo format_version=1; echo node.eager_limit=100)";
    let (status, report) = info(&format!("RMA_FABRIC=ofi RMA_NET_RDMA_THRESHOLD=1M {tuning}"), "");
    assert_eq!(status, 0, "{report}");
    let settings = Settings::default().entries().into_iter().map(|entry| entry.variable);
    let expected = [
        "NUMA node 0 cores:",
        "Providers and devices of libfabric",
        "Providers and devices of libibverbs",
        "chosen ofi/",
        "locked memory",
        "RMA_BARRIER_RADIX 2 default",
        "RMA_NET_RDMA_THRESHOLD 1 MiB RMA_NET_RDMA_THRESHOLD",
        "RMA_NODE_EAGER_LIMIT 100 /dev/fd/63, line 2",
        "from 0 B direct the memory is mapped here",
        "from 101 B rendezvous",
        "from 1048576 B rdma the settings say so",
    ];
    for part in settings.chain(expected.map(String::from)) {
        assert!(report.contains(&part), "no {part:?} in {report}");
    }
}

#[test]
fn problems_come_with_their_remedies() {
    for (setup, expected_status, problem, remedy) in [
        ("ulimit -l 64;", 0, "locked-memory limit is 64 KiB", "ulimit -l unlimited"),
        ("ulimit -n 100;", 0, "only 100 files", "ulimit -n"),
        ("RMA_FABIRC=ofi", 1, "RMA_FABIRC: no such setting", "the nearest is RMA_FABRIC"),
        ("RMA_DEVICE=nonesuch", 1, "no fabric can be opened", "RMA_DEVICE"),
        ("RMA_TUNED_FOR=ofi/other", 1, "measured on ofi/other", "rma tune"),
        ("SLURM_STEP_NUM_TASKS=4", 1, "neither PMI nor PMIx", "srun --mpi=pmix"),
    ] {
        let (status, report) = info(setup, "--problems");
        assert!(report.starts_with("Problems on"), "{report}");
        assert!(report.contains(problem) && report.contains(remedy), "{report}");
        assert_eq!(status, expected_status, "{report}");
    }
}
