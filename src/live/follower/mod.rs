//! The follower's process: it answers backends, runs rounds, and ends when it is unused or in the way.
//!
//! It holds a snapshot and locks only during a round, and never waits for a lock. An error in reading one
//! table makes it skip that table for a while. Any other error ends it, and the next query starts a new follower.

mod round;
mod segments;
mod table;

use std::io::{self, Read};
use std::os::fd::AsFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::time::{Duration, Instant};

use opencl_ext_core::live::posts::Request;
use opencl_ext_core::protocol::socket::{accept, listen, send_file};
use pgrx::pg_sys::{Datum, Oid};

use super::link::socket_file;
use crate::pg::entry::enter;
use crate::pg::report::notice;
use crate::pg::{background, check_for_interrupts, database_worker};
use crate::runtime_dir::{self, try_lock};
use round::{Follower, Progress};

/// The time between rounds while queries come, how long after the last one that lasts, and the time otherwise.
const BRISK: Duration = Duration::from_millis(10);
const RECENT: Duration = Duration::from_secs(10);
const SLOW: Duration = Duration::from_millis(100);
/// Under heavy writes, the time between rounds is this multiple of the time that the last round spent on tables.
/// A larger round costs less for each change.
const PERIOD_PER_WORK: u32 = 4;
/// How long a follower without a table waits for an order.
const LINGER: Duration = Duration::from_millis(500);
/// A backend writes its request right after it has connected.
const REQUEST_TIMEOUT: Duration = Duration::from_millis(50);
const MOST_REQUESTS: usize = 16;
const OWN_DESCRIPTORS: usize = 8;

/// # Safety
/// Only the postmaster's new background worker calls it.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn opencl_follower(database: Datum) {
    let work = || {
        if let Err(error) = serve(Oid::from(database.value() as u32)) {
            notice(format!("the opencl follower is ending: {error}")).log();
        }
    };
    // SAFETY: the caller's promise.
    unsafe { enter(work) }
}

fn serve(database: Oid) -> io::Result<()> {
    let path = socket_file(database)?;
    let (Some(_lock), Some((_slot, slot))) = (try_lock(&path)?, runtime_dir::helper_slot()?) else {
        return Ok(());
    };
    database_worker::connect(database);
    background::reserve_descriptors(MOST_REQUESTS + OWN_DESCRIPTORS);
    let (_announcement, mut follower) = (runtime_dir::announce(&slot, None)?, Follower::new()?);
    // Idle backends keep the board open, and would keep its memory.
    background::empty_at_exit(follower.board().try_clone()?);
    let listener = listen(&path)?;
    listener.set_nonblocking(true)?;

    let mut next_round = Instant::now();
    while !database_worker::is_database_claimed()
        && (!follower.is_unused() || follower.last_order.elapsed() < LINGER)
    {
        check_for_interrupts();
        background::reload_settings();
        let waiting = take_requests(&listener, &mut follower);
        if next_round <= Instant::now() || !waiting.is_empty() {
            let start = Instant::now();
            next_round = match follower.advance(!waiting.is_empty())? {
                Progress::Backlog => start,
                Progress::Done(_) if follower.last_order.elapsed() > RECENT => start + SLOW,
                Progress::Done(work) => start + (work * PERIOD_PER_WORK).clamp(BRISK, SLOW),
            };
        }
        // A backend may have given up.
        waiting.iter().for_each(|socket| _ = send_file(socket, follower.board()));
        background::wait_to_read(listener.as_fd(), next_round.saturating_duration_since(Instant::now()));
    }
    Ok(())
}

/// Returns the connections that are to be answered after the next round.
fn take_requests(listener: &UnixListener, follower: &mut Follower) -> Vec<UnixStream> {
    let connections = std::iter::from_fn(|| accept(listener).ok()).take(MOST_REQUESTS).flatten();
    let take = |socket: UnixStream| match read_request(&socket)? {
        Request::Board => send_file(&socket, follower.board()).ok().and(None),
        Request::Follow(order) => {
            follower.follow(order, true);
            Some(socket)
        }
        Request::Renew(order) => {
            follower.follow(order, false);
            None
        }
    };
    connections.filter_map(take).collect()
}

fn read_request(mut socket: &UnixStream) -> Option<Request> {
    let mut bytes = Vec::new();
    socket.set_read_timeout(Some(REQUEST_TIMEOUT)).and_then(|()| socket.read_to_end(&mut bytes)).ok()?;
    postcard::from_bytes(&bytes).ok()
}
