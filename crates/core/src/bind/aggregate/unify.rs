//! Gives a key that several parts have numbered on their own one domain.

use std::rc::Rc;

use num_integer::Integer;

use super::domain::Domain;
use super::fields::{Field, Fields};
use super::interned::interned;
use crate::Result;
use crate::bind::images::Images;
use crate::bind::tables::Tables;
use crate::format::dictionary::Distinct;
use crate::interrupt;
use crate::program::Op;
use crate::value::power_of_ten;

/// The fields of all parts' segments, one after another. `None` if their values have no common numbering.
pub(super) fn unify(parts: &[&Fields], tables: &mut [Tables]) -> Result<Option<Fields>> {
    let [first, others @ ..] = parts else { return Ok(None) };
    if parts.iter().any(|fields| matches!(*fields.domain, Domain::Interned(..))) {
        return Ok(interned(parts, tables));
    }
    if others.is_empty() {
        return Ok(Some((*first).clone()));
    }
    let mut segments: Vec<_> = parts.iter().map(|fields| fields.segments.clone()).collect();
    let domains = parts.iter().map(|fields| &*fields.domain);
    if domains.clone().any(|domain| std::mem::discriminant(domain) != std::mem::discriminant(&*first.domain))
    {
        return Ok(None);
    }
    let domain = match &*first.domain {
        Domain::Numbers { .. } => numbers(domains, &mut segments),
        _ => Some(listed(domains, &mut segments, tables)?),
    };
    let display = first.display.filter(|_| others.iter().all(|fields| fields.display == first.display));
    Ok(domain.map(|domain| Fields {
        domain: Rc::new(domain),
        display,
        segments: segments.concat(),
        internable: None,
    }))
}

fn numbers<'a>(domains: impl Iterator<Item = &'a Domain>, parts: &mut [Vec<Field>]) -> Option<Domain> {
    let grids = domains.filter_map(|domain| match *domain {
        Domain::Numbers { min, step, count, scale } => {
            Some((min, if count > 1 { step } else { 0 }, count, scale))
        }
        _ => None,
    });
    let grids: Vec<_> = grids.collect();
    let scale = grids.iter().map(|&(.., scale)| scale).max()?;
    let rescaled = |&(min, step, count, old_scale): &(i64, u64, u128, u8)| {
        let factor = power_of_ten(scale - old_scale)?;
        let max = min.checked_add_unsigned(step.checked_mul(u64::try_from(count - 1).ok()?)?)?;
        Some((min.checked_mul(factor)?, max.checked_mul(factor)?, step.checked_mul(factor as u64)?))
    };
    let grids = grids.iter().map(rescaled).collect::<Option<Vec<_>>>()?;
    let (min, max) = (grids.iter().map(|grid| grid.0).min()?, grids.iter().map(|grid| grid.1).max()?);
    let step = grids.iter().fold(0u64, |all, &(low, _, step)| all.gcd(&step).gcd(&low.abs_diff(min))).max(1);
    for (&(low, _, old_step), fields) in grids.iter().zip(parts) {
        for field in fields {
            let value = field.value.clone().times((old_step / step) as i64);
            field.value = value.plus((low.abs_diff(min) / step) as i64);
        }
    }
    Some(Domain::Numbers { min, step, count: u128::from(max.abs_diff(min) / step) + 1, scale })
}

fn listed<'a>(
    domains: impl Iterator<Item = &'a Domain>,
    parts: &mut [Vec<Field>],
    tables: &mut [Tables],
) -> Result<Domain> {
    let (mut all_entries, mut all_images) = (Distinct::default(), None::<Images>);
    for ((domain, fields), tables) in domains.zip(parts).zip(tables) {
        interrupt::check();
        let positions: Vec<_> = match domain {
            Domain::Entries(entries) => {
                entries.values.entries().map(|entry| all_entries.find_or_add(entry)).collect()
            }
            Domain::Images(images, _) => {
                let all = all_images.get_or_insert_default();
                images.iter().skip(1).map(|image| all.number(image.clone()) - 1).collect()
            }
            Domain::Numbers { .. } | Domain::Interned(..) => unreachable!("the domains are of one kind"),
        };
        if positions.iter().zip(0..).any(|(&position, old)| position != old) {
            let table = tables.add_numbers(&positions)?;
            for field in fields {
                field.value = field.value.clone().lookup(Op::Map, table);
            }
        }
    }
    Ok(all_images.map_or(Domain::Entries(all_entries), Domain::images))
}
