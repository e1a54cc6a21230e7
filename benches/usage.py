"""What processes use, as Linux reports it."""

import ctypes
import os
import time
from pathlib import Path

MB = 1_000_000
LIBC = ctypes.CDLL(None)


def cpu_seconds(pids: list[int]) -> float:
    """User and system time. /proc has it only in ticks of 10 ms."""
    total = 0.0
    for pid in pids:
        clock = ctypes.c_int()
        if error := LIBC.clock_getcpuclockid(pid, ctypes.byref(clock)):
            raise OSError(error, os.strerror(error), f"process {pid}")
        total += time.clock_gettime(clock.value)
    return total


def share_of_core(pids: list[int], seconds: float) -> float:
    """Watches them for that long."""
    before = cpu_seconds(pids)
    time.sleep(seconds)
    return (cpu_seconds(pids) - before) / seconds


def status(pid: int, field: str) -> int:
    return int(Path(f"/proc/{pid}/status").read_text().split(f"\n{field}:")[1].split()[0])


def allocated_mb(pid: int) -> float:
    """Resident memory without the program's code, which the system pages in and out as it likes."""
    return status(pid, "RssAnon") * 1024 / MB


def peak_mb(pids: list[int]) -> float:
    return sum(status(pid, "VmHWM") for pid in pids) * 1024 / MB


def reset_peak(pids: list[int]) -> None:
    for pid in pids:
        Path(f"/proc/{pid}/clear_refs").write_text("5")


def threads(pid: int) -> int:
    return status(pid, "Threads")


def open_files(pid: int) -> int:
    return len(os.listdir(f"/proc/{pid}/fd"))
