//! The entry points of libibverbs that post requests and take completions and events.

use std::ffi::{c_int, c_uint, c_void};
use std::{iter, ptr};

use rustix::io::Errno;

use super::adapter::{Buffer, Finished, Receive};
use super::objects::handle;
use super::pair::{Local, Operation, Request, Stage};
use crate::sim::span::Span;
use crate::verbs::sys::*;
use crate::{Atomic, Remote};

/// # Safety
/// `list` has `count` entries, whose memory is valid for as long as verbs require.
unsafe fn buffer(list: *const ibv_sge, count: c_int) -> Result<Option<Buffer>, Errno> {
    match count {
        0 => Ok(None),
        // SAFETY: promised by the caller.
        1 => unsafe {
            let ibv_sge { addr, length, lkey } = *list;
            let span = Span::new(ptr::with_exposed_provenance(addr as usize), length as usize);
            Ok(Some(Buffer { span, key: lkey }))
        },
        _ => Err(Errno::NOMEM),
    }
}

/// # Safety
/// `work` is well formed for a queue pair that `is_reliable`, or else for datagrams.
unsafe fn request(work: &ibv_send_wr, is_reliable: bool) -> Result<Request, Errno> {
    // SAFETY: the opcode and the kind of queue pair say which part of the union is set. The
    // address handle and the list of buffers are the caller's promise.
    let (buffer, operation) = unsafe {
        let rdma = || Remote { address: work.wr.rdma.remote_addr, key: work.wr.rdma.rkey.into() };
        let operation = match (work.opcode, is_reliable) {
            (IBV_WR_SEND, false) => Operation::Datagram {
                handle: work.wr.ud.ah.addr(),
                to: (*work.wr.ud.ah).handle as usize,
                pair: work.wr.ud.remote_qpn,
                key: work.wr.ud.remote_qkey,
            },
            (IBV_WR_SEND, true) => Operation::Send,
            (IBV_WR_RDMA_WRITE, true) => Operation::Write(rdma()),
            (IBV_WR_RDMA_READ, true) => Operation::Read(rdma()),
            (IBV_WR_ATOMIC_FETCH_AND_ADD | IBV_WR_ATOMIC_CMP_AND_SWP, true) => {
                let fields = work.wr.atomic;
                let atomic = match work.opcode {
                    IBV_WR_ATOMIC_FETCH_AND_ADD => Atomic::Add(fields.compare_add),
                    _ => Atomic::CompareSwap { expected: fields.compare_add, new: fields.swap },
                };
                Operation::Atomic(
                    Remote { address: fields.remote_addr, key: fields.rkey.into() },
                    atomic,
                )
            }
            _ => return Err(Errno::INVAL),
        };
        (buffer(work.sg_list, work.num_sge)?, operation)
    };
    let has = |flag| work.send_flags & flag != 0;
    let local = match buffer {
        Some(buffer) if has(IBV_SEND_INLINE) => Local::Inline(buffer.span.load()),
        Some(buffer) => Local::Registered(buffer),
        None => Local::Inline(Vec::new()),
    };
    let (signalled, fenced) = (has(IBV_SEND_SIGNALED), has(IBV_SEND_FENCE));
    Ok(Request { id: work.wr_id, operation, local, signalled, fenced, stage: Stage::Queued })
}

pub unsafe extern "C" fn post_send(
    pair: *mut ibv_qp,
    list: *mut ibv_send_wr,
    refused: *mut *mut ibv_send_wr,
) -> c_int {
    // SAFETY: the queue pair is live, the list well formed, and `refused` writable.
    unsafe {
        let number = (*pair).qp_num;
        status(handle(pair).enter(|adapters, site, station| {
            let is_reliable = adapters.pair(number).is_reliable;
            site[station].counts.doorbells += u64::from(is_reliable);
            for work in iter::successors(list.as_ref(), |work| work.next.as_ref()) {
                *refused = ptr::from_ref(work).cast_mut();
                adapters.enqueue(site, number, request(work, is_reliable)?)?;
            }
            adapters.work(site, station);
            // Work moves only inside calls, so a thread that sleeps here must come and move it.
            site[station].bell.ring();
            Ok(())
        }))
    }
}

/// # Safety
/// `object` is live, and `list` is well formed.
unsafe fn offer<T>(object: *mut T, pair: Option<u32>, list: *mut ibv_recv_wr) -> c_int {
    // SAFETY: promised by the caller.
    unsafe {
        status(handle(object).enter(|adapters, site, station| {
            iter::successors(list.as_ref(), |work| work.next.as_ref()).try_for_each(|work| {
                let buffer = buffer(work.sg_list, work.num_sge)?.ok_or(Errno::INVAL)?;
                adapters.offer(site, station, pair, Receive { id: work.wr_id, buffer })
            })
        }))
    }
}

pub unsafe extern "C" fn post_recv(
    pair: *mut ibv_qp,
    list: *mut ibv_recv_wr,
    _: *mut *mut ibv_recv_wr,
) -> c_int {
    // SAFETY: the queue pair is live and the list well formed.
    unsafe { offer(pair, Some((*pair).qp_num), list) }
}

pub unsafe extern "C" fn post_srq_recv(
    queue: *mut ibv_srq,
    list: *mut ibv_recv_wr,
    _: *mut *mut ibv_recv_wr,
) -> c_int {
    // SAFETY: the queue is live and the list well formed.
    unsafe { offer(queue, None, list) }
}

pub unsafe extern "C" fn poll_cq(queue: *mut ibv_cq, room: c_int, out: *mut ibv_wc) -> c_int {
    // SAFETY: the queue is live.
    unsafe { handle(queue) }.enter(|adapters, site, station| {
        adapters.work(site, station);
        for at in 0..room {
            let Some(completion) = adapters.take_completion(site, station) else { return at };
            // SAFETY: there is room, and any bytes are an `ibv_wc`.
            let entry = unsafe {
                // Fields that the manual leaves undefined hold rubbish.
                out.add(at as usize).write_bytes(site.dice.u8(..), 1);
                &mut *out.add(at as usize)
            };
            (entry.wr_id, entry.status) = (completion.id, completion.status);
            entry.qp_num = completion.pair;
            match completion.of {
                _ if completion.status != IBV_WC_SUCCESS => entry.vendor_err = 0x81,
                Finished::Message(len) | Finished::Datagram(len) => entry.byte_len = len as u32,
                Finished::Request(_) => {}
            }
        }
        room
    })
}

pub unsafe extern "C" fn req_notify_cq(queue: *mut ibv_cq, _solicited_only: c_int) -> c_int {
    // SAFETY: the queue is live.
    unsafe { handle(queue) }.enter(|adapters, site, station| {
        // All that can finish does so just too early to raise an event.
        adapters.finish_work(site, station);
        site[station].bell.arm();
    });
    0
}

pub unsafe extern "C" fn get_cq_event(
    channel: *mut ibv_comp_channel,
    queue: *mut *mut ibv_cq,
    _context: *mut *mut c_void,
) -> c_int {
    // SAFETY: the channel is live and the output writable.
    unsafe {
        handle(channel).enter(|adapters, site, station| {
            if !site[station].bell.silence() {
                return -1;
            }
            let adapter = adapters.adapter(station);
            adapter.unacknowledged += 1;
            *queue = ptr::with_exposed_provenance_mut(adapter.completion_queue);
            0
        })
    }
}

pub unsafe extern "C" fn ack_cq_events(queue: *mut ibv_cq, count: c_uint) {
    // SAFETY: the queue is live.
    unsafe { handle(queue) }.enter(|adapters, _, station| {
        adapters.adapter(station).unacknowledged -= count;
    });
}

pub unsafe extern "C" fn get_async_event(
    context: *mut ibv_context,
    out: *mut ibv_async_event,
) -> c_int {
    // SAFETY: the context is live and the output writable.
    let (handle, out) = unsafe { (handle(context), &mut *out) };
    handle.enter(|adapters, _, station| {
        let adapter = adapters.adapter(station);
        let Some((event, object)) = adapter.events.pop_front() else {
            adapter.event_bell.silence();
            return -1;
        };
        adapter.unacknowledged += 1;
        (out.event_type, out.element.qp) = (event, ptr::with_exposed_provenance_mut(object));
        0
    })
}

pub unsafe extern "C" fn ack_async_event(event: *mut ibv_async_event) {
    // SAFETY: the event's object is live until this call, and its type says what it is.
    let handle = unsafe {
        match (*event).event_type {
            IBV_EVENT_CQ_ERR => handle((*event).element.cq),
            _ => handle((*event).element.qp),
        }
    };
    handle.enter(|adapters, _, station| adapters.adapter(station).unacknowledged -= 1);
}

pub fn status(outcome: Result<(), Errno>) -> c_int {
    outcome.map_or_else(Errno::raw_os_error, |()| 0)
}
