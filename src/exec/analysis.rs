//! Measures a pipeline's filters for EXPLAIN ANALYZE.
//!
//! They are fused in one kernel, so each takes a further launch, which counts the rows that may pass the steps up
//! to it. A query whose columns are not wholly resident goes without, since that launch would evict some.

use std::rc::Rc;

use opencl_ext_core::bind::{Binder, Program, Tables};
use opencl_ext_core::plan::{Condition, Pipeline, Sink};

use super::count::counter;
use super::segments::Surviving;
use crate::device::{Counters, Device, Morsel};
use crate::error::Result;
use crate::index::Store;
use crate::index::segment::{Segment, Source};

pub struct Analysis {
    segments: Vec<Rc<Segment>>,
    /// For each step, a program for each segment.
    steps: Vec<Vec<Program>>,
    tables: Tables,
}

impl Analysis {
    /// Binds a count for each filter of the pipeline. It leaves out the last if that one's rows are the pipeline's
    /// result.
    pub(super) fn new(binder: &mut Binder, survivors: &[Surviving], pipeline: &Pipeline) -> Result<Self> {
        let (count, mut steps) = (pipeline.steps.len(), Vec::new());
        for last in 0..count.saturating_sub(matches!(pipeline.sink, Sink::Rows).into()) {
            let condition = Condition::All(pipeline.steps[..=last].into());
            let program = |segment: &Surviving| {
                let earlier = (last + 1 < count).then(|| binder.filter(&condition, &segment.source));
                binder.counting(
                    &earlier.transpose()?.unwrap_or_else(|| segment.filter.clone()).without_recheck(),
                )
            };
            steps.push(survivors.iter().map(program).collect::<opencl_ext_core::Result<_>>()?);
        }
        let segments = survivors.iter().map(|segment| segment.source.segment.clone()).collect();
        Ok(Self { segments, steps, tables: binder.tables.clone() })
    }

    /// Runs the counts. The pipeline itself must have run before.
    pub(super) fn run(&self, device: &mut Device, store: Option<&Store>) -> Result<()> {
        if device.counters.bytes_streamed > 0 || device.counters.bits_resident.is_some() {
            return Ok(());
        }
        for (programs, level) in self.steps.iter().zip(1..) {
            let morsels = self.segments.iter().zip(programs);
            let morsels = morsels.map(|(segment, program)| Morsel {
                source: Source { segment, store },
                program,
                excluded: None,
            });
            let (morsels, mut counters): (Vec<_>, _) = (morsels.collect(), Counters::default());
            device.charging(&mut counters).run(&morsels, &self.tables, &counter())?;
            let rows = if morsels.is_empty() { 0 } else { device.groups(&counter().groups)[0] };
            device.counters.record(level, rows, counters.kernel_time);
        }
        Ok(())
    }
}
