//! Filters the records for `mode()` as they come from the device, and keeps only those that can hold their group's most
//! frequent value.

use foldhash::HashMap;
use smallvec::SmallVec;

use super::domain::Domain;
use super::layout::{Group, Layout};

/// The most rows that a value has in a group so far, and the records of such values. NULL counts as having none.
#[derive(Default)]
struct MostFrequent {
    rows: u64,
    records: Vec<u64>,
}

/// The last key of the layout is the value, and the others are those of its group.
pub struct Modes<'a> {
    layout: &'a Layout,
    groups: HashMap<SmallVec<[u64; 2]>, MostFrequent>,
    words: usize,
}

impl<'a> Modes<'a> {
    pub fn new(layout: &'a Layout) -> Self {
        Self { layout, groups: HashMap::default(), words: 0 }
    }

    /// The records are complete, and have not been decoded.
    pub fn add(&mut self, records: &[u64]) {
        let (layout, value, size) = (self.layout, self.layout.keys.len() - 1, self.layout.record_words());
        // Among the results of a look-up, NULL is the first.
        let null = matches!(*layout.keys[value].domain, Domain::Images(..)).then_some(0);
        let position = |record: &[u64]| {
            Group { layout, record }.key_position(value).filter(|&found| Some(found) != null)
        };
        let is_ordered = layout.is_ordered(value);
        for record in records.chunks_exact(size) {
            let (group, value_position) = (Group { layout, record }, position(record));
            let most_frequent =
                self.groups.entry((0..value).map(|key| group.field(key)).collect()).or_default();
            let (rows, before) = (value_position.map_or(0, |_| group.rows()), most_frequent.records.len());
            if rows > most_frequent.rows {
                *most_frequent = MostFrequent { rows, records: Vec::new() };
            }
            if rows < most_frequent.rows {
                continue;
            }
            // Of numbers that tie, only the least and the greatest can come first in an order.
            if is_ordered && !most_frequent.records.is_empty() {
                let (least, greatest) = most_frequent.records.split_at_mut(size);
                let (is_least, is_greatest) =
                    (value_position < position(least), value_position > position(greatest));
                is_least.then(|| least.copy_from_slice(record));
                is_greatest.then(|| greatest.copy_from_slice(record));
            } else {
                (0..1 + usize::from(is_ordered))
                    .for_each(|_| most_frequent.records.extend_from_slice(record));
            }
            self.words = self.words + most_frequent.records.len() - before;
        }
    }

    pub fn bytes(&self) -> usize {
        self.words * size_of::<u64>() + self.groups.len() * size_of::<(SmallVec<[u64; 2]>, MostFrequent)>()
    }

    pub fn finish(self) -> Vec<u64> {
        let size = self.layout.record_words();
        let distinct = |MostFrequent { mut records, .. }: MostFrequent| {
            if records.len() == 2 * size && records[..size] == records[size..] {
                records.truncate(size);
            }
            records
        };
        self.groups.into_values().flat_map(distinct).collect()
    }
}
