//! Gives an index's free pages back to the file system.

use opencl_ext_core::Result;
use opencl_ext_core::format::directory::{Blob, Entry};
use opencl_ext_core::format::space::Extents;

use super::Index;
use super::maintain::{Layout, Maintainer};

/// Fewer free pages than this are not worth moving anything for.
const MIN_FREE_PAGES: usize = 16;

impl Index {
    /// If a fifth of the file is free, moves what lies at its end down, and cuts it short.
    pub fn shrink(&self) -> Result<()> {
        if !self.maintain(|own| own.settle())? {
            return Ok(());
        }
        // Readers may still be after pages that have moved. The lock waits for none of them, and
        // takes effect on standbys too, as when VACUUM shortens a table.
        self.relation().truncate_if_idle(|| {
            let Layout { meta, entries, tail, .. } = self.maintain(|own| own.layout())?;
            let blobs = entries.iter().flat_map(Entry::blobs).chain(&meta.directory).map(|blob| &blob.pages);
            Ok(blobs.chain([&tail, &meta.spare]).map(Extents::end).max().unwrap_or(0))
        })
    }
}

impl Maintainer<'_> {
    /// False if there is too little to gain.
    fn settle(&self) -> Result<bool> {
        let Layout { meta, free, blocks, .. } = self.layout()?;
        let unused = free.len() + meta.spare.len();
        if unused < MIN_FREE_PAGES.max(blocks as usize / 5) {
            return Ok(false);
        }
        // Start the tail anew on the lowest free page.
        self.store.update_meta(|meta| meta.spare = Extents::default())?;
        let lowest = self.layout()?.free.blocks().take(1).collect();
        self.store.update_meta(|meta| meta.spare = lowest)?;
        self.store.close_tail(true)?;
        self.seal()?;
        self.store.update_meta(|meta| meta.spare = Extents::default())?;

        // A blob that straddles the goal frees pages below it by moving, so this takes a few rounds.
        for _ in 0..3 {
            let Layout { mut entries, mut free, blocks, .. } = self.layout()?;
            let goal = blocks - free.len() as u32;
            let blobs =
                entries.iter_mut().flat_map(|entry| std::iter::once(&mut entry.blob).chain(&mut entry.mask));
            let mut blobs: Vec<&mut Blob> = blobs.filter(|blob| blob.pages.end() > goal).collect();
            blobs.sort_by_key(|blob| std::cmp::Reverse(blob.pages.end()));
            // The list of segments is written last, and must not land at the end either.
            let mut reserved: Extents = std::iter::from_fn(|| free.pop_first()).take(1).collect();
            let mut moved = false;
            for blob in blobs {
                if free.get(blob.pages.len() - 1).is_some_and(|block| block + 1 < blob.pages.end()) {
                    // The same bytes keep their id, so no device has to load them again.
                    *blob = self.store.write(blob.id, &self.store.read(blob, blob.whole())?, &mut free);
                    moved = true;
                }
            }
            free.blocks().for_each(|block| reserved.push(block));
            self.store.publish(&entries, &mut reserved, |_, _| {})?;
            if !moved {
                break;
            }
        }
        Ok(true)
    }
}
