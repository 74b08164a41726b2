//! What the follower keeps of one index and its table.

use std::io;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use opencl_ext_core::live::board::{Board, Post};
use opencl_ext_core::live::posts::{Fold, Order, State, Status};
use opencl_ext_core::live::visible::VisibleSet;
use opencl_ext_core::live::writers::{Author, Blocks, Changed, Running};
use opencl_ext_core::{Error, Result};
use pgrx::pg_sys;

use super::segments::Segments;
use crate::index::Store;
use crate::injection_points::{guarded, pause};
use crate::pg::check_for_interrupts;
use crate::pg::database_worker::isolated;
use crate::pg::report::notice;
use crate::pg::storage::heap_page::{HeapPage, Strategy};
use crate::pg::storage::relation::{OpenRelation, Relation, file_of};
use crate::pg::storage::snapshot::Snapshot;
use crate::pg::storage::visibility_map::not_all_visible_blocks;
use crate::pg::storage::wal::Change;

/// A round reads at least so many of a table's pages, however late it is.
const LEAST_PAGES: usize = 256;
/// So many pages are read as a sequential scan would, without filling shared buffers.
const BULK_PAGES: u64 = 1 << 14;
/// How often a quiet table is opened, to notice that it has been dropped.
const CHECK: Duration = Duration::from_secs(5);
/// How long a table that could not be read is left alone.
const REST: Duration = Duration::from_secs(60);
/// How old a snapshot may be.
const HISTORY: Duration = Duration::from_secs(30);

pub struct Round<'a> {
    pub snapshot: Snapshot,
    pub running: &'a Running,
    pub deadline: Instant,
}

enum Phase {
    Failed(Instant),
    New,
    /// The pages that were not all-visible are being read, and searched for writers whose WAL came before the order.
    FirstPass,
    /// The first pass has ended, under this snapshot.
    Following(Running),
}

pub struct Table {
    pub order: Order,
    pub status: Status,
    phase: Phase,
    /// The rows that the round's snapshot sees. The set is exact on all pages but the `stale` ones.
    visible: VisibleSet,
    stale: Blocks,
    pending: HashMap<Author, Changed>,
    history: Option<(Running, Post)>,
    segments: Segments,
    /// Whether the posted state is out of date.
    is_touched: bool,
    checked: Instant,
    expiry: Instant,
}

impl Table {
    pub fn new(order: Order) -> Self {
        Self {
            expiry: Instant::now() + order.duration,
            order,
            status: Status::Reading,
            phase: Phase::New,
            visible: VisibleSet::default(),
            stale: Blocks::default(),
            pending: HashMap::default(),
            history: None,
            segments: Segments::default(),
            is_touched: true,
            checked: Instant::now(),
        }
    }

    /// An order that `is_awaited` may be about maintenance whose WAL nobody has flushed.
    pub fn renew(&mut self, duration: Duration, is_awaited: bool) {
        self.is_touched |= is_awaited && !self.is_resting();
        self.expiry = self.expiry.max(Instant::now() + duration);
    }

    pub fn has_expired(&self) -> bool {
        self.expiry <= Instant::now()
    }

    pub fn is_settled(&self) -> bool {
        !self.is_touched && self.pending.is_empty()
    }

    pub fn has_backlog(&self) -> bool {
        self.is_touched && self.status != Status::Blocked
    }

    pub fn retire(mut self, board: &mut Board) {
        self.set_status(Status::Blocked, board);
        board.retire(self.pending.into_values().flat_map(|changed| changed.posted));
        self.segments.retire(board);
    }

    pub fn note(&mut self, change: &Change) {
        // The first pass that follows a rest needs nothing from before it.
        if self.is_resting() {
            return;
        }
        self.is_touched = true;
        if change.file == self.order.subject.table_file {
            self.pending.entry(change.author).or_default().recent.add(change.block);
        }
    }

    pub fn spill(&mut self, board: &mut Board) -> io::Result<()> {
        self.pending.values_mut().try_for_each(|changed| changed.spill(board))
    }

    /// Makes the pages of the writers that have ended stale, and adds those writers to the history.
    fn fold(&mut self, round: &Round, board: &mut Board) -> io::Result<()> {
        let mut writers = Vec::new();
        for (author, changed) in std::mem::take(&mut self.pending) {
            // Subtransactions are merged with their parent, so that a loop of them makes one writer.
            let running = match author {
                Author::Transaction(xid) => round.snapshot.running_parent(xid).map(Author::Transaction),
                Author::HotUpdate(xid) => round.snapshot.running_parent(xid).map(Author::HotUpdate),
                Author::Unknown => None,
            };
            if let Some(author) = running {
                self.pending.entry(author).or_default().absorb(changed);
                continue;
            }
            self.is_touched = true;
            if !matches!(author, Author::HotUpdate(_)) {
                changed.add_to(&mut self.stale, &board.reader).ok_or(io::ErrorKind::InvalidData)?;
            }
            match author {
                Author::Transaction(xid) => writers.push((xid, changed)),
                _ => board.retire(changed.posted),
            }
        }
        if !writers.is_empty() {
            let fold = Fold { writers, earlier: self.history.take() };
            let post = board.post(&fold)?;
            board.retire_after(
                HISTORY,
                fold.writers.into_iter().flat_map(|(_, changed)| changed.posted).chain([post]),
            );
            self.history = Some((round.running.clone(), post));
        }
        Ok(())
    }

    /// Reads the pages that have become stale, and the index, and posts the table's state.
    pub fn advance(&mut self, round: &Round, board: &mut Board) -> io::Result<()> {
        self.fold(round, board)?;
        let can_wait = self.status == Status::Reading && round.deadline < Instant::now();
        if can_wait || (!self.is_touched && self.checked.elapsed() < CHECK) || self.is_resting() {
            return Ok(());
        }
        self.checked = Instant::now();
        let is_current = match isolated(|| self.open_and_read(round))
            .and_then(|read| read.map_err(|error| error.to_string()))
        {
            Ok(is_current) => is_current,
            Err(message) => {
                self.fail(&message, board);
                return Ok(());
            }
        };
        self.is_touched = !is_current || !self.stale.0.is_empty();
        self.spill(board)?;
        let status = match &self.phase {
            _ if !is_current => Status::Blocked,
            Phase::Failed(_) | Phase::New | Phase::FirstPass => Status::Reading,
            Phase::Following(since) => {
                let state = State {
                    since: since.clone(),
                    history: self.history.clone(),
                    pending: self
                        .pending
                        .iter()
                        .map(|(&author, changed)| (author, changed.clone()))
                        .collect(),
                    stale: self.stale.clone(),
                    index: self.segments.post(&self.visible, board)?,
                };
                Status::Ready(board.post(&state)?)
            }
        };
        self.set_status(status, board);
        Ok(())
    }

    fn is_resting(&self) -> bool {
        matches!(self.phase, Phase::Failed(time) if time.elapsed() < REST)
    }

    /// Forgets all of the table, and starts again after a while.
    fn fail(&mut self, message: &str, board: &mut Board) {
        let subject = self.order.subject;
        notice(format!("the opencl follower cannot read index {} or its table: {message}", subject.index))
            .log();
        let (phase, status, expiry) = (Phase::Failed(Instant::now()), Status::Blocked, self.expiry);
        let fresh = Self { phase, status, expiry, is_touched: false, ..Self::new(self.order.clone()) };
        std::mem::replace(self, fresh).retire(board);
    }

    fn set_status(&mut self, status: Status, board: &mut Board) {
        if let Status::Ready(old) = std::mem::replace(&mut self.status, status) {
            board.retire([old]);
        }
    }

    /// False if the table or the index is locked or keeps changing. If either is gone, the order also expires.
    fn open_and_read(&mut self, round: &Round) -> Result<bool> {
        let subject = self.order.subject;
        let open = |oid: u32| OpenRelation::open_if_free(oid.into(), pg_sys::AccessShareLock);
        let table = open(subject.table);
        let index = table.as_ref().and_then(|_| open(subject.index));
        let both = table.as_ref().zip(index.as_ref()).map(|(table, index)| (table.get(), index.get()));
        let is_gone = match both {
            Some((table, index)) => {
                (table.locator(), index.locator()) != (subject.table_file, subject.index_file)
            }
            None => [subject.table, subject.index].into_iter().any(|oid| file_of(oid.into()).is_none()),
        };
        if is_gone {
            self.expiry = Instant::now();
        }
        let outcome = both.filter(|_| !is_gone).and_then(|(table, index)| {
            // Maintenance may reuse a page that is being read.
            let store = Store::new(index);
            (0..3)
                .map(|_| self.read(round, table, &store))
                .find(|outcome| !matches!(outcome, Err(Error::Stamp(_))))
        });
        index.into_iter().chain(table).for_each(OpenRelation::close);
        Ok(outcome.transpose()?.is_some())
    }

    fn read(&mut self, round: &Round, table: Relation, store: &Store) -> Result<()> {
        if let Phase::Failed(_) | Phase::New = self.phase {
            self.begin(table, store)?;
        }
        self.read_stale_pages(round, table);
        if let Phase::FirstPass = self.phase {
            if !self.stale.0.is_empty() {
                return Ok(());
            }
            self.phase = Phase::Following(round.running.clone());
        }
        self.segments.refresh(store, &self.order).map(drop)
    }

    /// Takes the three steps of [`crate::exec`]'s visibility check, which vouch for the rows of all-visible pages.
    fn begin(&mut self, table: Relation, store: &Store) -> Result<()> {
        let meta = self.segments.refresh(store, &self.order)?;
        pause("first_entries");
        // A running writer may have a page beyond the last entry's.
        let blocks = table.blocks();
        let not_all_visible = not_all_visible_blocks(table, blocks);
        if store.meta()?.may_have_lost_rows(&meta) && guarded("first_deletions") {
            return Err(Error::Stamp(0));
        }
        self.segments.add_rows_to(&mut self.visible, blocks);
        self.stale.0.extend(not_all_visible);
        self.phase = Phase::FirstPass;
        Ok(())
    }

    fn read_stale_pages(&mut self, round: &Round, table: Relation) {
        if self.stale.0.is_empty() {
            return;
        }
        // VACUUM cuts off only pages whose rows no snapshot sees, but the set may not know that yet.
        let (stale, blocks) = (std::mem::take(&mut self.stale).sorted(), table.blocks());
        let stale = stale.below(blocks.max(self.visible.blocks()));
        let strategy = if stale.count() < BULK_PAGES { Strategy::NORMAL } else { Strategy::bulk() };
        let seeds = matches!(self.phase, Phase::FirstPass) && guarded("seeding");
        let mut pages = Vec::new();
        for block in stale.iter() {
            if pages.len() >= LEAST_PAGES && pages.len() % 64 == 0 && round.deadline < Instant::now() {
                self.stale = stale.starting_at(block);
                break;
            }
            check_for_interrupts();
            let page = (block < blocks).then(|| HeapPage::read(table, block, strategy));
            let offsets = page.as_ref().map(|page| page.visible(round.snapshot)).unwrap_or_default();
            let mut last = None;
            for xid in page.iter().filter(|_| seeds).flat_map(|page| page.writers(round.snapshot)) {
                if last.replace(xid) != Some(xid) && round.snapshot.is_running(xid) {
                    self.pending.entry(Author::Transaction(xid)).or_default().recent.add(block);
                }
            }
            self.visible.replace_page(block, offsets);
            pages.push((block, offsets));
        }
        self.segments.revise(&pages);
    }
}
