//! Two mailboxes in one process, talking as neighbours would.

use std::alloc::Layout;
use std::io::ErrorKind;
use std::sync::Arc;

use rma_shm::{Arena, Mailbox, Neighbour, check_available};

fn open() -> (Arc<Arena>, Mailbox) {
    let arena = Arc::new(Arena::new().unwrap());
    (arena.clone(), Mailbox::open(arena).unwrap())
}

#[test]
fn a_neighbour_maps_a_block_and_no_more() {
    let (arena, mailbox) = open();
    let base = arena.allocate(Layout::new::<u64>()).unwrap().as_ptr();
    let place = arena.find(base, 8).unwrap().place();
    let neighbour = Neighbour::visit(mailbox.address(), drop).unwrap();
    let view = neighbour.map(place, 8).unwrap();
    assert_ne!(view.base(), base);
    // SAFETY: both pointers name the same eight allocated bytes.
    let seen = unsafe {
        view.base().cast::<u64>().write_volatile(42);
        base.cast::<u64>().read_volatile()
    };
    assert_eq!(seen, 42);
    assert!(neighbour.map(place, 1 << 40).is_err());
}

#[test]
fn a_ring_carries_messages_of_every_length_around_many_wraps() {
    let (_arena, mailbox) = open();
    let neighbour = Neighbour::visit(mailbox.address(), drop).unwrap();
    let mut sender = neighbour.open_ring(4096, b"hello", drop).unwrap();
    let mut arrival = mailbox.take_arrivals().pop().unwrap();
    assert_eq!(arrival.introduction, b"hello");
    let mut received = 0;
    for len in 0..1300 {
        while !sender.has_room(len) {
            assert!(arrival.receiver.receive(|body, _| {
                assert_eq!(body, vec![0xff; received]);
                0
            }));
            received += 1;
        }
        sender.send(len, false, |body| body.fill(0xff));
    }
    assert!(sender.has_handled(received as u64) && !sender.has_handled(received as u64 + 1));
}

#[test]
fn a_closed_mailbox_is_noticed() {
    let (_arena, mailbox) = open();
    let address = mailbox.address();
    let neighbour = Neighbour::visit(address, drop).unwrap();
    assert!(!neighbour.has_ended());
    drop(mailbox);
    assert!(neighbour.has_ended());
    assert_eq!(Neighbour::visit(address, drop).err().unwrap().kind(), ErrorKind::ConnectionRefused);
}

#[test]
fn more_than_the_machine_has_is_refused() {
    assert_eq!(check_available(1 << 50).unwrap_err().kind(), ErrorKind::OutOfMemory);
}
