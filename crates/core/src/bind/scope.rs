//! Finds the *scope* of a query: the segments and rows that may pass, judged without any costly evaluation by
//! PostgreSQL. Look-ups then need to be evaluated only for the keys within it.
//!
//! The conditions on a look-up's own column narrow those keys down. Other conditions may too, as one on a date does for
//! a timestamp, but only the rows can tell. So where a look-up has many steps, the device first finds the least and the
//! greatest key among the rows that may pass.

use super::binder::{Binder, ScopedSegment};
use super::compile::Program;
use super::formula::Formula;
use super::segment::{Located, Segment};
use crate::Result;
use crate::group_table::{Cell, GroupTable};
use crate::plan::Condition;
use crate::program::Op;

impl<'a> Binder<'a> {
    /// Finds the segments that it will bind, and the rows of each that may pass. Gives false if there is no need.
    pub fn find_scope(
        &mut self,
        condition: &Condition,
        segments: impl Iterator<Item = impl Segment + 'a>,
    ) -> Result<bool> {
        if self.host.number_lookups().is_empty() && self.prepared.uses.is_empty() {
            return Ok(false);
        }
        self.scope.clear();
        self.is_finding_scope = true;
        for (position, segment) in segments.enumerate() {
            let filter = self.filter(condition, &segment)?;
            if !filter.rejects_all() {
                self.scope.push(ScopedSegment {
                    segment: Box::new(segment),
                    position,
                    possible: filter.possible,
                });
            }
        }
        self.is_finding_scope = false;
        Ok(true)
    }

    /// Whether some row of the segment at this position may pass.
    pub fn is_in_scope(&self, position: usize) -> bool {
        self.scope.binary_search_by_key(&position, |scoped| scoped.position).is_ok()
    }

    /// The columns whose keys are worth narrowing down. `launch_steps` says how many steps take as long to find
    /// as a launch over so many rows.
    pub fn wide_columns(&mut self, launch_steps: impl Fn(u64) -> u64) -> Result<Vec<usize>> {
        let (mut columns, limit) = (Vec::new(), launch_steps(self.rows_in_scope()));
        for lookup in self.host.number_lookups() {
            let located = |scoped: &ScopedSegment| scoped.segment.header().columns[lookup.column].scale();
            let has_one_scale = self.scope.windows(2).all(|pair| located(&pair[0]) == located(&pair[1]));
            let has_others = self.scope.iter().any(|ScopedSegment { segment, possible, .. }| {
                let chunk = Located::new(&**segment, lookup.column).chunk();
                possible
                    .conjuncts()
                    .iter()
                    .any(|part| !matches!(part, Formula::Codes(codes) if codes.chunk == chunk))
            });
            if has_one_scale
                && has_others
                && !columns.contains(&lookup.column)
                && !self.has_few_steps(lookup, limit)?
            {
                columns.push(lookup.column);
            }
        }
        Ok(columns)
    }

    pub(super) fn rows_in_scope(&self) -> u64 {
        self.scope.iter().map(|scoped| u64::from(scoped.segment.header().rows)).sum()
    }

    /// The programs that find a column's least and greatest key, each with its segment's position, and their table.
    pub fn extremes(&mut self, column: usize) -> Result<(Vec<(usize, Program)>, GroupTable)> {
        let mut programs = Vec::new();
        for ScopedSegment { segment, position, possible } in &self.scope {
            let located = Located::new(&**segment, column);
            let rows = possible.clone().and(located.with_keys(&[(i64::MIN.into(), i64::MAX.into())]));
            let mut writer = Program::filtered(&rows, &Formula::Constant(false), &mut self.tables)?;
            writer.sink(Op::Max, &located.key().times(-1).plus(i64::MAX), 0)?;
            writer.sink(Op::Max, &located.key().plus(i64::MIN), 1)?;
            programs.push((*position, writer.finish()));
        }
        Ok((programs, GroupTable::direct(1, vec![Cell::Max; 2])))
    }

    /// Narrows the scope down to the keys that the programs of [`Self::extremes`] have left in `cells`.
    pub fn narrow(&mut self, column: usize, cells: &[u64]) {
        let keys = [((!cells[0] as i64 ^ i64::MIN).into(), (cells[1] as i64 ^ i64::MIN).into())];
        for ScopedSegment { segment, possible, .. } in &mut self.scope {
            let located = Located::new(&**segment, column);
            let keyless = located.is_null().or(located.is_unknown());
            *possible = possible.clone().and(located.with_keys(&keys).or(keyless));
        }
    }
}
