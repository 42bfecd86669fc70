use std::io::Write;
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::sync::mpsc;
use std::thread;

use super::wire::{Connection, spawn_request};
use super::{Client, Host, Seat};
use crate::bootstrap::{Bootstrap, BootstrapError, Exchange, Program, Result, in_process};

type Spawned = (Vec<Program>, Vec<(String, String)>);

impl Host for mpsc::Sender<Spawned> {
    fn spawn(&self, programs: Vec<Program>, values: Vec<(String, String)>) -> Result<()> {
        let sent = self.send((programs, values));
        sent.map_err(|_| BootstrapError::Spawn("100% of my_slots are taken".to_owned()))
    }

    fn abort(&self, _status: i32) {}
}

fn served(size: usize, host: &mpsc::Sender<Spawned>) -> Vec<Box<dyn Bootstrap>> {
    let exchange = Exchange::new(size, []);
    let connect = |rank| {
        let (ours, theirs) = UnixStream::pair().unwrap();
        let seat = Seat { exchange: exchange.clone(), job: "job".to_owned(), rank, program: 0 };
        let host = host.clone();
        thread::spawn(move || seat.serve(theirs, &host));
        Box::new(Client::new(Connection::new(ours), rank, size, false).unwrap()) as _
    };
    (0..size).map(connect).collect()
}

fn each_kind(size: usize) -> [Vec<Box<dyn Bootstrap>>; 2] {
    [in_process(size), served(size, &mpsc::channel().0)]
}

#[test]
fn values_of_any_length_reach_every_rank() {
    const LENGTHS: [usize; 7] = [0, 1, 444, 445, 446, 890, 20_000];
    let value = |rank: usize, len| (0..len).map(|at| (at + rank) as u8).collect::<Vec<_>>();
    let run = |mut bootstrap: Box<dyn Bootstrap>| {
        for len in LENGTHS {
            bootstrap.put(&len.to_string(), &value(bootstrap.rank(), len)).unwrap();
            bootstrap.fence().unwrap();
            for rank in 0..bootstrap.size() {
                assert_eq!(bootstrap.get(rank, &len.to_string()).unwrap(), value(rank, len));
            }
        }
        std::assert_matches!(bootstrap.get(0, "absent"), Err(BootstrapError::Missing { .. }));
        std::assert_matches!(bootstrap.put("a b", b""), Err(BootstrapError::Key(_)));
        bootstrap.finalize().unwrap();
    };
    thread::scope(|scope| {
        for bootstrap in each_kind(3).into_iter().flatten() {
            scope.spawn(move || run(bootstrap));
        }
    });
}

#[test]
fn a_fence_names_the_rank_that_will_never_come() {
    for mut job in each_kind(2) {
        drop(job.pop());
        for _ in 0..2 {
            let message = job[0].fence().unwrap_err().to_string();
            assert!(message.contains("rank 1 ended"), "{message}");
        }
    }
}

#[test]
fn spawn_requests_and_refusals_arrive_intact() {
    let (host, spawned) = mpsc::channel();
    let mut client = served(1, &host).remove(0);
    let programs = [
        Program::new("a b", 2).args(["", " x=y z ", "endcmd", "$(é)"]),
        Program { directory: Some("/some where".into()), ..Program::new("c", 1) },
    ];
    client.spawn(&programs, "port").unwrap();
    let values = vec![("rma-parent".to_owned(), "port".to_owned())];
    assert_eq!(spawned.recv().unwrap(), (programs.to_vec(), values));

    let smuggler = [Program::new("a", 1).args(["x\nexecname=b"])];
    std::assert_matches!(client.spawn(&smuggler, "port"), Err(BootstrapError::Spawn(_)));
    drop(spawned);
    let message = client.spawn(&programs, "port").unwrap_err().to_string();
    assert_eq!(message, "cannot spawn: 100% of my_slots are taken");
}

const REPLIES: &str = "cmd=response_to_init pmi_version=1 pmi_subversion=1 rc=0
cmd=maxes kvsname_max=256 keylen_max=64 vallen_max=1024
cmd=my_kvsname kvsname=job
cmd=put_result rc=0 msg=success
cmd=barrier_out
cmd=get_result rc=0 value=0102+
cmd=get_result rc=0 value=03.
cmd=spawn_result rc=0
cmd=finalize_ack
";

/// Runs `listener` on a socket that delivers `bytes` and then ends.
fn replay<T>(bytes: &[u8], listener: impl FnOnce(UnixStream) -> T) -> T {
    let (ours, mut theirs) = UnixStream::pair().unwrap();
    theirs.write_all(bytes).unwrap();
    theirs.shutdown(Shutdown::Write).unwrap();
    listener(ours)
}

fn whole_session(socket: UnixStream) -> Result<Vec<u8>> {
    let mut client = Client::new(Connection::new(socket), 0, 1, false)?;
    client.put("key", &[1, 2, 3])?;
    client.fence()?;
    let value = client.get(0, "key")?;
    client.spawn(&[Program::new("child", 1)], "port")?;
    client.finalize().map(|()| value)
}

fn mangle(sound: &str, random: &mut fastrand::Rng) -> Vec<u8> {
    let splinters = ["", "\n", " ", "=", "0", "-1", "é", "+", "\0", "18446744073709551615"];
    let mut bytes = sound.as_bytes().to_vec();
    for _ in 0..random.usize(1..4) {
        let start = random.usize(..bytes.len());
        let end = bytes.len().min(start + random.usize(..6));
        bytes.splice(start..end, random.choice(splinters).unwrap().bytes());
    }
    bytes
}

#[test]
fn mangled_replies_never_panic_or_hang_the_client() {
    assert_eq!(replay(REPLIES.as_bytes(), whole_session).unwrap(), [1, 2, 3]);
    for end in 0..REPLIES.len() {
        assert!(replay(&REPLIES.as_bytes()[..end], whole_session).is_err());
    }
    let mut random = fastrand::Rng::with_seed(2);
    let sessions = (0..4000).map(|_| replay(&mangle(REPLIES, &mut random), whole_session));
    assert!(sessions.filter(Result::is_err).count() > 2000);
}

#[test]
fn mangled_requests_never_panic_or_hang_the_server() {
    let spawn = spawn_request(&[Program::new("a", 1).args(["b"])], 0, ("key", "value")).unwrap();
    let requests = format!("cmd=put key=a value=b\ncmd=barrier_in\ncmd=get key=a\n{spawn}\n");
    let (host, spawned) = mpsc::channel();
    let mut random = fastrand::Rng::with_seed(3);
    for _ in 0..4000 {
        let exchange = Exchange::new(1, []);
        let seat = Seat { exchange, job: "job".to_owned(), rank: 0, program: 0 };
        replay(&mangle(&requests, &mut random), |socket| seat.serve(socket, &host));
    }
    assert!((1..4000).contains(&spawned.try_iter().count()));
}

#[test]
fn an_endless_reply_is_cut_off() {
    let (ours, mut theirs) = UnixStream::pair().unwrap();
    thread::spawn(move || while theirs.write_all(&[b'x'; 4096]).is_ok() {});
    let message = whole_session(ours).unwrap_err().to_string();
    assert!(message.contains("too long"), "{message}");
}
