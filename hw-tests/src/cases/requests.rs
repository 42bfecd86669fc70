//! Completing operations one by one, without a flush.

use rma_core::{Element, Op};

use crate::harness::{Case, Issue, Job, Outcome, at, case};

pub(super) const CASES: &[Case] = &[
    case!(wait_any_names_a_finished_request),
    case!(wait_all_has_no_cap),
    case!(requests_may_be_ignored_or_asked_twice),
];

fn wait_any_names_a_finished_request(job: &Job) -> Outcome {
    const WORDS: usize = 8192;
    let window = job.window(8 * WORDS)?;
    window.local().write(&vec![job.rank + 1; WORDS]);
    window.passive(|| {
        let (mut requests, mut results) = (Vec::new(), Vec::new());
        for (index, words) in [WORDS, 1, 500, 1, WORDS, 30].into_iter().enumerate() {
            let (target, result) = ((job.rank + index) % job.size, window.zeroed(8 * words));
            requests.push(window.get(result, at(target, 0))?);
            results.push((result, vec![target + 1; words]));
        }
        while let Some(index) = window.wait_any(&requests)? {
            requests.swap_remove(index);
            let (result, expected) = results.swap_remove(index);
            job.check_all("the result", &result.read(), &expected);
        }
        job.check_eq("the number of requests left", requests.len(), 0);
        Ok(())
    })?;
    window.free()
}

fn wait_all_has_no_cap(job: &Job) -> Outcome {
    let count = job.runtime().settings().max_pending + job.rounds(50_000);
    let window = job.window(8)?;
    let (one, olds) = (window.buffer(&[1_u64]), window.zeroed(8 * count));
    window.passive(|| {
        let add = |index| {
            let old = olds.cell::<u64>(index);
            window.fetch_and_op(one, old, at(job.right(), 0), Op::Sum, Element::U64)
        };
        window.wait_all(&(0..count).map(add).collect::<Result<Vec<_>, _>>()?)?;
        job.check_all("the old values", &olds.read(), &Vec::from_iter(0..count));
        Ok(())
    })?;
    window.free()
}

fn requests_may_be_ignored_or_asked_twice(job: &Job) -> Outcome {
    let window = job.window(8)?;
    window.local().store(0, 3_u64);
    let results = window.zeroed(8 * 100);
    window.passive(|| {
        let get = |index| window.get(results.cell::<u64>(index), at(job.right(), 0));
        let first = get(0)?;
        window.wait_request(first)?;
        let last = (1..100).try_fold(first, |_, index| get(index))?;
        job.check(window.test_request(first)?, "a finished request to stay so");
        window.flush_local(job.right())?;
        job.check(window.test_request(last)?, "a flush to finish requests");
        job.check_all("the results", &results.read(), &[3_u64; 100]);
        Ok(())
    })?;
    window.free()
}
