//! What a reader sees of an index: its segments, and its tail made into segments too.
//!
//! A reader holds no lock between pages, and freed pages are reused at once. So any read may fail
//! on a stamp; [`Index::read`] then starts again, unless nothing has changed, which means damage.

use std::cell::{Cell, RefCell};
use std::mem::ManuallyDrop;
use std::rc::Rc;

use foldhash::HashMap;
use opencl_ext_core::format::builder::Builder;
use opencl_ext_core::format::directory::{Entry, Meta, TailPage};
use opencl_ext_core::format::reserve::reserve_pages;
use opencl_ext_core::format::space::Extents;
use opencl_ext_core::{Id, Result};
use pgrx::pg_sys::{self, Oid};

use super::Index;
use super::segment::{Segment, Source};
use crate::error::{self, Error};
use crate::pg::storage::relation::file_of;

/// The tail is kept in pieces of this many pages, so that an insert makes only the last one stale.
const PIECE_PAGES: u64 = 16;
const MAX_ATTEMPTS: u32 = 50;

#[derive(Clone)]
pub struct View {
    pub meta: Meta,
    pub sealed: Rc<[Rc<Segment>]>,
    pub tail: Vec<Rc<Segment>>,
}

struct Piece {
    first: u64,
    /// The tail page that follows the piece.
    next: TailPage,
    /// The bytes used in the piece's last page, if that was the last page of the tail and so may still grow.
    open_bytes: Option<usize>,
    segment: Option<Rc<Segment>>,
}

/// What this backend remembers of one index.
struct Known {
    /// The index's id and its file. The id alone is not enough, because a copied file keeps it and then
    /// changes independently.
    identity: (Id, (Oid, Oid)),
    directory: Option<Id>,
    sealed: Rc<[Rc<Segment>]>,
    pieces: Vec<Piece>,
}

impl Known {
    fn blobs(&self) -> impl Iterator<Item = Id> + '_ {
        self.sealed
            .iter()
            .chain(self.pieces.iter().flat_map(|piece| &piece.segment))
            .flat_map(|segment| segment.blobs())
    }
}

thread_local! {
    static KNOWN: RefCell<ManuallyDrop<HashMap<Oid, Known>>> = RefCell::default();
    /// Blobs that no index has any more, and that a device may still hold.
    static GONE: RefCell<ManuallyDrop<Vec<Id>>> = RefCell::default();
    static INVALIDATED: Cell<bool> = const { Cell::new(false) };
}

pub(super) fn watch_invalidations() {
    extern "C-unwind" fn invalidated(_argument: pg_sys::Datum, _relation: Oid) {
        INVALIDATED.set(true);
    }
    // SAFETY: the callback only sets a flag.
    unsafe { pg_sys::CacheRegisterRelcacheCallback(Some(invalidated), pg_sys::Datum::null()) }
}

/// Marks a blob that is used by one query only.
pub fn discard(blob: Id) {
    GONE.with_borrow_mut(|gone| gone.push(blob));
}

/// The blobs that have been replaced, or whose index has been dropped or rebuilt, since the last call.
/// Also whether any relation has changed meanwhile.
pub fn take_gone() -> (Vec<Id>, bool) {
    let invalidated = INVALIDATED.replace(false);
    if invalidated {
        let files: Vec<_> =
            KNOWN.with_borrow(|all| all.iter().map(|(&oid, known)| (oid, known.identity.1)).collect());
        for (oid, _) in files.into_iter().filter(|&(oid, file)| file_of(oid) != Some(file)) {
            let known = KNOWN.with_borrow_mut(|all| all.remove(&oid));
            GONE.with_borrow_mut(|gone| gone.extend(known.iter().flat_map(Known::blobs)));
        }
    }
    let gone = ManuallyDrop::into_inner(GONE.take());
    if !gone.is_empty() {
        super::segment::forget(&gone);
    }
    (gone, invalidated)
}

impl Index<'_> {
    /// Runs `work` on a view of the index. It starts again if the index changed during the read, or if `work`
    /// returns `None`. The second argument of `work` is the number of earlier attempts.
    pub fn read<T>(&self, mut work: impl FnMut(&View, u32) -> error::Result<Option<T>>) -> error::Result<T> {
        for attempt in 0..MAX_ATTEMPTS {
            let meta = self.store.meta()?;
            match self.view(meta.clone()).map_err(Error::from).and_then(|view| work(&view, attempt)) {
                Ok(Some(result)) => return Ok(result),
                Ok(None) => {}
                Err(Error::Index(failure)) if self.has_moved_on(&meta, &failure)? => {}
                Err(error) => return Err(error),
            }
        }
        Err(Error::Unsettled)
    }

    /// Returns the segments of `view`, ready to be read.
    pub fn sources<'a>(&'a self, view: &'a View) -> impl Iterator<Item = Source<'a>> + Clone {
        view.segments().map(|segment| self.source(segment))
    }

    pub fn source<'a>(&'a self, segment: &'a Rc<Segment>) -> Source<'a> {
        Source { segment, store: Some(&self.store) }
    }

    /// Whether a read has failed only because the index has changed since `meta` was read, and reused the page.
    pub fn has_moved_on(&self, meta: &Meta, failure: &opencl_ext_core::Error) -> Result<bool> {
        Ok(matches!(failure, opencl_ext_core::Error::Stamp(_))
            && self.store.meta()?.generation() != meta.generation())
    }

    /// Passes on the outcome of work on a view that [`Self::read`] has let go of. A page that maintenance has reused
    /// since makes it [`Error::Unsettled`], and damage is raised.
    pub fn judged<T>(&self, view: &View, outcome: error::Result<T>) -> error::Result<T> {
        match outcome {
            Err(Error::Index(failure)) if self.has_moved_on(&view.meta, &failure)? => Err(Error::Unsettled),
            Err(Error::Index(damage)) if !matches!(damage, opencl_ext_core::Error::TooLarge(_)) => {
                self.or_raise(Err(damage))
            }
            outcome => outcome,
        }
    }

    /// Whether no row has left the index, or moved within it, since the view was taken.
    pub fn is_current(&self, view: &View) -> Result<bool> {
        Ok(self.store.meta()?.generation() == view.meta.generation())
    }

    /// Counts the pages that are neither in use nor in the reserve for VACUUM.
    pub fn free_pages(&self, view: &View) -> Result<u64> {
        let entries: Vec<_> = view.sealed.iter().filter_map(|segment| segment.entry()).cloned().collect();
        let taken = view.meta.blob_pages(&entries).map(Extents::len).sum::<usize>() + reserve_pages(&entries);
        let taken = 1 + taken + self.store.tail_blocks(&view.meta)?.len();
        Ok(u64::from(self.relation().blocks()).saturating_sub(taken as u64))
    }

    fn view(&self, meta: Meta) -> Result<View> {
        let (oid, identity) = (self.relation().oid(), (meta.id, self.relation().file()));
        KNOWN.with_borrow_mut(|all| {
            let fresh = || Known { identity, directory: None, sealed: Rc::new([]), pieces: Vec::new() };
            let known = all.entry(oid).or_insert_with(fresh);
            if known.identity != identity {
                GONE.with_borrow_mut(|gone| gone.extend(known.blobs()));
                *known = fresh();
            }
            self.refresh_sealed(&meta, known)?;
            self.refresh_tail(&meta, &mut known.pieces)?;
            let tail = known.pieces.iter().filter_map(|piece| piece.segment.clone()).collect();
            Ok(View { sealed: known.sealed.clone(), tail, meta })
        })
    }

    fn refresh_sealed(&self, meta: &Meta, known: &mut Known) -> Result<()> {
        let directory = meta.generation().0;
        if known.directory == directory {
            return Ok(());
        }
        let old: HashMap<Id, _> = known.sealed.iter().map(|segment| (segment.id(), segment)).collect();
        let classes = self.stored_classes(meta);
        let load = |entry: Entry| match old.get(&entry.blob.id) {
            Some(segment) => Ok(Rc::new(segment.with_entry(entry))),
            None => {
                self.with_intervals_as_numbers(Segment::stored(self.store.header(&entry, &classes)?, entry))
            }
        };
        let sealed: Rc<[_]> = self.store.entries(meta)?.into_iter().map(load).collect::<Result<_>>()?;
        let kept: foldhash::HashSet<Id> = sealed.iter().flat_map(|segment| segment.blobs()).collect();
        GONE.with_borrow_mut(|gone| {
            gone.extend(known.sealed.iter().flat_map(|s| s.blobs()).filter(|id| !kept.contains(id)))
        });
        (known.directory, known.sealed) = (directory, sealed);
        Ok(())
    }

    fn refresh_tail(&self, meta: &Meta, pieces: &mut Vec<Piece>) -> Result<()> {
        let last = meta.tail_last;
        let used = self.store.page(last.block, meta.tail_stamp(last.ordinal), |page| Ok(page.used()))?;
        let current = |piece: &Piece| {
            piece.open_bytes.is_none_or(|bytes| (piece.next.ordinal, bytes) == (last.ordinal + 1, used))
        };
        let valid = match pieces.first() {
            Some(piece) if piece.first == meta.tail_first.ordinal => {
                pieces.iter().take_while(|piece| current(piece)).count()
            }
            _ => 0,
        };
        GONE.with_borrow_mut(|gone| {
            gone.extend(pieces.drain(valid..).filter_map(|piece| Some(piece.segment?.id())))
        });
        loop {
            let from = pieces.last().map_or(meta.tail_first, |piece| piece.next);
            if from.ordinal > last.ordinal {
                return Ok(());
            }
            let (mut builder, mut open_bytes) = (Builder::new(&self.stored_classes(meta), usize::MAX), None);
            let end = (from.ordinal + PIECE_PAGES).min(last.ordinal + 1);
            let next = self.store.walk_tail(meta, from, end, |page, payload| {
                open_bytes = (page == last).then_some(payload.len());
                self.store.decode_page(payload, &mut builder)
            })?;
            let segment = builder
                .finish()
                .map(|image| self.with_intervals_as_numbers(Segment::in_memory(image)))
                .transpose()?;
            pieces.push(Piece { first: from.ordinal, next, open_bytes, segment });
        }
    }
}

impl View {
    pub fn segments(&self) -> impl Iterator<Item = &Rc<Segment>> + Clone {
        self.sealed.iter().chain(&self.tail)
    }
}
