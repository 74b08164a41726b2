//! Platforms and devices, as the worker reports them.

use std::cell::Cell;

use serde::{Deserialize, Deserializer, Serialize};

/// The deepest property is a list of records.
const MAX_DEPTH: u8 = 2;

/// The value of an OpenCL property.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Property {
    Flag(bool),
    Number(u64),
    Text(String),
    List(#[serde(deserialize_with = "nested")] Vec<Property>),
    Record(#[serde(deserialize_with = "nested")] Vec<(String, Property)>),
}

/// Bounds the recursion, so that a garbled reply cannot overflow the backend's stack.
fn nested<'de, D: Deserializer<'de>, T: Deserialize<'de>>(deserializer: D) -> Result<T, D::Error> {
    thread_local!(static DEPTH: Cell<u8> = const { Cell::new(0) });
    /// A failed allocation unwinds, and the backend lives on.
    struct Restore(u8);
    impl Drop for Restore {
        fn drop(&mut self) {
            DEPTH.set(self.0);
        }
    }
    let depth = DEPTH.get();
    if depth == MAX_DEPTH {
        return Err(serde::de::Error::custom("a property is nested too deeply"));
    }
    let _restore = Restore(DEPTH.replace(depth + 1));
    T::deserialize(deserializer)
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Platform {
    pub number: u32,
    pub name: Option<String>,
    pub vendor: Option<String>,
    pub profile: Option<String>,
    pub version: Option<String>,
    pub extensions: Option<Vec<String>>,
    pub devices: Vec<Device>,
    /// Why its devices could not be listed.
    pub problem: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum DeviceKind {
    Gpu,
    Cpu,
    Accelerator,
    Custom,
    /// Claims to be both a CPU and a GPU.
    Simulator,
}

impl DeviceKind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Gpu => "GPU",
            Self::Cpu => "CPU",
            Self::Accelerator => "ACCELERATOR",
            Self::Custom => "CUSTOM",
            Self::Simulator => "SIMULATOR",
        }
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Device {
    pub platform: u32,
    pub number: u32,
    pub name: String,
    pub kind: DeviceKind,
    /// Why the extension cannot use it.
    pub unusable: Option<String>,
    /// What the device offers, by OpenCL name.
    pub properties: Vec<(String, Property)>,
}

impl Device {
    pub fn description(&self) -> String {
        format!("{} ({})", self.name, self.kind.name())
    }

    pub fn property(&self, name: &str) -> Option<&Property> {
        self.properties.iter().find(|(known, _)| known == name).map(|(_, value)| value)
    }

    pub fn number_of(&self, name: &str) -> Option<u64> {
        if let Property::Number(number) = self.property(name)? { Some(*number) } else { None }
    }

    pub fn flag_of(&self, name: &str) -> Option<bool> {
        if let Property::Flag(flag) = self.property(name)? { Some(*flag) } else { None }
    }

    pub fn text_of(&self, name: &str) -> Option<&str> {
        self.property(name)?.as_text()
    }

    pub fn texts_of(&self, name: &str) -> Option<Vec<&str>> {
        let Property::List(items) = self.property(name)? else { return None };
        items.iter().map(Property::as_text).collect()
    }

    pub fn has_extension(&self, extension: &str) -> bool {
        self.texts_of("CL_DEVICE_EXTENSIONS").is_some_and(|all| all.contains(&extension))
    }

    pub fn has_doubles(&self) -> bool {
        self.has_extension("cl_khr_fp64")
    }
}

impl Property {
    pub fn as_text(&self) -> Option<&str> {
        if let Self::Text(text) = self { Some(text) } else { None }
    }
}

/// The major and minor number in a version such as "OpenCL C 1.2 PoCL".
pub fn version_numbers(version: &str) -> Option<(u32, u32)> {
    version.split_whitespace().find_map(|word| {
        let (major, minor) = word.split_once('.')?;
        let digits = minor.find(|c: char| !c.is_ascii_digit()).unwrap_or(minor.len());
        Some((major.parse().ok()?, minor[..digits].parse().ok()?))
    })
}
