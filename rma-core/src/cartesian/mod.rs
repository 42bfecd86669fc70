//! Teams whose ranks form a grid.

mod dimensions;
mod placement;

use std::ops::Deref;

use crate::directory::digest;
use crate::error::{Error, Result};
use crate::team::Team;

/// One dimension of a grid.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Axis {
    /// The number of ranks along it. In a request, 0 leaves the choice to the library.
    pub len: usize,
    /// Whether its ends are joined.
    pub periodic: bool,
}

impl Axis {
    /// An axis with two ends.
    pub const fn open(len: usize) -> Self {
        Self { len, periodic: false }
    }

    /// An axis whose ends are joined.
    pub const fn periodic(len: usize) -> Self {
        Self { len, periodic: true }
    }

    /// The coordinate that `position` stands for, unless it lies beyond an end.
    fn locate(self, position: i128) -> Option<usize> {
        let len = self.len as i128;
        let position = if self.periodic { position.rem_euclid(len) } else { position };
        (0..len).contains(&position).then_some(position as usize)
    }
}

/// How ranks are given their places in a grid.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Placement {
    /// Each node gets a compact part of the grid, so that few neighbours are on different nodes.
    #[default]
    ByNode,
    /// Every rank keeps its number.
    InOrder,
}

/// A [`Team`], to which it dereferences, whose ranks number the cells of a grid in row-major order.
///
/// ```
/// # use rma_core::*;
/// # let runtime = Runtime::init()?;
/// let axes = [Axis::open(0), Axis::periodic(0)];
/// let grid = runtime.world().cartesian(&axes, Placement::ByNode)?.expect("no rank is spare");
/// let (west, east) = (grid.shift(1, -1)?, grid.shift(1, 1)?);
/// assert!(west.is_some() && east.is_some());
/// let row = grid.sub_grid(&[false, true])?;
/// assert_eq!(row.rank(), grid.coordinates()[1]);
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Cartesian {
    team: Team,
    axes: Vec<Axis>,
    coordinates: Vec<usize>,
}

impl Team {
    /// Arranges the ranks in a grid. Collective, with the same arguments at every rank.
    ///
    /// Axes of length 0 are [chosen](Cartesian::choose_lengths) so that the grid has a cell for
    /// every rank. If it has fewer, the spare ranks get `None`.
    pub fn cartesian(&self, axes: &[Axis], placement: Placement) -> Result<Option<Cartesian>> {
        let fitted = fit(self.size(), axes);
        let axes = self.agree_on((axes, placement), fitted)?;
        let ranks = match placement {
            Placement::InOrder => (0..cells(&axes)).collect(),
            Placement::ByNode => {
                let nodes: Vec<_> = (0..self.size()).map(|rank| self.node_of(rank)).collect();
                placement::by_node(&axes, &nodes)
            }
        };
        Ok(self.derive(self.group().include(&ranks)?).map(|team| Cartesian::new(team, axes)))
    }

    /// As [`agree`](Self::agree), and fails unless every rank gives the same `arguments`.
    fn agree_on<T>(&self, arguments: impl std::hash::Hash, own: Result<T>) -> Result<T> {
        let digest = digest(arguments);
        // Only if all are the same does each bit survive in one of the two words.
        let mut words = [digest, !digest];
        self.allreduce(&mut words, rma_data::Op::BitAnd)?;
        if words[0] | words[1] != u64::MAX {
            return Err(Error::argument("the ranks describe different grids"));
        }
        own
    }
}

impl Cartesian {
    fn new(team: Team, axes: Vec<Axis>) -> Self {
        Self { coordinates: coordinates(&axes, team.rank()), team, axes }
    }

    /// Replaces each 0 in `lengths` so that their product is `ranks`. The new lengths are as close
    /// to each other as they can be, the longest first.
    pub fn choose_lengths(ranks: usize, lengths: &mut [usize]) -> Result<()> {
        dimensions::choose(ranks, lengths)
    }

    /// The axes, with their lengths as chosen.
    pub fn axes(&self) -> &[Axis] {
        &self.axes
    }

    /// This rank's coordinates.
    pub fn coordinates(&self) -> &[usize] {
        &self.coordinates
    }

    /// A rank's coordinates.
    pub fn coordinates_of(&self, rank: usize) -> Result<Vec<usize>> {
        self.process(rank).map(|_| coordinates(&self.axes, rank))
    }

    /// The rank at `coordinates`, which wrap around periodic axes. `None` if they lie beyond the
    /// end of another.
    pub fn rank_at(&self, coordinates: &[isize]) -> Result<Option<usize>> {
        self.check_count(coordinates.len(), "coordinates")?;
        let mut steps = self.axes.iter().zip(coordinates);
        Ok(steps.try_fold(0, |rank, (axis, &at)| Some(rank * axis.len + axis.locate(at as i128)?)))
    }

    /// The rank `steps` cells from this one along an axis, unless that is beyond its end.
    pub fn shift(&self, axis: usize, steps: isize) -> Result<Option<usize>> {
        if axis >= self.axes.len() {
            let count = self.axes.len();
            return Err(Error::argument(format!("there is no axis {axis} in a grid with {count}")));
        }
        Ok(shift(&self.axes, self.rank(), axis, steps))
    }

    /// The ranks one step away, each once and in ascending order: those to
    /// [post](crate::Window::post) to and start on. A periodic axis of length 1 leads to this rank.
    pub fn neighbours(&self) -> Vec<usize> {
        let steps = (0..self.axes.len()).flat_map(|axis| [(axis, -1), (axis, 1)]);
        let mut ranks: Vec<_> =
            steps.filter_map(|(axis, by)| shift(&self.axes, self.rank(), axis, by)).collect();
        ranks.sort_unstable();
        ranks.dedup();
        ranks
    }

    /// The grid through this rank along the axes for which `keep` is true, such as its row.
    /// Collective, with the same argument at every rank.
    pub fn sub_grid(&self, keep: &[bool]) -> Result<Self> {
        self.agree_on(keep, self.check_count(keep.len(), "flags"))?;
        let (mut axes, mut ranks) = (Vec::new(), vec![0]);
        for ((axis, &own), &keep) in self.axes.iter().zip(&self.coordinates).zip(keep) {
            let range = if keep { 0..axis.len } else { own..own + 1 };
            ranks = ranks
                .iter()
                .flat_map(|rank| range.clone().map(move |at| rank * axis.len + at))
                .collect();
            axes.extend(keep.then_some(*axis));
        }
        let team =
            self.derive(self.group().include(&ranks)?).expect("this rank is in its sub-grid");
        Ok(Self::new(team, axes))
    }

    fn check_count(&self, count: usize, what: &str) -> Result<()> {
        let axes = self.axes.len();
        let differ =
            || Error::argument(format!("a grid with {axes} axes was given {count} {what}"));
        (count == axes).ok_or_else(differ)
    }
}

impl Deref for Cartesian {
    type Target = Team;

    #[inline]
    fn deref(&self) -> &Team {
        &self.team
    }
}

/// The axes with all their lengths, if a team of `ranks` can fill them.
fn fit(ranks: usize, axes: &[Axis]) -> Result<Vec<Axis>> {
    let mut lengths: Vec<_> = axes.iter().map(|axis| axis.len).collect();
    if lengths.contains(&0) {
        dimensions::choose(ranks, &mut lengths)?;
    } else if dimensions::product(&lengths) > ranks {
        return Err(Error::argument(format!(
            "a grid of {lengths:?} is larger than its team of {ranks}"
        )));
    }
    Ok(axes.iter().zip(lengths).map(|(&axis, len)| Axis { len, ..axis }).collect())
}

fn cells(axes: &[Axis]) -> usize {
    axes.iter().map(|axis| axis.len).product()
}

fn coordinate(axes: &[Axis], cell: usize, axis: usize) -> usize {
    cell / cells(&axes[axis + 1..]) % axes[axis].len
}

fn coordinates(axes: &[Axis], cell: usize) -> Vec<usize> {
    (0..axes.len()).map(|axis| coordinate(axes, cell, axis)).collect()
}

fn shift(axes: &[Axis], cell: usize, axis: usize, steps: isize) -> Option<usize> {
    let (from, stride) = (coordinate(axes, cell, axis), cells(&axes[axis + 1..]));
    let to = axes[axis].locate(from as i128 + steps as i128)?;
    Some(cell - from * stride + to * stride)
}
