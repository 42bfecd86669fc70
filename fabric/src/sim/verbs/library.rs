//! The entry points of libibverbs. Each may assume what its manual page asks of the caller.

use std::ffi::{c_char, c_int, c_void};
use std::sync::LazyLock;
use std::{iter, ptr};

use rustix::io::Errno;

use super::adapter::REMOTE_KEY;
use super::model::{AtomicResults, PARTITIONS, PORT};
use super::objects::{create, destroy, destroy_with, handle};
use super::queues::*;
use crate::sim::regions::{
    self, LOCAL_READ, LOCAL_WRITE, REMOTE_ATOMIC, REMOTE_READ, REMOTE_WRITE, Region,
};
use crate::sim::span::Span;
use crate::sim::world::Handle;
use crate::verbs::sys::*;

const COMPLETION_VECTORS: c_int = 3;

pub static LIBRARY: LazyLock<Library> = LazyLock::new(|| Library {
    __library: libloading::os::unix::Library::this().into(),
    ibv_wc_status_str: status_name,
    ibv_event_type_str: event_name,
    ibv_get_device_list: get_device_list,
    ibv_free_device_list: free_device_list,
    ibv_open_device: open_device,
    ibv_close_device: destroy,
    ibv_get_async_event: get_async_event,
    ibv_ack_async_event: ack_async_event,
    ibv_query_device: query_device,
    ibv_query_port: query_port,
    _ibv_query_gid_table: query_gid_table,
    ibv_query_pkey: query_pkey,
    ibv_alloc_pd: alloc_pd,
    ibv_dealloc_pd: destroy,
    ibv_reg_mr: reg_mr,
    ibv_dereg_mr: dereg_mr,
    ibv_create_comp_channel: create_comp_channel,
    ibv_destroy_comp_channel: destroy,
    ibv_create_cq: create_cq,
    ibv_destroy_cq: destroy,
    ibv_get_cq_event: get_cq_event,
    ibv_ack_cq_events: ack_cq_events,
    ibv_create_srq: create_srq,
    ibv_destroy_srq: destroy,
    ibv_create_qp: create_qp,
    ibv_modify_qp: modify_qp,
    ibv_destroy_qp: destroy_qp,
    ibv_create_ah: create_ah,
    ibv_destroy_ah: destroy,
    ibv_fork_init: fork_init,
    ibv_is_fork_initialized: is_fork_initialized,
});

extern "C" fn status_name(status: ibv_wc_status) -> *const c_char {
    let name = match status {
        IBV_WC_WR_FLUSH_ERR => c"flushed",
        IBV_WC_RETRY_EXC_ERR => c"retries exhausted",
        IBV_WC_REM_ACCESS_ERR => c"remote access error",
        _ => c"refused",
    };
    name.as_ptr()
}

extern "C" fn event_name(event: ibv_event_type) -> *const c_char {
    if event == IBV_EVENT_CQ_ERR { c"overrun" } else { c"a peer's request was refused" }.as_ptr()
}

extern "C" fn fork_init() -> c_int {
    0
}

extern "C" fn is_fork_initialized() -> ibv_fork_status {
    IBV_FORK_UNNEEDED
}

unsafe extern "C" fn get_device_list(count: *mut c_int) -> *mut *mut ibv_device {
    let mut device = ibv_device { transport_type: IBV_TRANSPORT_IB, ..Default::default() };
    iter::zip(&mut device.name, b"mlx5_0").for_each(|(to, &from)| *to = from as c_char);
    // SAFETY: the count is writable.
    unsafe { *count = 1 };
    let device = create(&Handle::opening(), &[], |_, _, _| Ok(device));
    Box::into_raw(Box::new([device, ptr::null_mut()])).cast()
}

unsafe extern "C" fn free_device_list(list: *mut *mut ibv_device) {
    // SAFETY: the list came from `get_device_list`.
    unsafe { destroy(Box::from_raw(list.cast::<[*mut ibv_device; 2]>())[0]) };
}

unsafe extern "C" fn open_device(device: *mut ibv_device) -> *mut ibv_context {
    let ops = ibv_context_ops {
        post_send: Some(post_send),
        post_recv: Some(post_recv),
        post_srq_recv: Some(post_srq_recv),
        poll_cq: Some(poll_cq),
        req_notify_cq: Some(req_notify_cq),
        ..Default::default()
    };
    // SAFETY: the device is live.
    create(unsafe { handle(device) }, &[], |adapters, _, station| {
        let async_fd = adapters.adapter(station).event_bell.descriptor()?;
        Ok(ibv_context {
            ops,
            async_fd,
            num_comp_vectors: COMPLETION_VECTORS,
            ..Default::default()
        })
    })
}

unsafe extern "C" fn query_device(context: *mut ibv_context, out: *mut ibv_device_attr) -> c_int {
    // SAFETY: the context is live and the output writable.
    unsafe {
        *out = handle(context).enter(|adapters, _, station| {
            adapters.model().device_attributes(adapters.adapter(station).port)
        });
    }
    0
}

unsafe extern "C" fn query_port(
    context: *mut ibv_context,
    number: u8,
    out: *mut _compat_ibv_port_attr,
) -> c_int {
    // SAFETY: the context is live, and the output is a whole `ibv_port_attr`.
    unsafe {
        *out.cast() = handle(context).enter(|adapters, _, station| {
            adapters.model().port_attributes(station, adapters.adapter(station).port, number)
        });
    }
    0
}

unsafe extern "C" fn query_gid_table(
    context: *mut ibv_context,
    out: *mut ibv_gid_entry,
    room: usize,
    _flags: u32,
    _entry_size: usize,
) -> isize {
    // SAFETY: the context is live.
    let gids = unsafe { handle(context) }.enter(|adapters, _, station| {
        adapters.model().gids(station, adapters.adapter(station).port)
    });
    if gids.len() > room {
        return -libc::EINVAL as isize;
    }
    for (at, &(index, gid_type, value)) in gids.iter().enumerate() {
        let (gid, gid_index) = (ibv_gid { raw: value.octets() }, index.into());
        let entry =
            ibv_gid_entry { gid, gid_index, port_num: PORT.into(), gid_type, ndev_ifindex: 0 };
        // SAFETY: there is room.
        unsafe { out.add(at).write(entry) };
    }
    gids.len() as isize
}

unsafe extern "C" fn query_pkey(_: *mut ibv_context, _: u8, index: c_int, out: *mut u16) -> c_int {
    let Some(key) = PARTITIONS.get(index as usize) else { return -1 };
    // SAFETY: the output is writable.
    unsafe { *out = key.to_be() };
    0
}

unsafe extern "C" fn alloc_pd(context: *mut ibv_context) -> *mut ibv_pd {
    // SAFETY: the context is live.
    create(unsafe { handle(context) }, &[context.addr()], |_, _, _| Ok(ibv_pd::default()))
}

unsafe extern "C" fn reg_mr(
    domain: *mut ibv_pd,
    base: *mut c_void,
    len: usize,
    access: c_int,
) -> *mut ibv_mr {
    let table = [
        (IBV_ACCESS_LOCAL_WRITE.into(), LOCAL_WRITE),
        (IBV_ACCESS_REMOTE_READ.into(), REMOTE_READ),
        (IBV_ACCESS_REMOTE_WRITE.into(), REMOTE_WRITE),
        (IBV_ACCESS_REMOTE_ATOMIC.into(), REMOTE_ATOMIC),
    ];
    let rights = LOCAL_READ | regions::rights(access as u64, table);
    // SAFETY: the domain is live, and the memory stays mapped while it is registered.
    let (handle, span) = unsafe { (handle(domain), Span::new(base.cast(), len)) };
    create(handle, &[domain.addr()], |adapters, site, station| {
        let lacks_atomics = adapters.model().atomics == AtomicResults::Absent;
        if (rights & (REMOTE_WRITE | REMOTE_ATOMIC) != 0 && rights & LOCAL_WRITE == 0)
            || (rights & REMOTE_ATOMIC != 0 && lacks_atomics)
        {
            return Err(Errno::INVAL);
        }
        let region = Region { span, rights, start: base as u64, pinned: true };
        let lkey = site.register(station, region, None)? as u32;
        Ok(ibv_mr { lkey, rkey: lkey ^ REMOTE_KEY, ..Default::default() })
    })
}

unsafe extern "C" fn dereg_mr(region: *mut ibv_mr) -> c_int {
    // SAFETY: the region is live.
    unsafe {
        let key = (*region).lkey;
        destroy_with(region, |adapters, site, station| {
            adapters.check_unused(site, station, key);
            site.deregister(station, key.into());
        })
    }
}

unsafe extern "C" fn create_comp_channel(context: *mut ibv_context) -> *mut ibv_comp_channel {
    // SAFETY: the context is live.
    create(unsafe { handle(context) }, &[context.addr()], |_, site, station| {
        Ok(ibv_comp_channel { context, fd: site[station].bell.descriptor()?, refcnt: 0 })
    })
}

unsafe extern "C" fn create_cq(
    context: *mut ibv_context,
    depth: c_int,
    _: *mut c_void,
    channel: *mut ibv_comp_channel,
    vector: c_int,
) -> *mut ibv_cq {
    // SAFETY: the context is live.
    let handle = unsafe { handle(context) };
    let queue = create(handle, &[channel.addr()], |adapters, _, station| {
        if depth > adapters.model().completion_depth || !(0..COMPLETION_VECTORS).contains(&vector) {
            return Err(Errno::INVAL);
        }
        adapters.adapter(station).completion_depth = depth as usize;
        Ok(ibv_cq::default())
    });
    handle.enter(|adapters, _, station| {
        adapters.adapter(station).completion_queue = queue.expose_provenance();
    });
    queue
}

unsafe extern "C" fn create_srq(domain: *mut ibv_pd, wish: *mut ibv_srq_init_attr) -> *mut ibv_srq {
    // SAFETY: both are live.
    let (handle, depth) = unsafe { (handle(domain), (*wish).attr.max_wr) };
    create(handle, &[domain.addr()], |adapters, _, station| {
        if depth > adapters.model().receive_depth as u32 {
            return Err(Errno::INVAL);
        }
        adapters.adapter(station).receive_room = depth as usize;
        Ok(ibv_srq::default())
    })
}

unsafe extern "C" fn create_qp(domain: *mut ibv_pd, wish: *mut ibv_qp_init_attr) -> *mut ibv_qp {
    // SAFETY: both are live.
    let (handle, wish) = unsafe { (handle(domain), &*wish) };
    let uses = [domain.addr(), wish.send_cq.addr(), wish.recv_cq.addr(), wish.srq.addr()];
    let pair = create(handle, &uses, |adapters, site, station| {
        if site[station].is_exhausted {
            return Err(Errno::NOMEM);
        }
        Ok(ibv_qp { qp_num: adapters.add_pair(station, wish)?, ..Default::default() })
    });
    // SAFETY: the queue pair is new, or null.
    if let Some(new) = unsafe { pair.as_ref() } {
        handle.enter(|adapters, _, _| adapters.pair(new.qp_num).object = pair.expose_provenance());
    }
    pair
}

unsafe extern "C" fn modify_qp(pair: *mut ibv_qp, change: *mut ibv_qp_attr, mask: c_int) -> c_int {
    // SAFETY: both are live.
    let (handle, number, change) = unsafe { (handle(pair), (*pair).qp_num, &*change) };
    status(handle.enter(|adapters, site, _| adapters.modify(site, number, change, mask as u32)))
}

unsafe extern "C" fn destroy_qp(pair: *mut ibv_qp) -> c_int {
    // SAFETY: the queue pair is live.
    unsafe {
        let number = (*pair).qp_num;
        destroy_with(pair, |adapters, site, _| adapters.remove_pair(site, number))
    }
}

/// The station that an address handle leads to is kept in its `handle`.
unsafe extern "C" fn create_ah(domain: *mut ibv_pd, route: *mut ibv_ah_attr) -> *mut ibv_ah {
    // SAFETY: both are live.
    let (handle, route) = unsafe { (handle(domain), &*route) };
    create(handle, &[domain.addr()], |adapters, site, station| {
        Ok(ibv_ah { handle: adapters.resolve(site, station, route)? as u32, ..Default::default() })
    })
}
