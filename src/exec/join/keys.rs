//! Converts the key columns of a join's two sides to numbers that are equal exactly where the keys are.

use opencl_ext_core::bind::Coding;
use opencl_ext_core::strings::Chain;

use super::relation::{Column, Relation};
use super::{Run, in_scratch};
use crate::error::Result;
use crate::eval::key_table::KeyTable;
use crate::pg::check_for_interrupts;
use crate::pg::memory::Memory;
use crate::plan::joins::{Equality, JoinKey};
use crate::plan::key::Key;

impl Run<'_, '_> {
    /// The chain that a key's strings are compared in, if they are.
    pub(super) fn key_chain(&self, key: &JoinKey) -> Option<std::rc::Rc<Chain>> {
        if let Equality::Strings { class: Some(class), .. } = key.equality {
            self.chains[class].clone()
        } else {
            None
        }
    }

    /// One side's key as numbers or ids. `None` if it can be numbered only together with the other side's.
    pub(super) fn key_column(
        &mut self,
        key: &JoinKey,
        side: usize,
        relation: &Relation,
    ) -> Result<Option<Column>> {
        let column = &relation.columns[key.columns[side]];
        let chain = match (key.equality, self.key_chain(key)) {
            (Equality::Numbers { .. }, _) => return Ok(Some(column.clone())),
            (_, Some(chain))
                if column.coding.chain().is_some_and(|column_chain| column_chain.is_same(&chain)) =>
            {
                return Ok(Some(column.clone()));
            }
            (_, Some(chain)) => chain,
            (_, None) => return Ok(None),
        };
        // A string that the chain lacks is in no table of the class. It can still meet one that PostgreSQL has supplied.
        let column = self.decoded(column, relation.rows)?;
        let ids = self.device.ids(&chain, column.coding.strings().expect("the column has been decoded"))?;
        let numbers: Vec<_> = ids.into_iter().map(|id| id.map_or(0, |id| id + 1)).collect();
        self.renumbered((&column, relation.rows), &numbers, chain.entries()).map(Some)
    }

    /// Both sides' keys, numbered by PostgreSQL's equality.
    pub(super) fn numbered_together(&mut self, key: Key, sides: [(&Column, u32); 2]) -> Result<[Column; 2]> {
        let [left, right] = sides.map(|(column, rows)| self.decoded(column, rows));
        let columns = [left?, right?];
        let (numbers, count) = in_scratch(|| {
            let (mut table, memory, scratch, mut numbers) =
                (KeyTable::new(&[key]), Memory::child(), Memory::child(), [Vec::new(), Vec::new()]);
            for (column, numbers) in columns.iter().zip(&mut numbers) {
                for entry in column.coding.strings().expect("the column has been decoded").entries() {
                    check_for_interrupts();
                    // SAFETY: the value is of the key's type, and the table copies it to `memory`.
                    unsafe {
                        let number = scratch.within(|| {
                            key.key_type
                                .entry_datum(entry)
                                .map(|value| table.find_or_add(&[Some(value)], memory))
                        })?;
                        numbers.push(number as u32 + 1);
                        scratch.reset();
                    }
                }
            }
            Ok::<_, crate::error::Error>((numbers, table.len() as u64))
        })?;
        let [left, right] =
            [0, 1].map(|side| self.renumbered((&columns[side], sides[side].1), &numbers[side], count));
        Ok([left?, right?])
    }

    /// Gives each row the number of its string: one of `count` that are counted from 1, or 0 for none.
    fn renumbered(&mut self, (column, rows): (&Column, u32), numbers: &[u32], count: u64) -> Result<Column> {
        let mut table = Column::of_rows(self.device.store(bytemuck::cast_slice(numbers))?, true);
        table.coding = Coding::counting(count.max(1), true);
        let mut steps = Vec::new();
        let mut gathered = Relation::new(numbers.len() as u32, vec![table]).gathered(
            self.device,
            (column, rows),
            &mut steps,
        )?;
        self.device.work(steps).map(|()| gathered.remove(0))
    }
}
