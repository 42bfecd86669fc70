//! PMI's framing: a line of `key=value` words, or for a spawn one such pair on each line.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::os::fd::OwnedFd;
use std::str::FromStr;

use rustix::io::retry_on_intr;
use rustix::net::{SendFlags, send};

use crate::bootstrap::{BootstrapError, Program, Result};

/// The longest line accepted: that of the longest argument Linux passes to a program.
const MAX_LINE: u64 = (128 << 10) + 32;
const MAX_SPAWN_LINES: usize = 1 << 16;
pub(super) const SPAWN_START: &str = "mcmd=spawn";
const SPAWN_END: &str = "endcmd";

pub(super) struct Connection(BufReader<File>);

impl Connection {
    pub fn new(socket: impl Into<OwnedFd>) -> Self {
        Self(BufReader::new(File::from(socket.into())))
    }

    /// Sends `text` and a newline in one call, since some launchers take each read for a line.
    pub fn send(&mut self, text: &str) -> Result<()> {
        let line = format!("{text}\n");
        let mut rest = line.as_bytes();
        while !rest.is_empty() {
            let sent = retry_on_intr(|| send(self.0.get_ref(), rest, SendFlags::NOSIGNAL));
            rest = &rest[sent.map_err(|error| broken(error.into()))?..];
        }
        Ok(())
    }

    pub fn receive(&mut self) -> Result<String> {
        let mut line = String::new();
        let mut limited = self.0.by_ref().take(MAX_LINE);
        limited.read_line(&mut line).map_err(broken)?;
        match line.pop() {
            Some('\n') => Ok(line),
            _ if limited.limit() == 0 => Err(broken(io::Error::other("a line is too long"))),
            _ => Err(broken(io::ErrorKind::UnexpectedEof.into())),
        }
    }

    /// Receives what follows [`SPAWN_START`].
    pub fn receive_spawn(&mut self) -> Result<Message> {
        let mut lines = Vec::new();
        while lines.len() < MAX_SPAWN_LINES {
            match self.receive()? {
                line if line == SPAWN_END => return Ok(Message::from_pairs(&lines)),
                line => lines.push(line),
            }
        }
        Err(broken(io::Error::other("a spawn request is too long")))
    }
}

fn broken(error: io::Error) -> BootstrapError {
    BootstrapError::Launcher(format!("the PMI connection to the launcher failed: {error}"))
}

#[derive(Debug)]
pub(super) struct Message(HashMap<String, String>);

impl Message {
    pub fn parse(line: &str) -> Self {
        Self::from_pairs(line.split(' '))
    }

    fn from_pairs(pairs: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        let split = |pair: &str| pair.split_once('=').map(|(k, v)| (k.to_owned(), v.to_owned()));
        Self(pairs.into_iter().filter_map(|pair| split(pair.as_ref())).collect())
    }

    pub fn find(&self, key: &str) -> Option<&str> {
        self.0.get(key).map(String::as_str)
    }

    pub fn field<T: FromStr>(&self, key: &str) -> Result<T> {
        let value = self.find(key).and_then(|value| value.parse().ok());
        value.ok_or_else(|| {
            let command = self.find("cmd").unwrap_or_default();
            BootstrapError::Launcher(format!("the PMI message {command:.40?} has no valid {key}"))
        })
    }

    /// What the sender says went wrong, if anything did.
    pub fn refusal(&self) -> Option<String> {
        let code = self.find("rc").filter(|&code| code != "0")?;
        Some(match self.find("msg") {
            Some(text) => unescape(text),
            None => format!("code {code}"),
        })
    }

    /// The numbered pairs `{list}_key_N` and `{list}_val_N` of a spawn request.
    pub fn pairs(&self, list: &str) -> Result<Vec<(String, String)>> {
        let pair = |index| {
            let part = |part| self.field(&format!("{list}_{part}_{index}"));
            Ok((part("key")?, part("val")?))
        };
        (0..self.field::<usize>(&format!("{list}_num"))?).map(pair).collect()
    }

    /// The inverse of [`spawn_request`].
    pub fn program(&self) -> Result<Program> {
        let args = (1..=self.field::<usize>("argcnt")?).map(|n| self.field(&format!("arg{n}")));
        let directory = self.pairs("info")?.into_iter().find(|pair| pair.0 == "wdir");
        Ok(Program {
            command: self.field("execname")?,
            args: args.collect::<Result<_>>()?,
            ranks: self.field("nprocs")?,
            directory: directory.map(|pair| pair.1.into()),
        })
    }
}

/// Asks for program `index` of a new job, whose store starts out with one key and value.
pub(super) fn spawn_request(
    programs: &[Program],
    index: usize,
    (key, value): (&str, &str),
) -> Result<String> {
    let Program { command, args, ranks, directory } = &programs[index];
    let mut lines = vec![
        SPAWN_START.to_owned(),
        format!("nprocs={ranks}"),
        format!("execname={command}"),
        format!("totspawns={}", programs.len()),
        format!("spawnssofar={}", index + 1),
    ];
    lines.extend(args.iter().zip(1..).map(|(arg, n)| format!("arg{n}={arg}")));
    lines.extend([
        format!("argcnt={}", args.len()),
        "preput_num=1".to_owned(),
        format!("preput_key_0={key}"),
        format!("preput_val_0={value}"),
        format!("info_num={}", directory.iter().len()),
    ]);
    if let Some(directory) = directory {
        lines.push("info_key_0=wdir".to_owned());
        lines.push(format!("info_val_0={}", directory.display()));
    }
    if let Some(line) = lines.iter().find(|line| line.contains(['\n', '\0'])) {
        let problem = format!("PMI cannot carry a line break or NUL, as in {line:?}");
        return Err(BootstrapError::Spawn(problem));
    }
    lines.push(SPAWN_END.to_owned());
    Ok(lines.join("\n"))
}

/// Makes one word of a `msg`.
pub(super) fn escape(text: &str) -> String {
    text.replace('%', "%25").replace([' ', '\n'], "%20")
}

fn unescape(word: &str) -> String {
    word.replace("%20", " ").replace("%25", "%")
}
