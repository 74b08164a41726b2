//! What binding notes of a string key, so that [`super::interned`] can later have the device number its strings.

use std::rc::Rc;

use crate::Result;
use crate::bind::binder::Binder;
use crate::bind::entries::key_of;
use crate::bind::prepared::Room;
use crate::bind::segment::{Segment, link_of};
use crate::bind::term::Term;
use crate::strings::{Chain, Link};

#[derive(Clone)]
pub(super) struct Internable {
    pub chain: Rc<Chain>,
    pub room: Room,
    /// The column in each of the part's segments.
    pub links: Vec<Link>,
    pub otherwise: Option<Otherwise>,
}

/// The string that a key has in place of its column's.
#[derive(Clone)]
pub(super) struct Otherwise {
    pub bytes: Vec<u8>,
    /// For each segment, 1 where the key is the column's.
    pub flags: Vec<Term>,
    /// The string's first occurrence in the part's chain.
    pub first: Option<(Link, u32)>,
}

impl Binder<'_> {
    pub(super) fn internable(&self, column: usize, segments: &[&dyn Segment]) -> Option<Internable> {
        let chain = self.prepared.chain(column)?.clone();
        let links = segments.iter().map(|&segment| link_of(segment, column)).collect::<Option<_>>()?;
        Some(Internable { chain, room: self.prepared.room, links, otherwise: None })
    }

    /// `None` unless the column's dictionaries are large.
    pub(super) fn otherwise(
        &self,
        column: usize,
        bytes: &[u8],
        flags: Vec<Term>,
    ) -> Result<Option<Otherwise>> {
        let mut first = None;
        for segment in &self.prepared.segments {
            if first.is_none() {
                first = link_of(&**segment, column).zip(key_of(&**segment, column, bytes)?);
            }
        }
        Ok(self.prepared.is_large(column).then(|| Otherwise { bytes: bytes.into(), flags, first }))
    }
}
