//! The process that holds an OpenCL context for one PostgreSQL backend, or for many.
//!
//! A driver may crash, hang, take over signals or load its own LLVM, so it lives here and never in
//! the server.
//!
//! Usage: `opencl_ext_worker backend|shared CACHE-FOLDER [STATUS-FILE]`. Standard input is the
//! socket to the backend, or the one on which to accept backends.
//!
//! `opencl_ext_worker source` prints the kernels in the shape for GPUs, for compiling them without a device.

mod arena;
mod batch;
mod catalogue;
mod channel;
mod commands;
mod context;
mod device;
mod driver;
mod gather;
mod kernels;
mod launch;
mod listener;
mod opening;
mod pool;
mod process;
mod program;
mod program_cache;
mod queue;
mod server;
mod session;
mod shape;
mod share;
mod slices;
mod strings;
mod turns;
mod workspace;

use std::io;
use std::os::fd::AsFd;
use std::path::PathBuf;

use opencl_ext_core::protocol::Mode;

use server::Server;

fn main() {
    let served = run();
    if let Err(error) = &served {
        eprintln!("opencl_ext worker: {error}");
    }
    process::exit(served.is_err().into());
}

fn run() -> io::Result<()> {
    let mut arguments = std::env::args_os().skip(1).peekable();
    if arguments.next_if_eq("source").is_some() {
        return io::Write::write_all(&mut io::stdout(), kernels::source(false).as_bytes());
    }
    let mode = arguments
        .next()
        .and_then(|mode| [Mode::Backend, Mode::Shared].into_iter().find(|known| mode == known.name()));
    let (mode, cache) = mode
        .zip(arguments.next().map(PathBuf::from))
        .ok_or_else(|| io::Error::other("only the extension starts this program"))?;
    let socket = io::stdin().as_fd().try_clone_to_owned()?;
    process::ensure_search_path();
    process::direct_driver_caches(&cache);
    process::detach(&socket)?;
    // It is never dropped: releasing can fail or hang in a driver.
    let status = arguments.next().map(PathBuf::from);
    let server: &'static Server = Box::leak(Box::new(Server::new(mode, cache, status.clone())));
    if let Some(status) = status {
        listener::report_on(server, &status)?;
        (mode == Mode::Backend).then(|| listener::admit_loaders(server, &status)).transpose()?;
    }
    match mode {
        Mode::Backend => {
            process::end_with(&socket).and_then(|()| session::serve(socket.into(), server, true))
        }
        Mode::Shared => listener::accept(server, socket.into()),
    }
}
