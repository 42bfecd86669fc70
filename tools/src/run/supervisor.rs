//! The parent of the ranks: starts jobs, and decides when and how they end.
//!
//! Whatever may block has a thread of its own and reports an [`Event`], so that a stalled reader
//! of the output never keeps a job from being ended.

use std::collections::HashMap;
use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::sync::Arc;
use std::sync::mpsc::{self, Sender};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rma_core::bootstrap::{self, BootstrapError, Exchange, Host, Program, Seat};
use rustix::process::{self, Pid, Resource, Rlimit, Signal, WaitOptions};
use rustix::thread::CpuSet;

use super::Options;
use super::guard::{self, Notice, Notices};
use super::output::{self, Output};
use super::rank::{self, Group};

/// The most ranks that one `rma run` keeps at a time.
const MAX_RANKS: usize = 4096;
/// The time between `SIGTERM` and `SIGKILL`.
const LAST_WORDS: Duration = Duration::from_secs(1);

enum Event {
    ChildrenChanged,
    Signal(Notice),
    GuardDied,
    OutputEnded(io::Result<()>),
    Abort(String, i32),
    Spawn(Vec<Program>, Vec<(String, String)>, Sender<Result<()>>),
}

struct Rank {
    /// As messages call it.
    name: String,
    rank: usize,
    exchange: Arc<Exchange>,
}

struct Supervisor {
    options: Options,
    events: Sender<Event>,
    running: HashMap<Pid, Rank>,
    jobs: usize,
    /// The threads that still have output to pass on.
    writers: usize,
    /// The exit status that the first failure earned.
    failure: Option<u8>,
    /// When to send the remaining ranks which signal.
    deadline: Option<(Instant, Signal)>,
    /// The signal by which the ranks were last told to end.
    told_to_end: Option<Signal>,
}

/// Runs `groups` as a job, and any jobs that it spawns. Returns the exit status.
pub fn supervise(options: Options, groups: &[Group], notices: Notices) -> Result<u8> {
    let (events, inbox) = mpsc::channel();
    let mut supervisor = Supervisor {
        options,
        events: events.clone(),
        running: HashMap::new(),
        jobs: 0,
        writers: 0,
        failure: None,
        deadline: None,
        told_to_end: None,
    };
    // A rank costs three descriptors here, and the engine wants some for each peer.
    let limit = process::getrlimit(Resource::Nofile);
    let _ = process::setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit });

    supervisor.in_background(|events| {
        notices.for_each(|notice| drop(events.send(Event::Signal(notice))));
        let _ = events.send(Event::GuardDied);
    })?;
    supervisor.in_background(|events| {
        while events.send(Event::ChildrenChanged).is_ok() {
            guard::await_child_signal();
        }
    })?;
    if let Err(error) = supervisor.start_job(groups, Vec::new()) {
        output::say(format_args!("{error:#}"));
        // The statuses that a shell gives.
        return Ok(match error.downcast_ref().map(io::Error::kind) {
            Some(io::ErrorKind::NotFound) => 127,
            Some(io::ErrorKind::PermissionDenied) => 126,
            _ => 1,
        });
    }
    while !supervisor.running.is_empty() || supervisor.writers > 0 {
        let left = |(time, _): (Instant, _)| time.saturating_duration_since(Instant::now());
        match inbox.recv_timeout(supervisor.deadline.map_or(Duration::MAX, left)) {
            Ok(event) => supervisor.handle(event),
            Err(_) => supervisor.escalate(),
        }
    }
    Ok(supervisor.failure.unwrap_or(0))
}

impl Supervisor {
    fn handle(&mut self, event: Event) {
        match event {
            Event::ChildrenChanged => self.reap(),
            Event::Signal(notice) => self.pass_on(notice),
            Event::GuardDied => self.abandon(Signal::KILL),
            Event::OutputEnded(result) => {
                self.writers -= 1;
                // A reader that has seen enough is the writing rank's affair, as in any pipeline.
                if let Some(error) = result.err().filter(|e| e.kind() != io::ErrorKind::BrokenPipe)
                {
                    self.fail(1, format!("cannot pass on the output: {error}"));
                }
            }
            Event::Abort(name, status) => {
                // Only the low byte gets through, which must not turn a failure into success.
                let code = (status as u8).max(u8::from(status != 0));
                self.fail(code, format!("{name} aborted the job with status {status}"));
                self.deadline = Some((Instant::now(), Signal::TERM));
            }
            Event::Spawn(programs, values, reply) => {
                let groups: Vec<_> = programs.into_iter().map(Group::from).collect();
                let _ = reply.send(self.start_job(&groups, values));
            }
        }
    }

    /// Starts all of a job's ranks, or leaves none running.
    fn start_job(&mut self, groups: &[Group], mut values: Vec<(String, String)>) -> Result<()> {
        let size = groups.iter().fold(0_usize, |sum, group| sum.saturating_add(group.ranks));
        let total = size.saturating_add(self.running.len());
        ensure!(total <= MAX_RANKS, "{total} ranks are too many: the limit is {MAX_RANKS}");
        ensure!(self.deadline.is_none(), "the job is ending");
        // A spawned job floats, since its parents hold the cores.
        let places = if self.jobs == 0 { self.options.bind.places(size)? } else { Vec::new() };
        // Tells programs built with MPICH that all ranks share a node.
        values.push(("PMI_process_mapping".to_owned(), format!("(vector,(0,1,{size}))")));
        values.push((bootstrap::ONE_MACHINE_KEY.to_owned(), "1".to_owned()));
        let exchange = Exchange::new(size, values);
        let job = format!("rma_{}_{}", std::process::id(), self.jobs);
        let programs = groups.iter().enumerate();
        let programs = programs.flat_map(|(index, group)| std::iter::repeat_n(index, group.ranks));
        let started = programs.enumerate().try_for_each(|(rank, program)| {
            let seat = Seat { exchange: exchange.clone(), job: job.clone(), rank, program };
            let group = &groups[program];
            let context = || format!("cannot start {}", group.command[0].display());
            self.start_rank(group, seat, places.get(rank).copied()).with_context(context)
        });
        self.jobs += 1;
        if started.is_err() {
            let stillborn = self.running.extract_if(|_, it| Arc::ptr_eq(&it.exchange, &exchange));
            stillborn.for_each(|(pid, _)| _ = process::kill_process(pid, Signal::KILL));
        }
        started
    }

    fn start_rank(&mut self, group: &Group, seat: Seat, cpus: Option<CpuSet>) -> io::Result<()> {
        let (rank, job) = (seat.rank, self.jobs);
        let (mut child, socket) = rank::start(group, &seat, job > 0, cpus, self.options.output)?;
        let (name, tag) = match job {
            0 => (format!("rank {rank}"), format!("[{rank}] ")),
            _ => (format!("rank {rank} of spawned job {job}"), format!("[{job}.{rank}] ")),
        };
        let exchange = seat.exchange.clone();
        self.running.insert(Pid::from_child(&child), Rank { name: name.clone(), rank, exchange });
        let tag = if self.options.output == Output::Tagged { tag } else { String::new() };
        if let (Some(stdout), Some(stderr)) = (child.stdout.take(), child.stderr.take()) {
            self.relay(stdout, io::stdout(), tag.clone())?;
            self.relay(stderr, io::stderr(), tag)?;
        }
        self.in_background(move |events| seat.serve(socket, &Requests { name, events }))
    }

    fn reap(&mut self) {
        while let Ok(Some((pid, status))) = process::wait(WaitOptions::NOHANG) {
            let Some(Rank { name, rank, exchange }) = self.running.remove(&pid) else { continue };
            // A child of the rank may hold its socket open.
            exchange.leave(rank);
            let status = ExitStatus::from_raw(status.as_raw());
            let code = guard::exit_code(status);
            let expected = [self.told_to_end, Some(Signal::PIPE)].map(|it| it.map(Signal::as_raw));
            if status.signal().is_some() && expected.contains(&status.signal()) {
                self.fail_quietly(code);
            } else if !status.success() {
                self.fail(code, format!("{name} (process {pid}) failed with {status}"));
            }
        }
        if self.running.is_empty() {
            // What the ranks left running would keep their output open.
            guard::kill_descendants();
        }
    }

    fn pass_on(&mut self, notice: Notice) {
        if !notice.from_keyboard {
            self.signal_ranks(notice.signal);
        }
        if notice.ends_job() {
            self.told_to_end = Some(notice.signal);
            self.deadline = Some(match self.deadline {
                Some((time, _)) => (time, Signal::KILL),
                None => (Instant::now() + self.options.grace, Signal::KILL),
            });
        }
    }

    fn fail(&mut self, code: u8, message: String) {
        self.report(message);
        self.fail_quietly(code);
    }

    /// Gives the other ranks time to notice a failure and say what it meant to them.
    fn fail_quietly(&mut self, code: u8) {
        self.failure.get_or_insert(code);
        self.deadline.get_or_insert((Instant::now() + self.options.grace, Signal::TERM));
    }

    fn escalate(&mut self) {
        let Some((_, signal)) = self.deadline.take() else { return };
        if self.running.is_empty() {
            // Only output is left. It is waited for, unless the user has asked for the end.
            if let Some(asked) = self.told_to_end.filter(|_| signal == Signal::KILL) {
                self.abandon(asked);
            }
            return;
        }
        if signal == Signal::TERM {
            self.report(format!("ending the ranks that still run ({})", self.running.len()));
        }
        self.told_to_end = Some(signal);
        self.signal_ranks(signal);
        self.deadline = Some((Instant::now() + LAST_WORDS, Signal::KILL));
    }

    fn abandon(&self, cause: Signal) -> ! {
        self.signal_ranks(Signal::KILL);
        guard::kill_descendants();
        std::process::exit(self.failure.map_or(128 + cause.as_raw(), i32::from))
    }

    /// Only this thread reaps, so each of these process ids is still a rank's.
    fn signal_ranks(&self, signal: Signal) {
        for &pid in self.running.keys() {
            let _ = process::kill_process(pid, signal);
        }
    }

    fn report(&mut self, message: String) {
        let _ = self.write_in_background(move || {
            output::say(message);
            Ok(())
        });
    }

    fn relay(
        &mut self,
        source: impl Read + AsFd + Send + 'static,
        sink: impl Write + Send + 'static,
        tag: String,
    ) -> io::Result<()> {
        self.write_in_background(move || output::relay(source, sink, &tag))
    }

    fn write_in_background(
        &mut self,
        write: impl FnOnce() -> io::Result<()> + Send + 'static,
    ) -> io::Result<()> {
        self.in_background(|events| drop(events.send(Event::OutputEnded(write()))))?;
        self.writers += 1;
        Ok(())
    }

    fn in_background(&self, work: impl FnOnce(Sender<Event>) + Send + 'static) -> io::Result<()> {
        let events = self.events.clone();
        thread::Builder::new().stack_size(256 << 10).spawn(|| work(events)).map(drop)
    }
}

/// Carries one rank's requests to the supervisor's thread.
struct Requests {
    name: String,
    events: Sender<Event>,
}

impl Host for Requests {
    fn spawn(
        &self,
        programs: Vec<Program>,
        values: Vec<(String, String)>,
    ) -> bootstrap::Result<()> {
        let (reply, answer) = mpsc::channel();
        let _ = self.events.send(Event::Spawn(programs, values, reply));
        let started = answer.recv().context("the job is ending").flatten();
        started.map_err(|error| BootstrapError::Spawn(format!("{error:#}")))
    }

    fn abort(&self, status: i32) {
        let _ = self.events.send(Event::Abort(self.name.clone(), status));
    }
}
