//! Choosing a limit from the times of the protocols on either side of it.

/// No workload may lose more than this to a new limit. Less is lost in the noise.
pub const TOLERATED_LOSS: f64 = 1.08;

/// The workloads that change protocol must gain this much on average.
const WORTHWHILE_GAIN: f64 = 1.1;

/// The times of one workload at one size.
#[derive(Clone, Copy, Debug)]
pub struct Sample {
    pub size: usize,
    /// With the protocol for small sizes.
    pub small: f64,
    /// With the protocol for large sizes.
    pub large: f64,
}

impl Sample {
    fn time(self, first_large: usize) -> f64 {
        if self.size < first_large { self.small } else { self.large }
    }
}

/// Whether a size changes protocol if the large one starts at `to` instead of `from`.
pub fn is_between(size: usize, from: usize, to: usize) -> bool {
    (size < from) != (size < to)
}

/// The mean gain of the workloads that such a move affects, if it is worthwhile and harms none.
pub fn gain(samples: &[Sample], from: usize, to: usize) -> Option<f64> {
    let affected = samples.iter().filter(|sample| is_between(sample.size, from, to));
    let gains: Vec<_> = affected.map(|sample| sample.time(from) / sample.time(to)).collect();
    let harms = gains.iter().any(|gain| gain * TOLERATED_LOSS < 1.0);
    let mean = (!gains.is_empty() && !harms).then(|| crate::timing::geometric_mean(&gains));
    mean.filter(|&mean| mean >= WORTHWHILE_GAIN)
}

/// The first size for the large protocol that does best on average among those `allowed`.
/// Twice the largest size means that it never won.
fn best(samples: &[Sample], allowed: impl Fn(usize) -> bool) -> Option<usize> {
    let cost = |first_large| samples.iter().map(|s| s.time(first_large).ln()).sum::<f64>();
    let beyond = samples.iter().map(|sample| 2 * sample.size).max();
    let candidates = samples.iter().map(|sample| sample.size).chain(beyond);
    candidates.filter(|&size| allowed(size)).min_by(|&a, &b| cost(a).total_cmp(&cost(b)))
}

/// The best size for the large protocol to start at instead of `current`, if any is safely better.
pub fn choose(samples: &[Sample], current: usize) -> Option<usize> {
    best(samples, |candidate| gain(samples, current, candidate).is_some())
}

/// The size at which the large protocol takes the lead on average, if it does.
pub fn crossover(samples: &[Sample]) -> Option<usize> {
    best(samples, |_| true).filter(|&first| samples.iter().any(|sample| sample.size >= first))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Two protocols that cross between 512 and 1,024 bytes.
    fn samples() -> Vec<Sample> {
        let sample = |size: usize| Sample {
            size,
            small: 100.0 + size as f64,
            large: 800.0 + size as f64 / 10.0,
        };
        (3..20).map(|power| sample(1 << power)).collect()
    }

    #[test]
    fn bad_limits_move_to_the_crossover() {
        assert_eq!(crossover(&samples()), Some(1024));
        for bad in [0, 64, 1 << 16, usize::MAX] {
            assert_eq!(choose(&samples(), bad), Some(1024));
        }
    }

    #[test]
    fn a_good_limit_stays() {
        assert_eq!([513, 1024].map(|good| choose(&samples(), good)), [None; 2]);
    }

    #[test]
    fn no_workload_pays_for_the_others() {
        let mut samples = samples();
        samples.push(Sample { size: 4096, small: 100.0, large: 150.0 });
        assert_eq!(choose(&samples, 1 << 16), Some(8192));
    }

    #[test]
    fn a_protocol_that_never_wins_starts_beyond_what_was_measured() {
        let small_sizes = &samples()[..5];
        assert_eq!((crossover(small_sizes), choose(small_sizes, 16)), (None, Some(256)));
    }
}
