//! Compares an index with its table.
//!
//! The table is taken in ranges of blocks, each small enough that a digest of every entry in it
//! fits in `maintenance_work_mem`.

use std::hash::{BuildHasher, Hash, Hasher};

use foldhash::quality::RandomState;
use opencl_ext_core::format::builder::visit_rows;
use opencl_ext_core::format::tids::Tid;
use opencl_ext_core::interrupt::Pace;
use opencl_ext_core::value::{Number, Value, bucket};
use pgrx::pg_sys;

use super::columns::MAX_COLUMNS;
use super::relation::Index;
use super::segment::Source;
use super::view::View;
use crate::error::{Result, corrupted};
use crate::pg::memory::Memory;
use crate::pg::storage::heap::{self, Entry, Rows};
use crate::pg::storage::relation::Relation;
use crate::pg::storage::snapshot::Snapshot;
use crate::pg::storage::visibility_map::not_all_visible_blocks;
use crate::settings;

/// Freeing more digests than this would delay a cancel.
const MAX_DIGESTS: usize = 1 << 23;

/// A set of columns, with a bit for each.
#[derive(Clone, Copy)]
struct ColumnSet<const WORDS: usize>([u32; WORDS]);

impl<const WORDS: usize> ColumnSet<WORDS> {
    fn of(values: &[Value], wanted: impl Fn(&Value) -> bool) -> Self {
        let mut words = [0; WORDS];
        for (column, value) in values.iter().enumerate() {
            words[column / 32] |= u32::from(wanted(value)) << (column % 32);
        }
        Self(words)
    }

    fn contains(&self, column: usize) -> bool {
        self.0[column / 32] >> (column % 32) & 1 != 0
    }
}

/// What is remembered of an entry.
struct Digest<const WORDS: usize> {
    tid: Tid,
    /// The columns for which the index has no value, and those for which it has only a hash bucket.
    unknown: ColumnSet<WORDS>,
    bucketed: ColumnSet<WORDS>,
    hash: u64,
    seen: bool,
}

impl<const WORDS: usize> Digest<WORDS> {
    fn hash_of<'a>(&self, hasher: &RandomState, values: impl Iterator<Item = Value<'a>>) -> u64 {
        let mut hasher = hasher.build_hasher();
        for (value, column) in values.zip(0..) {
            match value {
                Value::Null => 0u8.hash(&mut hasher),
                _ if self.unknown.contains(column) => 1u8.hash(&mut hasher),
                Value::Unknown => 2u8.hash(&mut hasher),
                Value::Bytes(bytes) if self.bucketed.contains(column) => {
                    (3u8, bucket(bytes)).hash(&mut hasher)
                }
                Value::Bucket(bucket) => (3u8, bucket).hash(&mut hasher),
                Value::Bytes(bytes) => (4u8, bytes).hash(&mut hasher),
                Value::Number(number) => {
                    let Number { key, scale, display } = number.trimmed(0);
                    (5u8, key, scale, display).hash(&mut hasher);
                }
            }
        }
        hasher.finish()
    }
}

impl Index<'_> {
    /// Raises unless every row that the active snapshot sees has exactly one entry, with its values,
    /// and every entry on an all-visible page has its row.
    pub fn check(&self, table: Relation) -> Result<()> {
        // Smaller digests need fewer passes.
        match self.types.len() {
            ..=32 => self.check_with::<1>(table),
            _ => self.check_with::<{ MAX_COLUMNS.div_ceil(32) }>(table),
        }
    }

    fn check_with<const WORDS: usize>(&self, table: Relation) -> Result<()> {
        let (hasher, mut start, mut pace) = (RandomState::default(), 0, Pace::default());
        let capacity =
            (settings::maintenance_memory() / size_of::<Digest<WORDS>>()).clamp(1 << 16, MAX_DIGESTS);
        while start < u32::MAX {
            // The order is that of an aggregate: entries, visibility map, deletions.
            let (mut digests, end, not_all_visible) = self.read(|view, attempt| {
                let (digests, end) = self.digests::<WORDS>(view, &hasher, start, capacity)?;
                let not_all_visible =
                    not_all_visible_blocks(table, digests.last().map_or(0, |last| last.tid.block + 1));
                let current = self.is_current(view)?;
                Ok((current || attempt >= 3).then(|| (digests, end, current.then_some(not_all_visible))))
            })?;
            if let Some(pair) = digests.windows(2).find(|pair| pair[0].tid == pair[1].tid) {
                self.differs(pair[0].tid, "has two entries");
            }
            self.compare(table, &hasher, start..end, &mut digests);
            if let Some(not_all_visible) = not_all_visible {
                let all_visible = |block| {
                    not_all_visible
                        .get(not_all_visible.partition_point(|range| range.end <= block))
                        .is_none_or(|range| block < range.start)
                };
                if let Some(stray) =
                    digests.iter().find(|digest| pace.after(!digest.seen) && all_visible(digest.tid.block))
                {
                    self.differs(stray.tid, "has an entry but is not in the table");
                }
            }
            start = end;
        }
        Ok(())
    }

    /// The sorted digests of the entries from block `start` up to the block that is returned.
    fn digests<const WORDS: usize>(
        &self,
        view: &View,
        hasher: &RandomState,
        start: u32,
        capacity: usize,
    ) -> Result<(Vec<Digest<WORDS>>, u32)> {
        let (mut digests, mut end, mut pace) = (Vec::<Digest<WORDS>>::new(), u32::MAX, Pace::default());
        for segment in view.segments().filter(|segment| segment.header.last_block >= start) {
            if segment.header.first_block >= end {
                continue;
            }
            let source = Source { segment, store: Some(&self.store) };
            let deleted = segment.entry().map(|entry| self.store.mask(entry)).transpose()?.flatten();
            visit_rows(
                &segment.stored_header(),
                &source.read(segment.chunk(segment.whole()))?,
                deleted.as_ref(),
                |tid, values| {
                    if (start..end).contains(&tid.block) {
                        let unknown = ColumnSet::of(values, |value| *value == Value::Unknown);
                        let bucketed = ColumnSet::of(values, |value| matches!(value, Value::Bucket(_)));
                        let digest = Digest { tid, unknown, bucketed, hash: 0, seen: false };
                        digests
                            .push(Digest { hash: digest.hash_of(hasher, values.iter().copied()), ..digest });
                    }
                    if digests.len() == capacity {
                        end = digests
                            .select_nth_unstable_by_key(capacity * 3 / 4, |digest| pace.after(digest.tid))
                            .1
                            .tid
                            .block
                            .max(start + 1);
                        digests.retain(|digest| digest.tid.block < end);
                    }
                    Ok(())
                },
            )?;
        }
        digests.sort_unstable_by_key(|digest| pace.after(digest.tid));
        Ok((digests, end))
    }

    fn compare<const WORDS: usize>(
        &self,
        table: Relation,
        hasher: &RandomState,
        blocks: std::ops::Range<u32>,
        digests: &mut [Digest<WORDS>],
    ) {
        let (scratch, mut unpacker) =
            (Memory::child(), self.unpacker(self.or_raise(self.store.meta()).version));
        let mut visit = |entry: Entry| {
            let tid = entry.tid;
            let Ok(position) = digests.binary_search_by_key(&tid, |digest| digest.tid) else {
                self.differs(tid, "has no entry")
            };
            let hash = scratch.within(|| {
                // SAFETY: the scan has just computed the entry.
                digests[position].hash_of(hasher, unsafe { unpacker.values(&entry) })
            });
            if hash != digests[position].hash {
                self.differs(tid, "has an entry with other values");
            }
            digests[position].seen = true;
            // SAFETY: the context holds only this row's detoasted values, which are no longer needed.
            unsafe { scratch.reset() };
        };
        let blocks = blocks.start..blocks.end.min(table.blocks());
        if !blocks.is_empty() {
            // SAFETY: the description is made from the index.
            unsafe {
                let info = pg_sys::BuildIndexInfo(self.relation().raw());
                heap::scan_for_index(
                    table,
                    self.relation(),
                    info,
                    Rows::Visible(Snapshot::active(), blocks),
                    &mut visit,
                );
            }
        }
    }

    fn differs(&self, tid: Tid, problem: &str) -> ! {
        corrupted(&self.relation().name(), format!("the row at ({},{}) {problem}.", tid.block, tid.offset))
            .raise()
    }
}
