//! What has become of the queries on indexed tables, for `cl_stat_queries`.

mod shape;
mod table;

use std::cell::Cell;
use std::hash::BuildHasher;
use std::time::Duration;

use opencl_ext_core::format::to_bytes;
use serde::{Deserialize, Serialize};
pub use table::{Key, Totals, reset};

use crate::pg::executor::privileges::User;
use crate::pg::executor::statement::Statement;
use crate::pg::storage::relation::database;
use crate::pg::text;

/// The most bytes that are kept of a query's text, and of its reason.
const QUERY_BYTES: usize = 256;
const REASON_BYTES: usize = 600;

/// The columns that a query needs and that no one index of a table has.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct MissingColumns {
    pub table: u32,
    /// The index that comes closest, and its bytes for each row.
    pub nearest: Option<(u32, f32)>,
    /// What that index lacks. It is empty if only some partitions lack the index.
    pub columns: Vec<IndexColumn>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct IndexColumn {
    /// As CREATE INDEX takes it.
    pub sql: String,
    /// The names of the table's columns that it is computed from.
    pub reads: Vec<String>,
    pub bytes_per_row: f32,
}

/// Why the device has not done all of a query.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Explanation {
    pub reason: String,
    pub missing_columns: Vec<MissingColumns>,
}

/// What is kept of a query besides its counts. The strings are those of a database with this encoding.
#[derive(Serialize, Deserialize)]
pub struct Note {
    encoding: i32,
    pub query: String,
    pub explanation: Explanation,
}

/// What one execution has done.
#[derive(Default)]
pub struct Outcome {
    pub has_used_device: bool,
    pub fallback: Option<String>,
    pub kernel_time: Duration,
    pub heap_fetches: u64,
}

thread_local! {
    static PAUSES: Cell<u32> = const { Cell::new(0) };
}

/// While one exists, the backend counts no statement.
pub struct Pause(());

impl Pause {
    pub fn begin() -> Self {
        PAUSES.set(PAUSES.get() + 1);
        Self(())
    }
}

impl Drop for Pause {
    fn drop(&mut self) {
        PAUSES.set(PAUSES.get() - 1);
    }
}

fn digest(bytes: &[u8]) -> u64 {
    foldhash::quality::FixedState::default().hash_one(bytes)
}

fn clipped(text: &str, bytes: usize) -> String {
    text::excerpt(text::c_string(text).as_bytes(), bytes as i32)
}

impl Note {
    /// Advice that does not fit is left out.
    fn encoded(statement: Statement, Explanation { reason, missing_columns }: &Explanation) -> Vec<u8> {
        let mut note = Self {
            encoding: text::encoding(),
            query: text::excerpt(&shape::without_constants(statement.text()), QUERY_BYTES as i32),
            explanation: Explanation {
                reason: clipped(reason, REASON_BYTES),
                missing_columns: missing_columns.clone(),
            },
        };
        loop {
            let bytes = to_bytes(&note);
            if bytes.len() <= table::NOTE_BYTES {
                return bytes;
            }
            // Outside UTF-8 a byte of text can take four here.
            if note.explanation.missing_columns.pop().is_none() {
                let reason = &mut note.explanation.reason;
                *reason = clipped(reason, reason.chars().count() / 2);
            }
        }
    }

    /// Text in another encoding keeps only its ASCII characters.
    fn decoded(bytes: &[u8]) -> Option<Self> {
        let mut note: Self = postcard::from_bytes(bytes).ok()?;
        if note.encoding != text::encoding() {
            for words in [&mut note.query, &mut note.explanation.reason] {
                *words = words.replace(|character: char| !character.is_ascii(), "?");
            }
        }
        Some(note)
    }
}

/// Counts an execution. An explanation that is `routine` replaces no other, and makes the query the first to be forgotten.
pub fn count(statement: Statement, outcome: &Outcome, explanation: &Explanation, is_routine: bool) {
    if PAUSES.get() > 0 {
        return;
    }
    let key = Key {
        database: database().to_u32(),
        role: User::current().oid().to_u32(),
        query: statement.id().unwrap_or_else(|| digest(&shape::without_constants(statement.text()))),
    };
    let totals = Totals {
        device_calls: (outcome.has_used_device && outcome.fallback.is_none()).into(),
        declined_calls: (!outcome.has_used_device && outcome.fallback.is_none()).into(),
        fallback_calls: outcome.fallback.is_some().into(),
        kernel_nanoseconds: outcome.kernel_time.as_nanos() as u64,
        heap_fetches: outcome.heap_fetches,
    };
    let is_news = !is_routine && !explanation.reason.is_empty();
    let update = table::Update {
        totals,
        is_routine,
        digest: is_news.then(|| digest(&to_bytes(explanation))),
        note: &|| Note::encoded(statement, explanation),
    };
    table::add(key, &update);
}

pub fn entries() -> Vec<(Key, Totals, Note)> {
    let entries = table::entries().into_iter();
    entries.filter_map(|(key, totals, note)| Some((key, totals, Note::decoded(&note)?))).collect()
}
