//! The sequential model: every window as a plain vector, and one operation after another.

use std::collections::BTreeMap;

use fastrand::Rng;
use rma_core::Op;

use super::form::Arrangement;
use super::{Epoch, Format, Kind, Operation, Program};
use crate::harness::Outcome;

/// What must separate an operation from its thread's earlier ones on the same area.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Separator {
    Nothing,
    Order,
    Flush,
}

/// An operation of this rank, with its data and what it must fetch.
pub(super) struct Step<'a> {
    pub operation: &'a Operation,
    pub separator: Separator,
    pub target: Arrangement,
    /// The window's element at which `target`'s buffer starts.
    pub start: usize,
    pub operand: Vec<u8>,
    /// The elements before the operation, packed.
    pub old: Vec<u8>,
    /// Whether other threads or ranks update the area too, so that `old` is only one possibility.
    pub raced: bool,
}

/// One epoch, as this rank must find it.
pub(super) struct Stage<'a> {
    pub epoch: &'a Epoch,
    pub steps: Vec<Step<'a>>,
    /// The window at the end.
    pub memory: Vec<u8>,
    /// What this rank then stores at the window's start.
    pub stamp: Vec<u8>,
}

/// The model's run of a program, for one rank.
pub(super) struct Script<'a> {
    pub memory: Vec<u8>,
    pub stages: Vec<Stage<'a>>,
}

#[derive(Default)]
struct Area {
    start: usize,
    len: usize,
    user: Option<(usize, usize)>,
    shared: bool,
    updated: bool,
    last: Option<Kind>,
}

/// By target and number.
type Areas = BTreeMap<(usize, usize), Area>;

impl Program {
    pub(super) fn script(&self, rank: usize, ranks: usize) -> Outcome<Script<'_>> {
        let format = Format::of(self.element);
        let mut lengths = vec![0; ranks];
        let mut placed = Vec::new();
        for epoch in &self.epochs {
            placed.push(place(epoch, format, &mut lengths)?);
        }
        let mut rng = Rng::with_seed(0);
        let samples = |&len: &usize| format.samples(Op::Replace, len, &mut rng);
        let mut windows: Vec<_> = lengths.iter().map(samples).collect();
        let memory = windows[rank].clone();

        let mut stages = Vec::new();
        for (epoch, (targets, mut areas)) in self.epochs.iter().zip(placed) {
            let mut steps = Vec::new();
            for (operation, target) in epoch.operations.iter().zip(targets) {
                let area = areas.entry((operation.target, operation.area)).or_default();
                let window = &mut windows[operation.target];
                let step = apply(operation, target, area, window, format);
                steps.extend((operation.origin == rank).then_some(step));
            }
            let memory = windows[rank].clone();
            let mut stamp = Vec::new();
            for (owner, window) in windows.iter_mut().enumerate().filter(|_| epoch.inspected) {
                let stored = format.samples(Op::Replace, lengths[owner].min(8), &mut rng);
                window[..stored.len()].copy_from_slice(&stored);
                if owner == rank {
                    stamp = stored;
                }
            }
            stages.push(Stage { epoch, steps, memory, stamp });
        }
        Ok(Script { memory, stages })
    }
}

/// Lays an epoch's areas end to end, and raises each window's length to hold them.
fn place(
    epoch: &Epoch,
    format: Format,
    lengths: &mut [usize],
) -> Outcome<(Vec<Arrangement>, Areas)> {
    let (mut targets, mut areas) = (Vec::new(), Areas::new());
    for operation in &epoch.operations {
        let mut rng = Rng::with_seed(operation.seed);
        let target = operation.forms[1].arrange(operation.count, format.size(), &mut rng)?;
        let area = areas.entry((operation.target, operation.area)).or_default();
        let user = (operation.origin, operation.thread);
        area.len = area.len.max(operation.offset + target.len.max(1));
        area.shared |= *area.user.get_or_insert(user) != user;
        area.updated |= operation.kind.op() != Op::NoOp;
        targets.push(target);
    }
    let mut ends = vec![0; lengths.len()];
    for (&(target, _), area) in &mut areas {
        area.start = ends[target];
        ends[target] += area.len;
        lengths[target] = lengths[target].max(ends[target]);
    }
    Ok((targets, areas))
}

fn apply<'a>(
    operation: &'a Operation,
    target: Arrangement,
    area: &mut Area,
    window: &mut [u8],
    format: Format,
) -> Step<'a> {
    let (kind, size) = (operation.kind, format.size());
    let start = area.start + operation.offset;
    let mut rng = Rng::with_seed(!operation.seed);
    let operand = format.samples(kind.op(), operation.count, &mut rng);
    let mut old = Vec::with_capacity(operand.len());
    for (cell, operand) in target.cells.iter().zip(operand.chunks(size)) {
        let element = &mut window[(start + cell) * size..][..size];
        old.extend_from_slice(element);
        format.reduce(kind.op(), element, operand);
    }
    // An empty operation may be dropped, so it cannot stand between two others.
    let last = match operation.count {
        0 => None,
        _ => area.last.replace(kind),
    };
    let separator = match (last, kind) {
        _ if area.shared => Separator::Nothing,
        (None, _) | (Some(Kind::Get), Kind::Get) => Separator::Nothing,
        (Some(last), _) if last.is_atomic() && kind.is_atomic() => Separator::Nothing,
        (Some(Kind::Put | Kind::PutNotify), Kind::Put | Kind::PutNotify) => Separator::Order,
        _ => Separator::Flush,
    };
    Step { operation, separator, target, start, operand, old, raced: area.shared && area.updated }
}
