//! Telling a target that data has arrived: by notification, or by a flag behind a flush.

use std::cell::Cell;
use std::sync::atomic::{Ordering, fence};

use anyhow::Result;
use rma_core::Element;

use super::sheet::{Goal, Survey};
use crate::rig::{Rig, Transfer};
use crate::table::size;
use crate::timing::{Trial, on_origin, repeat, spin_until};

pub fn notified_put(
    survey: &mut Survey<'_>,
    rig: &Rig,
    bytes: usize,
    goal: Option<Goal>,
) -> Result<()> {
    let what = format!("Notified put, {} each way", size(bytes));
    let data = rig.contiguous(bytes);
    let (notified, flagged) = (move || data.put_notify(0), move || data.put());
    beside_flag(survey, rig, (&what, notified), ("put + flush + flag", flagged), goal)
}

pub fn notified_sum(survey: &mut Survey<'_>, rig: &Rig, bytes: usize) -> Result<()> {
    let what = format!("Notified sum, {} each way", size(bytes));
    let data = rig.contiguous(bytes);
    let notified = move || data.add_notify(Element::F64, 0);
    let flagged = move || data.accumulate(rma_core::Op::Sum, Element::F64);
    beside_flag(survey, rig, (&what, notified), ("sum + flush + flag", flagged), None)
}

/// Times two puts that must land in order, with and without a flush between them.
pub fn ordered_puts(survey: &mut Survey<'_>, rig: &Rig, bytes: usize) -> Result<()> {
    let (team, what) = (rig.team(), format!("Put + order + flag + flush, {}", size(bytes)));
    let (data, flag) = (rig.contiguous(bytes), flag(rig));
    let ordered = data.flushed(|data| {
        data.put()?;
        rig.window.order(rig.peer)?;
        flag.put()
    });
    let flushed = data.flushed(|data| {
        data.put()?;
        data.flush()?;
        flag.put()
    });
    let baseline = ("a flush for the order", on_origin(team, flushed));
    rig.locked(|| survey.beside((&what, on_origin(team, ordered)), baseline, None))
}

fn flag(rig: &Rig) -> Transfer<'_> {
    rig.contiguous(8).shifted(rig.spare(), rig.spare())
}

fn beside_flag<T>(
    survey: &mut Survey<'_>,
    rig: &Rig,
    (what, notify): (&str, impl Fn() -> rma_core::Result<T>),
    (other, send): (&str, impl Fn() -> rma_core::Result<T>),
    goal: Option<Goal>,
) -> Result<()> {
    let (window, team, spare, flag) = (&rig.window, rig.team(), rig.spare(), flag(rig));
    let runtime = team.runtime();
    let mut notifications = window.notifications(0)?;
    rig.locally(|| rig.exposed().write(spare, &[0; 8]))?;

    let notified = ping_pong(rig, notify, move || {
        notifications += 1;
        window.wait_notifications(0, notifications).map(drop)
    });

    let (sent, mut seen) = (Cell::new(0u64), 0u64);
    let send = || {
        send()?;
        flag.flush()?;
        sent.set(sent.get() + 1);
        rig.source().write(spare, &sent.get().to_ne_bytes());
        flag.put()?;
        flag.flush()
    };
    let flagged = ping_pong(rig, send, move || {
        seen += 1;
        spin_until(|| {
            runtime.progress();
            let mut word = [0; 8];
            // Pairs with the peer's flush, and keeps the load inside the loop.
            fence(Ordering::Acquire);
            rig.exposed().read(spare, &mut word);
            Ok(u64::from_ne_bytes(word) == seen)
        })
    });
    rig.locked(|| survey.beside((what, notified), (other, flagged), goal))
}

fn ping_pong<'a, T>(
    rig: &Rig,
    mut send: impl FnMut() -> rma_core::Result<T> + 'a,
    mut receive: impl FnMut() -> rma_core::Result<()> + 'a,
) -> Trial<'a> {
    match rig.team().rank() {
        0 => repeat(move || send().and_then(|_| receive())),
        _ => repeat(move || receive().and_then(|()| send())),
    }
}
