//! Finds the groups and DISTINCT values that both the backend and the device have.
//!
//! The backend groups the rows that the device cannot decide, so a group can have rows on both sides. Such a group is
//! taken out of the device's table and merged in the backend, and a DISTINCT value that both have is counted once.

use std::rc::Rc;

use opencl_ext_core::bind::{Image, Layout};
use opencl_ext_core::format::dictionary::Dictionary;
use opencl_ext_core::group_table::KeySet;
use opencl_ext_core::protocol::buffers::{BufferId, NOT_FOUND, Searched};
use opencl_ext_core::strings::Chain;
use opencl_ext_core::value::Number;

use super::combine::Combiner;
use super::decoding::decode_strings;
use crate::device::{Device, Stored};
use crate::error::Result;
use crate::pg::check_for_interrupts;

/// The backend's values of one DISTINCT call that the device may have.
struct Values {
    call: usize,
    set: usize,
    /// The key words of each, its number in the combiner, and whether the device has it.
    words: Vec<u32>,
    numbers: Vec<usize>,
    found: Vec<bool>,
}

pub struct Overlap {
    /// The key words of the backend's groups that the device may have.
    groups: Vec<u32>,
    values: Vec<Values>,
}

/// Replaces each string that a chain has by its id.
fn intern<'a>(
    device: &mut Device,
    chain: Option<&Rc<Chain>>,
    images: impl Iterator<Item = &'a mut Image>,
) -> Result<()> {
    let Some(chain) = chain else { return Ok(()) };
    let mut strings = Dictionary::default();
    let images: Vec<_> = images.filter(|image| matches!(image, Image::Bytes(_))).collect();
    for image in &images {
        if let Image::Bytes(bytes) = image {
            strings.push(bytes);
        }
    }
    for (image, id) in images.into_iter().zip(device.ids(chain, &strings)?) {
        id.into_iter().for_each(|id| *image = Image::Number(Number::integer(id.into())));
    }
    Ok(())
}

impl Overlap {
    pub fn new(device: &mut Device, combiner: &Combiner, layout: &Layout) -> Result<Self> {
        let images = |group| {
            check_for_interrupts();
            combiner.key_images(group)
        };
        let mut keys: Vec<_> = (0..combiner.len()).map(images).collect();
        for key in 0..combiner.width() {
            intern(device, layout.key_chain(key), keys.iter_mut().map(|images| &mut images[key]))?;
        }
        let groups: Vec<_> = keys.into_iter().map(|images| layout.group_words(&images)).collect();
        let of_call = |(call, set): (usize, usize)| {
            let mut values = Values { call, set, words: Vec::new(), numbers: Vec::new(), found: Vec::new() };
            let mut pairs: Vec<_> = combiner.value_images(call).collect();
            intern(device, layout.argument_chain(call), pairs.iter_mut().map(|(_, value)| value))?;
            for (number, (group, value)) in pairs.into_iter().enumerate() {
                check_for_interrupts();
                if let Some(words) =
                    groups[group].as_ref().and_then(|group| layout.set_words(call, group, &value))
                {
                    values.words.extend(words);
                    values.numbers.push(number);
                    values.found.push(false);
                }
            }
            Ok(values)
        };
        let values = (0..combiner.calls())
            .filter_map(|call| Some((call, layout.set_of(call)?)))
            .map(of_call)
            .collect::<Result<_>>()?;
        Ok(Self { groups: groups.into_iter().flatten().flatten().collect(), values })
    }

    /// Looks for the values in the sets, which lie one after another in `buffer`.
    pub fn find_values(&mut self, device: &mut Device, sets: &[KeySet], buffer: BufferId) -> Result<()> {
        for values in &mut self.values {
            let set = Searched::Set(sets[values.set], sets[..values.set].iter().map(KeySet::bytes).sum());
            for (found, slot) in values.found.iter_mut().zip(device.find(&set, buffer, &values.words)?) {
                *found |= slot != NOT_FOUND;
            }
        }
        Ok(())
    }

    /// Moves the groups from the device's table to the combiner, and gives how many that table had.
    pub fn take_groups(
        &self,
        device: &mut Device,
        stored: Stored,
        layout: &Layout,
        combiner: &mut Combiner,
    ) -> Result<u64> {
        let mut slots = match stored.table.is_hashed() {
            true => device.find(&Searched::Groups(stored.table.clone()), stored.buffer, &self.groups)?,
            false => self.groups.clone(),
        };
        slots.retain(|&slot| slot != NOT_FOUND);
        let mut taken = 0;
        device.gather_slots(stored, (&slots, true), &mut |device, records| {
            decode_strings(device, (layout, records), None, |records| combiner.add_records(layout, records))
                .map(|added| taken += added)
        })?;
        Ok(taken)
    }

    /// Tells the combiner which of its values the device has counted.
    pub fn settle(self, combiner: &mut Combiner) {
        for Values { call, numbers, found, .. } in self.values {
            numbers
                .into_iter()
                .zip(found)
                .filter(|&(_, found)| found)
                .for_each(|(number, _)| combiner.skip(call, number));
        }
    }
}
