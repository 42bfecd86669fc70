//! Asks libfabric what it has, and picks a provider and a device.

use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::{iter, ptr};

use super::host::{interface, ip_of, is_bridge};
use super::library::Library;
use super::provider::{Class, Provider};
use super::sys::*;
use crate::text::text;
use crate::{Atomics, Device, Options, Result, survey};

/// One provider on one device: a single `fi_info` that the library allocated.
pub struct Info {
    library: Library,
    raw: *mut fi_info,
}

impl Drop for Info {
    fn drop(&mut self) {
        // SAFETY: the library allocated it, and `malloc` whatever we attached to it.
        unsafe { (self.library.freeinfo)(self.raw) }
    }
}

macro_rules! attributes {
    ($($method:ident: $field:ident -> $type:ty),*) => {$(
        pub fn $method(&self) -> &$type {
            // SAFETY: `fi_dupinfo` allocates every attribute structure.
            unsafe { &*(*self.raw).$field }
        }
    )*};
}

impl Info {
    attributes!(
        transmit: tx_attr -> fi_tx_attr,
        receive: rx_attr -> fi_rx_attr,
        endpoint: ep_attr -> fi_ep_attr,
        domain: domain_attr -> fi_domain_attr,
        fabric: fabric_attr -> fi_fabric_attr
    );

    /// Copies one entry, or makes an empty one from null.
    ///
    /// # Safety
    /// `original` is null or a live entry.
    unsafe fn duplicate(library: Library, original: *const fi_info) -> Self {
        // SAFETY: the caller passes null or a live entry.
        let raw = unsafe { (library.dupinfo)(original) };
        assert!(!raw.is_null(), "out of memory in fi_dupinfo");
        Self { library, raw }
    }

    fn hints(library: Library, provider: &Provider) -> Self {
        // SAFETY: an empty entry has all its attribute structures, and frees `prov_name`.
        unsafe {
            let hints = Self::duplicate(library, ptr::null());
            let info = &mut *hints.raw;
            info.caps = FI_MSG | FI_SEND | FI_RECV;
            info.caps |= FI_RMA | FI_READ | FI_WRITE | FI_REMOTE_READ | FI_REMOTE_WRITE;
            if provider.atomics != Atomics::Absent {
                info.caps |= FI_ATOMIC;
            }
            info.mode = FI_CONTEXT | FI_CONTEXT2 | FI_ASYNC_IOV;
            (*info.ep_attr).type_ = FI_EP_RDM;
            (*info.tx_attr).msg_order = provider.order;
            (*info.rx_attr).msg_order = provider.order;
            // opx looks here, not at the call's flags, to decide whether to report an atomic.
            (*info.tx_attr).op_flags = FI_COMPLETION;
            if provider.flush == crate::Flush::Completion {
                (*info.tx_attr).op_flags |= FI_DELIVERY_COMPLETE;
            }
            let domain = &mut *info.domain_attr;
            domain.threading = FI_THREAD_DOMAIN;
            domain.data_progress = FI_PROGRESS_MANUAL;
            domain.resource_mgmt = FI_RM_ENABLED;
            // Given the choice, rxm over TCP would demand descriptors that it has no use for.
            if provider.class != Class::Tcp {
                domain.mr_mode = FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED;
                domain.mr_mode |= FI_MR_PROV_KEY | FI_MR_ENDPOINT;
            }
            if !provider.name.is_empty() {
                (*info.fabric_attr).prov_name = libc::strdup(provider.name.as_ptr());
            }
            hints
        }
    }

    /// Every device on which `provider` can do what we need, in libfabric's order.
    pub fn query(library: Library, provider: &Provider, loopback: bool) -> Result<Vec<Self>> {
        let hints = Self::hints(library, provider);
        let (node, flags) =
            if loopback { (c"127.0.0.1".as_ptr(), FI_SOURCE) } else { (ptr::null(), 0) };
        let mut first = ptr::null_mut();
        // SAFETY: the arguments are as fi_getinfo(3) asks, and the list lives until `list` drops.
        let mut found: Vec<Self> = unsafe {
            match (library.getinfo)(library.api(), node, ptr::null(), flags, hints.raw, &mut first)
            {
                code if code == -FI_ENODATA => return Ok(Vec::new()),
                code => library.check("fi_getinfo", code)?,
            }
            let list = Self { library, raw: first };
            iter::successors(list.raw.as_ref(), |entry| entry.next.as_ref())
                .map(|entry| Self::duplicate(library, entry))
                .collect()
        };
        found.retain(|info| {
            // Asking for a core provider also yields the utility providers layered on it.
            (provider.name.is_empty() || info.provider().as_bytes() == provider.name.to_bytes())
                && info.fabric_name() != "efa-direct"
                // A link-local address means nothing without its scope, which differs by host.
                && !matches!(info.ip(), Some(IpAddr::V6(ip)) if ip.is_unicast_link_local())
        });
        Ok(found)
    }

    pub fn raw(&self) -> *mut fi_info {
        self.raw
    }

    pub fn provider(&self) -> String {
        // SAFETY: null or a C string.
        unsafe { text(self.fabric().prov_name) }
    }

    fn fabric_name(&self) -> String {
        // SAFETY: null or a C string.
        unsafe { text(self.fabric().name) }
    }

    pub fn needs(&self, mr_mode: i32) -> bool {
        self.domain().mr_mode & mr_mode != 0
    }

    /// Whether endpoints' names are C strings, and so differ in length.
    pub fn has_text_names(&self) -> bool {
        // SAFETY: the entry is live.
        unsafe { (*self.raw).addr_format == FI_ADDR_STR }
    }

    /// The address that the endpoint will have, if the provider names endpoints by IP.
    pub fn ip(&self) -> Option<IpAddr> {
        // SAFETY: `src_addr` is null or holds an address in `addr_format`.
        unsafe {
            let fi_info { addr_format, src_addr, .. } = *self.raw;
            (FI_SOCKADDR..=FI_SOCKADDR_IN6)
                .contains(&addr_format)
                .then(|| ip_of(src_addr.cast()))?
        }
    }

    /// Makes the endpoint talk only to those opened with the same key.
    pub fn set_job_key(&mut self, key: &[u8; 16]) {
        // SAFETY: the entry owns `auth_key` and releases it with `free`.
        unsafe {
            let copy = libc::malloc(key.len()).cast::<[u8; 16]>();
            assert!(!copy.is_null(), "out of memory for the job's key");
            copy.write(*key);
            let endpoint = &mut *(*self.raw).ep_attr;
            libc::free(endpoint.auth_key.cast());
            (endpoint.auth_key, endpoint.auth_key_size) = (copy.cast(), key.len());
        }
    }

    pub fn device(&self) -> Device {
        // SAFETY: the name is null or a C string; `nic` and its parts are null or valid.
        let (name, link, bus) = unsafe {
            let nic = (*self.raw).nic.as_ref();
            let link = nic.and_then(|nic| nic.link_attr.as_ref());
            let bus = nic.and_then(|nic| nic.bus_attr.as_ref());
            let pci = bus.filter(|bus| bus.bus_type == FI_BUS_PCI).map(|bus| bus.attr.pci);
            (text(self.domain().name), link, pci)
        };
        let directory = match bus {
            Some(pci) => PathBuf::from(format!(
                "/sys/bus/pci/devices/{:04x}:{:02x}:{:02x}.{:x}",
                pci.domain_id, pci.bus_id, pci.device_id, pci.function_id
            )),
            None if self.is_interface(&name) => interface(&name).join("device"),
            None => Path::new("/sys/class/infiniband").join(&name).join("device"),
        };
        let active = link.is_none_or(|link| link.state != FI_LINK_DOWN);
        Device {
            transport: format!("ofi/{}", self.provider()),
            name,
            port: None,
            link: self.ip().map_or_else(|| self.fabric_name(), |ip| ip.to_string()),
            active,
            state: if active { "active" } else { "down" }.into(),
            numa_node: survey::numa_node(&directory),
        }
    }

    fn is_interface(&self, name: &str) -> bool {
        self.ip().is_some() && interface(name).exists()
    }

    /// Lower is better. Addresses that other hosts are unlikely to reach come last.
    pub fn rank(&self, options: &Options) -> impl Ord + use<> {
        let device = self.device();
        let loopback = self.ip().is_some_and(|ip| ip.is_loopback());
        let version_6 = self.ip().is_some_and(|ip| ip.is_ipv6());
        // Hosts must agree on the IP network, so only adapters are chosen by distance.
        let far = !self.is_interface(&device.name)
            && options.numa_node.is_some_and(|node| device.numa_node != Some(node));
        (loopback != options.one_machine, is_bridge(&device.name), version_6, far)
    }
}
