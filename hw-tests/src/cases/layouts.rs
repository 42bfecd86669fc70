//! Non-contiguous data at the origin, the target and the result.

use rma_core::{Element, Layout, Op};

use super::operations::{KINDS, each};
use crate::harness::{Case, Effort, Issue, Job, Mode, Outcome, View, at, case};
use crate::programs::{Epoch, Form, Program};

pub(super) const CASES: &[Case] = &[
    case!(every_pair_of_forms),
    case!(large_layouts),
    case!(atomic_read_leaves_gaps),
    case!(request_outlives_its_layout),
    case!(many_irregular_blocks),
    case!(chunks_keep_elements_whole),
];

fn every_pair_of_forms(job: &Job) -> Outcome {
    let mut epochs = Vec::new();
    for (shift, mode) in (0..Form::ALL.len()).zip(Mode::ALL.into_iter().cycle()) {
        let mut operations = each(&KINDS[..7], &[60; Form::ALL.len()]);
        for (index, operation) in operations.iter_mut().enumerate() {
            let form = |shift: usize| Form::ALL[(index + shift) % Form::ALL.len()];
            operation.forms = [form(shift), form(0), form(2 * shift)];
        }
        epochs.push(Epoch::ring(job.size, mode, &operations));
    }
    Program::new(Element::I32, epochs).run(job)
}

fn large_layouts(job: &Job) -> Outcome {
    let count = if job.effort == Effort::Quick { 1200 } else { 6000 };
    let mut operations = each(&KINDS[..6], &[count; 3]);
    for (index, operation) in operations.iter_mut().enumerate() {
        operation.forms = [1, 2, 4].map(|step| Form::ALL[(index * step + 2) % Form::ALL.len()]);
    }
    let epoch = Epoch::ring(job.size, Mode::LockAll, &operations);
    Program::new(Element::Complex64, vec![epoch]).run(job)
}

fn atomic_read_leaves_gaps(job: &Job) -> Outcome {
    let window = job.window(8)?;
    window.local().write(&[11_i32, 22]);
    let result = window.buffer(&[-1_i32; 3]);
    let slots = Layout::contiguous(4).strided(2, 1, 8)?;
    window.passive(|| {
        let (into, from) = (result.through(0, &slots), at(job.right(), 0));
        window.get_accumulate(View::null(), into, from, Op::NoOp, Element::I32)?;
        Ok(())
    })?;
    job.check_all("the result", &result.read(), &[11, -1, 22]);
    window.free()
}

fn request_outlives_its_layout(job: &Job) -> Outcome {
    let window = job.window(4 * 64)?;
    window.local().write(&Vec::from_iter(0..64_i32));
    window.passive(|| {
        for (at_origin, at_target) in [(true, false), (false, true), (true, true)] {
            let result = window.buffer(&[-1_i32; 64]);
            let layout = Layout::contiguous(4).strided(16, 2, 16)?;
            let (mut into, mut from) = (result.bytes(0..4 * 32), at(job.right(), 0));
            if at_origin {
                into = result.through(0, &layout);
            }
            if at_target {
                from = from.through(&layout);
            }
            let request = window.get(into, from)?;
            drop(layout);
            window.wait_request(request)?;

            let place =
                |index: i32, strided| if strided { index / 2 * 4 + index % 2 } else { index };
            let mut expected = [-1; 64];
            for index in 0..32 {
                expected[place(index, at_origin) as usize] = place(index, at_target);
            }
            job.check_all("the result", &result.read(), &expected);
        }
        Ok(())
    })?;
    window.free()
}

fn many_irregular_blocks(job: &Job) -> Outcome {
    let counts: &[usize] = match job.effort {
        Effort::Quick => &[256, 4096],
        _ => &[256, 4096, 131_072],
    };
    for &count in counts {
        let mut rng = fastrand::Rng::with_seed(count as u64);
        let (mut blocks, mut expected) = (Vec::new(), Vec::new());
        for _ in 0..count {
            let len = rng.usize(..4);
            blocks.push((4 * expected.len() as isize, len));
            expected.extend(std::iter::repeat_n(1_i32, len));
            expected.extend(std::iter::repeat_n(0, rng.usize(1..3)));
        }
        let layout = Layout::contiguous(4).indexed(blocks)?;
        let window = job.window(4 * expected.len())?;
        let ones = window.buffer(&vec![1_i32; layout.size() / 4]);
        window.ring_epoch(Mode::Fence, || {
            let to = at(job.right(), 0).through(&layout);
            window.accumulate(ones, to, Op::Sum, Element::I32)?;
            Ok(())
        })?;
        job.check_all("the window", &window.local().read(), &expected);
        window.free()?;
    }
    Ok(())
}

/// The carries in these sums cross the middle of each element, so a split one comes out wrong.
fn chunks_keep_elements_whole(job: &Job) -> Outcome {
    let len = match job.effort {
        Effort::Quick => 256 << 10,
        Effort::Normal => 2 << 20,
        Effort::Full => 64 << 20,
    };
    let odd_limits = |settings: &mut rma_core::Settings| {
        for limits in [&mut settings.node, &mut settings.net] {
            limits.eager_limit = Some(1001);
            limits.rdma_threshold = Some(1 << 30);
        }
    };
    job.restart(odd_limits, |job| {
        let (origin, target) = (job.rank == 0, job.rank == job.last());
        let window = job.window(if target { len } else { 0 })?;
        let multiples = |factor: u128| -> Vec<u128> {
            let values = (1..=len as u128 / 16).map(|index| index.wrapping_mul(u128::MAX / 7));
            values.map(|value| value.wrapping_mul(factor)).collect()
        };
        if target {
            window.local().write(&multiples(1));
        }
        window.passive(|| {
            if origin {
                let (operand, result) = (window.buffer(&multiples(2)), window.zeroed(len));
                let to = at(job.last(), 0);
                window.get_accumulate(operand, result, to, Op::Sum, Element::U128)?;
                window.accumulate(operand, to, Op::Sum, Element::U128)?;
                window.flush(job.last())?;
                job.check_all("the old data", &result.read(), &multiples(1));
                window.wait_request(window.get(result, to)?)?;
                job.check_all("the new data", &result.read(), &multiples(5));
            }
            Ok(())
        })?;
        window.free()
    })
}
