//! `cl_stat_queries` and `cl_stat_reset`.

use pgrx::pg_sys::{Datum, Oid};

use crate::pg::Nullable;
use crate::pg::executor::privileges::may_watch;
use crate::pg::fmgr::call::{Call, Sql};
use crate::stats;

pub fn queries(call: Call) -> Nullable {
    let rows = call.rows();
    for (key, totals, note) in stats::entries() {
        let note = Some(note).filter(|_| may_watch(Some(key.role.into())));
        let reason = note.as_ref().map(|note| note.explanation.reason.as_str());
        // SAFETY: the values have the types that `install.sql` declares.
        unsafe {
            rows.push(&[
                Oid::from(key.role).sql(),
                Oid::from(key.database).sql(),
                note.as_ref().map(|_| key.query as i64).sql(),
                note.as_ref().map_or("<insufficient privilege>", |note| &note.query).sql(),
                totals.device_calls.sql(),
                totals.declined_calls.sql(),
                totals.fallback_calls.sql(),
                reason.filter(|reason| !reason.is_empty()).sql(),
                (totals.kernel_nanoseconds as f64 / 1e6).sql(),
                totals.heap_fetches.sql(),
            ])
        };
    }
    None
}

pub fn reset(_call: Call) -> Nullable {
    stats::reset();
    Some(Datum::null())
}
