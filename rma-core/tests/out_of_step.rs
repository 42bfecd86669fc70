//! Ranks that do not all do the same, and callers that say nothing: the rest go on, or are told.

use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Barrier};
use std::thread;
use std::time::Duration;

use rma_core::{Disp, PathLimits, Reach, Result, Runtime, Settings, Team, Window, bootstrap};
use rma_fabric::sim::{Network, Profile};

/// Gives `body` the outcome of the start at each of four ranks.
fn start(settings: impl Fn(usize) -> Settings + Sync, body: impl Fn(Result<Runtime>) + Sync) {
    let network = Network::new(Profile::Tcp, 1);
    thread::scope(|scope| {
        for (rank, bootstrap) in bootstrap::in_process(4).into_iter().enumerate() {
            let (settings, body, network) = (&settings, &body, network.clone());
            let open = Arc::new(move |options: &_| network.open(options));
            scope.spawn(move || body(Runtime::start_on(settings(rank), bootstrap, open)));
        }
    });
}

/// Runs `body` at each rank of two nodes of two.
fn job(body: impl Fn(&Team) -> Result<()> + Sync) {
    let settings = |_| Settings { ranks_per_node: Some(2), ..Settings::default() };
    start(settings, |runtime| {
        let runtime = runtime.unwrap();
        body(&runtime.world()).unwrap();
        runtime.finalize().unwrap();
    });
}

fn use_a_window(team: &Team) -> Result<()> {
    let mut window = Window::<u64>::allocate(team, 1)?;
    let epoch = window.fence()?;
    epoch.put(((team.rank() + 1) % team.size(), Disp(0)), &7)?;
    epoch.close()?;
    assert_eq!(format!("{:?}", window.local()), "[7]");
    window.free()
}

#[track_caller]
fn assert_fails<T>(outcome: Result<T>, words: &str) {
    let message = outcome.err().expect("the call should fail").to_string();
    assert!(message.contains(words), "{message}");
}

#[test]
fn only_its_members_need_ask_for_the_team_of_a_node_or_of_the_leaders() {
    job(|world| {
        if world.is_leader() {
            use_a_window(&world.leaders()?.unwrap())?;
        }
        if world.node_of(world.rank()) == 1 {
            use_a_window(&world.split_by_node()?)?;
        }
        use_a_window(world)?;
        world.leaders()?.map_or(Ok(()), |leaders| use_a_window(&leaders))
    });
}

#[test]
fn teams_of_the_same_ranks_keep_their_collectives_apart() {
    job(|world| {
        let teams = [world.split_by_node()?, world.runtime().world().split_by_node()?];
        let is_root = world.is_leader();
        for index in if is_root { [0, 1] } else { [1, 0] } {
            let mut data = [if is_root { index } else { 9 }];
            teams[index].broadcast(&mut data, 0)?;
            assert_eq!(data, [index]);
        }
        Ok(())
    });
}

#[test]
fn a_window_is_refused_everywhere_once_a_rank_has_duplicated_alone() {
    job(|world| {
        if world.rank() == 3 {
            world.duplicate()?;
        }
        assert_fails(Window::<u64>::allocate(world, 1), "such as `duplicate` was left out");
        Ok(())
    });
}

#[test]
fn a_rank_that_has_left_one_call_early_takes_part_in_no_other() {
    let (sent, ended) = (Barrier::new(4), Barrier::new(4));
    start(
        |_| Settings::default(),
        |runtime| {
            let world = runtime.unwrap().world();
            let (rank, broadcast) =
                (world.rank(), |world: &Team, root| world.broadcast(&mut [0], root));
            // Rank 3 gets the first broadcast from rank 2, and the second from rank 1.
            if rank < 2 {
                (0..=rank).for_each(|root| broadcast(&world, root).unwrap());
            }
            sent.wait();
            let world = (rank != 2).then_some(world);
            let last = world.as_ref().filter(|_| rank == 3);
            let outcomes = last.map(|world| [0, 1].map(|root| broadcast(world, root)));
            ended.wait();
            outcomes.into_iter().flatten().for_each(|it| assert_fails(it, "rank 2 is lost"));
        },
    );
}

#[test]
fn an_impossible_setting_at_one_rank_stops_them_all() {
    let sound = Settings::default;
    for (settings, words) in [
        (Settings { max_pending: 0, ..sound() }, "set by the program: max_pending cannot be \"0\""),
        (Settings { ranks_per_node: Some(0), ..sound() }, "ranks_per_node cannot be"),
        (Settings { barrier_radix: 1, ..sound() }, "barrier_radix cannot be"),
        (Settings { connect_timeout: Duration::ZERO, ..sound() }, "the least is 100 ms"),
        (Settings { peer_timeout: Duration::MAX, ..sound() }, "the most is 8760 h"),
    ] {
        let of_rank = |rank| if rank == 2 { settings.clone() } else { sound() };
        start(of_rank, |runtime| assert_fails(runtime, words));
        assert_fails(Runtime::embedded(settings, 0), words);
    }
}

#[test]
fn a_program_may_set_the_extreme_limits() {
    let (eager_limit, rdma_threshold) = (Some(0), Some(usize::MAX));
    let net = PathLimits { eager_limit, rdma_threshold, ..PathLimits::default() };
    let settings = Settings { net, peer_timeout: Duration::ZERO, ..Settings::default() };
    Runtime::embedded(settings, 0).unwrap();
}

fn alone(connect_timeout: Duration) -> Team {
    Runtime::embedded(Settings { connect_timeout, ..Settings::default() }, 0).unwrap().world()
}

#[test]
fn silent_callers_do_not_hold_up_a_real_one() {
    let patience = Duration::from_secs(20);
    let port = alone(patience).open_port(Reach::Machine).unwrap();
    let (name, place) = (port.name(), port.name().split('/').nth(2).unwrap());
    let _silent: Vec<_> = (0..10).map(|_| TcpStream::connect(place).unwrap()).collect();
    thread::scope(|scope| {
        scope.spawn(|| alone(patience).connect(name).unwrap().disconnect().unwrap());
        port.accept_within(patience).unwrap().disconnect().unwrap();
    });
}

#[test]
fn a_port_that_does_not_reply_is_not_called_stale() {
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let name = format!("rma://{}/{}", silent.local_addr().unwrap(), "0".repeat(48));
    assert_fails(alone(Duration::from_millis(200)).connect(&name), "has not replied in 200ms");
}
