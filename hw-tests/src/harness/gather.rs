//! An allgather of values whose lengths differ.

use rma_core::Team;

/// Collective. Every rank's bytes, in the order of the ranks.
pub(super) fn gather_bytes(team: &Team, own: &[u8]) -> rma_core::Result<Vec<Vec<u8>>> {
    let lengths = team.allgather(&[own.len()])?;
    let longest = lengths.iter().copied().max().unwrap_or(0);
    if longest == 0 {
        return Ok(vec![Vec::new(); lengths.len()]);
    }
    let mut padded = own.to_vec();
    padded.resize(longest, 0);
    let all = team.allgather(&padded)?;
    let values = all.chunks(longest).zip(lengths);
    Ok(values.map(|(value, len)| value[..len].to_vec()).collect())
}
