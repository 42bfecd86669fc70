//! Dynamic processes: starting new jobs, and meeting jobs that already run.
//!
//! Two teams make first contact over one TCP connection between their ranks 0, which needs no
//! fabric and fails at once if nobody is there. It carries their cards, and is then closed.

mod connection;
mod line;
mod name;
mod port;

pub use connection::Connection;
pub use port::{Port, Reach};

use crate::bootstrap::{BootstrapError, Program};
use crate::error::{Error, ErrorKind, Result};
use crate::team::Team;
use line::{Line, Side};

impl Team {
    /// Starts `programs` as one new job, and connects to it. Collective.
    ///
    /// Only the `programs` of rank 0 count. They take consecutive ranks, and find this team as
    /// [`Runtime::parent`](crate::Runtime::parent). The call fails unless they all start their
    /// runtimes within [`connect_timeout`](crate::Settings::connect_timeout).
    ///
    /// The launcher starts them, so there must be one, if only `rma run -n 1`.
    ///
    /// ```no_run
    /// use rma_core::{Program, Runtime};
    ///
    /// let runtime = Runtime::init()?;
    /// let connection = match runtime.parent() {
    ///     Some(parent) => parent,
    ///     None => runtime.world().spawn(&[Program::new("./worker", 4).args(["--quiet"])])?,
    /// };
    /// let everyone = connection.merge(runtime.parent().is_some())?;
    /// everyone.barrier()?;
    /// connection.disconnect()?;
    /// runtime.finalize()?;
    /// # Ok::<(), rma_core::Error>(())
    /// ```
    pub fn spawn(&self, programs: &[Program]) -> Result<Connection> {
        Connection::establish(self, Side::Accepting, || self.start(programs))
    }

    /// Opens a port at which this team can [`accept`](Port::accept) others. Collective.
    ///
    /// Only the `reach` of rank 0 counts.
    pub fn open_port(&self, reach: Reach) -> Result<Port> {
        Port::open(self, reach)
    }

    /// Connects to the team that has opened the port of this [`name`](Port::name). Collective.
    ///
    /// Only the name at rank 0 counts. A malformed, wrong or closed port fails the call at every
    /// rank, and so does a team that has not accepted within
    /// [`connect_timeout`](crate::Settings::connect_timeout).
    pub fn connect(&self, name: &str) -> Result<Connection> {
        let timeout = self.runtime().settings().connect_timeout;
        Connection::establish(self, Side::Connecting, || {
            Line::call(&name.parse()?, self.size(), timeout)
        })
    }

    /// Has the launcher start `programs`, and waits for their call.
    fn start(&self, programs: &[Program]) -> Result<Line> {
        check(programs).map_err(BootstrapError::Spawn)?;
        let (runtime, timeout) = (self.runtime(), self.runtime().settings().connect_timeout);
        let listener = {
            let mut bootstrap = runtime.directory().bootstrap();
            let reach = if bootstrap.spawns_here()? { Reach::Machine } else { Reach::Network };
            let listener = port::Listener::open(reach)?;
            bootstrap.spawn(programs, &listener.name.to_string())?;
            listener
        };
        listener.answer(self.size(), Some(timeout), timeout).ok_or_else(|| {
            let commands: Vec<_> = programs.iter().map(|program| &*program.command).collect();
            port_error(format!(
                "the spawned job ({}) has not called back in {timeout:?}: each of its ranks must \
                 start a runtime, and RMA_CONNECT_TIMEOUT gives them longer",
                commands.join(", ")
            ))
        })
    }
}

fn check(programs: &[Program]) -> Result<(), String> {
    match programs.iter().position(|program| program.ranks == 0 || program.command.is_empty()) {
        Some(index) => Err(format!("program {index} needs a command and at least one rank")),
        None if programs.is_empty() => Err("the list of programs is empty".to_owned()),
        None => Ok(()),
    }
}

fn port_error(message: String) -> Error {
    ErrorKind::Port(message).into()
}
