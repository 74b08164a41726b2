//! Gives an index's free pages back to the file system.

use std::time::Duration;

use opencl_ext_core::Result;
use opencl_ext_core::format::directory::Blob;
use opencl_ext_core::format::reserve::reserve_pages;
use opencl_ext_core::format::space::Extents;

use super::maintain::{Layout, Maintainer};
use super::relation::Index;
use super::store::page_content;
use super::tail::SEAL_PAGES;
use crate::injection_points;
use crate::pg::background::is_autovacuum;
use crate::pg::storage::page::{Change, Writable};
use crate::pg::storage::truncation::{Exclusive, Truncator};

/// Fewer free pages than this are not worth moving anything for.
const MIN_FREE_PAGES: usize = 16;
/// How long to look for a moment when the index is not in use, and how long to queue for one.
const TIMEOUT: Duration = Duration::from_millis(100);
/// How many times autovacuum tries for the lock, since it may not come back. It must not outwait a long
/// write: it would then replace that write's count of dead rows with its own, and no VACUUM would follow.
const AUTOVACUUM_ROUNDS: usize = 5;

impl Index<'_> {
    /// When 20% of the index is free space, moves pages toward the start of the file and truncates it.
    pub fn shrink(&self) -> Result<()> {
        let Some(goal) = self.maintain(|maintainer| maintainer.settle())? else { return Ok(()) };
        // Readers may still want pages that have moved. The exclusive lock keeps them out, on standbys too,
        // as when VACUUM truncates a table.
        let Some(truncator) = Truncator::new(self.relation()) else { return Ok(()) };
        let is_bloated = self.relation().blocks() / 2 >= goal;
        let lock = if is_autovacuum() && is_bloated { insist(truncator) } else { truncator.poll(TIMEOUT) };
        lock.map_or(Ok(()), |lock| lock.truncate(self.maintain(|maintainer| maintainer.give_up_end())))
    }
}

/// Tries harder to get the lock. Transactions that always overlap leave no idle moment. If they are all
/// short, queueing for the lock makes one, and holds up later transactions only briefly.
fn insist(truncator: Truncator) -> Option<Exclusive> {
    for _ in 0..AUTOVACUUM_ROUNDS {
        let before = truncator.users();
        if let Some(lock) = truncator.poll(TIMEOUT) {
            return Some(lock);
        }
        if truncator.users().is_disjoint(&before) {
            injection_points::pause("queue");
            return truncator.queue(TIMEOUT);
        }
    }
    None
}

impl Maintainer<'_> {
    /// Moves pages toward the start of the file, and returns roughly the length that the file then needs.
    /// Returns `None` if there is too little to gain.
    fn settle(&self) -> Result<Option<u32>> {
        let Layout { meta, entries, free, blocks, .. } = self.layout()?;
        if free.len() + meta.spare.len() < reserve_pages(&entries) + MIN_FREE_PAGES.max(blocks as usize / 5) {
            return Ok(None);
        }
        // Tail pages cannot be moved, so the tail is sealed and restarted on a new page.
        self.make_way()?;
        self.store.close_tail(true)?;
        self.seal()?;

        let goal = self.make_way()?;
        let Layout { mut entries, mut free, .. } = self.layout()?;
        for blob in
            entries.iter_mut().flat_map(|entry| std::iter::once(&mut entry.blob).chain(&mut entry.mask))
        {
            // The same bytes keep their id, so no device has to load them again.
            self.move_below(goal, blob, &mut free)?;
        }
        self.store.publish(&entries, &mut free, 0, |_, _| {})?;
        self.share_unused()?;
        Ok(Some(goal))
    }

    /// Copies those of a blob's pages that lie at or beyond `goal` to free ones below it, while there are any.
    fn move_below(&self, goal: u32, blob: &mut Blob, free: &mut Extents) -> Result<()> {
        let moved = blob.pages.blocks().enumerate().map(|(ordinal, block)| {
            if block < goal || free.get(0).is_none_or(|lowest| lowest >= goal) {
                return Ok(block);
            }
            let stamp = blob.stamp(ordinal);
            let content = self.store.page(block, stamp, |page| Ok(page_content(stamp, page.payload()?)))?;
            let page = self.store.allocate(free)?;
            Writable::commit([(&page, Change::Replace(&[&content]))]);
            Ok(page.block())
        });
        blob.pages = moved.collect::<Result<_>>()?;
        Ok(())
    }

    /// Returns the target length of the file, and gives the tail the unused pages that the move will not
    /// need. Inserts then do not extend the file and, if they are few, do not occupy its end.
    fn make_way(&self) -> Result<u32> {
        let Layout { meta, entries, free, blocks, .. } = self.layout()?;
        let used = blocks.saturating_sub((free.len() + meta.spare.len()) as u32);
        let for_tail = (used / 16).clamp(2, SEAL_PAGES as u32);
        let for_directory = 1 + meta.directory.map_or(0, |blob| blob.pages.len() as u32);
        let goal = used + reserve_pages(&entries) as u32 + for_directory + for_tail;
        self.store.update_meta(|meta| {
            let mut unused: Vec<u32> = free.blocks().chain(meta.spare.blocks()).collect();
            unused.sort_unstable();
            let needed = unused.partition_point(|&block| block < goal).saturating_sub(for_tail as usize);
            meta.set_spare(unused[needed..].iter().copied());
        })?;
        Ok(goal)
    }

    /// Returns the length that holds the reserve and all pages in use, and removes the pages beyond it from
    /// the tail's spare list.
    fn give_up_end(&self) -> Result<u32> {
        let Layout { meta, entries, tail, free, .. } = self.layout()?;
        let reserve: Extents = free.blocks().take(reserve_pages(&entries)).collect();
        let end = meta.blob_pages(&entries).chain([&reserve]).map(Extents::end).fold(tail.end(), u32::max);
        self.store
            .update_meta(|meta| meta.spare = meta.spare.blocks().filter(|&block| block < end).collect())?;
        Ok(end)
    }
}
