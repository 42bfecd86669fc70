//! Every operation, reduction, element type and size, against the model.

use rma_core::{Element, Op};

use crate::harness::{Case, Effort, Issue, Job, Mode, Outcome, at, case, noise};
use crate::programs::{Epoch, Finish, Format, Kind, Operation, Program, WORDS};

pub(super) const CASES: &[Case] = &[
    case!(every_operation_in_every_epoch),
    case!(every_way_to_complete),
    case!(every_reduction_of_every_element),
    case!(every_reduction_of_words),
    case!(unaligned_elements),
    case!(sizes_around_powers_of_two),
    case!(accumulates_stay_ordered_across_protocols),
    case!(everyone_reaches_everyone),
];

/// One operation of each kind. The first seven take layouts.
pub(super) const KINDS: [Kind; 10] = [
    Kind::Put,
    Kind::PutNotify,
    Kind::Get,
    Kind::Accumulate(Op::Sum),
    Kind::AccumulateNotify(Op::Sum),
    Kind::GetAccumulate(Op::Sum),
    Kind::GetAccumulate(Op::NoOp),
    Kind::FetchAndOp(Op::Sum),
    Kind::CompareAndSwap { matches: true },
    Kind::CompareAndSwap { matches: false },
];

/// Each kind at each count, in an area of its own.
pub(super) fn each(kinds: &[Kind], counts: &[usize]) -> Vec<Operation> {
    let pairs = kinds.iter().flat_map(|&kind| counts.iter().map(move |&count| (kind, count)));
    let operation = |(area, (kind, count))| Operation::new(kind, area, count);
    pairs.enumerate().map(operation).collect()
}

fn every_operation_in_every_epoch(job: &Job) -> Outcome {
    let operations = each(&KINDS, &[0, 1, 100, 3000]);
    let epochs = Mode::ALL.map(|mode| Epoch::ring(job.size, mode, &operations));
    Program::new(Element::I64, epochs.into()).run(job)
}

/// Results are there, and sources may be overwritten, after each kind of local completion.
fn every_way_to_complete(job: &Job) -> Outcome {
    let epochs = Finish::ALL.map(|finish| {
        let mut operations = each(&KINDS[..8], &[2, 1500]);
        operations.iter_mut().for_each(|operation| operation.finish = finish);
        Epoch::ring(job.size, Mode::LockAll, &operations)
    });
    Program::new(Element::U128, epochs.into()).run(job)
}

fn every_atomic(format: Format) -> Vec<Kind> {
    let ops = format.reductions().iter().chain(&[Op::Replace]);
    let forms = |&op| [Kind::Accumulate(op), Kind::GetAccumulate(op), Kind::FetchAndOp(op)];
    let mut kinds: Vec<_> = ops.flat_map(forms).collect();
    kinds.extend([Kind::GetAccumulate(Op::NoOp), Kind::FetchAndOp(Op::NoOp)]);
    if format.can_compare_and_swap() {
        kinds.extend([true, false].map(|matches| Kind::CompareAndSwap { matches }));
    }
    kinds
}

fn every_reduction_of_every_element(job: &Job) -> Outcome {
    for &format in Format::ALL {
        let epoch = Epoch::ring(job.size, Mode::Fence, &each(&every_atomic(format), &[67]));
        Program::new(format.element, vec![epoch]).run(job)?;
    }
    Ok(())
}

fn every_reduction_of_words(job: &Job) -> Outcome {
    for element in WORDS {
        let mut operations = each(&every_atomic(Format::of(element)), &[1]);
        // Several to a word, so that their order shows too.
        operations.iter_mut().for_each(|operation| operation.area %= 5);
        let epochs = Mode::ALL.map(|mode| Epoch::ring(job.size, mode, &operations));
        let mut program = Program::new(element, epochs.into());
        program.word_atomics = true;
        program.run(job)?;
    }
    Ok(())
}

fn unaligned_elements(job: &Job) -> Outcome {
    for (element, skew) in [(Element::I16, 1), (Element::U64, 3), (Element::U128, 9)] {
        let epoch = Epoch::ring(job.size, Mode::LockAll, &each(&KINDS, &[1, 1500]));
        let mut program = Program::new(element, vec![epoch]);
        program.skew = skew;
        program.run(job)?;
    }
    Ok(())
}

fn sizes_around_powers_of_two(job: &Job) -> Outcome {
    let largest = if job.effort == Effort::Quick { 17 } else { 21 };
    let window = job.window((1 << largest) + 2)?;
    let data = |rank| noise(rank, window.local().len());
    let (mine, lefts) = (data(job.rank), data(job.left()));
    let (source, result) = (window.buffer(&mine), window.zeroed(mine.len()));
    let right = job.right();
    for len in (1..=largest).flat_map(|power| (1 << power) - 1..=(1 << power) + 1) {
        let (source, result) = (source.bytes(0..len), result.bytes(0..len));
        result.fill(0);
        window.passive(|| {
            window.put(source, at(right, 0))?;
            window.flush(right)?;
            window.get(result, at(right, 0))?;
            Ok(())
        })?;
        job.check_all("the data got", &result.read::<u8>(), &mine[..len]);
        let mut expected = lefts[..len].to_vec();
        expected.push(0);
        let touched = window.local().bytes(0..len + 1);
        job.check_all("the data put", &touched.read::<u8>(), &expected);
        touched.fill(0);
    }
    window.free()
}

/// Replacing, adding and fetching do not commute, and the sizes pick different protocols.
fn accumulates_stay_ordered_across_protocols(job: &Job) -> Outcome {
    let large = if job.effort == Effort::Quick { 5000 } else { 20_000 };
    let steps = [
        (Kind::Accumulate(Op::Replace), large),
        (Kind::Accumulate(Op::Sum), 1),
        (Kind::GetAccumulate(Op::BitXor), large),
        (Kind::FetchAndOp(Op::Replace), 1),
        (Kind::Accumulate(Op::Sum), large),
        (Kind::CompareAndSwap { matches: true }, 1),
        (Kind::GetAccumulate(Op::NoOp), large),
        (Kind::Accumulate(Op::Replace), 3),
    ];
    let operations = steps.map(|(kind, count)| Operation::new(kind, 0, count));
    let epochs = Mode::ALL.map(|mode| Epoch::ring(job.size, mode, &operations));
    Program::new(Element::U128, epochs.into()).run(job)
}

fn everyone_reaches_everyone(job: &Job) -> Outcome {
    let window = job.window(8 * job.size)?;
    let cell = |origin: usize, target: usize| (1000 * origin + target + 1) as u64;
    window.passive(|| {
        for target in 0..job.size {
            window.write(&[cell(job.rank, target)], at(target, 8 * job.rank))?;
        }
        Ok(())
    })?;
    let expected: Vec<_> = (0..job.size).map(|origin| cell(origin, job.rank)).collect();
    job.check_all("the window", &window.local().read(), &expected);
    window.free()
}
