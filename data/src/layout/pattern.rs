//! The normal form of a layout's blocks: a few loops around one block or a list.

use std::ops::Range;
use std::sync::Arc;

use super::list::{List, ListBuilder};
use super::{Result, Run, checked, clamp, run, scale};

/// Loops held without allocating. More wrap the pattern in a list of one part.
const INLINE_LOOPS: usize = 3;

/// At least two copies of whatever lies inside.
#[derive(Clone, Copy, Debug)]
pub(super) struct Loop {
    pub count: usize,
    pub stride: isize,
}

/// Nested loops around a body. Either every block has bytes or the pattern is `block(0)`.
#[derive(Clone, Debug)]
pub(super) struct Pattern {
    /// Where the first copy of the body lies.
    pub offset: isize,
    /// The body, unless it is one block.
    pub list: Option<Arc<List>>,
    /// The packed size of one copy of the body.
    pub body_size: usize,
    loops: [Loop; INLINE_LOOPS],
    depth: usize,
    size: usize,
    block_count: usize,
    span: Range<isize>,
}

impl Pattern {
    #[inline]
    pub const fn block(len: usize) -> Self {
        Self {
            offset: 0,
            list: None,
            body_size: len,
            loops: [Loop { count: 0, stride: 0 }; INLINE_LOOPS],
            depth: 0,
            size: len,
            block_count: (len > 0) as usize,
            span: 0..clamp(len),
        }
    }

    pub fn from_run(run: Run) -> Result<Self> {
        let mut pattern = Self::block(run.len);
        pattern.shift(run.offset)?;
        pattern.replicate(run.count, run.stride)?;
        Ok(pattern)
    }

    pub fn from_list(list: List, size: usize, block_count: usize, span: Range<isize>) -> Self {
        Self { list: Some(Arc::new(list)), block_count, span, ..Self::block(size) }
    }

    /// Innermost first.
    #[inline]
    pub fn loops(&self) -> &[Loop] {
        &self.loops[..self.depth]
    }

    #[inline]
    pub fn size(&self) -> usize {
        self.size
    }

    #[inline]
    pub fn block_count(&self) -> usize {
        self.block_count
    }

    #[inline]
    pub fn span(&self) -> Range<isize> {
        self.span.clone()
    }

    /// The greatest common divisor of the blocks' lengths.
    #[inline]
    pub fn granule(&self) -> usize {
        self.list.as_ref().map_or(self.body_size, |list| list.granule)
    }

    #[inline]
    pub fn as_run(&self) -> Option<Run> {
        (self.list.is_none() && self.depth <= 1).then(|| self.innermost_run())
    }

    /// The innermost loop, if any, around a body that is one block.
    #[inline]
    pub fn innermost_run(&self) -> Run {
        let block = Run::block(self.offset, self.body_size);
        let Loop { count, stride } = self.loops[0];
        if self.depth == 0 { block } else { Run { count, stride, ..block } }
    }

    #[inline]
    pub fn shift(&mut self, by: isize) -> Result<()> {
        if self.size > 0 {
            checked(isize::try_from(self.size).ok())?;
            self.span = checked(run::shift(self.span(), by))?;
            self.offset = self.offset.wrapping_add(by);
        }
        Ok(())
    }

    /// Becomes `count` copies of itself, `stride` bytes apart.
    #[inline]
    pub fn replicate(&mut self, count: usize, stride: isize) -> Result<()> {
        if count == 0 || self.size == 0 {
            *self = Self::block(0);
            return Ok(());
        }
        let size = checked(isize::try_from(self.size).ok().and_then(|size| scale(count, size)))?;
        if count == 1 {
            return Ok(());
        }
        let span = checked(run::sweep(self.span(), count, stride))?;
        checked(span.end.checked_sub(span.start))?;
        if self.block_count == 1 && stride == self.size as isize {
            self.body_size *= count;
        } else {
            self.add_loop(Loop { count, stride })?;
            self.block_count *= count;
        }
        (self.size, self.span) = (size as usize, span);
        Ok(())
    }

    #[inline]
    fn add_loop(&mut self, new: Loop) -> Result<()> {
        if let Some(outer) = self.loops[..self.depth].last_mut()
            && scale(outer.count, outer.stride) == Some(new.stride)
        {
            outer.count *= new.count;
            return Ok(());
        }
        if self.depth == INLINE_LOOPS {
            *self = List::of_parts(vec![self.clone()])?;
        }
        self.loops[self.depth] = new;
        self.depth += 1;
        Ok(())
    }

    /// The first `bytes` packed bytes: at each level, the whole copies or parts that fit.
    pub fn prefix(&self, mut bytes: usize) -> Result<Self> {
        if bytes == self.size {
            return Ok(self.clone());
        }
        let mut prefix = ListBuilder::with_capacity(0);
        let (mut pattern, mut base) = (self, 0isize);
        loop {
            base = base.wrapping_add(pattern.offset);
            let mut copy_size = pattern.size;
            for (level, outer) in pattern.loops().iter().enumerate().rev() {
                copy_size /= outer.count;
                let mut copies = pattern.inside(level, base);
                copies.replicate(bytes / copy_size, outer.stride)?;
                prefix.push(copies)?;
                base = run::step(base, bytes / copy_size, outer.stride);
                bytes %= copy_size;
            }
            let Some(list) = &pattern.list else {
                prefix.push_block(base, bytes)?;
                return prefix.finish();
            };
            match list.push_prefix(&mut prefix, base, bytes)? {
                Some((part, rest)) => (pattern, bytes) = (part, rest),
                None => return prefix.finish(),
            }
        }
    }

    /// One copy of what loop `level` repeats, moved so that its offset is `offset`.
    fn inside(&self, level: usize, offset: isize) -> Self {
        let mut inner = self.clone();
        for &Loop { count, stride } in &self.loops()[level..] {
            let reach = run::step(0, count - 1, stride);
            inner.span = inner.span.start - reach.min(0)..inner.span.end - reach.max(0);
            inner.size /= count;
            inner.block_count /= count;
        }
        inner.depth = level;
        inner.moved(offset.wrapping_sub(self.offset))
    }

    /// A copy in another place that an enclosing pattern has already checked.
    pub fn moved(mut self, by: isize) -> Self {
        self.span = self.span.start.wrapping_add(by)..self.span.end.wrapping_add(by);
        self.offset = self.offset.wrapping_add(by);
        self
    }
}
