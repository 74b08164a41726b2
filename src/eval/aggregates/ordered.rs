//! The functions of a group's sorted values: percentiles, the mode, and lists of the distinct values.

use opencl_ext_core::Error::TooLarge;
use pgrx::direct_function_call_as_datum as call;
use pgrx::pg_sys::{self, Datum};

use super::call::{Call, OfSorted};
use super::state::Aggregator;
use super::values::Values;
use crate::error::Result;
use crate::eval::accumulator::float;
use crate::pg::Nullable;
use crate::pg::fmgr::array::{Array, Storage, element_type};
use crate::pg::memory::{Memory, varlena, varlena_content};
use crate::types::Type;

/// The fractions of a percentile. PostgreSQL raises an error for one that is out of range, but only in some queries.
///
/// # Safety
/// `parameter` is an array of doubles if the percentile `is_list`, and otherwise a double.
pub unsafe fn fractions(parameter: Nullable, is_list: bool) -> Result<Vec<Option<f64>>> {
    let all: Vec<_> = match parameter {
        Some(array) if is_list => {
            // SAFETY: the caller's promise.
            unsafe { Array::new(array) }.elements().map(|element| element.map(float)).collect()
        }
        single => vec![single.map(float)],
    };
    let are_valid = all.iter().flatten().all(|fraction| (0.0..=1.0).contains(fraction));
    if are_valid { Ok(all) } else { Err(TooLarge("a percentile's fraction is not between 0 and 1").into()) }
}

pub struct Ordered {
    function: OfSorted,
    values: Values,
    /// Whether each group has a NULL, which only an array shows.
    has_null: Vec<bool>,
    result_type: u32,
}

impl Ordered {
    pub fn new(call: Call, function: OfSorted, memory: Memory) -> Self {
        Self {
            function,
            values: Values::new(call, memory),
            has_null: Vec::new(),
            result_type: call.result_type,
        }
    }

    fn element(&self) -> Storage {
        Storage::of(element_type(self.result_type.into()))
    }

    /// Each of `values` comes with the count of the rows up to its last one.
    fn percentile(&self, values: &[(Datum, u64)], fraction: f64, continuous: bool) -> Nullable {
        let rows = values.last()?.1;
        let at = |rank: f64| values[values.partition_point(|&(_, end)| end <= rank as u64)].0;
        if !continuous {
            return Some(at((fraction * rows as f64).ceil() - 1.0));
        }
        let rank = fraction * (rows - 1) as f64;
        let (low, high, share) = (at(rank.floor()), at(rank.ceil()), rank - rank.floor());
        match self.values.order.key.key_type {
            _ if share == 0.0 => Some(low),
            // SAFETY: each function gets intervals, or an interval and a double.
            Type::Interval => unsafe {
                let gap = call(pg_sys::interval_mi, &[Some(high), Some(low)]);
                call(
                    pg_sys::interval_pl,
                    &[call(pg_sys::interval_mul, &[gap, Some(share.to_bits().into())]), Some(low)],
                )
            },
            _ => Some((float(low) + share * (float(high) - float(low))).to_bits().into()),
        }
    }

    /// # Safety
    /// As for [`fractions`].
    unsafe fn percentiles(
        &self,
        mut values: Vec<(Datum, u64)>,
        parameter: Nullable,
        (continuous, is_list): (bool, bool),
    ) -> Result<Nullable> {
        let Some(parameter) = parameter.filter(|_| !values.is_empty()) else { return Ok(None) };
        (1..values.len()).for_each(|position| values[position].1 += values[position - 1].1);
        // SAFETY: the caller's promise, and there is a value of the result's elements for each fraction.
        unsafe {
            let at = |fraction: Option<f64>| self.percentile(&values, fraction?, continuous);
            let all: Vec<_> = fractions(Some(parameter), is_list)?.into_iter().map(at).collect();
            Ok(if is_list {
                Some(self.element().array_like(&all, Some(Array::new(parameter))))
            } else {
                all[0]
            })
        }
    }
}

impl Aggregator for Ordered {
    fn resize(&mut self, groups: usize) {
        self.values.resize(groups);
        self.has_null.resize(groups, false);
    }

    unsafe fn add(&mut self, group: usize, [value, passes]: [Nullable; 2], rows: u64) -> Result<()> {
        match value {
            // SAFETY: the caller's promise.
            Some(value) => unsafe { self.values.add(group, value, rows) },
            None => self.has_null[group] |= passes.is_some(),
        }
        Ok(())
    }

    unsafe fn finish(&mut self, group: usize, parameter: Nullable) -> Result<Nullable> {
        let values = self.values.take(group);
        // SAFETY: the caller's promise. The values of a string are text or bytea, and so is its delimiter.
        unsafe {
            Ok(match self.function {
                OfSorted::Percentile { continuous, is_list } => {
                    self.percentiles(values, parameter, (continuous, is_list))?
                }
                // Of several that are equally frequent, it is the first.
                OfSorted::Mode => {
                    values.into_iter().rev().max_by_key(|&(_, rows)| rows).map(|(value, _)| value)
                }
                OfSorted::String => {
                    let strings: Vec<_> =
                        values.iter().map(|&(value, _)| varlena_content(value, None)).collect();
                    let delimiter = parameter.map_or(&[][..], |delimiter| varlena_content(delimiter, None));
                    if strings.len().saturating_mul(delimiter.len()) > crate::settings::backend_memory() {
                        return Err(TooLarge("an aggregated string exceeds work_mem").into());
                    }
                    (!strings.is_empty()).then(|| varlena(&strings.join(delimiter)))
                }
                OfSorted::Array => {
                    let mut elements: Vec<_> = values.iter().map(|&(value, _)| Some(value)).collect();
                    if self.has_null[group] {
                        elements.insert(if self.values.order.nulls_first { 0 } else { elements.len() }, None);
                    }
                    (!elements.is_empty()).then(|| self.element().array_like(&elements, None))
                }
            })
        }
    }

    fn bytes(&self) -> usize {
        self.values.bytes() + self.has_null.len()
    }
}
