//! Bounds the time of each launch, on a device whose driver resets it when a kernel runs for too long.
//!
//! Intel's driver allows 640 ms. A kernel's time for each row is not known beforehand, so its work-groups are started in
//! slices: first a few, and then as many as should take [`TARGET`], going by the time of the last slice.

use std::ops::Range;
use std::time::Duration;

const TARGET: Duration = Duration::from_millis(40);
/// A short slice leaves the device partly idle and is timed coarsely, so the next is at most so many times as large.
const MAX_GROWTH: f64 = 16.0;

/// The work-groups of one launch.
#[derive(Debug, Clone, Copy)]
pub struct Grid {
    pub groups: usize,
    pub group_size: usize,
    /// How many may start before the time of any is known.
    pub first_slice: usize,
    /// So many run side by side, so a smaller slice would be no shorter.
    pub least_slice: usize,
}

impl Grid {
    pub fn first(&self) -> Range<usize> {
        0..self.groups.min(self.first_slice)
    }

    /// The slice after one that has taken `time`.
    pub fn after(&self, last: &Range<usize>, time: Duration) -> Range<usize> {
        let size = last.len() as f64 * TARGET.div_duration_f64(time).min(MAX_GROWTH);
        last.end..self.groups.min(last.end + (size as usize).max(self.least_slice))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The time of each slice, where a work-group takes `each`, and four run side by side.
    fn slice_times(groups: usize, each: Duration) -> Vec<Duration> {
        let grid = Grid { groups, group_size: 256, first_slice: 24, least_slice: 4 };
        let time = |slice: &Range<usize>| each * slice.len().div_ceil(4) as u32;
        let next = |last: &Range<usize>| (last.end < groups).then(|| grid.after(last, time(last)));
        std::iter::successors(Some(grid.first()), next).map(|slice| time(&slice)).collect()
    }

    #[test]
    fn a_slow_kernel_is_cut_short_and_a_quick_one_seldom() {
        let slow = slice_times(4096, Duration::from_millis(1));
        assert_eq!(slow.iter().sum::<Duration>(), Duration::from_millis(1024));
        assert!(slow.iter().all(|&time| time <= TARGET));
        assert_eq!(slice_times(4096, Duration::from_micros(1)).len(), 3);
        assert_eq!(slice_times(4096, Duration::ZERO).len(), 3);
        assert_eq!(slice_times(40, Duration::from_secs(1))[1..], [Duration::from_secs(1); 4]);
    }
}
