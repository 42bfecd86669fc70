//! A transfer that outlives the error about its peer must not touch the caller's buffer.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Barrier};
use std::thread;
use std::time::Duration;

use rma_core::raw::{Assert, Hints, Sink, Target, Window};
use rma_core::{OpenFabric, Runtime, Settings, bootstrap};
use rma_fabric::sim::{Network, Profile};
use rma_fabric::*;

/// While its link is down, work neither moves nor fails, as over TCP.
struct Interruptible {
    fabric: Box<dyn Fabric>,
    is_down: Arc<AtomicBool>,
    lost: Vec<Event>,
}

impl Fabric for Interruptible {
    fn limits(&self) -> &Limits {
        self.fabric.limits()
    }

    fn address(&self) -> &[u8] {
        self.fabric.address()
    }

    fn connect(&mut self, address: &[u8]) -> Result<Peer> {
        self.fabric.connect(address)
    }

    unsafe fn register(
        &mut self,
        base: *mut u8,
        len: usize,
        access: Access,
        key: u64,
    ) -> Result<Region> {
        // SAFETY: the caller's obligation is passed on.
        unsafe { self.fabric.register(base, len, access, key) }
    }

    unsafe fn deregister(&mut self, region: Region) {
        // SAFETY: the caller's obligation is passed on.
        unsafe { self.fabric.deregister(region) };
    }

    unsafe fn post(
        &mut self,
        peer: Peer,
        work: Work<'_>,
        token: u64,
        more: bool,
    ) -> Result<Posted> {
        // SAFETY: the caller's obligation is passed on.
        let posted = unsafe { self.fabric.post(peer, work, token, more) }?;
        let is_large = matches!(work, Work::Read(local, _) if local.len > 4096);
        self.is_down.fetch_or(is_large && posted == Posted::Accepted, SeqCst);
        Ok(posted)
    }

    unsafe fn post_receive(&mut self, buffer: Local, token: u64) -> Result<()> {
        // SAFETY: the caller's obligation is passed on.
        unsafe { self.fabric.post_receive(buffer, token) }
    }

    fn poll(&mut self, events: &mut Vec<Event>) -> Result<()> {
        events.append(&mut self.lost);
        if self.is_down.load(SeqCst) { Ok(()) } else { self.fabric.poll(events) }
    }

    fn arm(&mut self) -> Sleep {
        Sleep::Briefly
    }

    fn probe(&mut self, peer: Peer) {
        if self.is_down.load(SeqCst) {
            self.lost.push(Event::Lost(peer, Error::Transport("the link is down".into())));
        }
    }
}

#[test]
fn a_link_that_heals_does_not_finish_a_failed_get() {
    const LEN: usize = 1 << 20;
    let (network, ended) = (Network::new(Profile::Tcp, 0), Barrier::new(2));
    let run = |bootstrap| {
        let (network, is_down) = (network.clone(), Arc::<AtomicBool>::default());
        let link = is_down.clone();
        let open: OpenFabric = Arc::new(move |options| {
            let (fabric, is_down) = (network.open(options)?, link.clone());
            Ok(Box::new(Interruptible { fabric, is_down, lost: Vec::new() }))
        });
        let mut settings = Settings::default();
        (settings.ranks_per_node, settings.peer_timeout) = (Some(1), Duration::from_secs(1));
        let runtime = Runtime::start_on(settings, bootstrap, open).unwrap();
        let window = Window::allocate(&runtime.world(), LEN, 1, Hints::default()).unwrap();
        let mut buffer = vec![0_u8; LEN];
        let error = (runtime.rank() == 0).then(|| {
            window.lock_all(Assert::NO_CHECK).unwrap();
            // SAFETY: the buffer is left alone until a call has failed.
            let get = unsafe {
                window.get(Sink::bytes(buffer.as_mut_ptr(), LEN), Target::bytes(1, 0, LEN))
            };
            let error = get.and_then(|_| window.flush(1)).unwrap_err();
            buffer.fill(7);
            is_down.store(false, SeqCst);
            for _ in 0..200 {
                runtime.progress();
                thread::sleep(Duration::from_millis(1));
            }
            error.to_string()
        });
        ended.wait();
        if let Some(error) = error {
            assert!(error.contains("rank 1") && error.contains("the link is down"), "{error}");
            assert!(buffer == [7; LEN]);
        }
    };
    thread::scope(|scope| {
        for bootstrap in bootstrap::in_process(2) {
            scope.spawn(|| run(bootstrap));
        }
    });
}
