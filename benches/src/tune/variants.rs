//! Running the same ranks under several settings at once.

use anyhow::Result;
use rma_core::{Runtime, Settings, Team};

use crate::timing::Trial;

/// Lends `body` the ranks of `team` once for each variant, in a runtime with those settings.
pub fn with_variants<T>(
    team: &Team,
    variants: &[Settings],
    body: impl FnOnce(&[Team]) -> Result<T>,
) -> Result<T> {
    let join = |settings: &Settings| {
        let runtime = team.agree(Runtime::embedded(settings.clone(), team.runtime().rank()))?;
        Team::from_allgather(&runtime, team.rank(), team.size(), |own, all| {
            all.copy_from_slice(&team.allgather(own).map_err(|error| error.to_string())?);
            Ok(())
        })
    };
    let teams = variants.iter().map(join).collect::<Result<Vec<_>, _>>()?;
    let value = body(&teams)?;
    team.barrier()?;
    teams.into_iter().try_for_each(|team| team.runtime().clone().finalize())?;
    Ok(value)
}

/// Makes the ranks wait for `trial` in the runtime under test, as those of an application would.
pub fn served<'a>(team: &'a Team, mut trial: Trial<'a>) -> Trial<'a> {
    Box::new(move |steps| {
        team.barrier()?;
        let elapsed = trial(steps)?;
        team.barrier()?;
        Ok(elapsed)
    })
}
