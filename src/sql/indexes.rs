//! The functions that load, compact and check an index.

use opencl_ext_core::bind::Tables;
use opencl_ext_core::format::merge::Effort;
use pgrx::PgSqlErrorCode as Code;
use pgrx::pg_sys::{self, Datum};

use super::index_argument::{IndexArgument, Right};
use crate::device::{Counters, IndexColumns, Loaded, with_device};
use crate::error::Error;
use crate::pg::Nullable;
use crate::pg::executor::privileges;
use crate::pg::fmgr::call::{Call, Sql};
use crate::pg::report::Report;
use crate::pg::storage::relation::{in_read_only_transaction, in_recovery};
use crate::pg::storage::snapshot::Snapshot;

pub fn prewarm(call: Call) -> Nullable {
    let mut loaded = Loaded::default();
    IndexArgument::new(call, Right::Read, pg_sys::AccessShareLock).for_each(|index, _| {
        loaded = index.or_raise(with_device(None, &mut Counters::default(), |device| {
            device.turn_to(index);
            let all = IndexColumns::all(index.relation().oid());
            index.read(|view, _| device.load(&all.chunks(index, view), &Tables::default(), loaded).map(Some))
        }));
    });
    loaded.bytes.sql()
}

pub fn compact(call: Call) -> Nullable {
    if in_read_only_transaction() {
        let when = if in_recovery() { "during recovery" } else { "in a read-only transaction" };
        Report::new(Code::ERRCODE_READ_ONLY_SQL_TRANSACTION, format!("cannot compact an index {when}"))
            .raise();
    }
    IndexArgument::new(call, Right::Own, pg_sys::RowExclusiveLock).for_each(|index, _| {
        index.or_raise(
            index
                .maintain(|maintainer| maintainer.seal().and_then(|()| maintainer.merge(Effort::Full)))
                .and_then(|()| index.shrink()),
        );
    });
    Some(Datum::null())
}

pub fn check(call: Call) -> Nullable {
    IndexArgument::new(call, Right::Own, pg_sys::AccessShareLock).for_each(|index, table| {
        if Snapshot::active().predates(index.relation()) {
            Error::IndexTooNew.report(&index.relation().name()).raise();
        }
        // The index's expressions are the owner's code.
        index.or_raise(privileges::as_owner(table, || index.check(table)));
    });
    Some(Datum::null())
}
