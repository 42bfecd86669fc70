//! Attaching memory to a dynamic window.

use std::fmt;
use std::sync::Arc;

use bytemuck::Pod;

use super::{Address, Buffer, View, Window};
use crate::error::{ErrorKind, Result};

/// Memory that is attached to a dynamic window, until [`Window::detach`] takes the region.
///
/// If the region is dropped instead, the memory stays attached for as long as the window lasts.
pub struct Region<T> {
    buffer: Arc<Buffer<T>>,
    rank: usize,
}

impl<T: Pod> Region<T> {
    /// The first element, as origins name it.
    #[inline]
    pub fn address(&self) -> Address<T> {
        Address::new(self.rank, self.buffer.bytes().0.addr())
    }

    /// The elements.
    #[inline]
    pub fn local(&self) -> View<'_, T> {
        let (base, size) = self.buffer.bytes();
        // SAFETY: the region keeps the buffer.
        unsafe { View::new(base, size) }
    }
}

impl<T: Pod> fmt::Debug for Region<T> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} elements from {:?}", self.local().len(), self.address())
    }
}

impl<T: Pod> Window<T> {
    /// Opens `memory`, which is not empty, to the origins of a dynamic window. It is a local call,
    /// allowed in any epoch.
    ///
    /// ```
    /// # use rma_core::*;
    /// # let runtime = Runtime::init()?;
    /// # let team = runtime.world();
    /// let mut window = Window::<u32>::dynamic(&team)?;
    /// let region = window.attach(vec![0; 4])?;
    /// let addresses = team.allgather(&[region.address()])?;
    ///
    /// let epoch = window.fence()?;
    /// epoch.put(addresses[(team.rank() + 1) % team.size()].offset(2), &[8, 9])?;
    /// epoch.close()?;
    /// assert_eq!(*window.detach(region)?, [0, 0, 8, 9]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn attach(&self, memory: impl Into<Buffer<T>>) -> Result<Region<T>> {
        let buffer = Arc::new(memory.into());
        let (base, size) = buffer.bytes();
        if size == 0 {
            return Err(ErrorKind::Attach("an empty buffer has no address to attach".into()).into());
        }
        let mut buffers = self.buffers();
        // SAFETY: the window keeps the buffer until it is detached.
        unsafe { self.raw.attach(base, size) }?;
        buffers.insert(base.addr(), buffer.clone());
        Ok(Region { buffer, rank: self.team().rank() })
    }

    /// Closes a region and gives its memory back. It is a local call, after which an access to the
    /// region gives an error.
    pub fn detach(&self, region: Region<T>) -> Result<Buffer<T>> {
        let (base, _) = region.buffer.bytes();
        self.raw.detach(base)?;
        self.buffers().remove(&base.addr());
        let elsewhere = || ErrorKind::Attach(format!("the region at {base:p} is another window's"));
        Ok(Arc::into_inner(region.buffer).ok_or_else(elsewhere)?)
    }
}
