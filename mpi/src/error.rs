//! Errors: an MPI class and a message, raised through the host's error handlers.

use std::sync::Mutex;

use rma_core::{ErrorKind, LayoutError};

use crate::guarded::lock;
use crate::host::*;

/// The result of anything that can fail an MPI call.
pub type Result<T> = std::result::Result<T, Error>;

/// Returns an error of the given class, with a formatted message.
macro_rules! fail {
    ($class:ident, $($message:tt)+) => {
        return Err($crate::error::Error::new($crate::host::$class, format!($($message)+)))
    };
}
pub(crate) use fail;

/// A failure on its way to an error handler. One word, so that hot paths return it in a register.
pub struct Error(Box<(Code, String)>);

/// Whose error handler an error goes to.
#[derive(Clone, Copy)]
pub enum Object {
    /// That of a live window.
    Window(Win),
    /// That of the communicator on which a window was to be created.
    Comm(Comm),
    /// The call has no valid object.
    None,
}

/// The latest error that we raised, for `MPI_Error_string`.
///
/// We return bare classes, because hosts disagree on the class of a code added to a predefined one.
static LATEST: Mutex<Option<(Code, String)>> = Mutex::new(None);

/// The class and message of the latest error that we raised.
pub fn latest() -> Option<(Code, String)> {
    lock(&LATEST).clone()
}

impl Error {
    /// An error of `class` whose cause `message` names.
    #[cold]
    pub fn new(class: Code, message: String) -> Self {
        Self(Box::new((class, message)))
    }

    /// The failure of a call that we made to the host.
    #[cold]
    pub fn of_host(code: Code) -> Self {
        Self::new(code, format!("the host MPI returned error code {}", code.0))
    }

    /// The cause.
    pub fn message(&self) -> &str {
        &self.0.1
    }

    /// The same message under another class.
    pub fn with_class(mut self, class: Code) -> Self {
        self.0.0 = class;
        self
    }

    /// The class and message as `MPI_Error_string` will report them from now on.
    pub fn record(self, call: &str) -> (Code, String) {
        let (class, cause) = *self.0;
        lock(&LATEST).insert((class, format!("{call}: {cause}"))).clone()
    }

    /// Invokes `object`'s error handler and, if that returns, gives the code for `call` to return.
    #[cold]
    #[inline(never)]
    pub fn raise(self, call: &str, object: Object) -> Code {
        require_matching_host();
        let (class, message) = self.record(call);
        let comm = match object {
            Object::Window(win) => {
                if is_fatal(|handler| Win_get_errhandler(win, handler)) {
                    print(&message);
                }
                let _ = Win_call_errhandler(win, class);
                return class;
            }
            Object::Comm(comm) if comm != MPI_COMM_NULL.get() => comm,
            _ if output(Initialized).is_ok_and(|flag| flag == 0) => {
                // There is no communicator, and the initial error handler is fatal.
                print(&message);
                std::process::exit(1)
            }
            // MPI 4 raises these on MPI_COMM_SELF; earlier programs expect MPI_COMM_WORLD.
            _ if is_fatal_on(MPI_COMM_SELF.get()) => MPI_COMM_WORLD.get(),
            _ => MPI_COMM_SELF.get(),
        };
        if is_fatal_on(comm) {
            print(&message);
        }
        let _ = Comm_call_errhandler(comm, class);
        class
    }
}

impl Code {
    /// Turns the failure of a host call into our error.
    pub fn check(self) -> Result<()> {
        if self == MPI_SUCCESS { Ok(()) } else { Err(Error::of_host(self)) }
    }
}

/// Runs a host call that has one output, and returns that.
pub fn output<T: Default>(call: impl FnOnce(&mut T) -> Code) -> Result<T> {
    let mut value = T::default();
    call(&mut value).check()?;
    Ok(value)
}

/// Runs the body of `call`, raising its error on `object`.
#[inline(always)]
pub fn handled(call: &str, object: Object, body: impl FnOnce() -> Result<()>) -> Code {
    match body() {
        Ok(()) => MPI_SUCCESS,
        Err(error) => error.raise(call, object),
    }
}

fn is_fatal_on(comm: Comm) -> bool {
    is_fatal(|handler| Comm_get_errhandler(comm, handler))
}

fn is_fatal(get: impl FnOnce(&mut Errhandler) -> Code) -> bool {
    let Ok(mut handler) = output(get) else { return true };
    let fatal = handler == MPI_ERRORS_ARE_FATAL.get() || handler == MPI_ERRORS_ABORT.get();
    let _ = Errhandler_free(&mut handler);
    fatal
}

impl From<rma_core::Error> for Error {
    #[cold]
    #[inline(never)]
    fn from(error: rma_core::Error) -> Self {
        let class = match error.kind() {
            ErrorKind::Rank { .. } => MPI_ERR_RANK,
            ErrorKind::Range { .. } | ErrorKind::Detached { .. } => MPI_ERR_RMA_RANGE,
            ErrorKind::Epoch { .. } => MPI_ERR_RMA_SYNC,
            ErrorKind::Unsupported { .. } => MPI_ERR_OP,
            ErrorKind::SizeMismatch { .. } | ErrorKind::Layout { .. } => MPI_ERR_TYPE,
            ErrorKind::Attach { .. } => MPI_ERR_RMA_ATTACH,
            ErrorKind::Flavor { .. } => MPI_ERR_RMA_FLAVOR,
            ErrorKind::Argument { .. } => MPI_ERR_ARG,
            ErrorKind::OutOfMemory { .. } => MPI_ERR_NO_MEM,
            ErrorKind::Group { .. } => MPI_ERR_GROUP,
            _ => MPI_ERR_OTHER,
        };
        Self::new(class, error.to_string())
    }
}

impl From<LayoutError> for Error {
    #[cold]
    fn from(error: LayoutError) -> Self {
        Self::new(MPI_ERR_TYPE, error.to_string())
    }
}
