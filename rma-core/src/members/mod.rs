//! Who belongs to a team. It holds no runtime, so that a runtime can keep its own teams' members.

mod nodes;

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

pub(crate) use nodes::Nodes;

use crate::directory::{Directory, digest};
use crate::group::Group;

/// The members that take part in deriving something. The others need not know of it.
#[derive(Clone, Copy)]
pub(crate) enum Makers {
    All,
    Node,
    Leaders,
}

pub(crate) struct Members {
    pub group: Group,
    /// This process's rank.
    pub rank: usize,
    pub nodes: Nodes,
    /// Keeps this team's letters apart from all others between the same processes.
    pub topic: u64,
    /// The teams and windows derived so far, by their [`Makers`], who all count them alike.
    children: [AtomicU64; 3],
    /// The rank whose loss has cut an exchange of letters short, and how that showed.
    pub broken_by: OnceLock<(usize, String)>,
}

impl Members {
    /// `group` includes this process.
    pub fn new(directory: &Directory, group: Group, topic: u64) -> Arc<Self> {
        let rank = group.rank_of(directory.me).expect("this process is a member");
        let nodes = Nodes::new(directory, &group);
        Arc::new(Self {
            group,
            rank,
            nodes,
            topic,
            children: Default::default(),
            broken_by: OnceLock::new(),
        })
    }

    /// The topic of the next team or window that `makers` make.
    pub fn next_topic(&self, makers: Makers) -> u64 {
        let count = self.children[makers as usize].fetch_add(1, Ordering::Relaxed);
        digest((self.topic, makers as u8, count))
    }
}

/// A spawned job's connection to the team that spawned it.
pub(crate) struct Parent {
    pub both: Arc<Members>,
    /// Those of `both` that are the spawned job's.
    pub local: Range<usize>,
}
