//! Finds the runs of a dictionary's entries that have the same leading fields.

use opencl_ext_core::bitmap::Bitmap;
use opencl_ext_core::protocol::strings::Task;
use opencl_ext_core::strings::{LeadingFields, Link};

use super::handle::Device;
use crate::error::Result;
use crate::index::Store;

impl Device<'_> {
    /// The key of each run's first entry. `None` if there are more than `most` runs, or if the dictionary does
    /// not fit on the device.
    pub fn run_starts(
        &mut self,
        link: Link,
        (fields, most): (LeadingFields, u32),
        scanned: Option<&Store>,
    ) -> Result<Option<Vec<u32>>> {
        if self.batches(&[link], u64::MAX).is_empty() {
            return Ok(None);
        }
        self.run_task(&[link], Task::Runs(fields), scanned, |_| {})?;
        let entries = link.column.entries();
        let starts = Bitmap::from_words(bytemuck::cast_slice(
            &self.context.bulk()[..entries.div_ceil(64) as usize * 8],
        ));
        Ok((starts.count() <= most).then(|| starts.ones().filter(|&key| key < entries).collect()))
    }
}
