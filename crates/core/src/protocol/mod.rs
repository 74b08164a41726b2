//! What a backend and its worker say to each other.
//!
//! They share a Unix socket and a memory region. A message is written at the start of the region,
//! and its length, four bytes, is sent over the socket: that write cannot be torn, so a cancelled
//! backend never leaves half a request behind. Bulk data goes in the rest of the region. The region
//! is the worker's from a request until its reply, and the backend's otherwise.
//!
//! The backend first sends the identity of the worker that it was built with, the region's descriptor,
//! and any lock for the worker to hold. A worker of another build refuses it, so messages have no version.

pub mod buffers;
pub mod catalogue;
pub mod choice;
pub mod presence;
pub mod socket;
pub mod strings;
pub mod workspace;

use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use crate::Id;
use crate::group_table::{GroupTable, KeySet, SKETCH_REGISTERS};
use buffers::{Allocation, BufferId, Find, Gather, Region};
use catalogue::{Device, Platform};
use strings::Strings;

pub const MESSAGE_BYTES: usize = 4 << 20;
/// Where the [`presence::Presence`] is; a message ends before it.
pub const PRESENCE_AT: usize = MESSAGE_BYTES - size_of::<presence::Presence>();
/// Pages of the region cost memory only once they are touched.
pub const BULK_BYTES: usize = 320 << 20;
pub const REGION_BYTES: usize = MESSAGE_BYTES + BULK_BYTES;
/// A table of groups up to this size needs no buffer, and comes back whole with its launch's reply.
pub const MAX_INLINE_BYTES: u64 = 512 << 10;
/// The most rows in one [`Run`]. Their selection fits in the bulk area, and the launch is short enough not to
/// hold up another.
pub const MAX_RUN_ROWS: u64 = 1 << 26;
pub const MAX_RUN_PROGRAMS: usize = 1 << 12;
/// The kernel's counters, at the start of its output.
pub const OUTCOME_BYTES: usize = 16;

/// Chunks start on a multiple of this and are padded to one: the widest vector that a kernel loads.
pub const ALIGNMENT: u64 = 128;
pub const MIN_MEMORY_LIMIT: u64 = 1 << 20;

/// How a context's memory limit is shared out, in bytes.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Budget {
    pub limit: u64,
    pub chunks: u64,
    /// The buffers of all queries together.
    pub buffers: u64,
    /// The part of those that a query's workspace may take.
    pub workspace: u64,
    pub selection: u64,
    /// Programs, tables and streamed chunks.
    pub request: u64,
}

impl Budget {
    pub fn new(limit: u64) -> Self {
        Self::with_buffers(limit, limit / 8, limit / 16)
    }

    /// The shares while a join has borrowed from the chunks.
    pub fn lending(limit: u64) -> Self {
        Self::with_buffers(limit, limit / 16 * 9, limit / 8 * 3)
    }

    fn with_buffers(limit: u64, buffers: u64, workspace: u64) -> Self {
        let (selection, request) = ((limit / 16).min(MAX_RUN_ROWS / 2), (limit / 32).min(128 << 20));
        // Streamed chunks and programs are in buffers of their own, each of which may reach `request`.
        Self {
            chunks: limit.saturating_sub(buffers + selection + 2 * request + (64 << 10)),
            limit,
            buffers,
            workspace,
            selection,
            request,
        }
    }
}

/// Immutable bytes that a device can hold: a part of a blob.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Chunk {
    pub blob: Id,
    pub start: u32,
    pub len: u32,
    /// If not 0, it is a sketch of that part in so many bits, and `len` is the sketch's.
    pub bits: u8,
    pub form: Form,
    /// Whether only this backend knows the blob, so that it can go when the backend does.
    pub private: bool,
}

/// What a chunk is of the column whose codes start there (see [`crate::strings`]), or of the whole segment.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Form {
    Stored,
    /// Its dictionary, as [`crate::format::dictionary::Dictionary::write_for_device`] gives it.
    Entries,
    /// The device computes this and the next two. An id names the dictionaries that they depend on.
    Lengths {
        characters: bool,
    },
    Ids(Id),
    Ranks(Id),
    /// A [`crate::live::hidden::Mask`].
    Hidden(Id),
}

/// The index that a chunk came from. It serves to release memory, never to find a chunk.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Owner {
    pub database: u32,
    pub index: u32,
    pub file: (u32, u32),
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Request {
    /// Lists platforms and devices, without making a context.
    Catalogue,
    /// Makes the context, or asks again whether it is ready. `device` is the value of `opencl.device`.
    Open {
        device: String,
        client: Client,
        /// How many contexts the server may have on the device.
        contexts: u32,
    },
    Status,
    /// Asks which chunks are not resident, and does nothing about them.
    Absent {
        chunks: Vec<Chunk>,
    },
    /// Asks which chunks are not resident, and keeps those that are until the next run ends.
    Reserve {
        chunks: Vec<Chunk>,
        budget: Budget,
    },
    /// The chunks lie one after another in the bulk area. They are kept until the next run ends.
    Upload {
        chunks: Vec<Chunk>,
        owner: Option<Owner>,
    },
    /// Asks which of a database's indexes have resident chunks.
    Owners {
        database: u32,
    },
    /// Drops the chunks of these indexes.
    Disown {
        owners: Vec<Owner>,
    },
    /// Drops the chunks of these blobs.
    Forget {
        blobs: Vec<Id>,
    },
    Allocate(Allocation),
    /// Gives up all the query's buffers.
    Release,
    Run(Run),
    Gather(Gather),
    Find(Find),
    Strings(Strings),
    /// Work in the buffer that is the query's workspace.
    Workspace(BufferId, workspace::Task),
}

/// One launch. The bulk area holds all programs' instructions, the tables, and the streamed chunks.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Run {
    pub budget: Budget,
    /// A workspace, and steps on it that come first, even if the rest is refused. They neither count nor use the bulk area.
    pub prelude: Option<(BufferId, Vec<workspace::Step>)>,
    pub chunks: Vec<Chunk>,
    /// The lengths of chunks that come with the request, and are numbered after the resident ones.
    pub streamed: Vec<u32>,
    /// Chunks in the query's buffers, which are numbered last.
    pub regions: Vec<Region>,
    pub programs: Vec<Extent>,
    pub table_words: u32,
    pub sink: Sink,
    /// The table whose slots are the rows, and their size in bytes; or else the workspace, and 0.
    pub records: Option<(BufferId, u32)>,
    /// Room for words of the selection. It and `sink` are the same in all runs that share a table of groups.
    pub selection_capacity: u32,
    /// Whether to go on with the last run's groups, and whether to send the groups back. A run that
    /// is to send back nothing is answered before its kernel ends, so the backend can ready the next.
    pub resume: bool,
    pub finish: bool,
    /// Whether no run will go on with these groups.
    pub last: bool,
    /// Where in the bulk area its data begins. A run with no result and no resident chunk is answered
    /// before its data has been read, so the next must use the area's other half. The worker checks a
    /// copy of the instructions, so data that is overwritten after a cancel does no harm.
    pub offset: u32,
}

/// Where the rows of a launch go, other than into its selection.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Sink {
    pub groups: GroupTable,
    /// Without one, the groups come back with the reply.
    pub groups_buffer: Option<BufferId>,
    pub sets: Vec<KeySet>,
    /// It holds the sets, one after another, or else the columns that are written.
    pub output: Option<BufferId>,
    /// How many rows the columns have room for, if rows are appended to them.
    pub output_rows: u32,
    /// Whether the buffers still hold groups, or sets, that are to be added to.
    pub keeps_groups: bool,
    pub keeps_sets: bool,
}

impl Sink {
    pub fn inline(groups: GroupTable) -> Self {
        Self { groups, ..Self::default() }
    }

    /// The bytes of groups that come back with the reply.
    pub fn inline_bytes(&self) -> usize {
        if self.groups_buffer.is_some() { 0 } else { self.groups.bytes() as usize }
    }

    /// How many sketches it needs: one for the groups and one for each set, if any is a hash table.
    pub fn sketches(&self) -> usize {
        if self.groups.is_hashed() || !self.sets.is_empty() { 1 + self.sets.len() } else { 0 }
    }

    pub fn sketch_bytes(&self) -> usize {
        self.sketches() * SKETCH_REGISTERS * size_of::<u32>()
    }

    /// Where the sketches are in the kernel's output, after its counters and the inline groups.
    pub fn sketches_at(&self) -> usize {
        OUTCOME_BYTES + self.inline_bytes()
    }

    /// Where the selection is, which comes last.
    pub fn selection_at(&self) -> usize {
        self.sketches_at() + self.sketch_bytes()
    }
}

impl Run {
    pub fn has_result(&self) -> bool {
        self.finish || self.selection_capacity > 0
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Extent {
    pub rows: u32,
    pub instructions: u32,
    /// The record that is its row 0.
    pub first_record: u32,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Reply {
    Catalogue(Vec<Platform>),
    Opened(Opened),
    /// The context is not ready, and the worker goes on with it.
    Building(Building),
    Status(Status),
    Done,
    /// The places of some chunks that must be uploaded first. Nothing has run.
    Missing(Vec<u32>),
    Ran(Ran),
    /// Other queries have the memory. If this one has none yet, it keeps its turn and may ask again.
    Busy,
    /// How many records there are. If the bulk area had room for them, they are in it.
    Gathered {
        records: u32,
        kernel_time: Duration,
    },
    Owners(Vec<Owner>),
    /// What a task in the workspace has counted.
    Totals([u64; workspace::TOTALS], Duration),
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Opened {
    pub device: Device,
    pub created_at: SystemTime,
    /// How long making it took, unless the kernels had to be built.
    pub opening_time: Option<Duration>,
    /// Whether the kernels have the shape for CPUs.
    pub for_cpu: bool,
    pub default_memory_limit: u64,
    pub worker_pid: u32,
    pub mode: Mode,
    /// As in [`Status`], when the client came.
    pub room: Option<u64>,
}

/// A build of the kernels that is under way.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Building {
    /// The platform's number and the device's.
    pub device: (u32, u32),
    pub elapsed: Duration,
    pub worker_pid: u32,
    pub mode: Mode,
}

/// The bulk area holds the kernel's output, as [`Sink`] lays it out. Unless the run was to finish, only the
/// selection has been read.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ran {
    pub selection: u32,
    /// A bit for each hash table that had no room for a key: the groups, and then each set. Their sketches
    /// are complete all the same, once the last run has ended.
    pub overflowed: u32,
    /// How many rows the series has appended so far, with those that had no room.
    pub appended: u32,
    pub kernel_time: Duration,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Status {
    pub kernel_launches: u64,
    pub bytes_uploaded: u64,
    pub programs_built: u64,
    pub programs: Vec<BuiltProgram>,
    /// The bytes that there are for chunks, if the device has run out of memory below the limit.
    pub room: Option<u64>,
    pub usage: Usage,
}

/// Of a whole context, whoever uses it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Usage {
    pub bytes_resident: u64,
    /// Device memory taken, in use or not.
    pub bytes_allocated: u64,
    pub kernel_launches: u64,
    /// Reads of a resident chunk, other than the first after its upload.
    pub cache_hits: u64,
    pub evictions: u64,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Mode {
    #[default]
    Backend,
    Shared,
}

impl Mode {
    pub fn name(self) -> &'static str {
        if self == Self::Backend { "backend" } else { "shared" }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Client {
    pub pid: u32,
    pub role: u32,
}

/// What a worker tells any backend that asks.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct WorkerStatus {
    pub pid: u32,
    pub mode: Mode,
    /// Of a backend's own worker.
    pub owner: Option<Client>,
    pub clients: u32,
    pub device: Option<String>,
    pub usage: Usage,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct BuiltProgram {
    pub name: String,
    pub options: String,
    pub kernels: Vec<String>,
    pub binary_bytes: u64,
    pub build_time: Duration,
    pub from_disk: bool,
    pub uses: u64,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum Failure {
    #[error("no OpenCL loader library was found")]
    NoLoader,
    #[error("no usable OpenCL device was found")]
    NoDevice,
    /// `devices` describes each device that there is.
    #[error("no usable OpenCL device matches \"{wanted}\"")]
    NoMatch { wanted: String, devices: Vec<String> },
    #[error("the OpenCL kernels could not be built")]
    Build { log: String },
    #[error("the OpenCL driver failed in {call}: {error}")]
    Driver { call: String, error: String },
    /// The chunks of one run do not fit in the memory limit together, or the device has no room for a buffer.
    #[error("the query does not fit in device memory")]
    Full,
    #[error("the device lacks {0}")]
    Unsupported(String),
    #[error("the OpenCL worker refused a request: {0}")]
    Refused(String),
}

pub type Response = Result<Reply, Failure>;
