"""Compares the catalogue functions with `clinfo --raw`.

`python -m tests.support.clinfo` does so for the server that the PG* variables name, which must
have the extension and see the same drivers as this process. It needs only psycopg.
"""

import os
import re
import subprocess
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field

from tests.support.session import Session

LINE = re.compile(r"(?:\[[^/\]]*/\s*(?P<device>\d+|\*)\])?\s*(?P<name>CL_\w+)\s*(?P<value>.*)")
VENDOR_EXTENSION = re.compile(r"_(KHR|EXT|NV|AMD|INTEL|ARM|QCOM|ALTERA|IMG)$")
# These can change between two looks, so only their presence is compared.
CHANGING = {"CL_DEVICE_MAX_CLOCK_FREQUENCY", "CL_DEVICE_GLOBAL_FREE_MEMORY_AMD", "CL_DEVICE_PROFILING_TIMER_OFFSET_AMD"}
PLATFORM_COLUMNS = {
    name: f"CL_PLATFORM_{name.upper()}" for name in ("name", "vendor", "profile", "version", "extensions")
}
VECTOR_COLUMNS = [
    f"{which}_vector_width_{kind}"
    for which in ("preferred", "native")
    for kind in ("char", "short", "int", "long", "half", "float", "double")
]
DEVICE_COLUMNS = {
    **{
        name: f"CL_DEVICE_{name.upper()}"
        for name in (
            *("name", "vendor", "profile", "version", "extensions", "built_in_kernels", "spir_versions"),
            *("max_parameter_size", "max_work_group_size", *VECTOR_COLUMNS),
        )
    },
    "driver_version": "CL_DRIVER_VERSION",
    "c_version": "CL_DEVICE_OPENCL_C_VERSION",
    "compute_units": "CL_DEVICE_MAX_COMPUTE_UNITS",
    "clock_mhz": "CL_DEVICE_MAX_CLOCK_FREQUENCY",
    "global_memory": "CL_DEVICE_GLOBAL_MEM_SIZE",
    "local_memory": "CL_DEVICE_LOCAL_MEM_SIZE",
    "max_allocation": "CL_DEVICE_MAX_MEM_ALLOC_SIZE",
    "max_constant_buffer": "CL_DEVICE_MAX_CONSTANT_BUFFER_SIZE",
    "unified_memory": "CL_DEVICE_HOST_UNIFIED_MEMORY",
}

Printed = dict[str, str]


@dataclass
class Listing:
    """What clinfo printed, by platform, and by platform and device."""

    platforms: list[Printed] = field(default_factory=list)
    devices: dict[tuple[int, int], Printed] = field(default_factory=dict)


def run_clinfo(environment: Mapping[str, str] | None = None) -> Listing:
    output = subprocess.check_output(["clinfo", "--raw"], env={**os.environ, **(environment or {})})
    listing, platform = Listing(), -1
    for line in output.decode(errors="backslashreplace").splitlines():
        match = LINE.fullmatch(line.rstrip())
        # A query that failed is printed as <where: error>.
        if not match or match["value"].startswith("<"):
            continue
        device, name, value = match.group("device", "name", "value")
        if device == "*":
            platform += name == "CL_PLATFORM_NAME"
        elif device:
            listing.devices.setdefault((platform, int(device)), {})[name] = value
        elif name.startswith("CL_PLATFORM_"):
            if name == "CL_PLATFORM_NAME":
                listing.platforms.append({})
            listing.platforms[-1][name] = value
    return listing


def _packed(version: str) -> str:
    major, minor, patch = map(int, version.split("."))
    return hex(major << 22 | minor << 12 | patch)


def _words(value: object) -> list[str]:
    """A value's words as clinfo prints them."""
    match value:
        case list():
            return [word for item in value for word in _words(item)]
        case {"name": name, "version": version}:
            return f"{name}:{_packed(version)}".split()
        case _:
            return str(value).split()


def agrees(name: str, value: object, printed: str | None) -> bool:
    if value is None or printed is None:
        return value is None and printed is None
    if name in CHANGING:
        return True
    match value:
        case bool():
            return printed == ("CL_TRUE" if value else "CL_FALSE")
        case int():
            return printed in (str(value), hex(value))
        case str() if "NUMERIC_VERSION" in name:
            return printed.split()[0] == _packed(value)
        case str() if re.search("[UL]UID", name):
            return printed.replace("-", "").lower() == value
        case dict():
            # A bus address, printed in hexadecimal with or without its domain.
            numbers = [int(number, 16) for number in re.findall(r"\b[0-9a-f]+\b", printed)]
            return numbers[-3:] == [value["bus"], value["device"], value["function"]]
        case list():
            theirs = [word for word in re.split(r"[\s|;]+", printed) if word not in ("", "CL_NONE")]
            if "SIZES" in name:
                return _words(value) == theirs
            # clinfo prints this bit for single precision only.
            hidden = "" if name == "CL_DEVICE_SINGLE_FP_CONFIG" else "CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT"
            return sorted(word for word in _words(value) if word != hidden) == sorted(theirs)
        case _:
            return value == printed


@dataclass
class Comparison:
    compared: int = 0
    differences: list[str] = field(default_factory=list)

    def add(self, where: str, name: str, value: object, printed: Printed) -> None:
        self.compared += 1
        if not agrees(name, value, printed.get(name)):
            self.differences.append(f"{where} {name}: {value!r}, but clinfo has {printed.get(name)!r}")


def compare(session: Session, listing: Listing) -> Comparison:
    """Every core property that clinfo prints must be listed; one of an extension must agree if it is."""
    result = Comparison()
    platforms = session.records("SELECT * FROM cl_platforms() ORDER BY platform")
    devices = {(row["platform"], row["device"]): row for row in session.records("SELECT * FROM cl_device_info()")}
    if not devices or len(platforms) != len(listing.platforms) or devices.keys() != listing.devices.keys():
        found = f"{len(platforms)} platforms with devices {list(devices)}"
        result.differences.append(f"{found}, but clinfo has {len(listing.platforms)} with {list(listing.devices)}")
        return result
    for row, printed in zip(platforms, listing.platforms, strict=True):
        for column, name in PLATFORM_COLUMNS.items():
            result.add(f"cl_platforms {row['platform']}", name, row[column], printed)
    properties = {row[:3]: row[3] for row in session.rows("SELECT * FROM cl_device_properties()")}
    for (platform, device), printed in listing.devices.items():
        for column, name in DEVICE_COLUMNS.items():
            result.add(f"cl_device_info {platform}:{device}", name, devices[platform, device][column], printed)
        for name in printed:
            value = properties.get((platform, device, name))
            if value is not None or (
                name.startswith(("CL_DEVICE_", "CL_DRIVER_")) and not VENDOR_EXTENSION.search(name)
            ):
                result.add(f"cl_device_properties {platform}:{device}", name, value, printed)
    return result


def main() -> int:
    with Session() as session:
        result = compare(session, run_clinfo())
    print(*result.differences, f"{result.compared} values compared, {len(result.differences)} differ", sep="\n")
    return 1 if result.differences else 0


if __name__ == "__main__":
    sys.exit(main())
