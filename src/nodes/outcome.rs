//! Runs at the end of a statement: counts what its nodes have done, and starts a loader if the device was cold.

use super::aggregate::Aggregate;
use super::declined;
use super::join::Join;
use super::scan::Scan;
use crate::client;
use crate::device::{crowd, loader};
use crate::pg::executor::statement::{Statement, forget_plans};
use crate::stats::{self, Explanation, Outcome};

/// The statement has run, and its nodes have yet to end.
pub fn follow_up(statement: Statement, mark: u32) {
    crowd::leave();
    count(statement, mark);
    match declined::cold_scans(mark) {
        // The plan may be a cached one.
        Some(_) if client::is_ready() => forget_plans(),
        Some((columns, penalty)) => loader::want(columns, Vec::new(), penalty),
        None => {}
    }
    loader::start_if_wanted();
}

fn count(statement: Statement, mark: u32) {
    let ((mut explanation, is_routine), mut outcome) = (declined::explanation(mark), Outcome::default());
    if !is_routine {
        statement.each_node(&mut |node| {
            node.visit(|scan: &mut Scan| scan.report(&mut outcome));
            node.visit(|join: &mut Join| join.report(&mut outcome));
            node.visit(|aggregate: &mut Aggregate| aggregate.report(&mut outcome));
        });
    }
    if let Some(reason) = outcome.fallback.clone() {
        explanation = Explanation { reason, ..explanation };
    }
    stats::count(statement, &outcome, &explanation, is_routine);
}
