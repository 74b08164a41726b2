//! How the kernels are built and launched on one device.

use opencl_ext_core::program::SelectionWord;
use opencl_ext_core::protocol::Sink;
use opencl_ext_core::protocol::catalogue::{Device, DeviceKind, Property};

use crate::slices::Grid;

/// The local memory that is left to the scan's own variables, unless the driver says that they take more.
const FIXED_LOCAL_BYTES: u64 = 14 << 10;
/// On a GPU, a larger cache of groups would leave room for fewer work-groups. On a CPU it would not fit in L2.
const GPU_CACHE_BYTES: u64 = 16 << 10;
const CPU_CACHE_BYTES: u64 = 256 << 10;
/// The words of a tile for each work-item in the shape for GPUs. Their bits fill a 64-bit number.
const PARTS: u32 = 4;
/// The work-items of one of NVIDIA's warps.
const WARP: u32 = 32;
/// With more work-groups on a tile, the lanes of their work-items would not be full.
const MAX_SHARERS: u32 = 16;
/// For each compute unit, the work-groups in the first slice of a kernel that does little for each row.
const LIGHT_GROUPS: usize = 64;

/// How long a kernel may take for each of its elements.
#[derive(Clone, Copy)]
pub enum Weight {
    /// A few accesses to memory.
    Light,
    /// That depends on the query or the data.
    Unknown,
}

#[derive(Debug, Clone)]
pub struct Shape {
    /// Work-items in a work-group: 1 in the shape for CPUs.
    pub group_size: u32,
    pub doubles: bool,
    pub wide_atomics: bool,
    wide_maximum: bool,
    compute_units: u32,
    /// Whether the driver may reset the device during a long kernel.
    has_watchdog: bool,
    /// The device's local memory, and how much of it the scan's own variables take.
    local_bytes: u64,
    fixed_local_bytes: u64,
    nvidia: bool,
    /// Whether the work-items of a warp can run apart, as NVIDIA's do from Volta on.
    independent_threads: bool,
    simulator: bool,
}

impl Shape {
    pub fn of(device: &Device) -> Self {
        // The override lets any device test what another vendor's GPU would run.
        let forced =
            std::env::var("OPENCL_EXT_KERNEL_SHAPE").ok().filter(|shape| shape == "cpu" || shape == "gpu");
        let for_cpu = forced.as_ref().map_or(device.kind == DeviceKind::Cpu, |shape| shape == "cpu");
        let generation = device.number_of("CL_DEVICE_COMPUTE_CAPABILITY_MAJOR_NV").unwrap_or(0);
        let nvidia = forced.is_none()
            && generation >= 6
            && device.text_of("CL_DEVICE_VERSION").is_some_and(|version| version.ends_with("CUDA"));
        let runs_unwatched = nvidia && device.flag_of("CL_DEVICE_KERNEL_EXEC_TIMEOUT_NV") == Some(false);
        let mut largest_group = device.number_of("CL_DEVICE_MAX_WORK_GROUP_SIZE").unwrap_or(1);
        if let Some(Property::List(sizes)) = device.property("CL_DEVICE_MAX_WORK_ITEM_SIZES")
            && let Some(&Property::Number(widest)) = sizes.first()
        {
            largest_group = largest_group.min(widest);
        }
        let wide_atomics = device.has_extension("cl_khr_int64_base_atomics");
        Self {
            group_size: if for_cpu { 1 } else { 1 << largest_group.clamp(1, 256).ilog2() },
            doubles: device.has_doubles(),
            wide_atomics,
            wide_maximum: wide_atomics && device.has_extension("cl_khr_int64_extended_atomics"),
            compute_units: device.number_of("CL_DEVICE_MAX_COMPUTE_UNITS").unwrap_or(1).max(1) as u32,
            has_watchdog: !for_cpu && !runs_unwatched,
            local_bytes: device.number_of("CL_DEVICE_LOCAL_MEM_SIZE").unwrap_or(0),
            fixed_local_bytes: FIXED_LOCAL_BYTES,
            nvidia,
            independent_threads: nvidia && generation >= 7,
            simulator: device.kind == DeviceKind::Simulator,
        }
    }

    /// Takes in what the built kernels allow, which may be less than what the device does. False if they must be built
    /// again, with smaller work-groups.
    pub fn fit(&mut self, largest_group: usize, fixed_local_bytes: u64) -> bool {
        let (built, allowed) = (self.group_size, largest_group.clamp(1, self.group_size as usize));
        self.group_size = 1 << allowed.ilog2();
        self.fixed_local_bytes = fixed_local_bytes.max(FIXED_LOCAL_BYTES);
        self.group_size == built
    }

    pub fn for_cpu(&self) -> bool {
        self.group_size == 1
    }

    /// Whether it is a GPU of NVIDIA's that drives no display.
    pub fn is_dedicated_gpu(&self) -> bool {
        self.nvidia && !self.has_watchdog
    }

    pub fn name(&self) -> &'static str {
        if self.for_cpu() { "scan_cpu" } else { "scan_gpu" }
    }

    pub fn tile_rows(&self) -> u32 {
        SelectionWord::ROWS * if self.for_cpu() { 256 } else { self.group_size * PARTS }
    }

    /// Enough work-groups to keep every compute unit busy, and few enough that each folds its
    /// groups into the result only once. Under a watchdog each takes one tile, so that a slice of them is short.
    pub fn work_groups(&self, tiles: u32) -> u32 {
        let wanted = if self.for_cpu() {
            (self.compute_units * 8).min(tiles.div_ceil(16))
        } else if self.has_watchdog {
            tiles
        } else {
            self.compute_units * 8
        };
        wanted.min(tiles).max(1) * self.sharers(tiles)
    }

    /// The distance between the tiles of successive work-groups. Under a watchdog they are scattered over the table, so
    /// that the time of one slice foretells that of the next. It has no factor in common with `tiles`.
    pub fn scatter(&self, tiles: u32) -> u32 {
        let is_coprime = |&step: &u32| num_integer::gcd(step, tiles) == 1;
        if self.has_watchdog { ((tiles / 8 * 5).max(1)..).find(is_coprime).unwrap_or(1) } else { 1 }
    }

    /// How many work-groups share each of so many tiles.
    pub fn sharers(&self, tiles: u32) -> u32 {
        let most = MAX_SHARERS.min(self.group_size);
        1 << (self.compute_units * 4 / tiles.max(1)).clamp(1, most).ilog2()
    }

    fn room_for_groups(&self, sink: &Sink) -> u64 {
        let free = self.local_bytes.saturating_sub(self.fixed_local_bytes);
        free.min(if self.for_cpu() { 4 << 20 } else { 33 << 10 }).saturating_sub(sink.sketch_bytes() as u64)
    }

    /// How many copies of the groups a work-group keeps in local memory: 0 if not even one fits.
    pub fn replicas(&self, sink: &Sink) -> u32 {
        let table = &sink.groups;
        let cell_bytes = u64::from(table.slots) * table.cells.len() as u64 * 8;
        let fitting = self.room_for_groups(sink).checked_div(cell_bytes).unwrap_or(0);
        fitting.min(self.group_size.min(32).into()).checked_ilog2().map_or(0, |log| 1 << log)
    }

    /// How many slots of a larger table a work-group caches: 0, or a power of two that is at least 2.
    pub fn cached_slots(&self, sink: &Sink) -> u32 {
        let table = &sink.groups;
        if table.cells.is_empty() || self.replicas(sink) > 0 {
            return 0;
        }
        let bytes =
            self.room_for_groups(sink).min(if self.for_cpu() { CPU_CACHE_BYTES } else { GPU_CACHE_BYTES });
        let fitting = bytes / (table.cells.len() as u64 * 8 + 4);
        fitting.checked_ilog2().filter(|&log| log > 0).map_or(0, |log| 1 << log)
    }

    pub fn grid(&self, groups: usize, weight: Weight) -> Grid {
        let first_slice = match (self.has_watchdog, weight) {
            (false, _) => usize::MAX,
            (true, Weight::Light) => self.compute_units as usize * LIGHT_GROUPS,
            (true, Weight::Unknown) => self.compute_units as usize,
        };
        Grid {
            groups,
            group_size: self.group_size as usize,
            first_slice,
            least_slice: self.compute_units as usize,
        }
    }

    /// For a kernel that is not the scan: its work-groups, and the elements that each work-item takes. On a GPU that is `least`.
    pub fn spread(&self, elements: u64, least: u32, weight: Weight) -> (Grid, u32) {
        let share = if self.for_cpu() { 1 << 14 } else { least };
        let groups = elements.div_ceil(u64::from(share * self.group_size)).max(1);
        (self.grid(groups as usize, weight), share)
    }

    pub fn options(&self) -> String {
        let mut options = format!(
            "-cl-std=CL1.2 -DGROUP_SIZE={} -DTILE_WORDS={}",
            self.group_size,
            self.tile_rows() / SelectionWord::ROWS,
        );
        let features = [
            (self.doubles, " -DDOUBLES"),
            (self.wide_atomics, " -DWIDE_ATOMICS"),
            (self.wide_maximum, " -DWIDE_MAXIMUM"),
            // With more registers, too few work-items are resident to hide the latency of memory.
            (self.nvidia, " -DNVIDIA -cl-nv-maxrregcount=64"),
            (self.independent_threads && self.group_size >= WARP, " -DINDEPENDENT_THREADS"),
            (self.simulator, " -DCHECKED_RACES"),
        ];
        options.extend(features.into_iter().filter_map(|(present, option)| present.then_some(option)));
        options
    }
}
