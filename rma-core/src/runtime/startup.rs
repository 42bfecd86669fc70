//! How the ranks of a job find each other.
//!
//! Rank 0 alone reads what every rank has published, and answers with a summary. Any other rank
//! reads a peer's card only when it first needs that peer.

use std::sync::{Arc, OnceLock};

use bytemuck::{bytes_of, cast_slice, pod_collect_to_vec};
use rma_shm::Arena;

use super::{Engines, OpenFabric, check_same_fabric, check_same_settings, shared_settings};
use crate::bootstrap::Bootstrap;
use crate::directory::{CARD_KEY, Directory, HostRun, Job, OTHER_VERSION};
use crate::engine::Commons;
use crate::error::{Error, Result};
use crate::settings::Settings;
use crate::verdict::Verdict;

pub(super) fn join(
    settings: Settings,
    mut bootstrap: Box<dyn Bootstrap>,
    open: OpenFabric,
    first_rank: u32,
) -> Result<Engines> {
    rma_shm::prepare_fences();
    let host = rma_shm::host_key().map_err(|cause| Error::system("identify this host", cause));
    let host = settings.check().map_err(Error::from).and(host);
    let greeting =
        host.map(|host| [&host.to_ne_bytes(), shared_settings(&settings).as_bytes()].concat());
    let summary = consult(&mut *bootstrap, "host", greeting, summarize)?;
    let (key, hosts) = split_word(&summary)?;
    let hosts = pod_collect_to_vec(hosts);
    let job = Job { key, hosts, first_rank, ranks_per_node: settings.ranks_per_node };
    let directory = Arc::new(Directory::new(job, bootstrap, settings.stall_warning));

    let (engines, report) = match start_engine(settings, &directory, open) {
        Ok((engines, fabric)) => (Some(engines), Ok(fabric.into_bytes())),
        Err(error) => (None, Err(error)),
    };
    let compare = |names: &[Vec<u8>]| check_same_fabric(names).map(|()| Vec::new());
    consult(&mut **directory.bootstrap(), "fabric", report, compare)?;
    Ok(engines.expect("this rank's failure would have been returned"))
}

/// Returns the name of the fabric too, which is empty if the job has one node.
fn start_engine(
    settings: Settings,
    directory: &Arc<Directory>,
    open: OpenFabric,
) -> Result<(Engines, String)> {
    let arena =
        Arc::new(Arena::new().map_err(|cause| Error::system("create shared memory", cause))?);
    let commons =
        Commons { settings, directory: directory.clone(), arena, wait_hook: OnceLock::new() };
    let (engines, job) = (Engines::start(commons, open)?, &directory.job);
    let one_machine = job.hosts.len() == 1;
    let fabric = match one_machine && job.site(0).node == job.site(job.size() - 1).node {
        true => String::new(),
        false => engines.open_network(one_machine, job.size() as usize)?,
    };
    directory.bootstrap().put(CARD_KEY, bytes_of(&engines.main().card()))?;
    Ok((engines, fabric))
}

/// Gives every rank what rank 0 makes of all their reports, or the first failure.
fn consult(
    bootstrap: &mut dyn Bootstrap,
    key: &str,
    report: Result<Vec<u8>>,
    decide: impl FnOnce(&[Vec<u8>]) -> Result<Vec<u8>>,
) -> Result<Vec<u8>> {
    let answer_key = format!("{key}.all");
    let (report, own) = Verdict::of(bootstrap.rank(), report);
    bootstrap.put(key, &report.0)?;
    bootstrap.fence()?;
    if bootstrap.rank() == 0 {
        let size = bootstrap.size();
        let read = |rank| Ok(Verdict(bootstrap.get(rank, key)?));
        let reports = (0..size).map(read).collect::<Result<Vec<_>>>()?;
        let data = reports.iter().map(|report| report.data().map(<[u8]>::to_vec).ok_or(report));
        let answer = match data.collect::<Result<Vec<_>, _>>() {
            Ok(data) => Verdict::of(0, decide(&data)).0.0,
            Err(failure) => failure.0.clone(),
        };
        bootstrap.put(&answer_key, &answer)?;
    }
    bootstrap.fence()?;
    own.and(Verdict(bootstrap.get(0, &answer_key)?).into_result())
}

/// The job's key and its hosts, from each rank's host and settings.
fn summarize(greetings: &[Vec<u8>]) -> Result<Vec<u8>> {
    let greetings =
        greetings.iter().map(|greeting| split_word(greeting)).collect::<Result<Vec<_>>>()?;
    check_same_settings(&greetings.iter().map(|(_, settings)| settings).collect::<Vec<_>>())?;
    let mut end = 0;
    let runs = greetings.chunk_by(|a, b| a.0 == b.0).map(|run| {
        end += run.len() as u64;
        HostRun { end, host: run[0].0 }
    });
    Ok([&rma_shm::random::<[u8; 8]>()[..], cast_slice(&runs.collect::<Vec<_>>())].concat())
}

fn split_word(bytes: &[u8]) -> Result<(u64, &[u8])> {
    let (word, rest) = bytes.split_first_chunk().ok_or_else(|| Error::argument(OTHER_VERSION))?;
    Ok((u64::from_ne_bytes(*word), rest))
}
