//! Placing ranks in a grid so that few neighbours are on different nodes.
//!
//! Each method puts the cells in an order, in which the nodes then take their shares. Equal tiles
//! are best where they exist; bisection copes with any shares. Whichever cuts fewest edges wins.

use super::dimensions::divisors;
use super::{Axis, cells, coordinate, shift};

/// The rank for each cell, given each rank's node. Spare ranks come from the last nodes.
pub(super) fn by_node(axes: &[Axis], nodes: &[usize]) -> Vec<usize> {
    let mut ranks: Vec<_> = (0..nodes.len()).collect();
    ranks.sort_by_key(|&rank| nodes[rank]);
    ranks.truncate(cells(axes));
    let shares: Vec<_> = ranks.chunk_by(|&a, &b| nodes[a] == nodes[b]).map(<[_]>::len).collect();

    let rows: Vec<_> = (0..ranks.len()).collect();
    let mut halves = rows.clone();
    bisect(axes, &mut halves, &shares);
    let tiles = best_tile(axes, shares[0]).map(|(_, tile)| tile_order(axes, &tile));
    let assign = |order: Vec<usize>| {
        let mut placed = vec![0; ranks.len()];
        order.into_iter().zip(&ranks).for_each(|(cell, &rank)| placed[cell] = rank);
        placed
    };
    // The ranks' own order comes first, so that it is kept unless another is better.
    let others = [Some(rows.clone()), tiles, Some(halves)].into_iter().flatten().map(assign);
    let candidates = std::iter::once(rows).chain(others);
    candidates.min_by_key(|placed| cut_edges(axes, placed, nodes)).expect("there is a candidate")
}

/// How many pairs of neighbours are on different nodes.
fn cut_edges(axes: &[Axis], placed: &[usize], nodes: &[usize]) -> usize {
    let is_cut = |cell: usize, axis| {
        shift(axes, cell, axis, 1).is_some_and(|next| nodes[placed[cell]] != nodes[placed[next]])
    };
    (0..axes.len()).map(|axis| (0..placed.len()).filter(|&cell| is_cut(cell, axis)).count()).sum()
}

/// The box of `volume` cells that tiles the grid with the fewest cut edges for each cell, and that
/// number.
fn best_tile(axes: &[Axis], volume: usize) -> Option<(f64, Vec<usize>)> {
    let Some((axis, others)) = axes.split_last() else {
        return (volume == 1).then(|| (0.0, Vec::new()));
    };
    let sides = divisors(volume).into_iter().filter(|&side| axis.len.is_multiple_of(side));
    let tiles = sides.filter_map(|side| {
        let (cuts, mut tile) = best_tile(others, volume / side)?;
        let pieces = axis.len / side;
        let planes = if axis.periodic && pieces > 1 { pieces } else { pieces - 1 };
        tile.push(side);
        Some((cuts + planes as f64 / axis.len as f64, tile))
    });
    tiles.min_by(|a, b| a.0.total_cmp(&b.0))
}

/// The cells, tile by tile.
fn tile_order(axes: &[Axis], tile: &[usize]) -> Vec<usize> {
    let tile_of = |&cell: &usize| {
        let sides = axes.iter().zip(tile).enumerate();
        sides.fold(0, |number, (index, (axis, side))| {
            number * axis.len + coordinate(axes, cell, index) / side
        })
    };
    let mut order: Vec<_> = (0..cells(axes)).collect();
    order.sort_by_cached_key(tile_of);
    order
}

/// Orders `cells` by cutting them across their longest side, between the two halves of the nodes.
fn bisect(axes: &[Axis], cells: &mut [usize], shares: &[usize]) {
    if shares.len() < 2 {
        return cells.sort_unstable();
    }
    let extent = |&axis: &usize| {
        let along = cells.iter().map(|&cell| coordinate(axes, cell, axis));
        along.clone().max().zip(along.min()).map(|(max, min)| max - min)
    };
    let longest = (0..axes.len()).rev().max_by_key(extent).expect("two cells need an axis");
    let (first, second) = shares.split_at(shares.len() / 2);
    let count = first.iter().sum();
    cells.select_nth_unstable_by_key(count, |&cell| (coordinate(axes, cell, longest), cell));
    let (near, far) = cells.split_at_mut(count);
    bisect(axes, near, first);
    bisect(axes, far, second);
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    /// The cut edges with the ranks in their own order, and as placed.
    fn cuts(axes: &[Axis], nodes: &[usize]) -> (usize, usize) {
        let in_order: Vec<_> = (0..cells(axes)).collect();
        (cut_edges(axes, &in_order, nodes), cut_edges(axes, &by_node(axes, nodes), nodes))
    }

    fn blocks(shares: &[usize]) -> Vec<usize> {
        shares.iter().enumerate().flat_map(|(node, &share)| vec![node; share]).collect()
    }

    #[test]
    fn equal_nodes_get_the_best_tiles() {
        assert_eq!(cuts(&[Axis::open(6); 2], &blocks(&[4; 9])), (36, 24));
        assert_eq!(cuts(&[Axis::open(16); 3], &blocks(&[64; 64])), (4608, 2304));
        // Half rings would cut the periodic axis twice.
        assert_eq!(cuts(&[Axis::periodic(4), Axis::open(4)], &blocks(&[8; 2])), (8, 4));
    }

    #[test]
    fn uneven_and_interleaved_nodes_get_compact_parts() {
        let (before, after) = cuts(&[Axis::open(20); 2], &blocks(&[23, 27, 25, 25].repeat(4)));
        assert!(2 * after < before, "{after} cut edges, from {before}");
        let dealt: Vec<_> = (0..64).map(|rank| rank % 4).collect();
        assert_eq!(cuts(&[Axis::open(8); 2], &dealt), (56, 16));
    }

    proptest! {
        #[test]
        fn each_cell_gets_its_own_rank_and_nothing_gets_worse(
            axes in vec((1..6usize, any::<bool>()), 0..4),
            nodes in vec(0..5usize, 125..130),
        ) {
            let axes: Vec<_> = axes.into_iter().map(|(len, periodic)| Axis { len, periodic }).collect();
            let placed: std::collections::BTreeSet<_> = by_node(&axes, &nodes).into_iter().collect();
            assert_eq!(placed.len(), cells(&axes));
            let (before, after) = cuts(&axes, &nodes);
            assert!(after <= before);
        }
    }
}
