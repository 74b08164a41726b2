//! The device catalogue.

use opencl_ext_core::protocol::Failure;
use opencl_ext_core::protocol::catalogue::{Device, Platform, Property, version_numbers};
use serde_json::Value as Json;

use crate::client;
use crate::error::{Error, INSTALL_HINT};
use crate::pg::Nullable;
use crate::pg::fmgr::call::{Call, Sql};
use crate::pg::report::notice;
use crate::pg::text::representable;

const VECTOR_TYPES: [&str; 7] = ["CHAR", "SHORT", "INT", "LONG", "HALF", "FLOAT", "DOUBLE"];

/// Lists every platform, and sends a notice about whatever is broken or missing.
fn catalogue() -> Vec<Platform> {
    let (platforms, lack) = match client::catalogue() {
        Ok(platforms) if platforms.is_empty() => (platforms, "no OpenCL platform was found".into()),
        Ok(platforms) => (platforms, "no OpenCL device was found".into()),
        Err(Error::Device(failure @ Failure::NoLoader)) => (Vec::new(), failure.to_string()),
        Err(error) => error.report("").raise(),
    };
    for Platform { number, problem, .. } in &platforms {
        problem.as_ref().inspect(|problem| {
            notice(format!("the devices of OpenCL platform {number} could not be listed: {problem}")).notice()
        });
    }
    if platforms.iter().all(|platform| platform.devices.is_empty()) {
        notice(lack).hint(INSTALL_HINT).notice();
    }
    platforms
}

/// Outputs the rows that `describe` makes for each device, each prefixed with the platform's and the device's
/// number.
fn for_each_device(call: Call, describe: impl Fn(&Platform, &Device) -> Vec<Vec<Nullable>>) -> Nullable {
    let rows = call.rows();
    for platform in catalogue() {
        for device in &platform.devices {
            for row in describe(&platform, device) {
                // SAFETY: the values have the types that `install.sql` declares.
                unsafe { rows.push(&[&[device.platform.sql(), device.number.sql()], &row[..]].concat()) };
            }
        }
    }
    None
}

pub fn devices(call: Call) -> Nullable {
    for_each_device(call, |platform, device| vec![vec![device.description().sql(), platform.version.sql()]])
}

pub fn platforms(call: Call) -> Nullable {
    let rows = call.rows();
    for Platform { number, name, vendor, profile, version, extensions, .. } in catalogue() {
        // SAFETY: the values have the types that `install.sql` declares.
        unsafe {
            rows.push(&[
                number.sql(),
                name.sql(),
                vendor.sql(),
                profile.sql(),
                version.sql(),
                extensions.sql(),
            ])
        };
    }
    None
}

pub fn info(call: Call) -> Nullable {
    for_each_device(call, |platform, device| {
        let text = |name: &str| device.text_of(&format!("CL_DEVICE_{name}"));
        let texts = |name: &str| device.texts_of(&format!("CL_DEVICE_{name}"));
        let number = |name: &str| device.number_of(&format!("CL_DEVICE_{name}"));
        let small = |name: &str| {
            number(name).and_then(|number| i32::try_from(number).ok()).map(i32::unsigned_abs).sql()
        };

        let mut row =
            vec![platform.name.sql(), device.name.sql(), device.kind.name().sql(), text("VENDOR").sql()];
        row.extend([device.text_of("CL_DRIVER_VERSION").sql(), text("PROFILE").sql()]);
        for version in [text("VERSION"), text("OPENCL_C_VERSION")] {
            let (major, minor) = version.and_then(version_numbers).unzip();
            row.extend([version.sql(), major.sql(), minor.sql()]);
        }
        row.extend(["EXTENSIONS", "BUILT_IN_KERNELS", "SPIR_VERSIONS"].map(|name| texts(name).sql()));
        let spir = texts("SPIR_VERSIONS").map(|all| all.into_iter().filter_map(version_numbers).unzip());
        let (majors, minors): (Option<Vec<u32>>, Option<Vec<u32>>) = spir.unzip();
        row.extend([majors.sql(), minors.sql(), small("MAX_COMPUTE_UNITS"), small("MAX_CLOCK_FREQUENCY")]);
        let sizes = [
            "GLOBAL_MEM",
            "LOCAL_MEM",
            "MAX_MEM_ALLOC",
            "MAX_CONSTANT_BUFFER",
            "MAX_PARAMETER",
            "MAX_WORK_GROUP",
        ];
        row.extend(sizes.map(|name| number(&format!("{name}_SIZE")).sql()));
        row.extend([device.flag_of("CL_DEVICE_HOST_UNIFIED_MEMORY").sql(), device.has_doubles().sql()]);
        for which in ["PREFERRED", "NATIVE"] {
            row.extend(VECTOR_TYPES.map(|element| small(&format!("{which}_VECTOR_WIDTH_{element}"))));
        }
        row.extend([device.unusable.is_none().sql(), device.unusable.sql()]);
        vec![row]
    })
}

pub fn properties(call: Call) -> Nullable {
    for_each_device(call, |_, device| {
        device.properties.iter().map(|(name, value)| vec![name.sql(), json(value).sql()]).collect()
    })
}

fn json(property: &Property) -> Json {
    match property {
        Property::Flag(flag) => (*flag).into(),
        Property::Number(number) => (*number).into(),
        Property::Text(text) => representable(text).into(),
        Property::List(items) => items.iter().map(json).collect(),
        Property::Record(fields) => fields.iter().map(|(name, value)| (name.clone(), json(value))).collect(),
    }
}
