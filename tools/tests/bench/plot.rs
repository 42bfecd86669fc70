//! Saved results and plots.

use std::path::Path;

use rma_benches::osu::Report;
use serde_json::{Value, from_str};

use crate::Desk;

const FORMAT_1: &str = include_str!("format-1.json");
const PLOT: &str = "bench put_latency -w create -m 8:1M:512 -i 1 --plot plot.svg";

/// The texts of an SVG file, which must be well-formed and hold only drawing elements.
fn texts(svg: &str) -> Vec<String> {
    let document = roxmltree::Document::parse(svg).unwrap();
    let elements = || document.descendants().filter(|node| node.is_element());
    let known = ["svg", "rect", "line", "polyline", "circle", "text"];
    assert!(elements().all(|element| known.contains(&element.tag_name().name())));
    elements().filter_map(|element| Some(element.text()?.trim().to_owned())).collect()
}

#[test]
fn format_1_is_read_and_written_unchanged() {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/bench/format-1.json");
    let written = Report::read(&path).unwrap().to_json().unwrap();
    assert_eq!(from_str::<Value>(&written).unwrap(), from_str::<Value>(FORMAT_1).unwrap());
}

#[test]
fn a_plot_names_protocols_and_overlays() {
    let desk = Desk::new();
    desk.write("saved.json", desk.output("bench put_latency -m 8:64 -i 1 --floor --json", &[]));
    // As Windows PowerShell's `>` saves it.
    let windows = format!("\u{feff}{}", FORMAT_1.replace('\n', "\r\n"));
    desk.write("old.json", windows.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>());
    let limits = [("RMA_NODE_EAGER_LIMIT", "1k")];
    desk.output(&format!("{PLOT} --overlay saved.json --overlay old.json"), &limits);
    let texts = texts(&desk.read("plot.svg"));
    for wanted in [
        "put_latency",
        "Latency (us)",
        "eager",
        "rendezvous",
        "this run: shared memory, create, flush, mpi_char",
        "saved.json: shared memory, allocate, flush, mpi_char",
        "old.json: shared memory, create, flush, mpi_char",
    ] {
        assert!(texts.iter().any(|text| text == wanted), "{wanted} is not in {texts:?}");
    }
}

#[test]
fn text_from_users_stays_text() {
    let desk = Desk::new();
    desk.write("<b>&.json", FORMAT_1.replace("shared memory", r"</text><a>\u0000\uffff&amp;"));
    desk.output(&format!("{PLOT} --overlay <b>&.json"), &[]);
    let label = "<b>&.json: </text><a>  &amp;, create, flush, mpi_char";
    assert!(texts(&desk.read("plot.svg")).contains(&label.to_owned()));
}

#[test]
fn bad_files_are_refused_before_the_measuring_and_nothing_is_lost() {
    let desk = Desk::new();
    desk.write("plot.svg", "an earlier plot");
    for (contents, reason) in [
        ("# OSU MPI_Put Latency Test".to_owned(), "not what `rma bench --json` prints"),
        (FORMAT_1[..200].to_owned(), "EOF while parsing"),
        (FORMAT_1.replace("\"format\": 1", "\"format\": 2"), "it has format 2"),
        (FORMAT_1.replace("put_latency", "get_latency"), "has no benchmark of this run"),
        (FORMAT_1.replace("\"us\"", "\"ns\""), "is in \"ns\", not in \"us\""),
        (FORMAT_1.replace("0.005", "0"), "impossible figure 0 at size 8"),
    ] {
        desk.write("bad.json", contents);
        desk.refuses(&format!("{PLOT} --overlay bad.json"), reason);
    }
    desk.refuses(&format!("{PLOT} --overlay absent.json"), "cannot read results from absent.json");
    desk.refuses("bench --plot absent/plot.svg", "cannot write the plot to");
    desk.refuses("bench --plot bad.json", "must end in .svg");
    assert_eq!(desk.read("plot.svg"), "an earlier plot");
}
