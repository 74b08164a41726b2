//! Fetches the strings of the groups that leave the device, whose records have only the strings' ids.

use opencl_ext_core::bind::Layout;

use crate::device::Device;
use crate::error::Result;
use crate::index::Store;

/// How many strings are fetched at a time. They take at most 16 MB.
const BATCH_STRINGS: usize = 2048;

/// Gives `each` the device's records with their strings, and returns their number. `scanned` is the store of the
/// index that is being scanned, if one is.
pub fn decode_strings(
    device: &mut Device,
    (layout, records): (&Layout, &[u64]),
    scanned: Option<&Store>,
    mut each: impl FnMut(&[u64]) -> Result<()>,
) -> Result<u64> {
    match BATCH_STRINGS.checked_div(layout.strings()) {
        None => each(records)?,
        Some(batch) => {
            for batch in records.chunks(batch.max(1) * layout.record_words()) {
                each(&layout.decode(batch, |chain, ids| device.decode_ids(chain, ids, scanned))?)?;
            }
        }
    }
    Ok((records.len() / layout.record_words()) as u64)
}
