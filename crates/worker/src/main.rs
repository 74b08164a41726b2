//! The process that holds an OpenCL context for a PostgreSQL backend.
//!
//! A driver may crash, hang, take over signals or load its own LLVM, so it lives here and never in
//! the server. Standard input is the socket to the backend; the argument is the cache folder.

mod arena;
mod catalogue;
mod channel;
mod choice;
mod context;
mod driver;
mod kernels;
mod launch;
mod process;
mod program_cache;
mod queue;
mod session;

use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;

fn main() {
    let served = std::io::stdin().as_fd().try_clone_to_owned().and_then(|socket| {
        let socket = UnixStream::from(socket);
        let cache = PathBuf::from(
            std::env::args_os().nth(1).ok_or_else(|| std::io::Error::other("no cache folder was named"))?,
        );
        process::direct_driver_caches(&cache);
        process::detach(&socket)?;
        session::serve(channel::Channel::accept(socket)?, &cache)
    });
    if let Err(error) = &served {
        eprintln!("opencl_ext worker: {error}");
    }
    process::exit(served.is_err().into());
}
