//! Chooses the encoding of one column of a segment, and writes its codes.

use num_integer::Integer;

use super::column::{Column, Display, Meaning, width_for};
use super::dictionary::{Dictionary, Distinct};
use super::packed;
use super::span::Span;
use crate::interrupt::{self, Pace};
use crate::value::{self, BUCKETS, Class, MAX_INLINE_BYTES, MAX_SCALE, Number, Value};
use crate::{Error, Result};

// A row's tag is its number's scale, or one of these.
const ENTRY: u8 = 252;
const BUCKET: u8 = 253;
const UNKNOWN: u8 = 254;
const NULL: u8 = 255;

const KEPT_SCALE: u8 = 4;

pub(super) struct Collector {
    class: Class,
    keys: Vec<i64>,
    tags: Vec<u8>,
    displays: Vec<u8>,
    entries: Distinct,
    /// For format 1, the bytes of memory that the dictionary may still take. Further values become buckets.
    room: Option<usize>,
    /// How many rows there were when a value first found no room.
    full_at: Option<usize>,
}

impl Collector {
    pub const ROW_MEMORY: usize = 10;
    pub const FORMAT_1_ROOM: usize = 16 << 20;
    const ENTRY_MEMORY: usize = 64;

    /// The memory that it takes to collect and encode a dictionary.
    pub fn dictionary_memory(entries: usize, bytes: usize) -> usize {
        2 * bytes + entries * Self::ENTRY_MEMORY
    }

    pub fn dictionary(&self) -> &Dictionary {
        &self.entries.values
    }

    pub fn new(class: Class, room: Option<usize>) -> Self {
        let (keys, tags, displays, entries) = Default::default();
        Self { class, keys, tags, displays, entries, room, full_at: None }
    }

    #[inline(always)]
    pub fn push(&mut self, value: Value) -> Result<()> {
        let (key, tag, display) = self.fields(value, self.keys.len())?;
        // All columns outgrow their memory in the same row.
        if self.keys.len() == self.keys.capacity() {
            interrupt::check();
        }
        self.keys.push(key);
        self.tags.push(tag);
        self.displays.push(display);
        Ok(())
    }

    /// Replaces its rows. For many values at once this is several times quicker than pushing each.
    #[inline(always)]
    pub fn fill<'a>(&mut self, values: impl ExactSizeIterator<Item = Value<'a>>) -> Result<()> {
        let (mut keys, mut tags, mut displays) =
            (vec![0; values.len()], vec![0; values.len()], vec![0; values.len()]);
        for ((((key, tag), display), value), row) in
            keys.iter_mut().zip(&mut tags).zip(&mut displays).zip(values).zip(0..)
        {
            (*key, *tag, *display) = self.fields(value, row)?;
        }
        (self.keys, self.tags, self.displays) = (keys, tags, displays);
        Ok(())
    }

    /// The key, tag and display of a value.
    #[inline(always)]
    fn fields(&mut self, value: Value, row: usize) -> Result<(i64, u8, u8)> {
        let opaque = self.class == Class::Opaque;
        Ok(match if opaque && self.room.is_some() { value.in_format_1() } else { value } {
            Value::Null => (0, NULL, 0),
            Value::Unknown => (0, UNKNOWN, 0),
            Value::Number(number) if !opaque && number.scale.max(number.display) <= MAX_SCALE => {
                // Quotients come with many zeros, which would make sums of products overflow. Small
                // scales stay, so that a column with a declared scale has it in every segment.
                let Number { key, scale, display } = number.trimmed(KEPT_SCALE);
                (key, scale, display)
            }
            Value::Bucket(bucket) if opaque && u32::from(bucket) < BUCKETS => (bucket.into(), BUCKET, 0),
            Value::Bytes(bytes) if opaque && bytes.len() <= MAX_INLINE_BYTES => match self.intern(bytes, row)
            {
                Some(position) => (position.into(), ENTRY, 0),
                None => (value::bucket(bytes).into(), BUCKET, 0),
            },
            _ => return Err(Error::Damaged("a value does not suit its column")),
        })
    }

    fn intern(&mut self, bytes: &[u8], row: usize) -> Option<u32> {
        self.entries.find(bytes).or_else(|| {
            if let Some(room) = &mut self.room {
                let Some(left) = room.checked_sub(bytes.len() + Self::ENTRY_MEMORY) else {
                    self.full_at.get_or_insert(row);
                    return None;
                };
                *room = left;
            }
            Some(self.entries.add(bytes))
        })
    }

    /// Appends the column to `out`, with its rows in `order`.
    pub fn encode(mut self, order: Option<&[u32]>, out: &mut Vec<u8>) -> Column {
        if let Some(order) = order {
            self.keys = permuted(&self.keys, order);
            self.tags = permuted(&self.tags, order);
            self.displays = permuted(&self.displays, order);
        }
        interrupt::check();
        let meaning =
            if self.class == Class::Opaque { self.settle_dictionary(out) } else { self.settle_numbers(out) };
        interrupt::check();
        let mut column = self.measure(meaning);
        if column.steps().checked_add(column.first_code()).is_none() {
            // The keys need every code of 64 bits: the two greatest make way for NULL and unknown.
            for (_, tag) in self.keys.iter().zip(&mut self.tags).filter(|(key, _)| **key >= i64::MAX - 1) {
                *tag = UNKNOWN;
            }
            column = self.measure(meaning);
        }
        column.width = width_for(column.steps() + column.first_code());
        column.codes = Span::written(out, |out| match column.width {
            1 => self.write_codes::<1>(&column, out),
            2 => self.write_codes::<2>(&column, out),
            4 => self.write_codes::<4>(&column, out),
            _ => self.write_codes::<8>(&column, out),
        });
        column
    }

    fn known_keys(&self) -> impl Iterator<Item = i64> + '_ {
        self.keys.iter().zip(&self.tags).filter(|(_, tag)| **tag < UNKNOWN).map(|(key, _)| *key)
    }

    fn measure(&self, meaning: Meaning) -> Column {
        let (min, max) =
            self.known_keys().fold((i64::MAX, i64::MIN), |(min, max), key| (min.min(key), max.max(key)));
        let (min, max) = if min <= max { (min, max) } else { (0, 0) };
        let mut step = 0u64;
        for offset in self.known_keys().map(|key| key.abs_diff(min)) {
            if !offset.is_multiple_of(step) {
                step = step.gcd(&offset);
                if step == 1 {
                    break;
                }
            }
        }
        let count = |wanted| self.tags.iter().filter(|&&tag| tag == wanted).count() as u32;
        let (nulls, unknowns) = (count(NULL), count(UNKNOWN));
        Column { meaning, min, max, step: step.max(1), nulls, unknowns, width: 0, codes: Span::default() }
    }

    fn write_codes<const WIDTH: usize>(&self, column: &Column, out: &mut Vec<u8>) {
        let (first, unknown) = (column.first_code(), column.unknown_code().unwrap_or(0));
        let start = out.len();
        out.reserve_exact(self.keys.len() * WIDTH);
        out.resize(start + self.keys.len() * WIDTH, 0);
        let (slots, _) = out[start..].as_chunks_mut::<WIDTH>();
        for ((slot, &key), &tag) in slots.iter_mut().zip(&self.keys).zip(&self.tags) {
            let code = match tag {
                NULL => 0,
                UNKNOWN => unknown,
                _ if column.step == 1 => first + key.abs_diff(column.min),
                _ => first + key.abs_diff(column.min) / column.step,
            };
            slot.copy_from_slice(&code.to_le_bytes()[..WIDTH]);
        }
    }

    /// Brings all numbers to one scale; those that have no key there become unknown.
    fn settle_numbers(&mut self, out: &mut Vec<u8>) -> Meaning {
        let first = self.tags.iter().position(|&tag| tag < UNKNOWN).unwrap_or(0);
        let (mut scale, display) = (self.tags[first], self.displays[first]);
        if scale >= UNKNOWN {
            scale = 0;
        } else if self.tags.iter().any(|&tag| tag < UNKNOWN && tag != scale) {
            scale = self.most_inclusive_scale();
            for (key, tag) in self.keys.iter_mut().zip(&mut self.tags).filter(|(_, tag)| **tag < UNKNOWN) {
                let rescaled = Number { key: *key, scale: *tag, display: 0 }.key_at(scale);
                (*key, *tag) = rescaled.map_or((0, UNKNOWN), |key| (key, scale));
            }
        }
        let uniform = self
            .displays
            .iter()
            .zip(&self.tags)
            .all(|(&row_display, &tag)| row_display == display || tag >= UNKNOWN);
        let display = if uniform {
            Display::Uniform(display)
        } else {
            Display::PerRow(Span::written(out, |out| out.extend(&self.displays)))
        };
        Meaning::Numbers { scale, display }
    }

    /// The least scale at which the most rows have a key.
    fn most_inclusive_scale(&self) -> u8 {
        let mut changes = [0i64; MAX_SCALE as usize + 21];
        for (&key, &tag) in
            self.keys.iter().zip(&self.tags).filter(|(key, tag)| **tag < UNKNOWN && **key != 0)
        {
            let headroom = 17u32.saturating_sub(key.unsigned_abs().ilog10());
            changes[usize::from(tag)] += 1;
            changes[usize::from(tag) + headroom as usize + 1] -= 1;
        }
        let (mut fitting, mut best) = (0, (0, 0));
        for scale in 0..=MAX_SCALE {
            fitting += changes[usize::from(scale)];
            if fitting > best.0 {
                best = (fitting, scale);
            }
        }
        best.1
    }

    /// Sorts the dictionary, or drops it if it overflowed with values that hardly repeat.
    fn settle_dictionary(&mut self, out: &mut Vec<u8>) -> Meaning {
        let (values, mut pace) = (&self.entries.values, Pace::default());
        let keep = self.full_at.is_none_or(|rows| rows >= 2 * values.entries().len());
        let mut sorted: Vec<(&[u8], u32)> = values.entries().zip(0..).filter(|_| keep).collect();
        sorted.sort_unstable_by_key(|&(entry, _)| pace.after(entry));
        let bucket = |entry| if keep { 0 } else { value::bucket(entry).into() };
        let mut keys: Vec<u32> = values.entries().map(bucket).collect();
        for (&(_, position), key) in sorted.iter().zip(0..) {
            keys[position as usize] = key;
        }
        for (key, &tag) in self.keys.iter_mut().zip(&self.tags) {
            match tag {
                ENTRY => *key = keys[*key as usize].into(),
                BUCKET => *key += sorted.len() as i64,
                _ => {}
            }
        }
        let entries: Vec<_> = sorted.into_iter().map(|(entry, _)| entry).collect();
        let dictionary = Span::written(out, |out| match self.room {
            Some(_) => Dictionary::encode_listed(entries.iter().copied(), out),
            None => packed::encode(&entries, values.bytes(), out),
        });
        let packed = self.room.is_none().then_some(values.bytes() as u32);
        Meaning::Dictionary { entries: entries.len() as u32, dictionary, packed }
    }
}

pub(super) fn permuted<T: Copy>(items: &[T], order: &[u32]) -> Vec<T> {
    interrupt::check();
    order.iter().map(|&row| items[row as usize]).collect()
}
