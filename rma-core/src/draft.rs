//! Writing a file completely or not at all.

use std::fs::{self, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

/// An empty file that can take another's place. Dropping it changes nothing.
pub struct Draft {
    /// `None` for a device or pipe, which is written in place.
    file: Option<NamedTempFile>,
    path: PathBuf,
}

impl Draft {
    /// A draft beside the file that `path` leads to, with its permissions if it exists.
    pub fn of(path: &Path) -> io::Result<Self> {
        let (path, permissions) = match fs::metadata(path) {
            Ok(old) if old.is_dir() => return Err(io::ErrorKind::IsADirectory.into()),
            Ok(old) if !old.is_file() => return Ok(Self { file: None, path: path.into() }),
            Ok(old) => (fs::canonicalize(path)?, old.permissions()),
            Err(_) => (std::path::absolute(path)?, Permissions::from_mode(0o666)),
        };
        let folder = path.parent().ok_or(io::ErrorKind::IsADirectory)?;
        let file = tempfile::Builder::new().permissions(permissions).tempfile_in(folder);
        // The error's own text would name the draft, of which the user knows nothing.
        Ok(Self { file: Some(file.map_err(|error| error.kind())?), path })
    }

    /// The file that it would replace, if there is one.
    pub fn original(&self) -> Option<&Path> {
        Some(self.path.as_path()).filter(|path| path.is_file())
    }

    /// Gives the file `text` as its content.
    pub fn commit(self, text: &str) -> io::Result<()> {
        let Some(mut file) = self.file else { return fs::write(self.path, text) };
        file.write_all(text.as_bytes())?;
        file.as_file().sync_all()?;
        file.persist(self.path)?;
        Ok(())
    }
}
