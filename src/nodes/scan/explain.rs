//! What EXPLAIN shows of the scan of one table.

use super::spec::{DEVICE_CONDITIONS, Origin, Spec};
use crate::device::Counters;
use crate::nodes::operators::operators;
use crate::nodes::visibility;
use crate::pg::executor::explain::Explain;
use crate::pg::executor::running::Running;

pub fn plan(explain: &Explain, node: Running, spec: &Spec) {
    if let Origin::Index(oid) = spec.origin {
        explain.relation(c"OpenCL Index", oid.into());
    }
    explain.conditions(c"Device Cond", &node.expressions(DEVICE_CONDITIONS));
}

pub fn run(explain: &Explain, spec: &Spec, counters: &Counters) {
    explain.operators(
        operators(&spec.plan.tree, if spec.secured { &[] } else { &counters.operators }),
        Vec::new(),
    );
    let Some(device) = counters.device.as_ref().filter(|_| explain.is_analyzing()) else { return };
    explain.text(c"Device", device);
    visibility::explain(explain, counters, spec.secured);
    if !spec.secured {
        counts(explain, spec, counters);
    }
    if counters.retries > 0 {
        explain.count(c"Retries", counters.retries);
    }
}

/// Shows the counts. They include rows that row security hides, so a secured scan must not show them.
fn counts(explain: &Explain, spec: &Spec, counters: &Counters) {
    explain.count(c"Segments Scanned", counters.segments_scanned);
    explain.count(c"Segments Skipped", counters.segments_skipped);
    if spec.plan.tree.pipeline().projection.is_some() {
        explain.count(c"Rows Read from Index", counters.rows_read);
    }
    explain.count(c"Candidates", counters.candidates);
    explain.count(c"Rows Rechecked", counters.rechecked);
    if counters.entries_evaluated > 0 {
        explain.count(c"Entries Evaluated", counters.entries_evaluated);
    }
    explain.count(c"Heap Fetches", counters.heap_fetches);
    explain.count(c"Bytes Uploaded", counters.bytes_uploaded);
    if counters.bits_resident.is_some() || counters.bytes_streamed > 0 {
        counters.bits_resident.inspect(|&bits| explain.count(c"Bits Resident", bits.into()));
        explain.count(c"Rows Decided", counters.rows_decided);
        explain.count(c"Rows Undecided", counters.rows_undecided);
        explain.count(c"Rows Refined", counters.rows_refined);
        explain.count(c"Bytes Streamed", counters.bytes_streamed);
    }
    explain.time(c"Kernel Time", counters.kernel_time);
}
