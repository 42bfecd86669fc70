//! Cartesian teams.

use rma_core::{Axis, Op, Placement};
use rma_fabric::sim::Profile;

use crate::{assert_fails, job};

#[test]
fn a_grid_has_coordinates_neighbours_and_sub_grids() {
    job(6, 6, Profile::Tcp, |team| {
        let grid = team.cartesian(&[Axis::open(0), Axis::periodic(0)], Placement::ByNode)?.unwrap();
        let (rank, row, column) = (team.rank(), team.rank() / 2, team.rank() % 2);
        assert_eq!(grid.axes(), [Axis::open(3), Axis::periodic(2)]);
        assert_eq!((grid.rank(), grid.coordinates()), (rank, &[row, column][..]));
        assert_eq!(grid.coordinates_of(5)?, [2, 1]);
        assert_eq!((grid.rank_at(&[1, -1])?, grid.rank_at(&[3, 0])?), (Some(3), None));
        assert_eq!(grid.shift(0, -1)?, rank.checked_sub(2));
        assert_eq!(grid.shift(0, 2)?, (row == 0).then_some(rank + 4));
        assert_eq!(grid.shift(1, isize::MAX)?, Some(rank ^ 1));
        assert_eq!(
            grid.neighbours(),
            [&[1, 2][..], &[0, 3], &[0, 3, 4], &[1, 2, 5], &[2, 5], &[3, 4]][rank]
        );

        let own_column = grid.sub_grid(&[true, false])?;
        assert_eq!((own_column.axes(), own_column.rank()), (&[Axis::open(3)][..], row));
        assert_eq!(own_column.allgather(&[rank])?, [column, column + 2, column + 4]);
        assert_eq!(grid.sub_grid(&[false, true])?.allgather(&[rank])?, [2 * row, 2 * row + 1]);
        assert_eq!(grid.sub_grid(&[false, false])?.size(), 1);
        Ok(())
    });
}

#[test]
fn spare_ranks_are_left_out() {
    job(5, 2, Profile::Tcp, |team| {
        for placement in [Placement::InOrder, Placement::ByNode] {
            let grid = team.cartesian(&[Axis::open(2); 2], placement)?;
            assert_eq!(grid.is_some(), team.rank() < 4);
            grid.map_or(Ok(()), |grid| grid.barrier())?;
        }
        Ok(())
    });
}

#[test]
fn reordering_keeps_neighbours_on_one_node() {
    job(8, 4, Profile::Tcp, |team| {
        for (placement, expected) in [(Placement::InOrder, 8), (Placement::ByNode, 4)] {
            let grid = team.cartesian(&[Axis::open(2), Axis::open(4)], placement)?.unwrap();
            let is_far = |&&rank: &&usize| grid.node_of(rank) != grid.node_of(grid.rank());
            let mut far = [grid.neighbours().iter().filter(is_far).count()];
            grid.allreduce(&mut far, Op::Sum)?;
            assert_eq!(far, [expected]);
        }
        Ok(())
    });
}

#[test]
fn a_bad_grid_fails_at_every_rank() {
    job(3, 3, Profile::Tcp, |team| {
        let make = |axes: &[Axis]| team.cartesian(axes, Placement::ByNode);
        assert_fails(make(&[Axis::open(2); 2]), "a grid of [2, 2] is larger than its team of 3");
        assert_fails(make(&[Axis::open(usize::MAX); 3]), "larger than its team");
        assert_fails(make(&[Axis::open(2), Axis::open(0)]), "no grid of [2, 0] has 3 ranks");
        assert_fails(make(&[Axis { len: 3, periodic: team.rank() == 1 }]), "different grids");
        let grid = make(&[Axis::open(0)])?.unwrap();
        assert_fails(grid.shift(1, 1), "no axis 1");
        assert_fails(grid.rank_at(&[0, 0]), "was given 2 coordinates");
        assert_fails(grid.coordinates_of(3), "there is no rank 3");
        assert_fails(grid.sub_grid(&[]), "was given 0 flags");
        assert_fails(grid.sub_grid(&[team.rank() == 0]), "different grids");
        Ok(())
    });
}
