"""Holds the sidecar's GPU figures to nvidia-smi's, on a machine with a GPU under steady load or at rest.

Usage: compare-nvidia-smi.py COMMAND...   where COMMAND runs weir-sidecar
"""

import json
import subprocess
import sys

MIB = 1 << 20
# The sample's field, nvidia-smi's field, sample units in one nvidia-smi unit, and the tolerance in the latter.
FIGURES: list[tuple[str, str, int, float]] = [
    ("utilizationPercent", "utilization.gpu", 1, 5),
    ("memoryUsedBytes", "memory.used", MIB, 1),
    ("memoryFreeBytes", "memory.free", MIB, 1),
    ("temperatureCelsius", "temperature.gpu", 1, 1),
    ("powerMilliwatts", "power.draw", 1000, 15),
]


def run(*command: str) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def query(subject: str, fields: list[str]) -> list[list[str]]:
    output = run("nvidia-smi", f"--query-{subject}={','.join(fields)}", "--format=csv,noheader,nounits")
    return [line.split(", ") for line in output.splitlines()]


def read_nvidia_smi() -> dict[str, list[float]]:
    rows = query("gpu", ["uuid"] + [field for _, field, _, _ in FIGURES])
    return {uuid: [float(value) for value in values] for uuid, *values in rows}


def compare(name: str, ours: float, theirs: list[float], tolerance: float) -> bool:
    agrees = min(theirs) - tolerance <= ours <= max(theirs) + tolerance
    print(f"{name:16} weir {ours:9.1f}   nvidia-smi {theirs}   {'agrees' if agrees else 'DIFFERS'}")
    return agrees


def main() -> int:
    before = read_nvidia_smi()
    gpus = json.loads(run(*sys.argv[1:], "sample", "--count", "1"))["gpus"]
    after = read_nvidia_smi()
    processes = query("compute-apps", ["gpu_uuid", "used_memory"])
    if not gpus or {gpu["uuid"] for gpu in gpus} != set(before):
        print(f"weir sees {gpus}, and nvidia-smi sees {list(before)}")
        return 1
    results = []
    for gpu in gpus:
        uuid = gpu["uuid"]
        print(f"{gpu['name']}: throttled {gpu['throttled']}, lost {gpu['lost']}")
        for position, (ours, theirs, unit, tolerance) in enumerate(FIGURES):
            results.append(
                compare(theirs, gpu[ours] / unit, [before[uuid][position], after[uuid][position]], tolerance)
            )
        held = [float(memory) for owner, memory in processes if owner == uuid]
        results.append(compare("process memory", (gpu["processMemoryBytes"] or 0) / MIB, [sum(held)], len(held)))
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
