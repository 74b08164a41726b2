//! Makes the rows of a join from its matches.

use std::rc::Rc;

use opencl_ext_core::Error::TooLarge;
use opencl_ext_core::bind::Coding;
use opencl_ext_core::plan::Condition;
use opencl_ext_core::protocol::ALIGNMENT;
use opencl_ext_core::protocol::workspace::{Duplicates, Step};

use super::hash_join::Matched;
use super::relation::{Array, Column, Relation};
use super::{Emit, MOST_PAIRS, Run};
use crate::device::Block;
use crate::error::{Error, Result};
use crate::plan::joins::{Join, JoinKind, LEFT, Residual, SideColumn};

/// Some matches. Each side has the number of its row in each, unless that is the match's own number.
struct Pairs {
    count: u32,
    rows: [Option<Column>; 2],
}

impl Run<'_, '_> {
    pub(super) fn emit_joined(&mut self, join: &Join, matched: Matched, emit: Emit) -> Result<()> {
        let (kind, probe, sides) = (join.kind, 1 - matched.build, &matched.sides);
        let share = if kind.preserves(LEFT) { sides[LEFT].share } else { sides[0].share.min(sides[1].share) };
        let emit: Emit = &mut |run, batch| emit(run, Relation { share, ..batch });
        let (is_unique, all_match) =
            (matched.pairs == matched.rows, matched.rows == u64::from(sides[probe].rows));
        if kind == JoinKind::Single && !is_unique {
            return Err(TooLarge("a scalar subquery has several rows").into());
        }
        let is_plain = join.residual.is_none();
        let found = matched.found.clone();
        if kind.marks() && is_plain {
            return self.emit_marked(join, &sides[LEFT], found, emit);
        }

        // A side's row is flagged once it has a match. The probing side's are already, unless there are further conditions.
        let stays = is_plain && is_unique && (all_match || kind.preserves(probe));
        let mut flags = [None, None];
        for side in (0..2).filter(|&side| {
            (kind.preserves(side) || (kind.marks() && side == LEFT)) && !(is_plain && side == probe)
        }) {
            let block = self.device.block(sides[side].rows.into())?;
            self.device.defer([Step::Clear { address: block.address, bytes: sides[side].rows.into() }])?;
            flags[side] =
                Some(Column::of_codes(Coding::counting(1, true), Array { block: Some(block), width: 1 }));
        }
        let mut each = |run: &mut Run, mut pairs: Pairs| {
            if let Some(residual) = &join.residual {
                pairs = run.passing(residual, sides, pairs)?;
            }
            let mut steps = Vec::new();
            for (side, flags) in flags.iter().enumerate() {
                if let Some((flags, rows)) = flags.as_ref().zip(pairs.rows[side].as_ref()) {
                    let (flags, flag_rows) = (flags.codes().address, sides[side].rows);
                    steps.push(Step::Flag {
                        positions: rows.numbers()?,
                        rows: pairs.count,
                        flags,
                        flag_rows,
                    });
                }
            }
            let batch = run.gather(if kind.marks() { &[] } else { &join.outputs }, sides, &pairs, steps)?;
            drop(pairs);
            if kind.marks() { Ok(()) } else { emit(run, batch) }
        };
        if stays {
            let mut rows = [None, None];
            rows[matched.build] = Some(found);
            each(self, Pairs { count: sides[probe].rows, rows })?;
        } else {
            let residual = join.residual.iter().flat_map(|residual| &residual.columns);
            let row_bytes: u64 = join
                .outputs
                .iter()
                .chain(residual)
                .map(|&(side, column)| sides[side].columns[column].row_bytes() + 1)
                .sum();
            self.pair(&matched, row_bytes, &mut each)?;
        }

        if kind.marks() {
            return self.emit_marked(
                join,
                &sides[LEFT],
                flags[LEFT].take().expect("the left rows have flags"),
                emit,
            );
        }
        if is_plain && kind.preserves(probe) && !stays && !all_match {
            flags[probe] = Some(matched.found.clone());
        }
        for (side, flags) in flags.into_iter().enumerate() {
            let Some(flags) = flags else { continue };
            let mut flagged = sides[side]
                .with_columns(join.outputs.iter().filter(|(of, _)| *of == side).map(|&(_, column)| column));
            let column = flagged.columns.len();
            flagged.columns.push(flags);
            let unmatched = self.keep(flagged, &Condition::IsNull { column })?;
            let mut kept_columns = unmatched.columns.into_iter();
            let column = |&(of, column): &SideColumn| {
                if of == side { kept_columns.next() } else { Some(sides[of].columns[column].nulled()) }
            };
            emit(self, Relation::new(unmatched.rows, join.outputs.iter().filter_map(column).collect()))?;
        }
        Ok(())
    }

    fn emit_marked(&mut self, join: &Join, left: &Relation, mark: Column, emit: Emit) -> Result<()> {
        let mut batch = left.with_columns(join.outputs.iter().map(|&(_, column)| column));
        batch.columns.push(mark);
        emit(self, batch)
    }

    /// Gives `each` all matches, as many at a time as leave room for rows of `row_bytes`.
    fn pair(
        &mut self,
        matched: &Matched,
        row_bytes: u64,
        each: &mut dyn FnMut(&mut Run, Pairs) -> Result<()>,
    ) -> Result<()> {
        let (build_rows, probe_rows) =
            (matched.sides[matched.build].rows, matched.sides[1 - matched.build].rows);
        let (totals, mut lists): (_, Vec<Rc<Block>>) = (self.device.block(ALIGNMENT)?, Vec::new());
        let mut duplicates = None;
        if let Some((_, counts, heads)) = &matched.duplicates {
            lists = vec![
                self.device.block(4 * u64::from(build_rows))?,
                self.device.block(4 * u64::from(build_rows))?,
            ];
            let listed = *duplicates.insert(Duplicates {
                counts: *counts,
                starts: lists[0].address,
                lists: lists[1].address,
            });
            self.device.count(
                (&totals, ALIGNMENT),
                [Step::ListDuplicates { duplicates: listed, heads: heads.address, rows: build_rows }],
            )?;
        }
        let (mut first, mut left, mut caution) = (0, matched.pairs, 1);
        while left > 0 && first < probe_rows {
            let fitting = (self.device.free_bytes().1 / (2 * (8 + row_bytes))).min(self.most_pairs);
            let (capacity, remaining) = (left.min(fitting.max(1)) as u32, u64::from(probe_rows - first));
            let rows = if left <= fitting {
                remaining
            } else {
                (remaining * fitting / left * 3 / 4 / caution).max(1)
            } as u32;
            let out =
                [self.device.block(4 * u64::from(capacity))?, self.device.block(4 * u64::from(capacity))?];
            let (found, addresses) =
                (matched.found.codes().address, out.each_ref().map(|block| block.address));
            let step = Step::Pair { found, first, rows, duplicates, build_rows, out: addresses, capacity };
            let [_, count, _] = self.device.count((&totals, ALIGNMENT), [step])?;
            if count > capacity.into() {
                if rows > 1 {
                    caution *= 2 * count.div_ceil(capacity.into());
                } else if self.most_pairs < count.min(MOST_PAIRS) {
                    self.most_pairs = count.min(MOST_PAIRS);
                } else {
                    return Err(Error::NoRoom);
                }
                continue;
            }
            (first, left, caution) = (first + rows, left.saturating_sub(count), caution.div_ceil(2));
            let mut rows = out.map(|block| Some(Column::of_rows(block, false)));
            rows.rotate_left(1 - matched.build);
            if count > 0 {
                each(self, Pairs { count: count as u32, rows })?;
            }
        }
        drop(lists);
        Ok(())
    }

    /// Some columns of the pairs' rows. It takes these steps along.
    fn gather(
        &mut self,
        columns: &[SideColumn],
        sides: &[Relation; 2],
        pairs: &Pairs,
        mut steps: Vec<Step>,
    ) -> Result<Relation> {
        let mut gathered = Vec::new();
        for (side, relation) in sides.iter().enumerate() {
            let side_columns = relation
                .with_columns(columns.iter().filter(|(of, _)| *of == side).map(|&(_, column)| column));
            gathered.push(
                match &pairs.rows[side] {
                    Some(rows) => side_columns.gathered(self.device, (rows, pairs.count), &mut steps)?,
                    None => side_columns.columns,
                }
                .into_iter(),
            );
        }
        self.device.defer(steps)?;
        Ok(Relation::new(
            pairs.count,
            columns.iter().filter_map(|&(side, _)| gathered[side].next()).collect(),
        ))
    }

    /// The pairs that pass the join's further conditions.
    fn passing(&mut self, residual: &Residual, sides: &[Relation; 2], pairs: Pairs) -> Result<Pairs> {
        let mut relation = self.gather(&residual.columns, sides, &pairs, Vec::new())?;
        relation.columns.extend(pairs.rows.into_iter().flatten());
        let variables = self.joiner.nodes(&residual.variables).to_vec();
        let passing = match self.bind_relation(relation, &variables, residual.step)? {
            Some(bound) => self.project(vec![bound])?,
            None => Relation::new(0, vec![Column::constant(Coding::counting(1, false)); 2]),
        };
        Ok(Pairs { count: passing.rows, rows: [0, 1].map(|side| Some(passing.columns[side].clone())) })
    }
}
