//! What the planner knows of the session's device without asking it. The first context on a device leaves this in a file.

use std::cell::RefCell;
use std::mem::ManuallyDrop;
use std::time::Duration;

use opencl_ext_core::format::to_bytes;
use opencl_ext_core::protocol::Opened;
use opencl_ext_core::protocol::catalogue::DeviceKind;
use serde::{Deserialize, Serialize};

use crate::pg::statement;
use crate::runtime_dir::file_for_device;
use crate::settings;

const KIND: &str = "profile";
/// A GPU's compute unit at this clock rate is about as quick as two cores of a CPU.
const REFERENCE_MEGAHERTZ: f64 = 1300.0;
/// A GPU that shares the host's memory is bound by that.
const MOST_INTEGRATED_SPEED: f64 = 8.0;
const USUAL_OPENING: Duration = Duration::from_millis(500);

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Profile {
    /// How many times as quick its kernels are as those of two cores.
    pub speed: f64,
    /// How long a new context takes.
    pub opening: Duration,
    /// A context's default memory limit.
    memory: u64,
    /// Otherwise it is a guess, which takes the device to be the host's CPU.
    pub is_known: bool,
}

thread_local! {
    /// The profile, the value of `opencl.device` that it is for, and the statement that has last checked both.
    static CURRENT: RefCell<ManuallyDrop<Option<(Profile, String, pgrx::pg_sys::TimestampTz)>>> =
        const { RefCell::new(ManuallyDrop::new(None)) };
}

/// How many cores the server may use.
pub fn host_cores() -> f64 {
    static CORES: std::sync::OnceLock<usize> = std::sync::OnceLock::new();
    *CORES.get_or_init(|| std::thread::available_parallelism().map_or(1, usize::from)) as f64
}

/// Scans are bound by memory, which does not grow with the cores.
fn speed_of_cores(cores: f64) -> f64 {
    (cores / 2.0).powf(0.75)
}

impl Profile {
    fn read(device: &str) -> Self {
        let stored = file_for_device(KIND, device).and_then(std::fs::read).ok();
        stored.and_then(|bytes| postcard::from_bytes(&bytes).ok()).unwrap_or_else(|| Self {
            speed: speed_of_cores(host_cores()),
            opening: USUAL_OPENING,
            memory: u64::MAX,
            is_known: false,
        })
    }

    pub fn memory_limit(&self) -> u64 {
        settings::memory_limit().unwrap_or(self.memory)
    }
}

pub fn profile() -> Profile {
    CURRENT.with_borrow_mut(|current| match &**current {
        Some((profile, _, checked)) if *checked == statement() => *profile,
        _ => {
            let device = settings::device();
            let kept =
                current.take().filter(|(profile, known_for, _)| profile.is_known && *known_for == device);
            let profile = kept.map_or_else(|| Profile::read(&device), |(profile, ..)| profile);
            current.insert((profile, device, statement())).0
        }
    })
}

/// Notes what a context has told of the session's device.
pub(super) fn learn(opened: &Opened) {
    let (device, setting) = (&opened.device, settings::device());
    let [units, megahertz] = ["CL_DEVICE_MAX_COMPUTE_UNITS", "CL_DEVICE_MAX_CLOCK_FREQUENCY"]
        .map(|property| device.number_of(property).unwrap_or(1).max(1) as f64);
    let speed = match (device.kind, device.flag_of("CL_DEVICE_HOST_UNIFIED_MEMORY")) {
        (DeviceKind::Gpu, Some(true)) => {
            (units * megahertz / REFERENCE_MEGAHERTZ).clamp(1.0, MOST_INTEGRATED_SPEED)
        }
        (DeviceKind::Gpu, _) => (units * megahertz / REFERENCE_MEGAHERTZ).max(1.0),
        _ => speed_of_cores(units),
    };
    let stored = Profile::read(&setting);
    let opening = opened.opening_time.unwrap_or(stored.opening);
    let profile = Profile { speed, opening, memory: opened.default_memory_limit, is_known: true };
    if !stored.is_known || stored.opening != opening {
        // A reader that meets a part of the file guesses, and reads it again for its next statement.
        let _ = file_for_device(KIND, &setting).and_then(|file| std::fs::write(file, to_bytes(&profile)));
    }
    CURRENT.with_borrow_mut(|current| **current = Some((profile, setting, statement())));
}
