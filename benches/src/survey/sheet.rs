//! A table of measurements, each beside what it is judged against.

use std::fmt;

use anyhow::{Context, Result};
use rma_core::Team;

use super::{Counter, Options};
use crate::floor::Floor;
use crate::osu::{SyncMode, step};
use crate::pattern::Pattern;
use crate::rig::Rig;
use crate::table::{Table, duration, size, verdict};
use crate::timing::{Effort, Trial, measure};

/// What a measurement should reach.
#[derive(Clone, Copy, Debug)]
pub enum Goal {
    /// At most this many times the baseline's time.
    Time(f64),
    /// At least this many times the baseline's speed.
    Speed(f64),
}

impl Goal {
    /// The ratio, the goal and whether it is met.
    fn judge(self, nanos: f64, baseline: f64) -> (String, String, bool) {
        let (time, speed) = (nanos / baseline, baseline / nanos);
        match self {
            Self::Time(most) => (format!("{time:.2}x time"), format!("≤ {most}x"), time <= most),
            Self::Speed(least) => {
                (format!("{speed:.2}x speed"), format!("≥ {least}x"), speed >= least)
            }
        }
    }
}

/// The tables of one section. Every rank keeps the same ones.
pub struct Sheet<'a> {
    pub options: &'a Options,
    section: &'a str,
    setting: String,
    pub table: Table,
    /// Tables with columns of their own.
    pub extras: Vec<Table>,
}

impl<'a> Sheet<'a> {
    pub fn new(options: &'a Options, section: &'a str, setting: &str) -> Self {
        let names = ["Measurement", "Figure", "Beside", "Its figure", "Ratio", "Goal", "Verdict"];
        let table = Table::new(format!("{section}, {setting}"), names);
        Self { options, section, setting: setting.into(), table, extras: Vec::new() }
    }

    /// A heading for one of the `extras`.
    pub fn title(&self, subject: &str) -> String {
        format!("{}, {}: {subject}", self.section, self.setting)
    }

    /// Whether the user asked for the row of this name.
    pub fn wants(&self, what: &str) -> bool {
        let name = format!("{} {what}", self.section).to_lowercase();
        self.options.words.iter().all(|word| name.contains(&word.to_lowercase()))
    }

    /// Takes a figure that must not exceed `most`, both written by `show`.
    pub fn bounded(
        &mut self,
        what: &str,
        most: Option<f64>,
        show: fn(f64) -> String,
        take: impl FnOnce() -> Result<f64>,
    ) -> Result<()> {
        if self.wants(what) {
            let figure = take().with_context(|| what.to_owned())?;
            let goal = most.map_or_default(|most| format!("≤ {}", show(most)));
            let met = most.map_or("", |most| verdict(figure <= most));
            self.table.push([what, &show(figure), "", "", "", &goal, met]);
        }
        Ok(())
    }
}

impl fmt::Display for Sheet<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let tables = [&self.table].into_iter().chain(&self.extras);
        tables.filter(|table| !table.is_empty()).try_for_each(|table| table.fmt(f))
    }
}

/// A trial with the name of its row or its baseline.
pub type Named<'n, 't> = (&'n str, Trial<'t>);

/// Fills a sheet. Every method is collective.
pub struct Survey<'a> {
    pub team: &'a Team,
    /// Only two ranks have one.
    pub floor: Option<&'a Floor>,
    pub effort: Effort,
    pub allocations: Counter,
    pub sheet: Sheet<'a>,
}

impl Survey<'_> {
    /// Runs `body` with another effort, unless the survey is a quick one.
    pub fn with_effort(
        &mut self,
        effort: Effort,
        body: impl FnOnce(&mut Self) -> Result<()>,
    ) -> Result<()> {
        let usual = self.effort;
        self.effort = if self.sheet.options.quick { usual } else { effort };
        let outcome = body(self);
        self.effort = usual;
        outcome
    }

    /// Times a trial on its own, which should take at most `most` nanoseconds.
    pub fn alone(&mut self, what: &str, trial: Trial<'_>, most: Option<f64>) -> Result<()> {
        let take = || Ok(measure(self.team, self.effort, &mut [trial])?[0].nanos);
        self.sheet.bounded(what, most, duration, take)
    }

    /// Times a trial in turns with a baseline.
    pub fn beside<'t>(
        &mut self,
        (what, trial): Named<'_, 't>,
        (other, baseline): Named<'_, 't>,
        goal: Option<Goal>,
    ) -> Result<()> {
        if !self.sheet.wants(what) {
            return Ok(());
        }
        let timings = measure(self.team, self.effort, &mut [trial, baseline]);
        let timings = timings.with_context(|| what.to_owned())?;
        let (nanos, baseline) = (timings[0].nanos, timings[1].nanos);
        let (ratio, wanted, met) = goal.unwrap_or(Goal::Time(0.0)).judge(nanos, baseline);
        let cells = [what, &duration(nanos), other, &duration(baseline), &ratio];
        let judgement = goal.map(|_| [wanted.as_str(), verdict(met)]);
        self.sheet.table.push(cells.into_iter().chain(judgement.into_iter().flatten()));
        Ok(())
    }

    /// Times a trial in turns with `pattern` done without the engine.
    pub fn beside_floor(
        &mut self,
        rig: &Rig,
        trial: Named<'_, '_>,
        pattern: Pattern,
        goal: Option<Goal>,
    ) -> Result<()> {
        let floor = self.floor.context("floors need two ranks")?;
        self.beside(trial, (&floor.describe(pattern), floor.trial(rig, pattern)?), goal)
    }

    /// Times `pattern` through the engine and without it.
    pub fn pattern(
        &mut self,
        rig: &Rig,
        what: &str,
        (pattern, sync): (Pattern, SyncMode),
        goal: Option<Goal>,
    ) -> Result<()> {
        let ways = if pattern.turns.origins() == 1 { "" } else { " each way" };
        let what = format!("{what}, {}{ways}", size(pattern.size));
        self.beside_floor(rig, (&what, step::trial(rig, pattern, sync)), pattern, goal)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn goals_point_the_right_way() {
        assert_eq!(Goal::Time(1.5).judge(6.0, 5.0), ("1.20x time".into(), "≤ 1.5x".into(), true));
        assert_eq!(
            Goal::Speed(0.9).judge(5.0, 4.0),
            ("0.80x speed".into(), "≥ 0.9x".into(), false)
        );
        assert!(!Goal::Time(0.6).judge(7.0, 10.0).2);
        assert!(Goal::Speed(1.8).judge(5.0, 10.0).2);
    }
}
