//! The layout of the report.

use std::fmt::Display;

use rustix::system::uname;

/// Sections of text, and the problems found along the way.
#[derive(Default)]
pub struct Report {
    body: String,
    problems: Vec<String>,
    has_errors: bool,
}

impl Report {
    pub fn section(&mut self, title: &str) {
        let gap = if self.body.is_empty() { "" } else { "\n" };
        self.body += &format!("{gap}{title}\n");
    }

    pub fn text(&mut self, text: impl Display) {
        self.body.extend(text.to_string().lines().map(|line| format!("  {}\n", line.trim_end())));
    }

    /// Rows whose columns line up.
    pub fn table<const N: usize>(&mut self, rows: impl IntoIterator<Item = [String; N]>) {
        let rows: Vec<_> = rows.into_iter().collect();
        let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max();
        let widths: [_; N] = std::array::from_fn(|column| width(column).unwrap_or(0));
        for row in &rows {
            let cells = row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}  "));
            self.text(cells.collect::<String>());
        }
    }

    /// Names and their values.
    pub fn facts<'a>(&mut self, facts: impl IntoIterator<Item = (&'a str, String)>) {
        self.table(facts.into_iter().map(|(name, value)| [name.to_owned(), value]));
    }

    /// Something that keeps a job from starting.
    pub fn error(&mut self, what: impl Display, fix: &str) {
        self.has_errors = true;
        self.problems.push(format!("error: {what}\n  {fix}"));
    }

    /// Something that limits or slows some jobs.
    pub fn warn(&mut self, what: impl Display, fix: &str) {
        self.problems.push(format!("warning: {what}\n  {fix}"));
    }

    pub fn has_errors(&self) -> bool {
        self.has_errors
    }

    pub fn render(&self, only_problems: bool) -> String {
        let body = if only_problems { String::new() } else { self.body.clone() };
        let mut whole = Self { body, ..Self::default() };
        let none = if self.problems.is_empty() { ": none" } else { "" };
        whole.section(&format!("Problems on {}{none}", host_name()));
        self.problems.iter().for_each(|problem| whole.text(problem));
        whole.body
    }
}

pub fn host_name() -> String {
    uname().nodename().to_string_lossy().into_owned()
}
