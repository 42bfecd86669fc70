//! The back ends together: choosing one, and listing them all.

use crate::ofi::{self, Class};
use crate::{Backend, Error, Fabric, Options, Result, Survey, verbs};

type Attempt = fn(&Options) -> Result<Box<dyn Fabric>>;

/// Opens an endpoint on the back end that `options` names.
///
/// [`Backend::Auto`] takes the first that is present of: libfabric on Slingshot, EFA or
/// Omni-Path; ibverbs on InfiniBand or RoCE; libfabric on anything else, with TCP last. If
/// `FI_PROVIDER` is set, it takes libfabric. A fabric that is present but fails to open is an
/// error, never a reason to settle for a slower one. One whose library or provider is missing, or
/// whose ports are down, is not present.
pub fn open(options: &Options) -> Result<Box<dyn Fabric>> {
    let native: Attempt = |options| ofi::open(options, Some(Class::Native));
    let any: Attempt = |options| ofi::open(options, None);
    let verbs: Attempt = verbs::open;
    let attempts: &[Attempt] = match options.backend {
        Backend::Ofi => &[any],
        Backend::Verbs => &[verbs],
        Backend::Auto if ofi::provider_is_named() => &[any],
        Backend::Auto if ofi::has_native_adapter() => &[native, verbs, any],
        Backend::Auto => &[verbs, any],
    };
    let mut reasons = Vec::new();
    for attempt in attempts {
        match attempt(options) {
            Err(Error::Unavailable(reason)) => reasons.push(reason),
            outcome => return outcome,
        }
    }
    Err(Error::Unavailable(reasons.join("; ")))
}

/// Loads every back end's library and lists its devices. Opens no endpoint.
pub fn survey() -> Vec<Survey> {
    vec![ofi::survey(), verbs::survey()]
}
