//! The calls that post work and read completions. They turn C's arguments into operations.
//!
//! Each entry point may assume what its manual page asks of the caller. In particular a message is
//! *well formed*: its vectors have an element, and its buffers and context live until completion.

use std::ffi::{c_char, c_int, c_void};
use std::mem::zeroed;

use super::objects::{handle, key_of};
use super::operation::{Action, Buffer, Operation, Ticket};
use super::provider::{Provider, refuse};
use crate::ofi::sys::*;
use crate::sim::site::Site;
use crate::sim::span::Span;
use crate::{Atomics, Remote};

/// Reads one element of an I/O vector, whose length counts `unit`s, and its descriptor.
///
/// # Safety
/// Both are part of a well-formed message.
unsafe fn buffer<T>(vector: *const T, descriptor: *mut *mut c_void, unit: usize) -> Buffer {
    // SAFETY: an `fi_ioc` has the shape of an `iovec`; descriptors may be left out.
    unsafe {
        let iovec { iov_base, iov_len } = *vector.cast::<iovec>();
        let key = descriptor.as_ref().and_then(|&descriptor| key_of(descriptor));
        let vector = Span::new(vector.cast(), size_of::<iovec>());
        Buffer { span: Span::new(iov_base.cast(), iov_len * unit), key, vector: Some(vector) }
    }
}

/// What the `fi_msg` structures have in common.
struct Call {
    action: Action,
    /// The source of a send or write, or where the result goes.
    local: Buffer,
    address: fi_addr_t,
    remote: Option<fi_rma_iov>,
    context: *mut c_void,
    /// Whether every vector has one element, which is all that any provider is sure to take.
    is_plain: bool,
}

/// # Safety
/// The endpoint is open, and `call` comes from a well-formed message.
unsafe fn post(endpoint: *mut fid_ep, call: Call, flags: u64) -> isize {
    const LEVELS: u64 = FI_INJECT_COMPLETE | FI_TRANSMIT_COMPLETE | FI_DELIVERY_COMPLETE;
    let Call { action, local, address, remote, context, is_plain } = call;
    let start = |provider: &mut Provider, site: &mut Site, me| {
        if flags & !LEVELS != FI_COMPLETION {
            return refuse(site, me, &format!("work has the flags {flags:#x}"));
        } else if !is_plain || remote.is_some_and(|remote| remote.len != local.span.len()) {
            return refuse(site, me, "work has vectors of the wrong length");
        }
        let remote = remote.map_or_default(|it| Remote { address: it.addr, key: it.key });
        // SAFETY: a context is the provider's until completion.
        let ticket = unsafe { Ticket::new(context, local) };
        provider.post(site, me, address, Operation::new(action, ticket, remote, flags & LEVELS))
    };
    // SAFETY: promised by the caller.
    unsafe { handle(endpoint).enter(start) as isize }
}

pub unsafe extern "C" fn send(endpoint: *mut fid_ep, message: *const fi_msg, flags: u64) -> isize {
    // SAFETY: the endpoint is open and the message well formed.
    unsafe {
        let fi_msg { msg_iov, desc, iov_count, addr: address, context, .. } = *message;
        let (local, is_plain) = (buffer(msg_iov, desc, 1), iov_count == 1);
        let call = Call { action: Action::Send, local, address, remote: None, context, is_plain };
        post(endpoint, call, flags)
    }
}

/// # Safety
/// The message is well formed.
unsafe fn transfer(action: Action, message: *const fi_msg_rma) -> Call {
    // SAFETY: promised by the caller.
    unsafe {
        let message = *message;
        Call {
            action,
            local: buffer(message.msg_iov, message.desc, 1),
            address: message.addr,
            remote: Some(*message.rma_iov),
            context: message.context,
            is_plain: message.iov_count == 1 && message.rma_iov_count == 1,
        }
    }
}

pub unsafe extern "C" fn write(to: *mut fid_ep, message: *const fi_msg_rma, flags: u64) -> isize {
    // SAFETY: the endpoint is open and the message well formed.
    unsafe { post(to, transfer(Action::Write, message), flags) }
}

pub unsafe extern "C" fn read(to: *mut fid_ep, message: *const fi_msg_rma, flags: u64) -> isize {
    // SAFETY: the endpoint is open and the message well formed.
    unsafe { post(to, transfer(Action::Read, message), flags) }
}

/// # Safety
/// The message is well formed.
unsafe fn atomic(message: *const fi_msg_atomic, compare: Option<Buffer>, result: Buffer) -> Call {
    // SAFETY: promised by the caller.
    unsafe {
        let (message, remote) = (*message, *(*message).rma_iov);
        let operand = buffer(message.msg_iov, message.desc, 8);
        let op = if compare.is_some() { FI_CSWAP } else { FI_SUM };
        Call {
            action: Action::Atomic { operand, compare },
            local: result,
            address: message.addr,
            remote: Some(fi_rma_iov { addr: remote.addr, len: remote.count * 8, key: remote.key }),
            context: message.context,
            is_plain: (message.op, message.datatype) == (op, FI_UINT64)
                && [message.iov_count, message.rma_iov_count, remote.count] == [1; 3]
                && compare.iter().chain([&operand]).all(|buffer| buffer.span.len() == 8),
        }
    }
}

pub unsafe extern "C" fn fetch(
    endpoint: *mut fid_ep,
    message: *const fi_msg_atomic,
    result: *mut fi_ioc,
    result_descriptor: *mut *mut c_void,
    _results: usize,
    flags: u64,
) -> isize {
    // SAFETY: the endpoint is open, and the message and the other vectors are well formed.
    unsafe { post(endpoint, atomic(message, None, buffer(result, result_descriptor, 8)), flags) }
}

pub unsafe extern "C" fn compare(
    endpoint: *mut fid_ep,
    message: *const fi_msg_atomic,
    compare: *const fi_ioc,
    compare_descriptor: *mut *mut c_void,
    _compares: usize,
    result: *mut fi_ioc,
    result_descriptor: *mut *mut c_void,
    _results: usize,
    flags: u64,
) -> isize {
    // SAFETY: the endpoint is open, and the message and the other vectors are well formed.
    unsafe {
        let compare = Some(buffer(compare, compare_descriptor, 8));
        post(endpoint, atomic(message, compare, buffer(result, result_descriptor, 8)), flags)
    }
}

pub unsafe extern "C" fn is_valid(
    endpoint: *mut fid_ep,
    datatype: fi_datatype,
    op: fi_op,
    count: *mut usize,
) -> c_int {
    // SAFETY: the endpoint is open and `count` writable.
    let atomics = unsafe {
        count.write(1);
        handle(endpoint).enter(|provider, _, me| provider.endpoints[me].manners.atomics)
    };
    let known = datatype == FI_UINT64 && [FI_SUM, FI_CSWAP].contains(&op);
    if known && atomics != Atomics::Absent { 0 } else { -libc::EOPNOTSUPP }
}

pub unsafe extern "C" fn receive(
    endpoint: *mut fid_ep,
    base: *mut c_void,
    len: usize,
    descriptor: *mut c_void,
    _source: fi_addr_t,
    context: *mut c_void,
) -> isize {
    // SAFETY: the endpoint is open, and the buffer and the context live until completion.
    unsafe {
        let span = Span::new(base.cast(), len);
        let ticket = Ticket::new(context, Buffer { span, key: key_of(descriptor), vector: None });
        handle(endpoint).enter(|provider, site, me| provider.receive(site, me, ticket)) as isize
    }
}

pub unsafe extern "C" fn read_queue(
    queue: *mut fid_cq,
    entries: *mut c_void,
    room: usize,
) -> isize {
    let poll = |provider: &mut Provider, site: &mut Site, me| {
        provider.drive(site, me);
        let mut count = 0;
        while count < room
            && let Some((op_context, len)) = provider.endpoints[me].take_completion(site, me)
        {
            let entry = fi_cq_msg_entry { op_context, flags: 0, len };
            // SAFETY: there is room for this many entries of the queue's format.
            unsafe { entries.cast::<fi_cq_msg_entry>().add(count).write(entry) };
            count += 1;
        }
        match count {
            0 if provider.endpoints[me].error.is_some() => -(FI_EAVAIL as isize),
            0 => -FI_EAGAIN as isize,
            _ => count as isize,
        }
    };
    // SAFETY: the queue is open.
    unsafe { handle(queue).enter(poll) }
}

pub unsafe extern "C" fn read_error(
    queue: *mut fid_cq,
    entry: *mut fi_cq_err_entry,
    _flags: u64,
) -> isize {
    // SAFETY: the queue is open and `entry` writable; zero is a valid entry.
    unsafe {
        handle(queue).enter(|provider, site, me| {
            if (*entry).err_data_size != 0 && (*entry).err_data.is_null() {
                return refuse(site, me, "err_data_size is not initialised") as isize;
            }
            let Some((context, err)) = provider.endpoints[me].error.take() else {
                return -FI_EAGAIN as isize;
            };
            let (flags, len) = (site.dice.u64(..), site.dice.usize(..));
            let op_context = std::ptr::with_exposed_provenance_mut(context);
            entry.write(fi_cq_err_entry {
                op_context,
                flags,
                len,
                err,
                prov_errno: err,
                ..zeroed()
            });
            1
        })
    }
}

pub unsafe extern "C" fn read_event(
    queue: *mut fid_eq,
    entry: *mut fi_eq_err_entry,
    _flags: u64,
) -> isize {
    // SAFETY: the queue is open and `entry` writable.
    unsafe {
        let code =
            handle(queue).enter(|provider, _, me| provider.endpoints[me].events.as_mut()?.pop());
        let Some(err) = code else { return -FI_EAGAIN as isize };
        entry.write(fi_eq_err_entry { err, ..Default::default() });
        size_of::<fi_eq_err_entry>() as isize
    }
}

pub unsafe extern "C" fn describe_error(
    _: *mut fid_cq,
    _code: c_int,
    _data: *const c_void,
    _buffer: *mut c_char,
    _len: usize,
) -> *const c_char {
    c"a simulated fault".as_ptr()
}

pub unsafe extern "C" fn try_wait(fabric: *mut fid_fabric, _: *mut *mut fid, _: c_int) -> c_int {
    // SAFETY: the fabric is open.
    let sleeps = unsafe { handle(fabric).enter(|provider, site, me| provider.try_sleep(site, me)) };
    if sleeps { 0 } else { -FI_EAGAIN }
}
