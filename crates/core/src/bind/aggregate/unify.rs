//! Merges the numberings that several parts have made of one key, so that they can fill one table of groups.

use std::rc::Rc;

use num_integer::Integer;

use super::domain::Domain;
use super::fields::{Field, Fields};
use super::interned::interned;
use crate::bind::images::{Image, Images};
use crate::bind::tables::Tables;
use crate::bind::term::Term;
use crate::format::dictionary::Distinct;
use crate::program::Op;
use crate::value::{Class, power_of_ten};
use crate::{Error, Result, interrupt};

/// The fields of all parts' segments, one after another. `None` if their values have no common numbering.
pub(super) fn unify(parts: &[&Fields], tables: &mut [Tables]) -> Result<Option<Fields>> {
    let Some(model) = parts.iter().find(|fields| !fields.is_null()).or(parts.first()) else {
        return Ok(None);
    };
    let is_mixed = parts.iter().any(|fields| fields.has_images() != model.has_images());
    let alike = |(&fields, tables): (&&Fields, &mut Tables)| match fields {
        // A part that has no value can take any domain.
        _ if fields.is_null() && !model.has_images() && !model.is_interned_late() => Ok(Fields {
            domain: model.domain.clone(),
            display: model.display,
            internable: None,
            ..fields.clone()
        }),
        _ if is_mixed => plain(fields, tables),
        _ => Ok(fields.clone()),
    };
    if parts.len() == 1 {
        return unify_alike(parts, tables);
    }
    let parts = parts.iter().zip(tables.iter_mut()).map(alike).collect::<Result<Vec<_>>>()?;
    unify_alike(&parts.iter().collect::<Vec<_>>(), tables)
}

impl Fields {
    pub(super) fn is_null(&self) -> bool {
        self.segments.iter().all(|field| field.present.as_constant() == Some(0))
    }

    fn has_images(&self) -> bool {
        matches!(*self.domain, Domain::Images(..))
    }

    /// Whether its fields get their ids only when the parts are unified.
    fn is_interned_late(&self) -> bool {
        self.domain.chain().is_some() && self.internable.is_some()
    }
}

/// The same key with the domain of a column in place of a look-up's images.
pub(super) fn plain(fields: &Fields, tables: &mut Tables) -> Result<Fields> {
    const TOO_WIDE: Error = Error::TooLarge("an expression's results differ too much in scale");
    let Domain::Images(images, _, class) = &*fields.domain else { return Ok(fields.clone()) };
    let scale = images.numbers().flatten().map(|number| number.scale).max();
    let keys = images.numbers().flatten().map(|number| number.key_at(scale?)).collect::<Option<Vec<_>>>();
    let (keys, mut entries) = (keys.ok_or(TOO_WIDE)?, Distinct::default());
    let (min, max) = (keys.iter().copied().min().unwrap_or(0), keys.iter().copied().max().unwrap_or(0));
    let mut keys = keys.into_iter();
    let value = |image: &Image| match image {
        Image::Number(number) => (keys.next().unwrap_or(min).abs_diff(min), number.display),
        Image::Bytes(bytes) => (entries.add(bytes).into(), 0),
        Image::Null | Image::Unknown => (0, 0),
    };
    let values: Vec<_> = images.iter().skip(1).map(value).collect();
    let first = values.get(1).map_or(0, |&(_, display)| display);
    let display = values.iter().skip(1).all(|&(_, display)| display == first).then_some(first);
    let mut table = |of: fn(u64, u8) -> u32| {
        let numbers: Vec<_> = values.iter().map(|&(value, display)| of(value, display)).collect();
        numbers.iter().any(|&number| number != 0).then(|| tables.add_numbers(&numbers)).transpose()
    };
    let maps = [
        table(|value, _| value as u32)?,
        table(|value, _| (value >> 32) as u32)?,
        table(|_, display| display.into())?,
    ];
    let field = |field: &Field| {
        let [low, high, display] =
            maps.map(|map| map.map_or(Term::constant(0), |map| field.value.clone().lookup(Op::Map, map)));
        let present = field.value.clone().binary(Op::Greater, Term::constant(0));
        let present = present.binary(Op::Multiply, field.present.clone()).times((values.len() > 1).into());
        Field { value: low.binary(Op::Add, high.times(1 << 32)), display, present }
    };
    let domain = match scale {
        Some(scale) => Domain::Numbers { min, step: 1, count: u128::from(max.abs_diff(min)) + 1, scale },
        None if class.is_opaque() => Domain::Entries(entries),
        None => Domain::Numbers { min: 0, step: 1, count: 1, scale: 0 },
    };
    Ok(Fields {
        domain: Rc::new(domain),
        display,
        segments: fields.segments.iter().map(field).collect(),
        internable: None,
    })
}

fn unify_alike(parts: &[&Fields], tables: &mut [Tables]) -> Result<Option<Fields>> {
    let [first, others @ ..] = parts else { return Ok(None) };
    if parts.iter().any(|fields| fields.domain.chain().is_some()) {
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
        _ if others.iter().all(|fields| Rc::ptr_eq(&fields.domain, &first.domain)) => {
            Some(first.domain.clone())
        }
        Domain::Numbers { .. } => numbers(domains, &mut segments).map(Rc::new),
        _ => Some(Rc::new(listed(domains, &mut segments, tables)?)),
    };
    let display = first.display.filter(|_| others.iter().all(|fields| fields.display == first.display));
    Ok(domain.map(|domain| Fields { domain, display, segments: segments.concat(), internable: None }))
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
    let (mut all_entries, mut all_images) = (Distinct::default(), None::<(Images, Class)>);
    for ((domain, fields), tables) in domains.zip(parts).zip(tables) {
        interrupt::check();
        let positions: Vec<_> = match domain {
            Domain::Entries(entries) => {
                entries.values.entries().map(|entry| all_entries.find_or_add(entry)).collect()
            }
            Domain::Images(images, _, class) => {
                let (all, _) = all_images.get_or_insert_with(|| (Images::default(), *class));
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
    Ok(all_images.map_or(Domain::Entries(all_entries), |(images, class)| Domain::images(images, class)))
}
