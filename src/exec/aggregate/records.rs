//! Runs aggregations that have no operator above them on the device, so that the records of all groups go to the
//! backend.

use opencl_ext_core::Error::TooLarge;
use opencl_ext_core::bind::{Part, Pass};

use super::decoding::decode_strings;
use super::hash::{Filled, HashAggregate, Rows};
use super::source::AggregateSource;
use crate::device::{Device, EachBatch, Stored};
use crate::error::Result;
use crate::settings;

/// Gives `each` one pass over all inputs or, where they cannot share a table, one over each. Unless the inputs are `whole`,
/// no pass is complete. See [`Pass::new`] for `ranked`.
pub fn each_pass(
    (inputs, whole): (&[&dyn AggregateSource], bool),
    ranked: &[usize],
    mut each: impl FnMut(&Pass, &[&dyn AggregateSource]) -> Result<()>,
) -> Result<()> {
    let parts: Vec<&Part> = inputs.iter().map(|input| input.part()).collect();
    match Pass::new(&parts, whole, false, ranked)? {
        Some(pass) => each(&pass, inputs),
        None => {
            inputs.iter().try_for_each(|&input| each(&Pass::alone(input.part(), false, false)?, &[input]))
        }
    }
}

/// Gives `each` the records of a pass as the device has them.
pub fn records(device: &mut Device, input: (&Pass, &[&dyn AggregateSource]), each: EachBatch) -> Result<()> {
    at_most(device, input, u64::MAX, each)
}

fn at_most(
    device: &mut Device,
    (pass, inputs): (&Pass, &[&dyn AggregateSource]),
    groups: u64,
    each: EachBatch,
) -> Result<()> {
    let mut hash = HashAggregate::new(pass, Rows::Scans(inputs), None, (device.room_for_groups(), false));
    hash.most_groups = groups;
    while let Some(filled) = hash.next(device, None)? {
        match filled {
            Filled::Records(records) => each(device, &records)?,
            Filled::Stored(table, _) => {
                device.gather_all(Stored { table: &table, buffer: hash.buffers().groups }, each)?
            }
        }
    }
    Ok(())
}

/// Returns all records of a pass at once, if they fit in the backend's memory.
pub fn all_records(
    device: &mut Device,
    (pass, inputs): (&Pass, &[&dyn AggregateSource]),
) -> Result<Vec<u64>> {
    let mut all = Vec::new();
    records(device, (pass, inputs), &mut |_, records| {
        all.extend_from_slice(records);
        let fits = size_of_val(&all[..]) <= settings::backend_memory();
        if fits { Ok(()) } else { Err(TooLarge("the groups exceed work_mem").into()) }
    })?;
    Ok(all)
}

/// Gives `each` the records of a pass with their strings, and their number. It may give up early on more than `most_groups`.
pub fn decoded_records(
    device: &mut Device,
    (pass, inputs): (&Pass, &[&dyn AggregateSource]),
    most_groups: u64,
    mut each: impl FnMut(&[u64], u64) -> Result<()>,
) -> Result<()> {
    let layout = &pass.layout;
    at_most(device, (pass, inputs), most_groups, &mut |device, records| {
        decode_strings(device, (layout, records), None, |records| {
            each(records, layout.groups(records).count() as u64)
        })
        .map(drop)
    })
}
