//! The host's functions that we call, each under its `PMPI_` name.
#![allow(non_snake_case, clippy::too_many_arguments)]

use std::ffi::{c_char, c_int, c_void};

use super::{Code, Comm, Datatype, Errhandler, Group, Info, Out, Request, Status, Win};

/// Calls the host's function of the given name, resolving it on first use.
macro_rules! call {
    ($symbol:expr, ($($argument:ident: $type:ty),*) -> $output:ty) => {{
        static ADDRESS: std::sync::OnceLock<usize> = std::sync::OnceLock::new();
        let address = *ADDRESS.get_or_init(|| {
            let name = std::ffi::CStr::from_bytes_with_nul(concat!($symbol, "\0").as_bytes());
            $crate::host::function(name.expect("a name with one terminator"))
        });
        type Function = unsafe extern "C" fn($($type),*) -> $output;
        std::mem::transmute::<usize, Function>(address)($($argument),*)
    }};
}
pub(crate) use call;

/// Declares host functions. Those that take raw pointers are listed as `unsafe`.
macro_rules! declare {
    ($($(#[$attribute:meta])* $(@$unsafe:tt)? fn $name:ident($($argument:ident: $type:ty),*);)*) => {$(
        #[doc = concat!("`MPI_", stringify!($name), "`.")]
        $(#[$attribute])*
        pub $($unsafe)? fn $name($($argument: $type),*) -> $crate::host::Code {
            // SAFETY: the signature is the standard's, and handles are live (see `Handle`).
            unsafe {
                $crate::host::call!(
                    concat!("PMPI_", stringify!($name)),
                    ($($argument: $type),*) -> $crate::host::Code
                )
            }
        }
    )*};
}
#[allow(unused_imports, reason = "which other calls are needed depends on the host")]
pub(crate) use declare;

type CopyAttribute = extern "C" fn(Comm, c_int, usize, usize, usize, Out<c_int>) -> Code;
type DeleteAttribute = unsafe extern "C" fn(Comm, c_int, *mut c_void, usize) -> Code;
type QueryRequest = unsafe extern "C" fn(*const c_void, Status) -> Code;
type FreeRequest = unsafe extern "C" fn(*const c_void) -> Code;
type CancelRequest = extern "C" fn(*const c_void, c_int) -> Code;

declare! {
    fn Initialized(flag: &mut c_int);
    fn Query_thread(level: &mut c_int);
    fn Finalize();

    fn Comm_rank(comm: Comm, rank: &mut c_int);
    fn Comm_size(comm: Comm, size: &mut c_int);
    fn Comm_test_inter(comm: Comm, flag: &mut c_int);
    fn Comm_group(comm: Comm, group: &mut Group);
    fn Comm_create_keyval(copy: CopyAttribute, delete: DeleteAttribute, key: &mut c_int, state: usize);
    fn Comm_get_attr(comm: Comm, key: c_int, value: &mut *mut c_void, found: &mut c_int);
    @unsafe fn Comm_set_attr(comm: Comm, key: c_int, value: *mut c_void);
    @unsafe fn Isend(
        buffer: *const u8, count: c_int, datatype: Datatype, rank: c_int, tag: c_int, comm: Comm,
        request: &mut Request
    );
    @unsafe fn Allgather(
        mine: *const u8, count: c_int, datatype: Datatype, all: *mut u8, count_each: c_int,
        datatype_each: Datatype, comm: Comm
    );

    fn Group_size(group: Group, size: &mut c_int);
    fn Group_free(group: &mut Group);
    @unsafe fn Group_excl(group: Group, count: c_int, ranks: *const c_int, rest: &mut Group);
    @unsafe fn Group_translate_ranks(
        from: Group, count: c_int, ranks: *const c_int, to: Group, translated: *mut c_int
    );

    fn Type_free(datatype: &mut Datatype);
    fn Type_size_x(datatype: Datatype, size: &mut i64);
    fn Type_get_extent_x(datatype: Datatype, lower_bound: &mut i64, extent: &mut i64);
    fn Type_get_true_extent_x(datatype: Datatype, lower_bound: &mut i64, extent: &mut i64);
    #[cfg(not(large_counts))]
    fn Type_get_envelope(
        datatype: Datatype, integers: &mut c_int, addresses: &mut c_int, datatypes: &mut c_int,
        combiner: &mut c_int
    );
    #[cfg(not(large_counts))]
    @unsafe fn Type_get_contents(
        datatype: Datatype, integer_count: c_int, address_count: c_int, datatype_count: c_int,
        integers: *mut c_int, addresses: *mut isize, datatypes: *mut Datatype
    );
    #[cfg(large_counts)]
    fn Type_get_envelope_c(
        datatype: Datatype, integers: &mut i64, addresses: &mut i64, large: &mut i64,
        datatypes: &mut i64, combiner: &mut c_int
    );
    #[cfg(large_counts)]
    @unsafe fn Type_get_contents_c(
        datatype: Datatype, integer_count: i64, address_count: i64, large_count: i64,
        datatype_count: i64, integers: *mut c_int, addresses: *mut isize, large: *mut i64,
        datatypes: *mut Datatype
    );

    fn Info_create(info: &mut Info);
    @unsafe fn Info_set(info: Info, key: *const c_char, value: *const c_char);
    @unsafe fn Info_get(info: Info, key: *const c_char, room: c_int, value: *mut u8, found: &mut c_int);

    fn Win_allocate(size: isize, unit: c_int, info: Info, comm: Comm, base: &mut usize, win: &mut Win);
    fn Win_free(win: &mut Win);
    fn Win_set_attr(win: Win, key: c_int, value: usize);
    fn Win_get_attr(win: Win, key: c_int, value: Out<usize>, found: Out<c_int>);
    @unsafe fn Win_set_name(win: Win, name: *const c_char);

    fn Win_set_errhandler(win: Win, handler: Errhandler);
    fn Win_get_errhandler(win: Win, handler: &mut Errhandler);
    fn Win_call_errhandler(win: Win, code: Code);
    fn Comm_get_errhandler(comm: Comm, handler: &mut Errhandler);
    fn Comm_call_errhandler(comm: Comm, code: Code);
    fn Errhandler_free(handler: &mut Errhandler);
    @unsafe fn Error_string(code: Code, text: *mut u8, length: *mut c_int);

    @unsafe fn Grequest_start(
        query: QueryRequest, free: FreeRequest, cancel: CancelRequest, state: *const c_void,
        request: &mut Request
    );
    fn Grequest_complete(request: Request);
    @unsafe fn Test(request: *mut Request, done: *mut c_int, status: Status);
    fn Request_free(request: &mut Request);
    fn Status_set_elements(status: Status, datatype: Datatype, count: c_int);
    fn Status_set_cancelled(status: Status, cancelled: c_int);
}
