//! Answers one backend's requests.

use std::io;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::{Duration, Instant};

use opencl_ext_core::Id;
use opencl_ext_core::protocol::catalogue::DeviceKind;
use opencl_ext_core::protocol::strings::{Derivation, Strings, Task};
use opencl_ext_core::protocol::{
    Budget, BuiltProgram, Chunk, Failure, Mode, Opened, Owner, Ran, Reply, Request, Response, Run, Status,
};

use crate::arena::Block;
use crate::channel::Channel;
use crate::context::Context;
use crate::driver::Result;
use crate::launch::Placed;
use crate::opening::Progress;
use crate::pool::Buffers;
use crate::queue::Queue;
use crate::server::Server;
use crate::{batch, catalogue, process};

/// How long a backend's own worker of a GPU polls for the next request. Others never do, since they
/// would take a core from a backend.
const EAGER: Duration = Duration::from_millis(1);
/// A client is given this much to upload at a time, so that those who need the same chunks share the work.
const CLAIM_BYTES: u64 = 32 << 20;
/// How long to wait for chunks that another client has been told to upload, in case it has been cancelled.
const CLAIM_PATIENCE: Duration = Duration::from_secs(1);

fn opened(context: &Context) -> Reply {
    Reply::Opened(Opened { room: context.arena.lock().room(), ..context.opened.clone() })
}

/// The worker ends with a client that `is_owner`.
pub fn serve(socket: UnixStream, server: &'static Server, is_owner: bool) -> io::Result<()> {
    let mut channel = Channel::accept(socket)?;
    let (mut session, mut last_use, mut made_context) = (None::<Session>, Instant::now(), false);
    loop {
        let eager = is_owner
            && session.as_ref().is_some_and(|session| session.context.opened.device.kind == DeviceKind::Gpu);
        if eager {
            channel.spin(EAGER);
        }
        if let Some(session) =
            session.as_mut().filter(|session| session.buffers.is_active() && !channel.stays())
        {
            session.release().unwrap_or_else(|failure| give_up(&failure));
        }
        let Some(request) = channel.request(last_use, || server.opening.is_under_way())? else {
            server.linger(channel.deadline(last_use));
            return if is_owner { process::exit(0) } else { Ok(()) };
        };
        let uses_device =
            !matches!(request, Request::Status | Request::Absent { .. } | Request::Forget { .. });
        let response = match (request, &mut session) {
            (Request::Catalogue, _) => catalogue::enumerate()
                .map(|all| Reply::Catalogue(all.into_iter().map(|(platform, _)| platform).collect())),
            (Request::Open { device, client, contexts }, None) => {
                is_owner.then(|| server.introduce(client));
                let started = server.opening.start(&device, contexts).map(|started| made_context |= started);
                started.and_then(|()| server.opening.progress()).map(|progress| match progress {
                    Progress::Building(building) => Reply::Building(building),
                    Progress::Ready(context) => {
                        session = Some(Session::new(context, made_context || is_owner));
                        opened(context)
                    }
                })
            }
            // The backend may have run out of memory while it read the first reply.
            (Request::Open { .. }, Some(session)) => Ok(opened(session.context)),
            (request, Some(session)) => session.answer(request, channel.bulk()),
            (_, None) => Err(Failure::Refused("there is no context".into())),
        };
        // After a driver's error the context cannot be trusted. A backend ends its own worker itself.
        if let (false, Err(failure)) = (is_owner, &response)
            && if session.is_none() {
                server.mode == Mode::Shared
            } else {
                matches!(failure, Failure::Driver { .. })
            }
        {
            server.retire();
            let _ = channel.reply(&response);
            give_up(failure);
        }
        if server.is_retired() {
            return Ok(());
        }
        channel.reply(&response)?;
        if let Some(session) = &mut session {
            session.run_postponed(channel.bulk());
        }
        if uses_device {
            last_use = Instant::now();
        }
    }
}

fn give_up(failure: &Failure) -> ! {
    eprintln!("opencl_ext worker: {failure}");
    process::exit(1)
}

struct Session {
    context: &'static Context,
    /// It is kept from the first to the last of the runs that share a table of groups.
    queue: Option<Queue>,
    buffers: Buffers,
    /// The blocks that the next run needs, which eviction therefore leaves alone.
    held: Vec<Arc<Block>>,
    /// The chunks that this client has been told to upload.
    claimed: Vec<Chunk>,
    /// Resident blobs that no other client knows.
    private: foldhash::HashSet<Id>,
    /// A run that has been answered before it has started, and how the last such one failed.
    postponed: Option<Run>,
    failure: Option<Failure>,
    /// Where the last request's data was, if it was answered so.
    unread_offset: Option<u32>,
    made_context: bool,
    kernel_launches: u64,
    bytes_uploaded: u64,
}

impl Drop for Session {
    fn drop(&mut self) {
        self.context.release_claims(&mut self.claimed);
        self.context.arena.lock().forget(&self.private.drain().collect::<Vec<_>>());
        if let Err(failure) = self.release() {
            give_up(&failure);
        }
    }
}

impl Session {
    fn new(context: &'static Context, made_context: bool) -> Self {
        let (queue, held, claimed, private, postponed, failure, unread_offset) = Default::default();
        Self {
            context,
            queue,
            buffers: Buffers::new(context.pool.clone()),
            held,
            claimed,
            private,
            postponed,
            failure,
            unread_offset,
            made_context,
            kernel_launches: 0,
            bytes_uploaded: 0,
        }
    }

    fn answer(&mut self, request: Request, bulk: &mut [u8]) -> Response {
        self.failure.take().map_or(Ok(()), Err)?;
        if let (Some(offset), Request::Run(run)) = (self.unread_offset.take(), &request)
            && run.resume
            && run.offset == offset
        {
            return Err(Failure::Refused("a run was written over one that had not been read".into()));
        }
        match request {
            Request::Status => Ok(Reply::Status(self.status())),
            Request::Absent { chunks } => {
                let mut arena = self.context.arena.lock();
                Ok(Reply::Missing(
                    (0..)
                        .zip(&chunks)
                        .filter(|(_, chunk)| arena.find(chunk).is_none())
                        .map(|(at, _)| at)
                        .collect(),
                ))
            }
            Request::Reserve { chunks, budget } => self.hold(&chunks, budget).map(Reply::Missing),
            Request::Upload { chunks, owner } => self.upload(&chunks, owner, bulk).map(|()| Reply::Done),
            Request::Forget { blobs } => {
                blobs.iter().for_each(|blob| _ = self.private.remove(blob));
                self.context.arena.lock().forget(&blobs);
                Ok(Reply::Done)
            }
            Request::Owners { database } => Ok(Reply::Owners(self.context.arena.lock().owners(database))),
            Request::Disown { owners } => {
                self.context.arena.lock().disown(&owners);
                Ok(Reply::Done)
            }
            Request::Allocate(allocation) => {
                self.return_queue()?;
                // The chunks make way first, in case they are lending memory.
                self.context.arena.lock().set_limit(allocation.budget.chunks);
                let granted = self.buffers.allocate(&self.context.device, &allocation)?;
                Ok(if granted { Reply::Done } else { Reply::Busy })
            }
            Request::Release => self.release().map(|()| Reply::Done),
            Request::Gather(gather) => {
                let (context, buffer) = (self.context, self.buffers.get(Some(gather.buffer))?);
                self.with_queue(|queue, _| {
                    queue.gatherer.gather((&context.device, &mut queue.commands), &gather, buffer, bulk)
                })
            }
            Request::Find(find) => {
                let (context, buffer) = (self.context, self.buffers.get(Some(find.buffer))?);
                self.with_queue(|queue, _| {
                    queue.gatherer.find((&context.device, &mut queue.commands), &find, buffer, bulk)
                })
            }
            Request::Workspace(buffer, task) => {
                let (context, space) = (self.context, self.buffers.get(Some(buffer))?);
                self.with_queue(|queue, buffers| {
                    queue.joiner.run((&context.device, &mut queue.commands), &task, (space, buffers), bulk)
                })
            }
            Request::Strings(request) => self.strings(&request, bulk),
            Request::Run(run) if run.chunks.is_empty() && !run.has_result() => {
                (self.unread_offset, self.postponed) = (Some(run.offset), Some(run));
                Ok(Reply::Ran(Ran::default()))
            }
            Request::Run(run) => self.run(&run, bulk),
            Request::Catalogue | Request::Open { .. } => {
                Err(Failure::Refused("there is a context already".into()))
            }
        }
    }

    fn run_postponed(&mut self, bulk: &mut [u8]) {
        if let Some(run) = self.postponed.take() {
            self.failure = self.run(&run, bulk).err();
        }
    }

    fn status(&self) -> Status {
        let usage = self.context.usage();
        Status {
            kernel_launches: self.kernel_launches,
            bytes_uploaded: self.bytes_uploaded,
            programs_built: self.made_context.into(),
            programs: vec![BuiltProgram { uses: usage.kernel_launches, ..self.context.built.clone() }],
            room: self.context.arena.lock().room(),
            usage,
        }
    }

    /// Holds those of `chunks` that are resident, and gives the positions of some that this client must
    /// upload: none only once all are held.
    fn hold(&mut self, chunks: &[Chunk], budget: Budget) -> Result<Vec<u32>> {
        // Buffers beyond the budget were left by a query that borrowed memory and then failed.
        if self.buffers.granted() > budget.buffers {
            self.release()?;
        }
        self.context.pool.trim(budget.buffers);
        self.context.release_claims(&mut self.claimed);
        let mut arena = self.context.arena.lock();
        let deadline = Instant::now() + CLAIM_PATIENCE;
        loop {
            self.held.clear();
            arena.set_limit(budget.chunks);
            let (mut positions, mut bytes, overdue) = (Vec::new(), 0, deadline <= Instant::now());
            for (chunk, position) in chunks.iter().zip(0..) {
                match arena.find(chunk) {
                    Some(block) => self.held.push(block),
                    None if bytes < CLAIM_BYTES && (arena.claimed.insert(*chunk) || overdue) => {
                        bytes += u64::from(chunk.len);
                        self.claimed.push(*chunk);
                        positions.push(position);
                    }
                    None => {}
                }
            }
            if self.held.len() == chunks.len() || !positions.is_empty() {
                return Ok(positions);
            }
            self.context.uploaded.wait_until(&mut arena, deadline);
        }
    }

    fn upload(&mut self, chunks: &[Chunk], owner: Option<Owner>, bulk: &[u8]) -> Result<()> {
        let (_turn, in_series) = (self.context.turns.take(), self.queue.is_some());
        let uploaded = self.try_upload(chunks, owner, bulk);
        if uploaded == Err(Failure::Full) {
            self.start_afresh()?;
        }
        if in_series { uploaded } else { uploaded.and(self.return_queue()) }
    }

    fn try_upload(&mut self, chunks: &[Chunk], owner: Option<Owner>, mut bulk: &[u8]) -> Result<()> {
        let mut pieces = Vec::new();
        for chunk in chunks {
            let bytes = bulk.split_off(..chunk.len as usize).filter(|bytes| !bytes.is_empty());
            let bytes = bytes.ok_or_else(|| Failure::Refused("a chunk has an impossible length".into()))?;
            pieces.push((
                self.context.arena.lock().allocate(&self.context.device.context, chunk.len.into())?,
                bytes,
            ));
        }
        self.queue()?.commands.upload(pieces.iter().map(|(block, bytes)| (&**block, *bytes)))?;
        let mut arena = self.context.arena.lock();
        for (chunk, (block, _)) in chunks.iter().zip(pieces) {
            self.bytes_uploaded += u64::from(chunk.len);
            self.private.extend(chunk.private.then_some(chunk.blob));
            arena.admit(*chunk, owner, block.clone());
            self.held.push(block);
        }
        self.context.uploaded.notify_all();
        Ok(())
    }

    fn run(&mut self, run: &Run, bulk: &mut [u8]) -> Response {
        let missing = self.hold(&run.chunks, run.budget)?;
        if !missing.is_empty() {
            return Ok(Reply::Missing(missing));
        }
        if run.resume && self.queue.is_none() {
            return Err(Failure::Refused("there are no groups to go on with".into()));
        }
        let (context, blocks) = (self.context, std::mem::take(&mut self.held));
        self.kernel_launches += 1;
        context.arena.lock().record_launch(blocks.len());
        if self.queue.is_none() && batch::admits(run) {
            return context.run_in_batch(run, blocks, bulk).map(Reply::Ran);
        }
        let _turn = context.turns.take();
        let mut queue = self.queue.take().map_or_else(|| context.take_queue(), Ok)?;
        let ran = queue.run(&context.device, run, (blocks, &self.buffers), bulk);
        self.queue = Some(queue);
        if run.last || ran.is_err() {
            self.return_queue()?;
        }
        ran.map(Reply::Ran)
    }

    /// A derivation may come in the middle of a series, whose queue it then uses.
    fn strings(&mut self, request: &Strings, bulk: &mut [u8]) -> Response {
        let derivation = if let Task::Derive(derivation) = &request.task { Some(derivation) } else { None };
        let mut chunks: Vec<_> = request.dictionaries.iter().map(|&(chunk, _)| chunk).collect();
        chunks.extend(derivation.map(|derivation| derivation.codes));
        let missing = self.hold(&chunks, request.budget)?;
        if !missing.is_empty() {
            return Ok(Reply::Missing(missing));
        }
        let (context, mut blocks, in_series) =
            (self.context, std::mem::take(&mut self.held), self.queue.is_some());
        let _turn = context.turns.take();
        if let Some(&Derivation { target, .. }) = derivation {
            let block = context.arena.lock().allocate(&context.device.context, target.len.into());
            blocks.push(block.or_else(|failure| self.start_afresh().and(Err(failure)))?);
            chunks.push(target);
        }
        self.kernel_launches += 1;
        context.arena.lock().record_launch(request.dictionaries.len());
        let (placed, queue): (Vec<_>, _) =
            (blocks.iter().zip(&chunks).map(Placed::new).collect(), self.queue()?);
        let ran = queue.searcher.run((&context.device, &mut queue.commands), request, &placed, bulk);
        let kernel_time = if in_series && ran.is_ok() { ran } else { self.return_queue().and(ran) }?;
        if let Some((&Derivation { target, owner, .. }, block)) = derivation.zip(blocks.pop()) {
            self.private.extend(target.private.then_some(target.blob));
            context.arena.lock().admit(target, owner, block);
        }
        Ok(Reply::Ran(Ran { kernel_time, ..Ran::default() }))
    }

    /// Lets go of all that it holds, and empties the arena, which has had no room.
    fn start_afresh(&mut self) -> Result<()> {
        self.held.clear();
        self.context.release_claims(&mut self.claimed);
        self.return_queue().map(|()| self.context.arena.lock().sweep())
    }

    /// Runs a launch that is not part of a series.
    fn with_queue(&mut self, launch: impl FnOnce(&mut Queue, &Buffers) -> Response) -> Response {
        let _turn = self.context.turns.take();
        self.kernel_launches += 1;
        self.context.arena.lock().record_launch(0);
        let mut queue = self.queue.take().map_or_else(|| self.context.take_queue(), Ok)?;
        let response = launch(&mut queue, &self.buffers);
        self.context.return_queue(queue).and(response)
    }

    /// Gives up the query's buffers, once no kernel is using them.
    fn release(&mut self) -> Result<()> {
        self.return_queue().inspect(|()| self.buffers.release())
    }

    fn queue(&mut self) -> Result<&mut Queue> {
        let queue = self.queue.take().map_or_else(|| self.context.take_queue(), Ok)?;
        Ok(self.queue.insert(queue))
    }

    fn return_queue(&mut self) -> Result<()> {
        self.queue.take().map_or(Ok(()), |queue| self.context.return_queue(queue))
    }
}
