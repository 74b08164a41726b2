//! Answers one backend's requests.

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use opencl_ext_core::protocol::catalogue::DeviceKind;
use opencl_ext_core::protocol::{
    Budget, BuiltProgram, Chunk, Failure, Reply, Request, Response, Run, Status,
};

use crate::arena::Block;
use crate::catalogue;
use crate::channel::Channel;
use crate::context::Context;
use crate::driver::Result;
use crate::queue::Queue;

/// How long a worker of a GPU polls for the next request. One of a CPU device never does, since it
/// would take a core from the backend.
const EAGER: Duration = Duration::from_millis(1);

pub fn serve(mut channel: Channel, cache: &Path) -> io::Result<()> {
    let mut session: Option<Session> = None;
    loop {
        let on_gpu = session.as_ref().is_some_and(|own| own.context.opened.device.kind == DeviceKind::Gpu);
        let Some(request) = channel.request(if on_gpu { EAGER } else { Duration::ZERO })? else {
            // Releasing can fail or hang in a driver, and the process is about to end.
            std::mem::forget(session);
            return Ok(());
        };
        let response = match (request, &mut session) {
            (Request::Catalogue, _) => catalogue::enumerate()
                .map(|all| Reply::Catalogue(all.into_iter().map(|(platform, _)| platform).collect())),
            (Request::Open { device }, None) => Context::open(&device, cache)
                .and_then(Session::new)
                .map(|opened| Reply::Opened(session.insert(opened).context.opened.clone())),
            (request, Some(session)) => session.answer(request, channel.bulk()),
            (_, None) => Err(Failure::Refused("there is no context".into())),
        };
        channel.reply(&response)?;
    }
}

struct Session {
    queue: Queue,
    /// The blocks that the next run needs, which eviction therefore leaves alone.
    held: Vec<Arc<Block>>,
    kernel_launches: u64,
    bytes_uploaded: u64,
    context: Context,
}

impl Session {
    fn new(context: Context) -> Result<Self> {
        Ok(Self {
            queue: Queue::new(&context)?,
            held: Vec::new(),
            kernel_launches: 0,
            bytes_uploaded: 0,
            context,
        })
    }

    fn answer(&mut self, request: Request, bulk: &mut [u8]) -> Response {
        match request {
            Request::Status => Ok(Reply::Status(self.status())),
            Request::Reserve { chunks, memory_limit } => Ok(Reply::Missing(self.hold(&chunks, memory_limit))),
            Request::Upload { chunks } => {
                let uploaded = self.upload(&chunks, bulk);
                if uploaded == Err(Failure::Full) {
                    self.held.clear();
                    self.queue.settle()?;
                    self.context.arena.lock().sweep();
                }
                uploaded.map(|()| Reply::Done)
            }
            Request::Forget { blobs } => {
                self.context.arena.lock().forget(&blobs);
                Ok(Reply::Done)
            }
            Request::Run(run) => self.run(&run, bulk),
            Request::Catalogue | Request::Open { .. } => {
                Err(Failure::Refused("there is a context already".into()))
            }
        }
    }

    fn status(&self) -> Status {
        let arena = self.context.arena.lock();
        Status {
            kernel_launches: self.kernel_launches,
            bytes_uploaded: self.bytes_uploaded,
            bytes_resident: arena.bytes_resident(),
            bytes_allocated: arena.bytes_allocated() + self.queue.scratch_bytes() as u64,
            programs: vec![BuiltProgram { uses: self.kernel_launches, ..self.context.built.clone() }],
        }
    }

    /// Holds those of `chunks` that are resident, and gives the places of the others.
    fn hold(&mut self, chunks: &[Chunk], memory_limit: u64) -> Vec<u32> {
        self.held.clear();
        let mut arena = self.context.arena.lock();
        arena.set_limit(Budget::new(memory_limit).chunks);
        let mut missing = Vec::new();
        for (chunk, place) in chunks.iter().zip(0..) {
            match arena.find(chunk) {
                Some(block) => self.held.push(block),
                None => missing.push(place),
            }
        }
        missing
    }

    fn upload(&mut self, chunks: &[Chunk], mut bulk: &[u8]) -> Result<()> {
        let mut pieces = Vec::new();
        for chunk in chunks {
            let bytes = bulk.split_off(..chunk.len as usize).filter(|bytes| !bytes.is_empty());
            let bytes = bytes.ok_or_else(|| Failure::Refused("a chunk has an impossible length".into()))?;
            pieces.push((self.context.arena.lock().allocate(&self.context.handle, chunk.len.into())?, bytes));
        }
        self.queue.upload(pieces.iter().map(|(block, bytes)| (&**block, *bytes)))?;
        for (chunk, (block, _)) in chunks.iter().zip(pieces) {
            self.bytes_uploaded += u64::from(chunk.len);
            self.context.arena.lock().admit(*chunk, block.clone());
            self.held.push(block);
        }
        Ok(())
    }

    fn run(&mut self, run: &Run, bulk: &mut [u8]) -> Response {
        let missing = self.hold(&run.chunks, run.memory_limit);
        if !missing.is_empty() {
            return Ok(Reply::Missing(missing));
        }
        self.kernel_launches += 1;
        self.queue.run(&self.context, run, std::mem::take(&mut self.held), bulk).map(Reply::Ran)
    }
}
