//! Two teams that have met.

use std::fmt;
use std::ops::Range;

use bytemuck::pod_read_unaligned;

use super::line::{Line, Side};
use crate::engine::Engine;
use crate::error::Result;
use crate::members::Parent;
use crate::runtime::Runtime;
use crate::team::Team;

const MEETING: &str = "the meeting of two teams";

/// A team's tie to another, like MPI's intercommunicator. [`merge`](Self::merge) gives a team of
/// both, for windows and collectives.
pub struct Connection {
    /// The accepting ranks, then the connecting ones.
    both: Team,
    /// Those of `both` that are this side's.
    local: Range<usize>,
}

impl Connection {
    /// Meets the team at the other end of the line that `open` gives at rank 0.
    pub(super) fn establish(
        team: &Team,
        side: Side,
        open: impl FnOnce() -> Result<Line>,
    ) -> Result<Self> {
        let (call, mut line) = (team.collective(MEETING), None);
        let remote = call.announce(|| Ok(line.insert(open()?).remote_size.to_ne_bytes().into()))?;
        let remote: usize = pod_read_unaligned(&remote);
        team.runtime().for_each_engine(Engine::release_departed);

        let first = if side == Side::Accepting { 0 } else { remote };
        let allgather = |own: &[u8], all: &mut [u8]| {
            let ours = call.allgather(Ok(own))?;
            let theirs = call.announce(|| {
                let mut theirs = vec![0; remote * own.len()];
                line.as_mut().expect("rank 0 has the line").swap(&ours, &mut theirs)?;
                Ok(theirs)
            })?;
            let parts = if side == Side::Accepting { [ours, theirs] } else { [theirs, ours] };
            all.copy_from_slice(&parts.concat());
            Ok(())
        };
        let size = team.size() + remote;
        let both = Team::meet(team.runtime(), first + team.rank(), size, allgather)?;
        // Proves that the fabric joins the two, and that both sides have got this far.
        both.collective(MEETING).barrier()?;
        Ok(Self { both, local: first..first + team.size() })
    }

    /// The number of ranks in this process's team.
    pub fn local_size(&self) -> usize {
        self.local.len()
    }

    /// The number of ranks in the other team.
    pub fn remote_size(&self) -> usize {
        self.both.size() - self.local.len()
    }

    /// Makes one team of both. Collective over both.
    ///
    /// Each side keeps its order. The side whose rank 0 says `high` comes last; if both say the
    /// same, the side that accepted or spawned comes first.
    pub fn merge(&self, high: bool) -> Result<Team> {
        let wishes = self.both.allgather(&[u8::from(high)])?;
        let border = if self.local.start == 0 { self.local.end } else { self.local.start };
        let mut ranks: Vec<_> = (0..self.both.size()).collect();
        if wishes[0] > wishes[border] {
            ranks.rotate_left(border);
        }
        Ok(self.both.derive(self.both.group().include(&ranks)?).expect("this rank is a member"))
    }

    /// Waits until both sides are done with each other, so that either job may end while the other
    /// goes on. Collective over both. Free the windows that they share first.
    pub fn disconnect(self) -> Result<()> {
        self.both.collective("a disconnect").barrier()?;
        self.both.runtime().for_each_engine(Engine::drain);
        Ok(())
    }
}

impl fmt::Debug for Connection {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "a connection of {} ranks to {}", self.local_size(), self.remote_size())
    }
}

impl Runtime {
    /// The connection of the [`world`](Self::world) to the team that [spawned](Team::spawn) this
    /// job, if one did.
    pub fn parent(&self) -> Option<Connection> {
        let Parent { both, local } = self.parent_cell().get()?;
        Some(Connection { both: Team::new(self.clone(), both.clone()), local: local.clone() })
    }

    /// Connects to the team that spawned this job, if one did. Collective.
    pub(crate) fn meet_parent(&self) -> Result<()> {
        let Some(port) = self.directory().bootstrap().parent_port()? else { return Ok(()) };
        let Connection { both, local } = self.world().connect(&port)?;
        self.parent_cell().get_or_init(|| Parent { both: both.into_members(), local });
        Ok(())
    }
}
