//! Runs the pre-aggregations on the device, and keeps their partial groups until the device has been released.

use std::rc::Rc;

use opencl_ext_core::bind::{CentredSums, Group, Layout, Modes, Part, Pass, Program, Ranks, Sample, Tables};
use opencl_ext_core::plan::Tree;
use opencl_ext_core::protocol::Sink;

use super::spec::{Kind, PreAggregation, max_groups_in_pre_aggregation, max_partial_groups};
use crate::device::{Device, Outcome};
use crate::error::Result;
use crate::exec::aggregate::{
    self, AggregateSource, Groups, Spool, Stage, TOO_MANY_TO_REGROUP as TOO_MANY, all_records,
    decode_strings, decoded_records, each_pass, records,
};
use crate::exec::options::Options;
use crate::plan::Plan;
use crate::settings;

/// The records of one pass.
pub(super) enum Content {
    Records(Spool),
    Samples(Vec<u64>, Vec<Sample>),
    /// With the sums of each record.
    Sums(Vec<u64>, Vec<CentredSums>),
}

pub(super) struct Batch {
    pub pre_aggregation: usize,
    pub layout: Rc<Layout>,
    pub content: Content,
}

/// An input, with only what one pre-aggregation needs of its part.
struct Viewed<'a>(&'a dyn AggregateSource, Part);

impl<'a> Viewed<'a> {
    fn all(inputs: &[&'a dyn AggregateSource], parts: Vec<Part>) -> Vec<Self> {
        inputs.iter().zip(parts).map(|(&input, part)| Self(input, part)).collect()
    }
}

fn as_sources<'a>(viewed: &'a [Viewed]) -> Vec<&'a dyn AggregateSource> {
    viewed.iter().map(|input| input as _).collect()
}

fn most_frequent(device: &mut Device, (pass, inputs): (&Pass, &[&dyn AggregateSource])) -> Result<Vec<u64>> {
    let mut modes = Modes::new(&pass.layout);
    records(device, (pass, inputs), &mut |_, records| {
        modes.add(records);
        if modes.bytes() <= settings::backend_memory() { Ok(()) } else { Err(TOO_MANY.into()) }
    })?;
    Ok(modes.finish())
}

impl AggregateSource for Viewed<'_> {
    fn part(&self) -> &Part {
        &self.1
    }

    fn run(
        &self,
        device: &mut Device,
        code: (&[Program], &Tables),
        sink: &Sink,
        resident: u64,
    ) -> Result<Outcome> {
        self.0.run(device, code, sink, resident)
    }
}

/// What the pre-aggregations have given so far.
#[derive(Default)]
pub(super) struct Fetched {
    pub batches: Vec<Batch>,
    /// How many partial groups they have, and how many rows have been read for those.
    pub groups: u64,
    pub rows: u64,
    /// The memory of the batches that cannot spill.
    bytes: usize,
}

/// What a pre-aggregation needs besides its inputs.
pub(super) struct Needs<'a> {
    /// For DISTINCT calls, where their groups go.
    pub groups: Option<&'a mut Groups>,
    /// For percentiles, their fractions in rising order, and how many rows the backend has aggregated itself.
    pub fractions: Vec<f64>,
    pub other_rows: u64,
    pub classify: &'a mut Classify<'a>,
}

/// Gives those partial groups that pass the conditions, each with the number of its final group.
pub(super) type Classify<'a> = dyn for<'b> FnMut(Vec<Group<'b>>) -> Result<Vec<(Group<'b>, u32)>> + 'a;

impl Fetched {
    pub fn run(
        &mut self,
        device: &mut Device,
        (inputs, whole): (&[&dyn AggregateSource], bool),
        (number, pre_aggregation): (usize, &PreAggregation),
        mut needs: Needs,
    ) -> Result<()> {
        let parts = |inputs: &[&dyn AggregateSource], view| {
            inputs.iter().map(|input| input.part().view(view)).collect()
        };
        let Some(classes) = &pre_aggregation.classes else {
            let viewed = Viewed::all(inputs, parts(inputs, &pre_aggregation.grouping.view));
            return self.run_viewed(
                device,
                (&as_sources(&viewed), whole),
                (number, pre_aggregation),
                &mut needs,
            );
        };
        let (viewed, mut rest) = (Viewed::all(inputs, parts(inputs, &classes.view)), inputs);
        each_pass((&as_sources(&viewed), false), &[], |pass, some| {
            let (pass_inputs, records) =
                (rest.split_off(..some.len()).unwrap_or_default(), self.keep(device, (pass, some), 0)?);
            let listed = (needs.classify)(pass.layout.groups(&records).collect())?;
            if listed.is_empty() {
                return Ok(());
            }
            let viewed = Viewed::all(
                pass_inputs,
                pass.classified(parts(pass_inputs, &pre_aggregation.grouping.view), &listed)?,
            );
            let is_whole = whole && pass_inputs.len() == inputs.len();
            self.run_viewed(device, (&as_sources(&viewed), is_whole), (number, pre_aggregation), &mut needs)
        })
    }

    fn run_viewed(
        &mut self,
        device: &mut Device,
        (inputs, whole): (&[&dyn AggregateSource], bool),
        (number, pre_aggregation): (usize, &PreAggregation),
        needs: &mut Needs,
    ) -> Result<()> {
        if let Some(groups) = &mut needs.groups {
            let (plan, options) =
                (Plan::plain(Tree::Groups(Vec::new())), Options { limit: None, analyzes: false });
            // SAFETY: the plan has no operands.
            let mut stage = unsafe { Stage::new((&plan, &[]), options, &[], groups) };
            return aggregate::run(device, (inputs, whole), &mut stage, None);
        }
        each_pass((inputs, whole), &[], |pass, inputs| {
            let margin = if pass.layout.complete { needs.other_rows } else { u64::MAX };
            let content = match pre_aggregation.kind {
                Kind::Quantiles(_) | Kind::Moments => {
                    self.follow_up(device, (pass, inputs), &pre_aggregation.kind, (&needs.fractions, margin))?
                }
                _ => {
                    let thins = matches!(pre_aggregation.kind, Kind::Modes) && margin == 0;
                    let most = max_groups_in_pre_aggregation(
                        self.rows,
                        pre_aggregation.grouping.view.estimated_groups,
                    );
                    return self.spool(device, (number, thins, most), (pass, inputs));
                }
            };
            self.batches.push(Batch { pre_aggregation: number, layout: pass.layout.clone(), content });
            Ok(())
        })
    }

    fn count(&mut self, groups: u64, bytes: usize) -> Result<()> {
        (self.groups, self.bytes) = (self.groups + groups, self.bytes + bytes);
        let is_within =
            self.groups <= max_partial_groups(self.rows) && self.bytes <= settings::backend_memory();
        if is_within { Ok(()) } else { Err(TOO_MANY.into()) }
    }

    /// If it `thins` them, it keeps only the records that can hold a mode.
    fn spool(
        &mut self,
        device: &mut Device,
        (pre_aggregation, thins, most): (usize, bool, u64),
        (pass, inputs): (&Pass, &[&dyn AggregateSource]),
    ) -> Result<()> {
        let (mut spool, layout) = (Spool::new(), &pass.layout);
        let mut keep = |records: &[u64], count| self.count(count, 0).map(|()| spool.push(records));
        let outcome = match thins {
            true => most_frequent(device, (pass, inputs)).and_then(|records| {
                decode_strings(device, (layout, &records), None, |decoded| {
                    keep(decoded, layout.groups(decoded).count() as u64)
                })
                .map(drop)
            }),
            false => decoded_records(device, (pass, inputs), most, keep),
        };
        self.batches.push(Batch {
            pre_aggregation,
            layout: layout.clone(),
            content: Content::Records(spool),
        });
        outcome
    }

    /// The decoded records of a pass, each of which will need so many `more` bytes.
    fn keep(
        &mut self,
        device: &mut Device,
        (pass, inputs): (&Pass, &[&dyn AggregateSource]),
        more: usize,
    ) -> Result<Vec<u64>> {
        let mut all = Vec::new();
        decoded_records(device, (pass, inputs), max_partial_groups(self.rows), |records, count| {
            all.extend_from_slice(records);
            self.count(count, size_of_val(records) + count as usize * more)
        })?;
        Ok(all)
    }

    /// Runs a pass, and then the further ones that use what it has found.
    fn follow_up(
        &mut self,
        device: &mut Device,
        (pass, inputs): (&Pass, &[&dyn AggregateSource]),
        kind: &Kind,
        (fractions, margin): (&[f64], u64),
    ) -> Result<Content> {
        let first = self.keep(device, (pass, inputs), size_of::<CentredSums>())?;
        let groups: Vec<_> = pass.layout.groups(&first).collect();
        let parts: Vec<_> = inputs.iter().map(|input| input.part()).collect();
        let mut run = |further: &Pass| all_records(device, (further, inputs));
        if let Kind::Moments = kind {
            let sums = pass.centred_sums(&parts, &groups, &mut run)?;
            return Ok(Content::Sums(first, sums));
        }
        let ranks = Ranks { fractions, margin, limit: settings::backend_memory() / size_of::<Sample>() };
        let samples = pass.quantiles((&parts, &groups), ranks, &mut run)?;
        self.count(samples.len() as u64, size_of_val(&samples[..]))?;
        Ok(Content::Samples(first, samples))
    }

    /// Closes the temporary files.
    pub fn discard_batches(&mut self) {
        for batch in self.batches.drain(..) {
            if let Content::Records(mut spool) = batch.content {
                spool.clear();
            }
        }
    }
}
