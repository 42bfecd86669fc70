//! The C objects that the provider hands out, and the way back from them.

use std::ffi::c_void;
use std::ptr;

use super::endpoint::Class;
use super::provider::Provider;
use crate::ofi::sys::*;
use crate::sim::regions::Rights;
use crate::sim::world::Handle;

/// What the back end sees of an object.
#[repr(C)]
#[derive(Clone, Copy)]
pub union Face {
    pub fid: fid,
    pub fabric: fid_fabric,
    pub domain: fid_domain,
    pub endpoint: fid_ep,
    pub addresses: fid_av,
    pub queue: fid_cq,
    pub events: fid_eq,
    pub region: fid_mr,
}

/// What a pointer to any face really points to.
#[repr(C)]
pub struct Object {
    pub face: Face,
    pub handle: Handle<Provider>,
    pub class: Class,
    /// Only a region uses this.
    pub registration: Registration,
}

#[derive(Clone, Copy, Default)]
pub struct Registration {
    pub key: u64,
    /// What it allows once it is enabled.
    pub rights: Rights,
    pub is_bound: bool,
}

/// # Safety
/// `object` is the face of an [`Object`] that stays open for `'a`.
pub unsafe fn handle<'a, T>(object: *mut T) -> &'a Handle<Provider> {
    // SAFETY: promised by the caller; the face is the first field.
    unsafe { &(*object.cast::<Object>()).handle }
}

/// A descriptor is not its region's key, so that one cannot pass for the other.
pub fn descriptor_of(key: u64) -> *mut c_void {
    ptr::without_provenance_mut(!key as usize)
}

pub fn key_of(descriptor: *mut c_void) -> Option<u64> {
    (!descriptor.is_null()).then(|| !descriptor.addr() as u64)
}
