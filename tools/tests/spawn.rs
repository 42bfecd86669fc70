//! Spawning, connecting and accepting, with real processes.
//!
//! Each test starts jobs whose ranks run that same test again, in a role. `rma run` starts them,
//! unless `LAUNCHER` and `OTHER_LAUNCHER` give other commands, up to the number of ranks.

use std::env;
use std::io::{BufRead, BufReader, Read};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::Duration;

use rma_core::raw::{Assert, Hints, LockMode, Sink, Source, Target, Window};
use rma_core::{Connection, ErrorKind, Program, Reach, Result, Runtime, Settings, Team};
use rustix::net::{self, AddressFamily, SocketType};

/// Whether the jobs run on the hosts of `scripts/two-hosts`.
fn is_spread() -> bool {
    ["LAUNCHER", "OTHER_LAUNCHER"].iter().any(|name| env::var_os(name).is_some())
}

/// The values of `RMA_RANKS_PER_NODE` to try, so that one machine uses the network too.
fn paths() -> &'static [&'static str] {
    if is_spread() { &["auto"] } else { &["auto", "1"] }
}

/// This executable, running the present test in `role`. The test harness takes the further
/// arguments for filters that match nothing.
fn program(ranks: usize, role: &str, detail: &str) -> Program {
    let test = std::thread::current().name().unwrap().to_owned();
    let words = [test, format!("role={role}"), format!("detail={detail}")];
    let executable = env::current_exe().unwrap().into_string().unwrap();
    Program::new(executable, ranks).args(["--exact", "--nocapture", "--quiet"]).args(words)
}

fn argument(prefix: &str) -> Option<String> {
    env::args().find_map(|word| Some(word.strip_prefix(prefix)?.to_owned()))
}

/// If this process is a rank, plays its role, given the world and the detail, and returns true.
fn played(play: impl FnOnce(&str, &Team, &str) -> Result<()>) -> bool {
    let Some(role) = argument("role=") else { return false };
    let mut settings = Settings::load().unwrap();
    if role == "impatient" {
        settings.connect_timeout = Duration::from_millis(500);
    }
    let runtime = Runtime::start(settings, rma_core::bootstrap::detect().unwrap()).unwrap();
    play(&role, &runtime.world(), &argument("detail=").unwrap()).unwrap();
    runtime.finalize().unwrap();
    println!("said {role}");
    true
}

struct Job(Child, BufReader<ChildStdout>);

impl Job {
    fn start(launcher: &str, ranks_per_node: &str, program: Program) -> Self {
        let launcher = env::var(launcher).ok();
        let mut words = match &launcher {
            Some(launcher) => launcher.split(' ').collect(),
            None => vec![env!("CARGO_BIN_EXE_rma"), "run", "-n"],
        };
        let mut command = Command::new(words.remove(0));
        command.args(words).arg(program.ranks.to_string()).arg(program.command).args(program.args);
        command.env("RMA_RANKS_PER_NODE", ranks_per_node);
        let mut child = command.stdin(Stdio::null()).stdout(Stdio::piped()).spawn().unwrap();
        let output = BufReader::new(child.stdout.take().unwrap());
        Self(child, output)
    }

    fn port(&mut self) -> String {
        let mut lines = self.1.by_ref().lines().map(|line| line.unwrap());
        lines.find_map(|line| Some(line.split_once("port ")?.1.to_owned())).unwrap()
    }

    /// The roles that were played to the end, sorted.
    #[track_caller]
    fn finish(&mut self) -> String {
        let output = std::io::read_to_string(&mut self.1).unwrap();
        assert!(self.0.wait().unwrap().success(), "{output}");
        let said = output.lines().filter_map(|line| Some(line.split_once("said ")?.1));
        let mut roles: Vec<_> = said.collect();
        roles.sort_unstable();
        roles.join(" ")
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

fn publish_port(world: &Team) -> Result<rma_core::Port> {
    let port = world.open_port(if is_spread() { Reach::Network } else { Reach::Machine })?;
    if world.rank() == 0 {
        println!("port {}", port.name());
    }
    Ok(port)
}

/// Merges, checks this process's `rank`, has every rank write to and read from every other through
/// a window, and disconnects.
fn work_together(connection: Connection, high: bool, rank: usize) -> Result<()> {
    let team = connection.merge(high)?;
    let size = connection.local_size() + connection.remote_size();
    assert_eq!((team.rank(), team.size()), (rank, size));
    let window = Window::allocate(&team, 8 * size, 8, Hints::default())?;
    let own = 100 + rank as u64;
    window.fence(Assert::empty())?;
    for target in 0..size {
        let source = Source::bytes((&raw const own).cast(), 8);
        // SAFETY: `own` outlives the epoch.
        unsafe { window.put(source, Target::bytes(target, rank as _, 8)) }?;
    }
    window.fence(Assert::NO_SUCCEED)?;
    for target in 0..size {
        let mut seen = vec![0_u64; size];
        window.lock(target, LockMode::Shared, Assert::empty())?;
        let sink = Sink::bytes(seen.as_mut_ptr().cast(), 8 * size);
        // SAFETY: `seen` outlives the epoch.
        unsafe { window.get(sink, Target::bytes(target, 0, 8 * size)) }?;
        window.unlock(target)?;
        assert!(seen.into_iter().eq((100..).take(size)));
    }
    window.free().map_err(|(_, error)| error)?;
    connection.disconnect()
}

#[track_caller]
fn assert_refused(outcome: Result<Connection>, expected: &str) {
    let message = outcome.unwrap_err().to_string();
    assert!(message.contains(expected), "{message}");
}

#[test]
fn spawned_programs_find_their_parent() {
    let play = |role: &str, world: &Team, detail: &str| match (role, world.runtime().parent()) {
        ("parent", None) => {
            let programs = [program(2, "first", "a-b"), program(1, "second", "c=d")];
            work_together(world.spawn(&programs)?, true, 3 + world.rank())
        }
        (_, parent) => {
            let expected = [("first", "a-b"), ("first", "a-b"), ("second", "c=d")];
            assert_eq!((role, detail), expected[world.rank()]);
            work_together(parent.unwrap(), false, world.rank())
        }
    };
    if !played(play) {
        for path in paths() {
            let roles = Job::start("LAUNCHER", path, program(2, "parent", "")).finish();
            assert_eq!(roles, "first first parent parent second");
        }
    }
}

#[test]
fn a_spawned_job_spawns_in_turn() {
    let play = |role: &str, world: &Team, detail: &str| {
        let (detail, parent) = (detail.len(), world.runtime().parent());
        if detail < 2 {
            let child = program(1, role, &"x".repeat(detail + 1));
            work_together(world.spawn(&[child])?, false, 0)?;
        }
        assert_eq!(parent.is_some(), detail > 0);
        parent.map_or(Ok(()), |parent| work_together(parent, false, 1))
    };
    if !played(play) {
        assert_eq!(Job::start("LAUNCHER", "auto", program(1, "a", "")).finish(), "a a a");
    }
}

#[test]
fn a_failed_spawn_fails_at_every_rank_and_the_job_goes_on() {
    let play = |_: &str, world: &Team, _: &str| {
        assert_refused(world.spawn(&[]), "list of programs is empty");
        assert_refused(world.spawn(&[Program::new("true", 0)]), "at least one rank");
        let programs = [Program::new("sleep", 1).args(["600"]), Program::new("/no/such", 1)];
        assert_refused(world.spawn(&programs), "cannot start /no/such");
        assert_refused(world.spawn(&[Program::new("true", 2)]), "(true) has not called back");
        world.barrier()
    };
    if !played(play) {
        let roles = Job::start("LAUNCHER", "auto", program(2, "impatient", "")).finish();
        assert_eq!(roles, "impatient impatient");
        let alone = Runtime::init().unwrap();
        assert_refused(alone.world().spawn(&[Program::new("true", 1)]), "rma run -n 1");
    }
}

#[test]
fn separate_jobs_connect_one_after_another() {
    let play = |role: &str, world: &Team, name: &str| {
        if role == "late" {
            assert_refused(world.connect(name), "its job has ended");
            return Ok(());
        } else if role == "client" {
            // Reversed, so that the first contact is not between the two ranks 0 of the jobs.
            let team = world.split(Some(0), -(world.rank() as i64))?.unwrap();
            let name = if team.rank() == 0 { name } else { "ignored" };
            return work_together(team.connect(name)?, true, 2 + team.rank());
        }
        let port = publish_port(world)?;
        (0..2).try_for_each(|_| work_together(port.accept()?, true, world.rank()))
    };
    if !played(play) {
        for path in paths() {
            let mut server = Job::start("LAUNCHER", path, program(2, "server", ""));
            let name = server.port();
            for (ranks, roles) in [(3, "client client client"), (1, "client")] {
                let mut client =
                    Job::start("OTHER_LAUNCHER", path, program(ranks, "client", &name));
                assert_eq!(client.finish(), roles);
            }
            assert_eq!(server.finish(), "server server");
            // Elsewhere, another program might have the port's number by now.
            if is_spread() {
                let mut late = Job::start("OTHER_LAUNCHER", path, program(2, "late", &name));
                assert_eq!(late.finish(), "late late");
            }
        }
    }
}

#[test]
fn a_server_keeps_nothing_of_clients_that_have_ended() {
    const CLIENTS: usize = 8;
    let play = |role: &str, world: &Team, name: &str| {
        if role == "client" {
            return work_together(world.connect(name)?, true, 1);
        }
        let (port, mut held) = (publish_port(world)?, Vec::new());
        for _ in 0..CLIENTS {
            work_together(port.accept()?, false, 0)?;
            let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
            held.push(maps.matches("memfd:rma").count());
        }
        // A client takes three mappings. The kernel may join two that happen to be adjacent.
        assert!(held[CLIENTS - 1] < held[0] + 3, "{held:?}");
        Ok(())
    };
    if !played(play) {
        let mut server = Job::start("LAUNCHER", "auto", program(1, "server", ""));
        let name = server.port();
        for _ in 0..CLIENTS {
            Job::start("LAUNCHER", "auto", program(1, "client", &name)).finish();
        }
        assert_eq!(server.finish(), "server");
    }
}

#[test]
fn a_bad_port_fails_at_every_rank_and_the_job_goes_on() {
    let play = |_: &str, world: &Team, _: &str| {
        let port = world.open_port(Reach::Machine)?;
        let (place, secrets) = port.name().rsplit_once('/').unwrap();
        for name in ["", "nonsense", place, &port.name()[1..], &format!("{}0", port.name())] {
            assert_refused(world.connect(name), "is not the name of a port");
        }
        let (password, countersign) = secrets.split_at(secrets.len() / 2);
        for wrong in [password.repeat(2), countersign.repeat(2)] {
            assert_refused(world.connect(&format!("{place}/{wrong}")), "stale or mistyped");
        }
        // As a closed port, but its number cannot pass to another program meanwhile.
        let closed = net::socket(AddressFamily::INET, SocketType::STREAM, None).unwrap();
        net::bind(&closed, &"127.0.0.1:0".parse::<std::net::SocketAddr>().unwrap()).unwrap();
        let closed_at = std::net::SocketAddr::try_from(net::getsockname(&closed).unwrap()).unwrap();
        assert_refused(world.connect(&format!("rma://{closed_at}/{secrets}")), "port is closed");
        assert_refused(world.connect(port.name()), "has not accepted in 500ms");
        // Those who gave up are passed over.
        let error = port.accept_within(Duration::from_millis(10)).unwrap_err();
        assert!(error.to_string().contains("no team has connected"), "{error}");
        assert_eq!(matches!(error.kind(), ErrorKind::Port(_)), world.rank() == 0);
        world.barrier()
    };
    if !played(play) {
        let roles = Job::start("LAUNCHER", "1", program(2, "impatient", "")).finish();
        assert_eq!(roles, "impatient impatient");
    }
}

#[test]
fn jobs_whose_settings_differ_are_both_told() {
    let play = |role: &str, world: &Team, name: &str| {
        let met =
            if role == "client" { world.connect(name) } else { publish_port(world)?.accept() };
        assert_refused(met, "ranks_per_node = auto and rank 2 has ranks_per_node = 8");
        world.barrier()
    };
    if !played(play) {
        let mut server = Job::start("LAUNCHER", "auto", program(2, "server", ""));
        let mut client = Job::start("OTHER_LAUNCHER", "8", program(2, "client", &server.port()));
        assert_eq!([client.finish(), server.finish()], ["client client", "server server"]);
    }
}
