//! The server's table of queries, in shared memory of a fixed size.
//!
//! A query's hash chooses a *set* of a few entries, which has its own lock. A new query replaces the least useful of its set.

use std::cell::OnceCell;
use std::hash::BuildHasher;
use std::sync::atomic::{AtomicI64, AtomicU64, Ordering::Relaxed};

use bytemuck::{Pod, Zeroable};
use pgrx::PgSqlErrorCode as Code;

use crate::pg::report::{Report, notice};
use crate::pg::shared_memory::Locked;
use crate::pg::statement;

const SETS: usize = 128;
const WAYS: usize = 16;
pub const NOTE_BYTES: usize = 2000;

#[derive(Clone, Copy, PartialEq, Eq, Hash, Zeroable)]
pub struct Key {
    /// It is 0 in a free entry.
    pub database: u32,
    pub role: u32,
    pub query: u64,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Totals {
    pub device_calls: u64,
    pub declined_calls: u64,
    pub fallback_calls: u64,
    pub kernel_nanoseconds: u64,
    pub heap_fetches: u64,
}

const TOTALS: usize = size_of::<Totals>() / size_of::<u64>();

struct Entry {
    key: Key,
    totals: [AtomicU64; TOTALS],
    /// When it was last counted other than as routine.
    noted_at: AtomicI64,
    digest: u64,
    note_bytes: usize,
}

struct Set {
    entries: [Entry; WAYS],
    notes: [[u8; NOTE_BYTES]; WAYS],
}

// SAFETY: it has nothing but integers.
unsafe impl Zeroable for Set {}

pub struct Update<'a> {
    pub totals: Totals,
    pub is_routine: bool,
    /// The note replaces one with another digest. Without a digest, only a new entry takes it.
    pub digest: Option<u64>,
    pub note: &'a dyn Fn() -> Vec<u8>,
}

type Sets = Result<&'static [Locked<Set>], &'static str>;

fn sets() -> Sets {
    thread_local! {
        static SETS_HERE: OnceCell<Sets> = const { OnceCell::new() };
    }
    let attach = || {
        // SAFETY: the name has the version of the layout, and is used nowhere else.
        unsafe { Locked::array(c"opencl_stat_queries_1", SETS) }.map_err(|problem| {
            notice(format!("this session's queries are not counted in cl_stat_queries: {problem}")).log();
            &*problem.leak()
        })
    };
    SETS_HERE.with(|sets| *sets.get_or_init(attach))
}

fn sets_or_raise() -> &'static [Locked<Set>] {
    sets().unwrap_or_else(|problem| {
        Report::new(Code::ERRCODE_OUT_OF_MEMORY, format!("no shared memory for cl_stat_queries: {problem}"))
            .hint("Make room for 4 MB of dynamic shared memory, and reconnect.")
            .raise()
    })
}

impl Entry {
    fn add(&self, update: &Update) {
        let amounts: [u64; TOTALS] = bytemuck::cast(update.totals);
        for (total, amount) in self.totals.iter().zip(amounts).filter(|&(_, amount)| amount > 0) {
            total.fetch_add(amount, Relaxed);
        }
        if !update.is_routine {
            self.noted_at.store(statement(), Relaxed);
        }
    }

    fn totals(&self) -> Totals {
        bytemuck::cast(self.totals.each_ref().map(|total| total.load(Relaxed)))
    }

    fn clear(&mut self) {
        let (totals, noted_at) = Default::default();
        *self = Self { key: Key::zeroed(), totals, noted_at, digest: 0, note_bytes: 0 };
    }

    /// Free entries come first, then those of routine queries by their calls, then the others by their age.
    fn worth(&self) -> (i64, u64) {
        (self.noted_at.load(Relaxed), self.totals().declined_calls)
    }
}

pub fn add(key: Key, update: &Update) {
    let Ok(sets) = sets() else { return };
    let set = &sets[foldhash::quality::FixedState::default().hash_one(key) as usize % SETS];
    let is_current =
        |entry: &&Entry| entry.key == key && update.digest.is_none_or(|digest| digest == entry.digest);
    if set.read(|set| set.entries.iter().find(is_current).map(|entry| entry.add(update))).is_some() {
        return;
    }
    let note = (update.note)();
    set.write(|Set { entries, notes }| {
        let known = entries.iter().position(|entry| entry.key == key);
        let way =
            known.or_else(|| (0..WAYS).min_by_key(|&way| entries[way].worth())).expect("a set has entries");
        let entry = &mut entries[way];
        if known.is_none() {
            entry.clear();
        }
        if known.is_none() || update.digest.is_some() {
            notes[way][..note.len()].copy_from_slice(&note);
            (entry.key, entry.digest, entry.note_bytes) = (key, update.digest.unwrap_or(0), note.len());
        }
        entry.add(update);
    });
}

pub fn entries() -> Vec<(Key, Totals, Vec<u8>)> {
    let mut all = Vec::new();
    for set in sets_or_raise() {
        set.read(|Set { entries, notes }| {
            let taken = entries.iter().zip(notes).filter(|(entry, _)| entry.key.database != 0);
            all.extend(
                taken.map(|(entry, note)| (entry.key, entry.totals(), note[..entry.note_bytes].into())),
            );
        });
    }
    all
}

pub fn reset() {
    sets_or_raise().iter().for_each(|set| set.write(|set| set.entries.iter_mut().for_each(Entry::clear)));
}
