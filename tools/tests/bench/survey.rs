//! The survey, and the workloads of the comparison.

use crate::{Desk, TCP};

fn survey(path: &str, variables: &[(&str, &str)], goals: &[&str]) {
    let output = Desk::new().output(&format!("bench survey --quick --path {path}"), variables);
    let sections = ["Goals", "Workloads", "Features", "Typed", "Layouts", "Reductions", "Threads"];
    for section in sections.into_iter().chain(["Contention, 8 ranks", "Goals, start-up"]) {
        assert!(output.contains(&format!("### {section}")), "{section} is missing:\n{output}");
    }
    for goal in goals {
        let row = output.lines().find(|row| row.starts_with(&format!("| {goal} "))).unwrap();
        assert!(row.contains(" met ") || row.contains(" MISSED "), "{row}");
    }
}

#[test]
fn everything_runs_on_a_node() {
    survey("node", &[], &["Put + flush, 8 B", "Sum of f64 + flush, 1 MiB", "Start and end"]);
}

#[test]
fn everything_runs_over_tcp() {
    survey("net", TCP, &["Get + flush, 8 B", "64 puts + flush,", "Notified put,"]);
}

#[test]
fn words_choose_rows() {
    let desk = Desk::new();
    let output = desk.output("run -n 2 RMA bench survey --quick workloads PSCW create", &[]);
    let names = output.lines().filter_map(|line| line.split('|').nth(1)).skip(2).map(str::trim);
    assert_eq!(names.collect::<Vec<_>>(), ["pscw-put-8B, create", "pscw-put-4K, create"]);
    desk.refuses("bench survey --path node nothing", "no row of the survey has the words");
}

#[test]
fn the_rust_workloads_print_what_the_comparison_reads() {
    let output = Desk::new().output("bench workloads dynamic 7 patch", &[]);
    let cells: Vec<_> = output.split_whitespace().collect();
    assert_eq!((cells[0], cells.len()), ("patch-acc-32x32", 3));
    assert!(cells[1..].iter().all(|cell| cell.parse::<f64>().unwrap() > 0.0));
}
