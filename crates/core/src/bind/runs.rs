//! Evaluates a look-up that reads only a string's leading fields, once for each run of entries that share them.

use super::binder::Binder;
use super::host::Delimited;
use super::known::Runs;
use super::lookup::TOO_MANY;
use super::segment::{Segment, link_of};
use crate::Result;
use crate::plan::{Lookup, Use};
use crate::strings::{LeadingFields, Link};
use crate::value::Value;

/// PostgreSQL evaluates so many entries in less time than it takes to find and fetch their runs.
const FEW_ENTRIES: u64 = 1 << 13;
/// The planner has counted on few runs. PostgreSQL's own plan is quicker if one segment needs more evaluations than this, or
/// if all together need more, and more than one for every `ROWS_PER_EVALUATION` rows.
const MANY_ENTRIES: usize = 1 << 17;
const ROWS_PER_EVALUATION: u64 = 32;

/// A dictionary whose runs are wanted, if there are at most `most`.
pub struct WantedRuns {
    lookup: Lookup,
    position: usize,
    pub link: Link,
    pub fields: LeadingFields,
    pub most: u32,
}

impl Binder<'_> {
    /// The dictionaries of which so many entries matter that runs may spare most evaluations.
    pub fn wanted_runs(&self) -> Vec<WantedRuns> {
        let mut wanted = Vec::new();
        for &(column, purpose) in &self.prepared.uses {
            let Use::Lookup(lookup) = purpose else { continue };
            let Some(Delimited { fields, .. }) = self.host.delimited(lookup.number) else { continue };
            let needed = |segment: &dyn Segment| self.prepared.count(column, segment, None);
            if self.scope.iter().map(|scoped| needed(&*scoped.segment)).sum::<u64>() <= FEW_ENTRIES {
                continue;
            }
            wanted.extend(self.scope.iter().filter_map(|scoped| {
                let most = (needed(&*scoped.segment) as usize / 2).min(MANY_ENTRIES) as u32;
                let link = link_of(&*scoped.segment, column).filter(|_| most > 0)?;
                Some(WantedRuns { lookup, position: scoped.position, link, fields, most })
            }));
        }
        wanted
    }

    pub fn add_runs(&mut self, wanted: &WantedRuns, runs: Runs) {
        let header = std::ptr::from_ref(self.prepared.segments[wanted.position].header());
        self.known(wanted.lookup).runs.insert(header, runs);
    }

    /// The keys at which the look-up's image changes, each with that image.
    pub(super) fn delimited_steps(
        &mut self,
        (lookup, Delimited { fields, may_echo }): (Lookup, Delimited),
        segment: &dyn Segment,
    ) -> Result<Vec<(i64, u32)>> {
        let (mut steps, mut echoed) = (Vec::new(), Vec::new());
        let runs = self.known(lookup).runs.remove(&std::ptr::from_ref(segment.header()));
        let entries = segment.header().columns[lookup.column].entries();
        match &runs {
            None => echoed.push(0..entries),
            Some((keys, strings)) => {
                let ends = keys.iter().skip(1).copied().chain([entries]);
                for ((&key, end), string) in keys.iter().zip(ends).zip(strings.entries()) {
                    let image = self.entry_image(lookup, fields.of(string))?;
                    let result = self.known(lookup).images.value(image as usize);
                    if may_echo && result == Some(Value::Bytes(fields.of(string))) {
                        echoed.push(key..end);
                    } else {
                        steps.push((key.into(), image));
                    }
                }
            }
        }
        if !echoed.is_empty() {
            let mut keys = self.prepared.needed(lookup.column, segment, None);
            let range_of = |key: &u32| echoed.get(echoed.partition_point(|range| range.end <= *key));
            keys.retain(|key| range_of(key).is_some_and(|range| range.contains(key)));
            if keys.len() > MANY_ENTRIES {
                return Err(TOO_MANY);
            }
            steps.extend(self.entry_images(lookup, segment, &keys)?);
            steps.sort_unstable();
        }
        let most = (MANY_ENTRIES as u64).max(self.rows_in_scope() / ROWS_PER_EVALUATION);
        if self.evaluations > most { Err(TOO_MANY) } else { Ok(steps) }
    }
}
