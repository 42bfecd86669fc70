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
            Ok(old) => (fs::canonicalize(path)?, Some(old.permissions())),
            Err(error) if error.kind() == io::ErrorKind::NotFound => (new_file(path)?, None),
            Err(error) => return Err(error),
        };
        let folder = path.parent().ok_or(io::ErrorKind::IsADirectory)?;
        let at_most = permissions.clone().unwrap_or(Permissions::from_mode(0o666));
        let file = tempfile::Builder::new().permissions(at_most).tempfile_in(folder);
        // The error's own text would name the draft, of which the user knows nothing.
        let file = file.map_err(|error| error.kind())?;
        if let Some(permissions) = permissions {
            // Gives back what the umask took. A file system that has no modes may refuse.
            let _ = file.as_file().set_permissions(permissions);
        }
        Ok(Self { file: Some(file), path })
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

/// Where creating `path` would put the file. It must lead to nothing, and so not into a loop.
fn new_file(path: &Path) -> io::Result<PathBuf> {
    let mut path = path.to_owned();
    while let Ok(target) = fs::read_link(&path) {
        path.pop();
        path.push(target);
    }
    // `Path::file_name` would overlook an ending that only a folder can have.
    match path.as_os_str().as_encoded_bytes().rsplit(|&byte| byte == b'/').next() {
        Some(b"" | b"." | b"..") => Err(io::ErrorKind::IsADirectory.into()),
        _ => std::path::absolute(path),
    }
}
