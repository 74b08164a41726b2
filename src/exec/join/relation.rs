//! An intermediate result of a join. Each column is an array of codes in the workspace, with one code for each row.

use std::rc::Rc;

use opencl_ext_core::bind::{Coding, RelationSegment};
use opencl_ext_core::protocol::workspace::{Codes, Copied, Numbers, Step};

use crate::device::{Block, Device};
use crate::error::Result;
use crate::pg::nodes::node::Node;
use crate::plan::joins::column_type;

#[derive(Clone, Default)]
pub struct Array {
    /// The array of codes. A column of width 0 has none.
    pub block: Option<Rc<Block>>,
    pub width: u8,
}

impl Array {
    pub fn new(device: &mut Device, width: u8, rows: u32) -> Result<Self> {
        let block = (width > 0).then(|| device.block(u64::from(rows) * u64::from(width))).transpose()?;
        Ok(Self { block, width })
    }

    pub fn codes(&self) -> Codes {
        Codes { address: self.block.as_ref().map_or(0, |block| block.address), width: self.width }
    }
}

#[derive(Clone)]
pub struct Column {
    pub coding: Coding,
    /// The codes, and each row's display scale.
    pub arrays: [Array; 2],
    /// Key filters that every row of this column is known to have passed.
    pub within: Vec<FilterId>,
}

/// Names a key filter that has exactly the keys of some rows.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct FilterId(pub u32);

impl Column {
    /// A column whose rows have yet to be written.
    pub fn new(device: &mut Device, coding: Coding, rows: u32) -> Result<Self> {
        let [codes, displays] = Self::widths(&coding).map(|width| Array::new(device, width, rows));
        Ok(Self { arrays: [codes?, displays?], ..Self::constant(coding) })
    }

    /// A column whose rows all have the coding's display scale.
    pub fn of_codes(coding: Coding, codes: Array) -> Self {
        Self { arrays: [codes, Array::default()], ..Self::constant(coding) }
    }

    pub fn widths(coding: &Coding) -> [u8; 2] {
        [coding.width(), coding.display.is_none().into()]
    }

    /// A column whose coding has only one code.
    pub fn constant(coding: Coding) -> Self {
        Self { coding, arrays: Default::default(), within: Vec::new() }
    }

    /// NULL in every row, with the domain of this column.
    pub fn nulled(&self) -> Self {
        Self::constant(self.coding.only_null())
    }

    /// Four bytes for each row, with its code as the number of another. If it is `nullable`, they count from 1.
    pub fn of_rows(block: Rc<Block>, nullable: bool) -> Self {
        Self::of_codes(Coding::counting(u32::MAX.into(), nullable), Array { block: Some(block), width: 4 })
    }

    /// Drops NULL from the coding of a column of row numbers, once it is known that no row has it.
    pub fn without_null(&self) -> Self {
        Self { coding: Coding::counting_from(-1, u32::MAX.into()), ..self.clone() }
    }

    pub fn codes(&self) -> Codes {
        self.arrays[0].codes()
    }

    /// The column's keys, at its own scale.
    pub fn numbers(&self) -> Result<Numbers> {
        Ok(self.coding.numbers(self.codes(), self.coding.scale())?.0)
    }

    pub fn row_bytes(&self) -> u64 {
        self.arrays.iter().map(|array| u64::from(array.width)).sum()
    }
}

#[derive(Clone)]
pub struct Relation {
    pub rows: u32,
    pub columns: Vec<Column>,
    /// About what share of its tables' rows has passed their conditions.
    pub share: f64,
}

impl Relation {
    pub fn new(rows: u32, columns: Vec<Column>) -> Self {
        Self { rows, columns, share: 1.0 }
    }

    pub fn empty(variables: &[Node]) -> Self {
        Self::new(
            0,
            variables
                .iter()
                .map(|&variable| Column::constant(Coding::null(column_type(variable).class())))
                .collect(),
        )
    }

    pub fn segment(&self) -> RelationSegment {
        RelationSegment::new(self.rows, self.columns.iter().map(|column| column.coding.clone()).collect())
    }

    /// The arrays, as the chunks of a program number them.
    pub fn arrays(&self) -> Vec<Codes> {
        self.columns.iter().flat_map(|column| column.arrays.each_ref().map(Array::codes)).collect()
    }

    /// The same rows with some of the columns.
    pub fn with_columns(&self, positions: impl Iterator<Item = usize>) -> Self {
        Self { columns: positions.map(|position| self.columns[position].clone()).collect(), ..*self }
    }

    /// The columns of the rows that `positions` names, where a NULL position gives NULLs. They are written once the
    /// steps that it adds have been taken.
    pub fn gathered(
        &self,
        device: &mut Device,
        (positions, rows): (&Column, u32),
        steps: &mut Vec<Step>,
    ) -> Result<Vec<Column>> {
        let (mut gathered, mut columns) = (Vec::new(), Vec::new());
        for from in &self.columns {
            let coding =
                if positions.coding.nullable { from.coding.with_null()? } else { from.coding.clone() };
            let within = if positions.coding.nullable { Vec::new() } else { from.within.clone() };
            let to = Column { within, ..Column::new(device, coding, rows)? };
            let addends = [(to.coding.nullable && !from.coding.nullable).into(), 0];
            let copies = from.arrays.iter().zip(&to.arrays).zip(addends).filter(|((_, to), _)| to.width > 0);
            columns.extend(copies.map(|((from, to), addend)| Copied {
                from: from.codes(),
                to: to.codes(),
                addend,
            }));
            gathered.push(to);
        }
        if !columns.is_empty() {
            steps.push(Step::Gather { positions: positions.numbers()?, rows, from_rows: self.rows, columns });
        }
        Ok(gathered)
    }
}
