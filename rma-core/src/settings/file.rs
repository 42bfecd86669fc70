//! The tuning file: TOML with a format version.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use toml::de::{DeTable, DeValue};
use toml_writer::ToTomlValue;

use super::catalog::CATALOG;
use super::{Origin, Result, Settings, SettingsError};
use crate::draft::Draft;

pub(super) const VERSION_KEY: &str = "format_version";
const VERSION: &str = "1";
const MAX_FILE_SIZE: usize = 1 << 20;

/// A dotted key, its value and the byte at which it stands.
struct Assignment {
    key: String,
    /// `None` for an array or a date, which no setting takes.
    text: Option<String>,
    position: usize,
}

impl Settings {
    /// Applies a tuning file on top of these settings. After an error they are unchanged.
    pub fn read_tuning(&mut self, path: impl AsRef<Path>) -> Result<()> {
        let path = path.as_ref();
        let in_file = |problem: String| SettingsError::at(path.display(), problem);
        let text = read_text(path)
            .map_err(|error| in_file(format!("cannot read the tuning file: {error}")))?;
        let text: String = text.lines().map(quote_quantity).collect();
        let origin = |position: usize| Origin::File {
            path: path.to_owned(),
            line: 1 + text.bytes().take(position).filter(|&b| b == b'\n').count(),
        };
        let table = DeTable::parse(&text).map_err(|error| {
            let position = error.span().map_or(0, |span| span.start);
            SettingsError::at(origin(position), format!("not TOML: {}", error.message()))
        })?;
        let mut assignments = Vec::new();
        flatten("", table.get_ref(), &mut assignments);
        assignments.sort_by_key(|it| (it.key != VERSION_KEY, it.position));

        let mut settings = self.clone();
        for it in &assignments {
            let origin = origin(it.position);
            let problem = match &it.text {
                None => format!("{} takes one number, word or size", it.key),
                Some(text) if it.key != VERSION_KEY => {
                    settings.set_from(&it.key, text, origin)?;
                    continue;
                }
                Some(version) if version == VERSION => continue,
                Some(version) => format!(
                    "the file has format version {version}, but this release reads version \
                     {VERSION}; run `rma tune` again"
                ),
            };
            let is_other_version = it.text.is_some();
            return Err(SettingsError { is_other_version, ..SettingsError::at(origin, problem) });
        }
        if assignments.first().is_none_or(|it| it.key != VERSION_KEY) {
            let problem = format!("a tuning file must begin with `{VERSION_KEY} = {VERSION}`");
            return Err(in_file(problem));
        }
        *self = settings;
        Ok(())
    }

    /// A tuning file for the settings that differ from the defaults or have a note.
    ///
    /// A note is a key and a comment to put above it. Notes for the key `""` head the file.
    pub fn to_tuning(&self, notes: &[(&str, String)]) -> String {
        let notes_for = |key: &str| -> String {
            let notes = notes.iter().filter(|note| note.0 == key);
            let lines = notes.flat_map(|note| note.1.lines());
            let comment = |line: &str| format!("# {}\n", line.replace(char::is_control, " "));
            lines.map(comment).collect()
        };
        let mut file = format!("{}{VERSION_KEY} = {VERSION}\n", notes_for(""));
        let mut open_table = "";
        for setting in CATALOG {
            let (value, notes) = ((setting.show)(self), notes_for(setting.key));
            if notes.is_empty() && value == (setting.show)(&Self::default()) {
                continue;
            }
            let (table, key) = setting.key.split_once('.').unwrap_or(("", setting.key));
            if table != open_table {
                file += &format!("\n[{table}]");
                open_table = table;
            }
            let is_number = value.parse::<i64>().is_ok_and(|it| it.to_string() == value);
            let is_bare = is_number || value.parse::<bool>().is_ok();
            let value = if is_bare { value } else { value.to_toml_value() };
            file += &format!("\n# {}.\n{notes}{key} = {value}\n", setting.meaning);
        }
        file
    }

    /// Writes [`to_tuning`](Self::to_tuning) to `path`, completely or not at all.
    ///
    /// A file that stood there with other contents is kept under the name returned.
    pub fn write_tuning(
        &self,
        path: impl AsRef<Path>,
        notes: &[(&str, String)],
    ) -> Result<Option<PathBuf>> {
        let path = path.as_ref();
        replace(path, &self.to_tuning(notes)).map_err(|error| unwritable(path, error))
    }
}

/// Checks, changing nothing, that [`Settings::write_tuning`] could write `path`, so that a mistyped
/// folder is noticed before the measuring rather than after.
pub fn check_writable(path: impl AsRef<Path>) -> Result<()> {
    let path = path.as_ref();
    let can_keep = |original: &Path| File::open(original).and(backup_name(original)).map(drop);
    let checked = Draft::of(path).and_then(|draft| draft.original().map_or(Ok(()), can_keep));
    checked.map_err(|error| unwritable(path, error))
}

fn unwritable(path: &Path, error: io::Error) -> SettingsError {
    let problem = format!("cannot write the tuning file: {error}");
    SettingsError::at(path.display(), problem)
}

fn read_text(path: &Path) -> io::Result<String> {
    let mut bytes = Vec::new();
    let mut file = File::open(path)?.take(MAX_FILE_SIZE as u64 + 1);
    if file.read_to_end(&mut bytes)? > MAX_FILE_SIZE {
        let problem = format!("it is larger than {MAX_FILE_SIZE} bytes");
        return Err(io::Error::other(problem));
    }
    let text = encoding_rs::UTF_8.decode(&bytes).0;
    // Text pasted from a web page has no-break spaces.
    Ok(text.replace("\r\n", "\n").replace('\r', "\n").replace('\u{a0}', " "))
}

/// Lets `limit = 8 KiB` stand for `limit = "8 KiB"`, and ends the line.
fn quote_quantity(line: &str) -> String {
    let code = line.split('#').next().unwrap_or_default();
    let is_quantity = |value: &str| {
        value.starts_with(|c: char| c.is_ascii_digit())
            && value.ends_with(|c: char| c.is_ascii_alphabetic())
    };
    match code.split_once('=') {
        Some((key, value)) if is_quantity(value.trim()) => {
            format!("{key}= {}\n", value.trim().to_toml_value())
        }
        _ => format!("{line}\n"),
    }
}

fn flatten(prefix: &str, table: &DeTable<'_>, assignments: &mut Vec<Assignment>) {
    for (name, value) in table {
        let key = format!("{prefix}{}", name.get_ref());
        let text = match value.get_ref() {
            DeValue::Table(inner) => {
                flatten(&format!("{key}."), inner, assignments);
                continue;
            }
            DeValue::String(text) => Some(text.to_string()),
            DeValue::Integer(number) => Some(number.to_string()),
            DeValue::Float(number) => Some(number.to_string()),
            DeValue::Boolean(switch) => Some(switch.to_string()),
            DeValue::Array(_) | DeValue::Datetime(_) => None,
        };
        let position = name.span().start;
        assignments.push(Assignment { key, text, position });
    }
}

fn replace(path: &Path, text: &str) -> io::Result<Option<PathBuf>> {
    let draft = Draft::of(path)?;
    let differs = |old: Vec<u8>| !old.is_empty() && old != text.as_bytes();
    let kept = match draft.original() {
        Some(original) if differs(fs::read(original)?) => Some(keep(original)?),
        _ => None,
    };
    draft.commit(text).map(|()| kept)
}

fn keep(path: &Path) -> io::Result<PathBuf> {
    let name = backup_name(path)?;
    fs::copy(path, &name)?;
    Ok(name)
}

/// The first free name of the form `path.~N~`.
fn backup_name(path: &Path) -> io::Result<PathBuf> {
    let numbered = (1_u64..).map(|number| path.with_added_extension(format!("~{number}~")));
    let mut untaken = numbered.filter_map(|name| Some((name.symlink_metadata().err()?, name)));
    let (error, name) = untaken.next().expect("a folder holds finitely many names");
    if error.kind() == io::ErrorKind::NotFound { Ok(name) } else { Err(error) }
}
