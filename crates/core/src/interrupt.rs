//! Lets the host stop long work, as PostgreSQL does on a cancel.

use std::sync::OnceLock;

static HOOK: OnceLock<fn()> = OnceLock::new();

/// Has `hook` called every few milliseconds of long work, which it stops by unwinding. Whatever that
/// work was changing must then be dropped. Only the first hook counts.
pub fn install(hook: fn()) {
    let _ = HOOK.set(hook);
}

pub fn check() {
    HOOK.get().inspect(|hook| hook());
}

/// Checks now and then, in a loop whose steps are too short to check in each.
#[derive(Default)]
pub struct Pace(u32);

impl Pace {
    const STEPS: u32 = 1 << 10;

    #[inline]
    pub fn step(&mut self) {
        self.0 = (self.0 + 1) % Self::STEPS;
        if self.0 == 0 {
            check();
        }
    }

    /// A step that gives `value`, for the key of a sort.
    #[inline]
    pub fn after<T>(&mut self, value: T) -> T {
        self.step();
        value
    }
}
