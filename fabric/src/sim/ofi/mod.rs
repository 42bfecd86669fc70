//! A libfabric provider with the `manners` of each real one.
//!
//! `discovery`, `setup`, `names` and `calls` are its C face, over the `objects` that they hand out,
//! and check what they are given. Behind them the `provider` puts each `operation` of an `endpoint`
//! on a `link`, where it moves only when someone polls.

mod calls;
mod discovery;
mod endpoint;
mod link;
mod manners;
mod names;
mod objects;
mod operation;
mod provider;
mod setup;

pub use provider::Provider;

use std::net::Ipv4Addr;

use super::world::Handle;
use crate::ofi::library::Library;
use crate::ofi::{Class, open_in};
use crate::{Fabric, Options, Result};

/// Opens the libfabric back end on the station that this thread is opening.
pub fn open(handle: &Handle<Provider>, options: &Options) -> Result<Box<dyn Fabric>> {
    let (manners, hides_deaths) =
        handle.enter(|provider, site, _| (provider.manners, site.hides_deaths));
    let library = Library {
        version: manners.version,
        getinfo: discovery::getinfo,
        dupinfo: discovery::dupinfo,
        freeinfo: discovery::freeinfo,
        fabric: setup::open_fabric,
        strerror: discovery::strerror,
    };
    let guess_ip = if hides_deaths { || Some(Ipv4Addr::LOCALHOST.into()) } else { || None };
    open_in(library, options, |it| it.class != Class::OnRequest || manners.on_request, guess_ip)
}
