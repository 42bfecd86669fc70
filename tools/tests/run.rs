//! `rma run`, with shell scripts for ranks.

use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Child, Command, Output, Stdio};
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use rma_shm::topology::{Binding, Topology, cpu_list};
use rustix::process::{Pid, Signal, kill_process};

const TIMEOUT: Duration = Duration::from_secs(60);

/// Starts `rma run` with the words of `options`, then `rest` as they are.
fn start(options: &str, rest: &[&str]) -> Child {
    let mut command = Command::new(env!("CARGO_BIN_EXE_rma"));
    command.arg("run").args(options.split(' ')).args(rest);
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    command.spawn().unwrap()
}

fn script(options: &str, script: &str) -> Child {
    start(options, &["bash", "-c", script])
}

fn finish(job: Child) -> Output {
    let (pid, (sender, receiver)) = (Pid::from_child(&job), mpsc::channel());
    thread::spawn(move || sender.send(job.wait_with_output().unwrap()));
    receiver.recv_timeout(TIMEOUT).unwrap_or_else(|_| {
        kill_process(pid, Signal::KILL).unwrap();
        panic!("the job did not end");
    })
}

fn sorted_lines(bytes: &[u8]) -> Vec<&str> {
    let mut lines: Vec<_> = str::from_utf8(bytes).unwrap().lines().collect();
    lines.sort_unstable();
    lines
}

fn first_lines(job: &mut Child, count: usize) -> Vec<String> {
    let lines = BufReader::new(job.stdout.as_mut().unwrap()).lines();
    lines.take(count).map(Result::unwrap).collect()
}

#[track_caller]
fn assert_failed(output: &Output, code: i32, message: &str) {
    let said = String::from_utf8_lossy(&output.stderr);
    assert_eq!(output.status.code(), Some(code), "{said}");
    assert!(said.contains(message), "{said}");
}

#[track_caller]
fn assert_vanish(lines: &[String]) {
    let started = Instant::now();
    for pid in lines.iter().flat_map(|line| line.split(' ')) {
        while Path::new("/proc").join(pid).exists() {
            assert!(started.elapsed() < TIMEOUT, "process {pid} is left");
            thread::sleep(Duration::from_millis(10));
        }
    }
}

#[test]
fn groups_get_consecutive_ranks_and_their_own_arguments() {
    let show = r#"echo "$PMI_RANK/$PMI_SIZE $1""#;
    let words = ["sh", "-c", show, "sh", "-n", ":", "-n", "1", "sh", "-c", show, "sh", "a  $b"];
    let output = finish(start("--output tagged -n 2", &words));
    assert_eq!(sorted_lines(&output.stdout), ["[0] 0/3 -n", "[1] 1/3 -n", "[2] 2/3 a  $b"]);
    assert!(output.status.success());
}

#[test]
fn ranks_are_bound_within_the_cpus_given() {
    let show = "echo $PMI_RANK $(sed -n s/^Cpus_allowed_list://p /proc/self/status)";
    let machine = Topology::discover().unwrap();
    for (word, binding) in
        [("share", Binding::Share), ("core", Binding::Core), ("numa", Binding::Numa)]
    {
        let places = machine.place(binding, 2).into_iter().map(cpu_list).enumerate();
        let expected: Vec<_> = places.map(|(rank, cpus)| format!("{rank} {cpus}")).collect();
        let output = finish(script(&format!("--bind {word} -n 2"), show));
        assert_eq!(sorted_lines(&output.stdout), expected);
    }
    let last = machine.cores().last().unwrap().cpus[0].to_string();
    let rma = env!("CARGO_BIN_EXE_rma");
    let inner = ["taskset", "-c", &last, rma, "run", "--bind=core", "-n2", "sh", "-c", show];
    let output = finish(start("--bind none -n 1", &inner));
    assert_eq!(sorted_lines(&output.stdout), [format!("0 {last}"), format!("1 {last}")]);
}

#[test]
fn lines_stay_whole_and_none_is_lost() {
    let flood = "yes $(printf %05000d $PMI_RANK) | head -n 200; printf end >&2";
    let output = finish(script("-n 4", flood));
    let expected: Vec<_> = (0..800).map(|line| format!("{:05000}", line / 200)).collect();
    assert!(sorted_lines(&output.stdout) == expected);
    assert_eq!(output.stderr, b"endendendend");
}

#[test]
fn only_rank_zero_reads_the_input() {
    let mut job = script("-n 3", r#"echo "$PMI_RANK:$(cat)""#);
    job.stdin.take().unwrap().write_all(b"hello").unwrap();
    assert_eq!(sorted_lines(&finish(job).stdout), ["0:hello", "1:", "2:"]);
}

#[test]
fn a_failure_ends_the_job_even_if_ranks_ignore_sigterm() {
    let ranks = "trap '' TERM; [ $PMI_RANK = 1 ] && exit 7; sleep 600";
    assert_failed(&finish(script("--grace 100ms -n 3", ranks)), 7, "rank 1 (process");
    assert_failed(&finish(script("-n 1", "kill -KILL $$")), 137, "SIGKILL");
}

#[test]
fn an_abort_keeps_its_status_and_a_failure_stays_one() {
    for (status, code) in [(7, 7), (256, 1), (-256, 1), (-1, 255), (0, 0)] {
        let rank = format!("echo cmd=abort exitcode={status} >&$PMI_FD; sleep 600");
        assert_failed(&finish(script("-n 1", &rank)), code, &format!("with status {status}"));
    }
}

#[test]
fn survivors_have_time_to_report() {
    let ranks =
        "[ $PMI_RANK = 1 ] && exit 7; echo cmd=barrier_in >&$PMI_FD; head -n 1 <&$PMI_FD >&2";
    assert_failed(&finish(script("--grace 50s -n 2", ranks)), 7, "rank%201%20ended");
}

#[test]
fn bad_command_lines_are_explained() {
    for (words, code, message) in [
        ("-n 2 sleep 600 : -n 1 /no/such", 127, "cannot start /no/such"),
        ("-n 1 /dev/null", 126, "Permission denied"),
        ("-n 0 true", 2, "invalid value '0'"),
        ("-n 1 true : true", 2, "--ranks <N>"),
        ("-n 1 : -n 1 true", 1, "a program must come before"),
        ("-n 99999999 true", 1, "the limit is 4096"),
    ] {
        assert_failed(&finish(start(words, &[])), code, message);
    }
}

#[test]
fn signals_reach_every_rank() {
    for (signal, name) in [(Signal::TERM, "TERM"), (Signal::USR1, "USR1")] {
        let ranks = format!("trap 'echo got; exit' {name}; sleep 600 & echo ready; wait");
        let mut job = script("--grace 50s -n 2", &ranks);
        first_lines(&mut job, 2);
        kill_process(Pid::from_child(&job), signal).unwrap();
        assert_eq!(finish(job).stdout, b"got\ngot\n");
    }
}

#[test]
fn a_stalled_reader_does_not_keep_the_job_alive() {
    let mut job = script("--grace 100ms -n 1", "yes");
    first_lines(&mut job, 1);
    let _unread = job.stdout.take();
    kill_process(Pid::from_child(&job), Signal::TERM).unwrap();
    assert_eq!(finish(job).status.code(), Some(143));
}

#[test]
fn a_reader_that_leaves_ends_the_writers() {
    let mut job = start("-n 2 yes", &[]);
    drop(job.stdout.take());
    assert_eq!(finish(job).status.code(), Some(141));
}

#[test]
fn nothing_is_left_whoever_is_killed() {
    let ranks = "setsid sleep 600 & echo $$ $!; echo $PPID; read";
    for victim in ["nobody", "guard", "supervisor"] {
        let mut job = script("-n 1", ranks);
        let lines = first_lines(&mut job, 2);
        let supervisor = Pid::from_raw(lines[1].parse().unwrap()).unwrap();
        match victim {
            "guard" => job.kill().unwrap(),
            "supervisor" => kill_process(supervisor, Signal::KILL).unwrap(),
            _ => drop(job.stdin.take()),
        }
        assert_vanish(&lines[..1]);
        finish(job);
    }
}

#[test]
fn an_orphan_of_the_shell_that_became_rma_run_is_spared() {
    // The helper orphans its daemon once the rank runs, and the rank goes on once it has.
    let shell = r#"mkfifo started orphaned
        { read <started; (sleep 60 >&- 2>&- & echo $!); echo >orphaned; } &
        exec "$0" run -n 1 bash -c 'echo >started; read <orphaned
            setsid sleep 600 & echo $$ $!; echo $PPID; read'"#;
    for (victim, code) in [("nobody", Some(1)), ("guard", None), ("supervisor", Some(137))] {
        let (folder, mut command) = (tempfile::tempdir().unwrap(), Command::new("bash"));
        command.args(["-c", shell, env!("CARGO_BIN_EXE_rma")]).current_dir(&folder);
        let mut job = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let lines = first_lines(&mut job, 3);
        let pid = |line: usize| Pid::from_raw(lines[line].parse().unwrap()).unwrap();
        match victim {
            "guard" => job.kill().unwrap(),
            "supervisor" => kill_process(pid(2), Signal::KILL).unwrap(),
            _ => drop(job.stdin.take()),
        }
        assert_vanish(&lines[1..2]);
        assert_eq!(finish(job).status.code(), code);
        let daemon = std::fs::read_to_string(format!("/proc/{}/stat", lines[0])).unwrap();
        assert!(!daemon.contains(") Z "), "{daemon}");
        kill_process(pid(0), Signal::KILL).unwrap();
    }
}

#[test]
fn settings_that_cannot_work_stop_every_rank_at_the_start() {
    let rma = env!("CARGO_BIN_EXE_rma");
    let split = "RMA_RANKS_PER_NODE=1";
    for (first, second, message) in [
        (
            "RMA_NET_EAGER_LIMIT=4k",
            "RMA_NET_EAGER_LIMIT=8 KB",
            "rank 1 has net.eager_limit = 8 KiB",
        ),
        ("RMA_STATS=0", "RMA_TUNED_FOR=ofi/other", "this tuning was measured on ofi/other"),
    ] {
        let rank = |variable| ["env", split, variable, rma, "bench", "put_latency"];
        let words = [&rank(first)[..], &[":", "-n", "1"], &rank(second)].concat();
        let output = finish(start("--output tagged -n 1", &words));
        let told = sorted_lines(&output.stderr).into_iter().filter(|line| line.contains(message));
        assert_eq!(told.map(|line| &line[..3]).collect::<Vec<_>>(), ["[0]", "[1]"], "{output:?}");
        assert!(!output.status.success() && output.stdout.is_empty());
    }
}
