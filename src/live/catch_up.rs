//! Finds the heap pages on which a query's snapshot may differ from the follower's.

use opencl_ext_core::live::board::Reader;
use opencl_ext_core::live::posts::{Fold, Head, State, Subject, Timeline};
use opencl_ext_core::live::writers::{Author, Blocks, Running};

use super::obstacle::Obstacle;
use crate::injection_points::guarded;
use crate::pg::storage::snapshot::Snapshot;
use crate::pg::storage::transactions::{has_written, is_own, last_commit};
use crate::pg::storage::wal::{self, End};

/// No more transactions than this are looked up at once. It also keeps their ids far from wrapping around.
const MOST_TRANSACTIONS: u64 = 1 << 22;
/// The most WAL that a query reads to catch up: a base amount, and more for each page of the table. Beyond that it
/// checks its rows in the heap instead.
const LEAST_WAL: u64 = 2 << 20;
const WAL_PER_PAGE: u64 = 1 << 10;

/// Makes all that has ended for `now`, but not for `before`, readable in the WAL. Returns the WAL's end, or `None`
/// if the two are too far apart or on different timelines.
pub(super) fn end_for(
    (snapshot, now): (Snapshot, &Running),
    (timeline, before): (Timeline, &Running),
) -> Option<End> {
    if now.xmax.saturating_sub(before.xmax) > MOST_TRANSACTIONS
        || snapshot.is_from_recovery() != timeline.in_recovery
    {
        return None;
    }
    // A standby has replayed a transaction's records before it shows its commit.
    if !timeline.in_recovery {
        let commits =
            guarded("commit_flush").then(|| last_commit(now.ended_since(before).map(|xid| xid as u32)));
        let written_end = (has_written() && guarded("own_flush")).then(wal::own_end);
        commits.max(written_end).inspect(|&position| wal::flush(position));
    }
    Some(End::now()).filter(|end| end.timeline == timeline)
}

/// The pages of a table of so many `blocks` that the snapshot must read for itself.
pub(super) fn differing_pages(
    (board, head, state): (&Reader, &Head, &State),
    (subject, blocks): (&Subject, u32),
    snapshot: Snapshot,
) -> Result<Blocks, Obstacle> {
    let (running, mut pages) = (snapshot.running(), state.stale.clone());
    let covers = |other: &Running| {
        if guarded("covering") { running.covers(other) } else { running.xmax >= other.xmax }
    };
    if !covers(&state.since) && guarded("since") {
        return Err(Obstacle::OldSnapshot);
    }

    // The follower sees these writers, and the snapshot may not.
    let mut history = state.history.clone().filter(|_| guarded("history"));
    while let Some((_, post)) = history.filter(|(round, _)| !covers(round)) {
        let fold: Fold = board.get(post).ok_or(Obstacle::OldSnapshot)?;
        for (_, changed) in fold.writers.iter().filter(|&&(xid, _)| snapshot.is_running(xid)) {
            changed.add_to(&mut pages, board).ok_or(Obstacle::OldSnapshot)?;
        }
        history = fold.earlier;
    }

    // The follower does not see these, or has yet to hear of them.
    let may_be_seen = |author| match author {
        Author::Transaction(xid) => !snapshot.is_running(xid) || is_own(xid),
        Author::HotUpdate(xid) => is_own(xid) && guarded("own_hot_updates"),
        Author::Unknown => true,
    };
    for (_, changed) in state.pending.iter().filter(|&&(author, _)| may_be_seen(author)) {
        changed.add_to(&mut pages, board).ok_or(Obstacle::Behind)?;
    }
    let end = end_for((snapshot, &running), (head.timeline, &head.snapshot)).ok_or(Obstacle::Behind)?;
    if end.position.saturating_sub(head.position) > LEAST_WAL + WAL_PER_PAGE * u64::from(blocks) {
        return Err(Obstacle::FarBehind);
    }
    let note = |change: wal::Change| {
        if change.file == subject.table_file && may_be_seen(change.author) {
            pages.add(change.block);
        }
    };
    wal::read(head.position, end, u64::MAX, note).ok_or(Obstacle::Behind)?;
    Ok(pages.sorted().below(blocks))
}
