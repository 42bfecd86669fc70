//! The name of a port: where it listens, and the secrets by which both sides know each other.

use std::fmt::{self, Display};
use std::io;
use std::net::{Ipv4Addr, SocketAddr, ToSocketAddrs};
use std::str::FromStr;

use super::port_error;
use crate::error::{Error, Result};

const SCHEME: &str = "rma://";

pub(super) type Secret = [u8; 12];

/// Written `rma://HOST:PORT/SECRETS`, which needs no quotes in a shell.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Name {
    /// A host name, or an IP address without brackets.
    pub host: String,
    pub number: u16,
    /// What a caller shows.
    pub password: Secret,
    /// What the port replies, so that a caller never tells its cards to whoever has the number now.
    pub countersign: Secret,
}

impl Name {
    pub fn new(host: String, number: u16) -> Self {
        Self { host, number, password: rma_shm::random(), countersign: rma_shm::random() }
    }

    /// The name without its secrets, for messages.
    pub fn place(&self) -> String {
        format!("{SCHEME}{}:{}", self.host, self.number)
    }

    pub fn addresses(&self) -> io::Result<Vec<SocketAddr>> {
        match (&*self.host, self.number).to_socket_addrs() {
            // Not every machine can resolve its own name.
            Err(_) if self.host == host_name() => {
                Ok(vec![(Ipv4Addr::LOCALHOST, self.number).into()])
            }
            resolved => resolved.map(Iterator::collect),
        }
    }

    fn parse(text: &str) -> Option<Self> {
        let (place, secrets) = text.strip_prefix(SCHEME)?.split_once('/')?;
        let (host, number) = place.rsplit_once(':')?;
        let allowed = |c: char| c.is_ascii_alphanumeric() || ".-_:".contains(c);
        if !(1..=255).contains(&host.len()) || !host.chars().all(allowed) {
            return None;
        }
        let mut both = [Secret::default(); 2];
        hex::decode_to_slice(secrets, both.as_flattened_mut()).ok()?;
        let number = number.parse().ok().filter(|&number| number > 0)?;
        Some(Self { host: host.to_owned(), number, password: both[0], countersign: both[1] })
    }
}

pub(super) fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}

impl Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}/{}", self.place(), hex::encode([self.password, self.countersign].concat()))
    }
}

impl FromStr for Name {
    type Err = Error;

    /// Ignores the space around a name that was read from a file or pasted.
    fn from_str(text: &str) -> Result<Self> {
        Self::parse(text.trim()).ok_or_else(|| {
            let (start, digits) = (format!("{text:.100}"), 4 * size_of::<Secret>());
            port_error(format!(
                "{start:?} is not the name of a port: expected {SCHEME}HOST:NUMBER/ and {digits} \
                 hexadecimal digits"
            ))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_read_back_whole_or_not_at_all() {
        for host in ["node-7.cluster", "10.0.0.1", "fd00::1"] {
            let name = Name::new(host.to_owned(), 40_000);
            let text = name.to_string();
            assert_eq!(format!(" {text}\r\n").parse::<Name>().unwrap(), name);
            assert!((0..text.len()).all(|end| text[..end].parse::<Name>().is_err()));
            for (sound, bad) in [("40000", "0"), ("40000", "70000"), (host, ""), (host, "é b")] {
                assert!(text.replacen(sound, bad, 1).parse::<Name>().is_err(), "{bad}");
            }
        }
    }
}
