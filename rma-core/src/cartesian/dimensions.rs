//! Choosing the lengths of a grid's axes.

use crate::error::{Error, Result};

/// The product of the lengths that are given, or `usize::MAX` if it is more.
pub(super) fn product(lengths: &[usize]) -> usize {
    lengths.iter().fold(1, |product, &len| product.saturating_mul(len.max(1)))
}

pub(super) fn choose(ranks: usize, lengths: &mut [usize]) -> Result<()> {
    let (given, free) = (product(lengths), lengths.iter().filter(|&&len| len == 0).count());
    let fits = (1..=u32::MAX as usize).contains(&ranks) && ranks.is_multiple_of(given);
    let Some(chosen) =
        fits.then(|| factorize(ranks / given, free, &divisors(ranks / given))).flatten()
    else {
        return Err(Error::argument(format!("no grid of {lengths:?} has {ranks} ranks")));
    };
    let free = lengths.iter_mut().filter(|len| **len == 0);
    free.zip(chosen.into_iter().rev().chain(std::iter::repeat(1)))
        .for_each(|(len, chosen)| *len = chosen);
    Ok(())
}

/// In ascending order.
pub(super) fn divisors(number: usize) -> Vec<usize> {
    let small = (1..=number.isqrt()).filter(|&divisor| number.is_multiple_of(divisor));
    let mut all: Vec<_> =
        small.clone().chain(small.rev().map(|divisor| number / divisor)).collect();
    all.dedup();
    all
}

/// At most `count` ascending factors of `number`, all above 1 and from the ascending `candidates`.
/// The largest is as small as it can be, then the next, and so on.
fn factorize(number: usize, count: usize, candidates: &[usize]) -> Option<Vec<usize>> {
    if number == 1 {
        return Some(Vec::new());
    }
    let power = u32::try_from(count).unwrap_or(u32::MAX);
    let could_be_largest = |&(_, &factor): &(usize, &usize)| {
        number.is_multiple_of(factor) && factor.saturating_pow(power) >= number
    };
    candidates.iter().enumerate().filter(could_be_largest).find_map(|(index, &largest)| {
        let mut factors = factorize(number / largest, count - 1, &candidates[..=index])?;
        factors.push(largest);
        Some(factors)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn chosen<const N: usize>(ranks: usize, mut lengths: [usize; N]) -> Result<[usize; N]> {
        choose(ranks, &mut lengths).map(|()| lengths)
    }

    #[test]
    fn three_free_lengths_are_the_most_even_of_all() {
        for ranks in 1..=1500 {
            let all = divisors(ranks);
            let pairs = all.iter().flat_map(|&a| all.iter().map(move |&b| (a, b)));
            let grids =
                pairs.filter(|(a, b)| ranks % (a * b) == 0).map(|(a, b)| [a, b, ranks / (a * b)]);
            let best = grids.filter(|[a, b, c]| a >= b && b >= c).min();
            assert_eq!(chosen(ranks, [0; 3]).ok(), best);
        }
    }

    #[test]
    fn given_lengths_stay() {
        assert_eq!(chosen(6, [0, 3, 0]).unwrap(), [2, 3, 1]);
        assert_eq!(chosen(72, [0, 0]).unwrap(), [9, 8]);
        assert_eq!(chosen(6, [3, 2]).unwrap(), [3, 2]);
        assert_eq!(chosen(1, []).unwrap(), [0; 0]);
        assert_eq!(chosen(1 << 30, [0; 5]).unwrap(), [64; 5]);
    }

    #[test]
    fn lengths_that_cannot_fit_are_named() {
        assert_eq!(chosen(7, [0, 3]).unwrap_err().to_string(), "no grid of [0, 3] has 7 ranks");
        assert!(chosen(12, [3, 2]).is_err() && chosen(0, [0]).is_err());
        assert!(chosen(4, [usize::MAX, 2, 0]).is_err());
    }
}
