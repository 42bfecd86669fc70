//! What ranks must have in common before they work together.

use crate::error::{Error, Result};
use crate::settings::Settings;

/// What all ranks must have in common, a line each.
pub(crate) fn shared_settings(settings: &Settings) -> String {
    let version = ("version", env!("CARGO_PKG_VERSION").to_owned());
    [version]
        .into_iter()
        .chain(settings.shared())
        .map(|(key, value)| format!("{key} = {value}\n"))
        .collect()
}

/// Compares each rank's [`shared_settings`] with those of rank 0.
pub(crate) fn check_same_settings(all: &[impl AsRef<[u8]>]) -> Result<()> {
    check_same("settings must agree", all)
}

/// Compares the name of each rank's fabric with that of rank 0.
pub(crate) fn check_same_fabric(all: &[impl AsRef<[u8]>]) -> Result<()> {
    check_same("all ranks must use one fabric (see RMA_FABRIC and FI_PROVIDER)", all)
}

fn check_same(rule: &str, all: &[impl AsRef<[u8]>]) -> Result<()> {
    let Some(rank) = all.iter().position(|text| text.as_ref() != all[0].as_ref()) else {
        return Ok(());
    };
    let [first, other] = [0, rank].map(|rank| String::from_utf8_lossy(all[rank].as_ref()));
    let (first, other) = first.lines().zip(other.lines()).find(|(a, b)| a != b).unwrap_or_default();
    Err(Error::argument(format!("{rule}, but rank 0 has {first} and rank {rank} has {other}")))
}
