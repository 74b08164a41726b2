//! Late materialisation: reads from the heap the columns that a query only returns, and only for its final rows.

use super::Joiner;
use crate::pg::Nullable;
use crate::pg::storage::slot::Slot;
use crate::plan::joins::Fetched;

impl Joiner {
    /// Sets some columns of `row` from the table's row with this number. They are NULL if an outer join has no such row.
    ///
    /// # Safety
    /// The slot has the attributes' types at their positions. It is not read after the next call for the same columns,
    /// or after [`Self::stop`].
    pub unsafe fn fetch_late(&mut self, fetched: &Fetched, number: Nullable, row: Slot) {
        let Some(number) = number.map(|number| number.value() as u64) else {
            // SAFETY: NULL is of any type.
            return fetched.positions.iter().for_each(|&position| unsafe { row.set(position, None) });
        };
        let after =
            fetched.attributes.partition_point(|&(input, _)| self.readings[input].first_row <= number);
        let (input, attributes) = &fetched.attributes[after - 1];
        let segments = self.readings[*input].addresses.iter().filter(|(first, _)| *first <= number);
        let (first, tids) =
            segments.max_by_key(|(first, _)| *first).expect("the row's segment has been scanned");
        let tid = tids.locate((number - first) as u32, &mut 0);
        let heap = self.inputs[*input].heap.as_mut().expect("only a table's rows are fetched");
        heap.row.clear();
        heap.fetcher.visit(tid.block, std::iter::once(tid.offset));
        // SAFETY: both slots have the table's row type, and the snapshot has been found to see the row. The page stays
        // pinned until the next call.
        unsafe {
            heap.fetcher.load(
                0,
                attributes.iter().max().map_or(0, |&last| last as usize),
                heap.staging,
                heap.row,
            );
            for (&position, &attribute) in fetched.positions.iter().zip(attributes) {
                row.set(position, heap.row.get(attribute as usize - 1));
            }
        }
    }
}
