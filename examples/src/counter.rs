//! A shared task counter.

use rma_core::{Disp, Hints, Op, PassiveWindow, Result, Team, Window};

/// Hands out the numbers 0, 1, 2 and so on, each to one caller.
pub struct TaskCounter(PassiveWindow<u64>);

impl TaskCounter {
    /// A counter that rank 0 keeps. Collective.
    pub fn new(team: &Team) -> Result<Self> {
        let hints = Hints { word_atomics: true, ..Hints::default() };
        let len = usize::from(team.rank() == 0);
        Window::allocate_with(team, len, hints)?.into_passive().map(Self)
    }

    /// A number that nobody has had.
    pub fn take(&self) -> Result<usize> {
        self.0.fetch_and_op((0, Disp(0)), 1, Op::Sum).map(|task| task as usize)
    }

    /// Frees the counter. Collective.
    pub fn free(self) -> Result<()> {
        self.0.free()
    }
}
