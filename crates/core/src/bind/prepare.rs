//! The device's work on large dictionaries, which comes before a plan is bound.
//!
//! First it *searches* them, for the entries that match a pattern or that are in a long list. Whatever PostgreSQL
//! must still evaluate is then narrowed down: the device *marks* the entries that the rows which may pass have.

use std::rc::Rc;

use foldhash::HashSet;

use super::binder::Binder;
use super::compile::Program;
use super::formula::Formula;
use super::prepared::Room;
use super::segment::{Located, Segment, link_of};
use super::term::Term;
use crate::Result;
use crate::bitmap::Bitmap;
use crate::format::dictionary::Dictionary;
use crate::format::segment::Header;
use crate::group_table::{Cell, GroupTable};
use crate::plan::{Use, Uses};
use crate::program::Op;
use crate::strings::{Chain, Link, Matcher, Patterns};

/// PostgreSQL evaluates so many entries in about the time of a launch.
pub const FEW_ENTRIES: u64 = 4096;
/// The host looks for so many strings in each dictionary itself.
const FEW_STRINGS: usize = 8;
/// A dictionary with more entries is numbered on the device.
pub const HOST_ENTRIES: u32 = 8192;
/// A test is evaluated for at most so many entries, or one for each `ROWS_PER_ENTRY` rows. With more, PostgreSQL's
/// own plan is quicker.
const MANY_ENTRIES: u64 = 1 << 17;
const ROWS_PER_ENTRY: u64 = 8;
/// Streaming so many entries through the device is assumed to cost as much as PostgreSQL's evaluation of one.
const STREAMED_PER_EVALUATED: u64 = 8;

/// A search in the dictionaries of one column.
pub struct Search {
    pub column: usize,
    purpose: Use,
    headers: Vec<*const Header>,
    pub links: Vec<Link>,
    /// One of these is given.
    pub patterns: Option<Patterns>,
    pub strings: Option<Rc<Dictionary>>,
}

/// A launch that marks entries. Each program comes with the position of its segment.
pub struct Marking {
    column: usize,
    pub programs: Vec<(usize, Program)>,
    pub table: GroupTable,
}

impl<'a> Binder<'a> {
    /// Has a column's strings numbered in a chain that has other columns too. It comes before [`Self::introduce`].
    pub fn number_in(&mut self, column: usize, chain: Rc<Chain>) {
        self.prepared.chains.insert(column, (chain, true));
    }

    /// Tells it of all segments, and of what the plan does with them.
    pub fn introduce(
        &mut self,
        uses: &Uses,
        segments: impl Iterator<Item = impl Segment + 'a> + Clone,
        mut room: Room,
    ) {
        let entries = |column: usize| {
            segments.clone().map(|segment| u64::from(segment.header().columns[column].entries())).sum::<u64>()
        };
        let (mut columns, mut numbered) = (HashSet::default(), Vec::new());
        for &(column, purpose) in &uses.0 {
            if columns.insert(column) {
                let chunks = segments.clone().flat_map(|segment| segment.header().columns[column].chunks());
                room.resident = room.resident.saturating_sub(chunks.map(|span| u64::from(span.len)).sum());
            }
            if !self.classes[column].is_opaque()
                || matches!(purpose, Use::Codes | Use::Paired)
                || self.prepared.uses.contains(&(column, purpose))
            {
                continue;
            }
            self.prepared.uses.extend((entries(column) > FEW_ENTRIES).then_some((column, purpose)));
            numbered.extend(matches!(purpose, Use::Key | Use::Order(_) | Use::Length).then_some(column));
        }
        self.prepared.room = room;
        for column in numbered {
            let links = segments.clone().map(|segment| link_of(&segment, column)).collect::<Option<Vec<_>>>();
            let chain = links.map(|links| Chain::new(links.into_iter()));
            if let Some(chain) =
                chain.filter(|chain| room.holds(chain) && self.prepared.chain(column).is_none())
            {
                let is_large = chain.links.iter().any(|link| link.column.entries() > HOST_ENTRIES);
                room.resident -= if is_large { chain.footprint() } else { 0 };
                self.prepared.chains.insert(column, (Rc::new(chain), is_large));
            }
        }
        if !self.prepared.uses.is_empty() {
            self.prepared.segments = segments.map(|segment| Box::new(segment) as _).collect();
        }
    }

    /// The searches that are worth a launch, in the segments that are in scope.
    pub fn searches(&mut self) -> Vec<Search> {
        let mut searches = Vec::new();
        for &(column, purpose) in &self.prepared.uses {
            let (patterns, strings) = match purpose {
                Use::Test(test) if !self.host.is_withheld(test) => {
                    match self.host.byte_test(test).as_deref().map(|test| &test.matcher) {
                        Some(Matcher::Patterns(patterns)) => (Some(patterns.clone()), None),
                        Some(Matcher::Members(members)) => (None, Some(members.clone())),
                        _ => continue,
                    }
                }
                _ => continue,
            };
            let strings = strings.filter(|strings| strings.len() > FEW_STRINGS);
            let found = self.scope.iter().filter_map(|scoped| {
                let link = link_of(&*scoped.segment, column).filter(|link| link.column.entries() > 0)?;
                Some((std::ptr::from_ref(scoped.segment.header()), link))
            });
            let (headers, links): (Vec<_>, Vec<_>) = found.unzip();
            let entries: u64 = links.iter().map(|link| u64::from(link.column.entries())).sum();
            // Where there are more strings than entries, it is quicker to look for the entries among them.
            let strings = strings.filter(|strings| (strings.len() * links.len()) as u64 <= 4 * entries);
            if entries > FEW_ENTRIES && (patterns.is_some() || strings.is_some()) {
                searches.push(Search { column, purpose, headers, links, patterns, strings });
            }
        }
        searches
    }

    /// Takes in the entries of a search's link that match its patterns.
    pub fn matched(&mut self, search: &Search, link: usize, entries: Bitmap) {
        self.prepared.matched.insert((search.purpose, search.headers[link]), Rc::new(entries));
    }

    /// The links of a search that have not been matched, and of which many entries matter. Each comes with the position
    /// of its segment.
    pub fn worth_streaming(&self, search: &Search) -> Vec<(usize, usize)> {
        let of_link = |(link, &header): (usize, _)| {
            let scoped = self.scope.iter().find(|scoped| std::ptr::eq(scoped.segment.header(), header))?;
            let needed = self.prepared.count(search.column, &*scoped.segment, None);
            (needed * STREAMED_PER_EVALUATED >= search.links[link].column.entries().into())
                .then_some((link, scoped.position))
        };
        let is_left =
            |&(_, &header): &(usize, _)| !self.prepared.matched.contains_key(&(search.purpose, header));
        search.headers.iter().enumerate().filter(is_left).filter_map(of_link).collect()
    }

    /// Takes in the key that each of a search's strings has in a link.
    pub fn located(&mut self, search: &Search, link: usize, keys: Vec<u32>) {
        self.prepared.located.insert((search.purpose, search.headers[link]), keys.into());
    }

    /// How many entries PostgreSQL, or the host, would go through for a use.
    fn load(&mut self, column: usize, purpose: Use) -> u64 {
        let is_numbered = self.prepared.large_chain(column).is_some();
        let test = match purpose {
            Use::Key | Use::Length if is_numbered => return 0,
            Use::Order(position) if is_numbered && self.host.sorts_bytewise(position) => return 0,
            Use::Lookup(lookup) if self.host.reads_prefix(lookup.number) => return 0,
            Use::Test(test) if self.host.is_withheld(test) => return 0,
            Use::Test(test) => self.host.byte_test(test),
            _ => None,
        };
        let of_segment = |segment: &dyn Segment| {
            let matched = self.prepared.matched.get(&(purpose, std::ptr::from_ref(segment.header())));
            match (test.as_deref().map(|test| (&test.matcher, test.matched)), matched) {
                (Some((Matcher::Members(_) | Matcher::Intervals(_), _)), _)
                | (Some((_, Some(_))), Some(_)) => 0,
                _ => self.prepared.count(column, segment, matched.map(|matched| &**matched)),
            }
        };
        self.scope.iter().map(|scoped| of_segment(&*scoped.segment)).sum()
    }

    /// The columns of which so many entries would be evaluated that it pays to mark those that matter.
    pub fn crowded_columns(&mut self) -> Vec<usize> {
        let mut columns = Vec::new();
        for (column, purpose) in self.prepared.uses.clone() {
            if !columns.contains(&column) && self.load(column, purpose) > FEW_ENTRIES {
                columns.push(column);
            }
        }
        columns
    }

    /// The launches that mark a column's entries, each in a table of at most `bytes`.
    pub fn markings(&mut self, column: usize, bytes: u64) -> Result<Vec<Marking>> {
        let mut markings = Vec::<Marking>::new();
        for scoped in self.scope.iter().filter(|scoped| scoped.possible != Formula::Constant(true)) {
            let located = Located::new(&*scoped.segment, column);
            let (entries, words) = (located.column.entries(), located.column.entries().div_ceil(64));
            if entries == 0 || 8 * u64::from(words) > bytes {
                continue;
            }
            if markings.last().is_none_or(|last| last.table.bytes() + 8 * u64::from(words) > bytes) {
                markings.push(Marking {
                    column,
                    programs: Vec::new(),
                    table: GroupTable::direct(0, vec![Cell::Bits]),
                });
            }
            let Marking { programs, table, .. } = markings.last_mut().expect("there is one");
            let rows = scoped.possible.clone().and(located.with_keys(&[(0, i128::from(entries) - 1)]));
            let mut writer = Program::filtered(&rows, &Formula::Constant(false), &mut self.tables)?;
            let bit: Term = located.key().plus(64 * i64::from(table.slots));
            writer.sink(Op::Mark, &bit, 0)?;
            programs.push((scoped.position, writer.finish()));
            table.slots += words;
        }
        Ok(markings)
    }

    /// Takes in the content of such a table.
    pub fn marked(&mut self, marking: &Marking, mut words: &[u64]) {
        for &(position, _) in &marking.programs {
            let header = self.prepared.segments[position].header();
            let marked_words =
                words.split_off(..header.columns[marking.column].entries().div_ceil(64) as usize);
            self.prepared.marked.insert(
                (marking.column, header),
                Bitmap::from_words(marked_words.expect("the table has them all")),
            );
        }
    }

    /// Leaves to PostgreSQL's rows the tests that still have too many entries.
    pub fn abandon_crowded_tests(&mut self) {
        let most = MANY_ENTRIES.max(
            self.prepared.segments.iter().map(|segment| u64::from(segment.header().rows)).sum::<u64>()
                / ROWS_PER_ENTRY,
        );
        for (column, purpose) in self.prepared.uses.clone() {
            if let Use::Test(test) = purpose
                && self.load(column, purpose) > most
            {
                self.prepared.abandoned.insert(test);
            }
        }
    }
}
