//! Strangers at the sockets through which this process hands out its shared memory.

use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use fastrand::Rng;
use rma_core::Settings;
use rma_shm::{Arena, Mailbox, Neighbour};
use rustix::process::Uid;

use crate::harness::Watchdog;
use crate::{Campaign, Failure, Job, Outcome};

const NOBODY: u32 = 65534;
const HANG: Duration = Duration::from_secs(600);

pub(super) fn run() -> Outcome {
    let watchdog = Watchdog::start(0, HANG);
    watchdog.watch("knocking");
    knock()?;
    println!("only the same user, with the secret, gets a process's shared memory");
    watchdog.watch("flooding");
    println!("a job ran right under {} datagrams of another user", flood()?);
    Ok(())
}

/// Runs `body` as another user, whom the kernel names with each datagram. It takes root.
fn as_nobody<T: Send>(body: impl FnOnce() -> Outcome<T> + Send) -> Outcome<T> {
    let stranger = || {
        let user = Uid::from_raw(NOBODY);
        rustix::thread::set_thread_res_uid(user, user, user)?;
        body()
    };
    thread::scope(|scope| scope.spawn(stranger).join().expect("no panic"))
}

/// The mailboxes that this process has open, and no others.
fn own_doors() -> Outcome<Vec<SocketAddr>> {
    let files =
        std::fs::read_dir("/proc/self/fd")?.filter_map(|it| it.ok()?.path().read_link().ok());
    let files: Vec<_> = files.collect();
    let door = |line: &str| {
        let mut fields = line.split_whitespace().skip(6);
        let (inode, name) = (fields.next()?, fields.next()?.strip_prefix('@')?);
        let is_own = files.contains(&format!("socket:[{inode}]").into());
        SocketAddr::from_abstract_name(name).ok().filter(|_| is_own && name.starts_with("rma-"))
    };
    Ok(std::fs::read_to_string("/proc/self/net/unix")?.lines().filter_map(door).collect())
}

fn knock() -> Outcome {
    let mailbox = Mailbox::open(Arc::new(Arena::new()?))?;
    let (address, door) = (mailbox.address(), own_doors()?.remove(0));
    let ask = |secret: &[u8]| -> Outcome<UnixDatagram> {
        let socket = UnixDatagram::unbound()?;
        rustix::net::sockopt::set_socket_passcred(&socket, true)?;
        socket.send_to_addr(&[secret, &[0; 8]].concat(), &door)?;
        socket.set_nonblocking(true)?;
        Ok(socket)
    };
    let secret = &bytemuck::bytes_of(&address)[8..24];
    let guess = [&secret[..15], &[!secret[15]]].concat();
    let visitors = [ask(secret)?, ask(&guess)?, ask(&[])?, as_nobody(|| ask(secret))?];
    // Visitors are served in turn, so the others have had any answer by the end of this visit.
    Neighbour::visit(address, drop)?;
    match visitors.map(|socket| socket.recv(&mut [0; 64]).is_ok()) {
        [true, false, false, false] => Ok(()),
        answered => Err(Failure::new(format!("the wrong visitors were answered: {answered:?}"))),
    }
}

/// Returns how many datagrams were delivered.
fn flood() -> Outcome<usize> {
    let is_over = AtomicBool::new(false);
    let send_noise = || {
        let (rng, socket, mut sent) = (&mut Rng::with_seed(0), UnixDatagram::unbound()?, 0);
        socket.set_nonblocking(true)?;
        while !is_over.load(Ordering::Relaxed) {
            let doors = own_doors()?;
            sent += as_nobody(|| {
                let mut noise = [0; 1000];
                let delivered = doors.iter().cycle().take(50 * doors.len()).filter(|door| {
                    rng.fill(&mut noise);
                    socket.send_to_addr(&noise[..rng.usize(..1000)], door).is_ok()
                });
                Ok(delivered.count())
            })?;
        }
        if sent > 0 { Ok(sent) } else { Err(Failure::new("no datagram was delivered")) }
    };
    let campaign = Campaign { programs: Some(256), ..Campaign::default() };
    thread::scope(|scope| {
        let intruder = scope.spawn(send_noise);
        let run = |job: &Job| campaign.run(job, Duration::from_secs(120));
        Job::in_threads(3, &Settings::default(), None, run);
        is_over.store(true, Ordering::Relaxed);
        intruder.join().expect("no panic")
    })
}
