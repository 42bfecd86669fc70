//! For hosts without a progress hook: their waiting calls, as loops that also poll the engine.
//!
//! Blocking and nonblocking collectives never match, so the collective wrappers take the
//! nonblocking form on every rank, whether or not the engine has started there.
#![allow(non_snake_case, clippy::too_many_arguments)]

use std::ffi::c_int;

use crate::host::*;
use crate::progress::serve;

/// Idle turns before a waiting rank starts offering its core to others.
const SPINS: u32 = 1000;

declare! {
    fn Iprobe(source: c_int, tag: c_int, comm: Comm, found: &mut c_int, status: Status);
    @unsafe fn Testall(count: c_int, requests: *mut Request, done: *mut c_int, statuses: Status);
    @unsafe fn Testany(count: c_int, requests: *mut Request, index: *mut c_int, done: *mut c_int, status: Status);
    @unsafe fn Testsome(
        count: c_int, requests: *mut Request, done: *mut c_int, indices: *mut c_int, statuses: Status
    );
}

/// Repeats one of the host's tests until it fails or reports something done.
fn until(mut test: impl FnMut(&mut c_int) -> Code) -> Code {
    let mut idle = 0;
    loop {
        let mut done = 0;
        let code = test(&mut done);
        if done != 0 || code != MPI_SUCCESS {
            return code;
        }
        if serve() {
            idle = 0;
        } else if idle < SPINS {
            idle += 1;
        } else {
            std::thread::yield_now();
        }
    }
}

/// Starts a nonblocking call and waits for it.
fn finish(status: Status, start: impl FnOnce(&mut Request) -> Code) -> Code {
    let mut request = Request::default();
    match start(&mut request) {
        // SAFETY: the request is the one just started, and the status is the program's.
        MPI_SUCCESS => until(|done| unsafe { Test(&mut request, done, status) }),
        failure => failure,
    }
}

/// Exports blocking calls as the host's nonblocking ones, which take the same arguments and a request.
macro_rules! through_nonblocking {
    ($($(#[$attribute:meta])* $name:ident = $nonblocking:literal($($argument:ident: $type:ty),* $(; $status:ident)?);)*) => {
        export! {$(
            $(#[$attribute])*
            fn $name($($argument: $type,)* $($status: Status)?) {
                let status = [$($status,)? Status::IGNORE][0];
                finish(status, |request| {
                    // SAFETY: the arguments are the program's own.
                    unsafe { call!($nonblocking, ($($argument: $type,)* request: &mut Request) -> Code) }
                })
            }
        )*}
    };
}

through_nonblocking! {
    MPI_Barrier = "PMPI_Ibarrier"(comm: Comm);
    MPI_Bcast = "PMPI_Ibcast"(buffer: *mut u8, count: c_int, datatype: Datatype, root: c_int, comm: Comm);
    #[cfg(large_counts)]
    MPI_Bcast_c = "PMPI_Ibcast_c"(buffer: *mut u8, count: i64, datatype: Datatype, root: c_int, comm: Comm);
    MPI_Recv = "PMPI_Irecv"(
        buffer: *mut u8, count: c_int, datatype: Datatype, source: c_int, tag: c_int, comm: Comm; status
    );
    #[cfg(large_counts)]
    MPI_Recv_c = "PMPI_Irecv_c"(
        buffer: *mut u8, count: i64, datatype: Datatype, source: c_int, tag: c_int, comm: Comm; status
    );
}

/// Exports tests that poll the engine first, so that they see its requests complete.
macro_rules! after_serving {
    ($($(#[$attribute:meta])* $name:ident($($argument:ident: $type:ty),*);)*) => {
        export! {$(
            $(#[$attribute])*
            fn $name($($argument: $type),*) {
                serve();
                // SAFETY: the arguments are the program's own.
                unsafe { call!(concat!("P", stringify!($name)), ($($argument: $type),*) -> Code) }
            }
        )*}
    };
}

after_serving! {
    MPI_Test(request: *mut Request, done: Out<c_int>, status: Status);
    MPI_Testall(count: c_int, requests: *mut Request, done: Out<c_int>, statuses: Status);
    MPI_Testany(count: c_int, requests: *mut Request, index: Out<c_int>, done: Out<c_int>, status: Status);
    MPI_Testsome(count: c_int, requests: *mut Request, done: Out<c_int>, indices: *mut c_int, statuses: Status);
    MPI_Request_get_status(request: Request, done: Out<c_int>, status: Status);
    #[cfg(status_arrays)]
    MPI_Request_get_status_all(count: c_int, requests: *const Request, done: Out<c_int>, statuses: Status);
    #[cfg(status_arrays)]
    MPI_Request_get_status_any(
        count: c_int, requests: *const Request, index: Out<c_int>, done: Out<c_int>, status: Status
    );
    #[cfg(status_arrays)]
    MPI_Request_get_status_some(
        count: c_int, requests: *const Request, done: Out<c_int>, indices: *mut c_int, statuses: Status
    );
}

export! {
    fn MPI_Probe(source: c_int, tag: c_int, comm: Comm, status: Status) {
        until(|found| Iprobe(source, tag, comm, found, status))
    }

    fn MPI_Wait(request: *mut Request, status: Status) {
        // SAFETY: the arguments are the program's own.
        until(|done| unsafe { Test(request, done, status) })
    }

    fn MPI_Waitall(count: c_int, requests: *mut Request, statuses: Status) {
        // SAFETY: the arguments are the program's own.
        until(|done| unsafe { Testall(count, requests, done, statuses) })
    }

    fn MPI_Waitany(count: c_int, requests: *mut Request, index: *mut c_int, status: Status) {
        // SAFETY: the arguments are the program's own.
        until(|done| unsafe { Testany(count, requests, index, done, status) })
    }

    fn MPI_Waitsome(count: c_int, requests: *mut Request, finished: Out<c_int>, indices: *mut c_int, statuses: Status) {
        until(|done| {
            // SAFETY: the arguments are the program's own.
            let code = unsafe { Testsome(count, requests, done, indices, statuses) };
            finished.set(*done).map_or(MPI_ERR_ARG, |()| code)
        })
    }
}
