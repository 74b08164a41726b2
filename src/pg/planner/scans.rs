//! The scans of tables at the bottom of one of PostgreSQL's paths.

use pgrx::pg_sys::{self, NodeTag};

use super::path::Path;
use crate::pg::check_stack_depth;
use crate::pg::nodes::list::{items, list_of};

pub struct HeapScan {
    /// The scan's cost for one run, and how often it runs. Under a limit, that can be less than once.
    pub cost: f64,
    pub runs: f64,
    /// The pages of its table, the cost of reading one in order, and how many processes share the scan.
    pub pages: f64,
    pub page_cost: f64,
    pub processes: f64,
    /// How many rows an index finds for it in each run. `None` for a sequential scan.
    pub found: Option<f64>,
    /// The cost of evaluating its filter and its outputs for those rows, subqueries included.
    pub evaluation: f64,
}

impl Path {
    /// The paths that it reads, as far as its kind is known.
    fn inputs(self) -> Vec<Self> {
        macro_rules! inputs {
            ($($(#[$version:meta])? $($tag:ident)|+ => $path:ident,)* ; $($other:pat => $inputs:expr,)*) => {
                match self.tag() {
                    $($(#[$version])? $(NodeTag::$tag)|+ => vec![Self((*self.0.cast::<pg_sys::$path>()).subpath)],)*
                    $($other => $inputs,)*
                }
            };
        }
        // SAFETY: each struct is, or begins with, the one that its tag is matched with.
        unsafe {
            inputs! {
                T_AggPath => AggPath,
                T_GroupPath => GroupPath,
                T_GroupingSetsPath => GroupingSetsPath,
                T_UniquePath => UniquePath,
                #[cfg(not(feature = "pg19"))]
                T_UpperUniquePath => UpperUniquePath,
                T_SortPath | T_IncrementalSortPath => SortPath,
                T_GatherPath => GatherPath,
                T_GatherMergePath => GatherMergePath,
                T_MaterialPath => MaterialPath,
                T_MemoizePath => MemoizePath,
                T_ProjectionPath => ProjectionPath,
                T_SubqueryScanPath => SubqueryScanPath,
                T_WindowAggPath => WindowAggPath,
                T_LimitPath => LimitPath,
                ;
                NodeTag::T_NestPath | NodeTag::T_MergePath | NodeTag::T_HashPath => {
                    let join = &*self.0.cast::<pg_sys::JoinPath>();
                    vec![Self(join.outerjoinpath), Self(join.innerjoinpath)]
                },
                NodeTag::T_AppendPath => items((*self.0.cast::<pg_sys::AppendPath>()).subpaths).map(Self).collect(),
                NodeTag::T_MergeAppendPath => {
                    items((*self.0.cast::<pg_sys::MergeAppendPath>()).subpaths).map(Self).collect()
                },
                _ => Vec::new(),
            }
        }
    }

    /// Adds the index scans that it consists of. Gives whether some are alternatives.
    fn add_index_scans(self, scans: &mut Vec<*mut pg_sys::IndexPath>) -> bool {
        check_stack_depth();
        let mut add_all = |paths: *mut pg_sys::List| {
            // SAFETY: both lists below are of paths.
            unsafe { items(paths) }.fold(false, |any, path| any | Self(path).add_index_scans(scans))
        };
        // SAFETY: each struct is that of its tag.
        unsafe {
            match self.tag() {
                NodeTag::T_BitmapAndPath => add_all((*self.0.cast::<pg_sys::BitmapAndPath>()).bitmapquals),
                NodeTag::T_BitmapOrPath => {
                    add_all((*self.0.cast::<pg_sys::BitmapOrPath>()).bitmapquals);
                    true
                }
                NodeTag::T_BitmapHeapPath => {
                    Self((*self.0.cast::<pg_sys::BitmapHeapPath>()).bitmapqual).add_index_scans(scans)
                }
                tag => {
                    scans.extend((tag == NodeTag::T_IndexPath).then_some(self.0.cast()));
                    false
                }
            }
        }
    }

    /// The cost of the conditions that a scan checks for each row, because none of its indexes enforces them.
    fn filter_cost(self) -> pg_sys::QualCost {
        let (mut scans, mut cost) = (Vec::new(), pg_sys::QualCost::default());
        let has_alternatives = self.add_index_scans(&mut scans);
        // SAFETY: all these lists are of clauses. cost_qual_eval needs no planner state, and reads each clause's cached cost.
        unsafe {
            let path = &*self.0;
            // The list of a partial index lacks the conditions that its predicate implies.
            let local = items::<pg_sys::RestrictInfo>((*path.parent).baserestrictinfo).filter(|&clause| {
                scans
                    .iter()
                    .all(|&scan| pg_sys::list_member_ptr((*(*scan).indexinfo).indrestrictinfo, clause.cast()))
            });
            let joining =
                path.param_info.as_ref().into_iter().flat_map(|parameters| items(parameters.ppi_clauses));
            let is_enforced = |clause: *mut pg_sys::RestrictInfo| {
                (has_alternatives && !(*clause).orclause.is_null())
                    || scans
                        .iter()
                        .any(|&scan| pg_sys::is_redundant_with_indexclauses(clause, (*scan).indexclauses))
            };
            let filter = list_of(local.chain(joining).filter(|&clause| !is_enforced(clause)));
            pg_sys::cost_qual_eval(&mut cost, filter, std::ptr::null_mut());
        }
        cost
    }

    /// Calls `visit` with each scan of a heap below it, given that it `runs` so often.
    pub fn each_scan(self, runs: f64, visit: &mut dyn FnMut(HeapScan)) {
        check_stack_depth();
        // SAFETY: each struct is that of its tag, and a scan's relation is a table.
        unsafe {
            let (path, inputs) = (&*self.0, self.inputs());
            let share = match self.tag() {
                NodeTag::T_Path if path.pathtype == NodeTag::T_SeqScan => Some(None),
                NodeTag::T_IndexPath => Some(Some((*self.0.cast::<pg_sys::IndexPath>()).indexselectivity)),
                NodeTag::T_BitmapHeapPath => {
                    let mut share = 0.0;
                    pg_sys::cost_bitmap_tree_node(
                        (*self.0.cast::<pg_sys::BitmapHeapPath>()).bitmapqual,
                        &mut 0.0,
                        &mut share,
                    );
                    Some(Some(share))
                }
                _ => None,
            };
            if let Some(share) = share {
                let (table, processes) =
                    (&*path.parent, if path.parallel_aware { path.parallel_workers + 1 } else { 1 });
                let mut page_cost = 0.0;
                pg_sys::get_tablespace_page_costs(table.reltablespace, &mut 0.0, &mut page_cost);
                let found = share.map(|share| share * table.tuples);
                let tested = found.unwrap_or(0.0).max(1.0) / f64::from(processes);
                let filter = found.map(|_| self.filter_cost()).unwrap_or_default();
                let evaluation = [(filter, tested), ((*path.pathtarget).cost, path.rows)]
                    .iter()
                    .map(|(cost, rows)| cost.startup + cost.per_tuple * rows)
                    .sum();
                return visit(HeapScan {
                    cost: self.cost(),
                    runs,
                    pages: table.pages.into(),
                    page_cost,
                    processes: processes.into(),
                    found,
                    evaluation,
                });
            }
            match inputs[..] {
                // The join's cost tells how often the inner side runs in full, whatever a cache or an early match spares it.
                [outer, inner] if self.tag() == NodeTag::T_NestPath && !(*inner.0).param_info.is_null() => {
                    outer.each_scan(runs, visit);
                    inner.each_scan(
                        runs * ((self.cost() - outer.cost()) / inner.cost().max(0.01))
                            .clamp(0.0, outer.rows()),
                        visit,
                    );
                }
                _ => {
                    let read = (self.cost() / inputs.iter().map(|input| input.cost()).sum::<f64>().max(0.01))
                        .min(1.0);
                    inputs.into_iter().for_each(|input| input.each_scan(runs * read, visit));
                }
            }
        }
    }
}
