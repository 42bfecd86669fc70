//! What the adapters of a network accept from their callers, and how they answer a breach.

use std::collections::BTreeMap;

use rustix::io::Errno;

use super::adapter::{Adapter, Buffer, Completion, Finished, Receive};
use super::model::{Link, Model, Port};
use super::pair::{Local, Operation, Pair, Request, Stage};
use crate::sim::regions::LOCAL_WRITE;
use crate::sim::site::{Site, StationId};
use crate::verbs::sys::*;

/// All the adapters of a network.
#[derive(Default)]
pub struct Adapters {
    model: Option<Model>,
    adapters: BTreeMap<StationId, Adapter>,
    /// By number, which is unique in the network and never used again.
    pub pairs: BTreeMap<u32, Pair>,
    last_number: u32,
}

/// Records a breach of the rules, and gives the error with which mlx5 answers it.
fn refuse<T>(site: &mut Site, station: StationId, error: Errno, what: &str) -> Result<T, Errno> {
    site.violation(station, what);
    Err(error)
}

impl Adapters {
    pub fn plug_in(&mut self, site: &mut Site, station: StationId) {
        self.model.get_or_insert_with(|| Model::draw(&mut site.dice));
        self.adapters.insert(station, Adapter::new(station, Port::draw(&mut site.dice)));
    }

    pub fn model(&self) -> Model {
        self.model.expect("the first adapter has drawn the model")
    }

    pub fn adapter(&mut self, station: StationId) -> &mut Adapter {
        self.adapters.get_mut(&station).expect("the station has an adapter")
    }

    pub fn pair(&mut self, number: u32) -> &mut Pair {
        self.pairs.get_mut(&number).expect("the queue pair has not been destroyed")
    }

    pub fn add_pair(&mut self, station: StationId, wish: &ibv_qp_init_attr) -> Result<u32, Errno> {
        let is_reliable = wish.qp_type == IBV_QPT_RC;
        if wish.cap.max_inline_data > self.model().inline_size || is_reliable == wish.srq.is_null()
        {
            return Err(Errno::INVAL);
        }
        self.last_number += 1;
        self.pairs.insert(self.last_number, Pair::new(station, is_reliable, wish.cap));
        Ok(self.last_number)
    }

    /// Its requests are cancelled, and its completions and events vanish.
    pub fn remove_pair(&mut self, site: &mut Site, number: u32) {
        let pair = self.pairs.remove(&number).expect("a queue pair is destroyed once");
        let adapter = self.adapter(pair.station);
        adapter.busy.remove(&number);
        adapter.completions.retain(|completion| completion.pair != number);
        adapter.events.retain(|&(_, object)| object != pair.object);
        adapter.wake_starved(site);
    }

    /// The station that `route` leads to. On RoCE, finding its Ethernet address may time out.
    pub fn resolve(
        &mut self,
        site: &mut Site,
        station: StationId,
        route: &ibv_ah_attr,
    ) -> Result<StationId, Errno> {
        let model = self.model();
        let to = model.follow(self.adapter(station).port, route);
        let Some(to) = to.filter(|to| self.adapters.contains_key(to)) else {
            return refuse(site, station, Errno::INVAL, "the route leads nowhere");
        };
        let is_lost = to != station && (!site.reaches(station, to) || site.dice.one_in(8));
        if model.link != Link::Roce || !is_lost {
            return Ok(to);
        }
        std::thread::sleep(site.resolution_timeout);
        Err(Errno::TIMEDOUT)
    }

    pub fn modify(
        &mut self,
        site: &mut Site,
        number: u32,
        change: &ibv_qp_attr,
        mask: u32,
    ) -> Result<(), Errno> {
        let &mut Pair { station, is_reliable, .. } = self.pair(number);
        let port = self.adapter(station).port;
        if let Some(fault) = self.pair(number).fault_in_change(port, change, mask) {
            return refuse(site, station, Errno::INVAL, &fault);
        }
        if is_reliable && change.qp_state == IBV_QPS_RTR {
            self.pair(number).peer = self.resolve(site, station, &change.ah_attr)?;
        }
        self.pair(number).change(change);
        Ok(())
    }

    pub fn enqueue(&mut self, site: &mut Site, number: u32, request: Request) -> Result<(), Errno> {
        let (model, pair) = (self.model(), self.pair(number));
        let (station, operation) = (pair.station, request.operation);
        if let Some(fault) = pair.fault_in_request(model, &site[station].regions, &request) {
            return refuse(site, station, Errno::NOMEM, &fault);
        }
        if let (true, Local::Registered(buffer)) = (operation.fetches(), &request.local) {
            buffer.span.poison();
        }
        let counts = &mut site[station].counts;
        match operation {
            Operation::Datagram { .. } => {}
            Operation::Send => counts.messages += 1,
            Operation::Write(..) => counts.writes += 1,
            Operation::Read(..) => counts.reads += 1,
            Operation::Atomic(..) => counts.atomics += 1,
        }
        counts.connections += u64::from(pair.is_reliable && pair.posted == 0);
        pair.posted += 1;
        pair.requests.push_back(request);
        self.adapter(station).busy.insert(number);
        Ok(())
    }

    /// Adds a receive to a datagram pair, or else to the shared queue.
    pub fn offer(
        &mut self,
        site: &mut Site,
        station: StationId,
        pair: Option<u32>,
        receive: Receive,
    ) -> Result<(), Errno> {
        let Buffer { span, key } = receive.buffer;
        if let Err(fault) = site[station].regions.local(key.into(), span, LOCAL_WRITE) {
            return refuse(site, station, Errno::INVAL, &fault);
        }
        span.poison();
        if let Some(pair) = pair.map(|number| self.pair(number)) {
            if !pair.takes_receive() {
                return refuse(site, station, Errno::NOMEM, "the queue pair takes no receive");
            }
            pair.receives.push_back(receive);
            return Ok(());
        }
        let adapter = self.adapter(station);
        if adapter.receive_room == 0 {
            return refuse(site, station, Errno::NOMEM, "the shared receive queue is full");
        }
        adapter.receive_room -= 1;
        adapter.receives.push_back(receive);
        adapter.wake_starved(site);
        Ok(())
    }

    /// Takes the oldest completion, which frees the slots that it stands for.
    pub fn take_completion(&mut self, site: &mut Site, station: StationId) -> Option<Completion> {
        let completion = self.adapter(station).completions.pop_front()?;
        match completion.of {
            Finished::Request(count) => {
                let pair = self.pair(completion.pair);
                pair.freed = count;
                site[station].counts.completions += u64::from(pair.is_reliable);
            }
            Finished::Message(_) => self.adapter(station).receive_room += 1,
            Finished::Datagram(_) => {}
        }
        Some(completion)
    }

    /// Fails the requests that still use a region which is being closed.
    pub fn check_unused(&mut self, site: &mut Site, station: StationId, key: u32) {
        for number in self.adapter(station).busy.clone() {
            for request in &mut self.pair(number).requests {
                if matches!(request.local, Local::Registered(buffer) if buffer.key == key) {
                    site.violation(station, "a region is closed while a request uses it");
                    request.stage = Stage::Failed(IBV_WC_LOC_PROT_ERR);
                }
            }
        }
    }
}
