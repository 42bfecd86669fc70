//! The nine benchmarks.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::{Desk, TCP};

/// Validates the tour with each of `options`, and returns the protocols that carried it.
fn validate(options: &[&str], variables: &[(&str, &str)]) -> BTreeSet<String> {
    let mut protocols = BTreeSet::new();
    for options in options {
        let line = format!("bench --validate --json -i 1 -x 0 -W 3 -m 8:256k:32 {options}");
        let report: Value = serde_json::from_str(&Desk::new().output(&line, variables)).unwrap();
        let series = report["series"].as_array().unwrap();
        assert!(series.len() >= 8, "{line}");
        for point in series.iter().flat_map(|series| series["points"].as_array().unwrap()) {
            assert_eq!(point["valid"], true, "{line}");
            assert_eq!(point["floor"]["value"].is_f64(), options.contains("--floor"), "{line}");
            protocols.insert(point["protocol"].as_str().unwrap().to_owned());
        }
    }
    protocols
}

#[test]
fn mapped_memory_is_validated() {
    let options = ["--floor", "-w shared -s fence --floor", "-w create_mapped -s lock_all -T all"];
    assert_eq!(validate(&options, &[]), ["direct".to_owned()].into());
}

#[test]
fn other_memory_on_a_node_is_validated() {
    let options = ["-w create -s pscw", "-w dynamic -s lock", "-w dynamic_mapped -s flush_local"];
    let limits = [("RMA_NODE_EAGER_LIMIT", "1k")];
    assert!(validate(&options, &limits).is_superset(&["eager".into(), "rendezvous".into()].into()));
}

#[test]
fn tcp_is_validated() {
    let options = ["--floor", "-w create -s fence", "-w dynamic -s pscw"];
    let variables = [TCP, &[("RMA_NET_RDMA_THRESHOLD", "128k")]].concat();
    assert_eq!(
        validate(&options, &variables),
        ["eager", "rdma", "rendezvous"].map(Into::into).into()
    );
}

#[test]
fn the_output_has_the_shape_of_osu() {
    let output = Desk::new().output("bench acc_latency -m 2:4 -i 3 -s lock -w create -c -z50", &[]);
    let lines: Vec<_> = output.lines().collect();
    assert!(lines[0].starts_with("# OSU MPI_Accumulate latency Test v7.5"));
    let heading = [
        "# Window creation: MPI_Win_create",
        "# Synchronization: MPI_Win_lock/unlock",
        "# Datatype: MPI_CHAR.",
        "# Size          Latency (us)        Validation  P50 Tail Lat(us)",
    ];
    assert_eq!((&lines[1..5], lines.len()), (&heading[..], 7));
    for (line, size) in lines[5..].iter().zip(["2", "4"]) {
        let cells: Vec<_> = line.split_whitespace().collect();
        assert_eq!((cells[0], cells[2], line.len()), (size, "passed", heading[3].len()));
        assert_eq!(cells[1].split_once('.').unwrap().1.len(), 2);
    }
}

#[test]
fn a_launcher_may_start_the_ranks() {
    let desk = Desk::new();
    let tour = desk.output("run -n 2 RMA bench -i 1 -m 8:8", &[]);
    assert_eq!(tour.lines().filter(|line| !line.starts_with('#')).count(), 9);
    desk.refuses("run -n 3 RMA bench", "exactly two ranks, but the job has 3");
}

#[test]
fn bad_options_are_refused() {
    for (options, reason) in [
        ("put_latncy", "a similar value exists: 'put_latency'"),
        ("put_bw -m 9:8", "the minimum, 9, is above the maximum, 8"),
        ("put_bw -m 1:8:1", "the factor must be at least 2"),
        ("put_bw -m 2^50", "bytes are too many"),
        ("put_bw -i 0", "is not a count from 1"),
        ("put_bw -W 0", "0 is not in 1.."),
        ("put_bibw -s flush", "needs -s pscw or -s fence"),
        ("cas_latency -T mpi_float", "defined for integers"),
        ("acc_latency -T mpi_int -m 2", "multiple of mpi_int's 4 bytes"),
        ("compare --only nothing", "no workload's name contains \"nothing\""),
        ("compare --library absent.so", "cannot find absent.so"),
    ] {
        Desk::new().refuses(&format!("bench {options}"), reason);
    }
}
