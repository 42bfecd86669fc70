//! A result as bytes, so that a failure at one rank travels where its data would have.

use crate::error::{Error, ErrorKind, Result};

const SUCCESS: u8 = 0;
const FAILURE: u8 = 1;
/// Told apart because callers may try again with less.
const NO_MEMORY: u8 = 2;

/// Data or a message, and then a byte that says which.
pub(crate) struct Verdict(pub Vec<u8>);

impl Verdict {
    pub fn success(mut data: Vec<u8>) -> Self {
        data.push(SUCCESS);
        Self(data)
    }

    pub fn failure(rank: usize, error: &Error) -> Self {
        let (message, tag) = match error.kind() {
            ErrorKind::OutOfMemory(message) => (message.clone(), NO_MEMORY),
            other => (other.to_string(), FAILURE),
        };
        Self([&rank.to_le_bytes(), message.as_bytes(), &[tag]].concat())
    }

    /// What `rank` has to say, and the error that it should report itself.
    pub fn of(rank: usize, outcome: Result<Vec<u8>>) -> (Self, Result<()>) {
        match outcome {
            Ok(data) => (Self::success(data), Ok(())),
            Err(error) => (Self::failure(rank, &error), Err(error)),
        }
    }

    pub fn data(&self) -> Option<&[u8]> {
        self.0.strip_suffix(&[SUCCESS])
    }

    pub fn into_result(mut self) -> Result<Vec<u8>> {
        let tag = self.0.pop();
        if tag == Some(SUCCESS) {
            return Ok(self.0);
        }
        let failure =
            self.0.split_first_chunk().filter(|_| matches!(tag, Some(FAILURE | NO_MEMORY)));
        let Some((rank, message)) = failure else {
            return Err(Error::argument("the ranks have made different collective calls"));
        };
        let (rank, message) =
            (usize::from_le_bytes(*rank), String::from_utf8_lossy(message).into());
        Err(match tag {
            Some(NO_MEMORY) => ErrorKind::OutOfMemory(format!("at rank {rank}: {message}")).into(),
            _ => ErrorKind::Remote { rank, message }.into(),
        })
    }
}
