//! The *sealer*, a background worker that seals and merges for the inserters of one index, and then ends.

use std::cell::Cell;
use std::io;
use std::time::{Duration, Instant, SystemTime};

use opencl_ext_core::Result;
use opencl_ext_core::format::merge::Effort;
use opencl_ext_core::format::page::PAYLOAD;
use pgrx::pg_sys::{self, Datum, Oid};

use super::maintain::Maintainer;
use super::method::estimator;
use super::relation::Index;
use super::tail::SEAL_PAGES;
use crate::pg::background::Background;
use crate::pg::database_worker::{self, is_database_claimed};
use crate::pg::entry::enter;
use crate::pg::executor::privileges::as_owner;
use crate::pg::report::notice;
use crate::pg::storage::relation::{OpenRelation, Relation, database, table_of_index};
use crate::runtime_dir::{self, Lag};
use crate::settings;

/// With a tail of so many pages, the sealers have evidently failed or fallen behind.
const OVERDUE_PAGES: u64 = 8 * SEAL_PAGES;
/// The time that a sealer is given to start and take the maintenance lock.
const START: Duration = Duration::from_millis(100);

thread_local! {
    static LAST_STARTED: Cell<Option<(Oid, Instant)>> = const { Cell::new(None) };
}

fn seal_and_merge(maintainer: &Maintainer) -> Result<()> {
    maintainer.seal().and_then(|()| maintainer.merge(Effort::Insert))
}

impl Index<'_> {
    /// Sees to it that a tail of so many pages is sealed, if it is due.
    pub(super) fn seal_if_due(&self, pages: u64) -> Result<()> {
        if pages < SEAL_PAGES || (pages < OVERDUE_PAGES && self.delegate()) {
            return Ok(());
        }
        self.try_maintain(seal_and_merge)
    }

    /// False if no other process is going to seal.
    fn delegate(&self) -> bool {
        let (relation, oid) = (self.relation(), self.relation().oid());
        if !settings::SEAL_IN_BACKGROUND.get() || relation.is_temporary() || relation.has_new_file() {
            return false;
        }
        let is_starting =
            LAST_STARTED.get().is_some_and(|(index, time)| index == oid && time.elapsed() < START);
        if is_starting || relation.with_page_lock(false, || ()).is_none() {
            return true;
        }
        let argument = u64::from(database().to_u32()) << 32 | u64::from(oid.to_u32());
        let has_started = matches!(runtime_dir::helper_slot(), Ok(Some(_)))
            && Background::start(c"opencl sealer", c"opencl_sealer", argument).is_some();
        LAST_STARTED.set(has_started.then(|| (oid, Instant::now())));
        has_started
    }
}

/// # Safety
/// Only the postmaster's new background worker calls it.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn opencl_sealer(argument: Datum) {
    let (database, index) = (Oid::from((argument.value() >> 32) as u32), Oid::from(argument.value() as u32));
    let work = || {
        if let Err(error) = serve(database, index) {
            notice(format!("the opencl sealer could not start: {error}")).log();
        }
    };
    // SAFETY: the caller's promise.
    unsafe { enter(work) }
}

fn serve(database: Oid, index: Oid) -> io::Result<()> {
    let Some((_lock, slot)) = runtime_dir::helper_slot()? else { return Ok(()) };
    database_worker::connect(database);
    database_worker::leave_when_claimed();
    let (mut _announcement, since) = (None, SystemTime::now());
    let mut announce = |pages: u64| {
        _announcement = None;
        // On a full disk the work goes on unannounced.
        _announcement = runtime_dir::announce(&slot, Some(Lag { bytes: pages * PAYLOAD as u64, since })).ok();
    };
    // Each step has its own transaction, so that a command that needs the table waits for one step at most.
    while !is_database_claimed() && database_worker::transaction(|| step(index, &mut announce)).is_some() {}
    Ok(())
}

/// `None` if there was nothing to do, or if the index could not be had without waiting.
fn step(oid: Oid, announce: &mut impl FnMut(u64)) -> Option<()> {
    let table = OpenRelation::open_if_free(table_of_index(oid)?, pg_sys::RowExclusiveLock)?;
    let outcome = OpenRelation::open_if_free(oid, pg_sys::RowExclusiveLock).and_then(|index| {
        let is_ours =
            index.get().estimator() == estimator() && index.get().indexed_table() == table.get().oid();
        // Loading an index's expressions may call the owner's functions.
        let outcome = is_ours.then(|| as_owner(table.get(), || seal(index.get(), announce)));
        index.close();
        outcome?
    });
    table.close();
    outcome
}

fn seal(relation: Relation, announce: &mut impl FnMut(u64)) -> Option<()> {
    let index = database_worker::with_snapshot(|_| Index::new(relation));
    let mut has_worked = false;
    index.or_raise(index.try_maintain(|maintainer| {
        let pages = index.store.tail_blocks(&index.store.meta()?)?.len() as u64;
        has_worked = pages >= SEAL_PAGES / 2;
        if has_worked {
            announce(pages);
            seal_and_merge(maintainer)?;
        }
        Ok(())
    }));
    has_worked.then_some(())
}
