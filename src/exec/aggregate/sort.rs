//! Sorts records by their keys and aggregates before they are finished, which is much quicker than sorting the finished rows.

use foldhash::HashMap;
use opencl_ext_core::bind::{Accumulated, Layout};
use opencl_ext_core::interrupt::Pace;
use opencl_ext_core::value::Value;
use serde::{Deserialize, Serialize};

use super::Shape;
use crate::error::Result;
use crate::eval::accumulator::Kind;
use crate::eval::sort_ranks::ranks;
use crate::pg::check_for_interrupts;
use crate::plan::key::Key;

/// A column that groups are sorted by.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Ranking {
    /// Its position among the keys and the aggregates.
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
    let groups: Vec<_> = layout.groups(records).map(|group| group.record).collect();
    let mut order: Vec<u32> = (0..groups.len() as u32).collect();
    for &ranking in by.iter().rev() {
        let ranks = match ranking.position.checked_sub(shape.keys.len()) {
            None => key_ranks(layout, records, ranking.position, shape.keys[ranking.position])?
                .into_iter()
                .map(|rank| rank.map(i128::from))
                .collect(),
            Some(call) => aggregate_ranks(layout, records, call, shape.calls[call].kind == Kind::Count)?,
        };
        if ranks.len() < groups.len() {
            return Ok(None);
        }
        let sort_key = |record: u32| match ranks[record as usize] {
            Some(rank) if ranking.descending => !rank,
            Some(rank) => rank,
            None if ranking.nulls_first => i128::MIN,
            None => i128::MAX,
        };
        let mut pace = Pace::default();
        order.sort_by_key(|&record| pace.after(sort_key(record)));
    }
    let mut sorted = Vec::with_capacity(records.len());
    order.into_iter().for_each(|record| sorted.extend_from_slice(groups[record as usize]));
    Ok(Some(sorted))
}

/// The value of an aggregate in each record, as far as those are exact numbers. They all have one scale.
fn aggregate_ranks(
    layout: &Layout,
    records: &[u64],
    number: usize,
    is_count: bool,
) -> Result<Vec<Option<i128>>> {
    let mut ranks = Vec::new();
    for group in layout.groups(records) {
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
fn key_ranks(layout: &Layout, records: &[u64], position: usize, key: Key) -> Result<Vec<Option<i64>>> {
    let values = layout.groups(records).map(|group| group.key(position));
    let values = values.collect::<opencl_ext_core::Result<Vec<_>>>()?;
    let number = |value: &Value| if let Value::Number(number) = *value { Some(number) } else { None };
    let scale = values.iter().find_map(number).map(|number| number.scale);
    if scale.is_some() && values.iter().filter_map(number).all(|number| Some(number.scale) == scale) {
        return Ok(values.iter().map(|value| number(value).map(|number| number.key)).collect());
    }
    let (mut known, mut datums, mut numbers) = (HashMap::default(), Vec::new(), Vec::new());
    for (group, value) in layout.groups(records).zip(values) {
        check_for_interrupts();
        let number =
            (value != Value::Null).then(|| *known.entry(group.field(position)).or_insert(datums.len()));
        if number == Some(datums.len()) {
            datums.extend(key.key_type.datum(value)?);
        }
        numbers.push(number);
    }
    // SAFETY: the values are of the key's type.
    let ranks = unsafe { ranks(key, &datums) };
    Ok(numbers.into_iter().map(|number| number.map(|number| ranks[number].into())).collect())
}
