//! The TCP connection between the ranks 0 of two teams.
//!
//! The caller shows the password and the port replies with the countersign at once. When the port's
//! team accepts, each side tells its size. From then on they swap frames, the accepting side first.

use std::io::{self, ErrorKind, Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use super::name::{Name, Secret};
use super::port_error;
use crate::directory::OTHER_VERSION;
use crate::error::{Error, Result};

/// How long a caller may take to show the password.
const PASSWORD_TIME: Duration = Duration::from_secs(5);
/// How long an open port may take to reply, which it does without its team.
const REPLY_TIME: Duration = Duration::from_secs(20);

/// Which end of the port a team was at.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Side {
    Accepting,
    Connecting,
}

pub(super) struct Line {
    stream: TcpStream,
    side: Side,
    /// The size of the team at the other end.
    pub remote_size: usize,
}

impl Line {
    /// Calls a port for a team of `size`, and waits until its team accepts.
    pub fn call(name: &Name, size: usize, timeout: Duration) -> Result<Self> {
        let failed = |why: String| port_error(format!("cannot connect to {}: {why}", name.place()));
        let reply_time = timeout.min(REPLY_TIME);
        let mut stream = dial(name, reply_time).map_err(|error| {
            failed(match error.kind() {
                ErrorKind::ConnectionRefused => "the port is closed, its job has ended, or it was \
                                                 opened for another machine alone"
                    .to_owned(),
                _ => error.to_string(),
            })
        })?;
        match stream.write_all(&name.password).and_then(|()| read(&mut stream)) {
            Ok(reply) if reply == name.countersign => Ok(()),
            Err(error) if error.kind() == ErrorKind::WouldBlock => Err(format!(
                "what listens there has not replied in {reply_time:?}: its process is stopped or \
                 overloaded, or it is another program"
            )),
            _ => Err("what listens there is not this port: its name is stale or mistyped".into()),
        }
        .map_err(failed)?;
        Self::introduce(stream, Side::Connecting, size, timeout).map_err(|error| {
            failed(match error.kind() {
                ErrorKind::WouldBlock => format!(
                    "the port is open, but its team has not accepted in {timeout:?} (see \
                     RMA_CONNECT_TIMEOUT)"
                ),
                _ => "the port was closed before its team accepted".to_owned(),
            })
        })
    }

    /// Lets in a caller that knows the password.
    pub fn admit(mut stream: TcpStream, name: &Name) -> Option<TcpStream> {
        limit(&stream, PASSWORD_TIME).ok()?;
        let shown: Secret = read(&mut stream).ok()?;
        // Takes the same time wherever they differ.
        let difference = shown.iter().zip(name.password).fold(0, |all, (a, b)| all | (a ^ b));
        (difference == 0 && stream.write_all(&name.countersign).is_ok()).then_some(stream)
    }

    /// Tells the other end the `size` of this team, and hears that of theirs.
    pub fn introduce(
        stream: TcpStream,
        side: Side,
        size: usize,
        timeout: Duration,
    ) -> io::Result<Self> {
        limit(&stream, timeout)?;
        let (mut line, mut theirs) = (Self { stream, side, remote_size: 0 }, [0; 4]);
        line.swap_frames(&(size as u32).to_le_bytes(), &mut theirs)?;
        Ok(Self { remote_size: u32::from_le_bytes(theirs) as usize, ..line })
    }

    /// Sends `ours` and receives `theirs`.
    pub fn swap(&mut self, ours: &[u8], theirs: &mut [u8]) -> Result<()> {
        self.swap_frames(ours, theirs).map_err(|cause| Error::system("meet the other team", cause))
    }

    fn swap_frames(&mut self, ours: &[u8], theirs: &mut [u8]) -> io::Result<()> {
        let frame = [&(ours.len() as u64).to_le_bytes(), ours].concat();
        if self.side == Side::Accepting {
            self.stream.write_all(&frame)?;
        }
        if u64::from_le_bytes(read(&mut self.stream)?) != theirs.len() as u64 {
            return Err(io::Error::other(OTHER_VERSION));
        }
        self.stream.read_exact(theirs)?;
        if self.side == Side::Connecting {
            self.stream.write_all(&frame)?;
        }
        Ok(())
    }
}

fn dial(name: &Name, timeout: Duration) -> io::Result<TcpStream> {
    let mut failure = io::Error::other("the host has no address");
    for address in name.addresses()? {
        match TcpStream::connect_timeout(&address, timeout) {
            Ok(stream) => return limit(&stream, timeout).map(|()| stream),
            Err(error) => failure = error,
        }
    }
    Err(failure)
}

fn limit(stream: &TcpStream, timeout: Duration) -> io::Result<()> {
    stream.set_nodelay(true)?;
    stream.set_read_timeout(Some(timeout))?;
    stream.set_write_timeout(Some(timeout))
}

fn read<const N: usize>(stream: &mut TcpStream) -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    stream.read_exact(&mut bytes).map_err(|error| match error.kind() {
        ErrorKind::UnexpectedEof => io::Error::other("it has hung up"),
        _ => error,
    })?;
    Ok(bytes)
}
