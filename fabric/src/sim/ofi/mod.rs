//! A libfabric provider with the `manners` of each real one.
//!
//! `discovery`, `objects` and `calls` are its C face, and check what they are given. Behind them
//! each `endpoint` puts every `operation` on a `link`, where it moves only when someone polls.

mod calls;
mod discovery;
mod endpoint;
mod link;
mod manners;
mod objects;
mod operation;

pub use endpoint::Endpoints;

use super::world::Handle;
use crate::ofi::library::Library;
use crate::ofi::provider::Provider;
use crate::ofi::{Class, open_in};
use crate::{Fabric, Options, Result};

/// Opens the libfabric back end on the station that this thread is opening.
pub fn open(options: &Options) -> Result<Box<dyn Fabric>> {
    let manners = manners::of(Handle::opening().profile);
    let library = Library {
        version: manners.version,
        getinfo: discovery::getinfo,
        dupinfo: discovery::dupinfo,
        freeinfo: discovery::freeinfo,
        fabric: objects::open_fabric,
        strerror: discovery::strerror,
    };
    let wanted = |provider: &Provider| provider.class != Class::OnRequest || manners.on_request;
    // There is no kernel to ask here, so work for a dead peer fails under every profile.
    open_in(library, options, wanted, || None)
}
