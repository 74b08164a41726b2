//! The scans of tables at the bottom of one of PostgreSQL's paths.

use pgrx::pg_sys::{self, NodeTag};

use super::path::Path;
use crate::pg::check_stack_depth;
use crate::pg::nodes::list::items;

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
    /// The cost of evaluating its conditions and outputs for those rows, subqueries included.
    pub evaluation: f64,
}

impl Path {
    /// The paths that it reads, as far as its kind is known.
    fn inputs(self) -> Vec<Self> {
        macro_rules! inputs {
            ($($($tag:ident)|+ => $path:ident,)* ; $($other:pat => $inputs:expr,)*) => {
                match self.tag() {
                    $($(NodeTag::$tag)|+ => vec![Self((*self.0.cast::<pg_sys::$path>()).subpath)],)*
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
                let (mut joining, outputs) = (pg_sys::QualCost::default(), (*path.pathtarget).cost);
                if let Some(parameters) = path.param_info.as_ref() {
                    // Without the planner's state, the costs come from the clauses' caches or from the catalogue.
                    pg_sys::cost_qual_eval(&mut joining, parameters.ppi_clauses, std::ptr::null_mut());
                }
                let tested = found.unwrap_or(table.tuples).max(1.0) / f64::from(processes);
                let evaluation = [(table.baserestrictcost, tested), (joining, tested), (outputs, path.rows)]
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
