//! `MPI_Alloc_mem` and `MPI_Free_mem`.

use std::ptr::NonNull;

use crate::error::{Error, Object, handled};
use crate::host::*;
use crate::runtime;
use crate::window::{alignment, checked_size};

export! {
    fn MPI_Alloc_mem(size: isize, info: Info, base: Out<*mut u8>) {
        handled(CALL, Object::None, || {
            base.check()?;
            let allocator = runtime::get()?.allocator();
            let memory = allocator.allocate(checked_size(size)?.max(1), alignment(info)?)?;
            base.set(memory.as_ptr())
        })
    }

    fn MPI_Free_mem(base: *mut u8) {
        handled(CALL, Object::None, || {
            let Some(base) = NonNull::new(base) else { return Ok(()) };
            // SAFETY: the program is done with the memory.
            unsafe { runtime::get()?.allocator().free(base) }
                .map_err(|error| Error::from(error).with_class(MPI_ERR_BASE))
        })
    }
}
