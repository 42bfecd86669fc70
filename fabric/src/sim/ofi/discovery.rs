//! `fi_getinfo` and its companions.

use std::ffi::{c_char, c_int};
use std::ptr::null_mut;

use super::provider::Provider;
use crate::Atomics;
use crate::ofi::sys::*;
use crate::sim::world::Handle;
use crate::text::text;

/// An `fi_info` with the attributes that it points to.
#[repr(C)]
#[derive(Clone, Copy)]
struct Entry {
    info: fi_info,
    transmit: fi_tx_attr,
    receive: fi_rx_attr,
    endpoint: fi_ep_attr,
    domain: fi_domain_attr,
    fabric: fi_fabric_attr,
}

pub unsafe extern "C" fn dupinfo(original: *const fi_info) -> *mut fi_info {
    // SAFETY: every `fi_info` here is an `Entry`, for which zero is valid; names are C strings.
    // A job key is attached only to an entry that is not copied again.
    unsafe {
        let entry = original.cast::<Entry>().as_ref().map_or(std::mem::zeroed(), |entry| *entry);
        let entry = Box::into_raw(Box::new(entry));
        (*entry).info.tx_attr = &raw mut (*entry).transmit;
        (*entry).info.rx_attr = &raw mut (*entry).receive;
        (*entry).info.ep_attr = &raw mut (*entry).endpoint;
        (*entry).info.domain_attr = &raw mut (*entry).domain;
        (*entry).info.fabric_attr = &raw mut (*entry).fabric;
        if !(*entry).fabric.prov_name.is_null() {
            (*entry).fabric.prov_name = libc::strdup((*entry).fabric.prov_name);
        }
        entry.cast()
    }
}

pub unsafe extern "C" fn freeinfo(info: *mut fi_info) {
    // SAFETY: `dupinfo` boxed the entry, which owns these two allocations.
    unsafe {
        let entry = Box::from_raw(info.cast::<Entry>());
        libc::free(entry.fabric.prov_name.cast());
        libc::free(entry.endpoint.auth_key.cast());
    }
}

pub unsafe extern "C" fn getinfo(
    _version: u32,
    _node: *const c_char,
    _service: *const c_char,
    _flags: u64,
    hints: *const fi_info,
    found: *mut *mut fi_info,
) -> c_int {
    let handle = Handle::<Provider>::opening();
    // SAFETY: the hints came from `dupinfo`.
    let mut entry = unsafe { *hints.cast::<Entry>() };
    // SAFETY: null or a C string.
    let wanted = unsafe { text(entry.fabric.prov_name) };
    let manners = handle.enter(|provider, _, _| provider.manners).with(entry.info.caps);
    let name = manners.name.to_string_lossy();
    let matches = (wanted.is_empty() || wanted == name || name.starts_with(&format!("{wanted};")))
        && entry.endpoint.type_ == FI_EP_RDM
        && (entry.info.caps & FI_ATOMIC == 0 || manners.atomics != Atomics::Absent)
        && manners.mode & !entry.info.mode == 0
        && manners.mr_mode & !entry.domain.mr_mode == 0
        && (entry.transmit.msg_order | entry.receive.msg_order) & !manners.order == 0;
    if !matches {
        return -FI_ENODATA;
    }
    let build = handle.enter(|provider, site, _| provider.build(site));
    let optional = if build.takes_options { manners.optional_mr_mode } else { 0 };
    entry.info.mode = manners.mode;
    entry.info.addr_format = if manners.has_text_names { FI_ADDR_STR } else { FI_FORMAT_UNSPEC };
    (entry.transmit.size, entry.receive.size) = (build.transmits, build.receives);
    let endpoint = &mut entry.endpoint;
    endpoint.max_msg_size = build.largest;
    [endpoint.max_order_raw_size, endpoint.max_order_war_size, endpoint.max_order_waw_size] =
        manners.order_sizes;
    entry.domain.mr_mode &= manners.mr_mode | optional;
    entry.domain.mr_key_size = manners.key_size;
    entry.domain.av_type = if build.takes_options { FI_AV_MAP } else { FI_AV_TABLE };
    entry.domain.name = c"sim0".as_ptr().cast_mut();
    entry.fabric.name = c"simulated".as_ptr().cast_mut();
    entry.fabric.prov_name = manners.name.as_ptr().cast_mut();
    entry.info.next = null_mut();
    // SAFETY: `entry` is an `Entry`, and the caller gave room for the answer.
    unsafe { found.write(dupinfo((&raw const entry).cast())) };
    0
}

pub unsafe extern "C" fn strerror(code: c_int) -> *const c_char {
    match code as u32 {
        FI_ETRUNC => c"Truncation error".as_ptr(),
        FI_EOVERRUN => c"Queue has been overrun".as_ptr(),
        256.. => c"Unspecified error".as_ptr(),
        // SAFETY: any number will do.
        _ => unsafe { libc::strerror(code) },
    }
}
