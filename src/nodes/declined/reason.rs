//! The reasons for which the planner passes an index over, and their words.

use crate::pg::nodes::node::Node;
use crate::pg::planner::rel::Rel;

pub const QUICK: &str = "PostgreSQL's own plan is quicker than one launch on the device";
pub const DEARER: &str = "PostgreSQL's own plan is estimated to cost less";
const ANALYZE: &str = "If the estimates are wrong, run ANALYZE; enable_seqscan = off overrules them.";
pub const ADVISE: &str = "cl_advise gives the CREATE INDEX statement that would serve.";
pub const INDEX_IT: &str = "An index can hold such an expression if its functions are immutable.";

#[derive(Clone)]
pub enum Reason {
    Disabled,
    Sampled,
    ChangesRows,
    SystemColumn,
    NotCovered,
    NoCondition,
    TooLarge(String),
    /// PostgreSQL's plan is so cheap that the query has not been looked at.
    Quick,
    Dearer,
    Cold,
    /// The index could aggregate only partitions that have few of the rows.
    FewRows,
    GroupingSets,
    Lateral,
    /// What keeps a join or a subquery from the device.
    Join(&'static str),
    /// A relation of the query, and what is wrong with it.
    Relation(Rel, &'static str),
    TooManyGroups,
    TooManyValues,
    /// An expression of a relation, and what is wrong with it.
    Expression(Rel, Node, &'static str),
    /// The indexes do not suffice for some expression, which may be known. The query's needs tell why.
    Uncomputable(Option<(Rel, Node)>),
}

/// A reason in words.
#[derive(Clone, PartialEq)]
pub struct Cause {
    pub problem: String,
    pub remedy: Option<&'static str>,
    /// Whether it may only be the effect of a missing column, or of an expression that the device does not know.
    pub is_symptom: bool,
}

impl Cause {
    pub fn new(problem: String, remedy: &'static str) -> Self {
        Self { problem, remedy: Some(remedy), is_symptom: false }
    }

    /// One text of all problems, and then of all remedies.
    pub fn sentences<'a>(causes: impl Iterator<Item = &'a Self>) -> String {
        let (mut problems, mut remedies) = (Vec::new(), Vec::new());
        for Self { problem, remedy, .. } in causes {
            problems.extend(Some(problem.as_str()).filter(|problem| !problems.contains(problem)));
            remedies.extend(remedy.filter(|remedy| !remedies.contains(remedy)));
        }
        remedies.iter().enumerate().fold(problems.join("; "), |text, (number, remedy)| {
            format!("{text}{} {remedy}", if number == 0 { "." } else { "" })
        })
    }
}

impl Reason {
    pub fn cause(&self) -> Cause {
        let is_symptom =
            matches!(self, Self::NoCondition | Self::Dearer | Self::FewRows | Self::Uncomputable(_));
        Cause { problem: self.problem(), remedy: self.remedy(), is_symptom }
    }

    fn problem(&self) -> String {
        match self {
            Self::Disabled => "opencl.enabled is off".into(),
            Self::Sampled => "the query samples the table".into(),
            Self::ChangesRows => "the query changes or locks rows".into(),
            Self::SystemColumn => "the query reads a system column other than ctid and tableoid".into(),
            Self::NotCovered => "the query's conditions do not imply the index's predicate".into(),
            Self::NoCondition => "the query has no condition on its columns".into(),
            Self::TooLarge(limit) => format!("the query is too large for the device: {limit}"),
            Self::Quick => QUICK.into(),
            Self::Dearer => DEARER.into(),
            Self::Cold => crate::error::Error::Cold.to_string(),
            Self::FewRows => "most rows are in partitions that the device cannot aggregate".into(),
            Self::GroupingSets => "the query has grouping sets".into(),
            Self::Lateral => "the table has a lateral reference".into(),
            Self::Join(problem) => (*problem).into(),
            Self::Relation(rel, problem) => format!("{} {problem}", rel.alias()),
            Self::TooManyGroups => {
                "the groups that PostgreSQL would have to merge are estimated to exceed work_mem".into()
            }
            Self::TooManyValues => {
                "the device cannot compute an expression or an aggregate of the query, and the columns that it reads \
                 are estimated to have too many values for PostgreSQL to evaluate it for each"
                    .into()
            }
            Self::Expression(rel, node, problem) => format!("{} {problem}", rel.describe(*node)),
            Self::Uncomputable(known) => {
                let what = known.map_or("an expression of the joined rows".into(), |(rel, node)| rel.describe(node));
                format!("{what} cannot be computed from the index on the device")
            }
        }
    }

    fn remedy(&self) -> Option<&'static str> {
        Some(match self {
            Self::Disabled => "Set opencl.enabled to on.",
            Self::ChangesRows => "Find the rows' keys in a subquery that neither changes nor locks them.",
            Self::NotCovered => "Repeat the predicate in the query, or index all rows.",
            Self::Dearer => ANALYZE,
            Self::Cold => "cl_prewarm makes it ready.",
            Self::FewRows => ADVISE,
            Self::Lateral => "Write it as a join.",
            Self::TooManyGroups => "Raise work_mem.",
            Self::TooManyValues | Self::Uncomputable(_) => INDEX_IT,
            _ => return None,
        })
    }
}
