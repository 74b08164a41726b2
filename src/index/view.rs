//! What a reader sees of an index: its segments, and its tail made into segments too.
//!
//! A reader holds no lock between pages, and freed pages are reused at once. So any read may fail
//! on a stamp; [`Index::read`] then starts again, unless nothing has changed, which means damage.

use std::cell::{Cell, RefCell};
use std::mem::ManuallyDrop;
use std::rc::Rc;

use foldhash::HashMap;
use opencl_ext_core::format::directory::{Entry, Meta, TailPage, TailPosition};
use opencl_ext_core::format::reserve::reserve_pages;
use opencl_ext_core::format::segment::Header;
use opencl_ext_core::format::space::Extents;
use opencl_ext_core::live::board::Reader;
use opencl_ext_core::live::hidden::Hidden;
use opencl_ext_core::live::posts::{self, PostedImage, PostedIndex};
use opencl_ext_core::strings::Origin;
use opencl_ext_core::{Id, Result};
use pgrx::pg_sys::{self, Oid};

use super::relation::Index;
use super::segment::{Segment, Source};
use super::tail::Decoded;
use crate::error::{self, Error};
use crate::pg::storage::relation::file_of;

const MAX_ATTEMPTS: u32 = 50;

#[derive(Clone)]
pub struct View {
    pub meta: Meta,
    pub sealed: Rc<[Rc<Segment>]>,
    pub tail: Vec<Rc<Segment>>,
}

/// What a follower has posted of an index, and where.
type Posted<'a> = (&'a Reader, &'a PostedIndex);

/// A piece of the tail. Each begins where the one before it ends.
struct Piece {
    /// The id under which the follower has posted the piece, if it was the follower that decoded it.
    posted: Option<Id>,
    end: TailPosition,
    /// Whether it stays as the tail grows. Otherwise it is decoded again with the entries that follow it.
    is_kept: bool,
    segment: Option<Rc<Segment>>,
}

impl Piece {
    fn discard(&self) {
        self.segment.iter().for_each(|segment| discard(segment.id()));
    }
}

/// What this backend remembers of one index.
struct Known {
    /// The index's id and its file. The id alone is not enough, because a copied file keeps it and then
    /// changes independently.
    identity: (Id, (Oid, Oid)),
    directory: Option<Id>,
    sealed: Rc<[Rc<Segment>]>,
    tail_first: TailPage,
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

/// Marks a blob that no later query will use.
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
            let view = self.view(None)?;
            match work(&view, attempt) {
                Ok(Some(result)) => return Ok(result),
                Ok(None) => {}
                Err(Error::Index(failure)) if self.has_moved_on(&view.meta, &failure)? => {}
                Err(error) => return Err(error),
            }
        }
        Err(Error::MustRestart)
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
    /// since makes it [`Error::MustRestart`], and damage is raised.
    pub fn judged<T>(&self, view: &View, outcome: error::Result<T>) -> error::Result<T> {
        match outcome {
            Err(Error::Index(failure)) if self.has_moved_on(&view.meta, &failure)? => Err(Error::MustRestart),
            Err(Error::Index(damage)) if !matches!(damage, opencl_ext_core::Error::TooLarge(_)) => {
                self.or_raise(Err(damage))
            }
            outcome => outcome,
        }
    }

    /// Whether no row has left the index since the view was taken.
    pub fn is_current(&self, view: &View) -> Result<bool> {
        Ok(!self.store.meta()?.may_have_lost_rows(&view.meta))
    }

    /// Counts the pages that are neither in use nor in the reserve for VACUUM.
    pub fn free_pages(&self, view: &View) -> Result<u64> {
        let entries: Vec<_> = view.sealed.iter().filter_map(|segment| segment.entry()).cloned().collect();
        let taken = view.meta.blob_pages(&entries).map(Extents::len).sum::<usize>() + reserve_pages(&entries);
        let taken = 1 + taken + self.store.tail_blocks(&view.meta)?.len();
        Ok(u64::from(self.relation().blocks()).saturating_sub(taken as u64))
    }

    /// Reads the index as it is now. Of the tail, it decodes only what a follower has not `posted`.
    pub fn view(&self, posted: Option<Posted>) -> error::Result<View> {
        self.settled_view(|meta| {
            self.with_known(meta, |meta, known| {
                let tail = self.tail_segments(&meta, posted, known)?;
                Ok(View { sealed: known.sealed.clone(), tail, meta })
            })
        })
    }

    /// Reads the sealed segments of the index as they are now, and leaves out the tail.
    pub fn sealed_view(&self) -> error::Result<View> {
        self.settled_view(|meta| {
            self.with_known(meta, |meta, known| {
                Ok(View { sealed: known.sealed.clone(), tail: Vec::new(), meta })
            })
        })
    }

    fn settled_view(&self, read: impl Fn(Meta) -> Result<View>) -> error::Result<View> {
        for _ in 0..MAX_ATTEMPTS {
            let meta = self.store.meta()?;
            match read(meta.clone()) {
                Err(failure) if self.has_moved_on(&meta, &failure)? => {}
                outcome => return Ok(outcome?),
            }
        }
        Err(Error::MustRestart)
    }

    /// Runs `read` on what this backend has cached of the index, once the sealed segments there are those of `meta`.
    fn with_known(&self, meta: Meta, read: impl FnOnce(Meta, &mut Known) -> Result<View>) -> Result<View> {
        let (oid, identity) = (self.relation().oid(), (meta.id, self.relation().file()));
        KNOWN.with_borrow_mut(|all| {
            let tail_first = meta.tail_first;
            let fresh =
                || Known { identity, directory: None, sealed: Rc::new([]), tail_first, pieces: Vec::new() };
            let known = all.entry(oid).or_insert_with(fresh);
            if known.identity != identity {
                GONE.with_borrow_mut(|gone| gone.extend(known.blobs()));
                *known = fresh();
            }
            self.refresh_sealed(&meta, known)?;
            read(meta, known)
        })
    }

    /// Brings the cached tail up to date, and returns its segments.
    fn tail_segments(
        &self,
        meta: &Meta,
        posted: Option<Posted>,
        known: &mut Known,
    ) -> Result<Vec<Rc<Segment>>> {
        let tail_first = meta.tail_first;
        if std::mem::replace(&mut known.tail_first, tail_first) != tail_first {
            known.pieces.drain(..).for_each(|piece| piece.discard());
        }
        if let Some(posted) = posted.filter(|(_, index)| index.tail == (meta.id, tail_first)) {
            self.adopt_pieces(meta, posted, &mut known.pieces)?;
        }
        self.refresh_tail(meta, &mut known.pieces)?;
        Ok(known.pieces.iter().filter_map(|piece| piece.segment.clone()).collect())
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
        let (end, classes) = (self.store.tail_end(meta)?, self.stored_classes(meta));
        while let Some(stale) = pieces.pop_if(|piece| !piece.is_kept && !piece.end.is_near(end)) {
            stale.discard();
        }
        let start = pieces.last().map_or(meta.tail_first.into(), |piece| piece.end);
        self.store.decode_pieces((meta, &classes), (start, end), |Decoded { end, is_full, image }| {
            let segment = image.map(|image| self.with_intervals_as_numbers(Segment::in_memory(image)));
            pieces.push(Piece { posted: None, end, is_kept: is_full, segment: segment.transpose()? });
            Ok(())
        })
    }

    /// Puts the follower's pieces in place of those that they cover, as far as they are still on its board.
    fn adopt_pieces(&self, meta: &Meta, (board, index): Posted, pieces: &mut Vec<Piece>) -> Result<()> {
        let same = pieces
            .iter()
            .zip(&index.pieces)
            .take_while(|(known, posted)| known.posted == Some(posted.id))
            .count();
        if same == index.pieces.len() && pieces.get(same).is_none_or(|next| next.posted.is_none()) {
            return Ok(());
        }
        pieces.drain(same..).for_each(|piece| piece.discard());
        for &posts::Piece { id, end, is_full, content } in &index.pieces[same..] {
            let mut segment = None;
            if let Some(PostedImage { bytes, rows, header }) = content {
                let Some(bytes) = board.bytes(bytes) else { break };
                let header = Header::decode(
                    &bytes[header.range()],
                    rows,
                    bytes.len() as u32,
                    &self.stored_classes(meta),
                )?;
                let origin = if is_full { Origin::SharedTail } else { Origin::Private };
                segment =
                    Some(self.with_intervals_as_numbers(Segment::named((id, origin), header, bytes))?);
            }
            pieces.push(Piece { posted: Some(id), end, is_kept: true, segment });
        }
        Ok(())
    }
}

impl View {
    pub fn segments(&self) -> impl Iterator<Item = &Rc<Segment>> + Clone {
        self.sealed.iter().chain(&self.tail)
    }

    /// The view without these rows of each of its segments.
    pub fn hiding(&self, hidden: Vec<Hidden>) -> Self {
        let hide = |(segment, hidden): (&Rc<Segment>, Hidden)| {
            if hidden.is_empty() { segment.clone() } else { Rc::new(segment.hiding(hidden)) }
        };
        let mut segments = self.segments().zip(hidden).map(hide);
        let sealed = segments.by_ref().take(self.sealed.len()).collect();
        // The latest entries are often all too new, and then need not be uploaded.
        let tail = segments.filter(|piece| piece.hidden.listed.len() < piece.header.rows as usize).collect();
        Self { meta: self.meta.clone(), sealed, tail }
    }
}
