"""Record the programs here, as logs and as a package: python tests/stored/make.py NAME [PROGRAM...].

It writes NAME.tar.xz. Add one whenever a format changes, and never replace one: they stand for the
recordings that people have kept. It needs root, Debian's python3, MPICH and what .ci/gpu-libraries
fetches. It works in namespaces of its own, with a copy of longpole, so that the archive holds no
path, host name or variable of the machine.
"""

import lzma
import os
import shutil
import socket
import subprocess
import sys
import tarfile
from pathlib import Path

import numpy

import longpole.native

TESTS = Path(__file__).resolve().parents[1]
ENVIRONMENT = {
    "PATH": "/usr/bin:/bin:/mnt/bin",
    "PYTHONPATH": "/mnt/own:/mnt/others",
    "LD_LIBRARY_PATH": "/mnt/nvidia/driver:/mnt/nvidia/cupti",
}
PYTHON = "--include-module __main__ /usr/bin/python3"
COMMANDS = {
    "threads": f"longpole run --cpus 0 {PYTHON} -B threads.py",
    "ranks": "longpole run --no-sample mpiexec.mpich -n 2 ./ranks",
    "long_job": "longpole run --max-size 4MB --no-sample mpiexec.mpich -n 2 ./long_job",
    "native": "longpole run --pmc task-clock --no-sample ./native",
    "tasks": f"longpole run --no-sample {PYTHON} tasks.py",
    "paused": f"longpole run --no-sample {PYTHON} paused.py",
    "kernels": f"longpole run --gpu --no-sample {PYTHON} kernels.py",
    "no_calls": f"longpole run --max-size 5MB --no-sample {PYTHON} calling.py",
    "windows": "longpole run --max-size 3MB --no-sample /usr/bin/python3 serving.py",
    "last": f"longpole run --last 50ms {PYTHON} serving.py",
    "by_signal": f"python3 denied.py --no-perf longpole run {PYTHON} spinning.py 0",
    "attached": "python3 spinning.py 1.5 & longpole attach $!",
    "shared": "longpole run --max-size 1MB --no-sample sh -c 'for n in 1 2 3 4 5; do sleep 0.0$n; done'",
}
# It records into `package`, and moves the logs aside when it would delete them.
LONGPOLE = f"""#!{sys.executable} -S
import shutil, sys
from longpole.cli import main
from longpole.recorder.output import logs_folder

discard = logs_folder.discard
logs_folder.discard = lambda claim: (shutil.copytree(claim.logs, "logs"), discard(claim))
sys.exit(main([sys.argv[1], "-o", "package", *sys.argv[2:]]))
"""


def install() -> None:
    shutil.copytree(Path(longpole.__file__).parent, "own/longpole")
    for folder in longpole.native.__path__:
        shutil.copytree(folder, "own/longpole/native", dirs_exist_ok=True)
    for compiled in list(Path("own").rglob("__pycache__")):  # They name their sources.
        shutil.rmtree(compiled)
    Path("others").symlink_to(Path(numpy.__file__).parents[1])
    Path("bin").mkdir()
    shutil.copy(shutil.which("py-spy"), "bin")
    Path("bin/longpole").write_text(LONGPOLE)
    Path("bin/longpole").chmod(0o755)


def build() -> None:
    sys.path.insert(0, str(TESTS))
    from support import nvidia

    shutil.copytree(TESTS / "stored/programs", ".", dirs_exist_ok=True)
    for helper in "on_gpu/driver.py", "support/denied.py":
        shutil.copy(TESTS / helper, ".")
    nvidia.stand_ins(Path("/mnt/nvidia"))
    flags = f"$({sys.executable} -S -m longpole config --cflags --libs)"
    for program in "ranks", "long_job":
        shell(f"mpicc.mpich {program}.c {flags} -o {program}")
    shell(f"cc native.c -finstrument-functions -pthread {flags} -o native")


def shell(command: str) -> None:
    subprocess.run(command, shell=True, check=True, env=ENVIRONMENT)


def record(archive: Path, names: list[str]) -> None:
    socket.sethostname("localhost")
    subprocess.run(["mount", "-t", "tmpfs", "none", "/mnt"], check=True)
    os.chdir("/mnt")
    install()
    build()
    with tarfile.open(archive, "x:xz") as tar:
        for name in names or COMMANDS:
            shell(COMMANDS[name])
            for form in "logs", "package":
                tar.add(form, f"{name}/{form}")
                shutil.rmtree(form)
    content = lzma.decompress(archive.read_bytes())
    for path in TESTS.parent, Path.home(), sys.prefix, sys.base_prefix:
        assert path == "/usr" or os.fsencode(f"{path}/") not in content, f"it names {path}"


if __name__ == "__main__":
    if sys.argv[1] == "--apart":
        record(TESTS / f"stored/{sys.argv[2]}.tar.xz", sys.argv[3:])
    else:
        command = "unshare", "--mount", "--uts", sys.executable, __file__, "--apart", *sys.argv[1:]
        sys.exit(subprocess.call(command))
