//! A condition that has been bound to one segment.

use super::formula::Formula;
use super::host::Verdict;
use super::segment::Located;

/// A condition on one segment: it fails outside `possible`, and inside it holds unless `recheck` does.
#[derive(Debug, Clone)]
pub struct Filter {
    pub(super) possible: Formula,
    pub(super) recheck: Formula,
}

impl Filter {
    pub(super) fn exact(possible: Formula) -> Self {
        Self { possible, recheck: Formula::Constant(false) }
    }

    /// Holds where `holds` does, except that nothing is known where `recheck` does.
    pub(super) fn with_recheck(holds: Formula, recheck: Formula) -> Self {
        Self { possible: holds.or(recheck.clone()), recheck }
    }

    pub(super) fn add_recheck(&mut self, recheck: Formula) {
        self.recheck = std::mem::replace(&mut self.recheck, Formula::Constant(false)).or(recheck);
    }

    /// `sure` and `possible` are the rows that have the verdict's keys.
    pub(super) fn judged(
        located: Located,
        verdict: &Verdict,
        sure: Formula,
        possible: Option<Formula>,
    ) -> Self {
        if possible.is_none() && located.column.first_code() == 0 {
            return Self::exact(sure);
        }
        let sure = sure.or(located.is_null().and(Formula::Constant(verdict.null)));
        let mut recheck = located.with_code(located.column.unknown_code().filter(|_| verdict.unknown));
        if let Some(possible) = possible {
            recheck = recheck.or(possible.and(sure.clone().negated()));
        }
        Self::with_recheck(sure, recheck)
    }

    pub(super) fn undecidable() -> Self {
        Self::with_recheck(Formula::Constant(false), Formula::Constant(true))
    }

    /// The filter that every row passes which might pass this one.
    pub fn without_recheck(self) -> Self {
        Self::exact(self.possible)
    }

    /// The filter that only the rows pass which surely pass this one.
    pub fn only_sure(&self) -> Self {
        Self::exact(self.sure())
    }

    pub(super) fn sure(&self) -> Formula {
        self.possible.clone().and(self.recheck.clone().negated())
    }

    /// Whether the segment can be skipped.
    pub fn rejects_all(&self) -> bool {
        self.possible == Formula::Constant(false)
    }

    pub fn admits_all(&self) -> bool {
        self.possible == Formula::Constant(true)
    }

    pub fn is_exact(&self) -> bool {
        self.recheck == Formula::Constant(false)
    }
}
