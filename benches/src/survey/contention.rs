//! Many ranks at once. Figures are the elapsed time over everybody's operations.

use std::time::Instant;

use anyhow::Result;
use rma_core::raw::{Assert, Hints, LockMode};
use rma_core::{Element, Op};

use super::Survey;
use crate::rig::{Flavor, Rig};
use crate::timing::{Trial, repeat};

pub fn measure(survey: &mut Survey<'_>) -> Result<()> {
    let team = survey.team;
    for (word_atomics, remark) in [(false, ""), (true, ", with `word_atomics`")] {
        let rig = Rig::open(team, Flavor::Allocate, 8, Hints { word_atomics, ..Hints::default() })?;
        let what = format!("Fetch-and-add + flush on one counter{remark}");
        let counter = rig.contiguous(8).to(0);
        let add = || counter.flushed(|counter| counter.fetch_and_op(Op::Sum, Element::I64));
        rig.locked(|| everybody(survey, &what, add))?;
        rig.close()?;
    }
    Rig::with(team, Flavor::Allocate, 8, |rig| {
        let (window, word) = (&rig.window, rig.contiguous(8).to(0));
        for (mode, name) in [(LockMode::Exclusive, "Exclusive"), (LockMode::Shared, "Shared")] {
            let get = move || {
                window.lock(0, mode, Assert::empty())?;
                word.get()?;
                window.unlock(0)
            };
            let what = format!("{name} lock + get + unlock on one rank");
            everybody(survey, &what, || repeat(get))?;
        }
        window.fence(Assert::empty())?;
        let ring = repeat(|| rig.contiguous(8).put().and_then(|_| window.fence(Assert::empty())));
        survey.alone("Put to the next rank + fence, for the whole team", ring, None)?;
        Ok(window.fence(Assert::NO_SUCCEED)?)
    })?;
    survey.alone("Barrier, for the whole team", repeat(|| team.barrier()), None)
}

/// Times all ranks sharing the steps of a trial, beside the last rank doing them alone.
fn everybody<'a>(survey: &mut Survey<'_>, what: &str, trial: impl Fn() -> Trial<'a>) -> Result<()> {
    let (mut shared, mut alone) = (trial(), trial());
    let (team, ranks) = (survey.team, survey.team.size() as u32);
    // Up to the barrier, so that ranks which take turns on a core are charged for all turns.
    let shared: Trial<'_> = Box::new(move |steps| {
        let start = Instant::now();
        shared(steps)?;
        team.barrier()?;
        Ok(start.elapsed() / ranks)
    });
    let is_last = team.rank() + 1 == team.size();
    let alone: Trial<'_> = Box::new(move |steps| alone(if is_last { steps } else { 0 }));
    survey.beside((what, shared), ("the last rank alone", alone), None)
}
