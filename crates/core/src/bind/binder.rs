//! The state of one binding. Each kind of expression adds its methods in a file of its own.

use foldhash::HashMap;

use super::filter::Filter;
use super::formula::Formula;
use super::host::Host;
use super::known::Known;
use super::prepared::Prepared;
use super::segment::Segment;
use super::tables::Tables;
use crate::format::segment::Header;
use crate::value::Class;

/// Binds one plan to the segments of one index.
pub struct Binder<'a> {
    pub(super) classes: &'a [Class],
    pub(super) host: &'a mut dyn Host,
    pub tables: Tables,
    /// The most bytes that the distinct values of one grouping or sort key may take.
    pub memory: usize,
    /// The number of each segment's first row, where that is not 0.
    pub first_rows: HashMap<*const Header, u64>,
    pub(super) scope: Vec<ScopedSegment<'a>>,
    /// While the scope is found, whatever needs many evaluations by PostgreSQL counts as unknown.
    pub(super) is_finding_scope: bool,
    pub(super) prepared: Prepared<'a>,
    /// The filters of tests on dictionaries, by test and segment.
    pub(super) tested: HashMap<(usize, *const Header), Filter>,
    pub(super) lookups: HashMap<usize, Known>,
    pub(super) evaluations: u64,
    /// The evaluations, made or foreseen, of the look-ups that need runs, and the runs that are kept.
    pub(super) run_evaluations: u64,
    pub(super) runs_kept: usize,
    /// The bytes of the entries whose images are kept for other segments.
    pub(super) entry_bytes: usize,
    /// While a key is bound to a segment, the rows that it is computed for.
    pub(super) passing: Option<Formula>,
}

/// A segment in which some rows may pass, whatever the look-ups give.
pub(super) struct ScopedSegment<'a> {
    pub segment: Box<dyn Segment + 'a>,
    /// The segment's position among all segments.
    pub position: usize,
    pub possible: Formula,
}

impl<'a> Binder<'a> {
    pub fn new(classes: &'a [Class], host: &'a mut dyn Host) -> Self {
        let (tables, scope, is_finding_scope, lookups, evaluations) = Default::default();
        let (prepared, tested, first_rows, run_evaluations, runs_kept, entry_bytes) = Default::default();
        let memory = usize::MAX;
        Self {
            classes,
            host,
            tables,
            memory,
            first_rows,
            scope,
            is_finding_scope,
            prepared,
            tested,
            lookups,
            evaluations,
            run_evaluations,
            runs_kept,
            entry_bytes,
            passing: None,
        }
    }
}
