//! The libfabric back end: one reliable datagram endpoint, under manual progress.

mod endpoint;
mod host;
mod info;
mod knock;
pub(crate) mod library;
mod listener;
mod liveness;
mod mishaps;
mod objects;
mod process;
pub(crate) mod provider;
mod requests;
pub(crate) mod sys;
mod watch;

use std::net::IpAddr;
use std::{env, fs};

use endpoint::Endpoint;
use info::Info;
use library::Library;
use process::Snapshot;
pub(crate) use provider::Class;
use provider::{PROVIDERS, Provider};

use crate::{Device, Error, Fabric, Options, Result, Survey};

/// Opens the best provider, or the best of one class.
pub(crate) fn open(options: &Options, class: Option<Class>) -> Result<Box<dyn Fabric>> {
    let (library, snapshot) = start(options)?;
    snapshot.lend(&provider::endpoint_variables(options));
    let wanted = |provider: &Provider| match class {
        Some(class) => provider.class == class,
        None => provider.class != Class::OnRequest || provider_is_named(),
    };
    open_in(library, options, wanted, host::guess_ip)
}

/// Opens the first of the `wanted` providers that has a suitable device. `guess_ip` says where
/// this host's kernel can be asked, for providers that do not tell.
pub(crate) fn open_in(
    library: Library,
    options: &Options,
    wanted: impl Fn(&Provider) -> bool,
    guess_ip: fn() -> Option<IpAddr>,
) -> Result<Box<dyn Fabric>> {
    let mut rejected = Vec::new();
    for provider in PROVIDERS {
        if !wanted(provider) || (provider.costly_atomics && !options.software_atomics) {
            continue;
        }
        let tcp = provider.class == Class::Tcp;
        let loopback = tcp && options.one_machine;
        // `net` has a variable of its own, but stands in for `tcp`.
        let interface =
            env::var("FI_TCP_IFACE").ok().filter(|_| provider.name == c"net" && !loopback);
        let named = options.device.clone().or(interface);
        let (usable, others): (Vec<_>, Vec<_>) =
            Info::query(library, provider, loopback)?.into_iter().partition(|info| {
                let device = info.device();
                device.active && named.as_ref().is_none_or(|name| is_called(&device, name))
            });
        if let Some(info) = usable.into_iter().min_by_key(|info| info.rank(options)) {
            return Ok(Box::new(Endpoint::open(library, provider, info, options, guess_ip)?));
        }
        rejected.extend(others.iter().map(Info::device));
    }
    Err(nothing_usable(&library, options, &rejected))
}

/// efa appends the endpoint type to its adapters' names.
fn is_called(device: &Device, name: &str) -> bool {
    device.name == name || device.name.strip_suffix("-rdm") == Some(name)
}

#[cold]
fn nothing_usable(library: &Library, options: &Options, rejected: &[Device]) -> Error {
    let mut message = format!("{} has no usable provider", library.name());
    if let Some(device) = &options.device {
        message += &format!(" on device {device:?}");
    }
    for name in ["FI_PROVIDER", "FI_TCP_IFACE"] {
        if let Ok(value) = env::var(name) {
            message += &format!(", with {name}={value:?}");
        }
    }
    let mut found: Vec<_> =
        rejected.iter().map(|device| format!("{} ({})", device.name, device.state)).collect();
    found.sort();
    found.dedup();
    if !found.is_empty() {
        let scope = if options.one_machine { "a job on one machine" } else { "it" };
        message += &format!(": {scope} can see {}", found.join(", "));
    }
    Error::Unavailable(message)
}

/// Loads the library. Whatever it does to the process is undone when the snapshot drops.
fn start(options: &Options) -> Result<(Library, Snapshot)> {
    let snapshot = Snapshot::take();
    let loaded = library::load()?;
    if !loaded.shared {
        snapshot.lend(&provider::library_variables(options));
    }
    Ok((loaded.library, snapshot))
}

pub(crate) fn survey() -> Survey {
    let (library, _snapshot) = match start(&Options::default()) {
        Ok(started) => started,
        Err(error) => return Survey { library: "libfabric".into(), devices: Err(error) },
    };
    let mut devices = Vec::new();
    for provider in PROVIDERS.iter().filter(|it| !it.name.is_empty() || provider_is_named()) {
        let found = match Info::query(library, provider, false) {
            Ok(found) => found,
            Err(error) => return Survey { library: library.name(), devices: Err(error) },
        };
        for device in found.iter().map(Info::device) {
            if !devices.contains(&device) {
                devices.push(device);
            }
        }
    }
    Survey { library: library.name(), devices: Ok(devices) }
}

/// Whether the user has chosen among libfabric's providers.
pub(crate) fn provider_is_named() -> bool {
    env::var_os("FI_PROVIDER").is_some_and(|names| !names.is_empty())
}

/// Whether the kernel drives a Slingshot, EFA or Omni-Path adapter. Asking it spares other
/// machines the cost of loading libfabric.
pub(crate) fn has_native_adapter() -> bool {
    let entries = |class| fs::read_dir(class).into_iter().flatten().flatten();
    entries("/sys/class/cxi").next().is_some()
        || entries("/sys/class/infiniband").any(|adapter| {
            fs::read_link(adapter.path().join("device/driver"))
                .is_ok_and(|driver| driver.ends_with("hfi1") || driver.ends_with("efa"))
        })
}

#[cfg(test)]
mod tests {
    use std::ffi::{c_char, c_int};

    use super::sys::{FI_ENOMEM, fi_info};
    use super::*;

    #[test]
    fn a_query_that_fails_is_not_taken_for_an_absent_provider() {
        extern "C" fn getinfo(
            _: u32,
            _: *const c_char,
            _: *const c_char,
            _: u64,
            _: *const fi_info,
            _: *mut *mut fi_info,
        ) -> c_int {
            -FI_ENOMEM
        }
        let (library, _snapshot) = start(&Options::default()).unwrap();
        let opened =
            open_in(Library { getinfo, ..library }, &Options::default(), |_| true, || None);
        std::assert_matches!(opened.err(), Some(Error::Transport(why)) if why.contains("fi_getinfo"));
    }
}
