//! Immutable records that one process posts and others read, with no lock between them.
//!
//! They lie in a file in memory. Its first bytes name the *head*, from which all other records are reached. A record's
//! room is reused a while after it has been retired, so a slow reader may find other bytes there. It notices by the
//! checksum, and starts again from the head. A writer that dies or stalls therefore never holds a reader up.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::fs::File;
use std::hash::BuildHasher;
use std::io;
use std::os::unix::fs::FileExt;
use std::time::{Duration, Instant};

use bytemuck::{Pod, Zeroable};
use rustix::fs::{FallocateFlags, MemfdFlags, fallocate, memfd_create};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::format::to_bytes;

/// How long a reader has to follow a [`Post`] that it has just found.
const GRACE: Duration = Duration::from_millis(250);
const LEAST_ROOM: u64 = 64;
/// The most bytes of unused room, in each size class, whose memory is not given back.
const KEPT_BYTES: u64 = 1 << 20;

/// Where a record is.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Pod, Zeroable, Serialize, Deserialize)]
#[repr(C)]
pub struct Post {
    start: u64,
    len: u64,
    checksum: u64,
}

impl Post {
    /// The base-2 logarithm of the room that the record takes.
    fn size_class(&self) -> usize {
        self.len.max(LEAST_ROOM).next_power_of_two().ilog2() as usize
    }
}

fn checksum(bytes: &[u8]) -> u64 {
    foldhash::quality::FixedState::default().hash_one(bytes)
}

/// What any process can do with a board.
pub struct Reader(pub File);

impl Reader {
    /// `None` if the record is gone, or the whole board.
    pub fn bytes(&self, post: Post) -> Option<Vec<u8>> {
        let mut bytes = vec![0; post.len as usize];
        self.0.read_exact_at(&mut bytes, post.start).ok()?;
        (checksum(&bytes) == post.checksum).then_some(bytes)
    }

    pub fn get<T: DeserializeOwned>(&self, post: Post) -> Option<T> {
        postcard::from_bytes(&self.bytes(post)?).ok()
    }

    /// Calls `load` with the place of the head. That may be half written, so it is tried again if `load` finds nothing.
    pub fn head<T>(&self, mut load: impl FnMut(Post) -> Option<T>) -> Option<T> {
        (0..3).find_map(|_| {
            let mut head = Post::zeroed();
            self.0.read_exact_at(bytemuck::bytes_of_mut(&mut head), 0).ok()?;
            load(head)
        })
    }
}

pub struct Board {
    pub reader: Reader,
    head: Option<Post>,
    end: u64,
    /// The starts of unused room, by size class.
    free: [Vec<u64>; 64],
    /// The records that may be overwritten from some time on.
    retired: BinaryHeap<Reverse<(Instant, Post)>>,
}

impl Board {
    pub fn new() -> io::Result<Self> {
        Ok(Self {
            reader: Reader(memfd_create(c"opencl_ext_board", MemfdFlags::CLOEXEC)?.into()),
            head: None,
            end: LEAST_ROOM,
            free: std::array::from_fn(|_| Vec::new()),
            retired: BinaryHeap::new(),
        })
    }

    fn reclaim(&mut self) {
        let now = Instant::now();
        while let Some(&Reverse((_, old))) = self.retired.peek().filter(|Reverse((due, _))| *due <= now) {
            let (class, flags) = (old.size_class(), FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE);
            if (self.free[class].len() as u64) << class >= KEPT_BYTES {
                // If this fails, the memory only stays taken.
                let _ = fallocate(&self.reader.0, flags, old.start, 1 << class);
            }
            self.free[class].push(old.start);
            self.retired.pop();
        }
    }

    pub fn post_bytes(&mut self, bytes: &[u8]) -> io::Result<Post> {
        self.reclaim();
        let mut post = Post { start: self.end, len: bytes.len() as u64, checksum: checksum(bytes) };
        match self.free[post.size_class()].pop() {
            Some(start) => post.start = start,
            None => self.end += 1 << post.size_class(),
        }
        self.reader.0.write_all_at(bytes, post.start).map(|()| post)
    }

    pub fn post(&mut self, record: &impl Serialize) -> io::Result<Post> {
        self.post_bytes(&to_bytes(record))
    }

    pub fn replace_head(&mut self, record: &impl Serialize) -> io::Result<()> {
        let head = self.post(record)?;
        self.reader.0.write_all_at(bytemuck::bytes_of(&head), 0)?;
        let old = self.head.replace(head);
        self.retire(old);
        Ok(())
    }

    /// Gives up records that the next head will not lead to.
    pub fn retire(&mut self, posts: impl IntoIterator<Item = Post>) {
        self.retire_after(GRACE, posts);
    }

    pub fn retire_after(&mut self, delay: Duration, posts: impl IntoIterator<Item = Post>) {
        let due = Instant::now() + delay;
        self.retired.extend(posts.into_iter().map(|post| Reverse((due, post))));
    }
}
