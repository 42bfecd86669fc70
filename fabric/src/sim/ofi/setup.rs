//! Opening, binding and closing libfabric's objects.
//!
//! Each entry point may assume what its manual page asks of the caller.

use std::ffi::{c_int, c_void};
use std::mem::zeroed;

use super::endpoint::{Class, Endpoint};
use super::objects::{Face, Object, Registration, descriptor_of, handle};
use super::provider::{Provider, refuse};
use super::{calls, names};
use crate::ofi::sys::*;
use crate::sim::regions::{self, LOCAL_READ, LOCAL_WRITE, REMOTE_READ, REMOTE_WRITE, Region};
use crate::sim::site::Site;
use crate::sim::span::Span;
use crate::sim::world::Handle;

const KEY_NOT_AVAILABLE: u64 = u64::MAX;

/// A function table in which all that is not named is missing.
macro_rules! table {
    ($type:ident { $($field:ident: $function:expr),* $(,)? }) => {{
        // SAFETY: a table holds a size and optional functions.
        static TABLE: $type = $type { $($field: Some($function),)* ..unsafe { zeroed() } };
        (&raw const TABLE).cast_mut()
    }};
}

/// Stores a new object in `out`, with the tables of its class.
///
/// # Safety
/// `out` is writable.
unsafe fn create<T>(handle: Handle<Provider>, class: Class, out: *mut *mut T) -> *mut Object {
    // SAFETY: zero is valid for every face.
    let mut face: Face = unsafe { zeroed() };
    face.fid.ops = table!(fi_ops { close: close, bind: bind, control: control });
    match class {
        Class::Fabric => {
            face.fabric.ops = table!(fi_ops_fabric {
                domain: open_domain,
                eq_open: open_events,
                trywait: calls::try_wait
            });
        }
        Class::Domain => {
            face.domain.mr = table!(fi_ops_mr { reg: register });
            face.domain.ops = table!(fi_ops_domain {
                av_open: open_addresses,
                cq_open: open_queue,
                endpoint: open_endpoint,
            });
        }
        Class::Queue => {
            face.queue.ops = table!(fi_ops_cq {
                read: calls::read_queue,
                readerr: calls::read_error,
                strerror: calls::describe_error,
            });
        }
        Class::Events => face.events.ops = table!(fi_ops_eq { readerr: calls::read_event }),
        Class::Addresses => face.addresses.ops = table!(fi_ops_av { insert: names::insert }),
        Class::Endpoint => {
            face.endpoint.cm = table!(fi_ops_cm { getname: names::name });
            face.endpoint.msg = table!(fi_ops_msg { recv: calls::receive, sendmsg: calls::send });
            face.endpoint.rma = table!(fi_ops_rma { readmsg: calls::read, writemsg: calls::write });
            face.endpoint.atomic = table!(fi_ops_atomic {
                readwritemsg: calls::fetch,
                compwritemsg: calls::compare,
                readwritevalid: calls::is_valid,
                compwritevalid: calls::is_valid,
            });
        }
        Class::Region => {}
    }
    handle.enter(|provider, _, me| provider.endpoints[me].open[class as usize] += 1);
    let registration = Registration::default();
    let object = Box::into_raw(Box::new(Object { face, handle, class, registration }));
    // SAFETY: the caller's promise.
    unsafe { out.write(object.cast()) };
    object
}

/// As [`create`], on the station of `parent`.
///
/// # Safety
/// `parent` is open and `out` writable.
unsafe fn create_in<P, T>(parent: *mut P, class: Class, out: *mut *mut T) -> *mut Object {
    // SAFETY: the caller's promises.
    unsafe { create(handle(parent).clone(), class, out) }
}

pub unsafe extern "C" fn open_fabric(
    _: *mut fi_fabric_attr,
    out: *mut *mut fid_fabric,
    _: *mut c_void,
) -> c_int {
    let handle = Handle::<Provider>::opening();
    handle.enter(|provider, _, me| provider.endpoints.add(me, Endpoint::new(provider.manners)));
    // SAFETY: `out` is writable.
    unsafe { create(handle, Class::Fabric, out) };
    0
}

unsafe extern "C" fn open_domain(
    fabric: *mut fid_fabric,
    info: *mut fi_info,
    out: *mut *mut fid_domain,
    _: *mut c_void,
) -> c_int {
    // SAFETY: the fabric is open, `info` came from `dupinfo`, and `out` is writable.
    unsafe {
        let (caps, domain) = ((*info).caps, *(*info).domain_attr);
        handle(fabric).enter(|provider, _, me| {
            let manners = &mut provider.endpoints[me].manners;
            *manners = manners.with(caps);
            (manners.mr_mode, manners.order) = (domain.mr_mode, (*(*info).tx_attr).msg_order);
        });
        create_in(fabric, Class::Domain, out);
    }
    0
}

unsafe extern "C" fn open_queue(
    domain: *mut fid_domain,
    attributes: *mut fi_cq_attr,
    out: *mut *mut fid_cq,
    _: *mut c_void,
) -> c_int {
    // SAFETY: the domain is open, the attributes are readable, and `out` is writable.
    unsafe {
        let fi_cq_attr { size, format, wait_obj, .. } = *attributes;
        let wakes = handle(domain).enter(|provider, _, me| {
            provider.endpoints[me].queue_size = size;
            provider.endpoints[me].manners.wakes
        });
        if format != FI_CQ_FORMAT_MSG || !(wait_obj == FI_WAIT_NONE || wakes) {
            return -FI_ENOSYS;
        }
        create_in(domain, Class::Queue, out);
    }
    0
}

unsafe extern "C" fn open_events(
    fabric: *mut fid_fabric,
    _: *mut fi_eq_attr,
    out: *mut *mut fid_eq,
    _: *mut c_void,
) -> c_int {
    // SAFETY: the fabric is open and `out` writable.
    unsafe {
        if !handle(fabric).enter(|provider, _, _| provider.manners.reports_events) {
            return -FI_ENOSYS;
        }
        create_in(fabric, Class::Events, out);
    }
    0
}

unsafe extern "C" fn open_addresses(
    domain: *mut fid_domain,
    attributes: *mut fi_av_attr,
    out: *mut *mut fid_av,
    _: *mut c_void,
) -> c_int {
    // SAFETY: the domain is open, the attributes are readable, and `out` is writable.
    unsafe {
        let first = if (*attributes).type_ == FI_AV_MAP { 0x5eed_0000 } else { 0 };
        handle(domain).enter(|provider, _, me| provider.endpoints[me].first_address = first);
        create_in(domain, Class::Addresses, out);
    }
    0
}

unsafe extern "C" fn open_endpoint(
    domain: *mut fid_domain,
    info: *mut fi_info,
    out: *mut *mut fid_ep,
    _: *mut c_void,
) -> c_int {
    // SAFETY: the domain is open, `info` and its key are readable, and `out` is writable.
    unsafe {
        let fi_ep_attr { auth_key, auth_key_size, .. } = *(*info).ep_attr;
        let key = (!auth_key.is_null()).then(|| Span::new(auth_key, auth_key_size).load());
        handle(domain).enter(|provider, _, me| provider.endpoints[me].job_key = key);
        create_in(domain, Class::Endpoint, out);
    }
    0
}

unsafe extern "C" fn register(
    domain: *mut fid,
    base: *const c_void,
    len: usize,
    access: u64,
    _offset: u64,
    requested_key: u64,
    _flags: u64,
    out: *mut *mut fid_mr,
    _: *mut c_void,
) -> c_int {
    let table = [
        (FI_SEND | FI_WRITE, LOCAL_READ),
        (FI_RECV | FI_READ, LOCAL_WRITE),
        (FI_REMOTE_READ, REMOTE_READ),
        (FI_REMOTE_WRITE, REMOTE_WRITE),
    ];
    let rights = regions::rights(access, table);
    // SAFETY: the memory stays valid while it is registered.
    let span = unsafe { Span::new(base.cast(), len) };
    let add = |provider: &mut Provider, site: &mut Site, me| {
        let manners = provider.endpoints[me].manners;
        let key = (manners.mr_mode & FI_MR_PROV_KEY == 0).then_some(requested_key);
        if key.is_some_and(|key| key > u64::MAX >> (64 - 8 * manners.key_size)) {
            return Err(refuse(site, me, "a requested key is too wide"));
        }
        let start = if manners.mr_mode & FI_MR_VIRT_ADDR == 0 { 0 } else { span.address() as u64 };
        let region = Region { span, rights, start, pinned: manners.pins_memory };
        let key = site.register(me, region, key).map_err(|error| -error.raw_os_error())?;
        let enabled = manners.mr_mode & FI_MR_ENDPOINT == 0;
        if !enabled {
            site[me].regions.set_rights(key, 0);
        }
        Ok((key, enabled))
    };
    // SAFETY: the domain is open and `out` writable. Nobody else has the new object yet.
    unsafe {
        let (key, enabled) = match handle(domain).enter(add) {
            Ok(added) => added,
            Err(code) => return code,
        };
        let object = &mut *create_in(domain, Class::Region, out);
        object.registration = Registration { key, rights, is_bound: false };
        object.face.region.mem_desc = descriptor_of(key);
        object.face.region.key = if enabled { key } else { KEY_NOT_AVAILABLE };
    }
    0
}

unsafe extern "C" fn bind(object: *mut fid, other: *mut fid, flags: u64) -> c_int {
    // SAFETY: both are open, and no object is bound to itself.
    let (object, other) = unsafe { (&mut *object.cast::<Object>(), &*other.cast::<Object>()) };
    object.handle.enter(|provider, site, me| {
        let endpoint = &mut provider.endpoints[me];
        match (object.class, other.class) {
            (Class::Endpoint, Class::Addresses) if !endpoint.enabled => {
                endpoint.addresses_are_bound = true;
            }
            (Class::Endpoint, Class::Queue) if !endpoint.enabled => {
                endpoint.queue_is_bound = flags == FI_TRANSMIT | FI_RECV;
            }
            (Class::Endpoint, Class::Events) if !endpoint.enabled => {
                endpoint.events = Some(Vec::new())
            }
            (Class::Region, Class::Endpoint) if endpoint.manners.mr_mode & FI_MR_ENDPOINT != 0 => {
                object.registration.is_bound = true;
            }
            (one, other) => return refuse(site, me, &format!("{one:?} bound to {other:?}")),
        }
        0
    })
}

unsafe extern "C" fn control(object: *mut fid, command: c_int, argument: *mut c_void) -> c_int {
    // SAFETY: it is open, and the back end makes one call at a time.
    let object = unsafe { &mut *object.cast::<Object>() };
    object.handle.enter(|provider, site, me| {
        let Registration { key, rights, is_bound } = object.registration;
        let endpoint = &mut provider.endpoints[me];
        let can_enable = endpoint.addresses_are_bound && endpoint.queue_is_bound;
        match (object.class, command as u32) {
            (Class::Endpoint, FI_ENABLE) if can_enable => endpoint.enabled = true,
            (Class::Region, FI_ENABLE) if is_bound => {
                site[me].regions.set_rights(key, rights);
                object.face.region.key = key;
            }
            (Class::Queue, FI_GETWAIT) => {
                match site[me].bell.descriptor() {
                    // SAFETY: the argument of this command is room for a descriptor.
                    Ok(descriptor) => unsafe { argument.cast::<c_int>().write(descriptor) },
                    Err(error) => return -error.raw_os_error(),
                }
            }
            (class, _) => {
                return refuse(site, me, &format!("{class:?} is not ready for {command}"));
            }
        }
        0
    })
}

unsafe extern "C" fn close(object: *mut fid) -> c_int {
    let object = object.cast::<Object>();
    // SAFETY: it is open until the end of this call.
    let Object { handle, class, registration, .. } = unsafe { &*object };
    let code = handle.enter(|provider, site, me| {
        if *class == Class::Endpoint {
            provider.shut_down(site, me);
        }
        let endpoint = &mut provider.endpoints[me];
        let is_open = |class: Class| endpoint.open[class as usize] > 0;
        let users: &[Class] = match class {
            Class::Fabric => &[Class::Domain, Class::Events],
            Class::Domain => &[Class::Queue, Class::Addresses, Class::Endpoint, Class::Region],
            Class::Queue | Class::Events | Class::Addresses => &[Class::Endpoint],
            Class::Endpoint | Class::Region => &[],
        };
        if let Some(user) = users.iter().find(|&&user| is_open(user)) {
            return refuse(site, me, &format!("{class:?} closed before {user:?}"));
        }
        let binds_regions = endpoint.manners.mr_mode & FI_MR_ENDPOINT != 0;
        match class {
            Class::Endpoint if binds_regions && is_open(Class::Region) => return -libc::EBUSY,
            Class::Region => site.deregister(me, registration.key),
            Class::Fabric => site[me].bell = Default::default(),
            _ => {}
        }
        endpoint.open[*class as usize] -= 1;
        0
    });
    if code == 0 {
        // SAFETY: `create` boxed it, and the back end forgets what it has closed.
        drop(unsafe { Box::from_raw(object) });
    }
    code
}
