//! Lists platforms and devices. A platform or a property that fails hides nothing else.

mod decode;
mod properties;

use opencl_ext_core::protocol::Failure;
use opencl_ext_core::protocol::catalogue::{Device, DeviceKind, Platform, Property, version_numbers};
use opencl3::device::{self as cl, get_device_data};
use opencl3::error_codes::{CL_DEVICE_NOT_FOUND, CL_PLATFORM_NOT_FOUND_KHR, DLOPEN_RUNTIME_LOAD_FAILED};
use opencl3::platform::platform as cl_platform;
use opencl3::types::{cl_device_id, cl_platform_id};

use crate::driver::{During, Result};
use properties::{Needs, PROPERTIES};

/// Every platform, with the driver's handle of each of its devices.
pub fn enumerate() -> Result<Vec<(Platform, Vec<cl_device_id>)>> {
    let platforms = match cl_platform::get_platform_ids() {
        Err(DLOPEN_RUNTIME_LOAD_FAILED) => return Err(Failure::NoLoader),
        Err(CL_PLATFORM_NOT_FOUND_KHR) => Vec::new(),
        listed => listed.during("clGetPlatformIDs")?,
    };
    Ok(platforms.into_iter().zip(0..).map(|(id, number)| platform(id, number)).collect())
}

fn platform(id: cl_platform_id, number: u32) -> (Platform, Vec<cl_device_id>) {
    let text = |name| cl_platform::get_platform_data(id, name).ok().map(|bytes| decode::text(&bytes));
    let listed = match cl::get_device_ids(id, cl::CL_DEVICE_TYPE_ALL) {
        Err(CL_DEVICE_NOT_FOUND) => Ok(Vec::new()),
        listed => listed.during("clGetDeviceIDs"),
    };
    let problem = listed.as_ref().err().map(ToString::to_string);
    let ids = listed.unwrap_or_default();
    let platform = Platform {
        number,
        name: text(cl_platform::CL_PLATFORM_NAME),
        vendor: text(cl_platform::CL_PLATFORM_VENDOR),
        profile: text(cl_platform::CL_PLATFORM_PROFILE),
        version: text(cl_platform::CL_PLATFORM_VERSION),
        extensions: text(cl_platform::CL_PLATFORM_EXTENSIONS).map(|all| decode::split(&all, ' ').collect()),
        devices: ids
            .iter()
            .zip(0..)
            .map(|(&id, position)| device(number, position, |name| get_device_data(id, name).ok()))
            .collect(),
        problem,
    };
    (platform, ids)
}

/// Describes the device whose properties `query` reads.
fn device(platform: u32, number: u32, query: impl Fn(u32) -> Option<Vec<u8>>) -> Device {
    let text = |name| query(name).map(|bytes| decode::text(&bytes)).unwrap_or_default();
    let version = version_numbers(&text(cl::CL_DEVICE_VERSION)).unwrap_or((1, 0));
    let extensions = text(cl::CL_DEVICE_EXTENSIONS);
    // Drivers answer some queries that they do not support, so the offer is checked first.
    let offered = |needs: &Needs| match *needs {
        Needs::Version(major, minor) => version >= (major, minor),
        Needs::Extension(name) => extensions.split(' ').any(|listed| listed == name),
    };
    let properties = PROPERTIES.iter().filter(|row| row.needs.iter().any(offered));
    let properties =
        properties.filter_map(|row| Some((row.name.into(), decode::property(row.shape, &query(row.code)?)?)));
    let kinds = query(cl::CL_DEVICE_TYPE).and_then(|bytes| decode::number(&bytes)).unwrap_or(0);
    let kind = match (kinds & cl::CL_DEVICE_TYPE_GPU != 0, kinds & cl::CL_DEVICE_TYPE_CPU != 0) {
        (true, true) => DeviceKind::Simulator,
        (true, false) => DeviceKind::Gpu,
        (false, true) => DeviceKind::Cpu,
        _ if kinds & cl::CL_DEVICE_TYPE_ACCELERATOR != 0 => DeviceKind::Accelerator,
        _ => DeviceKind::Custom,
    };
    let name = text(cl::CL_DEVICE_NAME);
    let mut device =
        Device { platform, number, name, kind, unusable: None, properties: properties.collect() };
    // Without a valid LUID these two are whatever was in the driver's memory.
    if device.flag_of("CL_DEVICE_LUID_VALID_KHR") != Some(true) {
        device
            .properties
            .retain(|(name, _)| name != "CL_DEVICE_LUID_KHR" && name != "CL_DEVICE_NODE_MASK_KHR");
    }
    device.unusable = obstacle(&device).map(Into::into);
    device
}

fn obstacle(device: &Device) -> Option<&'static str> {
    let lacks = |flag| device.property(flag) != Some(&Property::Flag(true));
    let language = device.text_of("CL_DEVICE_OPENCL_C_VERSION").and_then(version_numbers);
    let embedded = device.text_of("CL_DEVICE_PROFILE") == Some("EMBEDDED_PROFILE");
    let obstacles = [
        (lacks("CL_DEVICE_AVAILABLE"), "it is not available"),
        (lacks("CL_DEVICE_COMPILER_AVAILABLE"), "it has no compiler"),
        (language.is_none_or(|version| version < (1, 2)), "it does not support OpenCL C 1.2"),
        (lacks("CL_DEVICE_ENDIAN_LITTLE"), "it is big-endian"),
        (embedded && !device.has_extension("cles_khr_int64"), "it has no 64-bit integers"),
    ];
    obstacles.into_iter().find_map(|(applies, reason)| applies.then_some(reason))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A driver that answers every query, whatever its version offers.
    fn talkative(version: &'static str) -> Device {
        device(0, 0, |name| {
            Some(match name {
                cl::CL_DEVICE_VERSION | cl::CL_DEVICE_OPENCL_C_VERSION => version.into(),
                cl::CL_DEVICE_NAME => b"caf\xe9\0".into(),
                cl::CL_DEVICE_EXTENSIONS | cl::CL_DEVICE_BUILT_IN_KERNELS => b"\0".into(),
                _ => 1u32.to_ne_bytes().into(),
            })
        })
    }

    #[test]
    fn properties_follow_the_version() {
        let (old, middle, new) =
            (talkative("OpenCL 1.0 x"), talkative("OpenCL 1.1 x"), talkative("OpenCL 1.2 x"));
        assert_eq!(old.number_of("CL_DEVICE_NATIVE_VECTOR_WIDTH_INT"), None);
        assert_eq!(old.text_of("CL_DEVICE_OPENCL_C_VERSION"), None);
        assert_eq!(middle.number_of("CL_DEVICE_NATIVE_VECTOR_WIDTH_INT"), Some(1));
        assert_eq!(middle.texts_of("CL_DEVICE_BUILT_IN_KERNELS"), None);
        assert_eq!(middle.unusable.as_deref(), Some("it does not support OpenCL C 1.2"));
        assert_eq!(new.texts_of("CL_DEVICE_BUILT_IN_KERNELS"), Some(Vec::new()));
        assert_eq!(new.number_of("CL_DEVICE_WARP_SIZE_NV"), None);
        assert_eq!(new.unusable, None);
    }

    #[test]
    fn bytes_that_are_not_utf8_are_kept_as_escapes() {
        assert_eq!(talkative("OpenCL 1.2").name, r"caf\xe9");
    }
}
