//! Decides whether a query waits for the context and for its columns, or leaves them to a [`loader`] and falls back.

use std::time::Duration;

use opencl_ext_core::bind::Tables;
use opencl_ext_core::protocol::{Chunk, Form, Reply, Request};
use opencl_ext_core::strings::{Link, Origin};
use pgrx::pg_sys;

use super::Device;
use super::columns::IndexColumns;
use super::loader::{self, Numbering};
use super::recent::Recent;
use super::strings::{link_of, searched_for};
use crate::client::{self, WaitLimit};
use crate::error::{Error, Result};
use crate::index::Index;
use crate::index::segment::Source;
use crate::index::view::View;
use crate::pg::statement;
use crate::pg::storage::relation::Relation;
use crate::settings;

/// The nanoseconds for each byte of codes, which the backend reads, checks and copies, and of a dictionary, which it unpacks too.
const CODES_TIME: f64 = 1.0;
const ENTRIES_TIME: f64 = 2.0;
/// The nanoseconds in which two cores number a row, and look for an entry in one other dictionary.
const ROW_TIME: f64 = 5.0;
const SEARCH_TIME: f64 = 40.0;
/// A wait this short is not worth a question to the worker.
const SHORT_WAIT: Duration = Duration::from_millis(1);
/// A query may spend this part of PostgreSQL's time on making later ones quick.
const PARTS: u32 = 10;

/// A query's fallback, as far as the decision to wait depends on it.
pub struct Alternative<'a> {
    /// How much longer the fallback takes than a device that is ready.
    pub penalty: Duration,
    pub columns: &'a dyn Fn() -> Vec<IndexColumns>,
}

/// The time that fallbacks have cost so far because some columns were cold, which a later query may spend on waiting.
/// It adds up because a loader may never come: it cannot read a temporary table, and may get no process.
#[derive(Clone, Copy, Default)]
struct WaitBudget {
    time: Duration,
    /// The statement that has last added to it, or spent it.
    statement: pg_sys::TimestampTz,
    is_spent: bool,
}

thread_local! {
    static WAIT_BUDGETS: Recent<WaitBudget> = Recent::new();
}

fn nanoseconds(count: f64) -> Duration {
    Duration::from_nanos(count as u64)
}

fn upload_time(chunk: &Chunk) -> Duration {
    nanoseconds(f64::from(chunk.len) * if chunk.form == Form::Entries { ENTRIES_TIME } else { CODES_TIME })
}

fn numbering_time(link: &Link, searched: usize) -> Duration {
    let searches = f64::from(link.column.entries()) * searched as f64;
    nanoseconds((f64::from(link.rows) * ROW_TIME + searches * SEARCH_TIME) / client::profile().speed)
}

/// Runs `work` on an index that the running query has locked.
fn with_sealed<T>(columns: &IndexColumns, work: impl FnOnce(&Index, &View) -> T) -> Result<T> {
    Relation::with(columns.index.into(), pg_sys::NoLock, |relation| {
        let index = Index::new(relation);
        Ok(work(&index, &index.sealed_view()?))
    })
}

impl Alternative<'_> {
    fn wait_budget(&self) -> WaitBudget {
        let wait_budget = WAIT_BUDGETS.with(|all| all.get(self.columns));
        wait_budget
            .filter(|wait_budget| !wait_budget.is_spent || wait_budget.statement == statement())
            .unwrap_or_default()
    }

    /// How long the query may wait in all.
    pub(super) fn wait_limit(&self) -> WaitLimit {
        match settings::allows_sequential_scans() {
            true => WaitLimit::Limited(self.penalty.saturating_add(self.wait_budget().time)),
            false => WaitLimit::Unlimited,
        }
    }

    /// How much of that it may wait for a new context, which starts empty.
    pub(super) fn wait_limit_for_context(&self, wait_limit: WaitLimit) -> Result<WaitLimit> {
        let WaitLimit::Limited(mut left) = wait_limit else { return Ok(wait_limit) };
        if left < client::profile().opening / 4 {
            return Ok(wait_limit);
        }
        for columns in (self.columns)() {
            left = left.saturating_sub(with_sealed(&columns, |index, view| {
                let (chunks, chains) = (columns.chunks(index, view), columns.chains(index, view));
                let numbers = chains
                    .iter()
                    .flat_map(|links| links.iter().zip(1..).map(|(link, at)| numbering_time(link, at)));
                chunks.iter().map(|(chunk, _)| upload_time(chunk)).chain(numbers).sum()
            })?);
        }
        Ok(WaitLimit::Limited(left))
    }

    /// The budget lasts until the end of the statement, whose other nodes may need it too.
    pub(super) fn note_wait(&self) {
        let wait_budget = WaitBudget { statement: statement(), is_spent: true, ..self.wait_budget() };
        (!wait_budget.time.is_zero())
            .then(|| WAIT_BUDGETS.with(|all| all.put(&(self.columns)(), wait_budget)));
    }

    /// A node that is scanned again and again has no loader yet, so there the whole penalty counts.
    pub(super) fn note_fallback(&self) {
        let earlier = self.wait_budget();
        let parts = if earlier.statement == statement() { 1 } else { PARTS };
        let time = earlier.time.saturating_add(self.penalty / parts);
        WAIT_BUDGETS.with(|all| {
            all.put(&(self.columns)(), WaitBudget { time, statement: statement(), is_spent: false })
        });
    }
}

/// How long a chunk takes to become resident, if a loader could do it instead. Any other is needed only by the query at hand.
fn loading_time(chunk: Chunk, source: Option<Source>, tables: &Tables) -> Duration {
    match (chunk.form, source) {
        _ if chunk.private || source.is_some_and(|source| source.segment.origin() != Origin::Sealed) => {
            Duration::ZERO
        }
        (Form::Stored | Form::Entries, _) => upload_time(&chunk),
        (Form::Hidden(_), _) | (_, None) => Duration::ZERO,
        (_, Some(source)) => {
            let link = link_of(source, chunk.start);
            numbering_time(&link, searched_for(chunk, &link, tables).map_or(0, |(_, count)| count))
        }
    }
}

impl Device<'_> {
    /// Gives [`Error::Cold`] unless the query may wait for its columns. A request for the chunks `all` has found some `missing`.
    /// `sources` has the segment of each chunk, or is empty.
    pub(super) fn decide_to_wait(
        &mut self,
        missing: &[u32],
        all: &[Chunk],
        sources: &[Source],
        tables: &Tables,
    ) -> Result<()> {
        let Some((alternative, WaitLimit::Limited(wait_limit))) = self.alternative else { return Ok(()) };
        let time = |at: usize| {
            all.get(at).map_or(Duration::ZERO, |&chunk| loading_time(chunk, sources.get(at).copied(), tables))
        };
        let is_stored = |&at: &u32| {
            all.get(at as usize).is_none_or(|chunk| matches!(chunk.form, Form::Stored | Form::Entries))
        };
        if (self.awaits_columns && missing.iter().all(is_stored))
            || missing.iter().map(|&at| time(at as usize)).sum::<Duration>() <= SHORT_WAIT
        {
            return Ok(());
        }
        self.decide(alternative, wait_limit, (all, sources), tables)
    }

    /// Like [`Self::decide_to_wait`], but before the query has made any request.
    pub fn decide_early(&mut self) -> Result<()> {
        match self.alternative {
            Some((alternative, WaitLimit::Limited(wait_limit)))
                if (alternative.columns)().iter().any(|read| !self.context.has_used(read.index.into())) =>
            {
                self.decide(alternative, wait_limit, (&[], &[]), &Tables::default())
            }
            _ => Ok(()),
        }
    }

    fn decide(
        &mut self,
        alternative: &Alternative,
        wait_limit: Duration,
        (all, sources): (&[Chunk], &[Source]),
        tables: &Tables,
    ) -> Result<()> {
        // The later launches count too, unless they cannot all be resident.
        let (mut columns, mut chunks) = ((alternative.columns)(), all.to_vec());
        let (mut known, mut bytes) = (all.iter().copied().collect::<foldhash::HashSet<_>>(), 0);
        for columns in &columns {
            with_sealed(columns, |index, view| {
                for (chunk, _) in columns.chunks(index, view) {
                    bytes += u64::from(chunk.len);
                    chunks.extend(known.insert(chunk).then_some(chunk));
                }
            })?;
        }
        if bytes > self.resident_budget() {
            columns.clear();
            chunks.truncate(all.len());
        }
        let absent = self.absent(&chunks)?;
        let wait: Duration =
            absent.iter().map(|&at| loading_time(chunks[at], sources.get(at).copied(), tables)).sum();
        if wait <= wait_limit {
            self.awaits_columns = true;
            return Ok(());
        }
        // The worker has promised the missing chunks to this query.
        self.context.call(&Request::Reserve { chunks: Vec::new(), budget: self.budget() })?;
        let derived = absent.iter().filter_map(|&at| Some((*all.get(at)?, *sources.get(at)?)));
        loader::want(columns, Numbering::of(derived, tables), alternative.penalty);
        Err(Error::Cold)
    }

    /// The positions of the chunks that are not resident.
    fn absent(&mut self, chunks: &[Chunk]) -> Result<Vec<usize>> {
        let mut absent = Vec::new();
        for (number, batch) in chunks.chunks(super::launch::MAX_BATCH_CHUNKS).enumerate() {
            let Reply::Missing(positions) = self.context.call(&Request::Absent { chunks: batch.into() })?
            else {
                return Err(client::unexpected());
            };
            let positions = positions.into_iter().map(|at| at as usize).filter(|&at| at < batch.len());
            absent.extend(positions.map(|at| number * super::launch::MAX_BATCH_CHUNKS + at));
        }
        Ok(absent)
    }
}
