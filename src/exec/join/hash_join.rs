//! The hash join: runs its two sides, builds a table of the smaller, and probes it with the other.

use std::ops::Range;
use std::rc::Rc;

use opencl_ext_core::bind::Coding;
use opencl_ext_core::protocol::ALIGNMENT;
use opencl_ext_core::protocol::workspace::{JoinInput, JoinTable, Numbers, Step};

use super::pruning::Pruning;
use super::relation::{Column, Relation};
use super::{Emit, Run};
use crate::device::{Block, padded};
use crate::error::{Error, Result};
use crate::plan::joins::{Equality, Join, JoinKey, JoinKind, LEFT, RIGHT};

/// Clearing so many slots of a dense table costs less than hashing one row, and this many cost nothing to speak of.
const SLOTS_PER_ROW: u64 = 12;
const FEW_SLOTS: u64 = 1 << 14;
/// A side's keys prune the other if it has lost so large a share of its rows, or has so few of the other's values.
const PRUNING_SHARE: f64 = 0.6;

/// The outcome of probing.
pub(super) struct Matched {
    pub sides: [Relation; 2],
    pub build: usize,
    /// For each probing row, the row of the build side that leads its key. It may have no array if nothing reads that row.
    pub found: Column,
    /// How many probing rows have a match, and how many matches there are.
    pub rows: u64,
    pub pairs: u64,
    /// If some row has several matches: for each row of the build side, how many duplicates it has, and which row is its head.
    pub duplicates: Option<(Rc<Block>, u64, Rc<Block>)>,
}

impl Run<'_, '_> {
    pub(super) fn join(&mut self, join: &Join, prunings: &[Pruning], emit: Emit) -> Result<()> {
        let is_divisible = |key: &&JoinKey| {
            matches!(key.equality, Equality::Numbers { whole: true }) || self.key_chain(key).is_some()
        };
        let divided = join
            .keys
            .iter()
            .filter(is_divisible)
            .max_by(|a, b| a.distinct[LEFT].total_cmp(&b.distinct[LEFT]));
        self.in_partitions(
            divided.is_some(),
            |run, hashes| run.probe(join, prunings, divided.zip(hashes)),
            |run, matched| matched.map_or(Ok(()), |matched| run.emit_joined(join, matched, emit)),
        )
    }

    /// Runs both sides, and matches their keys. `None` if the join has no rows.
    fn probe(
        &mut self,
        join: &Join,
        prunings: &[Pruning],
        partition: Option<(&JoinKey, Range<u32>)>,
    ) -> Result<Option<Matched>> {
        let (kind, first, second) = (join.kind, join.first, 1 - join.first);
        let mut below = pushed_down(join, prunings);
        let partition = partition
            .map(|(key, hashes)| Ok::<_, Error>((key, self.partition_filter(hashes, self.key_chain(key))?)))
            .transpose()?;
        let run_side = |run: &mut Run, side: usize, prunings: &mut Vec<Pruning>| {
            let Some((key, pruning)) = &partition else { return run.materialize(join.sides[side], prunings) };
            let mut pruning = pruning.of(key.columns[side]);
            pruning.keys.null &= kind.preserves(side);
            prunings.push(pruning.clone());
            let mut relation = run.materialize(join.sides[side], prunings)?;
            relation
                .columns
                .push(run.key_column(key, side, &relation)?.expect("a divisible key has numbers"));
            run.keep_partition(relation, pruning.keys)
        };

        let early = run_side(self, first, &mut below[first])?;
        if early.rows == 0 && !kind.preserves(second) {
            return Ok(None);
        }
        let early_keys =
            join.keys.iter().map(|key| self.key_column(key, first, &early)).collect::<Result<Vec<_>>>()?;
        let mut exact = None;
        for (key, column) in join.keys.iter().zip(&early_keys).filter(|_| !kind.preserves(second)) {
            let is_selective =
                early.share < PRUNING_SHARE || f64::from(early.rows) < PRUNING_SHARE * key.distinct[second];
            if let Some(column) = column.as_ref().filter(|_| is_selective) {
                let pruning = self.key_filter((column, early.rows), self.key_chain(key))?;
                exact = pruning.exact.filter(|_| join.keys.len() == 1);
                below[second].push(pruning.of(key.columns[second]));
            }
        }
        let late = run_side(self, second, &mut below[second])?;
        drop(below);
        if late.rows == 0 && (early.rows == 0 || !kind.preserves(first)) {
            return Ok(None);
        }

        let mut keys = Vec::new();
        for (key, early_key) in join.keys.iter().zip(early_keys) {
            let mut pair = match (early_key, self.key_column(key, second, &late)?, key.equality) {
                (Some(early), Some(late), _) => [early, late],
                (.., Equality::Strings { key: compared, .. }) => {
                    let columns = [(first, &early), (second, &late)]
                        .map(|(side, of)| (&of.columns[key.columns[side]], of.rows));
                    self.numbered_together(compared, columns)?
                }
                _ => unreachable!("numbers need no numbering"),
            };
            pair.rotate_left(first);
            keys.push(pair);
        }
        let mut sides = [early, late];
        sides.rotate_left(first);
        // If an exact filter has left only rows that have a match, and one match is all that counts, the outcome is known.
        let is_known = exact.is_some_and(|exact| {
            keys[0][second].within.contains(&exact.id)
                && if kind.marks() { first == RIGHT && join.residual.is_none() } else { exact.is_unique }
                && matches!(kind, JoinKind::Inner | JoinKind::Semi)
        });
        if is_known && join.residual.is_none() && join.outputs.iter().all(|&(side, _)| side == second) {
            let (found, rows) = (Column::constant(Coding::counting(1, false)), sides[second].rows.into());
            return Ok(Some(Matched { sides, build: first, found, rows, pairs: rows, duplicates: None }));
        }
        self.matched(join, sides, &keys, is_known).map(Some)
    }

    /// If it `is_known` that each row of the second side has one match, nothing is counted or waited for.
    fn matched(
        &mut self,
        join: &Join,
        sides: [Relation; 2],
        keys: &[[Column; 2]],
        is_known: bool,
    ) -> Result<Matched> {
        let only_marks = join.kind.marks() && join.residual.is_none();
        // A left row that meets at most one right row stays where it is, which spares its columns a copy.
        let bias = if join.kind == JoinKind::Left && join.residual.is_none() { 4 } else { 1 };
        let builds_right = only_marks
            || join.kind == JoinKind::Single
            || u64::from(sides[RIGHT].rows) <= bias * u64::from(sides[LEFT].rows);
        let build = if is_known {
            join.first
        } else if builds_right {
            RIGHT
        } else {
            LEFT
        };
        let (probe, counts_duplicates) = (1 - build, !only_marks && !is_known);
        let (mut inputs, mut bounds) = (
            sides.each_ref().map(|side| JoinInput { keys: Default::default(), rows: side.rows, padding: 0 }),
            (0, 0),
        );
        for (position, pair) in keys.iter().enumerate() {
            let scale = pair[LEFT].coding.scale().max(pair[RIGHT].coding.scale());
            let [left, right] = pair.each_ref().map(|column| column.coding.numbers(column.codes(), scale));
            let numbers: [(Numbers, _); 2] = [left?, right?];
            (inputs[LEFT].keys[position], inputs[RIGHT].keys[position]) = (numbers[LEFT].0, numbers[RIGHT].0);
            bounds = (numbers[LEFT].1.0.max(numbers[RIGHT].1.0), numbers[LEFT].1.1.min(numbers[RIGHT].1.1));
        }
        let (build_rows, probe_rows) = (u64::from(sides[build].rows), u64::from(sides[probe].rows));
        let found = self.device.block(4 * probe_rows)?;
        let counted = if counts_duplicates { padded(4 * build_rows) } else { 0 };
        let heads = self.device.block(counted)?;
        // Only the keys that both sides can have need a slot.
        let range = if bounds.0 > bounds.1 { 0 } else { bounds.1.abs_diff(bounds.0).saturating_add(1) };
        let most = FEW_SLOTS
            .max(SLOTS_PER_ROW * (build_rows + probe_rows))
            .min(self.device.free_bytes().1 / 8)
            .min(1 << 30);
        let is_dense = keys.len() <= 1 && range <= most.max(2 * build_rows).max(1);
        let slots = if is_dense { range } else { (2 * build_rows).max(2) };
        let bytes = ALIGNMENT + counted + 4 * slots;
        let block = self.device.block(bytes)?;
        let table = JoinTable {
            totals: block.address,
            duplicates_at: block.address + ALIGNMENT,
            slots_at: block.address + ALIGNMENT + counted,
            heads_at: heads.address,
            first_key: bounds.0,
            slots: slots as u32,
            key_count: keys.len() as u32,
            is_dense: is_dense.into(),
            counts_duplicates: counts_duplicates.into(),
        };
        let step = Step::Match {
            table,
            build: Box::new(inputs[build]),
            probe: Box::new(inputs[probe]),
            found: found.address,
        };
        let [_, rows, further] = if is_known {
            self.device.defer([Step::Clear { address: block.address, bytes }, step])?;
            [0, probe_rows, 0]
        } else {
            self.device.count((&block, bytes), [step])?
        };
        block.truncate(ALIGNMENT + counted);
        let duplicates = (further > 0).then_some((block, table.duplicates_at, heads));
        let found = Column::of_rows(found, true);
        Ok(Matched {
            sides,
            build,
            found: if rows == probe_rows { found.without_null() } else { found },
            rows,
            pairs: rows + further,
            duplicates,
        })
    }
}

/// The prunings of a join's columns, for each of its sides. One of a key also holds for the key that it meets.
fn pushed_down(join: &Join, prunings: &[Pruning]) -> [Vec<Pruning>; 2] {
    let (kind, mut below) = (join.kind, [Vec::new(), Vec::new()]);
    for pruning in prunings {
        let Some(&(side, column)) = join.outputs.get(pruning.column) else { continue };
        // Without its match a row of the other side gets NULLs, and a second match would go unnoticed.
        if kind.preserves(1 - side) && (pruning.keys.null || kind == JoinKind::Single) {
            continue;
        }
        below[side].push(pruning.of(column));
        let is_exact = |key: &&JoinKey| !matches!(key.equality, Equality::Strings { class: None, .. });
        for key in join
            .keys
            .iter()
            .filter(|key| key.columns[side] == column && !kind.preserves(1 - side))
            .filter(is_exact)
        {
            // The side that runs second gets the keys that the first one has left.
            if join.first != side {
                let mut pruning = pruning.of(key.columns[1 - side]);
                pruning.keys.null = false;
                below[1 - side].push(pruning);
            }
        }
    }
    below
}
