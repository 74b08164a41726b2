//! Every encoding keeps the order of its values, and gives them back.

mod common;

use std::cmp::Ordering;
use std::rc::Rc;

use common::{
    CLASSES, Owned, Row, bytes, decimal, double, filled, integer, or_special, read, rows, segment, single,
    tail, tid,
};
use opencl_ext_core::bitmap::Bitmap;
use opencl_ext_core::format::builder::Builder;
use opencl_ext_core::format::column::{Excerpt, Meaning};
use opencl_ext_core::format::page::PAYLOAD;
use opencl_ext_core::format::segment::Image;
use opencl_ext_core::format::tail::decode_entries;
use opencl_ext_core::format::tids::{Tid, TidMap};
use opencl_ext_core::value::{Class, FORMAT_1_BYTES, MAX_INLINE_BYTES, MAX_SCALE, Number, Value, bucket};
use proptest::collection::{btree_set, vec};
use proptest::prelude::*;

const AMPLE: usize = 1 << 26;
/// Highest codes, and the bytes that each takes.
const WIDTHS: &[(i64, u8)] = &[(255, 1), (256, 2), (65_535, 2), (65_536, 4), (1 << 32, 8)];

/// PostgreSQL's order: zeros are equal, and so are all NaNs, which are the greatest.
fn float_order(a: f64, b: f64) -> Ordering {
    a.partial_cmp(&b).unwrap_or_else(|| a.is_nan().cmp(&b.is_nan()))
}

/// Compares by digits, so that it shares no arithmetic with the code under test.
fn decimal_order(a: Number, b: Number) -> Ordering {
    let digits = |number: Number| {
        let zeros = "0".repeat(usize::from(MAX_SCALE - number.scale));
        format!("{:0>90}", format!("{}{zeros}", number.key.unsigned_abs()))
    };
    let magnitudes = digits(a).cmp(&digits(b));
    a.key.signum().cmp(&b.key.signum()).then(if a.key < 0 { magnitudes.reverse() } else { magnitudes })
}

/// Whether `stored` is `given`, or one of the approximations that the format allows for it.
fn stands_for(stored: &Owned, given: &Owned) -> bool {
    match (stored.value(), given.value()) {
        (Value::Number(a), Value::Number(b)) => decimal_order(a, b).is_eq() && a.display == b.display,
        (Value::Unknown, Value::Number(_)) => true,
        (Value::Bucket(kept), Value::Bytes(bytes)) => kept == bucket(bytes),
        (a, b) => a == b,
    }
}

fn assert_rows_stand_for(stored: &[Row], given: &[Row]) {
    let mut given = given.to_vec();
    given.sort_by_key(|row| row.0);
    assert_eq!(stored.len(), given.len());
    for (a, b) in stored.iter().zip(&given) {
        assert!(a.0 == b.0 && a.1.iter().zip(&b.1).all(|(a, b)| stands_for(a, b)), "{a:?} is not {b:?}");
    }
}

/// A segment of one column, and what is read back from it.
fn column(class: Class, memory: usize, values: &[Owned]) -> (Image, Vec<Owned>) {
    column_of(Builder::new(&[class], memory), values)
}

fn column_of(builder: Builder, values: &[Owned]) -> (Image, Vec<Owned>) {
    let class = builder.classes()[0];
    let row = |(value, offset): (&Owned, u16)| (Tid { block: 0, offset }, vec![value.clone()]);
    let given: Vec<Row> = values.iter().zip(1..).map(row).collect();
    let image = filled(builder, &given);
    let stored = read(&image, &[class], None).unwrap();
    assert_rows_stand_for(&stored, &given);
    let stored: Vec<Owned> = stored.into_iter().flat_map(|row| row.1).collect();
    assert_codes_keep_order(&image, &stored);
    (image, stored)
}

/// The device compares codes: NULL, then unknown, then values in their order, then buckets.
fn assert_codes_keep_order(image: &Image, stored: &[Owned]) {
    let column = image.header.columns[0];
    let code = |bytes: &[u8]| bytes.iter().rev().fold(0, |code, &byte| code << 8 | u64::from(byte));
    let codes = image.bytes[column.codes.range()].chunks(column.width.into()).map(code);
    let rank = |value: &Owned| match value.value() {
        Value::Null => (0, 0, Vec::new()),
        Value::Unknown => (1, 0, Vec::new()),
        Value::Number(number) => (2, number.key, Vec::new()),
        Value::Bytes(bytes) => (2, 0, bytes.to_vec()),
        Value::Bucket(bucket) => (3, bucket.into(), Vec::new()),
    };
    let mut ranked: Vec<_> = stored.iter().map(rank).zip(codes).collect();
    ranked.sort();
    for pair in ranked.windows(2) {
        assert_eq!(pair[0].0.cmp(&pair[1].0), pair[0].1.cmp(&pair[1].1), "{pair:?}");
    }
    assert_eq!(ranked.last().unwrap().1, column.last_code(image.header.rows));
    let count = |kind| ranked.iter().filter(|(rank, _)| rank.0 == kind).count() as u32;
    assert_eq!((column.nulls, column.unknowns), (count(0), count(1)));
}

fn tid_map(tids: &[Tid]) -> TidMap {
    let image = segment(&[], AMPLE, &tids.iter().map(|&tid| (tid, Vec::new())).collect::<Vec<_>>());
    assert_eq!(
        (image.header.first_block, image.header.last_block),
        (tids[0].block, tids[tids.len() - 1].block)
    );
    TidMap::decode(&image.bytes[image.header.tids.range()], image.header.rows).unwrap()
}

/// Sorted addresses, in runs whose lengths differ enough to defeat a proportional guess.
fn tids() -> impl Strategy<Value = Vec<Tid>> {
    vec((0..3u32, 1..3u16, prop_oneof![8 => 1..3u16, 1 => 50..200u16]), 1..60).prop_map(|runs| {
        let (mut tids, mut block, mut next) = (Vec::new(), 0, 0);
        for (blocks, gap, len) in runs {
            let first = if blocks == 0 { next + gap } else { gap };
            (block, next) = (block + blocks, first + len);
            tids.extend((first..next).map(|offset| Tid { block, offset }));
        }
        tids
    })
}

proptest! {
    #[test]
    fn double_keys_keep_order_and_bits(a in double(), b in double()) {
        let number = Number::from_f64(a);
        for other in [b, -a, a.next_up()] {
            prop_assert_eq!(number.key.cmp(&Number::from_f64(other).key), float_order(a, other));
        }
        let back = number.to_f64();
        prop_assert!(back.to_bits() == a.to_bits() || (a.is_nan() && back.is_nan()));
    }

    #[test]
    fn single_keys_keep_order_and_bits(a in single(), b in single()) {
        let number = Number::from_f32(a);
        for other in [b, -a, a.next_up()] {
            prop_assert_eq!(
                number.key.cmp(&Number::from_f32(other).key),
                float_order(a.into(), other.into())
            );
        }
        let back = number.to_f32();
        prop_assert!(back.to_bits() == a.to_bits() || (a.is_nan() && back.is_nan()));
    }

    #[test]
    fn a_floor_places_a_decimal_among_the_keys_of_any_scale(number in decimal(), other in decimal()) {
        let (floor, exact) = number.floor_at(other.scale);
        let near = [floor - 1, floor, floor + 1].into_iter().filter_map(|key| i64::try_from(key).ok());
        for key in near.chain([other.key]) {
            let by_floor =
                i128::from(key).cmp(&floor).then(if exact { Ordering::Equal } else { Ordering::Less });
            prop_assert_eq!(by_floor, decimal_order(Number { key, ..other }, number));
        }
        prop_assert_eq!(number.key_at(other.scale), i64::try_from(floor).ok().filter(|_| exact));
    }

    #[test]
    fn integers_come_back_but_for_the_two_that_make_way(
        values in vec(or_special(integer().prop_map(Number::integer).prop_map(Owned::number)), 1..30),
    ) {
        for (stored, given) in column(Class::Exact, AMPLE, &values).1.iter().zip(&values) {
            let greatest = matches!(given.value(), Value::Number(number) if number.key >= i64::MAX - 1);
            prop_assert!(stored == given || greatest, "{stored:?} is not {given:?}");
        }
    }

    #[test]
    fn evenly_spaced_integers_take_the_narrowest_code(
        first in any::<i32>(),
        step in 1..1i64 << 20,
        (last, width) in prop::sample::select(WIDTHS),
    ) {
        let values =
            [0, 1, last].map(|steps| Owned::number(Number::integer(i64::from(first) + steps * step)));
        let (image, stored) = column(Class::Exact, AMPLE, &values);
        prop_assert_eq!(stored, values);
        prop_assert_eq!(image.header.columns[0].width, width);
    }

    #[test]
    fn floats_come_back_whole(
        singles in vec(or_special(single().prop_map(Number::from_f32).prop_map(Owned::number)), 1..20),
        doubles in vec(or_special(double().prop_map(Number::from_f64).prop_map(Owned::number)), 1..20),
    ) {
        prop_assert_eq!(column(Class::Float32, AMPLE, &singles).1, singles);
        prop_assert_eq!(column(Class::Float64, AMPLE, &doubles).1, doubles);
    }

    #[test]
    fn decimals_share_one_scale_or_become_unknown(
        values in vec(or_special(decimal().prop_map(Owned::number)), 1..30),
    ) {
        let (image, stored) = column(Class::Exact, AMPLE, &values);
        let scale = image.header.columns[0].scale();
        for (stored, given) in stored.iter().zip(&values) {
            if let (Value::Unknown, Value::Number(number)) = (stored.value(), given.value()) {
                prop_assert!(number.key_at(scale).is_none_or(|key| key >= i64::MAX - 1));
            }
        }
    }

    #[test]
    fn modest_decimals_of_mixed_scales_all_keep_their_keys(numbers in vec((any::<i32>(), 0..8u8), 1..30)) {
        let number =
            |(key, scale): (i32, u8)| Owned::number(Number { key: key.into(), scale, display: scale });
        let values: Vec<Owned> = numbers.into_iter().map(number).collect();
        prop_assert_eq!(column(Class::Exact, AMPLE, &values).0.header.columns[0].unknowns, 0);
    }

    #[test]
    fn a_dictionary_holds_every_short_value_whatever_the_memory(
        values in vec(or_special(bytes().prop_map(Owned::Bytes)), 1..40),
        memory in prop_oneof![0..2000usize, Just(AMPLE)],
    ) {
        for (stored, given) in column(Class::Opaque, memory, &values).1.iter().zip(&values) {
            prop_assert_eq!(stored.value(), given.value());
        }
        for (stored, given) in column_of(Builder::of_version(1, &[Class::Opaque], AMPLE), &values).1.iter().zip(&values) {
            prop_assert_eq!(stored.value(), given.value().in_format_1());
        }
    }

    #[test]
    fn an_excerpt_has_only_the_entries_of_its_rows(
        values in vec(or_special(bytes().prop_map(Owned::Bytes)), 1..40),
        first in any::<prop::sample::Index>(),
    ) {
        let (image, first) = (column(Class::Opaque, AMPLE, &values).0, first.index(values.len()));
        let column = image.header.columns[0];
        let whole = column.decode_dictionary(&image.bytes[column.dictionary().range()]).unwrap();
        let codes = &image.bytes[column.codes.range()][first * usize::from(column.width)..];
        let read = |keys: &[u32]| Ok(Rc::new(keys.iter().map(|&key| whole.entry(key as usize)).collect()));
        let excerpt = Excerpt::of_entries(column, codes, read).unwrap();
        for (given, row) in values[first..].iter().zip(0..) {
            prop_assert_eq!(excerpt.value(row), Ok(given.value()));
        }
        let is_used = |entry| values[first..].iter().any(|given| given.value() == Value::Bytes(entry));
        prop_assert!(excerpt.dictionary.entries().all(is_used));
    }

    #[test]
    fn a_full_dictionary_of_format_1_overflows_into_buckets(
        repeats in 1..4usize,
        distinct in 20..50u8,
        memory in 0..2000usize,
    ) {
        let values: Vec<Owned> =
            (0..distinct).flat_map(|byte| vec![Owned::Bytes(vec![byte; 3]); repeats]).collect();
        let (image, stored) = column_of(Builder::of_version(1, &[Class::Opaque], memory), &values);
        let Meaning::Dictionary { entries, .. } = image.header.columns[0].meaning else { unreachable!() };
        let whole = stored.iter().filter(|value| matches!(value.value(), Value::Bytes(_))).count();
        prop_assert!(whole < values.len());
        prop_assert_eq!(whole, entries as usize * repeats);
        prop_assert!(repeats > 1 || entries == 0, "values that never repeat are worth no dictionary");
    }

    #[test]
    fn padding_and_length_do_not_change_a_bucket(value in bytes(), spaces in 0..300usize) {
        let padded = [value.clone(), vec![b' '; spaces]].concat();
        prop_assert_eq!(bucket(&padded), bucket(&value));
        prop_assert_eq!(
            Value::opaque(&padded[..padded.len().min(MAX_INLINE_BYTES + 1)]),
            Value::opaque(&padded)
        );
    }

    #[test]
    fn a_segment_sorts_whole_rows_by_address(rows in rows()) {
        assert_rows_stand_for(&read(&segment(&CLASSES, AMPLE, &rows), &CLASSES, None).unwrap(), &rows);
    }

    #[test]
    fn a_merge_keeps_exactly_the_live_rows(
        mut rows in rows(),
        split in any::<prop::sample::Index>(),
        dead in any::<u32>(),
    ) {
        let second = rows.split_off(split.index(rows.len()));
        let (mut builder, mut live) = (Builder::new(&CLASSES, AMPLE), Vec::new());
        for mut part in [rows, second].into_iter().filter(|part| !part.is_empty()) {
            let image = segment(&CLASSES, AMPLE, &part);
            let mut deleted = Bitmap::new(image.header.rows);
            (0..image.header.rows).filter(|row| dead >> row & 1 != 0).for_each(|row| deleted.set(row));
            builder.push_segment(&image.header, &image.bytes, Some(&deleted)).unwrap();
            part.sort_by_key(|row| row.0);
            live.extend(part.into_iter().zip(0..).filter(|&(_, row)| !deleted.get(row)).map(|(row, _)| row));
        }
        let merged = builder.finish().map(|image| read(&image, &CLASSES, None).unwrap());
        assert_rows_stand_for(&merged.unwrap_or_default(), &live);
    }

    #[test]
    fn rows_through_the_tail_make_the_same_segment(rows in rows()) {
        let mut builder = Builder::new(&CLASSES, AMPLE);
        decode_entries(&tail(&rows), &mut builder).unwrap();
        prop_assert_eq!(builder.finish().unwrap().bytes, segment(&CLASSES, AMPLE, &rows).bytes);
    }

    #[test]
    fn addresses_come_back(tids in btree_set(tid(), 1..60).prop_map(Vec::from_iter)) {
        prop_assert_eq!(tid_map(&tids).iter().collect::<Vec<_>>(), tids);
    }

    #[test]
    fn rows_are_located_in_any_rising_walk(
        tids in tids(),
        stride in prop_oneof![1..4usize, 4..400usize],
        first in 0..300usize,
    ) {
        let (map, mut hint) = (tid_map(&tids), 0);
        for row in (first % tids.len()..tids.len()).step_by(stride).chain([tids.len() - 1]) {
            prop_assert_eq!(map.locate(row as u32, &mut hint), tids[row]);
        }
    }

    #[test]
    fn rows_in_finds_the_rows_of_those_blocks(
        tids in tids(),
        bounds in btree_set(prop_oneof![9 => 0..70u32, 1 => Just(u32::MAX)], 0..9),
    ) {
        let bounds = Vec::from_iter(bounds);
        let ranges: Vec<_> = bounds.chunks_exact(2).map(|pair| pair[0]..pair[1]).collect();
        let inside =
            (0..).zip(&tids).filter(|(_, tid)| ranges.iter().any(|range| range.contains(&tid.block)));
        let expected: Vec<u32> = inside.map(|(row, _)| row).collect();
        prop_assert_eq!(tid_map(&tids).rows_in(&ranges).ones().collect::<Vec<_>>(), expected);
    }
}

#[test]
fn the_widest_tail_entry_of_format_1_fits_a_page() {
    const INDEX_MAX_KEYS: usize = 32;
    let values = vec![Owned::Bytes(vec![0xff; FORMAT_1_BYTES]); INDEX_MAX_KEYS];
    assert!(tail(&[(Tid { block: u32::MAX, offset: u16::MAX }, values)]).len() <= PAYLOAD);
}

#[test]
fn a_large_dictionary_is_compressed_and_comes_back() {
    let url =
        |number: u32| format!("https://shop{}.example/garden/tools/item-{number:x}?ref=news", number % 97);
    let values: Vec<_> = (0..20_000).map(|number| Owned::Bytes(url(number * 7919).into())).collect();
    let (image, stored) = column(Class::Opaque, AMPLE, &values);
    assert_eq!(stored, values);
    let column = image.header.columns[0];
    assert!(column.dictionary().len < column.entry_bytes() / 4);
}

#[test]
fn dictionaries_end_a_segment_before_they_outgrow_the_memory() {
    let mut builder = Builder::new(&[Class::Opaque], 1 << 20);
    while !builder.is_full() {
        let row = builder.rows();
        builder
            .push(Tid { block: row, offset: 1 }, [Value::Bytes(format!("{row:5000}").as_bytes())])
            .unwrap();
    }
    assert!((50..200).contains(&builder.rows()));
    let header = builder.finish().unwrap().header;
    assert!(builder.weight(&header, header.rows) >= builder.row_limit());
}
