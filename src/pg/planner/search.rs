//! The search for a level's join order, and a second one after its tables have got further paths.

use std::ffi::c_int;
use std::ptr;

use pgrx::pg_sys;
use pgrx::pg_sys::ffi::pg_guard_ffi_boundary;

use super::path::Path;
use super::rel::Rel;
use crate::pg::nodes::list::{items, list_of};

unsafe extern "C-unwind" {
    fn geqo(
        root: *mut pg_sys::PlannerInfo,
        levels: c_int,
        rels: *mut pg_sys::List,
    ) -> *mut pg_sys::RelOptInfo;
    fn standard_join_search(
        root: *mut pg_sys::PlannerInfo,
        levels: c_int,
        rels: *mut pg_sys::List,
    ) -> *mut pg_sys::RelOptInfo;
}

/// Runs PostgreSQL's standard search for a join order, as the planner does when no hook is installed.
///
/// # Safety
/// These are the hook's arguments. An error jumps over the caller.
pub unsafe extern "C-unwind" fn standard_search(
    root: *mut pg_sys::PlannerInfo,
    levels: c_int,
    rels: *mut pg_sys::List,
) -> *mut pg_sys::RelOptInfo {
    // SAFETY: the caller's promise.
    unsafe {
        if pg_sys::enable_geqo && levels >= pg_sys::geqo_threshold {
            geqo(root, levels, rels)
        } else {
            standard_join_search(root, levels, rels)
        }
    }
}

pub type Searcher = unsafe extern "C-unwind" fn(
    *mut pg_sys::PlannerInfo,
    c_int,
    *mut pg_sys::List,
) -> *mut pg_sys::RelOptInfo;

/// One call of the search. A level has several if it has a full join, or more tables than `join_collapse_limit`.
#[derive(Clone, Copy)]
pub struct Search {
    searcher: Searcher,
    inputs: *mut pg_sys::List,
    pub result: Rel,
}

/// The joins that a level's searches have made.
pub struct Joins(Rel, *mut pg_sys::List, *mut pg_sys::HTAB);

impl Joins {
    /// Makes them the level's again, and gives the join of all its relations.
    pub fn restore(self) -> Rel {
        // SAFETY: all live as long as the planning.
        unsafe { ((*self.0.root).join_rel_list, (*self.0.root).join_rel_hash) = (self.1, self.2) };
        self.0
    }
}

impl Search {
    /// # Safety
    /// `searcher` has made `result` of the list of relations `inputs`.
    pub unsafe fn new(searcher: Searcher, inputs: *mut pg_sys::List, result: Rel) -> Self {
        Self { searcher, inputs, result }
    }

    /// Sets a level's joins aside, as GEQO does after each tour, and repeats all its searches. Gives the former joins, and the
    /// new result of the last search.
    pub fn repeat(all: &[Self]) -> (Joins, Rel) {
        let last = all.last().expect("there has been a search").result;
        let (root, mut results) = (last.root, Vec::new());
        // SAFETY: each search gets the same base relations as before, and the new results of those before it.
        unsafe {
            let list = ptr::replace(&raw mut (*root).join_rel_list, ptr::null_mut());
            let former = Joins(last, list, ptr::replace(&raw mut (*root).join_rel_hash, ptr::null_mut()));
            for &Self { searcher, inputs, .. } in all {
                let renewed = |input| {
                    all.iter()
                        .zip(&results)
                        .find(|(old, _)| old.result.raw == input)
                        .map_or(input, |(_, &new)| new)
                };
                let inputs = list_of(items::<pg_sys::RelOptInfo>(inputs).map(renewed));
                (*root).initial_rels = inputs;
                results.push(pg_guard_ffi_boundary(|| searcher(root, (*inputs).length, inputs)));
            }
            (former, Rel { root, raw: results[all.len() - 1] })
        }
    }
}

/// These functions add paths to a base relation whose old ones are in use. So unlike `add_path` they free none.
impl Rel {
    /// Adds those that no cheaper path makes needless, and says whether there were any.
    pub fn add_spare_paths(self, paths: impl IntoIterator<Item = Path>) -> bool {
        let mut has_added = false;
        for path in paths {
            // SAFETY: all are this relation's paths. The list stays in the order of their costs.
            unsafe {
                let outer = |path: Path| {
                    (*path.0)
                        .param_info
                        .as_ref()
                        .map_or(ptr::null_mut(), |parameters| parameters.ppi_req_outer)
                };
                let cheaper = Path::all(self.data().pathlist).take_while(|&old| !path.is_cheaper_than(old));
                let cheaper: Vec<_> = cheaper.collect();
                if !cheaper.iter().any(|&old| pg_sys::bms_is_subset(outer(old), outer(path))) {
                    let list = &raw mut (*self.raw).pathlist;
                    *list = pg_sys::list_insert_nth(*list, cheaper.len() as c_int, path.0.cast());
                    has_added = true;
                }
            }
        }
        // SAFETY: it has paths.
        has_added.then(|| unsafe { pg_sys::set_cheapest(self.raw) }).is_some()
    }

    /// Makes Appends of the members' present paths.
    pub fn append_again(self) {
        let members =
            self.members(&[]).into_iter().map(|(member, _)| member).filter(|member| !member.is_empty());
        let members = list_of(members.map(Self::raw));
        // SAFETY: they are its live members. The old lists are out of `add_path`'s reach meanwhile.
        let paths: Vec<_> = unsafe {
            let lists = [&raw mut (*self.raw).pathlist, &raw mut (*self.raw).partial_pathlist];
            let old = lists.map(|list| list.replace(ptr::null_mut()));
            pg_sys::add_paths_to_append_rel(self.root, self.raw, members);
            lists[1].write(old[1]);
            Path::all(lists[0].replace(old[0])).collect()
        };
        self.add_spare_paths(paths);
    }
}
