//! Evaluates a look-up that reads only a string's leading fields, once for each run of entries that share them.

use super::binder::Binder;
use super::host::Delimited;
use super::known::Runs;
use super::lookup::TOO_MANY;
use super::segment::{Segment, link_of};
use crate::Result;
use crate::format::dictionary::Dictionary;
use crate::plan::{Lookup, Use};
use crate::strings::Link;
use crate::value::Value;

/// PostgreSQL evaluates so many entries in less time than it takes to find and fetch their runs.
const FEW_ENTRIES: u64 = 1 << 13;
/// Where the planner has counted on few runs, PostgreSQL's own plan is quicker if they need more evaluations than this, and more
/// than one for every `ROWS_PER_EVALUATION` rows. It is also the most runs in one segment.
const MANY_ENTRIES: usize = 1 << 17;
const ROWS_PER_EVALUATION: u64 = 32;
/// The most runs in all segments and look-ups, where neighbours with the same image count as one.
const MAX_RUNS: usize = 1 << 22;

/// A dictionary whose runs are wanted, if there are at most `most`.
pub struct WantedRuns {
    lookup: Lookup,
    pub delimited: Delimited,
    position: usize,
    pub link: Link,
    pub most: u32,
}

impl Binder<'_> {
    /// The dictionaries of which so many entries matter that runs may spare most evaluations.
    pub fn wanted_runs(&self) -> Vec<WantedRuns> {
        let mut wanted = Vec::new();
        for &(column, purpose) in &self.prepared.uses {
            let Use::Lookup(lookup) = purpose else { continue };
            let Some(delimited) = self.host.delimited(lookup.number) else { continue };
            let needed = |segment: &dyn Segment| self.prepared.count(column, segment, None);
            if self.scope.iter().map(|scoped| needed(&*scoped.segment)).sum::<u64>() <= FEW_ENTRIES {
                continue;
            }
            wanted.extend(self.scope.iter().filter_map(|scoped| {
                let most = (needed(&*scoped.segment) as usize / 2).min(MANY_ENTRIES) as u32;
                let link = link_of(&*scoped.segment, column).filter(|_| most > 0)?;
                Some(WantedRuns { lookup, delimited, position: scoped.position, link, most })
            }));
        }
        wanted
    }

    /// Evaluates the runs that start at these keys with these strings, and appends them to `runs`.
    pub fn evaluate_runs(
        &mut self,
        wanted: &WantedRuns,
        (keys, strings): (&[u32], &Dictionary),
        runs: &mut Runs,
    ) -> Result<()> {
        let (&WantedRuns { lookup, delimited, .. }, before) = (wanted, self.evaluations);
        for (&key, string) in keys.iter().zip(strings.entries()) {
            let fields = delimited.fields.of(string);
            let image = self.entry_image(lookup, fields)?;
            let result = self.known(lookup).images.value(image as usize);
            let is_echo = delimited.may_echo && result == Some(Value::Bytes(fields));
            let image = (!is_echo).then_some(image);
            runs.extend(runs.last().is_none_or(|&(_, last)| last != image).then_some((key, image)));
        }
        self.charge_runs(delimited, self.evaluations - before)
    }

    /// Takes in all the runs of a dictionary. Without them, each of its entries that matter is going to be evaluated.
    pub fn add_runs(&mut self, wanted: &WantedRuns, runs: Option<Runs>) -> Result<()> {
        let segment = &*self.prepared.segments[wanted.position];
        let Some(runs) = runs else {
            return self
                .charge_runs(wanted.delimited, self.prepared.count(wanted.lookup.column, segment, None));
        };
        let header = std::ptr::from_ref(segment.header());
        self.runs_kept += runs.len();
        self.known(wanted.lookup).runs.insert(header, runs);
        if self.runs_kept > MAX_RUNS { Err(TOO_MANY) } else { Ok(()) }
    }

    fn charge_runs(&mut self, delimited: Delimited, evaluations: u64) -> Result<()> {
        self.run_evaluations += if delimited.needs_runs { evaluations } else { 0 };
        let most = (MANY_ENTRIES as u64).max(self.rows_in_scope() / ROWS_PER_EVALUATION);
        if self.run_evaluations > most { Err(TOO_MANY) } else { Ok(()) }
    }

    /// The keys at which the look-up's image changes, each with that image.
    pub(super) fn delimited_steps(
        &mut self,
        (lookup, delimited): (Lookup, Delimited),
        segment: &dyn Segment,
    ) -> Result<Vec<(i64, u32)>> {
        let Some(runs) = self.known(lookup).runs.remove(&std::ptr::from_ref(segment.header())) else {
            return self.entry_images(lookup, segment, &self.prepared.needed(lookup.column, segment, None));
        };
        let mut steps: Vec<_> = runs.iter().filter_map(|&(key, image)| Some((key.into(), image?))).collect();
        if steps.len() < runs.len() {
            let (mut keys, before) = (self.prepared.needed(lookup.column, segment, None), self.evaluations);
            let run_of = |key: u32| runs[..runs.partition_point(|&(start, _)| start <= key)].last();
            keys.retain(|&key| run_of(key).is_none_or(|(_, image)| image.is_none()));
            if delimited.needs_runs && keys.len() > MANY_ENTRIES {
                return Err(TOO_MANY);
            }
            steps.extend(self.entry_images(lookup, segment, &keys)?);
            steps.sort_unstable();
            self.charge_runs(delimited, self.evaluations - before)?;
        }
        Ok(steps)
    }
}
