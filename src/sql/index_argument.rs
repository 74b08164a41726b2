//! The index that a function is given, and the indexes of the partitions that it stands for.

use pgrx::PgSqlErrorCode as Code;
use pgrx::pg_sys::{self, Oid};

use crate::index::{self, Index};
use crate::pg::check_for_interrupts;
use crate::pg::executor::privileges;
use crate::pg::fmgr::call::Call;
use crate::pg::report::Report;
use crate::pg::storage::relation::{Relation, lock_with_descendants, relation_name, table_of_index};

#[derive(Clone, Copy, PartialEq)]
pub enum Right {
    /// The right to read all rows of the table.
    Read,
    Own,
}

/// A valid opencl index. It is locked, and so are its table and the partitions of both.
pub struct IndexArgument {
    oid: Oid,
    /// The indexes that have storage.
    leaves: Vec<Oid>,
}

fn refuse(oid: Oid, code: Code, problem: &str) -> ! {
    Report::new(code, format!("\"{}\" {problem}", relation_name(oid))).raise()
}

fn require_usable(index: Relation) {
    if index.is_unreadable() {
        let problem = "is another session's, or is unlogged and on a standby";
        refuse(index.oid(), Code::ERRCODE_FEATURE_NOT_SUPPORTED, problem);
    }
    if !index.is_valid_index() {
        refuse(index.oid(), Code::ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE, "is not valid");
    }
}

impl IndexArgument {
    /// Takes the first argument. As in a query, a right to a partitioned table holds for its partitions.
    pub fn new(call: Call, right: Right, lock: u32) -> Self {
        let oid = Oid::from(call.argument(0).map_or(0, |oid| oid.value() as u32));
        let wrong_type = || -> ! { refuse(oid, Code::ERRCODE_WRONG_OBJECT_TYPE, "is not an opencl index") };
        let Some(table) = table_of_index(oid) else {
            // This raises PostgreSQL's own error if the relation does not exist.
            Relation::with(oid, pg_sys::AccessShareLock, |_| ());
            wrong_type()
        };
        // Privileges are checked before locking, so that nobody can queue for a lock on a table that they may not
        // use.
        match right {
            Right::Own => privileges::require_owner(table),
            Right::Read => privileges::require_all_rows(table),
        }
        // Every command locks a table before its indexes.
        if Relation::with(table, lock, |table| table.kind() == pg_sys::RELKIND_PARTITIONED_TABLE) {
            lock_with_descendants(table, lock);
        }
        Relation::with(oid, lock, |index| {
            if index.estimator() != index::estimator() || index.indexed_table() != table {
                wrong_type();
            }
        });
        let is_leaf = |index: Relation| {
            require_usable(index);
            index.kind() == pg_sys::RELKIND_INDEX
        };
        let mut leaves = lock_with_descendants(oid, lock);
        leaves.retain(|&index| Relation::with(index, lock, is_leaf));
        Self { oid, leaves }
    }

    pub fn column_names(&self) -> Vec<String> {
        Relation::with(self.oid, pg_sys::AccessShareLock, index::column_names)
    }

    /// Runs `work` on each index that has storage, and on its table. The newest of a parent's partitions comes first.
    pub fn for_each(&self, mut work: impl FnMut(&Index, Relation)) {
        for &oid in self.leaves.iter().rev() {
            check_for_interrupts();
            Relation::with(oid, pg_sys::AccessShareLock, |index| {
                // A partition that was attached just now is not locked yet.
                Relation::with(index.indexed_table(), pg_sys::AccessShareLock, |table| {
                    work(&Index::new(index), table)
                })
            });
        }
    }
}
