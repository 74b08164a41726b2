//! PostgreSQL's paths for a relation, prepared to be children of this extension's nodes.

use std::ptr;

use pgrx::pg_sys;

use super::path::Path;
use super::rel::{Outer, Rel};
use crate::pg::nodes::node::Node;

impl Rel {
    /// Returns a copy of PostgreSQL's best scan of the relation, with `columns` as its output.
    pub fn native_scan(self, outer: Outer, columns: &[Node]) -> Path {
        let (parameters, target) = (self.parameters(outer), self.target(columns));
        // SAFETY: the lists are of this relation's paths, and only copies are changed.
        unsafe {
            // Under a condition that is checked once, a scan gives the table's own columns instead of
            // its target, unless the query is known to need a system column.
            if (*self.root).hasPseudoConstantQuals {
                let ctid = pg_sys::SelfItemPointerAttributeNumber - i32::from(self.data().min_attr);
                let needed = self.data().attr_needed.add(ctid as usize);
                *needed = pg_sys::bms_add_member(*needed, 0);
            }
            let retargeted = |path: Path| path.copy().inspect(|copy| (*copy.0).pathtarget = target);
            let usable = Path::all(self.data().pathlist)
                .filter(|path| (*path.0).param_info == parameters && path.takes_any_target());
            let serial = Path::cheapest(usable).and_then(retargeted).unwrap_or_else(|| {
                let scan = pg_sys::create_seqscan_path(self.root, self.raw, outer.0, 0);
                (*scan).pathtarget = target;
                Path(scan)
            });
            if parameters.is_null() { self.or_parallel(serial, target) } else { serial }
        }
    }

    /// PostgreSQL's best scan in the order of the query's ORDER BY, for its limit, unless that is a serial scan and a sort. The
    /// sort keys must be among `columns`.
    pub fn native_sorted_scan(self, columns: &[Node]) -> Option<Path> {
        let (unsorted, target) = (self.native_scan(self.least_outer(), columns), self.target(columns));
        // SAFETY: the lists are of this relation's paths, and only copies are changed.
        unsafe {
            let (order, limit) = ((*self.root).sort_pathkeys, (*self.root).limit_tuples);
            (!order.is_null()).then_some(())?;
            let retargeted = |path: Path| path.copy().inspect(|copy| (*copy.0).pathtarget = target);
            let sorted =
                |path: Path| Path::new(pg_sys::create_sort_path(self.root, self.raw, path.0, order, limit));
            let is_ordered = |path: &Path| {
                path.takes_any_target()
                    && (*path.0).param_info.is_null()
                    && pg_sys::pathkeys_contained_in(order, (*path.0).pathkeys)
            };
            let ordered = Path::all(self.data().pathlist).filter(is_ordered).filter_map(retargeted);
            let partial = Path::all(self.data().partial_pathlist)
                .find(|path| path.takes_any_target())
                .and_then(retargeted);
            let merged = partial.map(|partial| {
                let mut rows = self.rows();
                let (sort, none) = (sorted(partial).0, ptr::null_mut());
                Path::new(pg_sys::create_gather_merge_path(
                    self.root, self.raw, sort, target, order, none, &mut rows,
                ))
            });
            let share = if limit > 0.0 { (limit / self.rows()).min(1.0) } else { 0.1 };
            let is_before =
                |a: &Path, b: &Path| pg_sys::compare_fractional_path_costs(a.0, b.0, share).cmp(&0);
            ordered.chain(merged).min_by(is_before).filter(|best| is_before(best, &sorted(unsorted)).is_lt())
        }
    }

    /// Returns `serial`, or a parallel path with the same `target` if that costs less.
    pub(super) fn or_parallel(self, serial: Path, target: *mut pg_sys::PathTarget) -> Path {
        // SAFETY: the list is of this relation's paths, and only a copy is changed.
        let gather = unsafe {
            Path::all(self.data().partial_pathlist)
                .find(|path| path.takes_any_target())
                .and_then(Path::copy)
                .map(|partial| {
                    (*partial.0).pathtarget = target;
                    Path::new(pg_sys::create_gather_path(
                        self.root,
                        self.raw,
                        partial.0,
                        target,
                        ptr::null_mut(),
                        ptr::null_mut(),
                    ))
                })
        };
        Path::cheapest([serial].into_iter().chain(gather)).unwrap_or(serial)
    }

    /// The cheapest path so far of those that need no other relation's row. `add_path` may yet free it.
    pub fn cheapest(self) -> Option<Path> {
        // SAFETY: it is a list of paths, each with its parameters or NULL.
        unsafe {
            let needs_no_more = |path: &Path| {
                (*path.0).param_info.as_ref().is_none_or(|parameters| {
                    pg_sys::bms_is_subset(parameters.ppi_req_outer, self.least_outer().0)
                })
            };
            Path::cheapest(Path::all(self.data().pathlist).filter(needs_no_more))
        }
    }

    pub fn paths(self) -> impl Iterator<Item = Path> {
        // SAFETY: it is a list of paths.
        unsafe { Path::all(self.data().pathlist) }
    }

    pub fn best_path(self) -> Path {
        Path(self.data().cheapest_total_path)
    }

    pub fn target(self, expressions: &[Node]) -> *mut pg_sys::PathTarget {
        // SAFETY: they are expressions of this query.
        unsafe {
            let target = pg_sys::create_empty_pathtarget();
            (*target).exprs = Node::list(expressions);
            pg_sys::set_pathtarget_cost_width(self.root, target)
        }
    }

    /// Adds a projection above `path`, so that it outputs `expressions`.
    pub fn projected(self, path: Path, expressions: &[Node]) -> Path {
        // SAFETY: the expressions read only what the path gives.
        Path(
            unsafe { pg_sys::create_projection_path(self.root, self.raw, path.0, self.target(expressions)) }
                .cast(),
        )
    }
}
