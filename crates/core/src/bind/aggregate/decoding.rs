//! Adds to each record the strings that it has only the ids of, so that it can be read without the device.
//!
//! A *decoded* record is followed by a word with the length of each string, and its bytes in whole words.

use std::rc::Rc;

use super::domain::Domain;
use super::layout::{Accumulator, Group, Holder, Layout, PackedKey, Reading, string_words};
use crate::format::dictionary::Dictionary;
use crate::strings::Chain;

pub(super) fn string_ids(keys: &[PackedKey], aggregates: &[Accumulator]) -> Vec<(Holder, Rc<Domain>)> {
    let mut all: Vec<_> =
        keys.iter().zip(0..).map(|(key, number)| (Holder::Key(number), key.domain.clone())).collect();
    for aggregate in aggregates {
        if let Reading::String { cells, domain, .. } = &aggregate.reading {
            all.extend(cells.iter().flatten().map(|&cell| (Holder::Cell(cell), domain.clone())));
        }
    }
    all.retain(|(_, domain)| domain.chain().is_some());
    all
}

impl Layout {
    /// How many strings a decoded record has.
    pub fn strings(&self) -> usize {
        self.string_ids.len()
    }

    /// Decodes the device's records. `read` gives the strings that have some ids.
    pub fn decode<E>(
        &self,
        records: &[u64],
        mut read: impl FnMut(&Chain, &[u32]) -> Result<Dictionary, E>,
    ) -> Result<Vec<u64>, E> {
        let groups = || self.undecoded(records);
        let mut columns = Vec::new();
        for (holder, domain) in &self.string_ids {
            let Domain::Interned(chain, extra) = &**domain else { unreachable!("only ids are decoded") };
            let id =
                |group: Group| group.position(*holder).filter(|&id| id < chain.entries()).map(|id| id as u32);
            let strings = read(chain, &groups().filter_map(id).collect::<Vec<_>>())?;
            columns.push((id, strings, 0, extra.as_deref().unwrap_or_default()));
        }
        let mut decoded = Vec::with_capacity(records.len());
        for group in groups() {
            decoded.extend_from_slice(group.record);
            for (id, strings, next, extra) in &mut columns {
                *next += usize::from(id(group).is_some());
                let (string, at) = (id(group).map_or(*extra, |_| strings.entry(*next - 1)), decoded.len());
                decoded.resize(at + string_words(string), 0);
                decoded[at] = string.len() as u64;
                bytemuck::cast_slice_mut(&mut decoded[at + 1..])[..string.len()].copy_from_slice(string);
            }
        }
        Ok(decoded)
    }
}
