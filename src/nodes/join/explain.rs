//! What EXPLAIN shows of a tree.

use std::time::Duration;

use crate::device::Counters;
use crate::exec::join::Joiner;
use crate::nodes::visibility;
use crate::pg::executor::explain::{Explain, Operator};
use crate::pg::nodes::node::Node;
use crate::pg::storage::relation::{Relation, relation_name};
use crate::plan::joins::{Branch, Join, JoinKind, Kind, LEFT, Origin, RIGHT, Source};

fn deparsed(conditions: &[Node], names: &[String]) -> Option<String> {
    (!conditions.is_empty()).then(|| Node::all_or_any(true, conditions).deparsed_with_names(names))
}

fn attribute_names(table: u32) -> Vec<String> {
    Relation::with(table.into(), pgrx::pg_sys::NoLock, |table| {
        let mut names = vec![String::new(); table.width()];
        for attribute in table.attributes() {
            names[attribute.number as usize - 1] = crate::pg::text::readable(&attribute.name);
        }
        names
    })
}

fn input(joiner: &Joiner, number: usize, conditions: &[Node]) -> Operator {
    let (input, scanned) =
        (&joiner.tree.inputs[number], joiner.scanned[number].filter(|_| !joiner.tree.secured));
    let filtered =
        |detail: String, conditions: &[Node], table| match deparsed(conditions, &attribute_names(table)) {
            Some(conditions) => format!("{detail} where {conditions}"),
            None => detail,
        };
    let (name, detail) = match &input.origin {
        &Origin::Index { table, index } => (
            "Scan",
            filtered(format!("on {} using {}", input.alias, relation_name(index.into())), conditions, table),
        ),
        Origin::Heap { table, conditions, .. } => {
            ("Heap Input", filtered(format!("on {}", input.alias), joiner.nodes(conditions), *table))
        }
        Origin::Plan { .. } => ("Input", format!("on {}", input.alias)),
    };
    Operator { detail: Some(detail), ..Operator::new(name, scanned.map(|rows| (rows, Duration::ZERO))) }
}

/// The operators that some branches read.
pub fn branches(joiner: &Joiner, branches: &[Branch]) -> Vec<Operator> {
    let branch = |&Branch { source, step }: &Branch| {
        let conditions = joiner.nodes(&joiner.tree.steps[step].conditions);
        match source {
            Source::Input(number) => input(joiner, number, conditions),
            Source::Operator(number) => match deparsed(conditions, &joiner.tree.operators[number].names) {
                Some(detail) => Operator {
                    detail: Some(detail),
                    inputs: vec![operator(joiner, number)],
                    ..Operator::new("Filter", None)
                },
                None => operator(joiner, number),
            },
        }
    };
    branches.iter().map(branch).collect()
}

fn join(joiner: &Joiner, join: &Join) -> Operator {
    let name = match join.kind {
        JoinKind::Inner => "Hash Join",
        JoinKind::Left => "Hash Left Join",
        JoinKind::Full => "Hash Full Join",
        JoinKind::Single => "Hash Single Join",
        JoinKind::Mark => "Hash Mark Join",
        JoinKind::Semi => "Hash Semi Join",
        JoinKind::Anti => "Hash Anti Join",
    };
    let column =
        |side: usize, position: usize| joiner.tree.operators[join.sides[side]].names[position].clone();
    let keys = join
        .keys
        .iter()
        .map(|key| format!("{} = {}", column(LEFT, key.columns[LEFT]), column(RIGHT, key.columns[RIGHT])));
    let residual = join.residual.iter().filter_map(|residual| {
        let names: Vec<_> = residual.columns.iter().map(|&(side, position)| column(side, position)).collect();
        deparsed(joiner.nodes(&joiner.tree.steps[residual.step].conditions), &names)
    });
    let conditions: Vec<_> = keys.chain(residual).collect();
    let detail = (!conditions.is_empty()).then(|| format!("on {}", conditions.join(" AND ")));
    Operator {
        detail,
        inputs: join.sides.map(|side| operator(joiner, side)).into(),
        ..Operator::new(name, None)
    }
}

pub fn operator(joiner: &Joiner, number: usize) -> Operator {
    let described = match &joiner.tree.operators[number].kind {
        Kind::Select(all) => Operator {
            inputs: branches(joiner, all),
            ..Operator::new(if all.len() > 1 { "Union" } else { "Project" }, None)
        },
        Kind::Aggregate(groups) => {
            Operator { inputs: branches(joiner, &groups.branches), ..Operator::new("Aggregate", None) }
        }
        Kind::Join(described) => join(joiner, described),
        Kind::Row => Operator::new("Row", None),
    };
    let actual = joiner.actuals[number].filter(|_| !joiner.tree.secured);
    Operator { actual: actual.map(|actual| (actual.rows, actual.time)), ..described }
}

pub fn counts(explain: &Explain, joiner: &Joiner, counters: &Counters) {
    let Some(device) = counters.device.as_ref().filter(|_| explain.is_analyzing()) else { return };
    explain.text(c"Device", device);
    visibility::explain(explain, counters, joiner.tree.secured);
    if !joiner.tree.secured {
        explain.count(c"Segments Scanned", counters.segments_scanned);
        explain.count(c"Segments Skipped", counters.segments_skipped);
        explain.count(c"Rows Rechecked", counters.rechecked);
        explain.count(c"Heap Fetches", counters.heap_fetches);
        explain.count(c"Bytes Uploaded", counters.bytes_uploaded);
        let rare = [
            (c"Entries Evaluated", counters.entries_evaluated),
            (c"Bytes Streamed", counters.bytes_streamed),
            (c"Partitions", joiner.partitions.into()),
        ];
        rare.into_iter()
            .filter(|&(_, count)| count > 0)
            .for_each(|(label, count)| explain.count(label, count));
        explain.count(c"Buffer Bytes", counters.buffer_bytes);
        explain.time(c"Kernel Time", counters.kernel_time);
    }
    if counters.retries > 0 {
        explain.count(c"Retries", counters.retries);
    }
}
