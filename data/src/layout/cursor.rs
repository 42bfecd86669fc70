//! Walking a layout in packed order.

use super::pattern::{Block, Items, Loop, Part, Pattern, leading_run};
use super::{Run, run};

/// A place in a layout, which only moves forward.
///
/// A cursor keeps no stack. It remembers the innermost sequence of blocks and the loop around
/// that, and searches the layout again when they run out, so it never allocates at any depth.
#[derive(Clone, Debug)]
pub struct Cursor<'a> {
    /// The unvisited end of the current block. It is empty only when the cursor is exhausted.
    offset: isize,
    left: usize,
    leaf: Leaf<'a>,
    /// The current block of the leaf.
    index: usize,
    /// The copies of the leaf that follow this one.
    repeats: Loop,
    /// The layout, unless the leaf and its repeats are all of it.
    root: Option<&'a Pattern>,
    /// The packed position after the last repeat.
    resume: usize,
    scope: Scope<'a>,
}

/// An innermost sequence of blocks.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Leaf<'a> {
    Run(Run),
    /// `blocks` includes the closing entry.
    List {
        base: isize,
        blocks: &'a [Block],
    },
}

impl Leaf<'_> {
    #[inline]
    pub fn count(&self) -> usize {
        match self {
            Self::Run(run) => run.count,
            Self::List { blocks, .. } => blocks.len() - 1,
        }
    }

    /// The offset and length of block `index`.
    #[inline]
    pub fn block(&self, index: usize) -> (isize, usize) {
        match *self {
            Self::Run(run) => (run.offset_of(index), run.len),
            Self::List { base, blocks } => {
                let (next, block) = (blocks[index + 1], blocks[index]);
                (base.wrapping_add(block.offset), next.position - block.position)
            }
        }
    }

    #[inline]
    fn shift(&mut self, by: isize) {
        let (Self::Run(Run { offset: base, .. }) | Self::List { base, .. }) = self;
        *base = base.wrapping_add(by);
    }
}

/// The unfinished parts of the innermost list of parts, where the next search starts.
#[derive(Clone, Copy, Debug, Default)]
struct Scope<'a> {
    parts: &'a [Part],
    base: isize,
    /// The packed position of the list in the whole layout.
    position: usize,
}

impl From<Run> for Cursor<'_> {
    /// A cursor over the blocks of one run.
    #[inline]
    fn from(run: Run) -> Self {
        Self {
            offset: run.offset,
            left: if run.count == 0 { 0 } else { run.len },
            leaf: Leaf::Run(run),
            index: 0,
            repeats: Loop { count: 0, stride: 0 },
            root: None,
            resume: 0,
            scope: Scope::default(),
        }
    }
}

impl<'a> Cursor<'a> {
    #[inline]
    pub(super) fn new(root: &'a Pattern, position: usize) -> Self {
        if position == 0
            && let Some(run) = root.as_run()
        {
            return run.into();
        }
        let mut cursor = Self { root: Some(root), resume: position, ..Run::block(0, 0).into() };
        cursor.search();
        cursor
    }

    /// The next run in packed order, of at most `max_bytes` bytes. A block is split only if it
    /// alone exceeds them. Returns `None` at the end, or if `max_bytes` is 0.
    pub fn next_run(&mut self, max_bytes: usize) -> Option<Run> {
        let len = self.left.min(max_bytes);
        if len == 0 {
            return None;
        }
        let run = match self.whole_blocks() {
            Some(leaf) if leaf.count() > 1 && len <= max_bytes / 2 => match leaf {
                Leaf::Run(run) => Run { count: run.count.min(max_bytes / len), ..run },
                Leaf::List { blocks, .. } => {
                    Run { offset: self.offset, ..leading_run(blocks, max_bytes / len) }
                }
            },
            _ => Run::block(self.offset, len),
        };
        if run.count == 1 {
            self.consume(len);
        } else {
            self.skip_blocks(run.count);
        }
        Some(run)
    }

    /// The offset and length of what is left of the current block.
    #[inline]
    pub(crate) fn front(&self) -> (isize, usize) {
        (self.offset, self.left)
    }

    /// The rest of the leaf, unless the current block has been begun.
    #[inline]
    pub(crate) fn whole_blocks(&self) -> Option<Leaf<'a>> {
        let rest = match self.leaf {
            Leaf::Run(run) => {
                Leaf::Run(Run { offset: self.offset, count: run.count - self.index, ..run })
            }
            Leaf::List { base, blocks } => Leaf::List { base, blocks: &blocks[self.index..] },
        };
        (rest.block(0).1 == self.left).then_some(rest)
    }

    /// Advances by at most what is left of the current block.
    #[inline]
    pub(crate) fn consume(&mut self, bytes: usize) {
        if bytes == self.left {
            self.skip_blocks(1);
        } else {
            self.offset = self.offset.wrapping_add_unsigned(bytes);
            self.left -= bytes;
        }
    }

    /// Advances by at most the rest of the leaf.
    #[inline]
    pub(crate) fn skip_blocks(&mut self, count: usize) {
        self.index += count;
        if self.index == self.leaf.count() {
            self.index = 0;
            if self.repeats.count == 0 {
                self.left = 0;
                if self.root.is_some() {
                    self.search();
                }
                return;
            }
            self.repeats.count -= 1;
            self.leaf.shift(self.repeats.stride);
        }
        (self.offset, self.left) = self.leaf.block(self.index);
    }

    /// Finds the leaf that holds packed position `resume`, if there is one.
    #[inline(never)]
    fn search(&mut self) {
        let Some(root) = self.root.filter(|root| self.resume < root.size()) else { return };
        let Scope { parts, base, position } = self.scope;
        let within = self.resume - position;
        if parts.first().is_some_and(|part| part.end() == within) {
            self.scope.parts = &parts[1..];
        }
        let mut place = match self.scope.parts.first() {
            Some(part) => (&part.pattern, base, within - part.position),
            None => (root, 0, self.resume),
        };
        while let Some(inner) = self.enter(place) {
            place = inner;
        }
    }

    /// Moves to `position` within `pattern` at `base`, or returns the place in a part to go on to.
    #[inline]
    fn enter(&mut self, (pattern, base, position): Place<'a>) -> Option<Place<'a>> {
        let mut loops = pattern.loops();
        let mut body_size = pattern.body_size;
        let run = pattern.innermost_run();
        if pattern.list.is_none() {
            loops = loops.get(1..).unwrap_or_default();
            body_size = run.size();
        }

        let (mut copy, position) = divide(position, body_size);
        let mut base = base.wrapping_add(pattern.offset);
        self.repeats = Loop { count: 0, stride: 0 };
        for (level, &Loop { count, stride }) in loops.iter().enumerate() {
            let index;
            (copy, index) = divide(copy, count);
            base = run::step(base, index, stride);
            if level == 0 {
                self.repeats = Loop { count: count - index - 1, stride };
            }
        }

        let body_start = self.resume - position;
        let begun;
        match pattern.list.as_deref().map(|list| &list.items) {
            None => {
                self.leaf = Leaf::Run(Run { offset: base, ..run });
                (self.index, begun) = divide(position, run.len);
            }
            Some(Items::Blocks(blocks)) => {
                self.leaf = Leaf::List { base, blocks };
                self.index = locate(blocks, position, |block| block.position);
                begun = position - blocks[self.index].position;
            }
            Some(Items::Parts(parts)) => {
                let parts = &parts[locate(parts, position, |part| part.position)..];
                self.scope = Scope { parts, base, position: body_start };
                return Some((&parts[0].pattern, base, position - parts[0].position));
            }
        }
        let (offset, len) = self.leaf.block(self.index);
        (self.offset, self.left) = (offset.wrapping_add_unsigned(begun), len - begun);
        self.resume = body_start + (self.repeats.count + 1) * body_size;
        None
    }
}

/// A pattern, its base offset and a packed position within it.
type Place<'a> = (&'a Pattern, isize, usize);

/// Quotient and remainder. Most searches are for a first copy, and need no division.
#[inline]
fn divide(value: usize, by: usize) -> (usize, usize) {
    if value < by { (0, value) } else { (value / by, value % by) }
}

/// The index of the item that holds `position`.
#[inline]
fn locate<T>(items: &[T], position: usize, start: impl Fn(&T) -> usize) -> usize {
    if position == 0 { 0 } else { items.partition_point(|item| start(item) <= position) - 1 }
}
