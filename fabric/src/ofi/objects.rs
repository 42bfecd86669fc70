//! The libfabric objects behind one endpoint: opening, registering, waiting and closing.

use std::collections::HashMap;
use std::ffi::c_void;
use std::mem::MaybeUninit;
use std::os::fd::RawFd;
use std::ptr::null_mut;
use std::time::{Duration, Instant};

use super::info::Info;
use super::library::{Library, version};
use super::mishaps::Mishaps;
use super::provider::{Class, Provider};
use super::sys::*;
use crate::random::random;
use crate::{Access, Error, Region, Remote, Result, Sleep, pinning};

/// Fields close in this order, each before what it was opened from or is bound to.
pub struct Objects {
    regions: HashMap<usize, Owned<fid_mr>>,
    pub endpoint: Owned<fid_ep>,
    addresses: Owned<fid_av>,
    pub queue: Owned<fid_cq>,
    pub mishaps: Option<Mishaps>,
    wait_set: Option<Owned<fid_wait>>,
    domain: Owned<fid_domain>,
    fabric: Owned<fid_fabric>,
    pub info: Info,
    pub library: Library,
    wait_fd: Option<RawFd>,
    /// How many regions there have been.
    registered: usize,
    pub provider: &'static Provider,
}

impl Objects {
    /// Opens an endpoint whose one queue has room for `completions`.
    pub fn open(
        library: Library,
        provider: &'static Provider,
        info: Info,
        peers: usize,
        completions: usize,
    ) -> Result<Self> {
        let place = format!("{} on {}", info.provider(), info.device().name);
        let failed = |call: &str, code: i32| {
            let error = library.error(&format!("{call} for {place}"), code);
            blame_pinning(provider, code, 0, error)
        };
        let check = |call, code| if code == 0 { Ok(()) } else { Err(failed(call, code)) };
        // SAFETY: each call gets open objects and attributes that outlive it, and stores a new
        // object if it succeeds.
        unsafe {
            let attributes = (*info.raw()).fabric_attr;
            let fabric = Owned::open(|new| (library.fabric)(attributes, new, null_mut()))
                .map_err(|code| failed("fi_fabric", code))?;
            let domain =
                Owned::open(|new| call!(fabric.get(), ops => domain(info.raw(), new, null_mut())))
                    .map_err(|code| failed("fi_domain", code))?;

            // Before 1.18.1 the TCP provider's `fi_trywait` leaves the descriptor readable for
            // ever. Waiting on a wait set does clear it.
            let streams = provider.class == Class::Tcp && !info.provider().contains(';');
            let mut set = fi_wait_attr { wait_obj: FI_WAIT_FD, flags: 0 };
            let wait_set = (streams && library.version < version(1, 19))
                .then(|| Owned::open(|new| call!(fabric.get(), ops => wait_open(&mut set, new))))
                .transpose()
                .map_err(|code| failed("fi_wait_open", code))?;
            let open_queue = |wait_obj| {
                let mut attributes = fi_cq_attr {
                    size: completions,
                    format: FI_CQ_FORMAT_MSG,
                    wait_obj,
                    wait_set: wait_set.as_ref().map_or(null_mut(), Owned::get),
                    ..Default::default()
                };
                Owned::open(
                    |new| call!(domain.get(), ops => cq_open(&mut attributes, new, null_mut())),
                )
            };
            let wait = match (&wait_set, provider.wakes) {
                (Some(_), _) => FI_WAIT_SET,
                (None, true) => FI_WAIT_FD,
                (None, false) => FI_WAIT_NONE,
            };
            let queue = open_queue(wait).map_err(|code| failed("fi_cq_open", code))?;
            let mut wait_fd = None;
            if wait != FI_WAIT_NONE {
                let waited = wait_set.as_ref().map_or(queue.fid(), Owned::fid);
                let fd = (&raw mut *wait_fd.insert(-1)).cast();
                check("FI_GETWAIT", call!(waited, ops => control(FI_GETWAIT as i32, fd)))?;
            }

            let mut table =
                fi_av_attr { type_: info.domain().av_type, count: peers, ..Default::default() };
            let addresses =
                Owned::open(|new| call!(domain.get(), ops => av_open(&mut table, new, null_mut())))
                    .map_err(|code| failed("fi_av_open", code))?;
            let mishaps = provider.needs_event_queue.then(|| Mishaps::open(&fabric));
            let mishaps = mishaps.transpose().map_err(|code| failed("fi_eq_open", code))?;
            let endpoint = Owned::open(
                |new| call!(domain.get(), ops => endpoint(info.raw(), new, null_mut())),
            )
            .map_err(|code| failed("fi_endpoint", code))?;
            let fid = endpoint.fid();
            check("fi_ep_bind", call!(fid, ops => bind(addresses.fid(), 0)))?;
            check("fi_ep_bind", call!(fid, ops => bind(queue.fid(), FI_TRANSMIT | FI_RECV)))?;
            if let Some(mishaps) = &mishaps {
                check("fi_ep_bind", call!(fid, ops => bind(mishaps.queue.fid(), 0)))?;
            }
            check("fi_enable", call!(fid, ops => control(FI_ENABLE as i32, null_mut())))?;
            Ok(Self {
                regions: HashMap::new(),
                endpoint,
                addresses,
                queue,
                mishaps,
                wait_set,
                domain,
                fabric,
                info,
                library,
                wait_fd,
                registered: 0,
                provider,
            })
        }
    }

    /// The provider's name for the endpoint.
    pub fn name(&self, longest: usize) -> Result<Vec<u8>> {
        let mut name = vec![0; longest];
        let mut len = longest;
        // SAFETY: the provider writes at most `len` bytes.
        let code = unsafe {
            call!(self.endpoint.get(), cm => getname(name.as_mut_ptr().cast(), &mut len))
        };
        self.library.check("fi_getname", code)?;
        name.truncate(len);
        Ok(name)
    }

    /// # Safety
    /// `name` is terminated if this provider's names are text, and otherwise as long as they are.
    pub unsafe fn insert(&mut self, name: &[u8]) -> Result<fi_addr_t> {
        // Providers read names as structures, so they must be aligned.
        let mut aligned = [0_u64; 32];
        bytemuck::bytes_of_mut(&mut aligned)[..name.len()].copy_from_slice(name);
        let mut address = 0;
        // SAFETY: one name in, one address out.
        let inserted = unsafe {
            let name = aligned.as_ptr().cast();
            call!(self.addresses.get(), ops => insert(name, 1, &mut address, 0, null_mut()))
        };
        match inserted {
            1 => Ok(address),
            0 => Err(Error::Transport(format!("libfabric refuses the address {name:02x?}"))),
            code => Err(self.library.error("fi_av_insert", code)),
        }
    }

    /// Whether both atomics work on 64-bit words. opx lacks `fi_query_atomic`.
    pub fn has_atomics(&self) -> bool {
        let (endpoint, mut count) = (self.endpoint.get(), 0);
        // SAFETY: the caller opened the endpoint with `FI_ATOMIC`, so it has this table.
        unsafe {
            call!(endpoint, atomic => readwritevalid(FI_UINT64, FI_SUM, &mut count)) == 0
                && call!(endpoint, atomic => compwritevalid(FI_UINT64, FI_CSWAP, &mut count)) == 0
        }
    }

    /// # Safety
    /// As for [`Fabric::register`](crate::Fabric::register).
    pub unsafe fn register(
        &mut self,
        base: *mut u8,
        len: usize,
        access: Access,
        key: u64,
    ) -> Result<Region> {
        if access != Access::Remote && !self.info.needs(FI_MR_LOCAL) {
            return Ok(Region { handle: 0, descriptor: 0, remote: Remote::default() });
        }
        let rights = match access {
            Access::Source => FI_SEND | FI_WRITE,
            Access::Local => FI_SEND | FI_WRITE | FI_RECV | FI_READ,
            Access::Remote => {
                FI_SEND | FI_WRITE | FI_RECV | FI_READ | FI_REMOTE_READ | FI_REMOTE_WRITE
            }
        };
        let key = self.key_bits().map_or(0, |bits| key & (u64::MAX >> (64 - bits)));
        let flags = self.provider.registration_flags;
        let failed = |code| {
            let error = self.library.error(&format!("registering {len} bytes at {base:p}"), code);
            blame_pinning(self.provider, code, len, error)
        };
        // SAFETY: the caller keeps the memory mapped; the region is read only once it is open.
        let (region, descriptor, key) = unsafe {
            let (domain, start) = (self.domain.get(), base.cast::<c_void>());
            let region: Owned<fid_mr> = Owned::open(
                |new| call!(domain, mr => reg(start, len, rights, 0, key, flags, new, null_mut())),
            )
            .map_err(failed)?;
            if self.info.needs(FI_MR_ENDPOINT) {
                let code = match call!(region.fid(), ops => bind(self.endpoint.fid(), 0)) {
                    0 => call!(region.fid(), ops => control(FI_ENABLE as i32, null_mut())),
                    code => code,
                };
                if code != 0 {
                    return Err(failed(code));
                }
            }
            let fid_mr { mem_desc, key, .. } = *region.get();
            (region, mem_desc.expose_provenance(), key)
        };
        let address = if self.info.needs(FI_MR_VIRT_ADDR) { base.addr() as u64 } else { 0 };
        // A provider's cache may hand out one object twice, so its address cannot be the handle.
        self.registered += 1;
        self.regions.insert(self.registered, region);
        Ok(Region { handle: self.registered, descriptor, remote: Remote { address, key } })
    }

    /// Registers memory of the back end's own, under a random key.
    ///
    /// # Safety
    /// The memory outlives `self`.
    pub unsafe fn register_own(
        &mut self,
        base: *mut u8,
        len: usize,
        access: Access,
    ) -> Result<Region> {
        let key = random()?;
        // SAFETY: the caller's promise.
        unsafe { self.register(base, len, access, key) }
    }

    pub fn deregister(&mut self, region: Region) {
        self.regions.remove(&region.handle);
    }

    /// The width of the keys that we choose.
    pub fn key_bits(&self) -> Option<u32> {
        let bytes = self.info.domain().mr_key_size.clamp(1, 8) as u32;
        (!self.info.needs(FI_MR_PROV_KEY)).then_some(8 * bytes)
    }

    pub fn arm(&mut self) -> Sleep {
        let Some(fd) = self.wait_fd else { return Sleep::Briefly };
        // SAFETY: the objects are open, and a timeout of 0 does not block.
        let code = unsafe {
            match &self.wait_set {
                Some(set) => match call!(set.get(), ops => wait(0)) {
                    0 => -FI_EAGAIN,
                    code if code == -FI_ETIMEDOUT => 0,
                    code => code,
                },
                None => call!(self.fabric.get(), ops => trywait(&mut self.queue.fid(), 1)),
            }
        };
        match -code {
            0 => Sleep::Until(fd),
            FI_EAGAIN => Sleep::Busy,
            _ => Sleep::Briefly,
        }
    }
}

impl Objects {
    /// Discards completions until none has come for a while. rxm over verbs in libfabric 1.17
    /// crashes if it is closed with a message that it has not yet handled, such as a peer's last.
    fn outwait_peers(&self) {
        const QUIET: Duration = Duration::from_millis(20);
        const LONGEST: Duration = Duration::from_secs(1);
        let (began, mut entry) = (Instant::now(), MaybeUninit::<fi_cq_msg_entry>::uninit());
        let mut last = began;
        loop {
            // SAFETY: the queue has this format, and there is room for one entry.
            let count =
                unsafe { call!(self.queue.get(), ops => read(entry.as_mut_ptr().cast(), 1)) };
            if began.elapsed() > LONGEST || (count <= 0 && last.elapsed() > QUIET) {
                return;
            } else if count > 0 {
                last = Instant::now();
            } else {
                std::thread::sleep(QUIET / 20);
            }
        }
    }
}

impl Drop for Objects {
    fn drop(&mut self) {
        if self.provider.class == Class::Verbs && self.endpoint.is_ours() {
            self.outwait_peers();
        }
        // Outstanding work uses the regions, so the endpoint goes first. cxi refuses that while
        // regions are bound to it, and closes in the order of the fields.
        self.endpoint.close();
    }
}

/// Adapters report the locked-memory limit as a plain lack of memory.
pub fn blame_pinning(provider: &Provider, code: i32, len: usize, error: Error) -> Error {
    if provider.pins_memory && [FI_ENOMEM, libc::EPERM].contains(&-code) {
        pinning::exhausted(&error.to_string(), len)
    } else {
        error
    }
}
