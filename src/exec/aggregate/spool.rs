//! Keeps records until they are handed out: in memory up to `work_mem`, and beyond that in a temporary file.

use crate::pg::memory::Memory;
use crate::pg::storage::temporary::TemporaryFile;
use crate::settings;

/// About so many words are read back at a time.
const READ_WORDS: usize = 1 << 13;

pub(super) struct Spool {
    /// Where the file's buffer is.
    memory: Memory,
    /// The records in memory.
    pub words: Vec<u64>,
    file: Option<TemporaryFile>,
    /// How many words the file has that have not been read.
    unread: usize,
    is_reading: bool,
}

impl Spool {
    /// It allocates in the current context, which must outlive it.
    pub fn new() -> Self {
        Self { memory: Memory::child(), words: Vec::new(), file: None, unread: 0, is_reading: false }
    }

    pub fn push(&mut self, records: &[u64]) {
        if size_of_val(&self.words[..]) + size_of_val(records) <= settings::work_mem() {
            return self.words.extend_from_slice(records);
        }
        // SAFETY: the context is never reset, and outlives the spool.
        let file = self.file.get_or_insert_with(|| self.memory.within(|| unsafe { TemporaryFile::new() }));
        self.memory.within(|| file.write(bytemuck::cast_slice(records)));
        self.unread += records.len();
    }

    pub fn has_spilled(&self) -> bool {
        self.file.is_some()
    }

    /// Replaces the records in memory by the next ones of the file. False after the last.
    pub fn refill(&mut self, record_words: usize) -> bool {
        let Some(file) = self.file.as_mut().filter(|_| self.unread > 0) else { return false };
        if !std::mem::replace(&mut self.is_reading, true) {
            file.rewind();
        }
        self.words = vec![0; self.unread.min(READ_WORDS.next_multiple_of(record_words))];
        file.read(bytemuck::cast_slice_mut(&mut self.words));
        self.unread -= self.words.len();
        true
    }

    pub fn clear(&mut self) {
        (self.words, self.unread, self.is_reading) = Default::default();
        self.file.take().into_iter().for_each(TemporaryFile::close);
    }
}
