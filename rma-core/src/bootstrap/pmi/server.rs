//! The launcher's end of PMI.

use std::os::unix::net::UnixStream;
use std::sync::Arc;

use super::wire::{Connection, Message, SPAWN_START, escape};
use crate::bootstrap::{BootstrapError, Exchange, Program, Result};

/// What only the owner of the processes can do for a rank.
pub trait Host {
    /// Starts `programs` as a new job whose store begins with `values`.
    fn spawn(&self, programs: Vec<Program>, values: Vec<(String, String)>) -> Result<()>;

    /// Ends everything at the rank's request, with this exit status.
    fn abort(&self, status: i32);
}

/// A rank's place in its job, as a launcher sees it.
#[derive(Debug)]
pub struct Seat {
    /// The job's store and barrier.
    pub exchange: Arc<Exchange>,
    /// The job's name, unique on the machine and without spaces.
    pub job: String,
    /// The rank.
    pub rank: usize,
    /// Which of the job's programs it runs, from 0.
    pub program: usize,
}

impl Seat {
    /// Answers the rank that holds the other end of `socket` until it finalizes, hangs up or
    /// breaks the protocol. Its peers then no longer wait for it.
    pub fn serve(&self, socket: UnixStream, host: &dyn Host) {
        let mut connection = Connection::new(socket);
        // The rank sees a broken connection for itself, and reports it.
        let _ = self.converse(&mut connection, host);
        self.exchange.leave(self.rank);
    }

    fn converse(&self, connection: &mut Connection, host: &dyn Host) -> Result<()> {
        let mut programs = Vec::new();
        loop {
            let line = connection.receive()?;
            if line == SPAWN_START {
                let request = connection.receive_spawn()?;
                programs.push(request.program()?);
                if programs.len() >= request.field("totspawns")? {
                    let started =
                        host.spawn(std::mem::take(&mut programs), request.pairs("preput")?);
                    connection.send(&outcome("spawn_result", started))?;
                }
                continue;
            }
            let request = Message::parse(&line);
            match request.find("cmd") {
                Some("finalize") => return connection.send("cmd=finalize_ack"),
                Some("abort") => host.abort(request.field("exitcode").unwrap_or(1)),
                _ => connection.send(&self.answer(&request)?)?,
            }
        }
    }

    fn answer(&self, request: &Message) -> Result<String> {
        let exchange = &self.exchange;
        Ok(match request.field::<String>("cmd")?.as_str() {
            "init" => {
                let code = if request.find("pmi_version") == Some("1") { 0 } else { -1 };
                format!("cmd=response_to_init pmi_version=1 pmi_subversion=1 rc={code}")
            }
            "get_maxes" => "cmd=maxes kvsname_max=256 keylen_max=64 vallen_max=1024".to_owned(),
            "get_my_kvsname" => format!("cmd=my_kvsname kvsname={}", self.job),
            "get_appnum" => format!("cmd=appnum appnum={}", self.program),
            "get_universe_size" => format!("cmd=universe_size size={}", exchange.size()),
            "barrier_in" => outcome("barrier_out", exchange.fence()),
            "put" => {
                let value: String = request.field("value")?;
                outcome("put_result", exchange.put(request.field("key")?, value.as_bytes()))
            }
            "get" => match exchange.get(&request.field::<String>("key")?) {
                Some(value) => {
                    let value = String::from_utf8_lossy(&value);
                    format!("cmd=get_result rc=0 msg=success value={value}")
                }
                None => "cmd=get_result rc=-1 msg=key_not_found value=unknown".to_owned(),
            },
            _ => "cmd=unknown rc=-1 msg=unsupported_command".to_owned(),
        })
    }
}

fn outcome(command: &str, result: Result<()>) -> String {
    let reason = match result {
        Ok(()) => return format!("cmd={command} rc=0"),
        // The client adds the preamble itself.
        Err(BootstrapError::Spawn(reason)) => reason,
        Err(error) => error.to_string(),
    };
    format!("cmd={command} rc=-1 msg={}", escape(&reason))
}
