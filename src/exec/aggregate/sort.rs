//! Sorts records by their keys and aggregates before they are finished, which is much quicker than sorting the finished rows.

use foldhash::HashMap;
use opencl_ext_core::bind::{Accumulated, Group, Layout};
use opencl_ext_core::interrupt::Pace;
use opencl_ext_core::value::Value;
use serde::{Deserialize, Serialize};

use super::combine::Shape;
use crate::error::Result;
use crate::eval::accumulator::Kind;
use crate::eval::sort_ranks::ranks;
use crate::pg::check_for_interrupts;
use crate::plan::key::Key;

/// A column that groups are sorted by.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Ranking {
    /// The sort column's position among the keys and the aggregates.
    pub position: usize,
    pub descending: bool,
    pub nulls_first: bool,
}

/// `None` if the value of some aggregate is not an exact number.
pub(super) fn sort_records(
    layout: &Layout,
    records: &[u64],
    shape: &Shape,
    by: &[Ranking],
) -> Result<Option<Vec<u64>>> {
    let groups: Vec<_> = layout.groups(records).collect();
    let mut columns = Vec::new();
    for &ranking in by {
        let ranks = match ranking.position.checked_sub(shape.keys.len()) {
            None => key_ranks(layout, &groups, ranking.position, shape.keys[ranking.position])?,
            Some(call) => aggregate_ranks(&groups, call, shape.calls[call].kind == Kind::Count)?,
        };
        if ranks.len() < groups.len() {
            return Ok(None);
        }
        columns.push((ranks, ranking));
    }
    // Each round sorts by as many columns as fit in one number, from the last to the first. Records that tie keep their order.
    let (mut order, mut pace): (Vec<_>, _) =
        ((0..groups.len()).map(|record| (0, record)).collect(), Pace::default());
    let mut taken = 0;
    for (ranks, ranking) in columns.iter().rev() {
        let (bits, position) = positions(ranks, ranking);
        if taken + bits > u128::BITS {
            order.sort_by_key(|&(key, _)| pace.after(key));
            order.iter_mut().for_each(|(key, _)| *key = 0);
            taken = 0;
        }
        order
            .iter_mut()
            .for_each(|(key, record): &mut (u128, usize)| *key |= position(ranks[*record]) << taken);
        taken += bits;
    }
    order.sort_by_key(|&(key, _)| pace.after(key));
    let mut sorted = Vec::with_capacity(records.len());
    order.into_iter().for_each(|(_, record)| sorted.extend_from_slice(groups[record].record));
    Ok(Some(sorted))
}

/// Turns a column's ranks into numbers that rise in the wanted order, and says how many bits those have.
fn positions(ranks: &[Option<i128>], ranking: &Ranking) -> (u32, impl Fn(Option<i128>) -> u128) {
    let known = ranks.iter().flatten().copied();
    let (least, greatest) = (known.clone().min().unwrap_or(0), known.max().unwrap_or(0));
    let (last, Ranking { descending, nulls_first, .. }) = (greatest.abs_diff(least) + 2, *ranking);
    (last.ilog2() + 1, move |rank| match rank {
        Some(rank) => 1 + rank.abs_diff(if descending { greatest } else { least }),
        None if nulls_first => 0,
        None => last,
    })
}

/// The value of an aggregate in each record, as far as those are exact numbers. They all have one scale.
fn aggregate_ranks(groups: &[Group], number: usize, is_count: bool) -> Result<Vec<Option<i128>>> {
    let mut ranks = Vec::new();
    for group in groups {
        ranks.push(match group.aggregate(number)? {
            (count, _) if is_count => Some(count.into()),
            (_, Some(Accumulated::Exact { key, .. })) => Some(key),
            (_, None) => None,
            _ => break,
        });
    }
    Ok(ranks)
}

/// For each record, a number that sorts as one of its keys does.
fn key_ranks(layout: &Layout, groups: &[Group], position: usize, key: Key) -> Result<Vec<Option<i128>>> {
    if layout.is_ordered(position) {
        return Ok(groups.iter().map(|group| group.key_position(position).map(i128::from)).collect());
    }
    let (mut known, mut numbers, mut values) =
        (HashMap::default(), Vec::with_capacity(groups.len()), Vec::new());
    for group in groups {
        let number = *known.entry(group.field(position)).or_insert(values.len());
        if number == values.len() {
            check_for_interrupts();
            values.push(group.key(position)?);
        }
        numbers.push(number);
    }
    let ranks = value_ranks(&values, key)?;
    Ok(numbers.into_iter().map(|number| ranks[number]).collect())
}

fn value_ranks(values: &[Value], key: Key) -> Result<Vec<Option<i128>>> {
    let number = |value: &Value| if let Value::Number(number) = *value { Some(number) } else { None };
    let scale = values.iter().find_map(number).map(|number| number.scale);
    if scale.is_some() && values.iter().filter_map(number).all(|number| Some(number.scale) == scale) {
        return Ok(values.iter().map(|value| number(value).map(|number| number.key.into())).collect());
    }
    let datums =
        values.iter().map(|&value| key.key_type.datum(value)).collect::<opencl_ext_core::Result<Vec<_>>>()?;
    // SAFETY: the values are of the key's type.
    let mut ranks = unsafe { ranks(key, &datums.iter().flatten().copied().collect::<Vec<_>>()) }.into_iter();
    Ok(datums.iter().map(|datum| datum.and_then(|_| ranks.next()).map(i128::from)).collect())
}
