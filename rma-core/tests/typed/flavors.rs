//! Where a window's memory comes from, and where it goes.

use rma_core::{Address, Buffer, Disp, Flavor, Hints, Pod, Window, Zeroable};
use rma_fabric::sim::Profile;

use crate::{assert_fails, everywhere, job, pattern, ring};

#[test]
fn a_created_window_gives_its_memory_back() {
    everywhere(|team| {
        let (left, right) = ring(team);
        for memory in [Buffer::from(vec![0; 5]), Buffer::zeroed(team.runtime(), 5)?] {
            let (address, window) = (memory.as_ptr(), Window::create(team, memory)?);
            assert_eq!((window.flavor(), window.len_of(right)?), (Flavor::Create, 5));
            window.lock_exclusive(right)?.put(Disp(0), pattern(team.rank(), 5))?;
            let memory = window.into_buffer()?;
            assert_eq!(memory.as_ptr(), address);
            assert_eq!(memory.into_vec(), pattern(left, 5));
        }
        assert!(Window::<u8>::create(team, vec![])?.into_buffer()?.is_empty());
        assert_fails(Window::<u8>::allocate(team, 1)?.into_buffer(), "only a created window");
        Ok(())
    });
}

#[test]
fn a_vec_in_the_allocator_grows_and_is_mapped_by_neighbours() {
    job(2, 2, Profile::Tcp, |team| {
        let (other, allocator) = (1 - team.rank(), team.runtime().allocator());
        // Past the pools, into a segment of its own. The second rank's has no block at all.
        let len = [1 << 20, 0][team.rank()];
        let mut cells = Vec::new_in(allocator);
        (0..len).for_each(|index| cells.push(index));
        assert!(cells.try_reserve(1 << 50).is_err());
        let (address, window) = (cells.as_ptr(), Window::<u32>::create(team, cells)?);
        if team.rank() == 1 {
            assert_eq!(window.view(other)?.expect("it is mapped").len(), 1 << 20);
            let mut fetched = Vec::new_in(allocator);
            fetched.resize(3, 0);
            window.lock_shared(other)?.get(Disp(70_000), &mut fetched)?;
            assert_eq!(fetched, [70_000, 70_001, 70_002]);
        }
        let cells = window.into_buffer()?;
        assert!(cells.as_ptr() == address && cells.iter().copied().eq(0..len));
        Ok(())
    });
}

#[test]
fn the_parts_of_a_shared_window_are_visible_and_adjacent() {
    job(3, 3, Profile::Tcp, |team| {
        let window = Window::<u16>::allocate_shared(team, [3, 0, 2][team.rank()])?;
        window.local().fill(team.rank() as u16 + 1);
        window.sync().and(team.barrier()).and(window.sync())?;
        let [first, second, third] = [0, 1, 2].map(|rank| window.view(rank).unwrap().unwrap());
        assert_eq!(format!("{first:?} {second:?} {third:?}"), "[1, 1, 1] [] [3, 3]");
        assert_eq!(third.as_ptr().addr() - first.as_ptr().addr(), 6);
        window.free()
    });
    job(2, 1, Profile::Tcp, |team| {
        let window = Window::<u16>::allocate(team, 1)?;
        assert!(window.view(1 - team.rank())?.is_none());
        window.free()
    });
}

#[test]
fn elements_get_their_alignment() {
    #[derive(Clone, Copy, Pod, Zeroable)]
    #[repr(C, align(1024))]
    struct Page([u8; 1024]);

    everywhere(|team| {
        let (small, window) =
            (Window::<u8>::allocate(team, 1)?, Window::<Page>::allocate(team, 2)?);
        assert!(window.local().as_ptr().cast::<Page>().is_aligned());
        let hints = Hints { alignment: 3, ..Hints::default() };
        assert_fails(Window::<Page>::allocate_with(team, 1, hints), "3 is not a power of two");
        small.free().and(window.free())
    });
}

#[test]
fn a_list_can_be_followed_through_a_dynamic_window() {
    #[derive(Clone, Copy, Pod, Zeroable)]
    #[repr(C)]
    struct Node {
        value: usize,
        next: Address<Node>,
    }

    everywhere(|team| {
        let epoch = Window::<Node>::dynamic(team)?.into_passive()?;
        let region = epoch.window().attach(vec![Node::zeroed(); 2])?;
        let nodes = team.allgather(&[region.address().offset(1)])?;
        region.local().set(1, Node { value: team.rank(), next: nodes[ring(team).1] });
        team.barrier()?;
        let mut next = nodes[0];
        for rank in 0..team.size() {
            let node = epoch.get_one(next)?;
            assert_eq!(node.value, rank);
            next = node.next;
        }
        assert_eq!(next, nodes[0]);
        assert_fails(epoch.get_one(next.offset(1)), "not attached");

        team.barrier()?;
        assert_eq!(epoch.window().detach(region)?[1].value, team.rank());
        team.barrier()?;
        assert_fails(epoch.get_one(next), "not attached");
        epoch.free()
    });
}

#[test]
fn a_region_and_its_window_may_go_in_either_order() {
    everywhere(|team| {
        let (window, other) = (Window::<u64>::dynamic(team)?, Window::<u64>::dynamic(team)?);
        let [dropped, strayed, kept] = [4, 5, 6].map(|len| window.attach(pattern(0, len)).unwrap());
        let own = [dropped.address(), strayed.address()];
        drop(dropped);
        assert_fails(other.detach(strayed), "no region is attached");
        // These would take the place of freed memory.
        let _overwriters = (vec![9_u64; 4], vec![9_u64; 5]);
        let (right, addresses) = (ring(team).1, team.allgather(&[own])?);
        for address in addresses[right] {
            assert_eq!(window.lock_shared(right)?.get_one(address)?, 1);
        }
        window.free().and(other.free())?;
        assert_eq!(kept.local().to_vec(), pattern(0, 6));
        Ok(())
    });
}
