//! The planner's paths.

use pgrx::pg_sys::{self, NodeTag};

use crate::pg::compat;
use crate::pg::memory::copy_bytes;
use crate::pg::nodes::list::items;

/// What an `enable_` setting adds to a cost before PostgreSQL 18.
pub const DISABLED: f64 = 1e10;

#[derive(Clone, Copy)]
pub struct Path(pub(super) *mut pg_sys::Path);

impl Path {
    /// # Safety
    /// The path lives as long as the planning.
    pub unsafe fn new<T>(path: *mut T) -> Self {
        Self(path.cast())
    }

    /// # Safety
    /// `list` is a list of paths.
    pub unsafe fn all(list: *mut pg_sys::List) -> impl Iterator<Item = Self> {
        // SAFETY: the caller's promise.
        unsafe { items(list) }.map(Self)
    }

    /// Returns the path that the planner would prefer. Of equal paths it returns the first.
    pub fn cheapest(paths: impl Iterator<Item = Self>) -> Option<Self> {
        paths.min_by(|a, b| a.disabled_nodes().cmp(&b.disabled_nodes()).then(a.cost().total_cmp(&b.cost())))
    }

    pub fn is_cheaper_than(self, other: Self) -> bool {
        (self.disabled_nodes(), self.cost()) < (other.disabled_nodes(), other.cost())
    }

    pub fn raw(self) -> *mut pg_sys::Path {
        self.0
    }

    pub fn tag(self) -> NodeTag {
        // SAFETY: it is a path.
        unsafe { (*self.0).type_ }
    }

    pub fn cost(self) -> f64 {
        // SAFETY: it is a path.
        unsafe { (*self.0).total_cost }
    }

    /// Whether the planner prefers it to any path of this cost that has no disabled node.
    pub fn beats(self, cost: f64) -> bool {
        self.disabled_nodes() == 0 && self.cost() < cost
    }

    pub fn startup_cost(self) -> f64 {
        // SAFETY: it is a path.
        unsafe { (*self.0).startup_cost }
    }

    /// Whether the path is one of PostgreSQL's heap scans or joins, which can output any column.
    pub(super) fn takes_any_target(self) -> bool {
        use NodeTag::{
            T_BitmapHeapScan, T_HashJoin, T_IndexScan, T_MergeJoin, T_NestLoop, T_SeqScan, T_TidRangeScan,
            T_TidScan,
        };
        // SAFETY: it is a path.
        let kind = unsafe { (*self.0).pathtype };
        matches!(
            kind,
            T_SeqScan
                | T_IndexScan
                | T_BitmapHeapScan
                | T_TidScan
                | T_TidRangeScan
                | T_NestLoop
                | T_MergeJoin
                | T_HashJoin
        )
    }

    fn disabled_nodes(self) -> i32 {
        // SAFETY: it is a path.
        compat::disabled_nodes(unsafe { &*self.0 })
    }

    /// Adds the disabled nodes of `child`, which always runs, to this path's count. Those of a fallback are
    /// not counted.
    pub fn drawing_on(self, child: Self) -> Self {
        let count = self.disabled_nodes() + child.disabled_nodes();
        // SAFETY: it is a path.
        compat::set_disabled_nodes(unsafe { &mut *self.0 }, count);
        self
    }

    pub fn rows(self) -> f64 {
        // SAFETY: it is a path.
        unsafe { (*self.0).rows }
    }

    /// A shallow copy, which survives when `add_path` frees the original; `None` for a kind of path
    /// that cannot serve as a fallback.
    pub fn copy(self) -> Option<Self> {
        macro_rules! sizes {
            ($($(#[$version:meta])? $tag:ident => $path:ident,)*) => {
                match self.tag() { $($(#[$version])? NodeTag::$tag => size_of::<pg_sys::$path>(),)* _ => return None }
            };
        }
        let size = sizes! {
            T_Path => Path,
            T_IndexPath => IndexPath,
            T_BitmapHeapPath => BitmapHeapPath,
            T_TidPath => TidPath,
            T_TidRangePath => TidRangePath,
            T_NestPath => NestPath,
            T_MergePath => MergePath,
            T_HashPath => HashPath,
            T_AggPath => AggPath,
            T_GroupingSetsPath => GroupingSetsPath,
            T_GroupPath => GroupPath,
            #[cfg(not(feature = "pg19"))]
            T_UpperUniquePath => UpperUniquePath,
            #[cfg(feature = "pg19")]
            T_UniquePath => UniquePath,
            T_SetOpPath => SetOpPath,
            T_AppendPath => AppendPath,
            T_MergeAppendPath => MergeAppendPath,
            T_GatherPath => GatherPath,
            T_GatherMergePath => GatherMergePath,
        };
        // SAFETY: the struct has that size.
        Some(Self(copy_bytes(unsafe { std::slice::from_raw_parts(self.0.cast(), size) }).cast()))
    }
}
