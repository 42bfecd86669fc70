//! Random keys and secrets.

use bytemuck::{Pod, bytes_of_mut};
use rustix::rand::{GetRandomFlags, getrandom};

use crate::{Error, Result};

/// A value from the kernel's random source.
pub(crate) fn random<T: Pod>() -> Result<T> {
    // The kernel never cuts a request of up to 256 bytes short.
    const { assert!(size_of::<T>() <= 256) };
    let mut value = T::zeroed();
    getrandom(bytes_of_mut(&mut value), GetRandomFlags::empty())
        .map_err(|error| Error::Transport(format!("cannot get random bytes: {error}")))?;
    Ok(value)
}
