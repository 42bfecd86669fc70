//! The groups of `MPI_Win_post` and `MPI_Win_start`, as ranks of the window.

use std::ffi::c_int;
use std::sync::atomic::{AtomicU64, Ordering};

use crate::error::{Result, fail, output};
use crate::export::InOut;
use crate::guarded::Guarded;
use crate::host::*;

/// Enough for a stencil code that has one group for each direction.
const GROUPS_KEPT: usize = 8;

/// Groups that the program has freed. The host reuses their handles, so each ends all translations.
///
/// Relaxed is enough: whoever holds a reused handle got it from the host after the free.
static FREED: AtomicU64 = AtomicU64::new(0);

export! {
    fn MPI_Group_free(group: InOut<Group>) {
        FREED.fetch_add(1, Ordering::Relaxed);
        group.update(CALL, Group_free)
    }
}

/// The groups lately used on one side of one window's epochs.
#[derive(Default)]
pub struct Translations(Guarded<Recent>);

#[derive(Default)]
struct Recent {
    freed: u64,
    groups: Vec<(Group, Vec<usize>)>,
}

impl Translations {
    /// Runs `body` on the ranks that the members of `group` have in `whole`, the window's group.
    #[inline]
    pub fn with(
        &self,
        group: Group,
        whole: Group,
        body: impl FnOnce(&[usize]) -> Result<()>,
    ) -> Result<()> {
        self.0.with(|recent| {
            let freed = FREED.load(Ordering::Relaxed);
            match recent.groups.iter().find(|(known, _)| *known == group) {
                Some((_, ranks)) if recent.freed == freed => body(ranks),
                _ => body(recent.learn(group, whole, freed)?),
            }
        })
    }
}

impl Recent {
    #[cold]
    fn learn(&mut self, group: Group, whole: Group, freed: u64) -> Result<&[usize]> {
        if self.freed != freed {
            *self = Self { freed, groups: Vec::new() };
        }
        self.groups.truncate(GROUPS_KEPT - 1);
        self.groups.insert(0, (group, translate(group, whole)?));
        Ok(&self.groups[0].1)
    }
}

fn translate(group: Group, whole: Group) -> Result<Vec<usize>> {
    if group == MPI_GROUP_NULL.get() {
        fail!(MPI_ERR_GROUP, "the group is MPI_GROUP_NULL");
    }
    let size = output(|size| Group_size(group, size))?;
    let members: Vec<c_int> = (0..size).collect();
    let mut ranks = members.clone();
    // SAFETY: both arrays hold `size` ranks.
    unsafe { Group_translate_ranks(group, size, members.as_ptr(), whole, ranks.as_mut_ptr()) }
        .check()?;
    if let Some(stranger) = ranks.iter().position(|&rank| rank == MPI_UNDEFINED) {
        fail!(MPI_ERR_GROUP, "member {stranger} of the group has no part in the window");
    }
    Ok(ranks.into_iter().map(|rank| rank as usize).collect())
}
