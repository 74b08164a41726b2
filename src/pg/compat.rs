//! What differs between PostgreSQL 15, 16, 17, 18 and 19.

use std::ffi::{CStr, c_int, c_void};
use std::ptr;
use std::time::Duration;

#[cfg(feature = "pg19")]
pub use pgrx::pg_sys::BufferLockMode::{BUFFER_LOCK_EXCLUSIVE, BUFFER_LOCK_SHARE, BUFFER_LOCK_UNLOCK};
use pgrx::pg_sys::{self, Oid};
#[cfg(not(feature = "pg19"))]
pub use pgrx::pg_sys::{BUFFER_LOCK_EXCLUSIVE, BUFFER_LOCK_SHARE, BUFFER_LOCK_UNLOCK};

/// Whether a projection must be called with a NULL pointer for its result's null flag.
pub const PROJECTION_RETURNS_NOTHING: bool = pg_sys::PG_MAJORVERSION_NUM >= 18;

/// Whether the planner simplifies expressions by what it knows of NOT NULL columns.
pub const SIMPLIFIES_BY_NOT_NULL: bool = pg_sys::PG_MAJORVERSION_NUM >= 19;

/// How many nodes of a path an `enable_` setting has switched off. Before 18 that is part of its cost.
pub fn disabled_nodes(_path: &pg_sys::Path) -> i32 {
    #[cfg(any(feature = "pg18", feature = "pg19"))]
    return _path.disabled_nodes;
    #[cfg(not(any(feature = "pg18", feature = "pg19")))]
    0
}

pub fn set_disabled_nodes(_path: &mut pg_sys::Path, _count: i32) {
    #[cfg(any(feature = "pg18", feature = "pg19"))]
    (_path.disabled_nodes = _count);
}

pub fn owns_table(user: Oid, table: Oid) -> bool {
    // SAFETY: it raises for an unknown table.
    unsafe {
        #[cfg(feature = "pg15")]
        return pg_sys::pg_class_ownercheck(table, user);
        #[cfg(not(feature = "pg15"))]
        pg_sys::object_ownercheck(pg_sys::RelationRelationId, table, user)
    }
}

pub fn may_execute(user: Oid, function: Oid) -> pg_sys::AclResult::Type {
    // SAFETY: it raises for an unknown function.
    unsafe {
        #[cfg(feature = "pg15")]
        return pg_sys::pg_proc_aclcheck(function, user, pg_sys::ACL_EXECUTE);
        #[cfg(not(feature = "pg15"))]
        pg_sys::object_aclcheck(pg_sys::ProcedureRelationId, function, user, pg_sys::ACL_EXECUTE.into())
    }
}

/// The shorter of `statement_timeout` and `transaction_timeout`, which came with 17, if either is set.
pub fn least_timeout() -> Option<Duration> {
    // SAFETY: a backend has one thread.
    let milliseconds = unsafe {
        [
            pg_sys::StatementTimeout,
            #[cfg(any(feature = "pg17", feature = "pg18", feature = "pg19"))]
            pg_sys::TransactionTimeout,
        ]
    };
    milliseconds.into_iter().filter(|&time| time > 0).min().map(|time| Duration::from_millis(time as u64))
}

pub fn has_snapshot_threshold() -> bool {
    // SAFETY: a backend has one thread.
    #[cfg(any(feature = "pg15", feature = "pg16"))]
    return unsafe { pg_sys::old_snapshot_threshold >= 0 };
    #[cfg(not(any(feature = "pg15", feature = "pg16")))]
    false
}

/// Whether `old_snapshot_threshold`, which 17 has dropped, lets VACUUM remove rows that the snapshot sees.
pub fn is_past_threshold(_snapshot: &pg_sys::SnapshotData) -> bool {
    // SAFETY: a backend has one thread.
    #[cfg(any(feature = "pg15", feature = "pg16"))]
    return unsafe {
        pg_sys::old_snapshot_threshold >= 0
            && _snapshot.lsn != 0
            && _snapshot.whenTaken < pg_sys::GetOldSnapshotThresholdTimestamp()
    };
    #[cfg(not(any(feature = "pg15", feature = "pg16")))]
    false
}

/// Raises "snapshot too old" where one of PostgreSQL's own scans would for this page.
///
/// # Safety
/// The buffer is a pinned and locked page of the table.
pub unsafe fn test_for_old_snapshot(
    _snapshot: pg_sys::Snapshot,
    _table: pg_sys::Relation,
    _buffer: pg_sys::Buffer,
) {
    // SAFETY: the caller's promise.
    #[cfg(any(feature = "pg15", feature = "pg16"))]
    unsafe {
        if pg_sys::old_snapshot_threshold >= 0 {
            pg_sys::TestForOldSnapshot(_snapshot, _table, pg_sys::BufferGetPage(_buffer));
        }
    }
}

/// From 17 on, an index's expressions are built and maintained with only the catalogue in the search path.
///
/// # Safety
/// The caller has begun a nesting level of settings, and ends it.
pub unsafe fn restrict_search_path() {
    // SAFETY: the caller's promise.
    #[cfg(any(feature = "pg17", feature = "pg18", feature = "pg19"))]
    unsafe {
        pg_sys::RestrictSearchPath();
    }
}

/// Whether this transaction has given the relation a new file.
pub fn has_new_file(relation: &pg_sys::RelationData) -> bool {
    #[cfg(feature = "pg15")]
    let replaced = relation.rd_firstRelfilenodeSubid;
    #[cfg(not(feature = "pg15"))]
    let replaced = relation.rd_firstRelfilelocatorSubid;
    relation.rd_createSubid != 0 || replaced != 0
}

/// The tablespace, the database and the number of a relation's file.
pub fn locator(relation: &pg_sys::RelationData) -> [u32; 3] {
    #[cfg(feature = "pg15")]
    return numbers_of(relation.rd_node);
    #[cfg(not(feature = "pg15"))]
    numbers_of(relation.rd_locator)
}

/// Like [`locator`], for the relation of a block that a WAL record names.
pub fn block_locator(block: &pg_sys::DecodedBkpBlock) -> [u32; 3] {
    #[cfg(feature = "pg15")]
    return numbers_of(block.rnode);
    #[cfg(not(feature = "pg15"))]
    numbers_of(block.rlocator)
}

#[cfg(feature = "pg15")]
fn numbers_of(file: pg_sys::RelFileNode) -> [u32; 3] {
    [file.spcNode, file.dbNode, file.relNode].map(Oid::to_u32)
}

#[cfg(not(feature = "pg15"))]
fn numbers_of(file: pg_sys::RelFileLocator) -> [u32; 3] {
    [file.spcOid, file.dbOid, file.relNumber].map(Oid::to_u32)
}

/// # Safety
/// The caller holds `XactTruncationLock`.
pub unsafe fn oldest_in_commit_log() -> pg_sys::TransactionId {
    // SAFETY: the caller's promise.
    unsafe {
        #[cfg(any(feature = "pg15", feature = "pg16"))]
        return (*pg_sys::ShmemVariableCache).oldestClogXid;
        #[cfg(not(any(feature = "pg15", feature = "pg16")))]
        return (*pg_sys::TransamVariables).oldestClogXid;
    }
}

/// Whether VACUUM may shorten a table with these options.
pub fn vacuum_truncates(options: Option<&pg_sys::StdRdOptions>) -> bool {
    #[cfg(feature = "pg18")]
    if !options.is_some_and(|options| options.vacuum_truncate_set) {
        // SAFETY: a backend has one thread.
        return unsafe { pg_sys::vacuum_truncate };
    }
    #[cfg(feature = "pg19")]
    return match options.map(|options| options.vacuum_truncate) {
        // SAFETY: a backend has one thread.
        None | Some(pg_sys::pg_ternary::PG_TERNARY_UNSET) => unsafe { pg_sys::vacuum_truncate },
        Some(option) => option == pg_sys::pg_ternary::PG_TERNARY_TRUE,
    };
    #[cfg(not(feature = "pg19"))]
    options.is_none_or(|options| options.vacuum_truncate)
}

/// Returns a relation's pending statistics: the counts of scans, of entries returned and of rows fetched.
pub fn use_counters(status: &mut pg_sys::PgStat_TableStatus) -> [&mut i64; 3] {
    #[cfg(feature = "pg15")]
    let pg_sys::PgStat_TableCounts {
        t_numscans: numscans,
        t_tuples_returned: tuples_returned,
        t_tuples_fetched: tuples_fetched,
        ..
    } = &mut status.t_counts;
    #[cfg(not(feature = "pg15"))]
    let pg_sys::PgStat_TableCounts { numscans, tuples_returned, tuples_fetched, .. } = &mut status.counts;
    [numscans, tuples_returned, tuples_fetched]
}

/// Describes an integer option that lies at `offset` in the struct of a relation's options.
pub fn integer_option(name: &'static CStr, offset: usize) -> pg_sys::relopt_parse_elt {
    pg_sys::relopt_parse_elt {
        optname: name.as_ptr(),
        opttype: pg_sys::relopt_type::RELOPT_TYPE_INT,
        offset: offset as i32,
        #[cfg(feature = "pg18")]
        isset_offset: 0,
    }
}

/// Lets VACUUM pause for its cost limit, and take a cancel.
pub fn vacuum_delay_point() {
    // SAFETY: no precondition.
    unsafe {
        #[cfg(any(feature = "pg18", feature = "pg19"))]
        pg_sys::vacuum_delay_point(false);
        #[cfg(not(any(feature = "pg18", feature = "pg19")))]
        pg_sys::vacuum_delay_point();
    }
}

// PostgreSQL's handlers of signals, without pgrx's guard.
#[cfg(not(feature = "pg19"))]
unsafe extern "C-unwind" {
    pub fn die(signal: c_int);
    pub fn SignalHandlerForConfigReload(signal: c_int);
}
#[cfg(feature = "pg19")]
unsafe extern "C-unwind" {
    pub fn die(signal: c_int, info: *const pg_sys::pg_signal_info);
    pub fn SignalHandlerForConfigReload(signal: c_int, info: *const pg_sys::pg_signal_info);
}

/// Ends this process at its next check for interrupts, as `pg_terminate_backend` would.
pub fn terminate() {
    // SAFETY: it only sets flags.
    unsafe {
        #[cfg(feature = "pg19")]
        die(libc::SIGTERM, &pg_sys::pg_signal_info::default());
        #[cfg(not(feature = "pg19"))]
        die(libc::SIGTERM);
    }
}

/// # Safety
/// `handler` is safe to run in a signal.
pub unsafe fn on_signal(signal: c_int, handler: pg_sys::pqsigfunc) {
    // SAFETY: the caller's promise.
    unsafe {
        #[cfg(any(feature = "pg18", feature = "pg19"))]
        pg_sys::pqsignal_be(signal, handler);
        #[cfg(not(any(feature = "pg18", feature = "pg19")))]
        pg_sys::pqsignal(signal, handler);
    }
}

/// # Safety
/// `query` has been started.
pub unsafe fn run_to_end(query: *mut pg_sys::QueryDesc) {
    let forward = pg_sys::ScanDirection::ForwardScanDirection;
    // SAFETY: the caller's promise.
    unsafe {
        #[cfg(any(feature = "pg18", feature = "pg19"))]
        pg_sys::ExecutorRun(query, forward, 0);
        #[cfg(not(any(feature = "pg18", feature = "pg19")))]
        pg_sys::ExecutorRun(query, forward, 0, true);
    }
}

pub type Mutator = unsafe extern "C-unwind" fn(*mut pg_sys::Node, *mut c_void) -> *mut pg_sys::Node;

/// Copies `node`, replacing each child by the result of `mutator`.
///
/// # Safety
/// `node` is NULL, a list or an expression, and `state` is what `mutator` expects.
pub unsafe fn mutate_children(
    node: *mut pg_sys::Node,
    mutator: Mutator,
    state: *mut c_void,
) -> *mut pg_sys::Node {
    // SAFETY: the caller's promise. In 15 the callback is declared without its parameters.
    unsafe {
        #[cfg(feature = "pg15")]
        return pg_sys::expression_tree_mutator(
            node,
            Some(std::mem::transmute::<Mutator, unsafe extern "C-unwind" fn() -> *mut pg_sys::Node>(mutator)),
            state,
        );
        #[cfg(not(feature = "pg15"))]
        pg_sys::expression_tree_mutator_impl(node, Some(mutator), state)
    }
}

/// For each condition that lets a window's computation stop early: its operator, whether a window function is on its left, and
/// its other side.
///
/// # Safety
/// `_functions` are all that use the window.
pub unsafe fn run_conditions(
    _window: &pg_sys::WindowClause,
    _functions: &[*mut pg_sys::WindowFunc],
) -> Vec<(Oid, bool, *mut pg_sys::Node)> {
    use super::nodes::list::items;
    // SAFETY: the caller's promise, and each list is of the structs that its version has there.
    unsafe {
        #[cfg(any(feature = "pg15", feature = "pg16"))]
        return items::<pg_sys::OpExpr>(_window.runCondition)
            .map(|condition| {
                let sides: Vec<*mut pg_sys::Node> = items((*condition).args).collect();
                let is_left = (*sides[0]).type_ == pg_sys::NodeTag::T_WindowFunc;
                ((*condition).opno, is_left, sides[usize::from(is_left)])
            })
            .collect();
        #[cfg(not(any(feature = "pg15", feature = "pg16")))]
        return _functions
            .iter()
            .flat_map(|&function| items::<pg_sys::WindowFuncRunCondition>((*function).runCondition))
            .map(|condition| ((*condition).opno, (*condition).wfunc_left, (*condition).arg.cast()))
            .collect();
    }
}

/// Whether a table's column, counted from 0, has a NOT NULL constraint. From 18 on, one may be yet to be validated.
///
/// # Safety
/// `descriptor` is that of an open table.
pub unsafe fn forbids_null(descriptor: pg_sys::TupleDesc, column: usize) -> bool {
    // SAFETY: the caller's promise, and the assertion shows that the table has the column.
    unsafe {
        let descriptor = &*descriptor;
        assert!(column < descriptor.natts as usize);
        #[cfg(any(feature = "pg18", feature = "pg19"))]
        return (*descriptor.compact_attrs.as_ptr().add(column)).attnullability as u8
            == pg_sys::ATTNULLABLE_VALID;
        #[cfg(not(any(feature = "pg18", feature = "pg19")))]
        return (*descriptor.attrs.as_ptr().add(column)).attnotnull;
    }
}

/// A copy of the catalogue's row that changed when a column's NOT NULL constraint became valid, or NULL.
pub fn not_null_row(table: Oid, attribute: i16) -> pg_sys::HeapTuple {
    // SAFETY: both read the catalogue.
    unsafe {
        #[cfg(any(feature = "pg18", feature = "pg19"))]
        return pg_sys::findNotNullConstraintAttnum(table, attribute);
        #[cfg(not(any(feature = "pg18", feature = "pg19")))]
        pg_sys::SearchSysCacheCopyAttNum(table, attribute)
    }
}

/// How many workers PostgreSQL would give the build of an index. Before 17 it asks that only for a B-tree.
///
/// # Safety
/// `info` is what the access method has been given for building `index`, which is on `table`.
pub unsafe fn index_build_workers(_table: Oid, _index: Oid, _info: *mut pg_sys::IndexInfo) -> usize {
    // SAFETY: the caller's promise.
    unsafe {
        #[cfg(any(feature = "pg15", feature = "pg16"))]
        return pg_sys::plan_create_index_workers(_table, _index) as usize;
        #[cfg(not(any(feature = "pg15", feature = "pg16")))]
        return (*_info).ii_ParallelWorkers as usize;
    }
}

/// Raises what the executor would if the user may not use a plan's tables.
pub fn check_privileges(plan: &pg_sys::PlannedStmt) {
    // SAFETY: the lists are the plan's.
    unsafe {
        #[cfg(feature = "pg15")]
        pg_sys::ExecCheckRTPerms(plan.rtable, true);
        #[cfg(not(feature = "pg15"))]
        pg_sys::ExecCheckPermissions(plan.rtable, plan.permInfos, true);
    }
}

/// # Safety
/// The query is analysed and rewritten.
pub unsafe fn plan_query(query: *mut pg_sys::Query, source: &'static CStr) -> *mut pg_sys::PlannedStmt {
    // SAFETY: the caller's promise.
    unsafe {
        #[cfg(feature = "pg19")]
        return pg_sys::pg_plan_query(query, source.as_ptr(), 0, ptr::null_mut(), ptr::null_mut());
        #[cfg(not(feature = "pg19"))]
        pg_sys::pg_plan_query(query, source.as_ptr(), 0, ptr::null_mut())
    }
}

/// A serial, unordered Append.
///
/// # Safety
/// `paths` is a list of paths without parameters, whose rows belong to `rel`.
pub unsafe fn append_path(
    root: *mut pg_sys::PlannerInfo,
    rel: *mut pg_sys::RelOptInfo,
    paths: *mut pg_sys::List,
) -> *mut pg_sys::AppendPath {
    let (none, outer) = (ptr::null_mut(), ptr::null_mut());
    // SAFETY: the caller's promise.
    unsafe {
        #[cfg(feature = "pg19")]
        {
            let input = pg_sys::AppendPathInput { subpaths: paths, ..Default::default() };
            pg_sys::create_append_path(root, rel, input, none, outer, 0, false, -1.0)
        }
        #[cfg(not(feature = "pg19"))]
        pg_sys::create_append_path(root, rel, paths, none, none, outer, 0, false, -1.0)
    }
}

/// Whether a relation's rows are partial groups, which the planner forms below a join from 19 on.
pub fn is_eagerly_aggregated(_rel: &pg_sys::RelOptInfo) -> bool {
    #[cfg(feature = "pg19")]
    return !_rel.agg_info.is_null();
    #[cfg(not(feature = "pg19"))]
    false
}

/// # Safety
/// The buffer is pinned, and locked unless `mode` locks it.
pub unsafe fn lock_buffer(buffer: pg_sys::Buffer, mode: u32) {
    #[cfg(not(feature = "pg19"))]
    let mode = mode as i32;
    // SAFETY: the caller's promise.
    unsafe { pg_sys::LockBuffer(buffer, mode) }
}

/// A number for a kind of lightweight lock. Before 19, each process must also call [`name_tranche`].
pub fn new_tranche(_name: &'static CStr) -> c_int {
    // SAFETY: the name is short, and is copied.
    unsafe {
        #[cfg(feature = "pg19")]
        return pg_sys::LWLockNewTrancheId(_name.as_ptr());
        #[cfg(not(feature = "pg19"))]
        pg_sys::LWLockNewTrancheId()
    }
}

pub fn name_tranche(_tranche: c_int, _name: &'static CStr) {
    // SAFETY: the name lasts.
    #[cfg(not(feature = "pg19"))]
    unsafe {
        pg_sys::LWLockRegisterTranche(_tranche, _name.as_ptr());
    }
}

/// Whether a backslash escapes a quote in any string, which 19 no longer allows.
pub fn has_old_strings() -> bool {
    // SAFETY: a process has one thread.
    #[cfg(not(feature = "pg19"))]
    return unsafe { !pg_sys::standard_conforming_strings };
    #[cfg(feature = "pg19")]
    false
}
