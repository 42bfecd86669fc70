//! Opening, binding and closing libfabric's objects.

use std::ffi::{c_int, c_void};
use std::mem::zeroed;
use std::ptr;

use super::endpoint::{Class, Endpoint};
use super::{calls, manners};
use crate::ofi::sys::*;
use crate::sim::bus::Span;
use crate::sim::regions::{LOCAL_READ, LOCAL_WRITE, REMOTE_READ, REMOTE_WRITE, Region, Rights};
use crate::sim::site::{Site, StationId};
use crate::sim::world::{Handle, World};

const KEY_NOT_AVAILABLE: u64 = u64::MAX;
/// Starts an endpoint's name, whose second word is its station.
const NAME_TAG: u64 = u64::from_le_bytes(*b"sim name");

/// What the back end sees of an object.
#[repr(C)]
#[derive(Clone, Copy)]
union Face {
    fid: fid,
    fabric: fid_fabric,
    domain: fid_domain,
    endpoint: fid_ep,
    addresses: fid_av,
    queue: fid_cq,
    region: fid_mr,
}

#[repr(C)]
struct Object {
    face: Face,
    handle: Handle,
    class: Class,
    /// A region's key, the rights that it has once enabled, and whether it is bound.
    region: (u64, Rights, bool),
}

/// A function table in which all that is not named is missing.
macro_rules! table {
    ($type:ident { $($field:ident: $function:expr),* $(,)? }) => {{
        // SAFETY: a table holds a size and optional functions.
        static TABLE: $type = $type { $($field: Some($function),)* ..unsafe { zeroed() } };
        (&raw const TABLE).cast_mut()
    }};
}

/// Runs a call on the world of `object`, which must be open.
pub unsafe fn enter<T, R>(object: *mut T, call: impl FnOnce(&mut World, StationId) -> R) -> R {
    // SAFETY: every object that the back end holds is an `Object`.
    unsafe { &(*object.cast::<Object>()).handle }.enter(call)
}

/// Stores a new object in `out`, which must be valid, with the tables of its class.
unsafe fn create<T>(handle: Handle, class: Class, out: *mut *mut T) -> *mut Object {
    // SAFETY: zero is valid for every face.
    let mut face: Face = unsafe { zeroed() };
    face.fid.ops = table!(fi_ops { close: close, bind: bind, control: control });
    match class {
        Class::Fabric => {
            face.fabric.ops =
                table!(fi_ops_fabric { domain: open_domain, trywait: calls::try_wait });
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
        Class::Addresses => face.addresses.ops = table!(fi_ops_av { insert: insert }),
        Class::Endpoint => {
            face.endpoint.cm = table!(fi_ops_cm { getname: name });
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
    handle.enter(|world, me| world.ofi.at(me).open[class as usize] += 1);
    let object = Box::into_raw(Box::new(Object { face, handle, class, region: (0, 0, false) }));
    // SAFETY: the caller's promise.
    unsafe { out.write(object.cast()) };
    object
}

/// As [`create`], on the station of `parent`, which must be open.
unsafe fn create_in<P, T>(parent: *mut P, class: Class, out: *mut *mut T) -> *mut Object {
    // SAFETY: the caller's promises.
    unsafe { create((*parent.cast::<Object>()).handle.clone(), class, out) }
}

pub unsafe extern "C" fn open_fabric(
    _: *mut fi_fabric_attr,
    out: *mut *mut fid_fabric,
    _: *mut c_void,
) -> c_int {
    let handle = Handle::opening();
    handle.enter(|world, me| world.ofi.add(me, Endpoint::new(manners::of(handle.profile))));
    // SAFETY: the back end passes valid pointers, here and in all that follows.
    unsafe { create(handle, Class::Fabric, out) };
    0
}

unsafe extern "C" fn open_domain(
    fabric: *mut fid_fabric,
    info: *mut fi_info,
    out: *mut *mut fid_domain,
    _: *mut c_void,
) -> c_int {
    // SAFETY: see `open_fabric`.
    unsafe {
        let (caps, domain) = ((*info).caps, *(*info).domain_attr);
        enter(fabric, |world, me| {
            let manners = &mut world.ofi.at(me).manners;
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
    // SAFETY: see `open_fabric`.
    unsafe {
        let fi_cq_attr { size, format, wait_obj, .. } = *attributes;
        let wakes = enter(domain, |world, me| {
            world.ofi.at(me).queue_size = size;
            world.ofi.at(me).manners.wakes
        });
        if format != FI_CQ_FORMAT_MSG || !(wait_obj == FI_WAIT_NONE || wakes) {
            return -FI_ENOSYS;
        }
        create_in(domain, Class::Queue, out);
    }
    0
}

unsafe extern "C" fn open_addresses(
    domain: *mut fid_domain,
    attributes: *mut fi_av_attr,
    out: *mut *mut fid_av,
    _: *mut c_void,
) -> c_int {
    // SAFETY: see `open_fabric`.
    unsafe {
        let first = if (*attributes).type_ == FI_AV_MAP { 0x5eed_0000 } else { 0 };
        enter(domain, |world, me| world.ofi.at(me).first_address = first);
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
    // SAFETY: see `open_fabric`.
    unsafe {
        let fi_ep_attr { auth_key, auth_key_size, .. } = *(*info).ep_attr;
        let key = (!auth_key.is_null()).then(|| Span::new(auth_key, auth_key_size).load());
        enter(domain, |world, me| world.ofi.at(me).job_key = key);
        create_in(domain, Class::Endpoint, out);
    }
    0
}

unsafe extern "C" fn name(endpoint: fid_t, name: *mut c_void, len: *mut usize) -> c_int {
    // SAFETY: see `open_fabric`.
    unsafe {
        if len.replace(16) < 16 {
            return -(FI_ETOOSMALL as i32);
        }
        let words = enter(endpoint, |_, me| [NAME_TAG, me as u64]);
        name.cast::<[u64; 2]>().write_unaligned(words);
    }
    0
}

unsafe extern "C" fn insert(
    addresses: *mut fid_av,
    name: *const c_void,
    _count: usize,
    out: *mut fi_addr_t,
    _flags: u64,
    _: *mut c_void,
) -> c_int {
    // SAFETY: see `open_fabric`.
    unsafe {
        let [tag, station] = name.cast::<[u64; 2]>().read();
        enter(addresses, |world, me| {
            if tag != NAME_TAG || !world.ofi.exists(station as usize) {
                return 0;
            }
            let endpoint = world.ofi.at(me);
            out.write(endpoint.first_address + endpoint.addresses.len() as u64);
            endpoint.addresses.push(station as usize);
            1
        })
    }
}

/// A descriptor is not its region's key, so that one cannot pass for the other.
pub fn key_of(descriptor: *mut c_void) -> Option<u64> {
    (!descriptor.is_null()).then(|| !descriptor.addr() as u64)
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
    let rights = [
        (FI_SEND | FI_WRITE, LOCAL_READ),
        (FI_RECV | FI_READ, LOCAL_WRITE),
        (FI_REMOTE_READ, REMOTE_READ),
        (FI_REMOTE_WRITE, REMOTE_WRITE),
    ];
    let granted = rights.into_iter().filter(|(flags, _)| access & flags == *flags);
    let rights = granted.fold(0, |all, (_, right)| all | right);
    // SAFETY: see `open_fabric`; the memory stays valid while it is registered.
    let span = unsafe { Span::new(base.cast(), len) };
    let add = |World { site, ofi, .. }: &mut World, me| {
        let manners = ofi.at(me).manners;
        let key = (manners.mr_mode & FI_MR_PROV_KEY == 0).then_some(requested_key);
        if key.is_some_and(|key| key > u64::MAX >> (64 - 8 * manners.key_size)) {
            return Err(refuse(site, me, "a requested key is too wide"));
        }
        let start = if manners.mr_mode & FI_MR_VIRT_ADDR == 0 { 0 } else { span.address() as u64 };
        let region = Region { span, rights, start, pinned: manners.pins_memory };
        let key = site.register(me, region, key).map_err(|error| -error.raw_os_error())?;
        let enabled = manners.mr_mode & FI_MR_ENDPOINT == 0;
        if !enabled {
            site[me].regions.get_mut(key).expect("just registered").rights = 0;
        }
        Ok((key, enabled))
    };
    // SAFETY: see `open_fabric`.
    unsafe {
        let (key, enabled) = match enter(domain, add) {
            Ok(added) => added,
            Err(code) => return code,
        };
        let object = &mut *create_in(domain, Class::Region, out);
        object.region = (key, rights, false);
        object.face.region.mem_desc = ptr::without_provenance_mut(!key as usize);
        object.face.region.key = if enabled { key } else { KEY_NOT_AVAILABLE };
    }
    0
}

unsafe extern "C" fn bind(object: *mut fid, other: *mut fid, flags: u64) -> c_int {
    // SAFETY: see `open_fabric`.
    let (object, other) = unsafe { (&mut *object.cast::<Object>(), &*other.cast::<Object>()) };
    object.handle.enter(|World { site, ofi, .. }, me| {
        let endpoint = ofi.at(me);
        match (object.class, other.class) {
            (Class::Endpoint, Class::Addresses) if !endpoint.enabled => endpoint.bound[0] = true,
            (Class::Endpoint, Class::Queue) if !endpoint.enabled => {
                endpoint.bound[1] = flags == FI_TRANSMIT | FI_RECV;
            }
            (Class::Region, Class::Endpoint) if endpoint.manners.mr_mode & FI_MR_ENDPOINT != 0 => {
                object.region.2 = true;
            }
            (one, other) => return refuse(site, me, &format!("{one:?} bound to {other:?}")),
        }
        0
    })
}

unsafe extern "C" fn control(object: *mut fid, command: c_int, argument: *mut c_void) -> c_int {
    // SAFETY: see `open_fabric`.
    let object = unsafe { &mut *object.cast::<Object>() };
    object.handle.enter(|World { site, ofi, .. }, me| {
        let (endpoint, (key, rights, bound)) = (ofi.at(me), object.region);
        match (object.class, command as u32) {
            (Class::Endpoint, FI_ENABLE) if endpoint.bound == [true; 2] => endpoint.enabled = true,
            (Class::Region, FI_ENABLE) if bound => {
                site[me].regions.get_mut(key).expect("the region is open").rights = rights;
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
    // SAFETY: see `open_fabric`.
    let Object { handle, class, region: (key, ..), .. } = unsafe { &*object };
    let code = handle.enter(|World { site, ofi, .. }, me| {
        if *class == Class::Endpoint {
            ofi.shut_down(site, me);
        }
        let endpoint = ofi.at(me);
        let is_open = |class: Class| endpoint.open[class as usize] > 0;
        let users: &[Class] = match class {
            Class::Fabric => &[Class::Domain],
            Class::Domain => &[Class::Queue, Class::Addresses, Class::Endpoint, Class::Region],
            Class::Queue | Class::Addresses => &[Class::Endpoint],
            Class::Endpoint | Class::Region => &[],
        };
        if let Some(user) = users.iter().find(|&&user| is_open(user)) {
            return refuse(site, me, &format!("{class:?} closed before {user:?}"));
        }
        let binds_regions = endpoint.manners.mr_mode & FI_MR_ENDPOINT != 0;
        match class {
            Class::Endpoint if binds_regions && is_open(Class::Region) => return -libc::EBUSY,
            Class::Region => site.deregister(me, *key),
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

/// Records a violation, and returns the code for it.
pub fn refuse(site: &mut Site, station: StationId, what: &str) -> c_int {
    site.violation(station, what);
    -libc::EINVAL
}
