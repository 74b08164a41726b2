//! Runs an aggregation, and then the operators above it: HAVING, top-N or a second aggregation. They run on each table
//! of complete groups.

use std::time::Duration;

use opencl_ext_core::bind::{self, Binder, Extraction, Filter, Host, Pass};
use opencl_ext_core::plan::{Condition, GroupColumn, Pipeline, Sink, Tree};
use opencl_ext_core::protocol;
use opencl_ext_core::value::Class;

use super::decoding::decode_strings;
use super::groups::Groups;
use super::hash::{Buffers, Columns, Filled, HashAggregate, Rows};
use super::overlap::Overlap;
use super::records::each_pass;
use super::select::Selector;
use super::source::AggregateSource;
use crate::device::{BufferMorsel, Counters, Device, Stored};
use crate::error::{Result, Severity};
use crate::eval::host::HostEvaluator;
use crate::eval::operands::OperandValue;
use crate::exec::options::{MAX_TOP_N_ROWS, Options};
use crate::plan::Plan;
use crate::settings;

/// Finishing so many groups in the backend costs less than selecting among them.
const FEW_GROUPS: u64 = 256;

/// The operators above an aggregation, and where its groups go.
pub struct Stage<'a> {
    /// The pipeline above the aggregation, whose source is the groups.
    pub plan: &'a Plan,
    pub host: HostEvaluator<'a>,
    pub options: Options,
    /// Columns whose unknown values bring their group to the backend whatever the filter says.
    pub checked: &'a [usize],
    /// Whether the operators are to run, and afterwards whether they have.
    pub may_narrow: bool,
    pub has_narrowed: bool,
    pub groups: &'a mut Groups,
    /// The withheld operands that the caller would evaluate, and the first that some group has turned out to
    /// reach. If there is one, the result is incomplete.
    pub withheld: Vec<usize>,
    pub reached: Option<usize>,
}

impl<'a> Stage<'a> {
    /// It allocates in the current context, which must outlive it.
    ///
    /// # Safety
    /// `values` are those of the plan's operands.
    pub unsafe fn new(
        (plan, values): (&'a Plan, &'a [OperandValue]),
        options: Options,
        checked: &'a [usize],
        groups: &'a mut Groups,
    ) -> Self {
        // SAFETY: the caller's promise.
        let (host, withheld) = (unsafe { HostEvaluator::new(plan, values) }, Vec::new());
        Self {
            plan,
            host,
            options,
            checked,
            may_narrow: true,
            has_narrowed: false,
            groups,
            withheld,
            reached: None,
        }
    }
}

/// A second aggregation, which reads the groups that pass the first one's HAVING.
pub struct Consumer<'a> {
    /// The pipeline that reads those groups, and whose sink is the consumer's aggregation.
    pub plan: &'a Plan,
    pub host: HostEvaluator<'a>,
    pub stage: Stage<'a>,
    pub counters: &'a mut Counters,
}

fn columns_of(plan: &Plan) -> &[(GroupColumn, Class)] {
    match plan.tree.operators().last() {
        Some(Tree::Groups(columns)) => columns,
        _ => unreachable!("the plan reads groups"),
    }
}

fn classes_of(plan: &Plan) -> Vec<Class> {
    columns_of(plan).iter().map(|&(_, class)| class).collect()
}

/// Aggregates the inputs. The stage gets the groups, except those that the consumer has taken. Unless the inputs
/// are `whole`, it gets further ones too, and so must merge the groups.
pub fn run(
    device: &mut Device,
    (inputs, whole): (&[&dyn AggregateSource], bool),
    stage: &mut Stage,
    mut consumer: Option<&mut Consumer>,
) -> Result<()> {
    let room = device.room_for_groups();
    let ranked = columns_of(stage.plan).iter().filter_map(|&(column, _)| match column {
        GroupColumn::Rank { key, position } if stage.may_narrow && stage.host.sorts_bytewise(position) => {
            Some(key)
        }
        _ => None,
    });
    let ranked: Vec<_> = ranked.collect();
    each_pass((inputs, whole), &ranked, |pass, inputs| {
        let groups = aggregate(device, pass, (Rows::Scans(inputs), room), stage, consumer.as_deref_mut())?;
        inputs.iter().try_for_each(|input| input.analyze(device, groups))
    })
}

/// Gives the number of groups or, if they are not complete, of records.
fn aggregate(
    device: &mut Device,
    pass: &Pass,
    (rows, room): (Rows, u64),
    stage: &mut Stage,
    consumer: Option<&mut Consumer>,
) -> Result<u64> {
    let (layout, pipeline) = (&pass.layout, stage.plan.tree.pipeline());
    let mut consumer = consumer.filter(|_| layout.complete);
    let wanted =
        [columns_of(stage.plan), consumer.as_ref().map_or(&[], |consumer| columns_of(consumer.plan))]
            .concat();
    let mut limit =
        stage.options.limit.filter(|&rows| rows <= MAX_TOP_N_ROWS && matches!(pipeline.sink, Sink::TopN(_)));
    let has_work =
        consumer.is_some() || (stage.may_narrow && (!pipeline.steps.is_empty() || limit.is_some()));
    let columns = (layout.complete && has_work).then_some(wanted.len());
    let mut overlap = (layout.complete && stage.groups.combiner.len() > 0)
        .then(|| Overlap::new(device, &stage.groups.combiner, layout))
        .transpose()?;
    let mut hash = HashAggregate::new(pass, rows, columns, (room, consumer.is_some()));
    let (buffers, mut extraction, mut total) = (hash.buffers(), None, 0);
    loop {
        let start = device.counters.kernel_time;
        let Some(filled) = hash.next(device, overlap.as_mut())? else { break };
        let before = device.counters.kernel_time;
        device.counters.aggregated.time += before - start;
        let mut count = 0;
        let mut keep = |device: &mut Device, groups: &mut Groups, records: &[u64]| {
            decode_strings(device, (layout, records), None, |records| groups.add(layout, records))
                .map(|added| count += added)
        };
        match filled {
            Filled::Records(records) => keep(device, stage.groups, &records)?,
            Filled::Stored(table, room) => {
                let stored = Stored { table: &table, buffer: buffers.groups };
                if let Some(overlap) = &overlap {
                    total += overlap.take_groups(device, stored, layout, &mut stage.groups.combiner)?;
                }
                let mut above = Above {
                    device,
                    pass,
                    pipeline: &pipeline,
                    stored,
                    buffers,
                    room,
                    limit: &mut limit,
                    can_retreat: consumer.is_none(),
                };
                let done = match columns
                    .map(|_| above.run(&mut extraction, &wanted, stage, consumer.as_deref_mut()))
                {
                    // The operators above only spare the backend some groups, so it can do without them.
                    Some(Err(error)) if error.severity() == Severity::Limit && above.can_retreat => None,
                    done => done.transpose()?.flatten(),
                };
                if let Some(groups) = done {
                    total += groups;
                    if stage.reached.is_some() || (limit == Some(0) && overlap.is_none()) {
                        break;
                    }
                    continue;
                }
                device.gather_all(stored, &mut |device, records| keep(device, stage.groups, records))?;
            }
        }
        total += count;
        device.counters.record(0, count, device.counters.kernel_time - before);
        (1..stage.plan.tree.operators().count())
            .for_each(|level| device.counters.record(level, count, Duration::ZERO));
    }
    overlap.into_iter().for_each(|overlap| overlap.settle(&mut stage.groups.combiner));
    device.counters.aggregated.rows += total;
    Ok(total)
}

/// The work on one table of complete groups.
struct Above<'a, 'b> {
    device: &'a mut Device<'b>,
    pass: &'a Pass,
    pipeline: &'a Pipeline<'a>,
    stored: Stored<'a>,
    buffers: Buffers,
    /// The bytes that are left for a consumer's buffers.
    room: u64,
    /// How many more groups are wanted.
    limit: &'a mut Option<u64>,
    /// Whether no group has been handed on yet.
    can_retreat: bool,
}

impl Above<'_, '_> {
    /// Gives how many groups the table has, or `None` if they are so few that the backend may have them all.
    fn run(
        &mut self,
        extraction: &mut Option<Extraction>,
        wanted: &[(GroupColumn, Class)],
        stage: &mut Stage,
        consumer: Option<&mut Consumer>,
    ) -> Result<Option<u64>> {
        // Only a lone partition can be indexed by its key, so the extraction serves all.
        let extraction = match extraction {
            Some(extraction) => extraction,
            none => none.insert(Extraction::new(self.pass, self.stored.table, wanted, &mut stage.host)?),
        };
        let (totals, slots) = (self.extract(extraction)?, self.stored.table.slots);
        let (groups, classes) = (Extraction::groups(&totals), classes_of(stage.plan));
        if groups == 0 {
            return Ok(Some(0));
        }
        if consumer.is_none() && groups <= FEW_GROUPS {
            return Ok(None);
        }
        self.device.counters.record(0, groups, Duration::ZERO);
        let segments = extraction.segments(slots, &totals, 0..classes.len());
        let columns = Columns { table: self.stored, buffer: self.buffers.output, segments: &segments };
        let mut binder = Binder::new(&classes, &mut stage.host);
        let mut selector = Selector::new(self.device, columns);
        for &number in &stage.withheld {
            let Some(guard) = &stage.plan.operands[number].guard else { continue };
            let filters = selector.filters(&mut binder, &guard.condition)?;
            if selector.count(&mut binder, filters.iter().map(Filter::only_sure))? > 0 {
                stage.reached = Some(number);
                return Ok(Some(groups));
            }
        }
        let held = Condition::All(stage.checked.iter().map(|&column| Condition::Held { column }).collect());
        let condition = Condition::Any(vec![
            Condition::All(vec![self.pipeline.condition(), held.clone()]),
            held.negated(),
        ]);
        let condition = if stage.checked.is_empty() { self.pipeline.condition() } else { condition };
        let filters = selector.filters(&mut binder, &condition)?;
        if stage.options.analyzes && !self.pipeline.steps.is_empty() {
            selector.analyze(&mut binder, &filters)?;
        }
        let before = selector.device.counters.kernel_time;
        match (consumer, self.pipeline.sink, &mut *self.limit) {
            (Some(consumer), ..) => {
                let segments = extraction.segments(slots, &totals, classes.len()..wanted.len());
                let is_whole = self.stored.table.partition.count == 1 && stage.groups.combiner.len() == 0;
                let input = (Columns { segments: &segments, ..columns }, filters, binder.tables);
                consumer.take(&mut selector, input, is_whole, self.room)?;
            }
            (None, Sink::TopN(order), Some(limit)) => {
                let mut order = order.clone();
                order
                    .keys
                    .iter_mut()
                    .for_each(|key| key.rounded |= self.pass.is_rounded(wanted[key.column].0));
                let decided = selector.first(&mut binder, &filters, (&order, *limit))?;
                *limit -= if order.keys.is_empty() { decided.min(*limit) } else { 0 };
            }
            _ => selector.all(&mut binder, &filters)?,
        }
        (self.can_retreat, stage.has_narrowed) = (false, true);
        let layout = &self.pass.layout;
        let taken = selector.gather(&mut |device, records| {
            decode_strings(device, (layout, records), None, |records| stage.groups.add(layout, records))
                .map(drop)
        })?;
        if let Sink::TopN(_) = self.pipeline.sink {
            let time = self.device.counters.kernel_time - before;
            self.device.counters.record(self.pipeline.steps.len() + 1, taken, time);
        }
        Ok(Some(groups))
    }

    /// Writes the columns, and gives their totals.
    fn extract(&mut self, extraction: &Extraction) -> Result<Vec<u64>> {
        let (programs, output) = (extraction.programs(self.stored.table.slots)?, self.buffers.output);
        let morsels = programs.iter().map(|(slots, program)| BufferMorsel {
            program,
            first_slot: slots.start,
            rows: slots.len() as u32,
            columns: (output, 0),
        });
        let sink = protocol::Sink { output: Some(output), ..protocol::Sink::inline(extraction.totals()) };
        let before = self.device.counters.kernel_time;
        self.device.run_on_buffers(&morsels.collect::<Vec<_>>(), self.stored, &extraction.tables, &sink)?;
        let totals = self.device.groups(&sink.groups).to_vec();
        self.device.counters.record(0, 0, self.device.counters.kernel_time - before);
        Ok(totals)
    }
}

impl Consumer<'_> {
    /// Aggregates the groups that surely pass their filters, and selects those that it must leave to the backend.
    /// `is_whole` says whether the table has all groups.
    fn take(
        &mut self,
        selector: &mut Selector,
        (columns, filters, tables): (Columns, Vec<Filter>, bind::Tables),
        is_whole: bool,
        room: u64,
    ) -> Result<()> {
        let (Sink::Aggregate(aggregation), classes) = (self.plan.tree.pipeline().sink, classes_of(self.plan))
        else {
            unreachable!("a consumer aggregates")
        };
        let mut binder = Binder::new(&classes, &mut self.host);
        (binder.tables, binder.memory) = (tables, settings::backend_memory());
        let segments: Vec<&dyn bind::Segment> = columns.segments.iter().map(|segment| segment as _).collect();
        let mut part = binder.part(aggregation, &segments, filters)?;
        let undecided = selector.take_all(&part.undecided()?, &part.tables)?;
        let pass = Pass::alone(&part, is_whole && undecided == 0, false)?;
        let mut device = selector.device.charging(self.counters);
        aggregate(&mut device, &pass, (Rows::Groups(columns), room), &mut self.stage, None).map(drop)
    }
}
