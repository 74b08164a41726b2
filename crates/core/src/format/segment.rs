//! A segment's header: where its parts are and what is known of its columns.

use serde::{Deserialize, Serialize};

use super::column::Column;
use super::span::Span;
use super::{ensure, from_bytes};
use crate::Result;
use crate::value::Class;

pub const MAX_ROWS: u32 = 1 << 20;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Header {
    pub rows: u32,
    /// The lowest and the highest heap block with a row here.
    pub first_block: u32,
    pub last_block: u32,
    pub tids: Span,
    pub columns: Vec<Column>,
}

impl Header {
    /// Reads a header, and checks it against what the directory and the catalogue say.
    pub fn decode(header: &[u8], rows: u32, blob_bytes: u32, classes: &[Class]) -> Result<Self> {
        let header: Self = from_bytes(header, "a segment's header cannot be read")?;
        let sound =
            header.rows == rows && header.columns.len() == classes.len() && header.tids.fits(blob_bytes);
        ensure(
            sound && header.first_block <= header.last_block,
            "a segment's header does not fit its entry",
        )?;
        for (column, &class) in header.columns.iter().zip(classes) {
            ensure(column.is_sound(class, rows, blob_bytes), "a column's description is impossible")?;
        }
        Ok(header)
    }
}

/// A whole segment in memory.
#[derive(Debug, Clone)]
pub struct Image {
    pub header: Header,
    pub header_span: Span,
    pub bytes: Vec<u8>,
}
