//! Finds the runs of a dictionary's entries that have the same leading fields.

use opencl_ext_core::bitmap::Bitmap;
use opencl_ext_core::format::dictionary::Dictionary;
use opencl_ext_core::protocol::strings::Task;
use opencl_ext_core::strings::{Chain, LeadingFields, Link};

use super::handle::Device;
use crate::error::Result;
use crate::index::Store;

impl Device<'_> {
    /// The key and the string of each run's first entry. `None` if there are more than `most` runs, or if the dictionary does
    /// not fit on the device.
    pub fn runs(
        &mut self,
        link: Link,
        (fields, most): (LeadingFields, u32),
        scanned: Option<&Store>,
    ) -> Result<Option<(Vec<u32>, Dictionary)>> {
        if self.batches(&[link], u64::MAX).is_empty() {
            return Ok(None);
        }
        self.run_task(&[link], Task::Runs(fields), scanned, |_| {})?;
        let entries = link.column.entries();
        let starts = Bitmap::from_words(bytemuck::cast_slice(
            &self.context.bulk()[..entries.div_ceil(64) as usize * 8],
        ));
        if starts.count() > most {
            return Ok(None);
        }
        let keys: Vec<_> = starts.ones().filter(|&key| key < entries).collect();
        let strings = self.decode_ids(&Chain::new(std::iter::once(link)), &keys, scanned)?;
        Ok(Some((keys, strings)))
    }
}
