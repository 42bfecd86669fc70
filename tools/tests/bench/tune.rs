//! `rma tune`.

use rma_core::Settings;

use crate::{Desk, TCP};

const BAD: &str = "format_version = 1\nmax_pending = 77\n\
    [node]\neager_limit = 3\n[net]\nrdma_threshold = 3\n";

#[test]
fn a_file_with_bad_limits_is_replaced_and_kept() {
    let desk = Desk::new();
    desk.write("tuning.toml", BAD);
    let variables = [&TCP[1..], &[("RMA_TUNING", "tuning.toml")]].concat();
    let overridden = [&variables[..], &[("RMA_MAX_PENDING", "99")]].concat();
    let output = desk.run("tune --quick -o tuning.toml", &overridden);
    let progress = String::from_utf8(output.stderr).unwrap();
    assert!(output.status.success() && progress.contains("[9/9] allgather"), "{progress}");
    assert_eq!(desk.read("tuning.toml.~1~"), BAD);
    assert!(progress.contains("set RMA_TUNING=/"), "{progress}");

    let mut settings = Settings::default();
    settings.read_tuning(desk.0.path().join("tuning.toml")).unwrap();
    assert_eq!(settings.max_pending, 77);
    assert!(![settings.node.eager_limit, settings.net.rdma_threshold].contains(&Some(3)));
    assert!(settings.tuned_for.unwrap().starts_with("ofi/"));
    assert!(desk.read("tuning.toml").contains("# Measured: rendezvous "));

    let tuned = [&TCP[..1], &variables].concat();
    assert_eq!(
        desk.output("bench get_latency -m 8:1M:512 -i 1 -c", &tuned).matches("passed").count(),
        2
    );
}

#[test]
fn tuning_replaces_a_file_that_jobs_refuse() {
    let variables = [TCP, &[("RMA_TUNING", "tuning.toml")]].concat();
    for stale in ["format_version = 2\nnew = 1\n", "format_version = 1\ntuned_for = 'other'\n"] {
        let desk = Desk::new();
        desk.write("tuning.toml", stale);
        let advice = String::from_utf8(desk.run("bench empty", &variables).stderr).unwrap();
        assert!(advice.contains("run `rma tune`"), "{advice}");
        desk.output("tune --quick -o tuning.toml", &variables);
        assert_eq!(desk.read("tuning.toml.~1~"), stale);
        desk.output("bench empty", &variables);
    }
}

#[test]
fn a_failure_leaves_the_file_alone() {
    let desk = Desk::new();
    desk.write("tuning.toml", BAD);
    desk.refuses("run -n 1 RMA tune -o tuning.toml", "at least two ranks");
    desk.refuses("tune -o absent/tuning.toml", "cannot write the tuning file");
    desk.refuses("tune -o absent/", "cannot write the tuning file");
    assert_eq!(desk.read("tuning.toml"), BAD);
}
