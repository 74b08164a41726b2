//! The functions that take an index.

use opencl_ext_core::format::merge::Effort;
use opencl_ext_core::value::Class;
use pgrx::PgSqlErrorCode as Code;
use pgrx::pg_sys::{self, Datum, Oid};

use crate::device::residence::held;
use crate::device::{Counters, large_dictionary, with_device};
use crate::error::Error;
use crate::index::segment::Source;
use crate::index::view::View;
use crate::index::{self, Index};
use crate::pg::Nullable;
use crate::pg::executor::privileges;
use crate::pg::fmgr::call::{Call, Sql};
use crate::pg::report::Report;
use crate::pg::storage::relation::{
    Relation, in_read_only_transaction, in_recovery, relation_name, table_of_index,
};
use crate::pg::storage::snapshot::Snapshot;

#[derive(Clone, Copy, PartialEq)]
enum Right {
    /// The right to read all rows of the table.
    Read,
    Own,
}

/// Runs `work` on the index that is the first argument, and its table, both under `lock`.
fn with_index<T>(call: Call, right: Right, lock: u32, work: impl FnOnce(&Index, Relation) -> T) -> T {
    let oid = Oid::from(call.argument(0).map_or(0, |oid| oid.value() as u32));
    let refuse = |code, problem: &str| -> ! {
        Report::new(code, format!("\"{}\" {problem}", relation_name(oid))).raise()
    };
    let Some(table) = table_of_index(oid) else {
        // This raises PostgreSQL's own error if the relation does not exist.
        Relation::with(oid, pg_sys::AccessShareLock, |_| ());
        refuse(Code::ERRCODE_WRONG_OBJECT_TYPE, "is not an opencl index")
    };
    // Privileges are checked before locking, so that nobody can queue for a lock on a table that they may not
    // use.
    match right {
        Right::Own => privileges::require_owner(table),
        Right::Read => privileges::require_all_rows(table),
    }
    Relation::with(table, lock, |table| {
        Relation::with(oid, lock, |relation| {
            if relation.kind() == pg_sys::RELKIND_PARTITIONED_INDEX {
                refuse(
                    Code::ERRCODE_WRONG_OBJECT_TYPE,
                    "is a partitioned index; name the index of a partition",
                );
            }
            if relation.estimator() != index::estimator() || relation.indexed_table() != table.oid() {
                refuse(Code::ERRCODE_WRONG_OBJECT_TYPE, "is not an opencl index");
            }
            if relation.is_out_of_reach() {
                refuse(
                    Code::ERRCODE_FEATURE_NOT_SUPPORTED,
                    "is another session's, or is unlogged and on a standby",
                );
            }
            if !relation.is_valid_index() {
                refuse(Code::ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE, "is not valid");
            }
            work(&Index::new(relation), table)
        })
    })
}

pub fn prewarm(call: Call) -> Nullable {
    let bytes = with_index(call, Right::Read, pg_sys::AccessShareLock, |index, _| {
        index.or_raise(with_device(false, &mut Counters::default(), |device| {
            device.turn_to(index);
            let bits = &index.device_bits();
            index.read(|view, _| {
                let chunks = view.segments().flat_map(|segment| {
                    let columns = segment.header.columns.iter().flat_map(|column| column.chunks());
                    let chunks = columns
                        .map(|span| held(segment, span, |column| bits[column]).chunk)
                        .chain(segment.mask());
                    chunks.map(move |chunk| (chunk, Source { segment, store: Some(&index.store) }))
                });
                let dictionaries = index.sources(view).flat_map(|source| {
                    (0..index.types.len())
                        .filter_map(move |column| Some((large_dictionary(source, column)?, source)))
                });
                device.load(chunks.chain(dictionaries)).map(Some)
            })
        }))
    });
    bytes.sql()
}

pub fn compact(call: Call) -> Nullable {
    if in_read_only_transaction() {
        let when = if in_recovery() { "during recovery" } else { "in a read-only transaction" };
        Report::new(Code::ERRCODE_READ_ONLY_SQL_TRANSACTION, format!("cannot compact an index {when}"))
            .raise();
    }
    with_index(call, Right::Own, pg_sys::RowExclusiveLock, |index, _| {
        index.or_raise(
            index
                .maintain(|maintainer| maintainer.seal().and_then(|()| maintainer.merge(Effort::Full)))
                .and_then(|()| index.shrink()),
        );
    });
    Some(Datum::null())
}

pub fn check(call: Call) -> Nullable {
    with_index(call, Right::Own, pg_sys::AccessShareLock, |index, table| {
        if Snapshot::active().predates(index.relation()) {
            Error::IndexTooNew.report(&index.relation().name()).raise();
        }
        // The index's expressions are the owner's code.
        index.or_raise(privileges::as_owner(table, || index.check(table)));
    });
    Some(Datum::null())
}

/// Returns the first `width` fields of each row. Release 0.1 has declared 12.
pub fn info(call: Call, width: usize) -> Nullable {
    let rows = call.rows();
    with_index(call, Right::Read, pg_sys::AccessShareLock, |index, _| {
        let (view, free) = index.or_raise(index.read(|view, _| {
            Ok(Some((
                View { meta: view.meta.clone(), sealed: view.sealed.clone(), tail: view.tail.clone() },
                index.free_pages(view)?,
            )))
        }));
        let (View { meta, sealed, tail }, bits) = (&view, index.device_bits());
        let (all, classes) = (|| view.segments(), index.stored_classes(meta));
        let deleted: u64 =
            sealed.iter().filter_map(|segment| segment.entry()).map(|entry| u64::from(entry.deleted)).sum();
        let tail_rows: u64 = tail.iter().map(|segment| u64::from(segment.header.rows)).sum();
        let stored: u64 = all().map(|segment| u64::from(segment.header.rows)).sum();
        for (position, name) in index::column_names(index.relation()).iter().enumerate() {
            let columns = || all().map(|segment| segment.stored_column(position));
            let on_device = || {
                all().flat_map(|segment| {
                    segment.header.columns[position]
                        .chunks()
                        .map(|span| held(segment, span, |_| bits[position]).chunk)
                        .chain(large_dictionary(index.source(segment), position))
                })
            };
            let widest = columns().map(|column| u32::from(column.width) * 8).max();
            let encoding = match classes[position] {
                Class::Exact => "integer",
                Class::Float32 | Class::Float64 => "float",
                Class::Opaque if view.has_hashes(position) => "dictionary and hash",
                Class::Opaque => "dictionary",
            };
            // SAFETY: the values have the types that `install.sql` declares.
            unsafe {
                rows.push(
                    &[
                        name.sql(),
                        encoding.sql(),
                        widest.sql(),
                        columns().map(|column| column.stored_bytes()).sum::<u64>().sql(),
                        widest.map(|widest| widest.min(bits[position].into())).sql(),
                        on_device().map(|chunk| u64::from(chunk.len)).sum::<u64>().sql(),
                        (sealed.len() as u32).sql(),
                        (stored - deleted).sql(),
                        deleted.sql(),
                        tail_rows.sql(),
                        free.sql(),
                        meta.version.sql(),
                        view.gains_by_reindex(position).sql(),
                    ][..width],
                )
            };
        }
    });
    None
}
