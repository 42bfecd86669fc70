//! The origin's side of a window.

use std::fmt::{self, Display};
use std::ptr::NonNull;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock};

use super::epoch::Stamp;
use super::links::Links;
use super::part::Part;
use super::roster::Roster;
use crate::engine::{Engine, Scope};
use crate::error::Result;
use crate::group::Group;
use crate::team::{Collective, Team};

/// Issues and completes operations, for a [`Window`](super::Window) or a [`Context`](super::Context).
pub struct Access {
    pub(super) links: Links,
    pub(super) stamp: Stamp,
    pub(super) pid: u32,
    /// Whether an operation has followed the last fence.
    pub(super) fence_used: AtomicBool,
    /// The ranks of the last epoch that `start` has opened, and whether it has left posts unawaited.
    pub(super) targets: Roster,
    pub(super) is_ahead: AtomicBool,
    pub(super) part: Arc<Part>,
    /// `None` unless this is a context.
    parent: Option<Parent>,
}

struct Parent {
    window: NonNull<Access>,
    /// Leased once an operation needs more than a mapping.
    engine: OnceLock<Arc<Engine>>,
}

// SAFETY: the pointer stands for a shared reference to an `Access`, which any thread may use.
unsafe impl Send for Parent {}
// SAFETY: as above.
unsafe impl Sync for Parent {}

impl Access {
    /// A window's own.
    pub(super) fn new(part: Arc<Part>) -> Self {
        Self {
            links: Links::new(part.team.size()),
            stamp: Stamp::default(),
            pid: part.engine().pid,
            fence_used: AtomicBool::new(false),
            targets: Roster::default(),
            is_ahead: AtomicBool::new(false),
            part,
            parent: None,
        }
    }

    /// That of a context of `window`.
    ///
    /// # Safety
    /// `window` stays borrowed for as long as the result can be used.
    pub(super) unsafe fn within(window: &Self) -> Self {
        let mut access = Self::new(window.part.clone());
        access.parent = Some(Parent { window: window.into(), engine: OnceLock::new() });
        access
    }

    /// The team that the window was created on.
    #[inline]
    pub fn team(&self) -> &Team {
        &self.part.team
    }

    /// The window's own `Access`, if this is a context.
    #[inline]
    pub(super) fn parent(&self) -> Option<&Self> {
        // SAFETY: see `within`.
        self.parent.as_ref().map(|parent| unsafe { parent.window.as_ref() })
    }

    /// The engine that carries what this issues.
    pub(super) fn engine(&self) -> Result<&Arc<Engine>> {
        let Some(Parent { engine, .. }) = &self.parent else { return Ok(self.part.engine()) };
        let engines = self.team().runtime().engines();
        if engine.get().is_none() {
            engine.set(engines.lease()?).unwrap_or_else(|spare| engines.give_back(spare));
        }
        Ok(engine.wait())
    }

    /// An exchange of letters on one of the window's topics.
    #[inline]
    pub(super) fn collective(&self, what: &'static str, topic: u64) -> Collective<'_> {
        Collective {
            team: self.team(),
            scope: self,
            topic: self.part.name.wrapping_add(topic),
            what,
        }
    }
}

impl Drop for Access {
    fn drop(&mut self) {
        if let Some(engine) = self.parent.take().and_then(|parent| parent.engine.into_inner()) {
            self.team().runtime().engines().give_back(engine);
        }
    }
}

impl Scope for Access {
    fn group(&self) -> &Group {
        self.team().group()
    }

    fn neighbours(&self) -> &Group {
        &self.part.neighbours
    }
}

impl Display for Access {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "window {} of {}, {}", self.part.number, self.team(), self.epoch_name())
    }
}
