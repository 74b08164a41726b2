//! An index's reserve lasts for any deletions, and its spare pages can be restricted to the unused ones.

use opencl_ext_core::Id;
use opencl_ext_core::bitmap::Bitmap;
use opencl_ext_core::format::directory::{Blob, Entry, Meta};
use opencl_ext_core::format::page::PAYLOAD;
use opencl_ext_core::format::reserve::{directory_pages, mask_pages, reserve_pages};
use opencl_ext_core::format::segment::MAX_ROWS;
use opencl_ext_core::format::space::Extents;
use opencl_ext_core::format::span::Span;
use opencl_ext_core::format::to_bytes;
use proptest::collection::vec;
use proptest::prelude::*;

/// Its list of pages is as long as it can be: no two are adjacent, and their numbers are high.
fn scattered(bytes: usize) -> Blob {
    let pages = (0..bytes.div_ceil(PAYLOAD) as u32).map(|page| (1 << 31) + 2 * page).collect();
    Blob { id: Id::random(), bytes: bytes as u32, pages }
}

fn segment(rows: u32) -> Entry {
    Entry { blob: scattered(rows as usize), header: Span { start: 0, len: 1 }, rows, deleted: 0, mask: None }
}

fn listed_pages(entries: &[Entry]) -> usize {
    if entries.is_empty() { 0 } else { to_bytes(entries).len().div_ceil(PAYLOAD) }
}

/// Runs of blocks in no order, which may repeat.
fn blocks() -> impl Strategy<Value = Vec<u32>> {
    vec((1..60u32, 1..8u32), 0..8).prop_map(|runs| runs.into_iter().flat_map(|(a, n)| a..a + n).collect())
}

#[test]
fn an_index_without_segments_keeps_nothing() {
    assert_eq!(reserve_pages(&[]), 0);
}

#[test]
fn a_small_segment_keeps_two_masks_and_a_directory() {
    assert_eq!(reserve_pages(&[segment(1000)]), 3);
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(32))]

    /// Each step does what VACUUM does on a full disk: it writes one mask and a directory, then frees the old.
    #[test]
    fn the_reserve_lasts(
        rows in vec(prop_oneof![1..100u32, 1..=MAX_ROWS], 1..60),
        steps in vec((any::<prop::sample::Index>(), any::<bool>()), 1..60),
    ) {
        let mut entries: Vec<_> = rows.into_iter().map(segment).collect();
        let mut free = reserve_pages(&entries);
        for (position, emptied) in steps {
            if entries.is_empty() {
                break;
            }
            let (position, directory) = (position.index(entries.len()), listed_pages(&entries));
            prop_assert!(free >= directory_pages(&entries) + mask_pages(&entries[position]));
            let (bound, entry) = (directory_pages(&entries), &mut entries[position]);
            free += directory + entry.mask.take().map_or(0, |mask| mask.pages.len());
            if emptied {
                free += entries.remove(position).blob.pages.len();
            } else {
                let mask = scattered(Bitmap::new(entry.rows).as_bytes().len());
                free -= mask.pages.len();
                (entry.deleted, entry.mask) = (entry.rows - 1, Some(mask));
            }
            prop_assert!(listed_pages(&entries) <= bound);
            free -= listed_pages(&entries);
            prop_assert!(free >= reserve_pages(&entries));
        }
    }

    #[test]
    fn an_intersection_keeps_the_order(first in blocks(), other in blocks()) {
        let shared = Extents::from_iter(first.clone()).intersection(&Extents::from_iter(other.clone()));
        let expected: Vec<_> = first.into_iter().filter(|block| other.contains(block)).collect();
        prop_assert_eq!(shared.blocks().collect::<Vec<_>>(), expected);
    }

    #[test]
    fn restricting_tells_whether_a_page_was_struck_off(spare in blocks(), unused in blocks()) {
        let mut meta = Meta { spare: Extents::from_iter(spare.clone()), ..Meta::empty() };
        let struck = meta.restrict_spare(&Extents::from_iter(unused.clone()));
        prop_assert_eq!(struck, spare.iter().any(|block| !unused.contains(block)));
        prop_assert!(meta.spare.blocks().all(|block| unused.contains(&block)));
    }
}
