//! The file that a plot goes to.

use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use tempfile::NamedTempFile;

/// A file that will be written completely or not at all.
pub struct Picture {
    path: PathBuf,
}

impl Picture {
    /// Checks before the measuring that `path` can be written.
    pub fn prepare(path: &Path) -> Result<Self> {
        let is_svg = path.extension().is_some_and(|it| it.eq_ignore_ascii_case("svg"));
        ensure!(is_svg, "a plot is SVG, so its name must end in .svg, unlike {}", path.display());
        let picture = Self { path: path.canonicalize().or_else(|_| std::path::absolute(path))? };
        picture.draft().with_context(|| picture.refusal())?;
        Ok(picture)
    }

    pub fn save(self, svg: &str) -> Result<()> {
        let write = || -> Result<()> {
            let mut draft = self.draft()?;
            draft.write_all(svg.as_bytes())?;
            draft.persist(&self.path)?;
            Ok(())
        };
        write().with_context(|| self.refusal())
    }

    fn draft(&self) -> Result<NamedTempFile> {
        ensure!(!self.path.is_dir(), "it is a folder");
        let folder = self.path.parent().context("it has no folder")?;
        let mut builder = tempfile::Builder::new();
        let draft = builder.permissions(PermissionsExt::from_mode(0o666)).tempfile_in(folder);
        // The error's own text would name the draft, of which the user knows nothing.
        Ok(draft.map_err(|error| std::io::Error::from(error.kind()))?)
    }

    fn refusal(&self) -> String {
        format!("cannot write the plot to {}", self.path.display())
    }
}
