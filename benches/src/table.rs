//! Markdown tables that also line up in a terminal, and the wording of values.

use std::fmt;

use clap::ValueEnum;

/// A table under a heading. Columns of figures are aligned to the right, and empty ones left out.
pub struct Table {
    title: String,
    /// The first holds the columns' names.
    rows: Vec<Vec<String>>,
}

impl Table {
    pub fn new(title: String, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        let mut table = Self { title, rows: Vec::new() };
        table.push(names);
        table
    }

    /// Adds a row. Cells that it lacks stay empty.
    pub fn push(&mut self, cells: impl IntoIterator<Item = impl Into<String>>) {
        self.rows.push(cells.into_iter().map(|cell| cell.into().replace('|', "\\|")).collect());
    }

    pub fn is_empty(&self) -> bool {
        self.rows.len() == 1
    }

    fn column(&self, index: usize) -> impl Iterator<Item = &str> {
        self.rows.iter().map(move |row| row.get(index).map_or("", String::as_str))
    }
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut lines = vec![String::from("|"); self.rows.len()];
        let mut rule = String::from("|");
        let is_used = |&index: &usize| self.column(index).skip(1).any(|cell| !cell.is_empty());
        for index in (0..self.rows[0].len()).filter(is_used) {
            let width = self.column(index).map(|cell| cell.chars().count()).fold(3, usize::max);
            let is_worded = |cell: &str| {
                cell.len() > 16 || cell.starts_with(char::is_lowercase) || cell == verdict(false)
            };
            let is_figure = index > 0 && !self.column(index).skip(1).any(is_worded);
            for (line, cell) in lines.iter_mut().zip(self.column(index)) {
                *line += &match is_figure {
                    true => format!(" {cell:>width$} |"),
                    false => format!(" {cell:<width$} |"),
                };
            }
            rule += &format!(" {:->width$} |", if is_figure { ":" } else { "-" });
        }
        lines.insert(1, rule);
        writeln!(f, "### {}\n\n{}\n", self.title, lines.join("\n"))
    }
}

/// What to type for `value` on the command line.
pub fn name(value: impl ValueEnum) -> String {
    value.to_possible_value().map_or_default(|value| value.get_name().to_owned())
}

/// How a table marks a goal.
pub fn verdict(met: bool) -> &'static str {
    if met { "met" } else { "MISSED" }
}

/// A number to three significant digits, or more if it is above 1,000.
pub fn digits(number: f64) -> String {
    let decimals = [99.95, 9.995].iter().filter(|&&limit| number < limit).count();
    format!("{number:.decimals$}")
}

/// Nanoseconds in the unit that suits them.
pub fn duration(nanos: f64) -> String {
    let units = [(1e9, "s"), (1e6, "ms"), (1e3, "µs")];
    let (scale, unit) = units.into_iter().find(|unit| nanos >= unit.0).unwrap_or((1.0, "ns"));
    format!("{} {unit}", digits(nanos / scale))
}

/// Bytes in the largest unit that divides them.
pub fn size(bytes: usize) -> String {
    let units = [(30, "GiB"), (20, "MiB"), (10, "KiB")];
    let divides = |unit: &(u32, _)| bytes > 0 && bytes.trailing_zeros() >= unit.0;
    let (shift, unit) = units.into_iter().find(divides).unwrap_or((0, "B"));
    format!("{} {unit}", bytes >> shift)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn figures_stand_to_the_right() {
        let mut table = Table::new("Times".into(), ["What", "Time", "Beside"]);
        table.push(["a|b".into(), duration(1234.0), "memcpy".into()]);
        table.push([size(4096), duration(5.5)]);
        let expected = "### Times\n\n\
            | What  |    Time | Beside |\n\
            | ----- | ------: | ------ |\n\
            | a\\|b  | 1.23 µs | memcpy |\n\
            | 4 KiB | 5.50 ns |        |\n\n";
        assert_eq!(table.to_string(), expected);
    }
}
