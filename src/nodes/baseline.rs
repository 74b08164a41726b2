//! The *baseline* is PostgreSQL's own path, against which the cost of ours is measured.
//!
//! Our costs stand for time. PostgreSQL's overstate time in two ways. They charge a cached page as if it came from a
//! disk, and they do not divide the cost of pages among the processes of a parallel scan. That excess is added to our
//! path as a *correction*, so that the planner compares like with like.

use super::cost;
use crate::pg::planner::path::{DISABLED, Path};
use crate::pg::planner::scans::HeapScan;
use crate::{client, settings};

/// What an index costs on a cached table for each descent and for each row that it finds, in `cpu_tuple_cost`.
const DESCENT: f64 = 50.0;
const FOUND_ROW: f64 = 15.0;

#[derive(Clone, Copy)]
pub struct Baseline {
    /// The planner's cost, and the part of it that takes no time.
    cost: f64,
    correction: f64,
}

impl Baseline {
    /// With `enable_seqscan` off the device is wanted whatever it costs, so there is no correction.
    pub fn new(path: Path) -> Self {
        let mut excess = 0.0;
        if settings::allows_sequential_scans() {
            path.each_scan(1.0, &mut |scan| {
                excess += scan.runs * cost::cached_share(scan.pages) * overcharge(&scan)
            });
        }
        Self { cost: path.cost(), correction: excess.min(path.cost()) }
    }

    pub fn correction(self) -> f64 {
        self.correction
    }

    /// The correction for a path of ours whose `children` are PostgreSQL's paths. Their costs include their part of it.
    pub fn correction_without(self, children: &[Path]) -> f64 {
        (self.correction() - children.iter().map(|&child| Self::new(child).correction()).sum::<f64>())
            .max(0.0)
    }

    /// The baseline's cost without the part that takes no time.
    pub fn time(self) -> f64 {
        self.cost - self.correction()
    }

    /// How much longer the baseline takes than a path of ours that has this cost.
    pub fn penalty(self, device_cost: f64) -> f64 {
        (self.time() - device_cost).max(0.0)
    }
}

/// By how much the cost of one run of a scan overstates its time, if its table is cached.
fn overcharge(scan: &HeapScan) -> f64 {
    let processes = if scan.processes > 1.0 { scan.processes.min(client::host_cores()) } else { 1.0 };
    match scan.found {
        _ if scan.cost >= DISABLED => 0.0,
        Some(rows) => {
            (scan.cost - scan.evaluation - (DESCENT + rows * FOUND_ROW / processes) * cost::units().1)
                .max(0.0)
        }
        None => scan.pages * scan.page_cost * (1.0 - 1.0 / processes),
    }
}
