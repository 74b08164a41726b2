//! Selects among the groups in a buffer: those that pass HAVING, or the first in an order.

use opencl_ext_core::bind::{self, Binder, Filter, Program, Runner, Tables};
use opencl_ext_core::group_table::GroupTable;
use opencl_ext_core::plan::{Condition, Order};
use opencl_ext_core::program::SelectionWord;
use opencl_ext_core::protocol::Sink;

use super::hash::Columns;
use crate::device::{Counters, Device, EachBatch};
use crate::error::{Error, Result};
use crate::exec::count::counter;

/// Where any of many groups will do, so many slots are tried first.
const FIRST_SLOTS: u32 = 1 << 12;
const BATCH_SLOTS: usize = 1 << 16;

type Selection = Vec<SelectionWord>;

pub(super) struct Selector<'a, 'b> {
    pub device: &'a mut Device<'b>,
    columns: Columns<'a>,
    /// The selection among the slots from some slot on.
    taken: Vec<(u32, Selection)>,
}

impl<'a, 'b> Selector<'a, 'b> {
    pub fn new(device: &'a mut Device<'b>, columns: Columns<'a>) -> Self {
        Self { device, columns, taken: Vec::new() }
    }

    pub fn filters(&self, binder: &mut Binder, condition: &Condition) -> Result<Vec<Filter>> {
        let filter = |segment: &bind::GroupSegment| Ok(segment.occupied(binder.filter(condition, segment)?));
        self.columns.segments.iter().map(filter).collect()
    }

    /// Runs each program on at most `most` slots of its segment.
    fn run(
        &mut self,
        programs: &[(usize, Program)],
        tables: &Tables,
        sink: &Sink,
        most: u32,
    ) -> Result<Vec<Selection>> {
        let mut morsels: Vec<_> =
            programs.iter().map(|(segment, program)| self.columns.morsel(*segment, program)).collect();
        morsels.iter_mut().for_each(|morsel| morsel.rows = morsel.rows.min(most));
        Ok(self.device.run_on_buffers(&morsels, self.columns.table, tables, sink)?.selection)
    }

    /// Counts the groups that pass filters that have no recheck.
    pub fn count(&mut self, binder: &mut Binder, filters: impl Iterator<Item = Filter>) -> Result<u64> {
        let programs = filters.enumerate().map(|(segment, filter)| Ok((segment, binder.counting(&filter)?)));
        let (programs, sink) = (programs.collect::<Result<Vec<_>>>()?, counter());
        self.run(&programs, &binder.tables, &sink, u32::MAX)?;
        Ok(self.device.groups(&sink.groups)[0])
    }

    /// Records how many groups may pass HAVING, which takes a launch of its own.
    pub fn analyze(&mut self, binder: &mut Binder, filters: &[Filter]) -> Result<()> {
        let mut counters = Counters::default();
        let filters = filters.iter().cloned().map(Filter::without_recheck);
        let groups =
            Selector::new(&mut self.device.charging(&mut counters), self.columns).count(binder, filters)?;
        self.device.counters.record(1, groups, counters.kernel_time);
        Ok(())
    }

    /// Takes the groups that pass their filters, or might.
    pub fn all(&mut self, binder: &mut Binder, filters: &[Filter]) -> Result<()> {
        let wanted = filters.iter().enumerate().filter(|(_, filter)| !filter.rejects_all());
        let programs = wanted.map(|(segment, filter)| Ok((segment, binder.selection(filter)?)));
        self.take_all(&programs.collect::<Result<Vec<_>>>()?, &binder.tables).map(drop)
    }

    /// Takes the groups that the programs report, and gives their number.
    pub fn take_all(&mut self, programs: &[(usize, Program)], tables: &Tables) -> Result<u64> {
        let before = self.len(|word| word.selected | word.undecided);
        self.take(programs, tables, u64::MAX)?;
        Ok(self.len(|word| word.selected | word.undecided) - before)
    }

    /// Takes the first `count` groups, few others, and all that cannot be decided. Gives how many are decided.
    pub fn first(&mut self, binder: &mut Binder, filters: &[Filter], wanted: (&Order, u64)) -> Result<u64> {
        let segments: Vec<&dyn bind::Segment> =
            self.columns.segments.iter().map(|segment| segment as _).collect();
        binder.top_n(wanted, &segments, &filters.iter().collect::<Vec<_>>(), self)?;
        Ok(self.len(|word| word.selected))
    }

    fn len(&self, bits: impl Fn(&SelectionWord) -> u16) -> u64 {
        self.taken
            .iter()
            .flat_map(|(_, selection)| selection)
            .map(|word| u64::from(bits(word).count_ones()))
            .sum()
    }

    /// Keeps a segment's selected groups until `enough` groups are decided, and gives how many are.
    fn keep(&mut self, segment: usize, mut selection: Selection, enough: u64) -> u64 {
        let mut decided = 0;
        selection.retain(|word| {
            let is_needed = decided < enough;
            decided += if is_needed { u64::from(word.selected.count_ones()) } else { 0 };
            is_needed
        });
        self.taken.push((self.columns.segments[segment].first_slot, selection));
        decided
    }

    /// Gives `each` the records of the groups that have been taken, and returns their number.
    pub fn gather(self, each: EachBatch) -> Result<u64> {
        let total = self.len(|word| word.selected | word.undecided);
        let slots = self.taken.iter().flat_map(|(first, selection)| {
            selection.iter().flat_map(|word| word.rows()).map(move |(row, _)| first + row)
        });
        let mut slots = slots.peekable();
        while slots.peek().is_some() {
            let batch: Vec<_> = slots.by_ref().take(BATCH_SLOTS).collect();
            self.device.gather_slots(self.columns.table, (&batch, false), each)?;
        }
        Ok(total)
    }
}

impl Runner for Selector<'_, '_> {
    type Error = Error;

    fn count(
        &mut self,
        programs: &[(usize, Program)],
        tables: &Tables,
        table: &GroupTable,
    ) -> Result<Vec<u64>> {
        self.run(programs, tables, &Sink::inline(table.clone()), u32::MAX)?;
        Ok(self.device.groups(table).to_vec())
    }

    fn take(&mut self, mut programs: &[(usize, Program)], tables: &Tables, enough: u64) -> Result<u64> {
        let sink = Sink::default();
        if let Some(first @ (segment, _)) = programs.first().filter(|_| enough < u64::from(FIRST_SLOTS) / 2) {
            let selection = self.run(std::slice::from_ref(first), tables, &sink, FIRST_SLOTS)?.concat();
            if selection.iter().map(|word| u64::from(word.selected.count_ones())).sum::<u64>() >= enough {
                return Ok(self.keep(*segment, selection, enough));
            }
        }
        let (mut kept, mut size) = (0, if enough == u64::MAX { programs.len() } else { 1 });
        while kept < enough && !programs.is_empty() {
            let batch;
            (batch, programs) = programs.split_at(size.min(programs.len()));
            for (&(segment, _), selection) in batch.iter().zip(self.run(batch, tables, &sink, u32::MAX)?) {
                kept += self.keep(segment, selection, enough.saturating_sub(kept));
            }
            size *= 4;
        }
        Ok(kept)
    }
}
