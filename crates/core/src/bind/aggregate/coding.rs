//! Describes what the codes in the columns of an intermediate result stand for.

use std::rc::Rc;

use super::domain::Domain;
use crate::format::column::width_for;
use crate::format::dictionary::{Dictionary, Distinct};
use crate::protocol::workspace::{Codes, Numbers};
use crate::strings::Chain;
use crate::value::{Class, Value, power_of_ten};
use crate::{Error, Result};

/// What the codes of such a column stand for. Code 0 is NULL if the column can have it, and every value is known.
#[derive(Debug, Clone)]
pub struct Coding {
    pub(super) domain: Rc<Domain>,
    pub nullable: bool,
    /// No code is greater.
    pub last: u64,
    /// The display scale of all rows; `None` if each has its own, in an array of bytes.
    pub display: Option<u8>,
}

const TOO_WIDE: Error = Error::TooLarge("a joined column's values are too far apart");

impl Coding {
    pub(super) fn new(domain: Rc<Domain>, nullable: bool, display: Option<u8>) -> Result<Self> {
        let last = u64::try_from(domain.len() + u128::from(nullable) - 1).map_err(|_| TOO_WIDE)?;
        Ok(Self { domain, nullable, last, display })
    }

    /// The whole numbers from 0 on, of which there is at least one.
    pub fn counting(count: u64, nullable: bool) -> Self {
        let domain = Rc::new(Domain::Numbers { min: 0, step: 1, count: count.into(), scale: 0 });
        Self { domain, nullable, last: count - u64::from(!nullable), display: Some(0) }
    }

    /// The whole numbers from `min` on, without NULL.
    pub fn counting_from(min: i64, count: u64) -> Self {
        let domain = Rc::new(Domain::Numbers { min, step: 1, count: count.into(), scale: 0 });
        Self { domain, ..Self::counting(count, false) }
    }

    /// The coding of a column whose values are these strings, which must all differ.
    pub fn listing(strings: &Dictionary, nullable: bool) -> Self {
        let mut entries = Distinct::default();
        strings.entries().for_each(|entry| _ = entries.add(entry));
        let last = (entries.len() as u64 + u64::from(nullable)).max(1) - 1;
        Self { domain: Rc::new(Domain::Entries(entries)), nullable, last, display: Some(0) }
    }

    /// Nothing but NULL.
    pub fn null(class: Class) -> Self {
        let numbers = Self { last: 0, ..Self::counting(1, true) };
        if class.is_opaque() { Self::listing(&Dictionary::default(), true) } else { numbers }
    }

    /// The coding of a column that has this one's domain, but holds nothing but NULL.
    pub fn only_null(&self) -> Self {
        Self { domain: self.domain.clone(), nullable: true, last: 0, display: Some(0) }
    }

    pub fn is_null(&self) -> bool {
        self.nullable && self.last == 0
    }

    /// Adds NULL to the values. That makes each code 1 greater, unless the column had NULL already.
    pub fn with_null(&self) -> Result<Self> {
        let last = self.last.checked_add((!self.nullable).into()).ok_or(TOO_WIDE)?;
        Ok(Self { nullable: true, last, ..self.clone() })
    }

    pub fn width(&self) -> u8 {
        if self.last == 0 { 0 } else { width_for(self.last) }
    }

    /// The chain whose ids the codes are, if they are.
    pub fn chain(&self) -> Option<&Rc<Chain>> {
        self.domain.chain()
    }

    /// The strings whose positions the codes are, if they are.
    pub fn strings(&self) -> Option<&Dictionary> {
        if let Domain::Entries(entries) = &*self.domain { Some(&entries.values) } else { None }
    }

    pub fn is_opaque(&self) -> bool {
        !matches!(*self.domain, Domain::Numbers { .. })
    }

    pub fn scale(&self) -> u8 {
        self.grid().2
    }

    /// The least key, the distance between keys, and their scale. A string's key is its position.
    pub(super) fn grid(&self) -> (i64, u64, u8) {
        match *self.domain {
            Domain::Numbers { min, step, scale, .. } => (min, step, scale),
            _ => (0, 1, 0),
        }
    }

    /// The key of a code that is not NULL's.
    pub fn key(&self, code: u64) -> i64 {
        let (min, step, _) = self.grid();
        min.wrapping_add_unsigned(code.saturating_sub(self.nullable.into()).wrapping_mul(step))
    }

    /// The keys of an array at a scale that is at least its own, and the least and the greatest that it may have.
    pub fn numbers(&self, Codes { address, width }: Codes, scale: u8) -> Result<(Numbers, (i64, i64))> {
        let factor = power_of_ten(scale - self.scale()).ok_or(TOO_WIDE)?;
        let [low, high] = [0, self.last].map(|code| self.key(code).checked_mul(factor));
        let (bounds, step) = (low.zip(high).ok_or(TOO_WIDE)?, (self.grid().1 as i64).wrapping_mul(factor));
        let base = if self.nullable { bounds.0.wrapping_sub(step) } else { bounds.0 };
        Ok((Numbers { address, base, step, width: width.into(), first_code: self.nullable.into() }, bounds))
    }

    /// The value of a code, unless the codes are ids.
    pub fn value(&self, code: u64, display: u8) -> Result<Value<'_>> {
        let Some(position) = code.checked_sub(self.nullable.into()) else { return Ok(Value::Null) };
        self.domain.value(position, self.display.unwrap_or(display))
    }

    /// The id that a code is, unless it is NULL's.
    pub fn id(&self, code: u64) -> Option<u32> {
        code.checked_sub(self.nullable.into()).map(|id| id as u32)
    }
}
