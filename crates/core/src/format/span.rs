//! A range of bytes within a blob.

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Span {
    pub start: u32,
    pub len: u32,
}

impl Span {
    pub fn range(self) -> std::ops::Range<usize> {
        self.start as usize..self.start as usize + self.len as usize
    }

    pub(super) fn fits(self, bytes: u32) -> bool {
        self.range().end <= bytes as usize
    }

    /// Runs `write`, and gives the span of what it added to `bytes`.
    pub(super) fn written(bytes: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>)) -> Self {
        let start = bytes.len();
        write(bytes);
        Self { start: start as u32, len: (bytes.len() - start) as u32 }
    }
}
