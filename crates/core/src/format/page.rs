//! What every page holds after PostgreSQL's own page header: a stamp, a checksum and a payload.

use bytemuck::{Pod, Zeroable};

use crate::{Error, Id, Result};

/// Bytes of payload in a full page of 8 kB.
pub const PAYLOAD: usize = 8192 - 24 - size_of::<Header>();
pub const NO_BLOCK: u32 = u32::MAX;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[repr(u32)]
pub enum Kind {
    Meta = 0x4154_454d,
    Blob = 0x424f_4c42,
    Tail = 0x4c49_4154,
}

/// What a page claims to be. Freed pages are reused at once, so a reader checks this on every page.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Stamp {
    owner: Id,
    ordinal: [u8; 8],
    kind: u32,
}

impl Stamp {
    pub fn new(kind: Kind, owner: Id, ordinal: u64) -> Self {
        Self { owner, ordinal: ordinal.to_le_bytes(), kind: kind as u32 }
    }

    pub fn meta() -> Self {
        Self::new(Kind::Meta, Id::zeroed(), 0)
    }
}

#[derive(Debug, Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Header {
    /// CRC-32 of the payload.
    pub checksum: u32,
    /// The following page of the tail, or [`NO_BLOCK`].
    pub next: u32,
    pub stamp: Stamp,
    reserved: u32,
}

impl Header {
    pub fn new(stamp: Stamp, payload: &[u8]) -> Self {
        Self { checksum: crc32fast::hash(payload), next: NO_BLOCK, stamp, reserved: 0 }
    }

    /// Brings the checksum up to date for bytes added to the payload.
    pub fn extend(&mut self, appended: &[u8]) {
        let mut hasher = crc32fast::Hasher::new_with_initial(self.checksum);
        hasher.update(appended);
        self.checksum = hasher.finalize();
    }
}

/// A page whose stamp has been checked.
pub struct Page<'a> {
    pub header: Header,
    block: u32,
    payload: &'a [u8],
}

impl<'a> Page<'a> {
    /// `content` is the used part of the page, after PostgreSQL's header.
    pub fn open(content: &'a [u8], block: u32, expected: Stamp) -> Result<Self> {
        let (header, payload) = content.split_at_checked(size_of::<Header>()).ok_or(Error::Stamp(block))?;
        let header: Header = bytemuck::pod_read_unaligned(header);
        if header.stamp == expected { Ok(Self { header, block, payload }) } else { Err(Error::Stamp(block)) }
    }

    /// Bytes of payload.
    pub fn used(&self) -> usize {
        self.payload.len()
    }

    /// An address in each cache line of the payload.
    pub fn lines(&self) -> impl Iterator<Item = *const u8> {
        self.payload.chunks(64).map(<[u8]>::as_ptr)
    }

    pub fn payload(&self) -> Result<&'a [u8]> {
        let sound = crc32fast::hash(self.payload) == self.header.checksum;
        if sound { Ok(self.payload) } else { Err(Error::Checksum(self.block)) }
    }

    pub(super) fn unchecked_payload(&self) -> &'a [u8] {
        self.payload
    }
}
