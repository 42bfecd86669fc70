//! Joining blocks and patterns into a new pattern in normal form.

use std::mem;

use super::pattern::{Block, Items, List, Pattern, Summary, gcd, leading_run};
use super::{Cursor, Result, checked, run};

/// A pattern with at most this many blocks is cheaper to list block by block than to enter.
const FLATTEN_LIMIT: usize = 8;

/// The most blocks to reserve room for on an iterator's word.
const RESERVE_LIMIT: usize = 1 << 24;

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

impl Pattern {
    /// The first `bytes` packed bytes: at each level, the whole copies or parts that fit.
    pub fn prefix(&self, mut bytes: usize) -> Result<Self> {
        if bytes == self.size() {
            return Ok(self.clone());
        }
        let mut prefix = ListBuilder::with_capacity(0);
        let (mut pattern, mut base) = (self, 0isize);
        loop {
            base = base.wrapping_add(pattern.offset);
            let mut copy_size = pattern.size();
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
}

impl List {
    /// Pushes as much of the first `bytes` as lies in blocks or whole parts. Returns the part that
    /// holds the rest, and how much that is.
    fn push_prefix(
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
