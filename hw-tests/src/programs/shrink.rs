//! Reduces a failing program to one that a person can read.

use super::{Finish, Form, Operation, Program};
use crate::harness::Outcome;

impl Program {
    /// Simplifies the program for as long as it `fails`.
    pub(super) fn shrink(mut self, mut fails: impl FnMut(&Self) -> Outcome<bool>) -> Outcome<Self> {
        'simplify: loop {
            for candidate in self.simpler() {
                if fails(&candidate)? {
                    self = candidate;
                    continue 'simplify;
                }
            }
            return Ok(self);
        }
    }

    /// Strictly simpler programs, the boldest cuts first.
    fn simpler(&self) -> Vec<Self> {
        let mut candidates = Vec::new();
        let mut propose = |change: &dyn Fn(&mut Self)| {
            let mut candidate = self.clone();
            change(&mut candidate);
            if candidate != *self {
                candidates.push(candidate);
            }
        };
        for epoch in 0..self.epochs.len() {
            propose(&|program| drop(program.epochs.remove(epoch)));
        }
        for (index, epoch) in self.epochs.iter().enumerate() {
            let len = epoch.operations.len();
            for run in std::iter::successors(Some(len), |run| Some(run / 2)).take_while(|&n| n > 0)
            {
                for first in (0..len).step_by(run) {
                    let cut = first..len.min(first + run);
                    propose(&|program| drop(program.epochs[index].operations.drain(cut.clone())));
                }
            }
        }
        propose(&|program| program.skew = 0);
        for (index, epoch) in self.epochs.iter().enumerate() {
            propose(&|program| program.epochs[index].contexts = false);
            propose(&|program| {
                let operations = program.epochs[index].operations.iter_mut();
                operations.for_each(|operation| operation.thread = 0);
            });
            for position in 0..epoch.operations.len() {
                for simplify in SIMPLIFICATIONS {
                    propose(&|program| simplify(&mut program.epochs[index].operations[position]));
                }
            }
        }
        candidates
    }
}

const SIMPLIFICATIONS: &[fn(&mut Operation)] = &[
    |operation| operation.forms[0] = Form::Bytes,
    |operation| operation.forms[1] = Form::Bytes,
    |operation| operation.forms[2] = Form::Bytes,
    |operation| operation.count = operation.count.div_ceil(2),
    |operation| operation.offset = 0,
    |operation| operation.finish = Finish::Later,
];

#[cfg(test)]
mod tests {
    use super::*;
    use crate::programs::Kind;

    #[test]
    fn keeps_only_what_the_failure_needs() {
        let culprit = |operation: &Operation| operation.kind == Kind::Get && operation.count > 20;
        let fails = |program: &Program| {
            let mut operations = program.epochs.iter().flat_map(|epoch| &epoch.operations);
            operations.any(culprit)
        };
        let programs = (0..).map(|seed| Program::generate(seed, 4, &[4096]));
        for program in programs.filter(fails).take(20) {
            let small = program.shrink(|candidate| Ok(fails(candidate))).unwrap();
            assert_eq!(small.epochs.len(), 1);
            let [operation] = &small.epochs[0].operations[..] else {
                panic!("more is left than one operation: {small}");
            };
            assert!(culprit(operation) && operation.count <= 40);
            assert_eq!(operation.forms, [Form::Bytes; 3]);
        }
    }
}
