//! The normal form of a layout's blocks: a few loops around one block or a list.

use std::ops::Range;
use std::sync::Arc;

use super::{Layout, LayoutError, Result, Run, checked, clamp, is_multiple, run, scale};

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

    fn from_list(list: List, size: usize, block_count: usize, span: Range<isize>) -> Self {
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

    /// One copy of what loop `level` repeats, moved so that its offset is `offset`.
    pub fn inside(&self, level: usize, offset: isize) -> Self {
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

#[derive(Debug)]
pub(super) struct List {
    pub items: Items,
    /// The greatest common divisor of the blocks' lengths.
    pub granule: usize,
    /// The levels of lists in this one, itself included.
    nesting: usize,
}

#[derive(Debug)]
pub(super) enum Items {
    /// At least two blocks, then an entry whose position is the list's size.
    Blocks(Vec<Block>),
    Parts(Vec<Part>),
}

/// A block, which ends at the next one's position.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Block {
    pub offset: isize,
    /// The packed bytes before it in its list.
    pub position: usize,
}

#[derive(Debug)]
pub(super) struct Part {
    pub pattern: Pattern,
    /// The packed bytes before it in its list.
    pub position: usize,
}

impl Part {
    pub fn end(&self) -> usize {
        self.position + self.pattern.size()
    }
}

impl List {
    /// The sequence of `patterns`, none of them empty, kept as they are.
    #[cold]
    pub fn of_parts(patterns: Vec<Pattern>) -> Result<Pattern> {
        let mut summary = Summary::new();
        let (mut block_count, mut nesting) = (0, 1);
        let mut parts = Vec::with_capacity(patterns.len());
        for pattern in patterns {
            let position = summary.size;
            summary.add(pattern.size(), pattern.span())?;
            summary.granule = gcd(summary.granule, pattern.granule());
            block_count += pattern.block_count();
            nesting = nesting.max(pattern.list.as_ref().map_or(0, |list| list.nesting + 1));
            parts.push(Part { pattern, position });
        }
        if nesting > Layout::MAX_NESTING {
            return Err(LayoutError::TooDeep);
        }
        summary.finish(Items::Parts(parts), block_count, nesting)
    }
}

/// The longest run of at most `max_count` blocks with which a list, closing entry included, begins.
pub(super) fn leading_run(blocks: &[Block], max_count: usize) -> Run {
    let len = blocks[1].position - blocks[0].position;
    let stride = blocks[1].offset.wrapping_sub(blocks[0].offset);
    let followers =
        blocks.array_windows().take(max_count - 1).take_while(|[before, block, next]| {
            next.position - block.position == len
                && block.offset.wrapping_sub(before.offset) == stride
        });
    match followers.count() {
        0 => Run::block(blocks[0].offset, len),
        followers => Run { offset: blocks[0].offset, stride, len, count: followers + 1 },
    }
}

/// What is known of a list as it grows.
pub(super) struct Summary {
    pub size: usize,
    span: Range<isize>,
    pub granule: usize,
}

impl Summary {
    pub fn new() -> Self {
        Self { size: 0, span: Range { start: isize::MAX, end: isize::MIN }, granule: 0 }
    }

    #[inline]
    pub fn add(&mut self, size: usize, span: Range<isize>) -> Result<()> {
        self.size = checked(self.size.checked_add(size))?;
        self.span = run::hull(self.span.clone(), span);
        Ok(())
    }

    pub fn finish(self, items: Items, block_count: usize, nesting: usize) -> Result<Pattern> {
        checked(isize::try_from(self.size).ok())?;
        checked(self.span.end.checked_sub(self.span.start))?;
        let list = List { items, granule: self.granule, nesting };
        Ok(Pattern::from_list(list, self.size, block_count, self.span))
    }
}

#[inline]
pub(super) fn gcd(mut divisor: usize, mut other: usize) -> usize {
    if divisor == other || is_multiple(other, divisor) {
        return divisor;
    }
    while other != 0 {
        (divisor, other) = (other, divisor % other);
    }
    divisor
}
