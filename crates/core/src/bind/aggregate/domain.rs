//! The values that a grouping key can have, numbered from 0.

use std::cell::OnceCell;
use std::rc::Rc;

use foldhash::HashMap;

use crate::bind::images::{Image, Images};
use crate::format::dictionary::Distinct;
use crate::interrupt::Pace;
use crate::strings::Chain;
use crate::value::{Class, Number, Value};
use crate::{Error, Result};

#[derive(Debug, Clone)]
pub(super) enum Domain {
    /// `count` keys, `step` apart.
    Numbers {
        min: i64,
        step: u64,
        count: u128,
        scale: u8,
    },
    Entries(Distinct),
    /// The ids of a chain, and then a string that it lacks. A group's record has the bytes.
    Interned(Rc<Chain>, Option<Vec<u8>>),
    /// All images but the unknown one. The first is NULL.
    Images(Images, OnceCell<HashMap<Number, u32>>, Class),
}

/// The one representation that equal numbers share.
fn canonical(number: Number) -> Number {
    Number { display: 0, ..number.trimmed(0) }
}

fn by_value(images: &Images) -> HashMap<Number, u32> {
    images.numbers().zip(0..).filter_map(|(number, image)| Some((canonical(number?), image))).collect()
}

impl Domain {
    pub fn images(images: Images, class: Class) -> Self {
        Self::Images(images, OnceCell::new(), class)
    }

    pub fn chain(&self) -> Option<&Rc<Chain>> {
        if let Self::Interned(chain, _) = self { Some(chain) } else { None }
    }

    /// How many values there are, and at least 1.
    pub fn len(&self) -> u128 {
        match self {
            Self::Numbers { count, .. } => *count,
            Self::Entries(entries) => entries.len().max(1) as u128,
            Self::Interned(chain, extra) => u128::from(chain.entries().max(1)) + u128::from(extra.is_some()),
            Self::Images(images, ..) => images.len() as u128 - 1,
        }
    }

    /// For each position, how many of its strings have lesser bytes.
    pub fn byte_ranks(&self) -> Vec<u32> {
        let value = |position: u32| match self.value(position.into(), 0) {
            Ok(Value::Bytes(bytes)) => Some(bytes),
            _ => None,
        };
        let (mut sorted, mut pace): (Vec<_>, _) = ((0..self.len() as u32).collect(), Pace::default());
        sorted.sort_unstable_by_key(|&position| pace.after(value(position)));
        let mut ranks = vec![0; sorted.len()];
        sorted.into_iter().zip(0..).for_each(|(position, rank)| ranks[position as usize] = rank);
        ranks
    }

    pub fn memory(&self) -> usize {
        match self {
            Self::Numbers { .. } | Self::Interned(..) => 0,
            Self::Entries(entries) => entries.memory(),
            Self::Images(images, ..) => images.len() * size_of::<Image>(),
        }
    }

    /// False if it has two numbers that differ only in their representation.
    pub fn is_canonical(&self) -> bool {
        let Self::Images(images, numbers, _) = self else { return true };
        images.displays_are_uniform()
            || numbers.get_or_init(|| by_value(images)).len() == images.numbers().flatten().count()
    }

    /// `display` is used only where the domain does not say how its numbers are represented.
    pub fn value(&self, position: u64, display: u8) -> Result<Value<'_>> {
        let value = match *self {
            Self::Numbers { min, step, scale, .. } => {
                let key = min.wrapping_add_unsigned(position.wrapping_mul(step));
                Some(Value::Number(Number { key, scale, display }))
            }
            Self::Entries(ref entries) => (position < entries.len() as u64)
                .then(|| Value::Bytes(entries.values.entry(position as usize))),
            Self::Interned(..) => None,
            Self::Images(ref images, ..) => images.value(position as usize + 1),
        };
        value.ok_or(Error::Damaged("a code is out of range"))
    }

    /// The position of a value, however it is represented. A string that a chain has must be given as its id.
    pub fn find(&self, value: &Image) -> Option<u64> {
        match (self, value) {
            (&Self::Numbers { min, step, count, scale }, Image::Number(number)) => {
                let offset = u64::try_from(i128::from(number.key_at(scale)?) - i128::from(min)).ok()?;
                (offset.is_multiple_of(step) && u128::from(offset / step) < count).then_some(offset / step)
            }
            (Self::Entries(entries), Image::Bytes(bytes)) => entries.find(bytes).map(u64::from),
            (Self::Interned(..), Image::Number(id)) => Some(id.key as u64),
            (Self::Interned(_, Some(extra)), Image::Bytes(bytes)) if **bytes == extra[..] => {
                Some(self.len() as u64 - 1)
            }
            (Self::Images(images, numbers, _), Image::Number(number)) => numbers
                .get_or_init(|| by_value(images))
                .get(&canonical(*number))
                .map(|&image| u64::from(image) - 1),
            (Self::Images(images, ..), _) => u64::from(images.find(value)?).checked_sub(1),
            _ => None,
        }
    }
}
