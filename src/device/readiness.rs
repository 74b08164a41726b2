//! Decides whether a query waits for the context and for its columns, or leaves them to a [`loader`] and falls back.

use std::time::Duration;

use opencl_ext_core::bind::Tables;
use opencl_ext_core::protocol::{Chunk, Form, Reply, Request};
use opencl_ext_core::strings::Origin;

use super::alternative::{Alternative, numbering_time, upload_time, with_sealed};
use super::crowd;
use super::dictionaries::{link_of, searched_for};
use super::handle::Device;
use super::loader::{self, Numbering};
use crate::client::{self, WaitLimit};
use crate::error::{Error, Result};
use crate::index::segment::Source;

/// A wait this short is not worth a question to the worker.
const SHORT_WAIT: Duration = Duration::from_millis(1);

/// How long a chunk takes to become resident, if a loader could do it instead. Any other is needed only by the query at hand.
fn loading_time(chunk: Chunk, source: Option<Source>, tables: &Tables) -> Duration {
    match (chunk.form, source) {
        _ if chunk.private || source.is_some_and(|source| source.segment.origin() != Origin::Sealed) => {
            Duration::ZERO
        }
        (Form::Stored | Form::Entries, _) => upload_time(&chunk),
        (Form::Hidden(_), _) | (_, None) => Duration::ZERO,
        (_, Some(source)) => {
            let link = link_of(source, chunk.start);
            numbering_time(&link, searched_for(chunk, &link, tables).map_or(0, |(_, count)| count))
        }
    }
}

impl Device<'_> {
    /// Gives [`Error::Cold`] unless the query may wait for its columns. A request for the chunks `all` has found some `missing`.
    /// `sources` has the segment of each chunk, or is empty.
    pub(super) fn decide_to_wait(
        &mut self,
        missing: &[u32],
        all: &[Chunk],
        sources: &[Source],
        tables: &Tables,
    ) -> Result<()> {
        let Some((alternative, WaitLimit::Limited(wait_limit))) = self.alternative else { return Ok(()) };
        let time = |at: usize| {
            all.get(at).map_or(Duration::ZERO, |&chunk| loading_time(chunk, sources.get(at).copied(), tables))
        };
        let is_stored = |&at: &u32| {
            all.get(at as usize).is_none_or(|chunk| matches!(chunk.form, Form::Stored | Form::Entries))
        };
        if (self.awaits_columns && missing.iter().all(is_stored))
            || missing.iter().map(|&at| time(at as usize)).sum::<Duration>() <= SHORT_WAIT
        {
            return Ok(());
        }
        self.decide(alternative, wait_limit, (all, sources), tables)
    }

    /// Like [`Self::decide_to_wait`], but before the query has made any request.
    pub fn decide_early(&mut self) -> Result<()> {
        match self.alternative {
            Some((alternative, WaitLimit::Limited(wait_limit)))
                if (alternative.columns)().iter().any(|read| !self.context.has_used(read.index.into())) =>
            {
                self.decide(alternative, wait_limit, (&[], &[]), &Tables::default())
            }
            _ => Ok(()),
        }
    }

    fn decide(
        &mut self,
        alternative: &Alternative,
        wait_limit: Duration,
        (all, sources): (&[Chunk], &[Source]),
        tables: &Tables,
    ) -> Result<()> {
        // The later launches count too, unless they cannot all be resident.
        let (mut columns, mut chunks) = ((alternative.columns)(), all.to_vec());
        let (mut known, mut bytes) = (all.iter().copied().collect::<foldhash::HashSet<_>>(), 0);
        for columns in &columns {
            with_sealed(columns, |index, view| {
                for (chunk, _) in columns.chunks(index, view) {
                    bytes += u64::from(chunk.len);
                    chunks.extend(known.insert(chunk).then_some(chunk));
                }
            })?;
        }
        if bytes > self.resident_budget() {
            columns.clear();
            chunks.truncate(all.len());
        }
        let absent = self.absent(&chunks)?;
        let wait: Duration =
            absent.iter().map(|&at| loading_time(chunks[at], sources.get(at).copied(), tables)).sum();
        if wait <= wait_limit || !crowd::may_fall_back(alternative.penalty, wait) {
            self.awaits_columns = true;
            return Ok(());
        }
        // The worker has promised the missing chunks to this query.
        self.context.call(&Request::Reserve { chunks: Vec::new(), budget: self.budget() })?;
        let derived = absent.iter().filter_map(|&at| Some((*all.get(at)?, *sources.get(at)?)));
        loader::want(columns, Numbering::of(derived, tables), alternative.penalty);
        Err(Error::Cold)
    }

    /// The positions of the chunks that are not resident.
    fn absent(&mut self, chunks: &[Chunk]) -> Result<Vec<usize>> {
        let mut absent = Vec::new();
        for (number, batch) in chunks.chunks(super::launch::MAX_BATCH_CHUNKS).enumerate() {
            let Reply::Missing(positions) = self.context.call(&Request::Absent { chunks: batch.into() })?
            else {
                return Err(client::unexpected());
            };
            let positions = positions.into_iter().map(|at| at as usize).filter(|&at| at < batch.len());
            absent.extend(positions.map(|at| number * super::launch::MAX_BATCH_CHUNKS + at));
        }
        Ok(absent)
    }
}
