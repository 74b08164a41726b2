//! Sorts records by their keys before they are finished, which is much quicker than sorting the finished rows.

use foldhash::HashMap;
use opencl_ext_core::bind::Layout;
use opencl_ext_core::interrupt::Pace;
use opencl_ext_core::value::Value;
use serde::{Deserialize, Serialize};

use crate::error::Result;
use crate::eval::sort_ranks::ranks;
use crate::pg::check_for_interrupts;
use crate::plan::key::Key;

/// A key that groups are sorted by.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Ranking {
    /// Its position among the keys.
    pub position: usize,
    pub descending: bool,
    pub nulls_first: bool,
}

pub(super) fn sort_records(layout: &Layout, records: &[u64], by: &[(Ranking, Key)]) -> Result<Vec<u64>> {
    let groups: Vec<_> = layout.groups(records).map(|group| group.record).collect();
    let mut order: Vec<u32> = (0..groups.len() as u32).collect();
    for &(ranking, key) in by.iter().rev() {
        let ranks = key_ranks(layout, records, ranking.position, key)?;
        let sort_key = |record: u32| match ranks[record as usize] {
            Some(rank) => (ranking.nulls_first, if ranking.descending { !rank } else { rank }),
            None => (!ranking.nulls_first, 0),
        };
        let mut pace = Pace::default();
        order.sort_by_key(|&record| pace.after(sort_key(record)));
    }
    let mut sorted = Vec::with_capacity(records.len());
    order.into_iter().for_each(|record| sorted.extend_from_slice(groups[record as usize]));
    Ok(sorted)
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
