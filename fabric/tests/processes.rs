//! What only whole processes can show of libfabric over TCP: signals, deaths and cut links.

#[allow(dead_code)]
#[path = "contract/rig.rs"]
mod rig;

use std::io::{BufRead, BufReader, Read};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use rma_fabric::*;
use rustix::process::{Pid, Signal, kill_process};

const TIMEOUT: Duration = Duration::from_secs(2);
const ROLE: &str = "FABRIC_TEST_ROLE";
const FORKS: &str = "FABRIC_TEST_VICTIM_FORKS";

fn options() -> Options {
    Options { backend: Backend::Ofi, peer_timeout: TIMEOUT, ..Options::default() }
}

/// The command that runs the current test again, under `wrapper`, in `role`.
fn again(wrapper: &[&str], role: &str) -> Command {
    let mut command = Command::new("env");
    command.args(wrapper).arg(env::current_exe().unwrap());
    command.args(["--exact", thread::current().name().unwrap(), "--nocapture"]).env(ROLE, role);
    command
}

/// Runs `body` in a process of its own, under `wrapper`, where no other test has opened anything.
fn alone(wrapper: &[&str], body: impl FnOnce()) {
    if env::var_os(ROLE).is_some() {
        return body();
    }
    let output = again(wrapper, "alone").stderr(Stdio::inherit()).output().unwrap();
    let report = String::from_utf8_lossy(&output.stdout);
    // A name that matches no test would succeed too.
    assert!(output.status.success() && report.contains(" 1 passed"), "{report}");
}

/// A peer process that opens an endpoint and never polls it.
struct Victim {
    process: Child,
    fabric: Box<dyn Fabric>,
    peer: Peer,
}

impl Victim {
    fn start() -> Self {
        let mut fabric = open(&options()).unwrap();
        if env::var(ROLE).is_ok_and(|role| role == "victim") {
            if env::var_os(FORKS).is_some() {
                // SAFETY: the child only waits for the end of its input, and exits.
                unsafe {
                    if libc::fork() == 0 {
                        libc::read(0, [0_u8].as_mut_ptr().cast(), 1);
                        libc::_exit(0);
                    }
                }
            }
            let bytes: Vec<_> = fabric.address().iter().map(u8::to_string).collect();
            println!("\naddress {}", bytes.join(" "));
            let _ = std::io::stdin().read(&mut [0]);
            std::process::exit(0);
        }
        let mut process =
            again(&[], "victim").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let mut lines =
            BufReader::new(process.stdout.as_mut().unwrap()).lines().map(|l| l.unwrap());
        let line = lines.find(|line| line.starts_with("address ")).unwrap();
        let address: Vec<u8> = line.split(' ').skip(1).map(|byte| byte.parse().unwrap()).collect();
        let peer = fabric.connect(&address).unwrap();
        Self { process, fabric, peer }
    }

    fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.process), signal).unwrap();
    }

    /// Probes for up to `time`, and returns why the peer was lost.
    fn loss_within(&mut self, time: Duration) -> Option<String> {
        let (start, mut events) = (Instant::now(), Vec::new());
        while start.elapsed() < time {
            self.fabric.probe(self.peer);
            self.fabric.poll(&mut events).unwrap();
            match events.pop() {
                Some(Event::Lost(peer, why)) if peer == self.peer => return Some(why.to_string()),
                Some(event) => panic!("{event:?}"),
                None => thread::sleep(Duration::from_millis(100)),
            }
        }
        None
    }
}

impl Drop for Victim {
    fn drop(&mut self) {
        self.process.kill().unwrap();
        self.process.wait().unwrap();
    }
}

fn stop_and_kill() {
    let mut victim = Victim::start();
    victim.signal(Signal::STOP);
    assert_eq!(victim.loss_within(2 * TIMEOUT), None);
    victim.signal(Signal::KILL);
    assert!(victim.loss_within(20 * TIMEOUT).unwrap().contains("has ended"));
}

#[test]
fn a_stopped_process_is_not_lost_but_a_killed_one_is() {
    stop_and_kill();
}

#[test]
fn a_forked_child_does_not_answer_for_its_dead_parent() {
    alone(&[&format!("{FORKS}=1")], stop_and_kill);
}

#[test]
fn a_forked_child_leaves_its_parents_endpoints_working() {
    alone(&[], || rig::Rig::new(&|_| open(&options()), 2).outlive_a_forked_child());
}

/// Like Omni-Path's providers, shm has no IP address and never fails a read from a dead peer.
#[test]
fn a_killed_process_is_lost_where_the_provider_would_wait_for_ever() {
    let script = "ip link set lo up && mount -t tmpfs none /dev/shm && exec \"$@\"";
    let variables = ["FI_PROVIDER=shm", "FI_SHM_DISABLE_CMA=1"];
    let namespace = ["unshare", "-rmn", "sh", "-c", script, "sh"];
    alone(&[&variables[..], &namespace].concat(), stop_and_kill);
}

#[test]
fn a_cut_link_loses_the_peer() {
    let namespace = ["unshare", "-rn", "sh", "-c", "ip link set lo up && exec \"$@\"", "sh"];
    alone(&namespace, || {
        let mut victim = Victim::start();
        assert_eq!(victim.loss_within(TIMEOUT / 4), None);
        let rules = "add table ip cut; add chain ip cut link { type filter hook input priority 0; \
                     policy drop; }";
        assert!(Command::new("nft").arg(rules).status().unwrap().success());
        assert!(victim.loss_within(20 * TIMEOUT).unwrap().contains("has not answered"));
    });
}

#[test]
fn opening_leaves_the_process_as_it_was() {
    let state = || {
        let handler = |signal| {
            // SAFETY: zero is a valid `sigaction`, and a null new action only queries.
            unsafe {
                let mut action: libc::sigaction = std::mem::zeroed();
                libc::sigaction(signal, std::ptr::null(), &mut action);
                action.sa_sigaction
            }
        };
        ((1..32).map(handler).collect::<Vec<_>>(), env::vars_os().collect::<Vec<_>>())
    };
    alone(&[], || {
        assert!(!fs::read_to_string("/proc/self/maps").unwrap().contains("libfabric.so"));
        let before = state();
        let _fabric = open(&options()).unwrap();
        survey();
        assert!(state() == before);
    });
}

/// The address of each listening socket in this network namespace.
fn listeners() -> Vec<String> {
    let output = Command::new("ss").arg("-Hltun").output().unwrap().stdout;
    let line = |line: &str| line.split_whitespace().nth(4).unwrap().to_owned();
    String::from_utf8(output).unwrap().lines().map(line).collect()
}

#[test]
fn every_listener_keeps_to_the_range_of_ports() {
    let range = ["FI_TCP_PORT_LOW_RANGE=7000", "FI_TCP_PORT_HIGH_RANGE=7003"];
    let namespace = ["unshare", "-rn", "sh", "-c", "ip link set lo up && exec \"$@\"", "sh"];
    alone(&[&range[..], &namespace].concat(), || {
        let _fabrics = [(); 2].map(|()| open(&options()).unwrap());
        let mut listeners = listeners();
        listeners.sort();
        assert_eq!(listeners, [0, 1, 2, 3].map(|port| format!("127.0.0.1:700{port}")));
    });
}

#[test]
fn one_machine_listens_on_loopback_only() {
    let script = "ip link set lo up && ip link add near type veth peer name far && \
                  ip address add 10.9.8.7/24 dev near && ip link set near up && \
                  ip link set far up && exec \"$@\"";
    alone(&["-u", "FI_TCP_IFACE", "unshare", "-rn", "sh", "-c", script, "sh"], || {
        for (one_machine, device, ip) in [(true, "lo", "127.0.0.1:"), (false, "near", "10.9.8.7:")]
        {
            let fabric = open(&Options { one_machine, ..options() }).unwrap();
            assert_eq!(fabric.limits().device, device);
            let listeners = listeners();
            assert!(listeners.len() == 2 && listeners.iter().all(|at| at.starts_with(ip)));
        }
    });
}

fn refusal(options: &Options) -> String {
    let Err(Error::Unavailable(reason)) = open(options) else { panic!("not refused") };
    reason
}

#[test]
fn a_missing_device_is_named() {
    let reason = refusal(&Options { device: Some("nonesuch0".into()), ..options() });
    assert!(reason.contains("\"nonesuch0\"") && reason.contains("lo (active)"), "{reason}");
}

#[test]
fn a_missing_provider_is_named() {
    alone(&["FI_PROVIDER=nonesuch"], || {
        assert!(refusal(&options()).contains("FI_PROVIDER=\"nonesuch\""));
    });
}

#[test]
fn a_library_that_does_not_load_is_named_with_the_loaders_reason() {
    let libraries = [(Backend::Ofi, "libfabric.so.1"), (Backend::Verbs, "libibverbs.so.1")];
    let folder = tempfile::tempdir().unwrap();
    for (_, name) in libraries {
        fs::write(folder.path().join(name), "").unwrap();
    }
    alone(&[&format!("LD_LIBRARY_PATH={}", folder.path().display())], || {
        for (backend, name) in libraries {
            let reason = refusal(&Options { backend, ..options() });
            assert!(reason.contains(&format!("{name}: file too short")), "{reason}");
        }
    });
}

#[test]
fn the_survey_lists_loopback() {
    let found = survey().into_iter().find(|found| found.library.starts_with("libfabric ")).unwrap();
    assert!(found.devices.unwrap().iter().any(|device| device.name == "lo" && device.active));
}
