//! Starts a second job among the ranks of a running one.

use std::collections::HashMap;

use rma_core::Team;
use rma_core::bootstrap::{Bootstrap, BootstrapError, Result};

use super::gather::gather_bytes;

/// A bootstrap whose fence is a team's allgather.
pub(super) struct OverTeam {
    team: Team,
    pending: Vec<(String, Vec<u8>)>,
    values: HashMap<(usize, String), Vec<u8>>,
}

impl OverTeam {
    pub fn new(team: Team) -> Self {
        Self { team, pending: Vec::new(), values: HashMap::new() }
    }

    fn exchange(&mut self) -> rma_core::Result<()> {
        loop {
            let (key, value) = self.pending.pop().unwrap_or_default();
            let keys = gather_bytes(&self.team, key.as_bytes())?;
            if keys.iter().all(Vec::is_empty) {
                return Ok(());
            }
            let values = gather_bytes(&self.team, &value)?;
            for (rank, (key, value)) in keys.iter().zip(values).enumerate() {
                let key = String::from_utf8_lossy(key).into_owned();
                self.values.insert((rank, key), value);
            }
        }
    }
}

impl Bootstrap for OverTeam {
    fn rank(&self) -> usize {
        self.team.rank()
    }

    fn size(&self) -> usize {
        self.team.size()
    }

    fn put(&mut self, key: &str, value: &[u8]) -> Result<()> {
        self.pending.push((key.into(), value.into()));
        Ok(())
    }

    fn fence(&mut self) -> Result<()> {
        self.exchange().map_err(|error| BootstrapError::Launcher(error.to_string()))
    }

    fn get(&mut self, rank: usize, key: &str) -> Result<Vec<u8>> {
        let value = self.values.get(&(rank, key.into())).cloned();
        value.ok_or_else(|| BootstrapError::Missing { rank, key: key.into() })
    }

    fn finalize(&mut self) -> Result<()> {
        Ok(())
    }
}
