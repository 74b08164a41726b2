//! Why a query did not use an index, for `opencl.explain_declined`.

use std::cell::RefCell;

use pgrx::pg_sys::{self, Oid};

use crate::error::notice;
use crate::pg::node::Node;
use crate::pg::planner::Rel;
use crate::pg::relation::relation_name;
use crate::pg::statement;
use crate::settings;

pub enum Reason {
    Disabled,
    Sampled,
    ChangesRows,
    SystemColumn,
    NotCovered,
    NoCondition,
    TooLarge(String),
    Dearer,
    GroupingSets,
    Lateral,
    /// An expression of a relation, and what is wrong with it.
    Expression(Rel, Node, &'static str),
}

impl Reason {
    fn words(&self) -> String {
        match self {
            Self::Disabled => "opencl.enabled is off".into(),
            Self::Sampled => "the query samples the table".into(),
            Self::ChangesRows => "the query changes or locks rows".into(),
            Self::SystemColumn => "the query reads a system column other than ctid and tableoid".into(),
            Self::NotCovered => "the query's conditions do not imply the index's predicate".into(),
            Self::NoCondition => "no condition of the query can be evaluated on its columns".into(),
            Self::TooLarge(limit) => format!("the query is too large for the device: {limit}"),
            Self::Dearer => "PostgreSQL's own plan is estimated to cost less".into(),
            Self::GroupingSets => "the query has grouping sets".into(),
            Self::Lateral => "the table has a lateral reference".into(),
            Self::Expression(rel, node, problem) => {
                format!("{} {problem}", node.describe(rel.table(), rel.number()))
            }
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Use {
    Scan,
    Aggregate,
}

struct Verdict {
    statement: pg_sys::TimestampTz,
    index: Oid,
    purpose: Use,
    /// `None` if it was used.
    reason: Option<String>,
}

thread_local! {
    static VERDICTS: RefCell<Vec<Verdict>> = const { RefCell::new(Vec::new()) };
}

/// Records a reason, or with `None` that the index is in the plan. The last word counts.
pub fn record(index: Oid, purpose: Use, reason: Option<&Reason>) {
    if settings::EXPLAIN_DECLINED.get() {
        let verdict = Verdict { statement: statement(), index, purpose, reason: reason.map(Reason::words) };
        VERDICTS.with_borrow_mut(|all| {
            all.retain(|own| {
                own.statement == verdict.statement && (own.index, own.purpose) != (index, purpose)
            });
            all.push(verdict);
        });
    }
}

pub fn announce() {
    let verdicts = VERDICTS.take();
    for verdict in verdicts.iter().filter(|own| own.statement == statement()) {
        let other = verdicts.iter().find(|own| own.index == verdict.index && own.purpose != verdict.purpose);
        let name = relation_name(verdict.index);
        match (verdict.purpose, &verdict.reason, other.map(|own| own.reason.is_some())) {
            (Use::Aggregate, Some(reason), Some(false)) => {
                notice(format!("opencl index \"{name}\" was not used for the aggregation: {reason}")).notice()
            }
            (Use::Aggregate, Some(reason), _) | (Use::Scan, Some(reason), None) => {
                notice(format!("opencl index \"{name}\" was not used: {reason}")).notice()
            }
            _ => {}
        }
    }
}
