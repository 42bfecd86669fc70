//! How a team's ranks are spread over nodes.

use std::sync::OnceLock;

use foldhash::{HashMap, HashSet};

use crate::directory::Directory;
use crate::group::Group;

/// Its groups hold the team's ranks, and take a few bytes if the ranks are placed regularly.
pub(crate) struct Nodes {
    /// The ranks on this node.
    pub local: Group,
    /// The lowest rank of each node.
    pub leaders: Group,
    /// Whether all nodes are parts of one machine.
    pub one_host: bool,
    /// Each node's number, made only if somebody asks.
    numbers: OnceLock<HashMap<u64, usize>>,
}

impl Nodes {
    pub(super) fn new(directory: &Directory, group: &Group) -> Self {
        let here = directory.site(directory.me);
        let (mut local, mut leaders, mut one_host) = (Vec::new(), Vec::new(), true);
        let mut seen = HashSet::default();
        for (rank, site) in (0..).zip(group.members().map(|process| directory.site(process))) {
            if site.node == here.node {
                local.push(rank);
            }
            if seen.insert(site.node) {
                leaders.push(rank);
            }
            one_host &= site.host == here.host;
        }
        let [local, leaders] =
            [local, leaders].map(|ranks| Group::from_members(ranks).expect("ranks differ"));
        Self { local, leaders, one_host, numbers: OnceLock::new() }
    }

    pub fn node_of(&self, directory: &Directory, group: &Group, rank: usize) -> usize {
        let node = |rank| directory.site(group.member(rank).expect("the rank is in the team")).node;
        let number_all =
            || self.leaders.members().map(|leader| node(leader as usize)).zip(0..).collect();
        self.numbers.get_or_init(number_all)[&node(rank)]
    }
}
