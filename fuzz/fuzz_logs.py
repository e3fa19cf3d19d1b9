"""Fuzz the log reader, with its C under sanitizers: python fuzz/fuzz_logs.py SECONDS.

Its first byte says what an input is: one log's slots, which only the loops see; a folder's files; or
a recipe for records that pass the checks for damage and yet say anything at all.
Reading may refuse with an Error, and must not fail otherwise.
"""

import gc
import io
import os
import random
import struct
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path
from types import FunctionType

import atheris

import longpole.native
from longpole.errors import Error
from longpole.formats.logs import layout, reader, salvage
from longpole.formats.logs.layout import Fact, Header, Record
from longpole.model.builder import Builder
from longpole.progress import Stage

SELF = Path(__file__).resolve()
NATIVE = SELF.parents[1] / "native"
BETWEEN_FILES = b"\n--next file--\n"
IMAGE = 10**9
PROGRAM = """
import os, sys, threading, longpole
def work():
    with longpole.region("range"): longpole.mark("mark")
thread = threading.Thread(target=work)
thread.start(), thread.join()
os.wait() if os.fork() else os._exit(0)
os.system(f'cp -r "$LONGPOLE_LOGS" {sys.argv[1]}')
"""
NUMBERS = [*[0, 1, 1, 2] * 6, *range(3, 11), -1, 1 << 30, 1 << 31, 2**63 - 1, -(2**63), IMAGE]
WITH_TEXT = [
    Record.INFO,
    Record.THREAD_NAME,
    Record.NAME,
    Record.MARK,
    Record.BEGIN,
    Record.BEGIN_UNSEEN,
    Record.ROCTX_CALL,
    Record.FACT,
    Record.COUNTED,
]
WITH_NUMBER = [Record.RECEIVE, Record.WROTE, Record.READ, Record.CONNECTED]
THEMES = [
    list(Record)[2:],
    [Record.ENTER, Record.EXIT, *[Record.FACT] * 5],
    [Record.ENTER, Record.EXIT, Record.GATE, *map(Record, range(Record.WAIT, Record.FACT))],
    [Record.INFO, Record.COUNTED, *map(Record, range(Record.MARK, Record.WAIT))],
]
TEXTS = [
    *(
        f"{category}\0name\0file\01\0module".encode()
        for category in ("python", "mpi", "opencl", "native", "openmp")
    ),
    *(b"pmc=0,1:2:a;b=a", b"python=3.10", b"call_cost=1,2", b"exec=x", b"thread=1:a", b"libgomp="),
    *(
        b"environment=RANK=",
        b"environment=WORLD_SIZE=",
        b"memory=VmRSS: 1 kB",
        b"command=a\0",
        b"problem=mpi",
    ),
    *(b"usage=", b"wall_offset=", b""),
]


def main(seconds: str) -> int:
    """Build the loops with sanitizers, make seeds, and start again with their runtime loaded."""
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        sanitizers = "-fsanitize=address,undefined,fuzzer-no-link", "-fno-sanitize-recover=all"
        flags = "-O1", "-g", "-shared", "-fPIC", f"-I{NATIVE}", "-o", "liblongpole-loops.so"
        subprocess.run(["clang", *sanitizers, *flags, *NATIVE.glob("loops/*.c")], check=True)
        write_seeds(Path("seeds"))
        runtime = {
            "LD_PRELOAD": f"{atheris.path()}/asan_with_fuzzer.so",
            "ASAN_OPTIONS": "detect_leaks=0",
        }
        limits = f"-max_total_time={seconds}", "-timeout=20", "-rss_limit_mb=4000", "-max_len=40000"
        return subprocess.call(
            [sys.executable, SELF, "seeds", *limits, "-entropic_scale_per_exec_time=1"],
            env=os.environ | runtime,
        )


def write_seeds(seeds: Path) -> None:
    record = [sys.executable, "-m", "longpole", "run", "--include-module", "__main__"]
    record += ["--pmc", "page-faults", "--sample", "200"]
    subprocess.run(
        [*record, sys.executable, "-c", PROGRAM, "logs"], check=True, capture_output=True
    )
    files = [path.read_bytes().rstrip(b"\0") + bytes(31) for path in sorted(Path("logs").iterdir())]
    seeds.mkdir()
    for number, chosen in enumerate([files, *([file] for file in files)]):
        (seeds / f"files-{number}").write_bytes(b"\0" + BETWEEN_FILES.join(chosen))
    for number in range(100):
        recipe = random.Random(number).randbytes(1000)
        (seeds / f"recipe-{number}").write_bytes(b"\1" + recipe)
        (seeds / f"slots-{number}").write_bytes(b"\2" + from_recipe(recipe[:200])[0] * 2)


def record(time: int, type: int, payload: int, text: bytes) -> bytes:
    parts = (text[at : at + 15].ljust(15, b"\0") for at in range(0, len(text), 15))
    data = b"".join(part[:8] + bytes([Record.DATA]) + part[8:] for part in parts)
    return struct.pack("<QQ", time, payload % 2**56 << 8 | type) + data


def from_recipe(recipe: bytes) -> list[bytes]:
    """Three threads of two processes. Most numbers are small, so that records name each other."""
    choices = iter(recipe)

    def number() -> int:
        return NUMBERS[next(choices, 0) % len(NUMBERS)]

    logs = []
    for pid, tid in (1, 1), (1, 2), (2, 3):
        stop = [number() % 3 - 1, 0, IMAGE, 0, IMAGE + number() % 2**20, 0, 0, 0, 0, IMAGE, 0]
        logs.append(layout.HEADER.pack(layout.MAGIC, 1, recipe[:1] < b"\x80", pid, 1, tid, *stop))
        logs[-1] += record(IMAGE, Record.CLOCK, 0, bytes(8))
    for function, text in enumerate(TEXTS[:4]):
        logs[0] += record(IMAGE, Record.NAME, function << 24 | len(text), text)
    time, theme = IMAGE, THEMES[next(choices, 0) % len(THEMES)]
    for choice in choices:
        type = theme[choice % len(theme)]
        more = next(choices, 0)
        time += (0, 1, 1000, -1, 300_000)[more % 5] if time > IMAGE else 1
        payload, text = number() % 2**56, b""
        if type in WITH_TEXT:
            text = TEXTS[next(choices, 0) % len(TEXTS)] * (type in (Record.NAME, Record.INFO))
            text += struct.pack("<6q", *(number() for _ in range(6)))[: (0, 32, 48, 48)[more >> 6]]
            payload = (
                next(choices, 0) % len(Fact) if type == Record.FACT else payload
            ) << 24 | len(text)
        elif type in WITH_NUMBER:
            text = struct.pack("<q", number())
        if Record.ENTER <= type <= Record.THROTTLED:
            payload %= 4
        elif type >= Record.WOKEN and type not in WITH_TEXT:
            payload = more // 15 << 48 | payload % 4
        logs[(0, 0, 0, 0, 0, 1, 2)[more % 7]] += record(time, type, payload, text)
    return logs


def read_slots(data: bytes) -> None:
    header = Header(*layout.HEADER.unpack_from(data.ljust(layout.HEADER.size)))
    header = header._replace(image=header.image % 2**61, first_tick=header.first_tick % 2**61)
    for log in salvage.read_runs(
        "", header, io.BytesIO(data[layout.HEADER.size :]), Stage("", None)
    ):
        log.texts(log.rows(*WITH_TEXT))
        assert (log.calls.stop <= len(log.type)).all()


def read(data: bytes) -> None:
    if data[:1] == b"\0":
        read_files(data[1:].split(BETWEEN_FILES)[:8])
    elif data[:1] == b"\1":
        read_files(from_recipe(data[1:]))
    else:
        read_slots(data[1:])


def read_files(files: list[bytes]) -> None:
    paths = [Path(f"{number}.lplog") for number in range(len(files))]
    for path, content in zip(paths, files, strict=True):
        path.write_bytes(content)
    builder = Builder()
    try:
        reader.read(paths, builder)
        trace = builder.build()
        path = longpole.critical_path(trace)
    except Error:
        return
    assert (trace.spans.start <= trace.spans.end).all()
    assert sum(row.path_ns for row in path.rows) == path.end_ns - path.start_ns


def fuzz() -> None:
    # By function, since atheris does not see the imports of an editable installation.
    for each in gc.get_objects():
        if isinstance(each, FunctionType) and str(each.__module__).startswith(
            "longpole.formats.logs"
        ):
            atheris.instrument_func(each)
    longpole.native.__path__.insert(0, os.getcwd())
    warnings.simplefilter("error")
    atheris.Setup(sys.argv, read)
    atheris.Fuzz()


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]) if sys.argv[1].isdecimal() else fuzz())
