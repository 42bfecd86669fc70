//! A libfabric provider with the manners of each real one.

use crate::{Error, Fabric, Options, Result};

#[derive(Default)]
pub struct Endpoints;

pub fn open(_: &Options) -> Result<Box<dyn Fabric>> {
    Err(Error::Unavailable("no simulated libfabric provider".into()))
}
