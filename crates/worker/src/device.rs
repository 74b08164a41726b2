//! The driver's objects for one device, which every command needs.

use std::sync::Arc;

use opencl3::command_queue::CommandQueue;
use opencl3::context::Context;
use opencl3::program::Program;

use crate::shape::Shape;

pub struct Device {
    pub shape: Shape,
    pub is_cpu: bool,
    /// All clients share it. OpenCL leaves undefined what happens if one queue writes to a slab while another reads it.
    pub command_queue: Arc<CommandQueue>,
    /// Whether the driver times each command.
    pub has_timers: bool,
    pub program: Program,
    pub context: Context,
}
