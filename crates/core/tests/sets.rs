//! Sets of keys, rows and pages agree with plain sets, and merging comes to an end.

use std::collections::BTreeSet;

use opencl_ext_core::Id;
use opencl_ext_core::bitmap::Bitmap;
use opencl_ext_core::format::directory::{Blob, Entry};
use opencl_ext_core::format::merge::{Effort, next_merge};
use opencl_ext_core::format::space::Extents;
use opencl_ext_core::format::span::Span;
use opencl_ext_core::ranges::Ranges;
use proptest::collection::vec;
use proptest::prelude::*;

/// Ranges that may be empty, overlap or touch.
fn pairs() -> impl Strategy<Value = Vec<(i128, i128)>> {
    vec((-30..30i128, -2..10i128).prop_map(|(low, span)| (low, low + span)), 0..8)
}

fn members(pairs: &[(i128, i128)]) -> BTreeSet<i128> {
    pairs.iter().flat_map(|&(low, high)| low..=high).collect()
}

fn assert_holds(ranges: &Ranges, expected: BTreeSet<i128>) {
    let pairs = ranges.as_slice();
    assert!(pairs.iter().all(|(low, high)| low <= high), "{pairs:?}");
    assert!(pairs.windows(2).all(|two| two[0].1 + 1 < two[1].0), "{pairs:?}");
    assert_eq!((ranges.size(), ranges.is_empty()), (expected.len() as i128, expected.is_empty()));
    assert_eq!(members(pairs), expected);
}

fn entry(rows: u32, deleted: u32) -> Entry {
    let blob = Blob { id: Id::random(), bytes: 0, pages: Extents::default() };
    Entry { blob, header: Span::default(), rows, deleted, mask: None }
}

/// Some are above every row limit, as after `maintenance_work_mem` has been lowered.
fn entries() -> impl Strategy<Value = Vec<Entry>> {
    let rows = prop_oneof![3 => 1..300u32, 1 => 1..5000u32];
    let percent_deleted = prop_oneof![3 => Just(0), 1 => 0..100u32];
    vec((rows, percent_deleted).prop_map(|(rows, percent)| entry(rows, rows * percent / 100)), 0..30)
}

proptest! {
    #[test]
    fn ranges_combine_as_sets_do(a in pairs(), b in pairs()) {
        let (left, right) = (Ranges::from_iter(a.clone()), Ranges::from_iter(b.clone()));
        assert_holds(&left, members(&a));
        assert_holds(&left.union(&right), &members(&a) | &members(&b));
        assert_holds(&left.intersection(&right), &members(&a) & &members(&b));
    }

    #[test]
    fn ranges_are_seen_through_a_window(pairs in pairs(), low in -40..40i128, span in 0..60i128) {
        let (ranges, high) = (Ranges::from_iter(pairs.clone()), low + span);
        assert_holds(&ranges.complement(low, high), &members(&[(low, high)]) - &members(&pairs));
        let touching = ranges.as_slice().iter().copied().filter(|range| range.0 <= high && low <= range.1);
        prop_assert_eq!(ranges.touching(low, high), touching.collect::<Vec<_>>());
    }

    #[test]
    fn a_bitmap_holds_what_was_set(
        bits in 1..400u32,
        ones in vec(any::<u32>(), 0..10),
        runs in vec((any::<u32>(), 0..200u32), 0..4),
    ) {
        let (mut bitmap, mut expected) = (Bitmap::new(bits), BTreeSet::new());
        for bit in ones.into_iter().map(|bit| bit % bits) {
            bitmap.set(bit);
            expected.insert(bit);
        }
        for run in runs.into_iter().map(|(start, len)| start % bits..(start % bits + len).min(bits)) {
            bitmap.set_range(run.clone());
            expected.extend(run);
        }
        let inverted = bitmap.inverted();
        for bit in 0..bits {
            prop_assert_eq!(
                (bitmap.get(bit), inverted.get(bit)),
                (expected.contains(&bit), !expected.contains(&bit))
            );
        }
        prop_assert_eq!(bitmap.count() as usize, expected.len());
        prop_assert_eq!(bitmap.ones().collect::<Vec<_>>(), Vec::from_iter(expected));
        prop_assert!(Bitmap::from_bytes(bitmap.as_bytes(), bits + 64).is_err());
        prop_assert_eq!(Bitmap::from_bytes(bitmap.as_bytes(), bits), Ok(bitmap));
    }

    #[test]
    fn extents_keep_their_blocks_in_order(blocks in vec(1..8u32, 0..40)) {
        let mut extents = Extents::from_iter(blocks.clone());
        prop_assert_eq!(
            (extents.len(), extents.end()),
            (blocks.len(), blocks.iter().max().map_or(0, |last| last + 1))
        );
        prop_assert_eq!(&extents.blocks().collect::<Vec<_>>(), &blocks);
        prop_assert_eq!(std::iter::from_fn(|| extents.pop_first()).collect::<Vec<_>>(), blocks);
    }

    #[test]
    fn free_pages_are_all_but_the_used_and_the_metapage(
        blocks in 0..80u32,
        runs in vec(vec((1..90u32, 1..12u32), 0..4), 0..4),
    ) {
        let extents =
            |runs: &Vec<(u32, u32)>| runs.iter().flat_map(|&(first, count)| first..first + count).collect();
        let used: Vec<Extents> = runs.iter().map(extents).collect();
        let taken: BTreeSet<u32> = used.iter().flat_map(Extents::blocks).collect();
        let expected: Extents = (1..blocks).filter(|block| !taken.contains(block)).collect();
        prop_assert_eq!(Extents::free(blocks, &used), expected);
    }

    #[test]
    fn merging_ends_and_respects_the_row_limit(
        mut entries in entries(),
        limit in prop::sample::select(&[1024u32, 4096][..]),
        effort in prop::sample::select(&[Effort::Insert, Effort::Vacuum, Effort::Full][..]),
    ) {
        // Each merge removes a segment, or a segment's deleted rows.
        let work =
            |entries: &[Entry]| entries.len() + entries.iter().filter(|entry| entry.deleted > 0).count();
        while let Some(chosen) = next_merge(&entries, &entries.iter().map(Entry::live).collect::<Vec<_>>(), limit, effort) {
            let before = work(&entries);
            prop_assert!(chosen.is_sorted_by(|a, b| a < b));
            let rows: u32 = chosen.iter().rev().map(|&position| entries.remove(position).live()).sum();
            prop_assert!(rows <= limit || chosen.len() == 1);
            entries.insert(chosen[0], entry(rows, 0));
            prop_assert!(work(&entries) < before);
        }
        match effort {
            Effort::Insert => {}
            Effort::Vacuum => prop_assert!(entries.iter().all(|entry| entry.deleted * 4 < entry.rows)),
            Effort::Full => {
                prop_assert!(entries.iter().all(|entry| entry.deleted == 0));
                entries.sort_by_key(Entry::live);
                prop_assert!(entries.len() < 2 || entries[0].rows + entries[1].rows > limit);
            }
        }
    }
}
