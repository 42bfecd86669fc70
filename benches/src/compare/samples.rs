//! The workloads' times, and which of them may be compared.
//!
//! On a virtual machine the time that a cache line takes between two cores jumps severalfold as
//! the host moves them. Each sample therefore carries that distance, and only those taken near
//! the usual one count.

use crate::timing::percentile;

/// One workload in one launch.
#[derive(Clone, Debug, PartialEq)]
pub struct Sample {
    pub workload: String,
    /// Nanoseconds per step; infinite if the data was wrong.
    pub time: f64,
    /// A cache line's round trip between the two ranks just then.
    pub distance: f64,
}

/// Reads the lines `NAME TIME DISTANCE` among whatever else a launch printed.
pub fn parse(output: &str) -> Vec<Sample> {
    let sample = |line: &str| match line.split(' ').collect::<Vec<_>>()[..] {
        [workload, time, distance] => Some(Sample {
            workload: workload.into(),
            time: if time == "WRONG" { f64::INFINITY } else { time.parse().ok()? },
            distance: distance.parse().ok()?,
        }),
        _ => None,
    };
    output.lines().filter_map(sample).collect()
}

/// Charges a put at least a get's time: a flush that is faster has not heard from the target.
pub fn charge_round_trip(samples: &mut [Sample]) {
    let get = samples.iter().find(|sample| sample.workload == "get-8B").map(|sample| sample.time);
    let put = samples.iter_mut().find(|sample| sample.workload == "put-8B");
    if let (Some(put), Some(get)) = (put, get) {
        put.time = put.time.max(get);
    }
}

/// The median distance of all samples, if there are any.
pub fn usual_distance<'a>(samples: impl Iterator<Item = &'a Sample>) -> Option<f64> {
    let mut distances: Vec<_> = samples.map(|sample| sample.distance).collect();
    (!distances.is_empty()).then(|| percentile(&mut distances, 50))
}

fn is_near(sample: &Sample, usual: f64) -> bool {
    (1.0 / 1.5..1.5).contains(&(sample.distance / usual))
}

/// Whether every workload among `samples` has been timed near the usual distance.
pub fn is_settled(samples: &[Sample], usual: f64) -> bool {
    let near = || samples.iter().filter(|sample| is_near(sample, usual));
    samples.iter().all(|sample| near().any(|other| other.workload == sample.workload))
}

/// The median time of `workload`, infinite if its data was ever wrong, or `None` if it never ended.
pub fn summarise(samples: &[Sample], workload: &str, usual: f64) -> Option<f64> {
    let all = || samples.iter().filter(|sample| sample.workload == workload);
    if all().any(|sample| sample.time.is_infinite()) {
        return Some(f64::INFINITY);
    }
    let has_near = all().any(|sample| is_near(sample, usual));
    let mut times: Vec<_> =
        all().filter(|s| !has_near || is_near(s, usual)).map(|s| s.time).collect();
    times.sort_by(f64::total_cmp);
    Some(f64::midpoint(*times.get(times.len() / 2)?, times[(times.len() - 1) / 2]))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_samples_near_the_usual_distance_count() {
        let samples = parse(
            "a warning from MPI\nput 10.0 100.0\nput 90.0 500.0\nput 20.0 110.0\n\
             get 7.0 100.0\nget WRONG 100.0\nacc 50.0 500.0\nloopback-packets 12\n",
        );
        let usual = usual_distance(samples.iter()).unwrap();
        assert_eq!(usual, 100.0);
        let times = ["put", "get", "acc", "cas"].map(|name| summarise(&samples, name, usual));
        assert_eq!(times, [Some(15.0), Some(f64::INFINITY), Some(50.0), None]);
        assert!(!is_settled(&samples, usual));
        assert!(is_settled(&samples[..5], usual));
    }

    #[test]
    fn a_put_costs_a_round_trip() {
        let mut samples = parse("put-8B 900.0 100.0\nget-8B 8000.0 100.0\n");
        charge_round_trip(&mut samples);
        assert_eq!(samples[0].time, 8000.0);
    }
}
