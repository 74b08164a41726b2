//! Open tables and indexes.

use std::ffi::CStr;
use std::marker::PhantomData;
use std::ptr;

use pgrx::pg_sys::{self, Oid};

use crate::pg::nodes::list::oids;
use crate::pg::nodes::node::Node;
use crate::pg::{compat, text};

unsafe extern "C-unwind" {
    fn CheckForSerializableConflictIn(
        relation: pg_sys::Relation,
        tid: pg_sys::ItemPointer,
        block: pg_sys::BlockNumber,
    );
}

/// A relation that stays open for `'a`.
#[derive(Clone, Copy)]
pub struct Relation<'a>(pg_sys::Relation, PhantomData<&'a pg_sys::RelationData>);

/// A relation that this code has opened and must close.
///
/// It has no `Drop`. After an error the abort closes the relation, before a plan node's state is dropped.
#[must_use]
pub struct OpenRelation(pg_sys::Relation);

impl OpenRelation {
    /// Opens a relation of any kind. The lock is kept to the end of the transaction.
    pub fn open(oid: Oid, lock: u32) -> Self {
        // SAFETY: it returns an open relation or raises.
        Self(unsafe { pg_sys::relation_open(oid, lock as i32) })
    }

    /// `None` if the lock would have to be waited for, or if the relation has been dropped.
    pub fn open_if_free(oid: Oid, lock: u32) -> Option<Self> {
        // SAFETY: the relation is opened only once it is locked.
        unsafe {
            pg_sys::ConditionalLockRelationOid(oid, lock as i32)
                .then(|| Self(pg_sys::try_relation_open(oid, pg_sys::NoLock as i32)))
                .filter(|relation| !relation.0.is_null())
        }
    }

    pub fn get(&self) -> Relation<'_> {
        Relation(self.0, PhantomData)
    }

    pub fn close(self) {
        // SAFETY: the relation is open, and nothing borrows it.
        unsafe { pg_sys::relation_close(self.0, pg_sys::NoLock as i32) }
    }
}

/// A column that has not been dropped.
pub struct Attribute {
    pub number: i16,
    pub name: Vec<u8>,
    pub type_oid: Oid,
    pub type_modifier: i32,
    pub collation: Oid,
}

impl Attribute {
    /// Makes a Var for the column. `relation` is the index of its table in the range table.
    pub fn var(&self, relation: u32) -> Node {
        // SAFETY: it returns a new node.
        unsafe {
            Node::new(pg_sys::makeVar(
                relation as i32,
                self.number,
                self.type_oid,
                self.type_modifier,
                self.collation,
                0,
            ))
        }
    }
}

impl Relation<'_> {
    /// # Safety
    /// The relation stays open for the lifetime that the caller chooses.
    pub unsafe fn new(relation: pg_sys::Relation) -> Self {
        Self(relation, PhantomData)
    }

    /// Opens a relation, runs `work` on it, and closes it.
    pub fn with<T>(oid: Oid, lock: u32, work: impl FnOnce(Relation) -> T) -> T {
        let relation = OpenRelation::open(oid, lock);
        let result = work(relation.get());
        relation.close();
        result
    }

    /// Like [`Self::with`], but returns `None` if the relation has been dropped.
    pub fn if_exists<T>(oid: Oid, lock: u32, work: impl FnOnce(Relation) -> T) -> Option<T> {
        // SAFETY: it returns NULL or an open relation.
        let raw =
            Some(unsafe { pg_sys::try_relation_open(oid, lock as i32) }).filter(|raw| !raw.is_null())?;
        let relation = OpenRelation(raw);
        let result = work(relation.get());
        relation.close();
        Some(result)
    }

    pub fn raw(self) -> pg_sys::Relation {
        self.0
    }

    fn data(&self) -> &pg_sys::RelationData {
        // SAFETY: the relation is open.
        unsafe { &*self.0 }
    }

    fn class(&self) -> &pg_sys::FormData_pg_class {
        // SAFETY: an open relation has its catalogue row.
        unsafe { &*self.data().rd_rel }
    }

    pub fn oid(self) -> Oid {
        self.data().rd_id
    }

    pub fn name(self) -> String {
        // SAFETY: a name ends with a zero byte.
        unsafe { text::name(self.class().relname.data.as_ptr()) }
    }

    pub fn kind(self) -> u8 {
        self.class().relkind as u8
    }

    pub fn namespace(self) -> Oid {
        self.class().relnamespace
    }

    pub fn owner(self) -> Oid {
        self.class().relowner
    }

    /// Returns the tablespace and the number of the relation's file.
    pub fn file(self) -> (Oid, Oid) {
        (self.class().reltablespace, self.class().relfilenode)
    }

    /// The relation's file, as the WAL names it.
    pub fn locator(self) -> [u32; 3] {
        compat::locator(self.data())
    }

    /// Whether this transaction has created the relation.
    pub fn is_new(self) -> bool {
        self.data().rd_createSubid != 0
    }

    /// Whether this transaction has created the relation, or given it a new file.
    pub fn has_new_file(self) -> bool {
        compat::has_new_file(self.data())
    }

    pub fn is_temporary(self) -> bool {
        self.class().relpersistence as u8 == pg_sys::RELPERSISTENCE_TEMP
    }

    pub fn is_heap(self) -> bool {
        // SAFETY: no precondition.
        ptr::eq(self.data().rd_tableam, unsafe { pg_sys::GetHeapamTableAmRoutine() })
    }

    /// Whether this backend cannot read the relation's pages: it is another session's temporary relation, or
    /// is unlogged on a standby.
    pub fn is_unreadable(self) -> bool {
        match self.class().relpersistence as u8 {
            pg_sys::RELPERSISTENCE_TEMP => !self.data().rd_islocaltemp,
            pg_sys::RELPERSISTENCE_UNLOGGED => in_recovery(),
            _ => false,
        }
    }

    /// Whether the relation is an index that is marked valid.
    pub fn is_valid_index(self) -> bool {
        // SAFETY: the pointer is NULL or the index's catalogue row.
        unsafe { self.data().rd_index.as_ref() }.is_some_and(|index| index.indisvalid)
    }

    /// Returns the transaction that wrote the index's row in pg_index.
    pub fn index_row_xmin(self) -> pg_sys::TransactionId {
        // SAFETY: the pointer is NULL or the index's catalogue row.
        unsafe {
            let row = self.data().rd_indextuple.as_ref().expect("it is an index");
            pg_sys::htup::HeapTupleHeaderGetXmin(row.t_data)
        }
    }

    /// Returns the transaction that wrote the relation's row in pg_class.
    pub fn class_row_xmin(self) -> pg_sys::TransactionId {
        // SAFETY: the tuple is read before its release.
        unsafe {
            let tuple = pg_sys::SearchSysCache1(pg_sys::SysCacheIdentifier::RELOID as _, self.oid().into());
            let xmin = pg_sys::htup::HeapTupleHeaderGetXmin(tuple.as_ref().expect("it is open").t_data);
            pg_sys::ReleaseSysCache(tuple);
            xmin
        }
    }

    pub fn is_permanent(self) -> bool {
        self.class().relpersistence as u8 == pg_sys::RELPERSISTENCE_PERMANENT
    }

    /// Returns the address of the cost estimator of the index's access method.
    pub fn estimator(self) -> usize {
        // SAFETY: the pointer is NULL or the index's routine.
        unsafe { self.data().rd_indam.as_ref() }
            .and_then(|routine| routine.amcostestimate)
            .map_or(0, |function| function as usize)
    }

    /// Returns the table that the index is on.
    pub fn indexed_table(self) -> Oid {
        // SAFETY: the pointer is NULL or the index's catalogue row.
        unsafe { self.data().rd_index.as_ref() }.map_or(Oid::INVALID, |index| index.indrelid)
    }

    pub fn descriptor(self) -> pg_sys::TupleDesc {
        self.data().rd_att
    }

    /// Returns the number of columns, including dropped ones.
    pub fn width(self) -> usize {
        // SAFETY: an open relation has its descriptor.
        unsafe { (*self.descriptor()).natts as usize }
    }

    /// Whether a column, counted from 0, has a valid NOT NULL constraint.
    pub fn forbids_null(self, column: usize) -> bool {
        // SAFETY: the relation is open.
        unsafe { compat::forbids_null(self.descriptor(), column) }
    }

    pub fn attributes(self) -> Vec<Attribute> {
        // SAFETY: an open relation has its descriptor, which is not released here.
        let descriptor = unsafe { pgrx::PgTupleDesc::from_pg_unchecked(self.descriptor()) };
        let describe = |attribute: &pg_sys::FormData_pg_attribute| Attribute {
            number: attribute.attnum,
            // SAFETY: a name ends with a zero byte.
            name: unsafe { CStr::from_ptr(attribute.attname.data.as_ptr()) }.to_bytes().to_vec(),
            type_oid: attribute.atttypid,
            type_modifier: attribute.atttypmod,
            collation: attribute.attcollation,
        };
        descriptor.iter().filter(|attribute| !attribute.attisdropped).map(describe).collect()
    }

    pub fn blocks(self) -> u32 {
        // SAFETY: the relation is open.
        unsafe { pg_sys::RelationGetNumberOfBlocksInFork(self.0, pg_sys::ForkNumber::MAIN_FORKNUM) }
    }

    /// `RelationNeedsWAL`.
    pub fn needs_wal(self) -> bool {
        // SAFETY: a backend has one thread.
        let archived = unsafe { pg_sys::wal_level } >= pg_sys::WalLevel::WAL_LEVEL_REPLICA as i32;
        self.is_permanent() && (archived || !self.has_new_file())
    }

    /// Under SERIALIZABLE, records a conflict with those who have read the relation.
    pub fn check_serializable_write(self) {
        // SAFETY: the relation is open.
        unsafe {
            pg_sys::ffi::pg_guard_ffi_boundary(|| {
                CheckForSerializableConflictIn(self.0, ptr::null_mut(), pg_sys::InvalidBlockNumber)
            })
        }
    }

    /// Adds to the counters behind `pg_stat_user_indexes`.
    pub fn count_index_use(self, scans: u64, returned: u64, fetched: u64) {
        // SAFETY: the relation is open; this is `pgstat_should_count_relation`.
        unsafe {
            if (*self.0).pgstat_info.is_null() && (*self.0).pgstat_enabled {
                pg_sys::pgstat_assoc_relation(self.0);
            }
            if let Some(status) = (*self.0).pgstat_info.as_mut() {
                for (counter, more) in
                    compat::use_counters(status).into_iter().zip([scans, returned, fetched])
                {
                    *counter += more as i64;
                }
            }
        }
    }

    /// Runs `work` under the heavyweight lock of block 0; without `wait`, only if the lock is free.
    pub fn with_page_lock<T>(self, wait: bool, work: impl FnOnce() -> T) -> Option<T> {
        let mode = pg_sys::ExclusiveLock as i32;
        // SAFETY: the relation is open. An error in `work` releases the lock by aborting.
        unsafe {
            if wait {
                pg_sys::LockPage(self.0, 0, mode);
            } else if !pg_sys::ConditionalLockPage(self.0, 0, mode) {
                return None;
            }
            let result = work();
            pg_sys::UnlockPage(self.0, 0, mode);
            Some(result)
        }
    }
}

pub fn in_recovery() -> bool {
    // SAFETY: no precondition.
    unsafe { pg_sys::RecoveryInProgress() }
}

pub fn in_read_only_transaction() -> bool {
    // SAFETY: a backend has one thread.
    unsafe { pg_sys::XactReadOnly }
}

/// The [`Relation::file`] of a relation, or `None` if it has been dropped. Takes no lock.
pub fn file_of(oid: Oid) -> Option<(Oid, Oid)> {
    // SAFETY: the tuple is a row of pg_class, and is read before its release.
    unsafe {
        let tuple = pg_sys::SearchSysCache1(pg_sys::SysCacheIdentifier::RELOID as _, oid.into());
        let class = pg_sys::heap_tuple_get_struct::<pg_sys::FormData_pg_class>(tuple).as_ref()?;
        let file = (class.reltablespace, class.relfilenode);
        pg_sys::ReleaseSysCache(tuple);
        Some(file)
    }
}

pub fn is_permanent(relation: Oid) -> bool {
    // SAFETY: it raises for an unknown relation.
    unsafe { pg_sys::get_rel_persistence(relation) as u8 == pg_sys::RELPERSISTENCE_PERMANENT }
}

pub fn table_of_index(index: Oid) -> Option<Oid> {
    // SAFETY: it gives the invalid OID for anything but an index.
    Some(unsafe { pg_sys::IndexGetRelation(index, true) }).filter(|&table| table != Oid::INVALID)
}

/// Locks a table or an index with all that descend from it, and returns those, with itself first. The partitions of one
/// parent come in the order of their OIDs.
pub fn lock_with_descendants(relation: Oid, lock: u32) -> Vec<Oid> {
    // SAFETY: it returns a list of OIDs.
    unsafe {
        pg_sys::LockRelationOid(relation, lock as i32);
        oids(pg_sys::find_all_inheritors(relation, lock as i32, ptr::null_mut())).collect()
    }
}

/// The table, view or the like whose rows have this type.
pub fn table_of_row_type(row_type: Oid) -> Option<Oid> {
    // SAFETY: these give the invalid OID, or 0, where there is nothing.
    unsafe {
        let table = pg_sys::get_typ_typrelid(row_type);
        (table != Oid::INVALID && pg_sys::get_rel_relkind(table) as u8 != pg_sys::RELKIND_COMPOSITE_TYPE)
            .then_some(table)
    }
}

pub fn relation_name(oid: Oid) -> String {
    // SAFETY: it returns NULL or a C string.
    unsafe { text::name(pg_sys::get_rel_name(oid)) }
}

pub fn database_name(oid: Oid) -> Option<String> {
    // SAFETY: it returns NULL or a C string.
    unsafe {
        Some(pg_sys::get_database_name(oid)).filter(|name| !name.is_null()).map(|name| text::name(name))
    }
}

pub fn database() -> Oid {
    // SAFETY: a backend has one thread.
    unsafe { pg_sys::MyDatabaseId }
}

/// The partitioned table or index at the top of a partition's tree. Any other relation is its own.
pub fn partition_root(relation: Oid) -> Oid {
    // SAFETY: it returns a list of OIDs.
    let ancestors = || unsafe { oids(pg_sys::get_partition_ancestors(relation)).last() };
    // SAFETY: it reads the catalogue.
    unsafe { pg_sys::get_rel_relispartition(relation) }.then(ancestors).flatten().unwrap_or(relation)
}

pub fn is_catalogue(relation: Oid) -> bool {
    relation.to_u32() < pg_sys::FirstNormalObjectId
}

pub fn attribute_name(table: Oid, attribute: i16) -> String {
    // SAFETY: it returns a C string or raises.
    unsafe { text::name(pg_sys::get_attname(table, attribute, false)) }
}
