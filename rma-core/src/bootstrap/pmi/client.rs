//! A rank's end of PMI.

use std::net::TcpStream;
use std::os::fd::{FromRawFd, OwnedFd, RawFd};
use std::str::FromStr;

use super::wire::{Connection, Message, spawn_request};
use crate::bootstrap::{
    Bootstrap, BootstrapError, ONE_MACHINE_KEY, PARENT_KEY, Program, Result, missing, qualify,
};

/// MPICH's and Slurm's launchers read requests into a buffer of this size.
const MAX_REQUEST: usize = 1024;
/// Room in a request for the command, the key and the field names.
const REQUEST_OVERHEAD: usize = 128;
/// Ends each piece of a value. A value is sent in hexadecimal, in as many pieces as it takes.
const MORE: char = '+';
const LAST: char = '.';

pub(in crate::bootstrap) struct Client {
    connection: Connection,
    rank: usize,
    size: usize,
    store: String,
    /// How many bytes fit in one piece.
    piece_size: usize,
    spawned: bool,
}

impl Client {
    pub fn from_environment() -> Result<Self> {
        let spawned = variable("PMI_SPAWNED").is_ok_and(|flag: u8| flag != 0);
        if std::env::var_os("PMI_FD").is_some() {
            let (rank, size) = (variable("PMI_RANK")?, variable("PMI_SIZE")?);
            return Self::new(Connection::new(inherit(variable("PMI_FD")?)?), rank, size, spawned);
        }
        let address: String = variable("PMI_PORT")?;
        let stream = TcpStream::connect(&address).map_err(|error| {
            let problem = format!("cannot reach the launcher at PMI_PORT={address}: {error}");
            BootstrapError::Unusable(problem)
        })?;
        let mut connection = Connection::new(stream);
        connection.send(&format!("cmd=initack pmiid={}", variable::<usize>("PMI_ID")?))?;
        expect(&mut connection, "initack")?;
        let size = expect(&mut connection, "set")?.field("size")?;
        let rank = expect(&mut connection, "set")?.field("rank")?;
        expect(&mut connection, "set")?; // The debug level.
        Self::new(connection, rank, size, spawned)
    }

    pub(super) fn new(
        connection: Connection,
        rank: usize,
        size: usize,
        spawned: bool,
    ) -> Result<Self> {
        if rank >= size {
            let problem = format!("the launcher made this process rank {rank} of {size}");
            return Err(BootstrapError::Unusable(problem));
        }
        let mut client =
            Self { connection, rank, size, store: String::new(), piece_size: 0, spawned };
        client.call("init pmi_version=1 pmi_subversion=1", "response_to_init")?;
        let longest: usize = client.call("get_maxes", "maxes")?.field("vallen_max")?;
        client.store = client.call("get_my_kvsname", "my_kvsname")?.field("kvsname")?;
        let room = MAX_REQUEST.saturating_sub(REQUEST_OVERHEAD + client.store.len());
        // The launcher's maximum counts a terminating NUL, and the piece has its end mark.
        client.piece_size = room.min(longest).saturating_sub(2) / 2;
        if client.piece_size == 0 {
            let problem = format!("the launcher's values of {longest} bytes are too short");
            return Err(BootstrapError::Unusable(problem));
        }
        Ok(client)
    }

    fn ask(&mut self, request: &str, reply: &str) -> Result<Message> {
        self.connection.send(&format!("cmd={request}"))?;
        expect(&mut self.connection, reply)
    }

    fn call(&mut self, request: &str, reply: &str) -> Result<Message> {
        let message = self.ask(request, reply)?;
        let Some(refusal) = message.refusal() else { return Ok(message) };
        let command = request.split(' ').next().unwrap_or_default();
        Err(BootstrapError::Launcher(format!("the launcher refused PMI's {command}: {refusal}")))
    }

    fn lookup(&mut self, key: &str) -> Result<Option<String>> {
        let reply = self.ask(&format!("get kvsname={} key={key}", self.store), "get_result")?;
        reply.refusal().is_none().then(|| reply.field("value")).transpose()
    }
}

impl Bootstrap for Client {
    fn rank(&self) -> usize {
        self.rank
    }

    fn size(&self) -> usize {
        self.size
    }

    fn put(&mut self, key: &str, value: &[u8]) -> Result<()> {
        let key = qualify(self.rank, key)?;
        let mut rest = value;
        for index in 0.. {
            let piece;
            (piece, rest) = rest.split_at(rest.len().min(self.piece_size));
            let (piece, mark) = (hex::encode(piece), if rest.is_empty() { LAST } else { MORE });
            let request =
                format!("put kvsname={} key={key}-{index} value={piece}{mark}", self.store);
            self.call(&request, "put_result")?;
            if rest.is_empty() {
                break;
            }
        }
        Ok(())
    }

    fn fence(&mut self) -> Result<()> {
        self.call("barrier_in", "barrier_out").map(drop)
    }

    fn get(&mut self, rank: usize, key: &str) -> Result<Vec<u8>> {
        let qualified = qualify(rank, key)?;
        let mut value = Vec::new();
        for index in 0_u64.. {
            let piece = self.lookup(&format!("{qualified}-{index}"))?;
            let mut piece = piece.ok_or_else(|| missing(rank, key))?;
            match (piece.pop(), hex::decode(&piece)) {
                (Some(MORE), Ok(bytes)) if !bytes.is_empty() => value.extend(bytes),
                (Some(LAST), Ok(bytes)) => return Ok([value, bytes].concat()),
                _ => break,
            }
        }
        Err(BootstrapError::Launcher(format!("the launcher garbled {key:?} of rank {rank}")))
    }

    fn finalize(&mut self) -> Result<()> {
        self.call("finalize", "finalize_ack").map(drop)
    }

    fn spawn(&mut self, programs: &[Program], port: &str) -> Result<()> {
        let request = |index| spawn_request(programs, index, (PARENT_KEY, port));
        for request in (0..programs.len()).map(request).collect::<Result<Vec<_>>>()? {
            self.connection.send(&request)?;
        }
        let refusal = expect(&mut self.connection, "spawn_result")?.refusal();
        refusal.map_or(Ok(()), |refusal| Err(BootstrapError::Spawn(refusal)))
    }

    fn spawns_here(&mut self) -> Result<bool> {
        Ok(self.lookup(ONE_MACHINE_KEY)?.is_some())
    }

    fn parent_port(&mut self) -> Result<Option<String>> {
        if self.spawned { self.lookup(PARENT_KEY) } else { Ok(None) }
    }
}

fn expect(connection: &mut Connection, command: &str) -> Result<Message> {
    let line = connection.receive()?;
    let message = Message::parse(&line);
    if message.find("cmd") != Some(command) {
        let problem = format!("the launcher sent `{line:.80}` instead of PMI's {command}");
        return Err(BootstrapError::Launcher(problem));
    }
    Ok(message)
}

fn variable<T: FromStr>(name: &str) -> Result<T> {
    let text = std::env::var(name).unwrap_or_default();
    text.parse().map_err(|_| {
        BootstrapError::Unusable(format!("the launcher offers PMI, but {name} is {text:?}"))
    })
}

/// Takes over the launcher's socket, and keeps it from programs that this one executes.
fn inherit(number: RawFd) -> Result<OwnedFd> {
    // SAFETY: these calls take any number, and `stat` is plain data that fstat fills.
    let inherited = unsafe {
        let mut stat: libc::stat = std::mem::zeroed();
        libc::fstat(number, &mut stat) == 0
            && stat.st_mode & libc::S_IFMT == libc::S_IFSOCK
            // One that is closed on exec was opened or claimed by other code in this process.
            && libc::fcntl(number, libc::F_GETFD) == 0
            && libc::fcntl(number, libc::F_SETFD, libc::FD_CLOEXEC) == 0
    };
    if !inherited {
        return Err(BootstrapError::Unusable(format!(
            "PMI_FD={number} is not the launcher's socket: a wrapper closed it, or this process \
             is the child of a rank; unset the PMI_* variables to run as a job of one rank"
        )));
    }
    // SAFETY: the descriptor is open, the launcher left it for the PMI client, and the flag just
    // set keeps it from being taken twice.
    Ok(unsafe { OwnedFd::from_raw_fd(number) })
}
