//! The search for a function's steps, and the sets of keys that a join probes.

use std::collections::BTreeSet;

use opencl_ext_core::numbering::Numbering;
use opencl_ext_core::ranges::Ranges;
use opencl_ext_core::steps::Domain;
use proptest::collection::{btree_set, vec};
use proptest::prelude::*;

/// The first key of each step, and how often the function was called.
fn search(domain: &Domain, limit: usize, function: impl Fn(i64) -> i64) -> (Option<Vec<i64>>, usize) {
    let mut calls = 0;
    let sample = |key| Ok((calls += 1, function(key)).1);
    let steps = domain.steps(limit, |number, _| number as f64, sample).unwrap();
    (steps.map(|steps| steps.into_iter().map(|(key, _)| key).collect()), calls)
}

fn between(low: i64, high: i64) -> Domain {
    Domain::new(&Ranges::between(low.into(), high.into()), low, 1).unwrap()
}

#[test]
fn regular_and_repeating_steps_cost_about_two_calls_each() {
    const HOUR: i64 = 3_600_000_000;
    let domain = between(12_345, 24_000 * HOUR);
    let (hours, calls) = search(&domain, usize::MAX, |key| key / HOUR);
    assert_eq!(hours.unwrap()[1..], (1..=24_000).map(|hour| hour * HOUR).collect::<Vec<_>>());
    assert!(calls < 2 * 24_000 + 300, "{calls}");

    let before_at_and_after_three = |key: i64| key / (24 * HOUR) * 3 + (key / HOUR % 24 - 3).signum();
    let (parts, calls) = search(&domain, usize::MAX, before_at_and_after_three);
    assert_eq!(parts.unwrap().len(), 3001);
    assert!(calls < 2 * 3001 + 600, "{calls}");
}

#[test]
fn too_many_steps_are_given_up_early() {
    let (steps, calls) = search(&between(0, 1 << 40), 1 << 18, |key| key >> 10);
    assert_eq!(steps, None);
    assert!(calls < 200, "{calls}");
}

#[test]
fn outliers_do_not_predict_too_many_steps() {
    let ranges = (0..100).map(|far| (far << 20, far << 20)).chain([(1 << 30, (1 << 31) - 1)]).collect();
    let (steps, _) = search(&Domain::new(&ranges, 0, 1).unwrap(), 2000, |key| key >> 20);
    assert_eq!(steps.unwrap().len(), 100 + 1024);
}

#[test]
fn the_whole_range_of_keys_can_be_searched() {
    let (steps, _) =
        search(&between(i64::MIN, i64::MAX), usize::MAX, |key| key.signum() + i64::from(key == i64::MAX));
    assert_eq!(steps.unwrap(), [i64::MIN, 0, 1, i64::MAX]);
}

proptest! {
    #[test]
    fn the_steps_are_those_that_trying_every_key_finds(
        edges in btree_set(-2000i64..2000, 0..60),
        ranges in vec((-2000i128..2000, 0i128..500), 1..5),
        anchor in -50i64..50,
        step in 1i64..9,
    ) {
        let ranges: Ranges = ranges.into_iter().map(|(low, length)| (low, low + length)).collect();
        let function = |key| edges.range(..=key).count() as i64;
        let all = ranges.as_slice().iter().flat_map(|&(low, high)| low as i64..=high as i64);
        let mut expected: Vec<_> = all.filter(|key| (key - anchor) % step == 0).collect();
        expected.dedup_by_key(|key| function(*key));
        let found = Domain::new(&ranges, anchor, step as u64).and_then(|domain| search(&domain, usize::MAX, function).0);
        prop_assert_eq!(found.unwrap_or_default(), expected);
    }

    #[test]
    fn a_key_gives_its_place_in_order(
        offsets in vec(0i64..300, 0..80),
        first in prop_oneof![Just(i64::MIN), Just(-100), Just(i64::MAX - 300)],
        outlier in proptest::option::of(any::<i64>()),
    ) {
        let keys: Vec<_> = offsets.iter().map(|offset| first + offset).chain(outlier).collect();
        let (set, sorted) = (Numbering::new(&keys), Vec::from_iter(BTreeSet::from_iter(keys.clone())));
        prop_assert_eq!((set.len(), set.keys()), (sorted.len(), sorted.clone()));
        for key in (-40..340).map(|offset| first.wrapping_add(offset)).chain(outlier) {
            prop_assert_eq!(set.number(key), sorted.binary_search(&key).map_or(0, |position| position as u32 + 1));
        }
    }
}
