//! The names of endpoints, and inserting them into address vectors.

use std::ffi::{c_int, c_void};

use super::objects::handle;
use crate::ofi::sys::*;
use crate::text::text;

/// [`TAG`], and then the endpoint's station. A name in text is the station alone.
type Name = [u64; 2];
const TAG: u64 = u64::from_le_bytes(*b"sim name");

pub unsafe extern "C" fn name(endpoint: fid_t, out: *mut c_void, len: *mut usize) -> c_int {
    // SAFETY: the endpoint is open, and `out` has the room that `len` says.
    unsafe {
        let name =
            handle(endpoint).enter(|provider, _, me| match provider.manners.has_text_names {
                true => format!("{me:0width$}\0", width = 1 + me % 3).into_bytes(),
                false => bytemuck::bytes_of::<Name>(&[TAG, me as u64]).to_vec(),
            });
        if len.replace(name.len()) < name.len() {
            return -(FI_ETOOSMALL as i32);
        }
        out.cast::<u8>().copy_from_nonoverlapping(name.as_ptr(), name.len());
    }
    0
}

pub unsafe extern "C" fn insert(
    addresses: *mut fid_av,
    name: *const c_void,
    _count: usize,
    out: *mut fi_addr_t,
    _flags: u64,
    _: *mut c_void,
) -> c_int {
    // SAFETY: the vector is open, `name` is a whole and aligned one, and `out` is writable.
    unsafe {
        handle(addresses).enter(|provider, _, me| {
            let [tag, station] = match provider.manners.has_text_names {
                true => [TAG, text(name.cast()).parse().unwrap_or(u64::MAX)],
                false => name.cast::<Name>().read(),
            };
            if tag != TAG || !provider.endpoints.exists(station as usize) {
                return 0;
            }
            let endpoint = &mut provider.endpoints[me];
            out.write(endpoint.first_address + endpoint.addresses.len() as u64);
            endpoint.addresses.push(station as usize);
            1
        })
    }
}
