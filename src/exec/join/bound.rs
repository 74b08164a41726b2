//! A step of a tree that has been bound to some rows, and how its programs run on them.

use std::rc::Rc;

use opencl_ext_core::bind::{Part, Program, Tables};
use opencl_ext_core::bitmap::Bitmap;
use opencl_ext_core::protocol::Sink;

use super::input::Reading;
use super::relation::{FilterId, Relation};
use crate::device::{Device, Morsel, Outcome};
use crate::error::Result;
use crate::exec::aggregate::AggregateSource;
use crate::index::segment::Segment;

/// Rows that programs can run on, less those that the bitmaps exclude.
pub(super) enum Rows {
    Segments(usize, Rc<Reading>, Vec<Rc<Segment>>, Vec<Option<Bitmap>>),
    /// An intermediate result, with a bitmap for each [`MAX_ROWS`] rows or none at all.
    Relation(Relation, Vec<Option<Bitmap>>),
}

pub(super) struct Bound {
    pub part: Part,
    pub rows: Rows,
    /// The source's columns that the keys are, if the step keeps all rows and computes nothing.
    pub unchanged: Option<Vec<usize>>,
    /// For each key, the key filters that all its values are known to have passed.
    pub within: Vec<Vec<FilterId>>,
}

impl Rows {
    /// Runs each program on the segment at its position.
    fn run<'p>(
        &self,
        device: &mut Device,
        (programs, tables): (impl Iterator<Item = (usize, &'p Program)>, &Tables),
        sink: &Sink,
        resident_bytes: u64,
    ) -> Result<Outcome> {
        match self {
            Self::Segments(_, reading, segments, excluded) => {
                let morsel = |(at, program): (usize, _)| Morsel {
                    source: reading.source(&segments[at]),
                    program,
                    excluded: excluded[at].as_ref(),
                };
                let morsels: Vec<_> = programs.map(morsel).collect();
                // Rows that no index holds serve no other query, so they travel with the launch.
                let resident_bytes = if reading.indexed.is_some() { resident_bytes } else { 0 };
                reading.on_device(device, |device| device.run_within(&morsels, tables, sink, resident_bytes))
            }
            Self::Relation(relation, excluded) => {
                let (_, program) = programs.last().expect("a relation is one segment");
                device.run_on_arrays((program, tables), (&relation.arrays(), relation.rows), excluded, sink)
            }
        }
    }

    /// Like [`Self::run`], for a sink that can start again if the columns do not fit. `None` if there is no program.
    pub fn run_all(
        &self,
        device: &mut Device,
        (programs, tables): (&[(usize, Program)], &Tables),
        sink: &Sink,
    ) -> Result<Option<Outcome>> {
        let programs = || programs.iter().map(|(position, program)| (*position, program));
        let run = |device: &mut Device| {
            device.within_budget(|device, bytes| self.run(device, (programs(), tables), sink, bytes))
        };
        programs().next().map(|_| run(device)).transpose()
    }

    pub fn share(&self) -> f64 {
        if let Self::Relation(relation, _) = self { relation.share } else { 1.0 }
    }

    /// How many rows there are before any segment is skipped.
    pub fn all(&self) -> u64 {
        match self {
            Self::Segments(_, reading, ..) => reading.rows(),
            Self::Relation(relation, _) => relation.rows.into(),
        }
    }
}

impl AggregateSource for Bound {
    fn part(&self) -> &Part {
        &self.part
    }

    fn run(
        &self,
        device: &mut Device,
        (programs, tables): (&[Program], &Tables),
        sink: &Sink,
        resident_bytes: u64,
    ) -> Result<Outcome> {
        self.rows.run(device, (programs.iter().enumerate(), tables), sink, resident_bytes)
    }
}
