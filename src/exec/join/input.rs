//! The inputs of a tree: tables, with or without an index, and PostgreSQL's own plans.

use std::rc::Rc;

use opencl_ext_core::format::tids::TidMap;
use opencl_ext_core::value::Class;
use pgrx::pg_sys;

use crate::device::Device;
use crate::error::Result;
use crate::exec::visibility::NotAllVisible;
use crate::index::OpenIndex;
use crate::index::segment::{Segment, Source};
use crate::index::view::View;
use crate::pg::executor::running::Running;
use crate::pg::storage::heap::Fetcher;
use crate::pg::storage::relation::OpenRelation;
use crate::pg::storage::slot::Slot;
use crate::plan::joins::{Input, Origin};

pub(super) struct OpenHeap {
    pub table: OpenRelation,
    pub fetcher: Fetcher,
    /// Slots for a tuple of the table, and for its values.
    pub staging: Slot,
    pub row: Slot,
}

pub(super) struct OpenInput {
    pub heap: Option<OpenHeap>,
    pub index: Option<Rc<OpenIndex>>,
}

impl OpenInput {
    pub fn open(node: Running, input: &Input) -> Self {
        let heap = |table: u32| {
            let table = OpenRelation::open(table.into(), pg_sys::AccessShareLock);
            let [staging, row] = node.table_slots(table.get());
            // SAFETY: the table stays open until the input is closed, and the executor keeps the snapshot.
            OpenHeap { fetcher: unsafe { Fetcher::new(table.get(), node.snapshot()) }, table, staging, row }
        };
        match input.origin {
            Origin::Index { table, index } => Self {
                heap: Some(heap(table)),
                index: Some(Rc::new(OpenIndex::open(index.into(), pg_sys::AccessShareLock))),
            },
            Origin::Heap { table, .. } => Self { heap: Some(heap(table)), index: None },
            Origin::Plan { .. } => Self { heap: None, index: None },
        }
    }

    pub fn release(&mut self) {
        if let Some(heap) = &mut self.heap {
            heap.row.clear();
            heap.fetcher.release();
        }
    }

    /// PostgreSQL's scans notice from the heap's pages that VACUUM has removed visible rows. An index's do not show that.
    pub fn is_too_old(&self, node: Running) -> bool {
        self.heap.as_ref().is_some_and(|heap| node.snapshot().is_too_old_for(heap.table.get()))
    }

    pub fn close(mut self) {
        self.release();
        self.index
            .into_iter()
            .for_each(|index| Rc::into_inner(index).expect("the readings have been dropped").close());
        self.heap.into_iter().for_each(|heap| heap.table.close());
    }
}

/// The segments of an input, as the query's snapshot sees them.
#[derive(Clone, Default)]
pub(super) struct Reading {
    pub segments: Rc<[Rc<Segment>]>,
    pub classes: Rc<[Class]>,
    pub indexed: Option<(Rc<OpenIndex>, View, NotAllVisible)>,
    /// The number of its first row among those of all inputs.
    pub first_row: u64,
    /// The number of the first row, and the addresses, of each segment that has given rows which may be fetched.
    pub addresses: Vec<(u64, Rc<TidMap>)>,
}

impl Reading {
    pub fn source<'a>(&'a self, segment: &'a Rc<Segment>) -> Source<'a> {
        Source { segment, store: self.indexed.as_ref().map(|(index, ..)| &index.get().store) }
    }

    pub fn sources(&self) -> impl Iterator<Item = Source<'_>> + Clone {
        self.segments.iter().map(|segment| self.source(segment))
    }

    pub fn rows(&self) -> u64 {
        self.segments.iter().map(|segment| u64::from(segment.header.rows)).sum()
    }

    /// Runs `work` on its segments. If maintenance has reused a page that it needs, the tree must start again.
    pub fn on_device<T>(
        &self,
        device: &mut Device,
        work: impl FnOnce(&mut Device) -> Result<T>,
    ) -> Result<T> {
        let Some((index, view, _)) = &self.indexed else {
            device.turn_away();
            return work(device);
        };
        device.turn_to(index.get());
        index.get().judged(view, work(device))
    }
}
