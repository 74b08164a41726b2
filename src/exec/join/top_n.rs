//! Gives the plan node the rows of a tree. Under ORDER BY with LIMIT, it gives the first rows and only a few others.

use opencl_ext_core::bind::{Binder, Program, Runner, Tables};
use opencl_ext_core::format::segment::MAX_ROWS;
use opencl_ext_core::group_table::GroupTable;
use opencl_ext_core::plan::{self, Condition, Order};
use opencl_ext_core::protocol::Sink;

use super::fetch::EachRow;
use super::relation::Relation;
use super::{Run, in_scratch};
use crate::device::{Device, Outcome};
use crate::error::{Error, Result};
use crate::eval::host::HostEvaluator;
use crate::exec::options::MAX_TOP_N_ROWS;
use crate::pg::nodes::node::Node;
use crate::plan::Plan;
use crate::plan::joins::column_type;
use crate::settings;

/// Fetching and sorting so many rows in vain costs less than the launches that would spare it.
const FEW_ROWS: u64 = 256;
/// Where any rows will do, a join makes about so many pairs at a time.
const PAIRS_UNDER_LIMIT: u64 = 1 << 20;

struct Taker<'a, 'b> {
    device: &'a mut Device<'b>,
    relation: &'a Relation,
    taken: Vec<u32>,
}

impl Taker<'_, '_> {
    fn run(&mut self, program: &Program, tables: &Tables, sink: &Sink) -> Result<Outcome> {
        self.device.run_on_arrays((program, tables), (&self.relation.arrays(), self.relation.rows), &[], sink)
    }
}

impl Runner for Taker<'_, '_> {
    type Error = Error;

    fn count(
        &mut self,
        programs: &[(usize, Program)],
        tables: &Tables,
        table: &GroupTable,
    ) -> Result<Vec<u64>> {
        self.run(&programs[0].1, tables, &Sink::inline(table.clone()))?;
        Ok(self.device.groups(table).to_vec())
    }

    fn take(&mut self, programs: &[(usize, Program)], tables: &Tables, enough: u64) -> Result<u64> {
        let (Some((_, program)), before) = (programs.first(), self.taken.len()) else { return Ok(0) };
        let selection = self.run(program, tables, &Sink::default())?.selection;
        let slices = selection.iter().zip((0..).step_by(MAX_ROWS as usize));
        let rows = slices.flat_map(|(words, first)| {
            words.iter().flat_map(|word| word.rows()).map(move |(row, _)| first + row)
        });
        self.taken.extend(rows.take(enough.try_into().unwrap_or(usize::MAX)));
        Ok((self.taken.len() - before) as u64)
    }
}

impl Run<'_, '_> {
    /// Gives `each` the rows of the last operator. If `plan` is a top-N, it may keep back all but the first `limit` of them.
    pub fn rows(&mut self, plan: &Plan, limit: Option<u64>, each: EachRow) -> Result<()> {
        let root = self.tree.operators.len() - 1;
        let sink = plan.tree.pipeline().sink;
        if matches!(sink, plan::Sink::TopN(order) if order.keys.is_empty())
            && let Some(limit) = limit
        {
            return self.any_rows(root, limit, each);
        }
        let (variables, limit) = (self.variables(root), limit.filter(|&rows| rows <= MAX_TOP_N_ROWS));
        self.produce(root, &[], &mut |run, mut batch| match (sink, limit) {
            (plan::Sink::TopN(order), Some(limit)) if u64::from(batch.rows) > limit + FEW_ROWS => {
                let first = run.first_rows((&mut batch, &variables), plan, (order, limit))?;
                run.fetch((&batch, &variables), Some(&first), each)
            }
            _ => run.fetch((&batch, &variables), None, each),
        })
    }

    /// Stops the joins once they have given so many rows.
    fn any_rows(&mut self, root: usize, mut wanted: u64, each: EachRow) -> Result<()> {
        let variables = self.variables(root);
        self.most_pairs = wanted.max(PAIRS_UNDER_LIMIT).min(self.most_pairs);
        let outcome = self.produce(root, &[], &mut |run, mut batch| {
            batch.rows = wanted.min(batch.rows.into()) as u32;
            wanted -= u64::from(batch.rows);
            run.fetch((&batch, &variables), None, each)?;
            if wanted == 0 { Err(Error::Enough) } else { Ok(()) }
        });
        outcome.or_else(|error| if matches!(error, Error::Enough) { Ok(()) } else { Err(error) })
    }

    fn first_rows(
        &mut self,
        (relation, variables): (&mut Relation, &[Node]),
        plan: &Plan,
        (order, limit): (&Order, u64),
    ) -> Result<Vec<u32>> {
        let leading = order.keys[0].column;
        relation.columns[leading] = self.decoded(&relation.columns[leading], relation.rows)?;
        // A later key usually decides between few rows, which PostgreSQL sorts anyway.
        let keys: Vec<_> = order
            .keys
            .iter()
            .copied()
            .take_while(|key| relation.columns[key.column].coding.chain().is_none())
            .collect();
        let order = Order { all_ties: order.all_ties || keys.len() < order.keys.len(), keys };
        let classes: Vec<_> = variables.iter().map(|&variable| column_type(variable).class()).collect();
        let mut taker = Taker { device: self.device, relation, taken: Vec::new() };
        in_scratch(|| {
            // SAFETY: a top-N has no operands.
            let mut host = unsafe { HostEvaluator::new(plan, &[]) };
            let (mut binder, segment) = (Binder::new(&classes, &mut host), relation.segment());
            binder.memory = settings::backend_memory();
            let all = binder.filter(&Condition::All(Vec::new()), &segment)?;
            binder.top_n((&order, limit), &[&segment], &[&all], &mut taker)
        })?;
        Ok(taker.taken)
    }
}
