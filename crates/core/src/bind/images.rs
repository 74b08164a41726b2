//! The distinct results of a look-up, which the device knows only by their numbers.

use foldhash::fast::RandomState;
use indexmap::IndexSet;

use crate::value::{Number, Value};

/// What PostgreSQL makes of one value.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Image {
    /// The expression raises an error, or its result has no key.
    Unknown,
    Null,
    Number(Number),
    Bytes(Box<[u8]>),
}

#[derive(Debug, Clone)]
pub(super) struct Images(IndexSet<Image, RandomState>);

impl Default for Images {
    fn default() -> Self {
        Self([Image::Unknown, Image::Null].into_iter().collect())
    }
}

impl Images {
    pub const UNKNOWN: u32 = 0;
    pub const NULL: u32 = 1;

    pub fn number(&mut self, image: Image) -> u32 {
        self.0.insert_full(image).0 as u32
    }

    pub fn find(&self, image: &Image) -> Option<u32> {
        self.0.get_index_of(image).map(|number| number as u32)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Image> {
        self.0.iter()
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn value(&self, number: usize) -> Option<Value<'_>> {
        Some(match self.0.get_index(number)? {
            Image::Unknown => Value::Unknown,
            Image::Null => Value::Null,
            Image::Number(number) => Value::Number(*number),
            Image::Bytes(bytes) => Value::Bytes(bytes),
        })
    }

    /// Each image, where it is a number.
    pub fn numbers(&self) -> impl Iterator<Item = Option<Number>> {
        self.0.iter().map(|image| if let Image::Number(number) = image { Some(*number) } else { None })
    }

    /// Whether no two numbers can be equal but for their representation.
    pub fn displays_are_uniform(&self) -> bool {
        let mut representations = self.numbers().flatten().map(|number| (number.scale, number.display));
        let first = representations.next();
        representations.all(|representation| Some(representation) == first)
    }
}
