//! Irregular sequences of blocks or of patterns, and how they are normalised.

use std::mem;
use std::ops::Range;

use super::pattern::Pattern;
use super::{Cursor, Layout, LayoutError, Result, Run, checked, is_multiple, run};

/// A pattern with at most this many blocks is cheaper to list block by block than to enter.
const FLATTEN_LIMIT: usize = 8;

/// The most blocks to reserve room for on an iterator's word.
const RESERVE_LIMIT: usize = 1 << 24;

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

    /// Pushes as much of the first `bytes` as lies in blocks or whole parts. Returns the part that
    /// holds the rest, and how much that is.
    pub fn push_prefix(
        &self,
        prefix: &mut ListBuilder,
        base: isize,
        bytes: usize,
    ) -> Result<Option<(&Pattern, usize)>> {
        match &self.items {
            Items::Blocks(blocks) => {
                for [block, next] in blocks.array_windows().take_while(|[b, _]| b.position < bytes)
                {
                    let len = next.position.min(bytes) - block.position;
                    prefix.push_block(base.wrapping_add(block.offset), len)?;
                }
            }
            Items::Parts(parts) => {
                for part in parts {
                    if part.end() > bytes {
                        return Ok(Some((&part.pattern, bytes - part.position)));
                    }
                    prefix.push(part.pattern.clone().moved(base))?;
                }
            }
        }
        Ok(None)
    }
}

/// Joins blocks and patterns into the simplest pattern that visits the same bytes.
pub(super) struct ListBuilder {
    parts: Vec<Pattern>,
    /// The blocks since the last part.
    blocks: Vec<Block>,
    summary: Summary,
    /// Where the last block ends.
    end: isize,
}

impl ListBuilder {
    pub fn with_capacity(blocks: usize) -> Self {
        let capacity = if blocks == 0 { 0 } else { blocks.min(RESERVE_LIMIT) + 1 };
        let blocks = Vec::with_capacity(capacity);
        Self { parts: Vec::new(), blocks, summary: Summary::new(), end: 0 }
    }

    #[inline]
    pub fn push_block(&mut self, offset: isize, len: usize) -> Result<()> {
        if len == 0 {
            return Ok(());
        }
        let end = checked(offset.checked_add_unsigned(len))?;
        if offset != self.end || self.blocks.is_empty() {
            self.blocks.push(Block { offset, position: self.summary.size });
        }
        self.end = end;
        self.summary.add(len, offset..end)
    }

    pub fn push(&mut self, pattern: Pattern) -> Result<()> {
        if pattern.block_count() > FLATTEN_LIMIT {
            self.close_blocks()?;
            self.parts.push(pattern);
            return Ok(());
        }
        let mut cursor = Cursor::new(&pattern, 0);
        while let (offset, len @ 1..) = cursor.front() {
            self.push_block(offset, len)?;
            cursor.consume(len);
        }
        Ok(())
    }

    pub fn finish(mut self) -> Result<Pattern> {
        self.close_blocks()?;
        if self.parts.len() > 1 {
            return List::of_parts(self.parts);
        }
        Ok(self.parts.pop().unwrap_or(Pattern::block(0)))
    }

    /// Turns the blocks since the last part into a part.
    fn close_blocks(&mut self) -> Result<()> {
        let count = self.blocks.len();
        if count == 0 {
            return Ok(());
        }
        let mut summary = mem::replace(&mut self.summary, Summary::new());
        let mut blocks = mem::take(&mut self.blocks);
        blocks.push(Block { offset: 0, position: summary.size });
        let run = leading_run(&blocks, usize::MAX);
        let part = if run.count == count {
            checked(run.checked_span())?;
            Pattern::from_run(run)?
        } else {
            let lengths =
                blocks.array_windows().map(|[block, next]| next.position - block.position);
            summary.granule = lengths.fold(0, gcd);
            summary.finish(Items::Blocks(blocks), count, 1)?
        };
        self.parts.push(part);
        Ok(())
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
struct Summary {
    size: usize,
    span: Range<isize>,
    granule: usize,
}

impl Summary {
    fn new() -> Self {
        Self { size: 0, span: Range { start: isize::MAX, end: isize::MIN }, granule: 0 }
    }

    #[inline]
    fn add(&mut self, size: usize, span: Range<isize>) -> Result<()> {
        self.size = checked(self.size.checked_add(size))?;
        self.span = run::hull(self.span.clone(), span);
        Ok(())
    }

    fn finish(self, items: Items, block_count: usize, nesting: usize) -> Result<Pattern> {
        checked(isize::try_from(self.size).ok())?;
        checked(self.span.end.checked_sub(self.span.start))?;
        let list = List { items, granule: self.granule, nesting };
        Ok(Pattern::from_list(list, self.size, block_count, self.span))
    }
}

#[inline]
fn gcd(mut divisor: usize, mut other: usize) -> usize {
    if divisor == other || is_multiple(other, divisor) {
        return divisor;
    }
    while other != 0 {
        (divisor, other) = (other, divisor % other);
    }
    divisor
}
