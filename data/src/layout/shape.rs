//! A layout or a plain length.

use std::ops::Range;

use super::{Cursor, Layout, Run, clamp, is_multiple};

/// The bytes on one side of an operation. Contiguous data needs no [`Layout`], so that every
/// question about it is answered at compile time.
#[derive(Clone, Copy, Debug)]
pub enum Shape<'a> {
    /// So many bytes from the base address.
    Bytes(usize),
    /// The blocks of a layout.
    Layout(&'a Layout),
}

impl<'a> Shape<'a> {
    /// See [`Layout::size`].
    #[inline]
    pub fn size(self) -> usize {
        match self {
            Self::Bytes(len) => len,
            Self::Layout(layout) => layout.size(),
        }
    }

    /// See [`Layout::span`].
    #[inline]
    pub fn span(self) -> Range<isize> {
        match self {
            Self::Bytes(len) => 0..clamp(len),
            Self::Layout(layout) => layout.span(),
        }
    }

    /// See [`Layout::as_contiguous`].
    #[inline]
    pub fn as_contiguous(self) -> Option<isize> {
        match self {
            Self::Bytes(_) => Some(0),
            Self::Layout(layout) => layout.as_contiguous(),
        }
    }

    /// The whole shape as one run, if it is contiguous or has a single stride.
    #[inline]
    pub fn as_run(self) -> Option<Run> {
        match self {
            Self::Bytes(len) => Some(Run::block(0, len)),
            Self::Layout(layout) => layout.pattern.as_run(),
        }
    }

    /// See [`Layout::block_count`].
    #[inline]
    pub fn block_count(self) -> usize {
        match self {
            Self::Bytes(len) => usize::from(len > 0),
            Self::Layout(layout) => layout.block_count(),
        }
    }

    /// See [`Layout::holds_whole`].
    #[inline]
    pub fn holds_whole(self, element_size: usize) -> bool {
        match self {
            Self::Bytes(len) => is_multiple(len, element_size),
            Self::Layout(layout) => layout.holds_whole(element_size),
        }
    }

    /// An owned copy. Never allocates.
    #[inline]
    pub fn to_layout(self) -> Layout {
        match self {
            Self::Bytes(len) => Layout::contiguous(len),
            Self::Layout(layout) => layout.clone(),
        }
    }

    /// A cursor at the first byte.
    #[inline]
    pub fn cursor(self) -> Cursor<'a> {
        self.cursor_at(0)
    }

    /// A cursor past the first `position` packed bytes, found in logarithmic time.
    #[inline]
    pub fn cursor_at(self, position: usize) -> Cursor<'a> {
        match self {
            Self::Bytes(len) => Run::block(position as isize, len.saturating_sub(position)).into(),
            Self::Layout(layout) => Cursor::new(&layout.pattern, position),
        }
    }
}

impl<'a> From<&'a Layout> for Shape<'a> {
    #[inline]
    fn from(layout: &'a Layout) -> Self {
        Self::Layout(layout)
    }
}
