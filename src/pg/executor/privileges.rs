//! Checks of privileges, and changes of the current user.

use pgrx::PgSqlErrorCode;
use pgrx::pg_sys::{self, AclResult, Oid};

use crate::pg::compat;
use crate::pg::report::Report;
use crate::pg::storage::relation::{Relation, relation_name};

fn deny(result: AclResult::Type, table: Oid) {
    // SAFETY: it raises, with the table's name.
    unsafe { pg_sys::aclcheck_error(result, pg_sys::ObjectType::OBJECT_TABLE, pg_sys::get_rel_name(table)) }
}

pub fn require_owner(table: Oid) {
    // SAFETY: no precondition.
    if !compat::owns_table(unsafe { pg_sys::GetUserId() }, table) {
        deny(AclResult::ACLCHECK_NOT_OWNER, table);
    }
}

/// Raises unless the user may SELECT from the table and row security hides nothing. Sizes and counts would
/// reveal hidden rows.
pub fn require_all_rows(table: Oid) {
    // SAFETY: it raises for an unknown table.
    let granted = unsafe { pg_sys::pg_class_aclcheck(table, pg_sys::GetUserId(), pg_sys::ACL_SELECT as _) };
    if granted != AclResult::ACLCHECK_OK {
        deny(granted, table);
    }
    require_no_hidden_rows(table);
}

pub fn require_no_hidden_rows(table: Oid) {
    // SAFETY: it reads the catalogue.
    if unsafe { pg_sys::check_enable_rls(table, Oid::INVALID, true) }
        == pg_sys::CheckEnableRlsResult::RLS_ENABLED as i32
    {
        Report::new(
            PgSqlErrorCode::ERRCODE_INSUFFICIENT_PRIVILEGE,
            format!("permission denied for table {}", relation_name(table)),
        )
        .detail("The result would reveal rows that row security hides.")
        .raise();
    }
}

/// Runs `work` as the table's owner, restricted as index maintenance is. An error's abort restores the user.
pub fn as_owner<T>(table: Relation, work: impl FnOnce() -> T) -> T {
    let (mut user, mut context) = (Oid::INVALID, 0);
    // SAFETY: what is saved here is restored below.
    unsafe {
        pg_sys::GetUserIdAndSecContext(&mut user, &mut context);
        pg_sys::SetUserIdAndSecContext(table.owner(), context | pg_sys::SECURITY_RESTRICTED_OPERATION as i32);
        let level = pg_sys::NewGUCNestLevel();
        compat::restrict_search_path();
        let result = work();
        pg_sys::AtEOXact_GUC(false, level);
        pg_sys::SetUserIdAndSecContext(user, context);
        result
    }
}

/// A role whose rights are checked.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct User(Oid);

impl User {
    pub fn current() -> Self {
        // SAFETY: no precondition.
        Self(unsafe { pg_sys::GetUserId() })
    }

    pub fn oid(self) -> Oid {
        self.0
    }

    /// Runs `work` with this user's rights. An error's abort restores the current user.
    ///
    /// PostgreSQL compiles a query when it starts, so a cursor may be fetched from by a user who could not
    /// have opened it. What a node compiles only on first use needs the rights of the one who started it.
    pub fn acting<T>(self, work: impl FnOnce() -> T) -> T {
        if self == Self::current() {
            return work();
        }
        let (mut user, mut context) = (Oid::INVALID, 0);
        // SAFETY: what is saved here is restored below.
        unsafe {
            pg_sys::GetUserIdAndSecContext(&mut user, &mut context);
            pg_sys::SetUserIdAndSecContext(self.0, context | pg_sys::SECURITY_LOCAL_USERID_CHANGE as i32);
            let result = work();
            pg_sys::SetUserIdAndSecContext(user, context);
            result
        }
    }
}

pub fn session_role() -> Oid {
    // SAFETY: no precondition.
    unsafe { pg_sys::GetSessionUserId() }
}

/// Whether `pg_stat_activity` would show the current user the details of a session of `role`. `None` stands
/// for a process without a role.
pub fn may_watch(role: Option<Oid>) -> bool {
    const READ_ALL_STATS: Oid = Oid::from_u32(3375);
    // SAFETY: it reads the catalogue.
    role.into_iter()
        .chain([READ_ALL_STATS])
        .any(|role| unsafe { pg_sys::has_privs_of_role(pg_sys::GetUserId(), role) })
}

/// Whether a function runs with privileges that the client lacks.
pub fn is_borrowed() -> bool {
    // SAFETY: a statement is running, so there is a user and a transaction.
    unsafe { !pg_sys::has_privs_of_role(pg_sys::GetOuterUserId(), pg_sys::GetUserId()) }
}
