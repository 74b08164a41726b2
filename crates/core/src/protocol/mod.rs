//! What a backend and its worker say to each other.
//!
//! They share a Unix socket and a memory region. A message is written at the start of the region,
//! and its length, four bytes, is sent over the socket: that write cannot be torn, so a cancelled
//! backend never leaves half a request behind. Bulk data goes in the rest of the region. The region
//! is the worker's from a request until its reply, and the backend's otherwise.
//!
//! The backend first sends the identity of the worker that it was built with, the region's descriptor,
//! and any lock for the worker to hold. A worker of another build refuses it, so messages have no version.

mod budget;
pub mod buffers;
pub mod catalogue;
pub mod choice;
mod chunk;
mod failure;
pub mod presence;
mod run;
pub mod socket;
mod status;
pub mod strings;
pub mod workspace;

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::Id;
pub use budget::{Budget, MAX_RUN_ROWS, MIN_MEMORY_LIMIT};
use buffers::{Allocation, BufferId, Find, Gather};
use catalogue::Platform;
pub use chunk::{ALIGNMENT, Chunk, Form, Owner};
pub use failure::Failure;
pub use run::{Extent, MAX_INLINE_BYTES, MAX_RUN_PROGRAMS, OUTCOME_BYTES, Ran, Run, Sink};
pub use status::{Building, BuiltProgram, Client, Mode, Opened, Status, Usage, WorkerStatus};
use strings::Strings;

pub const MESSAGE_BYTES: usize = 4 << 20;
/// Where the [`presence::Presence`] is; a message ends before it.
pub const PRESENCE_AT: usize = MESSAGE_BYTES - size_of::<presence::Presence>();
/// Pages of the region cost memory only once they are touched.
pub const BULK_BYTES: usize = 320 << 20;
pub const REGION_BYTES: usize = MESSAGE_BYTES + BULK_BYTES;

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

pub type Response = Result<Reply, Failure>;
