//! The file that a plot goes to.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use rma_core::draft::Draft;

/// A file that will be written completely or not at all.
pub struct Picture {
    path: PathBuf,
}

impl Picture {
    /// Checks before the measuring that `path` can be written.
    pub fn prepare(path: &Path) -> Result<Self> {
        let is_svg = path.extension().is_some_and(|it| it.eq_ignore_ascii_case("svg"));
        ensure!(is_svg, "a plot is SVG, so its name must end in .svg, unlike {}", path.display());
        let picture = Self { path: path.into() };
        Draft::of(path).with_context(|| picture.refusal())?;
        Ok(picture)
    }

    pub fn save(self, svg: &str) -> Result<()> {
        Draft::of(&self.path).and_then(|draft| draft.commit(svg)).with_context(|| self.refusal())
    }

    fn refusal(&self) -> String {
        format!("cannot write the plot to {}", self.path.display())
    }
}
