//! The merge policy, which chooses the segments that are rewritten as one.

use super::directory::Entry;

/// How hard maintenance tries.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Effort {
    /// An inserter: it merges only once small segments have piled up, so that it copies a row
    /// about once.
    Insert,
    /// VACUUM: it also rewrites segments that have lost a quarter of their rows.
    Vacuum,
    /// `cl_compact`: it leaves no deleted row, and no two segments that would fit in one.
    Full,
}

/// The places in `entries` of the segments to merge next, whose `weights` add up to at most `row_limit`.
pub fn next_merge(entries: &[Entry], weights: &[u32], row_limit: u32, effort: Effort) -> Option<Vec<usize>> {
    let (small, enough) = match effort {
        Effort::Insert => (row_limit / 4, 8),
        Effort::Vacuum => (row_limit / 4, 4),
        Effort::Full => (row_limit, 2),
    };
    let wasteful = |entry: &Entry| match effort {
        Effort::Insert => false,
        Effort::Vacuum => entry.deleted >= entry.rows.div_ceil(4),
        Effort::Full => entry.deleted > 0,
    };
    let candidates: Vec<usize> = (0..entries.len())
        .filter(|&position| weights[position] < small || wasteful(&entries[position]))
        .collect();
    // Neighbours are merged, which keeps the ranges of a table loaded in time order narrow.
    (0..candidates.len()).find_map(|start| {
        let (mut rows, mut chosen) = (0, Vec::new());
        for &position in &candidates[start..] {
            if chosen.is_empty() || weights[position].saturating_add(rows) <= row_limit {
                rows += weights[position];
                chosen.push(position);
            }
        }
        let worthwhile = chosen.len() >= enough
            || (chosen.len() > 1 && rows > row_limit / 4 * 3)
            || chosen.iter().any(|&position| wasteful(&entries[position]));
        worthwhile.then_some(chosen)
    })
}
