//! Which device a value of `opencl.device` means.

use super::catalogue::{Device, DeviceKind};
use super::failure::Failure;

pub fn choose<'a>(wanted: &str, devices: &[&'a Device]) -> Result<&'a Device, Failure> {
    if devices.is_empty() {
        return Err(Failure::NoDevice);
    }
    let lowered = wanted.trim().to_lowercase();
    let address =
        lowered.split_once(':').and_then(|(p, d)| Some((p.trim().parse().ok()?, d.trim().parse().ok()?)));
    let matches = |device: &Device| match (lowered.as_str(), address) {
        ("auto" | "", _) => device.kind != DeviceKind::Simulator,
        ("gpu", _) => device.kind == DeviceKind::Gpu,
        ("cpu", _) => device.kind == DeviceKind::Cpu,
        (_, Some(address)) => (device.platform, device.number) == address,
        (part, None) => device.name.to_lowercase().contains(part),
    };
    // A card of its own beats a GPU that shares the host's memory, which beats the rest.
    let rank = |device: &Device| match device.kind {
        DeviceKind::Gpu => u8::from(device.flag_of("CL_DEVICE_HOST_UNIFIED_MEMORY") == Some(true)),
        DeviceKind::Cpu => 2,
        _ => 3,
    };
    let usable = devices.iter().copied().filter(|device| device.unusable.is_none() && matches(device));
    usable.min_by_key(|device| rank(device)).ok_or_else(|| match lowered.as_str() {
        "auto" | "" => Failure::NoDevice,
        _ => Failure::NoMatch {
            wanted: wanted.into(),
            devices: devices.iter().map(|device| listing(device)).collect(),
        },
    })
}

fn listing(device: &Device) -> String {
    let problem =
        device.unusable.as_ref().map_or(String::new(), |reason| format!(", unusable because {reason}"));
    format!("{}:{} {}{problem}", device.platform, device.number, device.description())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn device(platform: u32, name: &str, kind: DeviceKind) -> Device {
        Device { platform, number: 0, name: name.into(), kind, unusable: None, properties: Vec::new() }
    }

    #[test]
    fn auto_finds_a_gpu_behind_a_cpu_and_a_simulator() {
        let (cpu, simulator) =
            (device(0, "pthread", DeviceKind::Cpu), device(1, "Oclgrind", DeviceKind::Simulator));
        let gpu = device(2, "Radeon RX", DeviceKind::Gpu);
        for wanted in ["auto", "GPU", "2:0", "radeon"] {
            assert_eq!(choose(wanted, &[&cpu, &simulator, &gpu]), Ok(&gpu));
        }
        assert_eq!(choose("auto", &[&simulator, &cpu]), Ok(&cpu));
        assert_eq!(choose("oclgrind", &[&simulator, &cpu]), Ok(&simulator));
    }

    #[test]
    fn gpu_never_settles_for_a_cpu() {
        let cpu = device(0, "gpu-like", DeviceKind::Cpu);
        let broken =
            Device { unusable: Some("it has no compiler".into()), ..device(1, "Old", DeviceKind::Gpu) };
        let devices =
            vec!["0:0 gpu-like (CPU)".into(), "1:0 Old (GPU), unusable because it has no compiler".into()];
        assert_eq!(choose("gpu", &[&cpu, &broken]), Err(Failure::NoMatch { wanted: "gpu".into(), devices }));
    }
}
