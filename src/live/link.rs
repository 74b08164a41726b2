//! How a backend finds or starts its database's follower, and gets its board.

use std::cell::{Cell, RefCell};
use std::io::{self, Write};
use std::mem::ManuallyDrop;
use std::net::Shutdown;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::rc::Rc;
use std::time::{Duration, Instant};

use opencl_ext_core::format::to_bytes;
use opencl_ext_core::live::board::{Post, Reader};
use opencl_ext_core::live::posts::{Head, Order, Request};
use opencl_ext_core::protocol::socket::{connect, receive_file};
use pgrx::pg_sys::Oid;

use super::obstacle::{Obstacle, note_whether_worker_lacked};
use crate::pg::background::{self, Background};
use crate::pg::storage::relation::database;
use crate::pg::storage::wal::End;
use crate::runtime_dir::{self, Lag, identity, try_lock};

/// How long a query waits for an answer, and how long it then leaves a follower alone that has given none.
const TIMEOUT: Duration = Duration::from_millis(250);
const BACK_OFF: Duration = Duration::from_secs(1);
const POLL: Duration = Duration::from_millis(1);

type KnownHead = (Post, Rc<Head>);

thread_local! {
    static BOARD: RefCell<ManuallyDrop<Option<Rc<Reader>>>> = RefCell::default();
    /// The head that was read last. A query of many partitions needs it for each.
    static HEAD: RefCell<ManuallyDrop<Option<KnownHead>>> = RefCell::default();
    static FAILED: Cell<Option<(Instant, Obstacle)>> = const { Cell::new(None) };
}

/// The file that names the socket of a database's follower. Another build of the library has its own followers.
pub(super) fn socket_file(database: Oid) -> io::Result<PathBuf> {
    Ok(runtime_dir::folder()?.join(format!("{:08x}-follower-{}", identity(), database.to_u32())))
}

/// The board of the running follower, if there is one, and its head.
pub(super) fn board() -> Option<(Rc<Reader>, Rc<Head>)> {
    BOARD.with_borrow(|board| (**board).clone()).and_then(with_head).or_else(|| {
        let socket = connect(&socket_file(database()).ok()?).ok()?;
        with_head(
            attach(|deadline| call(&socket, &Request::Board, deadline).map_err(|_| Obstacle::NoAnswer))
                .ok()?,
        )
    })
}

fn with_head(board: Rc<Reader>) -> Option<(Rc<Reader>, Rc<Head>)> {
    let load = |post| {
        HEAD.with_borrow_mut(|kept| {
            if kept.as_ref().is_none_or(|(earlier, _)| *earlier != post) {
                **kept = Some((post, Rc::new(board.get(post)?)));
            }
            kept.as_ref().map(|(_, head)| head.clone())
        })
    };
    board.head(load).map(|head| (board, head))
}

/// Gives the follower an order, and waits for its next round. A follower is started if need be.
pub(super) fn order(order: Order) -> Result<(), Obstacle> {
    let outcome = attach(|deadline| {
        let socket = find_or_start(deadline).map_err(|_| Obstacle::NoAnswer)?.ok_or(Obstacle::NoWorker)?;
        call(&socket, &Request::Follow(order), deadline).map_err(|_| Obstacle::NoAnswer)
    });
    note_whether_worker_lacked(matches!(outcome, Err(Obstacle::NoWorker)));
    outcome.map(drop)
}

/// Repeats an order, so that it does not expire. If it is lost, a later query gives it again.
pub(super) fn renew(order: Order) {
    let _ = socket_file(database()).and_then(|path| send(&connect(&path)?, &Request::Renew(order)));
}

fn attach(get: impl FnOnce(Instant) -> Result<Reader, Obstacle>) -> Result<Rc<Reader>, Obstacle> {
    if let Some((_, obstacle)) = FAILED.get().filter(|(time, _)| time.elapsed() < BACK_OFF) {
        return Err(obstacle);
    }
    let board = get(Instant::now() + TIMEOUT).inspect_err(|&why| FAILED.set(Some((Instant::now(), why))))?;
    Ok(BOARD.with_borrow_mut(|kept| kept.insert(Rc::new(board)).clone()))
}

/// `None` if there is no follower, and no room for one.
fn find_or_start(deadline: Instant) -> io::Result<Option<UnixStream>> {
    let path = socket_file(database())?;
    let (mut turn, mut started) = (None, None::<Background>);
    while Instant::now() < deadline {
        if let Ok(socket) = connect(&path) {
            return Ok(Some(socket));
        }
        if turn.is_none() {
            turn = try_lock(&path.with_added_extension("start"))?;
        }
        match &started {
            Some(follower) if follower.has_ended() => return Ok(None),
            // A follower that is ending still has its lock.
            None if turn.is_some() && try_lock(&path)?.is_some() => {
                let start =
                    || Background::start(c"opencl follower", c"opencl_follower", database().to_u32().into());
                let has_slot = runtime_dir::helper_slot()?.is_some();
                let Some(follower) = has_slot.then(start).flatten() else { return Ok(None) };
                started = Some(follower);
            }
            _ => {}
        }
        background::sleep(POLL);
    }
    Err(io::ErrorKind::TimedOut.into())
}

fn send(mut socket: &UnixStream, request: &Request) -> io::Result<()> {
    socket.write_all(&to_bytes(request)).and_then(|()| socket.shutdown(Shutdown::Write))
}

fn call(socket: &UnixStream, request: &Request, deadline: Instant) -> io::Result<Reader> {
    send(socket, request)?;
    loop {
        match receive_file(socket) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock && Instant::now() < deadline => {
                background::wait_to_read(socket.as_fd(), deadline.saturating_duration_since(Instant::now()));
            }
            outcome => return outcome.map(Reader),
        }
    }
}

/// How far behind a database's follower is. `None` if it does not answer.
pub fn lag(database: Oid) -> Option<Lag> {
    let socket = connect(&socket_file(database).ok()?).ok()?;
    let board = call(&socket, &Request::Board, Instant::now() + TIMEOUT).ok()?;
    let head: Head = board.head(|post| board.get(post))?;
    Some(Lag { bytes: End::now().position.saturating_sub(head.position), since: head.time })
}
