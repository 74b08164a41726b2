//! Finds on the device the groups and DISTINCT values that the backend has too.

use opencl_ext_core::bind::Layout;
use opencl_ext_core::group_table::KeySet;
use opencl_ext_core::protocol::buffers::{BufferId, NOT_FOUND, Searched};

use super::combine::Combiner;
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

pub(super) struct Claims {
    /// The key words of the backend's groups that the device may have.
    groups: Vec<u32>,
    values: Vec<Values>,
}

impl Claims {
    pub fn new(combiner: &Combiner, layout: &Layout) -> Self {
        let words_of = |group| {
            check_for_interrupts();
            layout.group_words(&combiner.key_images(group))
        };
        let groups: Vec<_> = (0..combiner.len()).map(words_of).collect();
        let of_call = |(call, set): (usize, usize)| {
            let mut values = Values { call, set, words: Vec::new(), numbers: Vec::new(), found: Vec::new() };
            for (number, (group, value)) in combiner.value_images(call).enumerate() {
                check_for_interrupts();
                if let Some(words) =
                    groups[group].as_ref().and_then(|group| layout.set_words(call, group, &value))
                {
                    values.words.extend(words);
                    values.numbers.push(number);
                    values.found.push(false);
                }
            }
            values
        };
        let values = (0..combiner.calls())
            .filter_map(|call| Some((call, layout.set_of(call)?)))
            .map(of_call)
            .collect();
        Self { groups: groups.into_iter().flatten().flatten().collect(), values }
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
        device.gather_slots(stored, (&slots, true), &mut |records| {
            taken += layout.groups(records).len() as u64;
            combiner.add_records(layout, records)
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
