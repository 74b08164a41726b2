//! A query's fallback, and how long it is therefore worth waiting for a cold device.

use std::cell::Cell;
use std::time::Duration;

use opencl_ext_core::protocol::{Chunk, Form};
use opencl_ext_core::strings::Link;
use pgrx::pg_sys;

use super::columns::IndexColumns;
use super::crowd;
use super::recent::Recent;
use crate::client::{self, WaitLimit};
use crate::error::Result;
use crate::index::Index;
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
/// A query may spend this part of PostgreSQL's time on making later ones quick.
const PARTS: u32 = 10;

/// A query's fallback, as far as the decision to wait depends on it.
pub struct Alternative<'a> {
    /// How much longer the fallback takes than a device that is ready.
    pub penalty: Duration,
    pub columns: &'a dyn Fn() -> Vec<IndexColumns>,
    /// Kept once it is known, since it takes a pass over the segments.
    loading_time: Cell<Option<Duration>>,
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

pub(super) fn upload_time(chunk: &Chunk) -> Duration {
    nanoseconds(f64::from(chunk.len) * if chunk.form == Form::Entries { ENTRIES_TIME } else { CODES_TIME })
}

pub(super) fn numbering_time(link: &Link, searched: usize) -> Duration {
    let searches = f64::from(link.column.entries()) * searched as f64;
    nanoseconds((f64::from(link.rows) * ROW_TIME + searches * SEARCH_TIME) / client::profile().speed)
}

/// Runs `work` on an index that the running query has locked.
pub(super) fn with_sealed<T>(columns: &IndexColumns, work: impl FnOnce(&Index, &View) -> T) -> Result<T> {
    Relation::with(columns.index.into(), pg_sys::NoLock, |relation| {
        let index = Index::new(relation);
        Ok(work(&index, &index.sealed_view()?))
    })
}

impl<'a> Alternative<'a> {
    pub fn new(penalty: Duration, columns: &'a dyn Fn() -> Vec<IndexColumns>) -> Self {
        Self { penalty, columns, loading_time: Cell::new(None) }
    }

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

    /// How long all its columns take to become resident in an empty context.
    fn loading_time(&self) -> Result<Duration> {
        if let Some(known) = self.loading_time.get() {
            return Ok(known);
        }
        let time = |columns: &IndexColumns| {
            with_sealed(columns, |index, view| -> Duration {
                let (chunks, chains) = (columns.chunks(index, view), columns.chains(index, view));
                let numbers = chains
                    .iter()
                    .flat_map(|links| links.iter().zip(1..).map(|(link, at)| numbering_time(link, at)));
                chunks.iter().map(|(chunk, _)| upload_time(chunk)).chain(numbers).sum()
            })
        };
        let total = (self.columns)().iter().map(time).sum::<Result<_>>()?;
        self.loading_time.set(Some(total));
        Ok(total)
    }

    /// How much of its `wait_limit` the query may spend on a new context, which starts empty.
    pub(super) fn wait_limit_for_context(&self, wait_limit: WaitLimit) -> Result<WaitLimit> {
        match wait_limit {
            WaitLimit::Limited(most) if most >= client::profile().opening / 4 => {
                Ok(WaitLimit::Limited(most.saturating_sub(self.loading_time()?)))
            }
            _ => Ok(wait_limit),
        }
    }

    /// Whether the query must wait for a new context after all, because too many others are falling back.
    pub(super) fn is_one_too_many(&self) -> Result<bool> {
        let opening = client::profile().opening;
        // Only a statement's first claim depends on the wait.
        let loading =
            if crowd::begins_to_count(self.penalty, opening) { self.loading_time()? } else { Duration::ZERO };
        Ok(!crowd::may_fall_back(self.penalty, opening + loading))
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
